"""The expected gain in hypervolume, exactly, for objectives that are predicted independently."""

from collections.abc import Sequence

import numpy as np

from labtrials.search.encoding import Array
from labtrials.search.gp.acquisition import log_expected_improvement
from labtrials.search.gp.model import Prediction

_CANDIDATES_AT_ONCE = 128


def _log_reach(edges: Array, prediction: Prediction) -> Array:
    """Returns the logarithm of how far below each edge a result is expected to lie."""
    # Expected improvement is capped at 20 deviations. Well before that, it is simply the gap.
    gaps = edges - prediction.mean
    is_certain = gaps > 10 * prediction.deviation
    return np.where(is_certain, np.log(np.maximum(gaps, 1e-300)), log_expected_improvement(edges, prediction))


class OpenRegion:
    """What no point of the front dominates, between the floor and the reference point, as boxes that do not overlap."""

    def __init__(self, front: Array, floor: Array, reference: Array) -> None:
        lows, highs = floor[None].copy(), reference[None].copy()
        for point in front[np.argsort(front[:, 0])]:
            # A box that the point reaches into is replaced by its slabs below the point, one for each objective.
            is_cut = (highs > point).all(1)
            low, high = lows[is_cut], highs[is_cut]
            lows, highs = lows[~is_cut], highs[~is_cut]
            for axis, value in enumerate(point):
                below = low[:, axis] < value
                lows = np.vstack([lows, low[below]])
                highs = np.vstack([highs, np.where(np.arange(len(point)) == axis, value, high[below])])
                low[below, axis] = value
        # Boxes share most of their edges. So each objective keeps its distinct ones, and each box's two indices.
        self._edges, self._boxes = [], []
        for column in np.vstack([lows, highs]).T:
            edges, indices = np.unique(column, return_inverse=True)
            self._edges.append(edges[:, None])
            self._boxes.append(indices.reshape(2, -1))

    def log_expected_gain(self, predictions: Sequence[Prediction]) -> Array:
        """A box adds the product, over the objectives, of how far into it the result is expected to reach."""
        count = len(predictions[0].mean)
        if not len(self._edges[0]):  # One result is at the floor of every objective, so nothing is left to gain.
            return np.zeros(count)
        logs = [_log_reach(edges, prediction) for edges, prediction in zip(self._edges, predictions, strict=True)]
        # The reaches are relative to the furthest edge, so that those of a hopeless candidate do not underflow.
        reaches = [np.exp(log - log[-1]) for log in logs]
        gains = []
        for start in range(0, count, _CANDIDATES_AT_ONCE):
            volumes = np.ones(1)
            for boxes, reach in zip(self._boxes, reaches, strict=True):
                low, high = reach[:, start : start + _CANDIDATES_AT_ONCE][boxes]
                volumes = volumes * (high - low)
            gains.append(volumes.sum(0))
        return np.log(np.maximum(np.concatenate(gains), 1e-300)) + sum(log[-1] for log in logs)  # type: ignore[no-any-return]
