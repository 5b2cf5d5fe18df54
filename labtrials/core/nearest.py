"""Values from another space, as near as this one comes to them."""

import contextlib
import math
import random
from collections.abc import Mapping
from typing import Any

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.errors import SetupError
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import Position, near_the_middle


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def nearest_key(dimension: Dimension, value: Any) -> tuple[Any, ...]:
    """Returns a tuple of the nearest key, or an empty one if no key is like the value. None can itself be a key."""
    with contextlib.suppress(SetupError):
        return (dimension.key_for(value),)
    if not is_number(value):
        return ()
    if isinstance(dimension, Choice):
        numbers = [option.key for option in dimension.options if is_number(option.key)]
        return (min(numbers, key=lambda key: abs(key - value)),) if numbers else ()
    if value <= 0 and getattr(dimension, "log", False):
        return (dimension.from_unit(0),)
    return (dimension.from_unit(min(max(dimension.to_unit(value), 0), 1)),)


def nearest_keys(dimensions: Mapping[str, Dimension], values: Point) -> Point:
    """Leaves out the dimensions for which the values give no key."""
    given = (name for name, dimension in dimensions.items() if name in values and not isinstance(dimension, Position))
    return {name: key for name in given for key in nearest_key(dimensions[name], values[name])}


def nearest_point(space: Space, values: Point, rng: random.Random) -> Point:
    """An axis for which the values give no key is drawn near its middle."""

    keys = nearest_keys({name: axis.dimension for name, axis in space.axes.items()}, values)

    def key(name: str, dimension: Dimension) -> Any:
        return keys[name] if name in keys else dimension.from_unit(near_the_middle(dimension, rng.random()))

    return space.build(key)
