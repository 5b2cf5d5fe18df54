"""Whether the best trials trained for too few steps, or too many."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from labtrials.core.records import TrialRecord, format_value
from labtrials.tuning.snapshot import Snapshot

_LEADERS, _FEWEST_STEPS = 3, 6
_STILL_FALLING, _TURNED_UP = 0.04, 0.1  # as shares of all that the curve has gained
_LENGTH = re.compile(r"(.*\.)?((n|num|max)_)?(train_|boost_)?(epochs?|rounds?|estimators|iterations|iter|steps)")


class _Shape(NamedTuple):
    kind: str
    metric: str
    before: tuple[float, float]
    end: tuple[float, float]


def _shape(state: Snapshot, trial: TrialRecord) -> _Shape | None:
    run, revision = trial.run, state.revision
    losses = ("val_loss", run.fit_metric if run.fit_metric_is_loss else None)
    metric = next((name for name in (revision.metric, *losses) if name in run.logged), None)
    curve = run.detail.curves.get(metric) if metric and not run.first_fit else None
    if not metric or not curve or len(curve) < _FEWEST_STEPS or not math.isfinite(sum(curve.values)):
        return None
    values = [each * (revision.sign if metric == revision.metric else 1) for each in curve.values]
    # The median second difference of noise is 1.65 times its deviation.
    noise = (
        statistics.median(abs(a - 2 * b + c) for a, b, c in zip(values, values[1:], values[2:], strict=False)) / 1.65
    )
    width, sums = max(1, len(values) // 10), [0.0, *itertools.accumulate(values)]
    smooth = [(sums[at + width] - sums[at]) / width for at in range(len(values) - width + 1)]
    lowest, gain, blur = smooth.index(min(smooth)), values[0] - min(smooth), noise * math.sqrt(2 / width)
    earlier = len(smooth) - 1 - max(1, len(values) // 4)

    def shape(kind: str, at: int) -> _Shape:
        return _Shape(kind, metric, (curve.steps[at], curve.values[at]), (curve.steps[-1], curve.values[-1]))

    if smooth[earlier] - smooth[-1] > max(_STILL_FALLING * gain, 2 * blur) > 0:
        return shape("falling", earlier + width - 1)
    went_back = run.logged[metric] != curve.values[-1]
    if not went_back and smooth[-1] - smooth[lowest] > max(_TURNED_UP * gain, 4 * blur) > 0:
        return shape("turned", values.index(min(values)))
    return None


def length_of_training(state: Snapshot) -> Iterator[str]:
    leaders = state.ranked()[:_LEADERS]
    shapes = [_shape(state, trial) for trial in leaders]
    if not shapes or not (best := shapes[0]) or 2 * sum(bool(e and e.kind == best.kind) for e in shapes) <= len(shapes):
        return
    knob = next((name for name in leaders[0].params if _LENGTH.fullmatch(name.lower())), None)
    (then, was), (now, value) = best.before, best.end
    change = f"from {format_value(was)} at step {then:g} to {format_value(value)} at step {now:g}, the last"
    if best.kind == "falling":
        step = f"Raise {knob}" if knob else "Train for longer"
        yield f"The best trials were still improving: {best.metric} of trial {leaders[0].number} went {change}. {step}."
    else:
        step = f"Lower {knob}" if knob else "Train for fewer steps"
        yield (
            f"The best trials had begun to get worse: {best.metric} of trial {leaders[0].number} went {change}. "
            f"{step}, or stop early and go back to the best step."
        )
