"""A network's fit. Its weights can change after any step and in any way, so the score goes by the weights themselves.

Each step notes a digest of the weights that it measured, and the trial's final model is held against those.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from labtrials.core.measurements import Measurement
from labtrials.integrations.base import Digest, FitCheckpoints, FitReporter, Resumable, TrackedFit
from labtrials.integrations.fits import Fit
from labtrials.scoring.fits import FitResult, Rows

_ENTRIES_READ = 1024
"""Of each tensor, for a digest."""
_BYTES_FOR_A_WEIGHT = 16
"""In a checkpoint: it, its best value, and the optimizer's two moments."""

Measure = Callable[[Any], Mapping[str, Measurement]]
"""Validates a model, with no effect on the trial."""


def digest_of(samples: Iterable[bytes]) -> int | None:
    """In any order, since freezing a layer may move its weights in the list."""
    digests = [xxhash.xxh3_64_intdigest(each) for each in samples]
    return sum(digests) if digests else None


def stride_for(size: int) -> int:
    """It is odd, so that it does not keep to one column."""
    return (size // _ENTRIES_READ) | 1


def _with_own_stand_in(found: Mapping[str, Measurement], loss: str, stand_in: str) -> dict[str, Measurement]:
    """A loss that has no penalty compares with those of other trials once theirs is taken off."""
    if loss not in found:
        return dict(found)
    return {loss: found[loss], stand_in: dataclasses.replace(found[loss], role="stand-in", monitored=0), **found}


class Library(NamedTuple):
    name: str
    unit: str
    digest: Digest
    tensors: Callable[[Any], Iterable[Any]]


class NetworkFit(Fit):
    _went_back = "the weights that were restored"

    def __init__(self, reporter: FitReporter, library: Library, model: Any) -> None:
        super().__init__(reporter, library.name, library.unit)
        self.library, self.model, self._digest = library, model, library.digest
        self.measure: Measure | None = None
        """On the fit's own validation rows, or else on those that the user has evaluated it on."""
        self.measure_stand_ins: Callable[[Any], None] | None = None
        self.own_stand_in: tuple[str, str] | None = None
        """The name of its loss, and that of the same without a penalty or the like, which it may not have."""
        self._steps: dict[int | None, int] = {}
        self._evaluations: dict[int | None, dict[str, float]] = {}
        self._evaluated_on: dict[str, set[str]] = {}
        """The sets of rows, apart for validation and for tests. It stays empty if the fit has validation of its own."""
        self._latest_weights: int | None = None
        """As the fit left them, or as they have been loaded or evaluated since."""
        self.trains(model)

    @classmethod
    def of(cls, reporter: FitReporter, library: Library, model: Any) -> "NetworkFit":
        """The fit that a model comes from. One that the trial has not trained gets an empty one."""
        latest = reporter.scorebook.latest
        if isinstance(latest, cls) and latest.library.name == library.name and latest._is_of(model):
            return latest
        fit = cls(reporter, library, model)
        fit.result.is_trained = False
        # Another model, such as a baseline that is evaluated for comparison, must not take a validated fit's place.
        if not isinstance(latest, Fit) or not latest.is_validated or not latest.result.is_trained:
            reporter.fit_began(fit)
        return fit

    def weights(self) -> int | None:
        return self._digest(self.model)

    def step_measured(self, step: int, weights: int | None) -> None:
        if weights is not None:
            self._steps[weights] = step

    def so_far(self) -> dict[str, Any]:
        """What it has measured, for a checkpoint. It is plain data, since a later release may read it."""
        logs: dict[float, dict[str, float]] = {}
        for name, curve in self.curves.items():
            for step, value in curve.points():
                logs.setdefault(step, {})[name] = value
        facts = {name: dataclasses.asdict(fact) for name, fact in self.facts.items() if name in self.curves}
        lineage = self.result.goes_on, self.result.shares_weights
        return {"logs": logs, "facts": facts, "weights": self._steps, "first_step": self.first_step, "lineage": lineage}

    def goes_on_from(self, so_far: Mapping[str, Any]) -> None:
        """From here on it is as if it had taken those steps itself."""
        self.facts |= {name: Measurement(**fields) for name, fields in so_far["facts"].items()}
        self._steps, self.first_step = dict(so_far["weights"]), so_far["first_step"]
        self.result.goes_on, self.result.shares_weights = so_far["lineage"]
        for step, values in sorted(so_far["logs"].items()):
            self.log(step, values)

    def end(self) -> None:
        self._latest_weights = self.weights()
        super().end()

    def _knows(self, weights: int | None) -> bool:
        return weights is not None and (weights in self._steps or weights in self._evaluations)

    def _is_of(self, model: Any) -> bool:
        if model is self.model or self.is_running:
            return True
        weights = self._digest(model)
        return self._knows(weights) or (weights is not None and weights == self._latest_weights)

    def _goes_to(self, model: Any) -> None:
        self.model = model
        self.trains(model)

    def model_was_loaded(self, model: Any) -> None:
        if self.is_running or (weights := self._digest(model)) is None:
            return
        if self._knows(weights) or weights == self._latest_weights:
            self._latest_weights = weights
            self._goes_to(model)

    def was_evaluated(self, model: Any, on: Rows, measurements: Mapping[str, Measurement], measure: Measure) -> bool:
        """By the user. Returns whether it counts, which it does unless the fit has other rows to validate on."""
        own_rows = self.result.validation if not self._evaluated_on else Rows()
        is_training = on.features == self.result.training.features
        if is_training or (own_rows != Rows() and on.features != own_rows.features):
            return False
        kind = "validation" if any(each.data == "validation" for each in measurements.values()) else "test"
        if own_rows == Rows():
            self._evaluated_on.setdefault(kind, set()).add(on.features)
            if kind == "validation" or "validation" not in self._evaluated_on:
                self.result.validation, self.measure = on, measure
        self.facts |= {name: each for name, each in measurements.items() if name not in self.facts}
        self._latest_weights = self._digest(model)
        values = {name: each.value for name, each in measurements.items() if self.facts[name].data == each.data}
        self._evaluations.setdefault(self._latest_weights, {}).update(values)
        return True

    @classmethod
    def note_prediction(cls, reporter: FitReporter, library: Library, on: Callable[[], Rows]) -> None:
        """A trial that predicts new rows after a fit without validation is likely to judge its model by them."""
        fit = reporter.scorebook.latest
        if isinstance(fit, cls) and fit.library.name == library.name and not fit.is_running and not fit.measure:
            reporter.scorebook.predicts_new_rows |= on().features != fit.result.training.features

    def log_evaluation(self, measurements: Mapping[str, Measurement]) -> None:
        """Of one that counts. It belongs to the last step, which keeps any value that it has."""
        step = self.last_step
        self.log(step, {name: each.value for name, each in measurements.items() if not self.is_logged_at(name, step)})

    def log_other(self, measurements: Mapping[str, Measurement], is_training: bool) -> None:
        """An evaluation that does not count may be of the test set. It adds only the metrics that the fit lacks."""
        new = {name: each for name, each in measurements.items() if name not in self.curves and name not in self.facts}
        data = "training" if is_training else "test"
        self.facts |= {name: dataclasses.replace(each, data=data, monitored=0) for name, each in new.items()}  # type: ignore[arg-type]
        self.log(self.last_step, {name: each.value for name, each in new.items()})

    def _hand_over(self, following: "NetworkFit") -> bool:
        """Tells the next fit how it stands to this one. Returns whether it trains this one's tensors."""
        ours, theirs = ({id(each) for each in self.library.tensors(fit.model)} for fit in (self, following))
        starts_from, is_shared = following.weights(), not ours.isdisjoint(theirs)
        goes_on = starts_from is not None and (starts_from == self._latest_weights or self._knows(starts_from))
        following.result.goes_on, following.result.shares_weights = goes_on, goes_on or is_shared
        is_the_same_training = following.result.training == self.result.training != Rows()
        if goes_on and is_the_same_training and not following.measure:
            # It is no refit, but more of the same fit, and so has the same validation rows.
            following.measure, following.result.validation = self.measure, self.result.validation
            following._evaluated_on = self._evaluated_on
        return is_shared

    def settle(
        self, following: TrackedFit | None = None, kept: Sequence[Any] = (), may_measure: bool = True
    ) -> FitResult:
        if not any(each is self.model for each in kept):
            self._goes_to(next((each for each in kept if self._knows(self._digest(each))), self.model))
        weights = left_with = self.weights()
        if isinstance(following, NetworkFit) and following.library.name == self.library.name:
            if self._hand_over(following):  # A loop over folds may have reset the model for its next fit.
                left_with = self._latest_weights
            # There is no need to measure a fit that a validated one goes on from.
            may_measure = not (following.result.goes_on and following.measure)
        self._take_values_of(left_with, may_measure, is_at_hand=left_with == weights)
        if len(self._evaluated_on.get("validation") or self._evaluated_on.get("test", ())) > 1:
            self._doubt = "it evaluates the model on several sets of rows, and any of them may be the validation set"
        if self.measure_stand_ins and may_measure and left_with == weights:
            self.measure_stand_ins(self.model)
        shapes = [tuple(each.shape) for each in self.library.tensors(self.model)] if weights is not None else []
        self.result.design = f"{type(self.model).__name__}, {len(shapes)} tensors, ending in {shapes[-1:]}"
        result = super().settle()
        if self.own_stand_in and self.own_stand_in[1] not in result.measurements:
            result.measurements = _with_own_stand_in(result.measurements, *self.own_stand_in)
        return result

    def _take_values_of(self, weights: int | None, may_measure: bool, is_at_hand: bool) -> None:
        if weights in self._steps:
            self.went_back_to(self._steps[weights])
        evaluated = self._evaluations.get(weights) or next(reversed(self._evaluations.values()), {})
        step = self._steps.get(weights)
        self.was_measured(
            {
                name: value
                for name, value in evaluated.items()
                if step is None or (weights in self._evaluations and not self.is_logged_at(name, step))
            }
        )
        validated = [name for name, each in self.facts.items() if each.data == "validation" and each.role != "stand-in"]
        is_logged = step is not None and any(self.is_logged_at(name, step) for name in validated)
        is_evaluated = any(name in self._evaluations.get(weights, ()) for name in validated or self.facts)
        if weights is None or is_logged or is_evaluated or self.measure is None or not may_measure:
            return
        if not is_at_hand:
            self._doubt = "the weights of one of its fits were replaced before they had been validated"
            return
        try:
            measurements = self.measure(self.model)
        except Exception as error:
            self._doubt = f"its final weights could not be validated ({type(error).__name__}: {error!s:.200})"
        else:
            self.facts |= {name: each for name, each in measurements.items() if name not in self.facts}
            self.was_measured({name: each.value for name, each in measurements.items()})


class NetworkCheckpoints(Resumable):
    """A library adds how to save and load its state. `saved` is what the fit is to go on from, if anything."""

    fit: NetworkFit

    def __init__(self, checkpoints: FitCheckpoints) -> None:
        self.checkpoints, self.saved = checkpoints, checkpoints.find()

    @property
    def is_extending(self) -> bool:
        return self.saved is not None and self.saved.is_the_end

    def ended(self) -> None:
        if hasattr(self, "fit"):  # Else its library has trained nothing.
            self.checkpoints.ended(self)

    def is_held_by(self, value: Any) -> bool:
        return self.fit.result.owns(value)

    def size(self) -> int:
        tensors = self.fit.library.tensors(self.fit.model)
        return _BYTES_FOR_A_WEIGHT * sum(math.prod(tensor.shape) for tensor in tensors)
