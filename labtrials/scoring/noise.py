"""Estimates how noisy scores are, from their repeats.

Repeat `r` is the same fold or seed in every trial, so what all trials have in common there is no noise between them.
"""

import math
import statistics
from collections.abc import Sequence

_PRIOR_WEIGHT = 4
"""A few repeats say little about their own spread. The typical variance counts as so many degrees of freedom."""


def variances(trials: Sequence[Sequence[float]]) -> list[float]:
    """Returns the variance of one run of every trial, once the effects of the setting and the repeat are taken out.

    `trials` has the scores of every trial's repeats, and all must have the same number.
    """
    means = [statistics.fmean(scores) for scores in trials]
    centred = [[score - mean for score in scores] for scores, mean in zip(trials, means, strict=True)]
    repeat_effects = [statistics.median(column) for column in zip(*centred, strict=True)]
    freedom = (len(repeat_effects) - 1) * max(1 - 1 / len(trials), 0.5)
    own = []
    for scores in centred:
        residuals = [score - effect for score, effect in zip(scores, repeat_effects, strict=True)]
        # A product overflows to infinity, where a power would raise.
        own.append(math.fsum(residual * residual for residual in residuals) / freedom)
    without_outliers = sorted(own)[: max(1, round(0.9 * len(own)))]
    typical = statistics.fmean(without_outliers)
    return [(freedom * variance + _PRIOR_WEIGHT * typical) / (freedom + _PRIOR_WEIGHT) for variance in own]
