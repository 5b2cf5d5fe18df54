"""The titles and units of axes, and the order of a parameter's values along one."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from labtrials.core.plain import is_plain_number
from labtrials.core.units import MB
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives


class Axis(NamedTuple):
    title: str
    unit: str = ""
    divisor: float = 1


_MEASURED_AXES = {
    "duration": Axis("duration", "s"),
    "peak_memory": Axis("peak memory", "MB", MB),
    "peak_gpu_memory": Axis("peak GPU memory", "MB", MB),
}


def metric_axis(state: Snapshot, name: str) -> Axis:
    """Only what we measure has a unit. A trial may log a metric of its own under the same name."""
    example = next(filter(state.is_scored, state.trials), None)
    if example and not objectives.is_measured(example.run, name):
        return Axis(name)
    return _MEASURED_AXES.get(name, Axis(name))


def _sort_key(value: Any) -> tuple[Any, ...]:
    if is_plain_number(value):
        return 0, value
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(value))
    return 1, padded.casefold(), str(value)


def categories(column: dict[str, Any], values: Collection[Any]) -> list[Any]:
    """Numbers come first, and then text, in which 9 is before 10. A range of numbers has no categories."""
    if not column["choice"] and all(map(is_plain_number, values)):
        return []
    return sorted(values, key=_sort_key)
