"""A Gaussian process: fitting its kernel to the scores so far, and predicting others."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from labtrials.search.encoding import Array, Mask
from labtrials.search.gp.kernel import Kernel, Pairs, Placed, priors

_FURTHEST_FROM_PRIOR = 5  # deviations
_ROUNDS_OF_PROPAGATION = 10
_MUCH_WORK = 25_000  # pairs of points, times axes

Transform = Callable[[Array], Array]


class Prediction(NamedTuple):
    """The posterior at each point, or its derivatives by each feature."""

    mean: Array
    deviation: Array


def _inverse(matrix: Array) -> tuple[Array, float]:
    """Returns the inverse, and half the log determinant. Only the lower triangle is read."""
    factor = linalg.cholesky(matrix, lower=True, check_finite=False)
    half = linalg.lapack.dtrtri(factor, lower=True)[0]
    return half.T @ half, float(np.log(factor.diagonal()).sum())


def _likeliest_kernel(points: Array, targets: Array, ordered: Mask, steps: int, noise: Array) -> Kernel:
    pairs, (means, deviations) = Pairs(points, ordered), priors(len(ordered))

    def cost(offsets: Array) -> tuple[float, Array]:
        """Returns the negative log posterior and its gradient. Offsets are in deviations from the priors' means."""
        covariance, by_settings = Kernel(ordered, means + offsets * deviations).among(pairs)
        inverse, half_log_determinant = _inverse(covariance + np.diag(noise))
        weights = inverse @ targets
        gradient = by_settings((inverse - np.outer(weights, weights)) / 2) * deviations + offsets
        return float(weights @ targets + offsets @ offsets) / 2 + half_log_determinant, gradient

    if len(pairs.later) * len(ordered) >= _MUCH_WORK:
        steps //= 2
    options = {"maxfun": steps, "ftol": 5e-4}
    bounds = optimize.Bounds(-_FURTHEST_FROM_PRIOR, _FURTHEST_FROM_PRIOR)
    found = optimize.minimize(cost, np.zeros(len(means)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return Kernel(ordered, means + found.x * deviations)


def targets_of(losses: Array, closely: bool) -> tuple[Array, Array]:
    """Returns the losses on a scale that a few wild ones cannot dominate, and how steep that scale is at each.

    With `closely`, the scale spreads out the best losses. Without, it is straight up to a typical loss.
    """
    excess = losses.clip(-1e150, 1e150)
    excess -= excess.min()
    # The first trials are spread over the space, and the later ones are mostly near the best.
    typical = float((np.median(excess) if closely else np.quantile(excess[:12], 0.7)) or excess.max() or 1)
    excess = (excess / typical).clip(0, 1e12)
    if closely:
        warped, slopes = np.log1p(excess), 1 / (1 + excess)
    else:
        warped, slopes = np.minimum(excess, 1) + np.log(np.maximum(excess, 1)), 1 / np.maximum(excess, 1)
    spread = float(warped.std() or 1)
    return (warped - float(warped.mean())) / spread, slopes / typical / spread


def likeliest_scale(points: Array, ordered: Mask, values: Array, scales: Sequence[Transform]) -> Transform:
    """Returns the scale on which the values look most like a draw from the prior."""
    inverse, _ = _inverse(Kernel.before_fitting(ordered).covariance_among(points) + 0.01 * np.eye(len(points)))
    step = 1e-6 * (np.abs(values) + 1e-3 * np.ptp(values) + 1e-100)

    def cost(scale: Transform) -> float:
        scaled = scale(values)
        centred = scaled - scaled.mean()
        slopes = (scale(values + step) - scaled) / step  # Likelihoods on two scales compare only with their Jacobians.
        return float(np.nan_to_num(np.log(centred @ inverse @ centred) / 2 - np.log(slopes).mean(), nan=np.inf))

    return min(scales, key=cost)


class Model:
    """A Gaussian process on an `Encoding`'s features, which must lie from 0 to 1, and targets of about unit spread.

    `steps` bounds the work of fitting the kernel. `noise` has the targets' measured variances.
    """

    def __init__(
        self,
        points: Array,
        targets: Array,
        ordered: Mask,
        steps: int = 14,
        noise: Array | None = None,
        prior_mean: Transform | None = None,
    ) -> None:
        self._prior_mean = prior_mean or (lambda rows: np.zeros(len(rows)))
        targets = targets - self._prior_mean(points)
        self._noise = np.zeros(len(targets)) if noise is None else noise
        self.kernel = _likeliest_kernel(points, targets, ordered, steps, self._noise)
        self._condition(points, targets)

    def _condition(self, points: Array, targets: Array) -> None:
        self._known, self._targets = self.kernel.place(points), targets
        covariance = self.kernel.covariance(self._known, self._known)
        noise = self.kernel.noise + np.pad(self._noise, (0, len(targets) - len(self._noise)))
        self._inverse = _inverse(covariance + np.diag(noise))[0]
        self._weights = self._inverse @ targets
        self.least = float((covariance @ self._weights + self._prior_mean(points)).min())
        """The lowest fitted value. The lowest seen may be luck."""

    def censor(self, sides: Array, bounds: Array) -> None:
        """Where a side is 1, all that is known is that the value is above its bound; where -1, below.

        Expectation propagation (Minka, 2001) finds the noisy targets that say the same.
        """
        points, censored = self._known.points, np.flatnonzero(sides)
        if not len(censored):
            return
        sides, bounds = sides[censored], bounds[censored]
        prior = self.kernel.covariance(self._known, self._known) + self.kernel.noise * np.eye(len(points))
        targets, noise = self._targets.copy(), self._noise.copy()
        noise[censored] = np.maximum(noise[censored], 0.1)
        for _ in range(_ROUNDS_OF_PROPAGATION):
            # The cavity distribution is what all the other points say about a censored one.
            inverse, _ = _inverse(prior + np.diag(noise))
            diagonal = inverse.diagonal()[censored]
            mean = targets[censored] - inverse[censored] @ targets / diagonal
            deviation = np.sqrt(np.maximum(1 / diagonal - noise[censored], 1e-8))
            # Cutting it off at the bound moves and narrows it, as an observation of this precision would.
            z = np.clip(sides * (mean - bounds) / deviation, -20, 6)
            hazard = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))
            narrowing = np.clip(hazard * (z + hazard), 1e-6, 0.999)
            precision = narrowing / (1 - narrowing) / deviation**2
            target = mean + sides * deviation / (z + hazard)
            # Each goes only halfway there, since they all move at once.
            total_precision = precision + 1 / noise[censored]
            targets[censored] = (precision * target + targets[censored] / noise[censored]) / total_precision
            noise[censored] = 2 / total_precision
        self._noise = noise
        self._condition(points, targets)

    def add(self, points: Array, targets: Array) -> None:
        """Adds observations without fitting the kernel again."""
        all_targets = np.append(self._targets, targets - self._prior_mean(points))
        self._condition(np.vstack([self._known.points, points]), all_targets)

    def mean(self, points: Array) -> Array:
        return self.kernel.covariance(self.kernel.place(points), self._known) @ self._weights + self._prior_mean(points)

    def cautious_mean(self, points: Array) -> Array:
        """Is never below the least, so that a point which is added at this value is not worth trying again."""
        return np.maximum(self.mean(points), self.least)

    def leave_one_out(self) -> Array:
        """Returns what the other known points predict for each one."""
        return self._targets - self._weights / self._inverse.diagonal()

    def _prediction(self, placed: Placed, covariance: Array, solved: Array) -> Prediction:
        variance = self.kernel.variance(placed) - (solved * covariance).sum(1)
        mean = covariance @ self._weights + self._prior_mean(placed.points)
        return Prediction(mean, np.sqrt(np.maximum(variance, 1e-10)))

    def predict(self, points: Array) -> Prediction:
        placed = self.kernel.place(points)
        covariance = self.kernel.covariance(placed, self._known)
        return self._prediction(placed, covariance, covariance @ self._inverse)

    def predict_with_noise(self, points: Array) -> Prediction:
        """Predicts a new observation, which is less certain than the function that underlies it."""
        mean, deviation = self.predict(points)
        return Prediction(mean, np.sqrt(deviation**2 + self.kernel.noise))

    def predict_with_slopes(self, points: Array) -> tuple[Prediction, Prediction]:
        """Is meant for a few points. The slopes leave out the prior mean."""
        placed = self.kernel.place(points)
        covariance, slopes, own_slopes = self.kernel.covariance_with_slopes(placed, self._known)
        solved = covariance @ self._inverse
        prediction = self._prediction(placed, covariance, solved)
        variance_slopes = own_slopes - 2 * (solved[:, None] @ slopes)[:, 0]
        return prediction, Prediction(self._weights @ slopes, variance_slopes / (2 * prediction.deviation[:, None]))
