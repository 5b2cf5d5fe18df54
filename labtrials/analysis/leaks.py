"""Telling a leak from warm-up, a plateau or a sawtooth.

After the warm-up, the steps are cut into parts. Only a leak lifts the floor of every part above the one
before, and is still rising at the end.
"""

import itertools
import statistics
from collections.abc import Sequence

from labtrials.core.messages import Growth, Mark
from labtrials.core.trials import Leak
from labtrials.core.units import MB, format_size

_FEWEST_MARKS = 6
_LEAST_RATE = 2.5 * MB
_LEAST_GROWTH = 15 * MB
_LARGE_GROWTH = 300 * MB  # This much is worth saying at any rate, since a step may be one batch.
_LEAST_HANDLES, _MOST_MARKS = 4, 1000


def _usual_pause(values: Sequence[float], least_rise: float) -> int:
    """Returns for how many steps growth usually rests. An allocator with freed memory in hand grows in stairs."""
    rises = [index for index, (a, b) in enumerate(itertools.pairwise(values)) if b - a > least_rise]
    pauses = [b - a - 1 for a, b in itertools.pairwise(rises) if b - a > 1]
    return statistics.median_low(pauses) if len(pauses) > 1 else 0


def _steady_growth(steps: Sequence[float], values: Sequence[float]) -> tuple[float, float]:
    """Returns the rate and the total, or zeros if the growth is not steady."""
    parts = min(5, len(values))
    edges = [round(index * len(values) / parts) for index in range(parts + 1)]
    floors = [min(range(start, end), key=values.__getitem__) for start, end in itertools.pairwise(edges)]
    rates = [(values[b] - values[a]) / (steps[b] - steps[a]) for a, b in itertools.pairwise(floors)]
    rate = (values[floors[-1]] - values[floors[0]]) / (steps[floors[-1]] - steps[floors[0]])
    least_rate = 0.3 * rate
    pause = _usual_pause(values, least_rate * (steps[-1] - steps[0]) / (len(steps) - 1))
    tail = min(max(3, len(values) // 6, 2 * pause + 1), len(values))
    still_rising = max(values[-tail:]) - min(values[-tail:]) > least_rate * (steps[-1] - steps[-tail])
    if rate <= 0 or min(rates) < 0.25 * rate or not still_rising:
        return 0.0, 0.0
    return rate, rate * (steps[-1] - steps[0])


def _phase(marks: Sequence[Mark], rate: float) -> str:
    growths = [mark.validation_growth for mark in marks if mark.validation_growth is not None]
    if not growths:
        return ""
    share = statistics.median(growths) * len(growths) / len(marks) / rate
    if 0.25 <= share <= 0.75:
        return "in training and in validation"
    return "in training and not in validation" if share < 0.25 else "in validation and not in training"


def diagnose(marks: Sequence[Mark], cap: int | None, growth: Growth | None) -> Leak | None:
    """Each fit warms up for itself, so growth counts within one, or from each to the next of many."""
    fits = [list(group) for _, group in itertools.groupby(marks, key=lambda mark: mark.fit)]
    for fit in reversed(fits):
        leak = _diagnose(fit, cap, growth, "epoch" if fit[-1].epoch else "step")
        if leak:
            return leak
    starts = [fit[0]._replace(step=fit[0].fit, validation_growth=None) for fit in fits]
    return _diagnose(starts, cap, None, "fit")


def _diagnose(marks: Sequence[Mark], cap: int | None, growth: Growth | None, unit: str) -> Leak | None:
    if len(marks) < _FEWEST_MARKS:
        return None
    marks = marks[max(2, len(marks) // 5) :]  # The first fifth is taken for warm-up.
    steps = [mark.step for mark in marks]
    rate, total = _steady_growth(steps, [mark.memory for mark in marks])
    if not (total >= _LARGE_GROWTH or (rate >= _LEAST_RATE and total >= _LEAST_GROWTH)):
        rate = 0.0
    counts = {
        "threads": [mark.threads for mark in marks],
        "child processes": [mark.children for mark in marks],
        "descriptors": [mark.descriptors for mark in marks],
    }
    rising = {kind: _steady_growth(steps, values) for kind, values in counts.items()}
    growing = {kind: count_rate for kind, (count_rate, count) in rising.items() if count >= _LEAST_HANDLES}
    if not rate and not growing:
        return None
    lines = growth.lines if growth and rate else []
    return Leak(
        bytes_per_step=rate,
        unit=unit,
        phase=_phase(marks, rate) if rate else "",
        steps_to_cap=max(0.0, (cap - marks[-1].memory - marks[-1].also_charged) / rate) if cap and rate else None,
        growing=growing,
        lines=[f"+{format_size(size)} per {unit}: {line}" for line, size in lines if size > rate / 10],
        native=bool(growth and rate and growth.traced < rate / 2),
    )


def with_marks(marks: tuple[Mark, ...], new: Sequence[Mark]) -> tuple[Mark, ...]:
    """Keeps the steps rising when the trial starts its count again, and the marks few."""
    joined = list(marks)
    for mark in new:
        behind = joined and mark.step <= joined[-1].step
        joined.append(mark._replace(step=joined[-1].step + 1) if behind else mark)
    if len(joined) > _MOST_MARKS:
        del joined[-2::-2]  # Every other one goes, and the latest stays.
    return tuple(joined)
