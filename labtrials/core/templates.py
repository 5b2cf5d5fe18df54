"""An option with dimensions inside it, as in `Ridge(alpha=lt.loguniform(0.01, 10))`, becomes a template with slots."""

import argparse
import copy
import dataclasses
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

from labtrials.core.labels import label_of

_DEEPEST, _LONGEST = 8, 1000
_WHOLE = "value"
"""The path of a dimension that is the whole option."""


@dataclasses.dataclass(frozen=True)
class Slot:
    path: str


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, type | Slot):
        return {}
    if isinstance(value, functools.partial):
        return dict(value.keywords)
    if isinstance(value, dict | list | tuple):
        return {} if len(value) > _LONGEST else dict(value if isinstance(value, dict) else enumerate(value))
    is_a_config = dataclasses.is_dataclass(value) or isinstance(value, argparse.Namespace | types.SimpleNamespace)
    if is_a_config or hasattr(type(value), "get_params"):
        return dict(getattr(value, "__dict__", {}))
    return {}


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, functools.partial):
        return functools.partial(value.func, *value.args, **parts)
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(parts.values())
    other = copy.copy(value)
    (other if isinstance(other, dict) else vars(other)).update(parts)
    return other


def _replaced(value: Any, replace: Callable[[Any, tuple[Any, ...]], Any], keys: tuple[Any, ...] = ()) -> Any:
    """Whatever holds nothing that is replaced stays the very same object."""
    if (new := replace(value, keys)) is not value or len(keys) >= _DEEPEST:
        return new
    parts = _parts(value)
    new_parts = {key: _replaced(part, replace, (*keys, key)) for key, part in parts.items()}
    return value if all(new_parts[key] is part for key, part in parts.items()) else _with_parts(value, new_parts)


def with_slots(option: Any, is_a_dimension: Callable[[Any], bool]) -> tuple[Any, dict[str, Any]]:
    """The template, and its dimensions by the paths of their slots. A path is the last key, if that is enough."""
    slots: dict[int, Slot] = {}
    inside: dict[str, Any] = {}

    def to_a_slot(value: Any, keys: tuple[Any, ...]) -> Any:
        if not is_a_dimension(value):
            return value
        if id(value) not in slots:  # An estimator may keep one argument in two places.
            short = str(keys[-1]) if keys else _WHOLE
            slots[id(value)] = slot = Slot(".".join(map(str, keys)) if short in inside else short)
            inside[slot.path] = value
        return slots[id(value)]

    return _replaced(option, to_a_slot), inside


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    return _replaced(template, lambda value, _: values[value.path] if isinstance(value, Slot) else value)


def values_in(template: Any, value: Any, depth: int = 0) -> dict[str, Any] | None:
    """What a value has in place of the template's slots. None if it differs in anything else that was given."""
    if isinstance(template, Slot):
        return {template.path: value}
    parts, given = _parts(template), _parts(value)
    if not parts or depth >= _DEEPEST:
        return {} if label_of(template) == label_of(value) else None
    is_fitted = hasattr(type(value), "get_params")  # It may have more attributes.
    if type(template) is not type(value) or not (
        parts.keys() <= given.keys() and (is_fitted or len(parts) == len(given))
    ):
        return None
    found = [values_in(part, given[key], depth + 1) for key, part in parts.items()]
    return None if None in found else {path: inner for each in filter(None, found) for path, inner in each.items()}


def label_of_a_template(template: Any) -> str:
    """It leaves the ranges out, so that editing one keeps the trials so far."""
    if isinstance(template, Slot):
        return "drawn"
    if isinstance(template, functools.partial):
        return label_of(template.func)
    if isinstance(template, dict | list | tuple):
        words = [part for part in _parts(template).values() if isinstance(part, str)]
        others = [label_of_a_template(part) for part in _parts(template).values() if _parts(part)]
        return next(iter(words + others), type(template).__name__)
    last_step = getattr(template, "steps", None) if type(template).__name__ == "Pipeline" else None
    return type(last_step[-1][-1] if last_step else template).__name__
