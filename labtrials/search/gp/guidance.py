"""Earlier results as the prior mean of the search's model. This runs in the model process.

Each lesson has a model of its own, over the parameters that it shares with the sweep. How much of each goes into the
prior mean is fitted to the new trials, so a lesson that they contradict counts for nothing, or the other way round.
"""

import functools
import pickle
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from labtrials.search.encoding import Array, Mask
from labtrials.search.gp.evidence import Earlier
from labtrials.search.gp.kernel import Kernel, priors
from labtrials.search.gp.limits import Success
from labtrials.search.gp.model import Model, Scale, targets_of

_FEWEST_SCORES = 3
_TRIALS_WARNED = 15
_SURE_TO_FAIL = np.log(0.2)


class Guide:
    def __init__(self, earlier: Earlier, ordered: Mask) -> None:
        self._axes, self._ordered = earlier.axes, ordered[earlier.axes]
        # A range may have been wider then, and the kernel is made for 0 to 1.
        self._low = np.where(self._ordered, earlier.rows.min(0).clip(max=0), 0)
        self._width = np.where(self._ordered, earlier.rows.max(0).clip(min=1), 1) - self._low
        rows, scored = (earlier.rows - self._low) / self._width, np.isfinite(earlier.losses)
        self.losses = self.success = None
        if len(set(earlier.losses[scored])) >= _FEWEST_SCORES:
            self.losses = Model(rows[scored], targets_of(earlier.losses[scored], closely=False)[0], self._ordered)
        if not scored.all():
            self.success = Success(rows, self._ordered, ~scored)

    def place(self, rows: Array) -> Array:
        return (rows[:, self._axes] - self._low) / self._width  # type: ignore[no-any-return]


@functools.lru_cache(16)
def _guide(pickled: bytes) -> Guide:
    return Guide(*pickle.loads(pickled))


def guides_from(warm_starts: Sequence[Earlier], ordered: Mask) -> list[Guide]:
    return [_guide(pickle.dumps((each, ordered))) for each in warm_starts]


class EarlierFailures:
    def __init__(self, success: Success, place: Scale) -> None:
        self._success, self._place, self.is_fatal = success, place, success.lie_together

    def log_chance(self, rows: Array) -> Array:
        return self._success.log_chance(self._place(rows))


def warnings_of(guides: Sequence[Guide], seen: Array, worked: Mask) -> list[EarlierFailures]:
    """The edit may have mended what failed. So they hold for the first trials only, and until one proves them wrong."""
    found = [EarlierFailures(e.success, e.place) for e in guides if e.success and len(seen) < _TRIALS_WARNED]
    return [each for each in found if not (each.log_chance(seen)[worked] < _SURE_TO_FAIL).any()]


def prior_mean(guides: Sequence[Guide], points: Array, targets: Array, ordered: Mask) -> Scale | None:
    """By Bayesian regression of the targets on the guides' predictions, with the prior kernel for what is left."""
    models = [(each.losses, each.place) for each in guides if each.losses]
    if not models:
        return None

    def predictions(rows: Array) -> Array:
        return np.column_stack([model.mean(place(rows)) for model, place in models])

    centre = (known := predictions(points)).mean(0)
    kernel, shares = Kernel(ordered, priors(len(ordered))[0]), 0.5 ** np.arange(len(models))
    placed, known = kernel.place(points), known - centre
    rest = kernel.covariance(placed, placed) + 0.02 * np.eye(len(points))
    weights, variance = shares / shares.sum(), 1 / len(models)
    weights += variance * known.T @ linalg.solve(rest + variance * known @ known.T, targets - known @ weights)
    return lambda rows: (predictions(rows) - centre) @ weights
