"""Points as rows of numbers from 0 to 1, for models that measure distance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.nearest import is_number, nearest_key
from labtrials.core.plain import canonical
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import Position

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_INACTIVE, _UNKNOWN_CATEGORY = 0.5, -1
_FURTHEST_OUTSIDE = 10
_MOST_STEPS_SNAPPED = 64


def _has_order(dimension: Dimension) -> bool:
    """A choice among numbers has an order, as a range has, unless one of them is NaN."""
    if not isinstance(dimension, Choice):
        return True
    return all(type(option.key) in (int, float) and option.key == option.key for option in dimension.options)


def _in_order(dimension: Dimension) -> Dimension:
    if isinstance(dimension, Choice) and _has_order(dimension):
        return Choice(tuple(sorted(dimension.options, key=lambda option: option.key)))
    return dimension


class Encoding:
    """A *draw* has a number from 0 to 1 for each axis that varies. Its *features* are what a model sees of it."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.names = [name for name, axis in space.axes.items() if axis.dimension.size != 1]
        self._columns = {name: column for column, name in enumerate(self.names)}
        self._dimensions = {name: _in_order(space.axes[name].dimension) for name in self.names}
        self.ordered = np.array([*map(_has_order, self._dimensions.values())], bool)
        self.smooth = self.ordered & np.array([name not in space.parents for name in self.names], bool)
        """The axes along which a draw can be moved a little without changing which others are active."""
        # A discrete axis has its keys listed, with their places from 0 to 1. A range of many steps counts as smooth.
        self._keys: dict[str, list[Any]] = {}
        self._places: dict[str, Array] = {}
        for name, dimension in self._dimensions.items():
            size = dimension.size
            if size and (size <= _MOST_STEPS_SNAPPED or isinstance(dimension, Choice) or name in space.parents):
                self._keys[name] = [dimension.key_at(index) for index in range(size)]
                self._places[name] = np.array([dimension.to_unit(key) for key in self._keys[name]])

    def ends_of(self, name: str) -> tuple[float, float]:
        """The least and the greatest key of an ordered axis."""
        return self._dimensions[name].from_unit(0), self._dimensions[name].from_unit(1)

    def covers(self, point: Point) -> bool:
        """Whether all of the point's keys are in the space, which they may not be once that has been narrowed."""
        return all(axis.dimension.contains(point[name]) for name, axis in self.space.axes.items() if name in point)

    def draws_of(self, points: Sequence[Point]) -> Array:
        axes = self._dimensions.items()
        rows = [
            [dimension.to_unit(point[name]) if name in point else _INACTIVE for name, dimension in axes]
            for point in points
        ]
        return np.array(rows, float).reshape(len(points), len(axes))

    def point_of(self, draw: Array) -> Point:
        def key(name: str, dimension: Dimension) -> Any:
            if name not in self._columns:
                return dimension.key_at(0)
            if name in self._keys:
                return self._keys[name][self._nearest_index(name, draw[None])[0]]
            return dimension.from_unit(draw[self._columns[name]])

        return self.space.build(key)

    def _nearest_index(self, name: str, draws: Array) -> NDArray[np.intp]:
        places = self._places[name]
        return np.searchsorted((places[1:] + places[:-1]) / 2, draws[:, self._columns[name]])

    def active(self, draws: Array) -> Mask:
        """Returns, for each draw, which axes have their conditions met."""
        is_active: dict[str, Mask] = {}
        for name, axis in self.space.axes.items():
            is_active[name] = np.full(len(draws), not axis.conditions)
            for condition in axis.conditions:
                holds = np.ones(len(draws), bool)
                for parent, wanted in condition.items():
                    holds &= is_active[parent] & self._has_key(parent, wanted, draws)
                is_active[name] |= holds
        return np.array([is_active[name] for name in self.names], bool).reshape(len(self.names), len(draws)).T

    def _has_key(self, name: str, wanted: frozenset[str], draws: Array) -> Mask:
        if name not in self._columns:
            return np.full(len(draws), canonical(self.space.axes[name].dimension.key_at(0)) in wanted)
        is_wanted = np.array([canonical(key) in wanted for key in self._keys[name]], bool)
        return is_wanted[self._nearest_index(name, draws)]

    def features(self, draws: Array) -> Array:
        """A range gives its place, snapped to its steps, and a category its index. Being inactive is a category too."""
        rows = draws.copy()
        for name, places in self._places.items():
            column, nearest = self._columns[name], self._nearest_index(name, draws)
            rows[:, column] = places[nearest] if self.ordered[column] else nearest
        return np.where(self.active(draws), rows, _INACTIVE)

    def foreign_features(self, values: Point) -> list[float]:
        """Returns the features of values from another space, which may lie outside 0 to 1."""
        return [self._foreign_feature(name, values[name]) if name in values else _INACTIVE for name in self.names]

    def _foreign_feature(self, name: str, value: Any) -> float:
        dimension, is_ordered = self._dimensions[name], self.ordered[self._columns[name]]
        if isinstance(dimension, Position):  # A value does not say how far along its range it was.
            return _INACTIVE
        keys = nearest_key(dimension, value)
        if not keys:
            return _INACTIVE if is_ordered or value is None else _UNKNOWN_CATEGORY
        if isinstance(dimension, Choice):
            return dimension.to_unit(keys[0]) if is_ordered else dimension.index_of(keys[0])
        is_on_the_scale = is_number(value) and (value > 0 or not getattr(dimension, "log", False))
        place = dimension.to_unit(value if is_on_the_scale else keys[0])
        return min(max(place, -_FURTHEST_OUTSIDE), 1 + _FURTHEST_OUTSIDE)

    def distances(self, rows: Array, others: Array) -> Array:
        """Measures between features. Two different categories are as far apart as the ends of a range."""
        gaps = rows[:, None] - others
        return np.linalg.norm(np.where(self.ordered, gaps, gaps != 0), axis=2)  # type: ignore[no-any-return]
