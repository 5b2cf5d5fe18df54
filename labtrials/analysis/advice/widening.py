"""How to widen a range whose best value is at one end."""

import dataclasses
import re

from labtrials.core.dimensions import Choice, Dimension, Range
from labtrials.core.suggestions import Position

_LEARNING_RATE = re.compile(r"(.*[._])?(lr|eta0?|learn(ing)?_?rate(_init)?|shrinkage|step_size)([._].*)?|rate")
_MAY_BE_OFF = re.compile(r"drop|decay|momentum|smoothing|noise|reg_|l1|l2|penalty")


def how_to_widen(name: str, dimension: Dimension, upper: bool) -> str | None:
    """Returns the advice, or None where the end is a natural one: no dropout, one layer, all of the rows."""
    if isinstance(dimension, Choice):
        keys = [option.key for option in dimension.options]
        if len(keys) < 3:
            return None
        if upper:
            return None if max(keys) == 1 else "Add larger options"
        return None if _is_natural_bottom(min(keys), type(min(keys)) is int) else "Add smaller options"
    if not isinstance(dimension, Range) or isinstance(dimension, Position) or dimension.size == 2:
        return None
    low = dimension.low if upper else _lower_bottom(name, dimension)
    high = _higher_top(name, dimension) if upper else dimension.high
    if low is None or high is None:
        return None
    low, high = (round(end) if dimension.integer else float(f"{end:.10g}") for end in (low, high))
    return f"Widen it to {dataclasses.replace(dimension, low=low, high=high)!r}"


def _is_natural_bottom(low: float, is_integer: bool) -> bool:
    return low == 0 or (is_integer and low == 1)


def _higher_top(name: str, dimension: Range) -> float | None:
    low, high = dimension.low, dimension.high
    is_a_rate = bool(_LEARNING_RATE.fullmatch(name.lower()))
    may_be_a_share = low >= 0 and high <= 1 and not dimension.log
    stops_at_one = is_a_rate or may_be_a_share
    if stops_at_one and high >= 1:
        return None
    factor = 4 if dimension.integer else 10
    higher = high * factor if dimension.log else 2 * high - low
    return min(higher, 1.0) if stops_at_one and low >= 0 else higher


def _lower_bottom(name: str, dimension: Range) -> float | None:
    low, high = dimension.low, dimension.high
    if _is_natural_bottom(low, dimension.integer):
        return None
    lower = low / 10 if dimension.log else 2 * low - high
    if low < 0:
        return lower
    if dimension.integer:
        return max(lower, 1)
    # No dropout or no penalty is a setting. A rate, a share of the rows or a C of 0 is none at all.
    return max(lower, 0 if _MAY_BE_OFF.search(name.lower()) else low / 10)
