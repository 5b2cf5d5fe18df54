"""Ranges that end too soon, and parameters that make no difference, as the response surface shows them."""

from collections.abc import Iterator

import numpy as np

from labtrials.analysis.advice.widening import how_to_widen
from labtrials.analysis.surface import Surface, results_of
from labtrials.core.dimensions import Choice
from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_value
from labtrials.results.snapshot import Snapshot
from labtrials.search.encoding import Array, Encoding

_SPARE_TRIALS = 6
# These are distances along an axis that goes from 0 to 1.
_AT_THE_EDGE, _LAST_STRETCH, _NEAR_THE_EDGE, _WELL_COVERED = 0.08, 0.1, 0.35, 0.45
_SURE_SLOPE = 2.5  # standard errors
_NEGLIGIBLE, _NO_DIFFERENCE = 0.004, 0.1  # as shares of how much the scores vary
_MOST_IMPORTANCE = 0.02
"""A parameter with this share of importance is never said to make no difference."""
_FEWEST_ACTIVE, _MOST_OPTIONS = 10, 12


def effects(state: Snapshot, best: TrialRecord) -> Iterator[str]:
    metric = state.revision.metrics[0]
    encoding, results = Encoding(state.searched), results_of(state, metric)
    best_point = state.point_that_ran(best)
    # A slope and a curvature for each axis take two trials, or one if it has only two values.
    needed = _SPARE_TRIALS + sum(1 if state.searched.axes[name].dimension.size == 2 else 2 for name in encoding.names)
    if len(results) < needed or len({loss for _, loss in results}) == 1:
        return
    surface = Surface(encoding, results)
    best_row = surface.rows_of([best_point]) if state.searched.contains(best_point) else None
    for axis, name in enumerate(encoding.names):
        if name in state.revision.unread:
            continue
        share = _largest_effect(surface, axis)
        if share < _NO_DIFFERENCE and surface.shares[axis] < _MOST_IMPORTANCE:
            yield (
                f"{name} makes no difference: over {len(results)} trials it accounts for at most "
                f"{max(share, surface.shares[axis], 0.01):.0%} of how much {metric} varies. "
                "Fix it at one value, and the others are searched sooner."
            )
        elif best_row is not None and (end := _end_that_cuts_short(surface, axis, best_row)):
            remedy = how_to_widen(name, state.searched.axes[name].dimension, upper=end == "top")
            if remedy:
                yield (
                    f"The best {name}, {format_value(best.params.get(name, best.point.get(name)))}, is at the {end} "
                    f"of its range, and {metric} is still improving there. {remedy}."
                )


def _largest_effect(surface: Surface, axis: int) -> float:
    """Returns an upper bound on what the axis does to the loss, as a share of how much that varies. 1 is unknown."""
    encoding, seen = surface.encoding, surface.seen[axis]
    name = encoding.names[axis]
    rows = surface.rows[~np.isnan(surface.rows[:, axis])]
    if len(rows) < _FEWEST_ACTIVE or name in encoding.space.parents:
        return 1.0
    if encoding.ordered[axis]:
        is_covered = np.ptp(seen) > _WELL_COVERED
    else:
        is_covered = len(seen) == encoding.space.axes[name].dimension.size and len(seen) <= _MOST_OPTIONS
    # What the surface cannot explain may be this axis's doing too.
    if not is_covered or surface.unexplained >= _NO_DIFFERENCE:
        return 1.0
    places = np.linspace(seen[0], seen[-1], min(len(seen), 5)) if encoding.ordered[axis] else seen
    changes, deviations = surface.changes(rows, axis, places)
    return max(surface.unexplained, float((np.abs(changes) + deviations).max()) / surface.spread)


def _end_that_cuts_short(surface: Surface, axis: int, best_row: Array) -> str | None:
    """Returns "top" or "bottom" if the best trial is at that end, and the loss is surely still falling there."""
    encoding, seen = surface.encoding, surface.seen[axis]
    if not encoding.ordered[axis] or np.isnan(best_row[0, axis]) or len(seen) < 2:
        return None
    # A discrete axis has its first and last values half a step inside 0 and 1.
    dimension = encoding.space.axes[encoding.names[axis]].dimension
    if isinstance(dimension, Choice):
        low, high = 0.5 / dimension.size, 1 - 0.5 / dimension.size
    else:
        low, high = (dimension.to_unit(dimension.from_unit(end)) for end in (0, 1))
    place = (best_row[0, axis] - low) / (high - low)
    if _AT_THE_EDGE < place < 1 - _AT_THE_EDGE:
        return None
    is_top = place > 0.5
    end, inside = (seen[-1], seen[-1] - _LAST_STRETCH) if is_top else (seen[0], seen[0] + _LAST_STRETCH)
    (change,), (deviation,) = surface.changes(best_row, axis, np.array([inside, end]))
    if -change <= max(deviation, _NEGLIGIBLE * surface.spread) or _slope_near(surface, axis, end) < _SURE_SLOPE:
        return None
    # The optimum may lie just inside the end, and then the loss rises again beyond the best trial.
    (beyond,), (deviation,) = surface.changes(best_row, axis, np.array([best_row[0, axis], end]))
    if beyond > deviation:
        return None
    return "top" if is_top else "bottom"


def _slope_near(surface: Surface, axis: int, end: float) -> float:
    """Returns how fast the loss rises away from that end, in standard errors.

    It goes by the trials near the end alone, since a smooth surface overshoots where a score levels off.
    """
    active = ~np.isnan(surface.rows[:, axis])
    rows = surface.rows[active]
    at_the_end = rows.copy()
    at_the_end[:, axis] = end
    # These are the partial residuals: the targets, less what the other axes explain.
    own = surface.fit.residuals[active] + surface.effect(rows, {axis}) - surface.effect(at_the_end, {axis})
    distances = np.abs(rows[:, axis] - end)
    next_value = distances[distances > _NEAR_THE_EDGE / 4].min(initial=1)
    near = distances <= max(_NEAR_THE_EDGE, next_value)
    centred = distances[near] - distances[near].mean()
    noise = max(surface.fit.noise**0.5, _NEGLIGIBLE * surface.spread)
    return float(centred @ own[near] / (noise * np.linalg.norm(centred) or 1))
