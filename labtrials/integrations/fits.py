"""What the libraries that train in rounds have in common."""

import bisect
import time
from collections.abc import Mapping

from labtrials.core.records import Curve
from labtrials.integrations.base import FitReporter

_PROGRESS_INTERVAL = 0.25


class Fit:
    """One call of a library's `fit` or `train`. Its steps count from 0, and follow on from the trial's earlier fits."""

    def __init__(self, reporter: FitReporter, unit: str) -> None:
        self._reporter, self._unit = reporter, unit
        self._first = self._reported_at = 0.0
        self._goes_by = ""
        self.curves: dict[str, Curve] = {}

    def log(self, step: int, values: Mapping[str, float]) -> None:
        if not values:
            return
        if not self.curves:
            self._first = self._reporter.next_fit_step
            self._reporter.fit_began([])
        for name, value in values.items():
            if (curve := self.curves.get(name)) is None:
                curve = self.curves[name] = Curve()
            curve.steps.append(step)
            curve.values.append(value)
        self._reporter.log_fit(self._first + step, values, self._unit)

    def progress(self, done: float, total: int | None) -> None:
        if (now := time.monotonic()) - self._reported_at > _PROGRESS_INTERVAL and total and total > 0:
            self._reported_at = now
            self._reporter.progress(done / total, f"{self._unit} {min(int(done) + 1, total)}/{total}")
        self._reporter.share = (int(done) + 1) / total if total and total > 0 else None

    def validates_by(self, is_loss: Mapping[str, bool]) -> None:
        """The metrics of its last validation set. One is a loss only if lower is known to be better."""
        if is_loss:
            name = max(reversed([*is_loss]), key=lambda name: (is_loss[name], "loss" in name.lower()))
            self._goes_by = name
            self._reporter.fit_goes_by(name, is_loss[name])

    def went_back_to(self, step: int, known: Mapping[str, float] | None = None) -> None:
        """The model that is kept is that of this step. What is not `known` of it is read from the curves."""
        values = dict(known or {})
        for name, curve in (each for each in self.curves.items() if each[0] not in values):
            at = bisect.bisect_right(curve.steps, step) - 1
            values[name] = curve.values[max(at, 0)]
            if curve.steps[max(at, 0)] != step and (name == self._goes_by or name in self._reporter.asked_for):
                self._reporter.warn(
                    f"{name} was not computed for the model that was kept, so its value is from another step. "
                    "Compute it at every step, or return the score."
                )
        self._reporter.fit_restored(values)
