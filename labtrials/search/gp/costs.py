"""What a parameter's name says of how a trial's time grows with it, before any trial has been timed.

This is only the prior of the model of time, so a name that misleads costs a few trials.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.history import Observation

_EXPONENTS = {
    r"epochs?|n_estimators|iterations|max_iter|(n|num)_(boost_)?(rounds?|trees)": 0.8,
    r"depth|layers": 0.7,
    r"leaves|leaf_nodes|colsample_bytree|feature_fraction|max_features": 0.5,
    r"units|width|filters|hidden(_size|_dim)?": 0.3,
    r"batch(_size)?": -0.5,
    r"min_(child_samples|samples_leaf|data_in_leaf)": -0.15,
}
"""Time goes with this power of a parameter whose name ends so."""
_OF_A_BOOSTERS_RATE = -0.6
"""A booster whose number of rounds is not tuned mostly stops early, and does so later at a lower rate."""
_MISLEADING = 2
"""The names are set aside if the times differ so many times as much from what they say as from each other."""
_LEAST_DIFFERENCE = 0.2
"""In the logarithm of time. Trials that the names expect to be alike say nothing against them."""


def _ends_with(name: str, pattern: str) -> bool:
    return bool(re.search(rf"(^|[_.])({pattern})(_?\d+)?$", name.lower()))


def _exponent(name: str, names: list[str]) -> float:
    if _ends_with(name, "learning_rate|eta"):
        is_of_trees = any(_ends_with(other, "leaves|max_depth|colsample_bytree|l2_leaf_reg") for other in names)
        has_tuned_length = any(_ends_with(other, next(iter(_EXPONENTS))) for other in names)
        return _OF_A_BOOSTERS_RATE if is_of_trees and not has_tuned_length else 0.0
    return next((exponent for pattern, exponent in _EXPONENTS.items() if _ends_with(name, pattern)), 0.0)


def cost_slopes(encoding: Encoding) -> Array:
    """For each axis, by how much the logarithm of a trial's time is expected to rise from one end to the other."""
    slopes = np.zeros(len(encoding.names))
    for column, name in enumerate(encoding.names):
        low, high = encoding.ends_of(name) if encoding.ordered[column] else (0, 0)
        if low > 0:
            slopes[column] = _exponent(name, encoding.names) * math.log(high / low)
    return slopes


def names_mislead(encoding: Encoding, observations: Sequence[Observation]) -> bool:
    """Whether whole trials have taken about equally long where the names say otherwise, as when loading is slowest."""
    timed = [(trial.point, trial.constraint_values.get("duration")) for trial in observations]
    whole = [(point, seconds.value) for point, seconds in timed if seconds and not seconds.censored]
    if len(whole) < 2:
        return False
    measured = np.log([seconds for _, seconds in whole])
    expected = encoding.draws_of([point for point, _ in whole]) @ cost_slopes(encoding)
    return bool((measured - expected).std() > _MISLEADING * measured.std() + _LEAST_DIFFERENCE)


def axes_of_fewer_steps(encoding: Encoding) -> Mask:
    """A network's batch size and its learning rate, if it has both.

    Raising them together halves the time of a fit and costs it little. A smaller network would be far worse.
    """
    batches, rates = (
        encoding.ordered & np.array([_ends_with(name, pattern) for name in encoding.names], dtype=bool)
        for pattern in ("batch(_size)?", "lr|learning_rate")
    )
    both: Mask = (batches | rates) & batches.any() & rates.any()
    return both
