"""Whom a running trial is held to under `prune`, by its curve or by its repeats.

It can lose only to a trial that keeps the limits, and that is no worse than it may well be on each objective that its
curve says nothing about.
"""

import dataclasses
import math
from collections.abc import Callable

from labtrials.core.messages import Notice, PruneRule
from labtrials.core.plain import canonical
from labtrials.core.requirements import MEASURED
from labtrials.core.revisions import Revision
from labtrials.core.trials import TrialRecord
from labtrials.pruning.curves import Pruner
from labtrials.pruning.racing import Race
from labtrials.results.score_curve import score_curve
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives


def has_one_aim(revision: Revision) -> bool:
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


def _to_ask_again(rule: PruneRule) -> PruneRule:
    """It stops nothing, but has the worker ask at each rung, by when more may be known."""
    rungs = tuple(each._replace(threshold=math.inf) for each in rule.rungs)
    return dataclasses.replace(rule, rungs=rungs, first_fit_threshold=None)


def _options(trial: TrialRecord) -> set[tuple[str, str]]:
    return {(name, canonical(each)) for name, each in trial.params.items() if type(each) not in (int, float)}


def why_nothing_is_pruned(trial: TrialRecord) -> Notice:
    """It is no warning where a curve is likely to prove itself soon."""
    curves = [name for name, curve in trial.run.detail.curves.items() if len(curve) > 1]
    is_promising = any(name in trial.run.measurements for name in curves)
    return Notice(
        "prune has nothing to go by yet: the score has no curve of its own, and no other has gone with it so far. "
        "To prune from the start, log the score's metric as the trial runs.",
        warning=not is_promising,
    )


class Referee:
    def __init__(self, state: Snapshot, prunes: bool) -> None:
        self.pruner, self._race, self._read = Pruner(), Race(), state
        self._options_seen: set[tuple[str, str]] = set()
        self.pruner.follow(score_curve(state) if prunes else None)

    def observe(self, state: Snapshot, trial: TrialRecord, curves: bool) -> None:
        if state is not self._read and trial.status == "ok":
            self._read = state
            self.pruner.follow(score_curve(state))
        if curves and trial.status in ("ok", "pruned"):
            self.pruner.observe(trial, repeat_losses(state, trial).get(0, math.inf))
        if trial.status == "ok":
            self._options_seen |= _options(trial)
        if trial.status == "ok" and state.revision.repeats > 1 and state.is_scored(trial):
            self._race.observe(tuple(repeat_losses(state, trial).values()))

    def can_judge(self, trial: TrialRecord) -> bool:
        """That a curve goes with the score says nothing of a new option, which may put it on another scale."""
        curve = self.pruner.curve
        return curve is None or curve.is_the_metric or _options(trial) <= self._options_seen

    def rule(self, state: Snapshot, trial: TrialRecord, at_best: Callable[[int], float]) -> PruneRule | None:
        if (plain := self.pruner.rule()) is None or self.pruner.curve is None:
            return None
        if not self.can_judge(trial):
            return _to_ask_again(plain)
        if has_one_aim(state.revision):
            return plain
        rivals = _rivals(state, at_best, self.pruner.curve.objective)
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
            is_its_curve = curves and self.pruner.metric == revision.metric
            guess, last = self.pruner.projected(trial) if is_its_curve else None, score * revision.sign
        return last if guess is None else guess
