"""Warm starts as the prior mean of the search's model. This runs in the model process.

Each warm start has a model of its own, over the parameters that it shares with the sweep. Its weight in the prior mean
is fitted to the new trials, so a warm start that they contradict gets no weight, or a negative one.
"""

import functools
import pickle
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from labtrials.search.encoding import Array, Mask
from labtrials.search.gp.evidence import PriorObservations
from labtrials.search.gp.kernel import Kernel
from labtrials.search.gp.limits import SuccessModel
from labtrials.search.gp.model import Model, Transform, targets_of

_FEWEST_SCORES = 3
_TRIALS_WARNED = 15
_SURE_TO_FAIL = np.log(0.2)


class Guide:
    """The models of one warm start: of its losses if it has enough, and of its failures if it has any."""

    def __init__(self, prior: PriorObservations, ordered: Mask) -> None:
        self._axes = prior.axes
        ordered = ordered[prior.axes]
        # A range may have been wider then, and the kernel is made for 0 to 1.
        self._low = np.where(ordered, prior.rows.min(0).clip(max=0), 0)
        self._width = np.where(ordered, prior.rows.max(0).clip(min=1), 1) - self._low
        rows, scored = (prior.rows - self._low) / self._width, np.isfinite(prior.losses)
        self.losses = self.success = None
        if len(set(prior.losses[scored])) >= _FEWEST_SCORES:
            targets, _ = targets_of(prior.losses[scored], closely=False)
            self.losses = Model(rows[scored], targets, ordered)
        if not scored.all():
            self.success = SuccessModel(rows, ordered, ~scored)

    def translate(self, rows: Array) -> Array:
        """Turns the sweep's features into those of these models."""
        return (rows[:, self._axes] - self._low) / self._width  # type: ignore[no-any-return]


@functools.lru_cache(16)
def _cached_guide(pickled: bytes) -> Guide:
    return Guide(*pickle.loads(pickled))


def guides_from(warm_starts: Sequence[PriorObservations], ordered: Mask) -> list[Guide]:
    """Every ask sends the same warm starts, so their models are cached. Arrays can be hashed only as a pickle."""
    return [_cached_guide(pickle.dumps((prior, ordered))) for prior in warm_starts]


class PriorFailures:
    """The chance that a setting works, going by a warm start's failures."""

    def __init__(self, success: SuccessModel, translate: Transform) -> None:
        self._success, self._translate = success, translate
        self.is_fatal = success.failures_cluster

    def log_chance(self, rows: Array) -> Array:
        return self._success.log_chance(self._translate(rows))


def prior_failures(guides: Sequence[Guide], seen: Array, worked: Mask) -> list[PriorFailures]:
    """An edit may have mended what failed. So these hold for the first trials only, and until one proves them wrong."""
    if len(seen) >= _TRIALS_WARNED:
        return []
    models = [PriorFailures(guide.success, guide.translate) for guide in guides if guide.success]
    return [model for model in models if not (model.log_chance(seen)[worked] < _SURE_TO_FAIL).any()]


def prior_mean(guides: Sequence[Guide], points: Array, targets: Array, ordered: Mask) -> Transform | None:
    """Weighs the guides by Bayesian regression of the targets on their predictions."""
    models = [(guide.losses, guide.translate) for guide in guides if guide.losses]
    if not models:
        return None

    def predictions(rows: Array) -> Array:
        return np.column_stack([model.mean(translate(rows)) for model, translate in models])

    predicted = predictions(points)
    centre = predicted.mean(0)
    predicted = predicted - centre
    # Before any trial, each warm start counts half as much as the one before it.
    shares = 0.5 ** np.arange(len(models))
    weights, weight_variance = shares / shares.sum(), 1 / len(models)
    unexplained = Kernel.before_fitting(ordered).covariance_among(points) + 0.02 * np.eye(len(points))
    covariance = unexplained + weight_variance * predicted @ predicted.T
    weights += weight_variance * predicted.T @ linalg.solve(covariance, targets - predicted @ weights)
    return lambda rows: (predictions(rows) - centre) @ weights
