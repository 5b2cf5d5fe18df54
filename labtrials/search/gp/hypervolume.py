"""The expected gain in hypervolume, exactly, for objectives that are predicted independently."""

from collections.abc import Sequence

import numpy as np

from labtrials.search.encoding import Array
from labtrials.search.gp.acquisition import log_expected_improvement
from labtrials.search.gp.model import Prediction

_CANDIDATES_AT_ONCE = 128


def _log_reach(edges: Array, prediction: Prediction) -> Array:
    """How far below each edge a result is expected to lie. Expected improvement by itself stops at 20 deviations."""
    certain = np.log(np.maximum(edges - prediction.mean, 1e-300))
    return np.where(
        edges - prediction.mean > 10 * prediction.deviation, certain, log_expected_improvement(edges, prediction)
    )


class OpenRegion:
    """Between the floor and the reference point: what no point of the front beats, as boxes that do not overlap."""

    def __init__(self, front: Array, floor: Array, reference: Array) -> None:
        lows, highs = floor[None].copy(), reference[None].copy()
        for point in front[np.argsort(front[:, 0])]:
            hit = (highs > point).all(1)
            low, high, pieces = lows[hit], highs[hit], [(lows[~hit], highs[~hit])]
            for axis, value in enumerate(point):
                below = low[:, axis] < value
                pieces.append((low[below], np.where(np.arange(len(point)) == axis, value, high[below])))
                low[below, axis] = value
            lows, highs = (np.vstack(each) for each in zip(*pieces, strict=True))
        self._edges = [np.unique(each, return_inverse=True) for each in np.vstack([lows, highs]).T]
        """For each objective: its distinct edges, and which of them each box's low, then each box's high, is."""

    def log_expected_gain(self, predictions: Sequence[Prediction]) -> Array:
        """A box adds the product, over the objectives, of how far into it the result is expected to reach."""
        if not len(self._edges[0][0]):  # One result is at the floor of all.
            return np.zeros(len(predictions[0].mean))
        pairs = zip(self._edges, predictions, strict=True)
        logs = [_log_reach(edges[:, None], prediction) for (edges, _), prediction in pairs]
        # Relative to the furthest edge, so that a hopeless candidate still has a number.
        reaches, sums = [np.exp(each - each[-1]) for each in logs], []
        for start in range(0, len(predictions[0].mean), _CANDIDATES_AT_ONCE):
            volumes = np.ones(1)
            for (_, which), reach in zip(self._edges, reaches, strict=True):
                low, high = reach[:, start : start + _CANDIDATES_AT_ONCE][which.reshape(2, -1)]
                volumes = volumes * (high - low)
            sums.append(volumes.sum(0))
        return np.log(np.maximum(np.concatenate(sums), 1e-300)) + sum(each[-1] for each in logs)  # type: ignore[no-any-return]
