"""Whether the best trials trained for too few steps, or too many."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_value
from labtrials.results.score_curve import ScoreCurve, score_curve
from labtrials.results.snapshot import Snapshot

_LEADERS, _FEWEST_STEPS = 3, 6
_STILL_FALLING, _TURNED_UP = 0.04, 0.1  # as shares of all that the curve has gained
_LENGTH = re.compile(r"(.*\.)?((n|num|max)_)?(train_|boost_)?(epochs?|rounds?|estimators|iterations|iter|steps)")


class _Shape(NamedTuple):
    kind: str
    metric: str
    before: tuple[float, float]
    end: tuple[float, float]
    has_stalled: bool
    """Its last step was not its best."""


def _shape(guide: ScoreCurve, trial: TrialRecord) -> _Shape | None:
    run, metric = trial.run, guide.metric
    curve = None if run.first_fit or metric not in run.logged else run.detail.curves.get(metric)
    if not curve or len(curve) < _FEWEST_STEPS or not math.isfinite(sum(curve.values)):
        return None
    values = [each * guide.sign for each in curve.values]
    # The median second difference of noise is 1.65 times its deviation.
    noise = (
        statistics.median(abs(a - 2 * b + c) for a, b, c in zip(values, values[1:], values[2:], strict=False)) / 1.65
    )
    width, sums = max(1, len(values) // 10), [0.0, *itertools.accumulate(values)]
    smooth = [(sums[at + width] - sums[at]) / width for at in range(len(values) - width + 1)]
    lowest, gain, blur = smooth.index(min(smooth)), values[0] - min(smooth), noise * math.sqrt(2 / width)
    earlier = len(smooth) - 1 - max(1, len(values) // 4)

    def shape(kind: str, at: int) -> _Shape:
        before, end = ((curve.steps[each], curve.values[each]) for each in (at, -1))
        return _Shape(kind, metric, before, end, has_stalled=values[-1] >= min(values[:-1]))

    if not run.stopped_early and smooth[earlier] - smooth[-1] > max(_STILL_FALLING * gain, 2 * blur) > 0:
        return shape("falling", earlier + width - 1)
    went_back = run.logged[metric] != curve.values[-1]
    if not went_back and smooth[-1] - smooth[lowest] > max(_TURNED_UP * gain, 4 * blur) > 0:
        return shape("turned", values.index(min(values)))
    return None


def length_of_training(state: Snapshot) -> Iterator[str]:
    leaders = state.ranked()[:_LEADERS]
    guide = score_curve(state)
    shapes = [_shape(guide, trial) for trial in leaders] if guide else []
    if not shapes or not (best := shapes[0]) or 2 * sum(bool(e and e.kind == best.kind) for e in shapes) <= len(shapes):
        return
    knob = next((name for name in leaders[0].params if _LENGTH.fullmatch(name.lower())), None)
    (then, was), (now, value) = best.before, best.end
    change = f"from {format_value(was)} at step {then:g} to {format_value(value)} at step {now:g}, the last"
    lengths = {len(trial.run.detail.curves.get(best.metric, ())) for trial in leaders}
    if best.kind == "falling":
        if not knob and len(lengths) > 1 and best.has_stalled:  # The user's own loop stops early.
            return
        step = f"Raise {knob}" if knob else "Train for longer"
        yield f"The best trials were still improving: {best.metric} of trial {leaders[0].number} went {change}. {step}."
    else:
        step = f"Lower {knob}" if knob else "Train for fewer steps"
        yield (
            f"The best trials had begun to get worse: {best.metric} of trial {leaders[0].number} went {change}. "
            f"{step}, or stop early and go back to the best step."
        )
