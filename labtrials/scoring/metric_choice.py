"""Chooses a sweep's metric when none is named: one that its trials share, and can be compared on."""

import collections
import dataclasses
import math
from collections.abc import Iterable

from labtrials.core.measurements import Measurement
from labtrials.core.revisions import Objective, Revision
from labtrials.core.trials import Run, TrialRecord
from labtrials.scoring import rules

_KINDS = ("score", "validation", "loss", "training")
"""A run's first candidate is of one of these kinds. If two kinds have as many runs, the earlier one wins."""


def _kind(name: str, measurement: Measurement) -> str:
    if name in ("score", "loss") and not measurement.tracked:
        return name
    return "training" if measurement.data == "training" else "validation"


class _Group:
    """Holds what the runs have in common whose first candidate is of one kind."""

    def __init__(self, first: Run) -> None:
        self.size = 0
        self._first = first
        self.shared = list(first.candidates)
        """The candidates that all of them have, on one scale."""
        self.why_not_the_first = ""

    def add(self, run: Run) -> None:
        self.size += 1
        for name in list(self.shared):
            if name in run.candidates:
                difference = rules.difference(self._first.measurements[name], run.measurements[name])
            else:
                difference = f"another trial has {run.candidates[0]} in its place"
            if difference:
                self.shared.remove(name)
                if name == self._first.candidates[0]:
                    self.why_not_the_first = f"trials cannot be compared by {name}: {difference}"

    def question(self) -> str:
        """Asks the user for a metric, when the runs share none."""
        first, measurements = self._first.candidates[0], self._first.measurements
        held_out = [
            name
            for name, measurement in measurements.items()
            if measurement.data == "validation" and measurement.role != "stand-in"
        ]
        listed = f" It has {', '.join(held_out[:12])}." if len(held_out) > 1 else ""
        direction = "maximize" if measurements[first].maximize else "minimize"
        return (
            f"{self.why_not_the_first}.{listed} Compute a measure that the parameters do not change, and return it. "
            f"To compare them as they are, write --{direction} {first}."
        )


class MetricChoice:
    """Follows the metric that most runs would choose, whichever of them ends first."""

    def __init__(self, trials: Iterable[TrialRecord], reads_as_maximized: bool) -> None:
        self._reads_as_maximized = reads_as_maximized
        self._groups: dict[str, _Group] = {}
        self._directions: dict[str, dict[bool, set[float]]] = collections.defaultdict(
            lambda: {True: set(), False: set()}
        )
        """Maps a metric to its distinct values that were read as maximized (True) and as minimized (False)."""
        for trial in trials:
            self._count(trial.run)

    def _count(self, run: Run) -> bool:
        """Counts a run's candidates and their directions. Returns False if the run has no say."""
        if run.status != "ok" or not run.candidates or run.purpose == "refit":
            return False
        first = run.measurements[run.candidates[0]]
        if not math.isfinite(first.value):
            return False
        self._groups.setdefault(_kind(run.candidates[0], first), _Group(run)).add(run)
        for name in run.candidates:
            measurement = run.measurements[name]
            # A round number that nothing explains may be a sentinel for a bad setting.
            if measurement.maximize is not None or not (2 * measurement.value).is_integer():
                self._directions[name][self._direction(measurement)].add(measurement.value)
        return True

    def _direction(self, measurement: Measurement) -> bool:
        return self._reads_as_maximized if measurement.maximize is None else measurement.maximize

    def after(self, run: Run, revision: Revision) -> Revision:
        """Returns the revision with the metric and direction to go by, now that this run has ended too."""
        if all(objective.metric for objective in revision.objectives) or not self._count(run):
            return revision
        if run.purpose == "single":  # Such runs may differ in their code, so the latest one is the one to compare by.
            name = run.candidates[0]
            return _going_by(revision, name, self._direction(run.measurements[name]))
        group = max((self._groups[kind] for kind in _KINDS if kind in self._groups), key=lambda group: group.size)
        if not group.shared:
            return dataclasses.replace(revision, question=group.question())
        name = group.shared[0]
        maximized, minimized = self._directions[name][True], self._directions[name][False]
        maximize = len(maximized) >= len(minimized) if maximized or minimized else self._reads_as_maximized
        return dataclasses.replace(_going_by(revision, name, maximize), metric_reason=group.why_not_the_first)


def _going_by(revision: Revision, metric: str, maximize: bool) -> Revision:
    return dataclasses.replace(revision, found_metric=metric, objectives=(Objective(None, maximize),))
