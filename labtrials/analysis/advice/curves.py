"""Whether the best trials trained for too few steps, or too many."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator
from typing import Literal, NamedTuple

from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_value
from labtrials.results.extensions import extensions_of
from labtrials.results.score_curve import ScoreCurve, score_curve
from labtrials.results.snapshot import Snapshot

_LEADERS, _FEWEST_STEPS = 3, 6
_STILL_FALLING, _TURNED_UP = 0.04, 0.1  # as shares of all that the curve has gained
_LENGTH = re.compile(r"(.*\.)?((n|num|max)_)?(train_|boost_)?(epochs?|rounds?|estimators|iterations|iter|steps)")


class _Shape(NamedTuple):
    """How a curve ends. `before` and `end` are each a step and its value."""

    kind: Literal["falling", "turned"]
    before: tuple[float, float]
    end: tuple[float, float]
    has_stalled: bool
    """Its last step was not its best."""


def _noise(values: list[float]) -> float:
    """Estimates the deviation of a curve's noise, which is its median second difference over 1.65."""
    triples = zip(values, values[1:], values[2:], strict=False)
    return statistics.median(abs(first - 2 * middle + last) for first, middle, last in triples) / 1.65


def _shape(guide: ScoreCurve, trial: TrialRecord) -> _Shape | None:
    """Returns None for a curve that has levelled off, or that cannot be judged."""
    run, metric = trial.run, guide.metric
    curve = None if run.first_fit or metric not in run.logged else run.detail.curves.get(metric)
    if not curve or len(curve) < _FEWEST_STEPS or not math.isfinite(sum(curve.values)):
        return None
    losses = [value * guide.sign for value in curve.values]
    width, sums = max(1, len(losses) // 10), [0.0, *itertools.accumulate(losses)]
    smooth = [(sums[start + width] - sums[start]) / width for start in range(len(losses) - width + 1)]
    gain = losses[0] - min(smooth)
    error = _noise(losses) * math.sqrt(2 / width)  # This is for the difference of two smoothed values.
    a_quarter_ago = len(smooth) - 1 - max(1, len(losses) // 4)
    went_back_to_its_best = run.logged[metric] != curve.values[-1]
    kind: Literal["falling", "turned"]
    if not run.stopped_early and smooth[a_quarter_ago] - smooth[-1] > max(_STILL_FALLING * gain, 2 * error) > 0:
        kind, index = "falling", a_quarter_ago + width - 1
    elif not went_back_to_its_best and smooth[-1] - min(smooth) > max(_TURNED_UP * gain, 4 * error) > 0:
        kind, index = "turned", losses.index(min(losses))
    else:
        return None
    before, end = (curve.steps[index], curve.values[index]), (curve.steps[-1], curve.values[-1])
    return _Shape(kind, before, end, has_stalled=losses[-1] >= min(losses[:-1]))


def length_of_training(state: Snapshot) -> Iterator[str]:
    """Speaks if the best trial's curve has a shape, and most of the leaders' have the same."""
    leaders, guide = state.ranked()[:_LEADERS], score_curve(state)
    if not leaders or not guide:
        return
    shapes = [_shape(guide, trial) for trial in leaders]
    best = shapes[0]
    if not best or 2 * len([shape for shape in shapes if shape and shape.kind == best.kind]) <= len(shapes):
        return
    parameter = next((name for name in leaders[0].params if _LENGTH.fullmatch(name.lower())), None)
    (step, value), (last_step, last_value) = best.before, best.end
    change = (
        f"{guide.metric} of trial {leaders[0].number} went from {format_value(value)} at step {step:g} "
        f"to {format_value(last_value)} at step {last_step:g}, the last"
    )
    if best.kind == "turned":
        remedy = f"Lower {parameter}" if parameter else "Train for fewer steps"
        yield f"The best trials had begun to get worse: {change}. {remedy}, or stop early and go back to the best step."
        return
    lengths = {len(trial.run.detail.curves.get(guide.metric, ())) for trial in leaders}
    own_loop_stops_early = not parameter and len(lengths) > 1 and best.has_stalled
    was_extended = any(trial.scores for trial in extensions_of(state, leaders[0]))
    if not own_loop_stops_early and not was_extended:
        remedy = f"Raise {parameter}" if parameter else "Train for longer"
        yield f"The best trials were still improving: {change}. {remedy}."
