"""Learning, from the trials so far, which suggested parameters there are and which settings reach each of them.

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
    """Of its suggested parameters, in order."""
    whole: bool
    """It ran to its end, so it does not reach what it lacks."""


def _surprises(space: Space, path: Path) -> Iterable[str]:
    for name, dimension in path.dimensions.items():
        axis = space.axes.get(name)
        if axis is None or (axis.suggested and not (_spans(axis.dimension, dimension) and axis.active(path.point))):
            yield name
    for name in space.suggested if path.whole else ():
        if name not in path.point and not space.axes[name].erratic and space.axes[name].active(path.point):
            yield name


def _spans(axis: Dimension, dimension: Dimension) -> bool:
    return axis is dimension or isinstance(axis, Position) or repr(axis) == repr(dimension)


def learn(space: Space, new: Iterable[Path], everything: Callable[[], Sequence[Path]]) -> Space:
    """The very same space, if it foretold the `new` paths."""
    names = dict.fromkeys(name for path in new for name in _surprises(space, path))
    if not names:
        return space
    axes, paths = dict(space.axes), everything()
    for name in names:
        before = axes.get(name)
        axes[name] = _axis(name, axes, paths)
        if before and before.dimension.size and isinstance(axes[name].dimension, Position):
            for child in (each for each, axis in axes.items() if any(name in c for c in axis.conditions)):
                axes[child] = _axis(child, axes, paths)  # A position has no keys to go by.
    return Space(space.parameters, axes, open=True)


def _axis(name: str, axes: Mapping[str, Axis], paths: Sequence[Path]) -> Axis:
    own = [path.dimensions[name] for path in paths if name in path.dimensions]
    dimension = own[0] if all(_spans(own[0], each) for each in own) else Position()
    order = list(axes)
    earlier = {each: axes[each].dimension for each in (order[: order.index(name)] if name in axes else order)}
    reached = [path.point for path in paths if name in path.dimensions]
    condition = _condition(earlier, reached, [path.point for path in paths if path.whole and name not in path.point])
    return Axis(dimension, (condition,) if condition else (), suggested=True, erratic=condition is None)


def _condition(earlier: Mapping[str, Dimension], reached: list[Point], missed: list[Point]) -> Condition | None:
    """Holds for all that reached it and for no others. It is built greedily, and of equals the smaller axis wins."""
    candidates = {
        parent: _keys_that_reach(parent, dimension, reached, missed)
        for parent, dimension in (reversed([*earlier.items()]) if missed else ())
        if 1 < (dimension.size or 0) <= _LARGEST_PARENT and all(parent in point for point in reached)
    }
    condition: Condition = {}
    while missed:
        left = {
            parent: [point for point in missed if parent in point and canonical(point[parent]) in keys]
            for parent, keys in candidates.items()
        }
        parent = min(left, key=lambda each: (len(left[each]), earlier[each].size), default=None)
        if parent is None or len(left[parent]) == len(missed):
            return None
        condition[parent], missed = candidates.pop(parent), left[parent]
    return condition


def _keys_that_reach(parent: str, dimension: Dimension, reached: list[Point], missed: list[Point]) -> frozenset[str]:
    """Among numbers they are a stretch, which ends halfway to the nearest that did not reach it."""
    keys = [dimension.key_at(index) for index in range(dimension.size or 0)]
    seen = [point[parent] for point in reached]
    if not all(type(key) in (int, float) for key in (*keys, *seen)):
        return frozenset(map(canonical, seen))
    keys.sort()
    low, high = bisect.bisect_left(keys, min(seen)), bisect.bisect_right(keys, max(seen)) - 1
    others = {bisect.bisect_left(keys, point[parent]) for point in missed if type(point.get(parent)) in (int, float)}
    below = max((at for at in others if at < low), default=-len(keys))
    above = min((at for at in others if at > high), default=2 * len(keys))
    stretch = keys[max(0, (below + low + 1) // 2) : (high + above) // 2 + 1]
    return frozenset(map(canonical, (*stretch, *seen)))
