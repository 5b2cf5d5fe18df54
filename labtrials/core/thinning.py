"""Fewer points, with the spikes kept."""

import math
from collections.abc import Sequence

_EXACT_POINTS = 20_000
_BUCKETS_PER_LEVEL = 1_000


def extremes(values: Sequence[float], start: int, end: int) -> list[int]:
    """The positions of the lowest and the highest value, and of a first one that is not finite, in order."""
    part = values[start:end]
    if math.isfinite(sum(part)):
        return sorted({start + part.index(min(part)), start + part.index(max(part))})
    finite = [index for index in range(start, end) if math.isfinite(values[index])]
    broken = [index for index in range(start, end) if not math.isfinite(values[index])][:1]
    ends = [pick(finite, key=values.__getitem__) for pick in (min, max)] if finite else []
    return sorted({*ends, *broken})


def thin(values: Sequence[float], most: int, start: int = 0) -> list[int]:
    """The positions, from `start`, of about `most` values at most, the first and the last among them."""
    count = len(values)
    if count - start <= most:
        return list(range(start, count))
    width = math.ceil((count - start) / max(1, most // 2))
    kept = {start, count - 1}
    for left in range(start, count, width):
        kept.update(extremes(values, left, min(left + width, count)))
    return sorted(kept)


class Thinner:
    """Passes the first points of a stream whole, then the extremes of ever wider buckets."""

    def __init__(self, exact: int = _EXACT_POINTS, buckets_per_level: int = _BUCKETS_PER_LEVEL) -> None:
        self._exact, self._buckets_per_level = exact, buckets_per_level
        self._buckets = 0
        self._steps: list[float] = []
        self._values: list[float] = []
        self._last: tuple[float, float] | None = None

    def add(self, step: float, value: float) -> list[tuple[float, float]]:
        if self._exact:
            self._exact -= 1
            return [(step, value)]
        self._steps.append(step)
        self._values.append(value)
        self._last = (step, value)
        if len(self._values) < 8 << (self._buckets // self._buckets_per_level):
            return []
        self._buckets += 1
        return self._empty_bucket()

    def finish(self) -> list[tuple[float, float]]:
        """What is held back. The very last point is always passed on: it may be the score."""
        points = self._empty_bucket() if self._values else []
        return points + ([self._last] if self._last else [])

    def _empty_bucket(self) -> list[tuple[float, float]]:
        kept = extremes(self._values, 0, len(self._values))
        if kept[-1] == len(self._values) - 1:
            self._last = None
        points = [(self._steps[index], self._values[index]) for index in kept]
        self._steps, self._values = [], []
        return points
