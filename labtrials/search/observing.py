"""What the search hears of a finished trial: its losses, and its values for limits and for caps."""

import dataclasses
import math
from collections.abc import Sequence

from labtrials.core.requirements import Requirement
from labtrials.core.space import identity
from labtrials.core.suggestions import Position
from labtrials.core.trials import BAD, OUT_OF_GPU_MEMORY, Run, TrialRecord
from labtrials.pruning.pruner import Pruner, last_loss, repeat_losses
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives
from labtrials.search.history import Bound, ConstraintValue, Drawn, History, Observation

_CAPS = {"peak_memory": "cap", "peak_gpu_memory": "gpu_cap", "duration": "trial_timeout"}
_CURVES_READ = _DURATIONS_READ = 100
_SCREENED_WITH = 3
"""The first trials, which may have run in full to show the length, compare with those that were screened."""


def _cap_hit(run: Run) -> tuple[str, float] | None:
    """What it ran out of, and how much of that there was."""
    memory = "peak_gpu_memory" if run.cause == OUT_OF_GPU_MEMORY else "peak_memory"
    name = {"oom": memory, "timeout": "duration"}.get(run.status)
    cap = run.limits.get(_CAPS[name]) if name else None
    return (name, cap) if name and cap else None


def measured(runs: Sequence[Run], name: str) -> ConstraintValue | None:
    """A run that hit the cap would have needed more. One that was pruned has shown its memory, but not its time."""
    for hit in filter(None, map(_cap_hit, runs)):
        if hit[0] == name:
            return ConstraintValue(hit[1], censored=True)
    pruned = [run for run in runs if run.status == "pruned"]
    whole = [run for run in runs if run.status == "ok"]
    whole += [run for run in pruned if name != "duration" and not run.was_stopped_by_a_limit]
    value = max((getattr(run, name) or 0 for run in whole or pruned), default=0)
    return ConstraintValue(value, censored=not whole) if value else None


def latest_durations(state: Snapshot) -> list[float]:
    """The seconds of a run in each of the latest trials that ran to their end."""
    whole = (trial for trial in state.trials[-_DURATIONS_READ:] if trial.status == "ok" and trial.purpose == "search")
    return [trial.run.duration for trial in whole]


def _value_for(trial: TrialRecord, limit: Requirement) -> ConstraintValue | None:
    if trial.status == "ok":
        value = constraints.value_for(trial, limit)
        return None if value is None or math.isinf(value) else ConstraintValue(value * limit.sign)
    is_a_measured_upper_limit = limit.sign > 0 and objectives.is_measured(trial.run, limit.metric)
    return measured(trial.current, limit.metric) if is_a_measured_upper_limit else None


def _was_over_a_bound(run: Run) -> bool:
    """A run that was refused one large allocation never got near its cap, so its values do not explain its end."""
    hit = _cap_hit(run)
    return (getattr(run, hit[0]) or 0) > hit[1] / 2 if hit else run.was_stopped_by_a_limit


def _searched_by_position(state: Snapshot, trial: TrialRecord) -> Drawn:
    axes, drawn = state.searched.suggested, state.suggestions(reversed(trial.runs))
    return {name: found for name, found in drawn.items() if isinstance(axes.get(name), Position)}


def empty_history(state: Snapshot) -> History:
    bounds = {str(limit): Bound(limit.bound * limit.sign) for limit in state.revision.require}
    return History(len(state.revision.objectives), bounds)


def note_limits(history: History, observation: Observation, state: Snapshot, trial: TrialRecord) -> None:
    """A cap is modelled only once it has been hit, so that until then measurements cannot change a seeded sweep."""
    values = {name: measured(trial.current, name) for name in _CAPS}
    values |= {str(limit): _value_for(trial, limit) for limit in state.revision.require}
    observation.constraint_values = {name: value for name, value in values.items() if value}
    hit = _cap_hit(trial.run)
    if hit:
        history.bounds[hit[0]] = Bound(hit[1], is_fatal=True)
    if trial.status == "ok":
        broken = constraints.broken(trial, state.revision)
        observation.keeps_limits = not broken
        observation.outcome = "ok" if all(str(limit) in observation.constraint_values for limit in broken) else "bad"
    else:
        observation.keeps_limits = not state.revision.require
        observation.outcome = "over" if _was_over_a_bound(trial.run) else "bad" if trial.status in BAD else "pruned"


class Observer:
    """Keeps the searchers' `history` in step with a sweep's trials."""

    def __init__(self, state: Snapshot, pruner: Pruner | None) -> None:
        self.history = empty_history(state)
        self._pruner = pruner
        self._running: dict[int, Observation] = {}
        self._screened: dict[int, Observation] = {}
        if pruner:
            pruner.forget_all(state)
        counted = [trial for trial in state.trials if trial.purpose == "search" and state.counts(trial)]
        for position, trial in enumerate(counted):
            self.began(state, trial)
            if trial.busy_with != "search":
                self.ended(state, trial, with_curves=len(counted) - position <= _CURVES_READ)

    def began(self, state: Snapshot, trial: TrialRecord) -> None:
        if trial.number in self._screened:  # It has been promoted.
            self.history.withdraw(self._screened.pop(trial.number))
        self._running[trial.number] = self.history.add(Observation(state.point_drawn(trial)))

    def cancelled(self, trial: TrialRecord) -> None:
        self.history.withdraw(self._running.pop(trial.number))

    def ended(self, state: Snapshot, trial: TrialRecord, with_curves: bool = True) -> None:
        observation, pruner = self._running.pop(trial.number), self._pruner
        if pruner:
            pruner.observe(state, trial, with_curves)
        drawn, ran = state.point_drawn(trial), state.point_that_ran(trial)
        self.history.move(observation, drawn)
        self.history.note_values(drawn, _searched_by_position(state, trial))
        if state.is_baseline(trial) and state.loss(trial) is not None:
            self.history.baseline = Observation(drawn, "ok", state.losses(trial)[objectives.leading(state.revision)])
        if trial.baseline and not state.searched.contains(drawn):  # No searcher can place it.
            self.history.withdraw(observation)
            return
        if identity(ran) != identity(drawn):  # It was too large as it was drawn, and ran after `shrink`.
            too_large = next((run for run in trial.runs if run.status == "oom"), trial.runs[0])
            note_limits(self.history, observation, state, dataclasses.replace(trial, runs=(too_large,), status="oom"))
            if state.searched.axes and not state.searched.contains(ran):
                return
            observation = self.history.add(Observation(ran))
        note_limits(self.history, observation, state, trial)
        if observation.outcome == "ok" and state.is_scored(trial):
            losses = list(state.losses(trial))
            observation.loss = losses.pop(objectives.leading(state.revision))  # Pruning goes by that one.
            observation.others = tuple(losses)
            observation.repeats = tuple(repeat_losses(state, trial).values()) if state.revision.repeats > 1 else ()
        elif observation.outcome == "pruned":
            observation.loss = pruner.projected(state, trial, with_curves) if pruner else last_loss(state, trial)
        if trial.run.is_screened:
            observation.outcome, self._screened[trial.number] = "screened", observation
        if pruner and (trial.screening_run or (trial.status == "ok" and trial.number < _SCREENED_WITH)):
            observation.early = pruner.low_fidelity_loss(trial)
