"""When a setting is so far behind the leader, on the same repeats, that it skips the rest."""

import heapq
import math
import statistics
from collections.abc import Sequence

from labtrials.scoring.noise import variances

_FEWEST_RIVALS, _LEADERS = 3, 8
_MARGIN = 1.5
"""In standard errors of the difference."""


def _gap(losses: dict[int, float], leader: Sequence[float] | dict[int, float]) -> float:
    return statistics.fmean(loss - leader[repeat] for repeat, loss in losses.items())


class Race:
    """It goes by the best trials that ran all their repeats: the noise that matters is that near the top."""

    def __init__(self) -> None:
        self._leaders: list[Sequence[float]] = []

    def observe(self, losses: Sequence[float]) -> None:
        self._leaders = heapq.nsmallest(_LEADERS, [*self._leaders, losses], key=statistics.fmean)

    def is_behind(self, losses: dict[int, float], leader: dict[int, float]) -> bool:
        """Both are by repeat."""
        if len(self._leaders) < _FEWEST_RIVALS or not losses:
            return False
        variance = statistics.median(variances(self._leaders))
        return _gap(losses, leader) > _MARGIN * math.sqrt(2 * variance / len(losses))

    def projected(self, losses: dict[int, float]) -> float | None:
        """Its mean over all the repeats, had it stayed as far behind."""
        return statistics.fmean(self._leaders[0]) + _gap(losses, self._leaders[0]) if self._leaders else None
