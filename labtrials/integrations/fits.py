"""One call of a library's `fit` or `train`: its curves, and the facts about each of them."""

import bisect
import contextlib
import dataclasses
import itertools
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from labtrials.core.curves import Curve
from labtrials.core.errors import SetupError
from labtrials.core.measurements import Measurement
from labtrials.core.units import count_of
from labtrials.integrations.base import FitReporter, TrackedFit
from labtrials.scoring.fits import FitResult, Rows

_PROGRESS_INTERVAL = 0.25
STOPS_THE_FIT, FOLLOWS_THE_FIT = 2, 1
"""How closely the user monitors a metric."""


def held_in(holder: Any, depth: int = 0) -> Iterator[Any]:
    """The value itself, and what it holds if it is an estimator, a pipeline or a list."""
    yield holder
    members = holder if isinstance(holder, list | tuple) else getattr(holder, "__dict__", {}).values()
    for member in itertools.islice(members, 100) if depth <= 3 else ():
        if not isinstance(member, type):
            yield from held_in(member, depth + 1)


def no_further(library: str, unit: str, done: int) -> SetupError:
    return SetupError(
        f"The {library} fit has had {count_of(done, unit)} already, so the new length adds none. "
        "Give extend the name that sets its length, with a larger number."
    )


class Fit(TrackedFit):
    """Its steps are the library's, and follow on from those of the trial's earlier fits."""

    _went_back = "the best"

    def __init__(self, reporter: FitReporter, library: str, unit: str) -> None:
        self._reporter, self._unit = reporter, unit
        self.step_in_words = unit
        self.first_step = 0
        """Above 0 where the user goes on counting from an earlier fit."""
        self._offset = self._reported_at = 0.0
        self._share = 1.0
        self.curves: dict[str, Curve] = {}
        self.facts: dict[str, Measurement] = {}
        """By metric, the library's favourite first. Only the values are missing."""
        self.result = FitResult(library, {})
        self._kept_step: int | None = None
        self._measured: dict[str, float] = {}
        self._doubt = ""

    def begin(self) -> None:
        self._reporter.fit_began(self)
        self.is_running = True

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        except BaseException:
            self.pruned = None  # What was raised says more.
            raise
        finally:
            self.end()

    def trains(self, model: Any) -> None:
        reference = weakref.ref(model)
        self.result.owns = lambda holder: (
            reference() is not None and any(part is reference() for part in held_in(holder))
        )

    def uses_rows(self, training: Rows, validation: Rows) -> None:
        self.result.training, self.result.validation = training, validation

    def log(self, step: int, values: Mapping[str, float], validation_growth: int | None = None) -> None:
        if not values:
            return
        if not self.curves:
            self._offset = max(0, self._reporter.next_fit_step - self.first_step)
            self._reporter.curves_began()
        for name, value in values.items():
            if (curve := self.curves.get(name)) is None:
                curve = self.curves[name] = Curve()
            curve.steps.append(step)
            curve.values.append(value)
        self._reporter.log_fit(self._offset + step, values, self._unit, validation_growth)

    @property
    def last_step(self) -> int:
        return int(max((curve.steps[-1] for curve in self.curves.values()), default=0))

    def progress(self, done: float, total: int | None) -> None:
        if (now := time.monotonic()) - self._reported_at > _PROGRESS_INTERVAL and total and total > 0:
            self._reported_at = now
            self._reporter.progress(done / total, f"{self._unit} {min(int(done) + 1, total)}/{total}")
        self.has_come_to((int(done) + 1) / total if total and total > 0 else None)

    def has_come_to(self, share: float | None) -> None:
        """Of its length, when it next logs."""
        self._reporter.share = share
        self._share = 1.0 if share is None else share

    def end(self) -> None:
        """For when the library has cleared up. A pruned fit raises only now, so that it leaves nothing behind."""
        self.is_running = False
        self._reporter.flush()
        self.result.stopped_early |= self._share < 1
        self.stop_if_pruned()

    def stop_if_pruned(self) -> None:
        if pruned := self.pruned:
            self.pruned = None
            raise pruned

    def went_back_to(self, step: int) -> None:
        self._kept_step = step

    def was_measured(self, values: Mapping[str, float]) -> None:
        """These are of the model that the fit leaves, whatever its curves say."""
        self._measured |= values

    def doubts(self, name: str, clause: str) -> None:
        self.facts[name] = dataclasses.replace(self.facts.get(name, Measurement()), doubt=clause)

    def add_stand_ins(self, values: Mapping[str, float], targets: Any, scale: str = "") -> None:
        """Measures for the case that parameters change the library's own."""
        for name in values:
            self.facts[name] = Measurement(
                data="validation", role="stand-in", maximize=False, scale=scale, targets=targets
            )
        self.was_measured(values)

    def needs(self, stand_in: str, may_differ: bool) -> bool:
        """One whose name starts so. It costs a prediction, so it is skipped if no trial can have another loss."""
        reporter = self._reporter
        is_named = any(name.startswith(stand_in) for name in reporter.named_metrics)
        return not self.pruned and (is_named or (reporter.infers_the_score and may_differ))

    @property
    def is_validated(self) -> bool:
        return any(each.data == "validation" for each in self.facts.values())

    def is_logged_at(self, name: str, step: int) -> bool:
        steps = self.curves.get(name, Curve()).steps
        at = bisect.bisect_left(steps, step)
        return at < len(steps) and steps[at] == step

    def facts_of(self, name: str) -> Measurement | None:
        return self.facts.get(name)

    def directed_curves(self) -> Iterator[tuple[str, Sequence[float], bool]]:
        for name, curve in self.curves.items():
            if name in self.facts and (maximize := self.facts[name].maximize) is not None:
                yield name, curve.values, maximize

    def _origin(self, step: float, is_last: bool) -> str:
        place = f"at {'step' if self._offset else self.step_in_words} {self._offset + step:g}"
        return f"{place}, {'the last' if is_last else self._went_back}"

    def _measurement(self, name: str) -> Measurement:
        facts, curve = self.facts.get(name, Measurement()), self.curves.get(name)
        spans = ((self._offset + curve.steps[0], self._offset + curve.steps[-1]),) if curve else ()
        facts = dataclasses.replace(facts, tracked=True, spans=spans)
        doubt = facts.doubt or (self._doubt if facts.data in ("validation", "test") else "")
        if name in self._measured or curve is None:
            origin = "as measured on the final model"
            return dataclasses.replace(facts, value=self._measured[name], origin=origin, doubt=doubt)
        at = len(curve) - 1
        if self._kept_step is not None:
            at = max(0, bisect.bisect_right(curve.steps, self._kept_step) - 1)
        origin = self._origin(curve.steps[at], at == len(curve) - 1)
        return dataclasses.replace(facts, value=curve.values[at], origin=origin, doubt=doubt)

    def settle(
        self, following: TrackedFit | None = None, kept: Sequence[Any] = (), may_measure: bool = True
    ) -> FitResult:
        known = [name for name in (*self.facts, *self.curves) if name in self.curves or name in self._measured]
        self.result.measurements = {name: self._measurement(name) for name in dict.fromkeys(known)}
        return self.result
