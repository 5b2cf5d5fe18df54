"""Parameters that a trial asks for as it runs: what it is told of them beforehand, and how it gets their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from labtrials.core.dimensions import Choice, Dimension, Range

Hint = tuple[Literal["fixed", "start", "earlier", "key", "position"], Any]
"""A value to use as it is; one to check, from `start_from` or an earlier trial; or the search's key or position."""


@dataclass(frozen=True, eq=False, repr=False)
class Position(Range):
    """The axis of a name that has several ranges: how far along it is in whichever one a trial has."""

    low: float = 0.0
    high: float = 1.0


def hint_for(axis: Dimension, key: Any) -> Hint:
    return "position" if isinstance(axis, Position) else "key", key


def coordinate(axis: Dimension, dimension: Dimension, key: Any) -> Any:
    """Where a key of `dimension` lies on its name's axis. One from outside stays outside."""
    if not isinstance(axis, Position):
        return key
    return dimension.to_unit(key) if dimension.contains(key) else -1.0


def follow(hint: Hint | None, dimension: Dimension, unit: float) -> Any:
    """The key for a hint of the search. Without one that fits, it is at `unit`."""
    kind, value = hint or ("position", unit)
    if kind == "position":
        return dimension.from_unit(value)
    return dimension.key_for(value) if dimension.contains(value) else dimension.from_unit(unit)


def near_the_middle(dimension: Dimension, unit: float) -> float:
    """Where people put their best guess."""
    return unit if isinstance(dimension, Choice) else 0.45 + unit / 10


def ignored_in_a_baseline(names: Sequence[str]) -> str:
    return f"The baseline ignores these, which are no parameters of the sweep: {', '.join(names):.400}."
