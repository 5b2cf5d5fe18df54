"""The held-out data of a Keras fit."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from labtrials.core.measurements import Measurement
from labtrials.core.plain import as_number
from labtrials.integrations import scales
from labtrials.integrations.fits import FOLLOWS_THE_FIT, STOPS_THE_FIT
from labtrials.integrations.keras import losses
from labtrials.scoring import names

WITHOUT_PENALTY = "val_loss_without_penalty"


def numbers_in(logs: Mapping[str, Any] | None) -> dict[str, float]:
    return {name: number for name, value in (logs or {}).items() if (number := as_number(value)) is not None}


def _tail(arrays: Any, share: float) -> Any:
    """The rows that `validation_split` holds out."""
    if isinstance(arrays, Mapping):
        return {name: _tail(each, share) for name, each in arrays.items()}
    if isinstance(arrays, list | tuple) and arrays and hasattr(arrays[0], "shape"):
        return type(arrays)(_tail(each, share) for each in arrays)
    return None if arrays is None else arrays[math.floor(len(arrays) * (1.0 - share)) :]


class HeldOut(NamedTuple):
    """The arguments of `evaluate`."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    batch_size: int | None = None
    steps: int | None = None

    @classmethod
    def of_a_fit(cls, given: Mapping[str, Any]) -> "HeldOut | None":
        data, share = given.get("validation_data"), given.get("validation_split")
        if data is None and not share:
            return None
        if data is None:
            data = [_tail(given.get(name), float(share or 0)) for name in ("x", "y", "sample_weight")]
        batch_size = given.get("validation_batch_size") or given.get("batch_size")
        held_out = cls(*data) if isinstance(data, list | tuple) else cls(data)
        return held_out._replace(batch_size=batch_size, steps=given.get("validation_steps"))


class Validation:
    """How a model is validated, and so what its `val_` metrics are."""

    def __init__(self, model: Any, held_out: HeldOut | None, callbacks: Sequence[Any] = ()) -> None:
        self.held_out, self._callbacks = held_out, callbacks
        labels, weights = (held_out.y, held_out.sample_weight) if held_out else (None, None)
        self._targets, self._weights = scales.targets_of(labels, weights), scales.weights_in_words(weights)
        self._loss, self._penalties = losses.loss_in_words(model), losses.weight_penalties(model)

    def with_penalty_taken_off(self, model: Any, values: Mapping[str, float]) -> dict[str, float]:
        """The model must have the weights that were validated."""
        if not self._penalties or "val_loss" not in values:
            return dict(values)
        return {**values, WITHOUT_PENALTY: values["val_loss"] - losses.weight_penalty(model)}

    def facts(self, name: str, value: float = math.nan) -> Measurement:
        facts = dataclasses.replace(names.by_its_name(name, value), tracked=True)
        if facts.data == "unknown":
            facts = dataclasses.replace(facts, data="training")
        for callback in self._callbacks:
            if getattr(callback, "monitor", None) == name and getattr(callback, "save_best_only", True):
                decides = hasattr(callback, "restore_best_weights") or hasattr(callback, "save_best_only")
                operator = getattr(getattr(callback, "monitor_op", None), "__name__", "")
                said = {"max": True, "min": False}.get(
                    getattr(callback, "mode", ""), {"greater": True, "less": False}.get(operator)
                )
                facts = dataclasses.replace(
                    facts,
                    monitored=max(facts.monitored, STOPS_THE_FIT if decides else FOLLOWS_THE_FIT),
                    maximize=said if facts.maximize is None else facts.maximize,
                )
        if facts.data != "validation":
            return facts
        settings = [self._loss, self._weights] if names.is_a_loss(name) else []
        if name == WITHOUT_PENALTY:
            facts = dataclasses.replace(facts, role="stand-in")
        elif name == "val_loss":
            settings.append(self._penalties)
        return dataclasses.replace(facts, scale=", ".join(filter(None, settings)), targets=self._targets)

    def measurements(self, model: Any, logs: Mapping[str, Any]) -> dict[str, Measurement]:
        values = self.with_penalty_taken_off(model, {f"val_{name}": each for name, each in numbers_in(logs).items()})
        return {name: self.facts(name, value) for name, value in values.items()}

    def may_differ(self, model: Any, params: Mapping[str, Any]) -> bool:
        """Whether another trial may have another loss. A classifier's is hardly ever chosen but by its name."""
        options = [each for each in params.values() if type(each) not in (int, float)]
        is_chosen = any(each is model.loss or (isinstance(each, str) and each == model.loss) for each in options)
        has_settings = "=" in self._loss or bool(self._weights)
        return has_settings or is_chosen or (bool(options) and not losses.gives_probabilities(model))
