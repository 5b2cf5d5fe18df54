"""Ranges that end too soon, and parameters that do nothing."""

import dataclasses
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from labtrials.core.dimensions import Choice, Dimension, Range
from labtrials.core.suggestions import Position
from labtrials.core.units import format_value
from labtrials.results.snapshot import Snapshot

if TYPE_CHECKING:
    from labtrials.analysis.advice.surface import Surface

_FEWEST_TRIALS, _MOST_TRIALS, _MOST_AXES = 10, 400, 30
_AT_THE_EDGE = 0.08
_SURE_SLOPE = 2.5  # standard errors
_NO_DIFFERENCE = 0.1  # of how much the scores vary
_LEARNING_RATE = re.compile(r"(.*[._])?(lr|eta0?|learn(ing)?_?rate(_init)?|shrinkage|step_size)([._].*)?|rate")
_MAY_BE_OFF = re.compile(r"drop|decay|momentum|smoothing|noise|reg_|l1|l2|penalty")


def unread(state: Snapshot) -> Iterator[str]:
    for name in state.revision.unread:
        if name in state.space.axes and state.space.axes[name].dimension.size != 1:
            yield (
                f"The code never reads {name}, so its values changed nothing in {state.done} trials. "
                "Pass it on to where it is meant, or drop it."
            )


def _wider(name: str, dimension: Dimension, upper: bool) -> str | None:
    """None where the end is a natural one: no dropout, one layer, all of the rows."""
    if isinstance(dimension, Choice):
        keys = [option.key for option in dimension.options]
        is_natural = max(keys) == 1 if upper else min(keys) == 0 or (min(keys) == 1 and type(min(keys)) is int)
        return None if is_natural or len(keys) < 3 else f"Add {'larger' if upper else 'smaller'} options"
    if not isinstance(dimension, Range) or isinstance(dimension, Position) or dimension.size == 2:
        return None
    low, high = dimension.low, dimension.high
    if (high == 1 and low >= 0 and not dimension.log) if upper else low == 0 or (dimension.integer and low == 1):
        return None
    is_a_rate = bool(_LEARNING_RATE.fullmatch(name.lower()))
    if upper and is_a_rate and high >= 1:
        return None
    if upper:
        high = high * (4 if dimension.integer else 10) if dimension.log else 2 * high - low
        high = 1.0 if 0 <= low < dimension.high < 1 < high and (is_a_rate or not dimension.log) else high
    else:
        # A rate, a share of the rows or a C of 0 is no setting at all. No dropout or no penalty is one.
        floor = 1 if dimension.integer else 0 if _MAY_BE_OFF.search(name.lower()) else low / 10
        low = low / 10 if dimension.log else 2 * low - high
        low = max(low, floor) if dimension.low > 0 else low
    low, high = (round(each) if dimension.integer else float(f"{each:.10g}") for each in (low, high))
    return f"Widen it to {dataclasses.replace(dimension, low=low, high=high)!r}"


def _edge(state: Snapshot, surface: "Surface", name: str) -> str | None:
    place = surface.place_of_the_best(name)
    if place is None or _AT_THE_EDGE < place < 1 - _AT_THE_EDGE:
        return None
    upper, best = place > 0.5, state.best
    remedy = _wider(name, state.searched.axes[name].dimension, upper)
    if not remedy or not best or surface.outward_gain(name, upper) < _SURE_SLOPE:
        return None
    return (
        f"The best {name}, {format_value(best.params.get(name, best.point.get(name)))}, is at the "
        f"{'top' if upper else 'bottom'} of its range, and {state.revision.metric} is still improving there. {remedy}."
    )


def edges_and_idlers(state: Snapshot) -> Iterator[str]:
    if len(state.revision.objectives) > 1 or state.revision.require:  # What the score does not feel, another may.
        return
    trials, space = state.ranked(), state.searched
    varying = sum(axis.dimension.size != 1 for axis in space.axes.values())
    if len(trials) < _FEWEST_TRIALS or not 0 < varying <= _MOST_AXES:
        return
    from labtrials.analysis.advice.surface import Surface

    trials = trials[:: len(trials) // _MOST_TRIALS + 1]
    ran = [
        (point, state.loss(trial) or 0.0) for trial in trials if space.contains(point := state.point_that_ran(trial))
    ]
    if not ran or not (surface := Surface(space, ran)).fits:
        return
    for name in (name for name in surface.names if name not in state.revision.unread):
        if varying > 1 and (share := surface.largest_share(name)) < _NO_DIFFERENCE:
            yield (
                f"{name} makes no difference: over {len(ran)} trials it accounts for at most {max(share, 0.01):.0%} "
                f"of how much {state.revision.metric} varies. Fix it at one value, and the others are searched sooner."
            )
        elif edge := _edge(state, surface, name):
            yield edge
