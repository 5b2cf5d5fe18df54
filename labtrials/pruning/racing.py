"""When a setting is so far behind the leader, on the same repeats, that it skips the rest."""

import functools
import heapq
import math
import statistics
from collections.abc import Sequence

from labtrials.scoring.noise import variances

_FEWEST_COMPARED, _LEADERS = 3, 8
_MARGIN = 1.5
"""In standard errors of the difference."""


def _gap(losses: dict[int, float], leader: Sequence[float] | dict[int, float]) -> float:
    return statistics.fmean(loss - leader[repeat] for repeat, loss in losses.items())


class Race:
    """It goes by the best trials that ran all their repeats: the noise that matters is that near the top."""

    def __init__(self, leaders: Sequence[Sequence[float]] = ()) -> None:
        self._leaders = leaders

    def with_trial(self, losses: Sequence[float]) -> "Race":
        return Race(heapq.nsmallest(_LEADERS, [*self._leaders, losses], key=statistics.fmean))

    @functools.cached_property
    def _variance(self) -> float:
        return statistics.median(variances(self._leaders))

    def is_behind(self, losses: dict[int, float], leader: dict[int, float]) -> bool:
        """Both are by repeat."""
        if len(self._leaders) < _FEWEST_COMPARED or not losses:
            return False
        return _gap(losses, leader) > _MARGIN * math.sqrt(2 * self._variance / len(losses))

    def projected(self, losses: dict[int, float]) -> float | None:
        """Its mean over all the repeats, had it stayed as far behind."""
        return statistics.fmean(self._leaders[0]) + _gap(losses, self._leaders[0]) if self._leaders else None
