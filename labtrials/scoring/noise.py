"""How noisy scores are, from their repeats.

Repeat `r` is the same fold or seed in every trial, so what all trials have in common there is no noise between them.
"""

import math
import statistics
from collections.abc import Sequence

_PRIOR_WEIGHT = 4
"""A few repeats say little about their own spread. That of the others counts as so many more."""


def variances(trials: Sequence[Sequence[float]]) -> list[float]:
    """Of one run of each trial, about what the repeat and the setting give. All have the same number of repeats."""
    centred = [[each - statistics.fmean(trial) for each in trial] for trial in trials]
    effects = [statistics.median(column) for column in zip(*centred, strict=True)]
    freedom = (len(effects) - 1) * max(1 - 1 / len(trials), 0.5)
    # Products, since a power raises where these become infinite.
    rests = ([each - effect for each, effect in zip(trial, effects, strict=True)] for trial in centred)
    own = [math.fsum(each * each for each in rest) / freedom for rest in rests]
    typical = statistics.fmean(sorted(own)[: max(1, round(0.9 * len(own)))])
    return [(freedom * each + _PRIOR_WEIGHT * typical) / (freedom + _PRIOR_WEIGHT) for each in own]
