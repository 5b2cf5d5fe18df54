"""Forecasts a setting's memory and losses, for admission and for pruning with several objectives."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

from labtrials.core.space import identity
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.engine.scheduler import HEADROOM
from labtrials.executors.executor import Demand
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.search import observing
from labtrials.search.gp import model_process
from labtrials.search.history import ConstraintValue, Forecast
from labtrials.search.selection import GP_MOST_AXES

_FEWEST_TRIALS = 4
_MOST_TRIALS = 80
_SURPRISE = 2
"""The next peak may be so many times the largest so far. While that would fit too, no forecast is needed."""


def _finished(state: Snapshot) -> list[TrialRecord]:
    return [trial for trial in state.trials[-_MOST_TRIALS:] if trial.status not in ("cancelled", *UNFINISHED)]


def _peaks(state: Snapshot, name: str) -> list[float]:
    measured = (observing.measured(trial.current, name) for trial in _finished(state))
    return [peak.value for peak in measured if peak]


class Forecaster:
    """A setting's forecast is made once, from the trials that have finished by then."""

    def __init__(self) -> None:
        self._made: dict[int, dict[tuple[str, str], Forecast]] = {}

    def _forecast(
        self, state: Snapshot, trial: TrialRecord, name: str, read: Callable[[TrialRecord], ConstraintValue | None]
    ) -> Forecast | None:
        """Forecasts for a trial the value that `read` takes from a finished one, if there is enough to go by."""
        space, point = state.searched, state.point_drawn(trial)
        made = self._made.setdefault(trial.number, {})
        key = (name, identity(point))
        if key in made:
            return made[key]
        varying = [axis for axis in space.axes.values() if axis.dimension.size != 1]
        if not 0 < len(varying) <= GP_MOST_AXES:
            return None
        absent = [axis for parameter, axis in space.axes.items() if parameter not in point]
        if any(axis.active(point) and not axis.erratic for axis in absent):
            return None  # The trial has yet to ask for some of its parameters.
        pairs = ((state.point_that_ran(other), read(other)) for other in _finished(state) if other.purpose == "search")
        known = [(other_point, value) for other_point, value in pairs if value and space.contains(other_point)]
        if len(known) >= _FEWEST_TRIALS and space.contains(point):
            with contextlib.suppress(model_process.ModelError):  # Then the trial is taken to be like the others.
                made[key] = model_process.shared().call(self, "limits.forecast", space.keys_only(), known, point)
        return made.get(key)

    def _peak(self, state: Snapshot, trial: TrialRecord | None, name: str) -> int | None:
        """Returns a trial's expected peak with a margin. Without a trial, it returns the least that one might need."""
        peaks = _peaks(state, name)
        if len(peaks) < _FEWEST_TRIALS:
            return None
        if trial is None:
            return int(min(peaks))
        forecast = self._forecast(state, trial, name, lambda other: observing.measured(other.current, name))
        if not forecast:
            return None
        return int(HEADROOM * min(forecast.high, max(forecast.likely, *peaks)))

    def demand(self, state: Snapshot, trial: TrialRecord | None, rough: Demand, shares_gpus: bool) -> Demand:
        """Refines `rough`, which goes by the largest peak so far. A trial that is tried again gets no forecast."""
        is_first_attempt = trial is None or len(trial.runs) == len(trial.current)
        gpu_peaks = _peaks(state, "peak_gpu_memory") if shares_gpus else []
        if gpu_peaks:
            gpu_peak = self._peak(state, trial, "peak_gpu_memory") if is_first_attempt else None
            rough = dataclasses.replace(rough, gpu_peak=gpu_peak or int(HEADROOM * max(gpu_peaks)))
        is_scarce = state.machine and rough.peak * state.workers * _SURPRISE > state.machine.pool
        if is_scarce and rough.measured and is_first_attempt:
            peak = self._peak(state, trial, "peak_memory")
            if peak:
                return dataclasses.replace(rough, peak=peak, largest=rough.peak)
        return rough

    def least_loss(self, state: Snapshot, trial: TrialRecord, position: int) -> float:
        """Returns the least loss that a running trial may well end with on the objective at this position."""
        goal = state.revision.objectives[position]
        name = goal.metric or ""

        def read(other: TrialRecord) -> ConstraintValue | None:
            return ConstraintValue(state.losses(other)[position]) if state.is_scored(other) else None

        forecast = self._forecast(state, trial, f"objective {position}", read)
        least = forecast.low if forecast else -math.inf
        examples = (trial, *state.front[:1])
        if not goal.maximize and all(objectives.is_measured(example.run, name) for example in examples):
            return max(least, getattr(trial.run, name) or 0)  # A duration or a peak can only grow.
        return least

    def forget(self, number: int) -> None:
        self._made.pop(number, None)

    def close(self) -> None:
        model_process.shared().leave(self)
