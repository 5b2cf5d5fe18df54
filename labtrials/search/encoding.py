"""Points as rows of numbers from 0 to 1, for models that measure distance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.plain import canonical
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import Position
from labtrials.search.nearest import is_number, nearest_key

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_INACTIVE = 0.5
_FURTHEST = 10
_MOST_STEPS_SNAPPED = 64


def _in_order(dimension: Dimension) -> Dimension | None:
    """A choice among numbers has an order, as a range has. Any other choice has none, nor has one with NaN."""
    if not isinstance(dimension, Choice):
        return dimension
    if all(type(option.key) in (int, float) and option.key == option.key for option in dimension.options):
        return Choice(tuple(sorted(dimension.options, key=lambda option: option.key)))
    return None


class Encoding:
    """A draw has one number from 0 to 1 for each axis that varies. Its features are what the model sees."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.names = [name for name, axis in space.axes.items() if axis.dimension.size != 1]
        self._positions = {name: axis for axis, name in enumerate(self.names)}
        given = [space.axes[name].dimension for name in self.names]
        self.ordered = np.array([_in_order(each) is not None for each in given], bool)
        self._dimensions = [each if (ordered := _in_order(each)) is None else ordered for each in given]
        self._keys = [
            [each.key_at(index) for index in range(each.size)]
            if each.size and (each.size <= _MOST_STEPS_SNAPPED or isinstance(each, Choice) or name in space.parents)
            else []
            for name, each in zip(self.names, self._dimensions, strict=True)
        ]
        self._centres = [
            np.array([*map(d.to_unit, keys)]) for d, keys in zip(self._dimensions, self._keys, strict=True)
        ]
        self.smooth = self.ordered & np.array([name not in space.parents for name in self.names], bool)
        """The axes along which a draw can be moved a little without changing which others are active."""

    def draws_of(self, points: Sequence[Point]) -> Array:
        pairs = list(zip(self.names, self._dimensions, strict=True))
        rows = [[each.to_unit(point[name]) if name in point else _INACTIVE for name, each in pairs] for point in points]
        return np.array(rows, float).reshape(len(points), len(pairs))

    def beyond(self, values: Point) -> list[float]:
        """The features of values from another space. An option that is not here is one of its own."""
        row = []
        for axis, (name, each) in enumerate(zip(self.names, self._dimensions, strict=True)):
            if name not in values or isinstance(each, Position):  # A value does not say how far along it was.
                row.append(_INACTIVE)
            elif not (keys := nearest_key(each, value := values[name])):
                row.append(_INACTIVE if self.ordered[axis] or value is None else -1)
            elif isinstance(each, Choice):
                row.append(each.to_unit(keys[0]) if self.ordered[axis] else each.index_of(keys[0]))
            else:
                can_place = is_number(value) and (value > 0 or not getattr(each, "log", False))
                row.append(min(max(each.to_unit(value if can_place else keys[0]), -_FURTHEST), 1 + _FURTHEST))
        return row

    def can_encode(self, point: Point) -> bool:
        pairs = zip(self.names, self._dimensions, strict=True)
        return all(each.contains(point[name]) for name, each in pairs if name in point and isinstance(each, Choice))

    def point_of(self, draw: Array) -> Point:
        def key(name: str, dimension: Dimension) -> Any:
            if (axis := self._positions.get(name)) is None:
                return dimension.key_at(0)
            keys = self._keys[axis]
            return keys[self._nearest(axis, draw[None])[0]] if keys else self._dimensions[axis].from_unit(draw[axis])

        return self.space.build(key)

    def _nearest(self, axis: int, draws: Array) -> NDArray[np.intp]:
        centres = self._centres[axis]
        return np.searchsorted((centres[1:] + centres[:-1]) / 2, draws[:, axis])

    def active(self, draws: Array) -> Mask:
        """For each draw, which axes it has."""
        has: dict[str, NDArray[np.bool_]] = {}
        for name, axis in self.space.axes.items():
            has[name] = np.full(len(draws), not axis.conditions)
            for condition in axis.conditions:
                holds = np.ones(len(draws), bool)
                for parent, wanted in condition.items():
                    holds &= has[parent] & self._has_key(parent, wanted, draws)
                has[name] |= holds
        return np.array([has[name] for name in self.names], bool).reshape(len(self.names), len(draws)).T

    def _has_key(self, name: str, wanted: frozenset[str], draws: Array) -> Mask:
        if (axis := self._positions.get(name)) is None:
            return np.full(len(draws), canonical(self.space.axes[name].dimension.key_at(0)) in wanted)
        return np.array([canonical(key) in wanted for key in self._keys[axis]], bool)[self._nearest(axis, draws)]

    def features(self, draws: Array) -> Array:
        """A range's place, snapped to its steps, or a category's index. An inactive category is one of its own."""
        rows = draws.copy()
        for axis, keys in enumerate(self._keys):
            if keys:
                nearest = self._nearest(axis, draws)
                rows[:, axis] = self._centres[axis][nearest] if self.ordered[axis] else nearest
        return np.where(self.active(draws), rows, _INACTIVE)

    def distances(self, rows: Array, others: Array) -> Array:
        """Between features. Two different options are as far apart as the ends of a range."""
        gaps = rows[:, None] - others
        return np.linalg.norm(np.where(self.ordered, gaps, gaps != 0), axis=2)  # type: ignore[no-any-return]
