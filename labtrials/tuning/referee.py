"""Whom a running trial is held to under `prune`, by its curve or by its repeats.

It can lose only to a trial that keeps the limits, and that is no worse than it may well be on each objective that its
curve says nothing about.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable

from labtrials.core import pareto
from labtrials.core.messages import PruneRule
from labtrials.core.records import Revision, TrialRecord
from labtrials.core.requirements import MEASURED
from labtrials.tuning import objectives
from labtrials.tuning.pruning import Pruner
from labtrials.tuning.racing import Race
from labtrials.tuning.snapshot import Snapshot

_LEAST_AGREEMENT, _FEWEST_COMPARED, _MOST_COMPARED = 0.5, 3, 50


def has_one_aim(revision: Revision) -> bool:
    """Then a loss is taken to speak for the score, whatever that is."""
    return len(revision.objectives) == 1 and not revision.require and revision.metric not in MEASURED


def _by_the_leading(state: Snapshot) -> Revision:
    revision = state.revision
    return revision if len(revision.objectives) == 1 else objectives.with_only(revision, objectives.leading(revision))


def repeat_losses(state: Snapshot, trial: TrialRecord) -> dict[int, float]:
    revision = _by_the_leading(state)
    return {repeat: score * revision.sign for repeat, score in objectives.repeat_scores(trial, revision).items()}


def _rivals(state: Snapshot, at_best: Callable[[int], float], seen: int | None) -> list[TrialRecord]:
    """Of the front, the best on the objective that is `seen` first. `at_best` gives a loss by its position."""
    others = {at: at_best(at) for at in range(len(state.revision.objectives)) if at != seen and state.front}
    rivals = (each for each in state.front if all(state.losses(each)[at] <= loss for at, loss in others.items()))
    return sorted(rivals, key=lambda each: state.losses(each)[seen or 0])


def _agreement(first: list[float], second: list[float]) -> float:
    """Spearman's correlation."""
    if min(len({*first}), len({*second})) < _FEWEST_COMPARED:
        return 0.0
    return statistics.correlation(pareto.ranks(first), pareto.ranks(second))


def _to_ask_again(rule: PruneRule) -> PruneRule:
    """It stops nothing, but has the worker ask at each rung, by when more may be known."""
    rungs = tuple(each._replace(bar=math.inf) for each in rule.rungs)
    return dataclasses.replace(rule, rungs=rungs, first_fit_bar=None)


class Referee:
    def __init__(self) -> None:
        self.pruner, self._race = Pruner(), Race()

    def observe(self, state: Snapshot, trial: TrialRecord, curves: bool) -> None:
        if curves and trial.status in ("ok", "pruned"):
            revision, logged = state.revision, trial.current[0].detail.curves
            order = (objectives.leading(revision), *range(len(revision.objectives)))
            at = next((at for at in order if revision.metrics[at] in logged), order[0])
            self.pruner.observe(trial, objectives.with_only(revision, at))
        if trial.status == "ok" and state.revision.repeats > 1 and state.is_scored(trial):
            self._race.observe(tuple(repeat_losses(state, trial).values()))

    def _curved(self, state: Snapshot) -> int | None:
        """The position of the objective that the curve speaks for: its own, or one that has gone with it so far."""
        if self.pruner.metric in (names := state.revision.metrics):
            return names.index(self.pruner.metric)
        pairs = [
            (self.pruner.end(each), state.losses(each))
            for each in state.trials[-_MOST_COMPARED:]
            if state.is_scored(each)
        ]
        ends, losses = [end for end, _ in pairs], [each for _, each in pairs]
        agreements = [_agreement(ends, [each[at] for each in losses]) for at in range(len(names))]
        return agreements.index(most) if (most := max(agreements)) >= _LEAST_AGREEMENT else None

    def rule(self, state: Snapshot, at_best: Callable[[int], float]) -> PruneRule | None:
        if (plain := self.pruner.rule()) is None or has_one_aim(state.revision):
            return plain
        rivals = _rivals(state, at_best, self._curved(state))
        return (self.pruner.rule(leader=rivals[0]) if rivals else None) or _to_ask_again(plain)

    def is_behind(self, state: Snapshot, trial: TrialRecord) -> bool:
        """On the repeats that it has run."""

        def so_far(position: int) -> float:
            revision = objectives.with_only(state.revision, position)
            return min((e * revision.sign for e in objectives.repeat_scores(trial, revision).values()), default=0.0)

        rivals = _rivals(state, so_far, objectives.leading(state.revision))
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
