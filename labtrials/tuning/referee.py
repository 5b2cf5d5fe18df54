"""Whom a running trial is held to under `prune`, by its curve or by its repeats.

It can lose only to a trial that keeps the limits, and that is no worse than it may well be on the other objectives.
"""

from collections.abc import Callable

from labtrials.core.messages import PruneRule
from labtrials.core.records import Revision, TrialRecord
from labtrials.tuning import objectives
from labtrials.tuning.pruning import Pruner
from labtrials.tuning.racing import Race
from labtrials.tuning.snapshot import Snapshot


def _by_the_leading(state: Snapshot) -> Revision:
    revision = state.revision
    return revision if len(revision.objectives) == 1 else objectives.with_only(revision, objectives.leading(revision))


def repeat_losses(state: Snapshot, trial: TrialRecord) -> dict[int, float]:
    revision = _by_the_leading(state)
    return {repeat: score * revision.sign for repeat, score in objectives.repeat_scores(trial, revision).items()}


def _rivals(state: Snapshot, at_best: Callable[[int], float]) -> list[TrialRecord]:
    """Of the front, the best on the leading objective first. `at_best` gives a loss by its objective's position."""
    lead = objectives.leading(state.revision)
    others = {at: at_best(at) for at in range(len(state.revision.objectives)) if at != lead and state.front}
    rivals = (each for each in state.front if all(state.losses(each)[at] <= loss for at, loss in others.items()))
    return sorted(rivals, key=lambda each: state.losses(each)[lead])


class Referee:
    def __init__(self) -> None:
        self.pruner, self._race = Pruner(), Race()

    def observe(self, state: Snapshot, trial: TrialRecord, curves: bool) -> None:
        if curves and trial.status in ("ok", "pruned"):
            self.pruner.observe(trial, _by_the_leading(state))
        if trial.status == "ok" and state.revision.repeats > 1 and state.is_scored(trial):
            self._race.observe(tuple(repeat_losses(state, trial).values()))

    def rule(self, state: Snapshot, at_best: Callable[[int], float]) -> PruneRule | None:
        if len(state.revision.objectives) == 1 and not state.revision.require:
            return self.pruner.rule()
        rivals = _rivals(state, at_best) if self.pruner.metric else []
        return self.pruner.rule(leader=rivals[0]) if rivals else None

    def is_behind(self, state: Snapshot, trial: TrialRecord) -> bool:
        """On the repeats that it has run."""

        def so_far(position: int) -> float:
            revision = objectives.with_only(state.revision, position)
            return min((e * revision.sign for e in objectives.repeat_scores(trial, revision).values()), default=0.0)

        rivals = _rivals(state, so_far)
        return bool(rivals) and self._race.is_behind(repeat_losses(state, trial), repeat_losses(state, rivals[0]))

    def projected(self, state: Snapshot, trial: TrialRecord, curves: bool) -> float | None:
        """Where a pruned trial would have ended on the leading objective, if it had come to a value for that."""
        revision = _by_the_leading(state)
        if losses := repeat_losses(state, trial):
            guess, last = self._race.projected(losses), objectives.mean([*losses.values()])
        elif (score := objectives.judge(trial, revision).score) is None:
            return None
        else:
            guess, last = self.pruner.projected(trial) if curves else None, score * revision.sign
        return last if guess is None else guess
