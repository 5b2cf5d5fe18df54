"""What a run has measured, gathered as it goes, and settled for the model that it is left with."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from labtrials.core.measurements import Measurement
from labtrials.core.plain import as_number
from labtrials.integrations.base import Digest, TrackedFit
from labtrials.scoring import fits, names
from labtrials.scoring.direction import Sources
from labtrials.worker.own_loop import OwnLoop

_USUAL = ("score", "loss", "val_loss")
_ABSENT = object()


class Settled(NamedTuple):
    facts: dict[str, Measurement]
    logged_last: set[str]
    """The names that were logged after they had been assigned."""
    stopped_early: bool


class Scorebook:
    """`named` has the metrics that the options name."""

    def __init__(self, named: Collection[str]) -> None:
        self.named = named
        self.variable: Callable[[str, Any], Any] = lambda name, default: default
        """Looks a name up among the variables of a cell."""
        self.sources, self.own_loop = Sources(), OwnLoop(self._may_be_the_score)
        self.latest: TrackedFit | None = None
        self.judged_apart = self.predicts_new_rows = False
        self._earlier: list[fits.FitResult | TrackedFit] = []
        self._when_logged: dict[str, tuple[Any, float | None]] = {}
        self._last_evaluation: tuple[Any, Mapping[str, Measurement]] = (_ABSENT, {})
        self.unsettled_elsewhere: dict[object, tuple[Mapping[str, Measurement], Mapping[str, float]]] = {}
        """For each child process that has yet to say how its fits ended: their facts, and their latest values."""
        self._restored_elsewhere: dict[str, Measurement] = {}

    def _may_be_the_score(self, name: str) -> bool:
        return name in self.named or name in _USUAL or names.data_of(name) in ("validation", "test")

    def note_logged(self, logged: Collection[str]) -> None:
        """Remembers what the variables of these names hold, to tell at the end whether they were assigned since."""
        for name in logged:
            value = self.variable(name, _ABSENT)
            if value is _ABSENT:
                self._when_logged.pop(name, None)
            elif self._may_be_the_score(name):
                self._when_logged[name] = (value, as_number(value))

    def begin(self, fit: TrackedFit) -> None:
        """The fit before it is settled now, so that we do not keep its model and data alive."""
        before, self.latest = self.latest, fit
        if before:  # One that is still running, on another thread, has to wait.
            self._earlier.append(before if before.is_running else before.settle(following=fit))

    def model_was_saved(self, model: Any, digest: Digest) -> None:
        self.own_loop.model_was_saved(model, digest)

    def model_was_loaded(self, model: Any, digest: Digest) -> None:
        self.own_loop.model_was_loaded(model, digest)
        if self.latest:
            self.latest.model_was_loaded(model)

    def metric_was_computed(self, name: str, values: Iterable[Any], maximize: bool) -> None:
        self.sources.add(name, values, maximize)
        self.judged_apart |= self.latest is not None and not self.latest.is_running

    def note_evaluation(self, result: Any, measurements: Mapping[str, Measurement]) -> None:
        """A library has evaluated a model, and returned `result`."""
        self._last_evaluation = (result, measurements)
        for name, each in measurements.items():
            if each.maximize is not None:
                self.sources.add(f"evaluated {name}", [each.value], each.maximize)

    def evaluation_in(self, value: Any) -> Mapping[str, Measurement]:
        """The metrics by name, if this is what an evaluation returned and is more than one number."""
        result, measurements = self._last_evaluation
        return measurements if value is result and as_number(value) is None else {}

    def direction_of(self, number: Any) -> bool | None:
        """Whether it is to be maximised, if the trial has computed it from measures of known direction."""
        for name, values, maximize in self.latest.directed_curves() if self.latest else ():
            self.sources.add(f"tracked {name}", [min(values), max(values), *values[-900:]], maximize)
        return self.sources.direction_of(number)

    def add_from_elsewhere(
        self, child: object, results: Sequence[fits.FitResult], restored: Mapping[str, Measurement], judged_apart: bool
    ) -> None:
        """What a child process has found at its end. `restored` is for the weights that its own loop went back to."""
        self.unsettled_elsewhere.pop(child, None)
        if results and self.latest and not self.latest.is_running:
            self._earlier.append(self.latest)
            self.latest = None
        self._earlier += results
        self._restored_elsewhere |= restored
        self.judged_apart |= judged_apart

    def fit_results(self, kept: Sequence[Any], may_measure: bool) -> list[fits.FitResult]:
        """With `may_measure`, weights that no step has measured are measured now."""
        results = [each.settle(may_measure=False) if isinstance(each, TrackedFit) else each for each in self._earlier]
        if self.latest:
            results = [*results, self.latest.settle(kept=kept, may_measure=may_measure)]
            for result in results:
                result.is_kept = any(map(result.owns, kept))
        return results

    def _cut_off_elsewhere(self) -> dict[str, Measurement]:
        doubt = "the process that fitted it was ended before it could say which weights it had kept"
        return {
            name: dataclasses.replace(facts.get(name) or Measurement(), value=value, tracked=True, doubt=doubt)
            for facts, values in list(self.unsettled_elsewhere.values())
            for name, value in values.items()
        }

    def settle(self, kept: Sequence[Any], variables: Sequence[Any], may_measure: bool) -> Settled:
        results = self.fit_results(kept, may_measure)
        facts = fits.combined(results) if results else {}
        facts |= self._cut_off_elsewhere()
        facts = {name: each for name, each in facts.items() if name not in self.own_loop.latest}
        facts |= self._restored_elsewhere | self.own_loop.settle(kept or variables)
        logged_last = {
            name
            for name, (value, number) in self._when_logged.items()
            if self.variable(name, _ABSENT) is value and as_number(value) == number
        }
        return Settled(facts, logged_last, bool(results) and fits.stopped_early(results))
