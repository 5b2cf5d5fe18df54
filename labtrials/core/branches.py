"""Learns, from the trials so far, which suggested parameters there are and which settings reach each of them.

The conditions are guesses. One that is wrong costs a random draw in the trial that shows it to be, and is then mended.
"""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from labtrials.core.dimensions import Dimension
from labtrials.core.plain import canonical
from labtrials.core.space import Axis, Condition, Point, Space
from labtrials.core.suggestions import Position

_LARGEST_PARENT = 200


class Path(NamedTuple):
    """What one trial has reached."""

    point: Point
    dimensions: Mapping[str, Dimension]
    """The dimensions of its suggested parameters are in the order that it asked for them."""
    whole: bool
    """Whether the trial ran to its end. Only then does a missing parameter show that the setting skips it."""


def _surprises(space: Space, path: Path) -> Iterable[str]:
    """Yields the parameters for which the space did not foretell what this trial did."""
    for name, dimension in path.dimensions.items():
        axis = space.axes.get(name)
        if axis is None or (axis.suggested and not (_spans(axis.dimension, dimension) and axis.active(path.point))):
            yield name
    if path.whole:
        for name in space.suggested:
            if name not in path.point and not space.axes[name].erratic and space.axes[name].active(path.point):
                yield name


def _spans(axis: Dimension, dimension: Dimension) -> bool:
    """Returns whether an axis can stand for the dimension that a trial asked with."""
    return axis is dimension or isinstance(axis, Position) or repr(axis) == repr(dimension)


def learn(space: Space, new: Iterable[Path], everything: Callable[[], Sequence[Path]]) -> Space:
    """Returns a space that fits all paths. It is the very same object if that foretold the `new` ones."""
    names = dict.fromkeys(name for path in new for name in _surprises(space, path))
    if not names:
        return space
    axes, paths = dict(space.axes), everything()
    for name in names:
        before = axes.get(name)
        axes[name] = _axis(name, axes, paths)
        if before and before.dimension.size and isinstance(axes[name].dimension, Position):
            # A position has no keys, so the conditions that went by them must be learnt again.
            for child, axis in axes.items():
                if any(name in condition for condition in axis.conditions):
                    axes[child] = _axis(child, axes, paths)
    return Space(space.parameters, axes, open=True)


def _axis(name: str, axes: Mapping[str, Axis], paths: Sequence[Path]) -> Axis:
    """Builds a parameter's axis. Only the axes before it can be in its condition."""
    asked = [path.dimensions[name] for path in paths if name in path.dimensions]
    dimension = asked[0] if all(_spans(asked[0], other) for other in asked) else Position()
    earlier = {}
    for parent, axis in axes.items():
        if parent == name:
            break
        earlier[parent] = axis.dimension
    reached = [path.point for path in paths if name in path.dimensions]
    missed = [path.point for path in paths if path.whole and name not in path.point]
    condition = _condition(earlier, reached, missed)
    return Axis(dimension, (condition,) if condition else (), suggested=True, erratic=condition is None)


def _condition(earlier: Mapping[str, Dimension], reached: list[Point], missed: list[Point]) -> Condition | None:
    """Returns a condition that holds for all `reached` points and no `missed` one, or None if it finds none.

    It keeps adding the parent that rules out the most missed points. Among equals the smaller axis wins.
    """
    if not missed:
        return {}
    candidates = {
        parent: _keys_that_reach(parent, dimension, reached, missed)
        for parent, dimension in reversed(list(earlier.items()))
        if 1 < (dimension.size or 0) <= _LARGEST_PARENT and all(parent in point for point in reached)
    }
    condition: Condition = {}
    while missed:
        left = {
            parent: [point for point in missed if parent in point and canonical(point[parent]) in keys]
            for parent, keys in candidates.items()
        }
        best = min(left, key=lambda parent: (len(left[parent]), earlier[parent].size), default=None)
        if best is None or len(left[best]) == len(missed):
            return None
        condition[best] = candidates.pop(best)
        missed = left[best]
    return condition


def _keys_that_reach(parent: str, dimension: Dimension, reached: list[Point], missed: list[Point]) -> frozenset[str]:
    """Returns the parent's keys that lead to a parameter. Numbers form an interval that ends halfway to a miss."""
    keys = [dimension.key_at(index) for index in range(dimension.size or 0)]
    seen = [point[parent] for point in reached]
    if not all(type(key) in (int, float) for key in (*keys, *seen)):
        return frozenset(map(canonical, seen))
    keys.sort()
    low = bisect.bisect_left(keys, min(seen))
    high = bisect.bisect_right(keys, max(seen)) - 1
    misses = {bisect.bisect_left(keys, point[parent]) for point in missed if type(point.get(parent)) in (int, float)}
    # The defaults lie so far out that, with no miss on a side, the interval runs to that end.
    below = max((index for index in misses if index < low), default=-len(keys))
    above = min((index for index in misses if index > high), default=2 * len(keys))
    first = max(0, (below + low + 1) // 2)
    last = (high + above) // 2
    return frozenset(map(canonical, (*keys[first : last + 1], *seen)))
