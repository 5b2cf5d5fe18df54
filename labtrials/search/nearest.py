"""Values from another space, as near as this one comes to them."""

import contextlib
import math
import random
from typing import Any

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.errors import SetupError
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import Position, near_the_middle


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def nearest_key(dimension: Dimension, value: Any) -> tuple[Any, ...]:
    """One key, or none if the value is like none of them."""
    with contextlib.suppress(SetupError):
        return (dimension.key_for(value),)
    if not is_number(value):
        return ()
    if isinstance(dimension, Choice):
        numbers = [each.key for each in dimension.options if is_number(each.key)]
        return (min(numbers, key=lambda key: abs(key - value)),) if numbers else ()
    is_below = getattr(dimension, "log", False) and value <= 0
    return (dimension.from_unit(0 if is_below else min(max(dimension.to_unit(value), 0), 1)),)


def nearest_point(space: Space, values: Point, rng: random.Random) -> Point:
    def key(name: str, dimension: Dimension) -> Any:
        found = nearest_key(dimension, values[name]) if name in values and not isinstance(dimension, Position) else ()
        return found[0] if found else dimension.from_unit(near_the_middle(dimension, rng.random()))

    return space.build(key)
