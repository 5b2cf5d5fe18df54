"""The settings of an ablation: the baseline, with one parameter changed at a time."""

import random
from typing import Any

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.errors import SetupError
from labtrials.core.space import Point, Space, identity
from labtrials.search.history import History, Searcher, refuse_if_open


def _alternatives(dimension: Dimension) -> list[Any]:
    if isinstance(dimension, Choice):
        return [option.key for option in dimension.options]
    return [dimension.from_unit(0), dimension.from_unit(1)]


def _changed(space: Space, given: Point) -> Point:
    """A parameter that only this change brings in has no baseline, and stands in the middle of its values."""
    return space.build(lambda name, dimension: given[name] if name in given else dimension.from_unit(0.5))


def settings_around(baseline: Point, space: Space) -> list[Point]:
    refuse_if_open(space, "An ablation")
    for name, key in baseline.items():
        if not space.axes[name].dimension.contains(key):
            raise SetupError(
                f"An ablation keeps the baseline's {name}={key!r} while it changes the others, and that is not in "
                f"{space.axes[name].dimension!r:.200}. Make it one of its values."
            )
    changes = ({name: key} for name in baseline for key in _alternatives(space.axes[name].dimension))
    points = {identity(point): point for point in (_changed(space, baseline | change) for change in changes)}
    points.pop(identity(baseline), None)
    return list(points.values())


class NoSearcher(Searcher):
    """An ablation's settings are all given beforehand."""

    exhaustive = True

    def suggest(self, history: History, rng: random.Random) -> None:
        return None
