"""What a setting will need, or give, before it has run: for admission, and for pruning with several objectives."""

import dataclasses
from collections.abc import Callable

from labtrials.core.space import identity
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.engine.scheduler import HEADROOM
from labtrials.executors.executor import Demand
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.search import constraint_values
from labtrials.search.gp import model_process
from labtrials.search.history import ConstraintValue, Forecast
from labtrials.search.selection import GP_MOST_AXES

_FEWEST, _LATEST = 4, 80
_SURPRISE = 2
"""How many times the largest peak so far the next may be. While that would fit too, nothing needs foreseeing."""


def _finished(state: Snapshot) -> list[TrialRecord]:
    return [trial for trial in state.trials[-_LATEST:] if trial.status not in ("cancelled", *UNFINISHED)]


def _peaks(state: Snapshot, name: str) -> list[float]:
    return [each.value for trial in _finished(state) if (each := constraint_values.measured(trial.current, name))]


class Forecaster:
    """A setting's forecast is made once, from the trials that have finished by then."""

    def __init__(self) -> None:
        self._made: dict[int, dict[tuple[str, str], Forecast]] = {}

    def _forecast(
        self, state: Snapshot, trial: TrialRecord, name: str, read: Callable[[TrialRecord], ConstraintValue | None]
    ) -> Forecast | None:
        space, point = state.searched, state.point_drawn(trial)
        made, key = self._made.setdefault(trial.number, {}), (name, identity(point))
        if key in made or not 0 < sum(axis.dimension.size != 1 for axis in space.axes.values()) <= GP_MOST_AXES:
            return made.get(key)
        if any(each not in point and axis.active(point) and not axis.erratic for each, axis in space.axes.items()):
            return None  # It has yet to ask for some of its parameters.
        pairs = ((state.point_that_ran(each), read(each)) for each in _finished(state) if each.origin is None)
        known = [(each, value) for each, value in pairs if value and space.contains(each)]
        if len(known) >= _FEWEST and space.contains(point):
            made[key] = model_process.shared().call(self, "limits.forecast", space.keys_only(), known, point)
        return made.get(key)

    def _peak(self, state: Snapshot, trial: TrialRecord | None, name: str) -> int | None:
        """With a margin. With no trial, it is the least that one might need."""
        if len(peaks := _peaks(state, name)) < _FEWEST:
            return None
        if trial is None:
            return int(min(peaks))
        if not (
            found := self._forecast(state, trial, name, lambda each: constraint_values.measured(each.current, name))
        ):
            return None
        return int(HEADROOM * min(found.high, max(found.likely, *peaks)))

    def demand(self, state: Snapshot, trial: TrialRecord | None, rough: Demand, shares_gpus: bool) -> Demand:
        """`rough` goes by the largest peak so far, and stays as it is for a trial that has been in trouble."""
        if state.workers == 1 or state.revision.single:
            return rough
        is_first_attempt = trial is None or len(trial.runs) == len(trial.current)
        if shares_gpus and (peaks := _peaks(state, "peak_gpu_memory")):
            own = self._peak(state, trial, "peak_gpu_memory") if is_first_attempt else None
            rough = dataclasses.replace(rough, gpu_peak=own or int(HEADROOM * max(peaks)))
        is_scarce = state.machine and rough.peak * state.workers * _SURPRISE > state.machine.pool
        if is_scarce and rough.measured and is_first_attempt and (own := self._peak(state, trial, "peak_memory")):
            return dataclasses.replace(rough, peak=own, largest=rough.peak)
        return rough

    def at_best(self, state: Snapshot, trial: TrialRecord, position: int) -> float:
        """The least loss that a running trial may well end with on this objective."""
        goal = state.revision.objectives[position]
        name, run = goal.metric or "", trial.run

        def read(each: TrialRecord) -> ConstraintValue | None:
            return ConstraintValue(state.losses(each)[position]) if state.is_scored(each) else None

        found = self._forecast(state, trial, f"objective {position}", read)
        grows = not goal.maximize and all(objectives.is_measured(each.run, name) for each in (trial, *state.front[:1]))
        return max(found.low if found else float("-inf"), (getattr(run, name) or 0) if grows else float("-inf"))

    def forget(self, number: int) -> None:
        self._made.pop(number, None)

    def close(self) -> None:
        model_process.shared().leave(self)
