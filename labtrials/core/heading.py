"""Where a curve is heading, whatever its pace. A fit at a tenth of the learning rate has the same curve, stretched."""

import math
from collections.abc import Sequence

FEWEST_STEPS = 8


def further_gain(best: Sequence[float]) -> float:
    """How much lower a curve of best losses is likely to get. It is infinite while the curve is not slowing down.

    Each doubling of its steps is taken to gain less than the last, in the ratio of the last two.
    """
    if len(best) < FEWEST_STEPS:
        return math.inf
    earliest, earlier = (best[round(len(best) * share) - 1] for share in (1 / 4, 1 / 2))
    before, lately = earliest - earlier, earlier - best[-1]
    if lately == 0:  # A noisy curve stands still between its records, and may yet gain as much as it last did.
        return before
    return lately**2 / (before - lately) if lately < before < math.inf else math.inf


def steps_to(goal: float, best: Sequence[float]) -> float:
    """The fewest further steps in which a curve that is slowing down could reach the goal. Else 0."""
    quarter = len(best) // 4
    if len(best) < FEWEST_STEPS or not 0 < best[-quarter - 1] - best[-1] < best[-2 * quarter - 1] - best[-quarter - 1]:
        return 0.0
    return quarter * (best[-1] - goal) / (best[-quarter - 1] - best[-1])
