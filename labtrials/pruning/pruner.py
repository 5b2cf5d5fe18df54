"""The one place that decides whether a trial continues, stops or is promoted.

A trial can lose only to one that keeps the limits, and that is no worse than it may well be on each objective that its
curve says nothing about.
"""

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from labtrials.core.messages import Notice, PruneRule
from labtrials.core.plain import canonical
from labtrials.core.requirements import MEASURED
from labtrials.core.revisions import Revision
from labtrials.core.trials import Run, TrialRecord
from labtrials.pruning.curves import CurveHistory
from labtrials.pruning.racing import Race
from labtrials.pruning.screening import Screening
from labtrials.results.score_curve import score_curve
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives

LeastLoss = Callable[[Snapshot, TrialRecord, int], float]
"""Foresees the least loss that a running trial may well end with, on the objective at a position."""


def has_one_aim(revision: Revision) -> bool:
    return len(revision.objectives) == 1 and not revision.require and revision.metric not in MEASURED


def _by_the_leading(state: Snapshot) -> Revision:
    revision = state.revision
    return revision if len(revision.objectives) == 1 else objectives.with_only(revision, objectives.leading(revision))


def _losses_by_repeat(trial: TrialRecord, revision: Revision) -> dict[int, float]:
    return {repeat: score * revision.sign for repeat, score in objectives.repeat_scores(trial, revision).items()}


def repeat_losses(state: Snapshot, trial: TrialRecord) -> dict[int, float]:
    return _losses_by_repeat(trial, _by_the_leading(state))


def last_loss(state: Snapshot, trial: TrialRecord) -> float | None:
    """What a pruned trial had come to on the leading objective."""
    revision = _by_the_leading(state)
    score = objectives.judge(trial, revision).score
    return None if score is None else score * revision.sign


def _leader(state: Snapshot, least_loss: Callable[[int], float], seen: int | None) -> TrialRecord | None:
    """The trial of the front to compare with: the best on the objective that is `seen`, and no worse on the others."""
    unseen = [position for position in range(len(state.revision.objectives)) if position != seen]
    bounds = {position: least_loss(position) for position in unseen if state.front}
    eligible = [trial for trial in state.front if all(state.losses(trial)[at] <= bounds[at] for at in bounds)]
    return min(eligible, key=lambda trial: state.losses(trial)[seen or 0], default=None)


def _to_ask_again(rule: PruneRule) -> PruneRule:
    """This rule stops nothing, but has the worker ask at each rung, by when more may be known."""
    rungs = tuple(rung._replace(threshold=math.inf) for rung in rule.rungs)
    return dataclasses.replace(rule, rungs=rungs, first_fit_threshold=None, by_heading=False, goal=math.inf)


def _options(trial: TrialRecord) -> frozenset[tuple[str, str]]:
    chosen = {name: value for name, value in trial.params.items() if type(value) not in (int, float)}
    return frozenset((name, canonical(value)) for name, value in chosen.items())


class _Standard(NamedTuple):
    """What a trial is compared with."""

    state: Snapshot
    curves: CurveHistory
    race: Race
    options_seen: frozenset[tuple[str, str]]

    def can_judge(self, trial: TrialRecord) -> bool:
        """That a curve goes with the score says nothing of a new option, which may put it on another scale."""
        curve = self.curves.curve
        return curve is None or curve.is_the_metric or _options(trial) <= self.options_seen


class Pruner:
    def __init__(
        self, state: Snapshot, screening: Screening | None = None, least_loss: LeastLoss | None = None
    ) -> None:
        self._screening = screening
        self._least_loss: LeastLoss = least_loss or (lambda *_: -math.inf)
        self._held: dict[int, _Standard] = {}
        self.forget_all(state)

    def forget_all(self, state: Snapshot) -> None:
        """The trials will be observed anew, as when their scores have changed."""
        self._curves, self._race, self._options_seen = CurveHistory(), Race(), frozenset[tuple[str, str]]()
        self._low_fidelity_losses: dict[int, float] = {}
        self._read = state
        self._curves.follow(score_curve(state))

    def observe(self, state: Snapshot, trial: TrialRecord, with_curves: bool) -> None:
        """Takes in a finished trial. Reading its curves may need the store, so old ones go without."""
        if state is not self._read and trial.status == "ok":
            self._read = state
            self._curves.follow(score_curve(state))
        if with_curves and trial.status in ("ok", "pruned"):
            self._curves.observe(trial, repeat_losses(state, trial).get(0, math.inf))
        if trial.status == "ok":
            self._options_seen |= _options(trial)
        if state.revision.repeats > 1 and state.is_scored(trial):
            self._race = self._race.with_trial(tuple(repeat_losses(state, trial).values()))

    def hold(self, state: Snapshot, number: int) -> None:
        """This trial is to be judged by what is known now, whichever others end while it runs."""
        self._held[number] = _Standard(state, copy.copy(self._curves), self._race, self._options_seen)

    def release(self, number: int) -> None:
        """This trial has ended."""
        self._held.pop(number, None)
        if self._screening:
            self._screening.running.discard(number)

    def _standard(self, state: Snapshot, trial: TrialRecord) -> _Standard:
        return self._held.get(trial.number) or _Standard(state, self._curves, self._race, self._options_seen)

    def screens_the_next(self, state: Snapshot) -> bool:
        return bool(self._screening and self._screening.wants_more(state) and self._curves.screening_rule())

    def screen(self, number: int) -> None:
        if self._screening:
            self._screening.running.add(number)

    def promotion_candidates(self, state: Snapshot) -> list[TrialRecord]:
        """The screened trials that may yet run in full, the most promising first."""
        candidates = self._screening.candidates(state) if self._screening else []
        return sorted(candidates, key=lambda trial: self._low_fidelity_losses.get(trial.number, math.inf))

    def in_time(self, state: Snapshot, trials: list[TrialRecord]) -> list[TrialRecord]:
        return self._screening.in_time(state, trials) if self._screening else trials

    def low_fidelity_loss(self, trial: TrialRecord) -> float | None:
        loss = self._curves.low_fidelity_loss(trial)
        self._low_fidelity_losses[trial.number] = math.inf if loss is None else loss
        return loss

    def rule(self, state: Snapshot, trial: TrialRecord, seconds_run: float) -> PruneRule | None:
        """The thresholds at which the worker is to stop the trial's first repeat. A baseline is never stopped.

        Nor is a trial that is resumed part of the way, since its worker has not seen how its curve began.
        """
        if trial.baseline or (trial.run.resumed and trial.run.detail.curves):
            return None
        standard = self._standard(state, trial)
        state, curves = standard.state, standard.curves
        if self._screening and trial.number in self._screening.running:
            rule = curves.screening_rule() if standard.can_judge(trial) else None
            # Were it stopped now, and nothing else had a score, there would have to be time to run it again.
            full_length = seconds_run / rule.low_fidelity.share if rule and rule.low_fidelity else 0
            return rule if state.best or state.tally.get("pruned") or self._screening.has_time(full_length) else None
        rule = curves.rule()
        if rule is None or curves.curve is None:
            return None
        if not standard.can_judge(trial):
            return _to_ask_again(rule)
        if has_one_aim(state.revision):
            return rule
        leader = _leader(state, lambda position: self._least_loss(state, trial, position), curves.curve.objective)
        return (curves.rule(leader) if leader else None) or _to_ask_again(rule)

    def reason_to_skip_repeats(self, state: Snapshot, trial: TrialRecord) -> str:
        """It is empty if the trial is to go on."""
        state, _, race, _ = self._standard(state, trial)

        def least_so_far(position: int) -> float:
            return min(_losses_by_repeat(trial, objectives.with_only(state.revision, position)).values(), default=0.0)

        leader, losses = _leader(state, least_so_far, objectives.leading(state.revision)), repeat_losses(state, trial)
        if leader and not trial.baseline and race.is_behind(losses, repeat_losses(state, leader)):
            return f"it was behind trial {leader.number} on the repeats that it ran"
        return ""

    def reason_to_stop_at_once(self, state: Snapshot, trial: TrialRecord, run: Run) -> str:
        """For a run whose time or memory has broken a limit already. It is empty if the run is to go on."""
        if not state.revision.require or trial.baseline:
            return ""
        example = next((other.run for other in state.trials if other.status == "ok"), None)
        limit = constraints.already_broken(run, state.revision, example)
        return f"stopped on breaking {limit}" if limit else ""

    def projected(self, state: Snapshot, trial: TrialRecord, with_curves: bool) -> float | None:
        """Where a pruned trial would have ended on the leading objective, if it had come to a value for that."""
        last, losses, guess = last_loss(state, trial), repeat_losses(state, trial), None
        if losses:
            guess = self._race.projected(losses)
        elif last is not None and with_curves and self._curves.metric == _by_the_leading(state).metric:
            guess = self._curves.projected(trial)
        return last if guess is None else guess

    def why_nothing_is_pruned(self, state: Snapshot, trial: TrialRecord) -> Notice | None:
        """After a trial has finished. It is no warning where a curve is likely to prove itself soon."""
        has_a_measured_limit = any(limit.metric in MEASURED for limit in state.revision.require)
        if trial.status != "ok" or self._curves.metric or len(trial.current) > 1 or has_a_measured_limit:
            return None
        curves = [name for name, curve in trial.run.detail.curves.items() if len(curve) > 1]
        return Notice(
            "prune has nothing to go by yet: the score has no curve of its own, and no other has gone with it so far. "
            "To prune from the start, log the score's metric as the trial runs.",
            warning=not any(name in trial.run.measurements for name in curves),
        )
