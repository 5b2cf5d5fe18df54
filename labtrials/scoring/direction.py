"""Whether a bare number is to go up or down, told by the measures that it was computed from."""

import collections
import math
from collections.abc import Iterable
from typing import Any

from labtrials.core.plain import as_number

_REMEMBERED = 1000
_MOST_AVERAGED = 100


class Sources:
    """The numbers of known direction that a trial has computed."""

    def __init__(self) -> None:
        self._by_name: dict[str, collections.deque[Any]] = {}
        self._maximize: dict[str, bool] = {}

    def add(self, name: str, values: Iterable[Any], maximize: bool) -> None:
        self._by_name.setdefault(name, collections.deque(maxlen=_REMEMBERED)).extend(values)
        self._maximize[name] = maximize

    def _summaries(self, name: str) -> set[float]:
        """Each value, and the means of the latest ones, as over folds. Every other one may be of the training rows."""
        values = [float(each) for each in self._by_name[name]]
        found = set(values)
        for series in (values[::-1], values[::-2], values[-2::-2]):
            total = 0.0
            for count, value in enumerate(series[:_MOST_AVERAGED], 1):
                total += value
                found.add(total / count)
        return {each for each in found if math.isfinite(each)}

    def direction_of(self, number: Any) -> bool | None:
        """None if it is none of them, or could be read both ways, as an accuracy of 0.5 and one minus it can."""
        for name, values in self._by_name.items():
            if any(each is number for each in values):
                return self._maximize[name]
        value = as_number(number) or 0.0
        if not math.isfinite(value) or (2 * value).is_integer():  # Such round numbers are equal by chance.
            return None
        readings = set()
        for name, maximize in self._maximize.items():
            for source in self._summaries(name):
                if _is_among(value, source, 100 * source, math.sqrt(max(source, 0))):
                    readings.add(maximize)
                if _is_among(value, -source, 1 - source, 100 * (1 - source), math.sqrt(max(-source, 0))):
                    readings.add(not maximize)
        return readings.pop() if len(readings) == 1 else None


def _is_among(value: float, *candidates: float) -> bool:
    """Single precision has seven digits."""
    return any(math.isclose(value, each, rel_tol=3e-7) for each in candidates)
