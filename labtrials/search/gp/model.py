"""A Gaussian process: fitting its kernel to the scores so far, and predicting others."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from labtrials.search.encoding import Array, Mask
from labtrials.search.gp.kernel import Kernel, Pairs, Placed, priors

_FURTHEST_FROM_PRIOR = 5  # deviations
_ROWS_IN_CACHE = 64
_ROUNDS_OF_PROPAGATION = 10
_MUCH_WORK = 25_000  # pairs of points, times axes

Scale = Callable[[Array], Array]


class Prediction(NamedTuple):
    """For each point, the prediction and its uncertainty; or their derivatives by each feature."""

    mean: Array
    deviation: Array


def _inverse(matrix: Array) -> tuple[Array, float]:
    """The inverse, and half the log determinant. Only the lower triangle is read."""
    factor = linalg.cholesky(matrix, lower=True, check_finite=False)
    half = linalg.lapack.dtrtri(factor, lower=True)[0]
    return half.T @ half, float(np.log(factor.diagonal()).sum())


def _likeliest_kernel(points: Array, targets: Array, ordered: Mask, steps: int, noise: Array) -> Kernel:
    pairs, (means, deviations) = Pairs(points, ordered), priors(len(ordered))

    def cost(offsets: Array) -> tuple[float, Array]:
        """The negative log posterior of settings that are this many deviations from their priors' means."""
        covariance, by_settings = Kernel(ordered, means + offsets * deviations).among(pairs)
        inverse, half_log_determinant = _inverse(covariance + np.diag(noise))
        weights = inverse @ targets
        gradient = by_settings((inverse - np.outer(weights, weights)) / 2) * deviations + offsets
        return float(weights @ targets + offsets @ offsets) / 2 + half_log_determinant, gradient

    limits = {"maxfun": steps if len(pairs.later) * len(ordered) < _MUCH_WORK else steps // 2, "ftol": 5e-4}
    bounds = optimize.Bounds(-_FURTHEST_FROM_PRIOR, _FURTHEST_FROM_PRIOR)
    found = optimize.minimize(cost, np.zeros(len(means)), jac=True, method="L-BFGS-B", bounds=bounds, options=limits)
    return Kernel(ordered, means + found.x * deviations)


def targets_of(losses: Array, closely: bool) -> tuple[Array, Array]:
    """Losses on a scale that a few wild ones cannot dominate, and how steep that scale is at each."""
    excess = losses.clip(-1e150, 1e150)
    excess -= excess.min()
    # The first trials are spread over the space, and the later ones are mostly near the best.
    typical = float((np.median(excess) if closely else np.quantile(excess[:12], 0.7)) or excess.max() or 1)
    excess = (excess / typical).clip(0, 1e12)
    warped: Array = np.log1p(excess) if closely else np.minimum(excess, 1) + np.log(np.maximum(excess, 1))
    spread = float(warped.std() or 1)
    slopes = 1 / (1 + excess if closely else np.maximum(excess, 1)) / typical / spread
    return (warped - float(warped.mean())) / spread, slopes


def likeliest_scale(points: Array, ordered: Mask, values: Array, scales: Sequence[Scale]) -> Scale:
    """The one on which the values look most like a draw from the prior."""
    kernel = Kernel(ordered, priors(len(ordered))[0])
    placed, step = kernel.place(points), 1e-6 * (np.abs(values) + 1e-3 * np.ptp(values) + 1e-100)
    inverse = _inverse(kernel.covariance(placed, placed) + 0.01 * np.eye(len(points)))[0]

    def cost(scale: Scale) -> float:
        centred, slopes = scale(values) - scale(values).mean(), (scale(values + step) - scale(values)) / step
        return float(np.nan_to_num(np.log(centred @ inverse @ centred) / 2 - np.log(slopes).mean(), nan=np.inf))

    return min(scales, key=cost)


class Model:
    """Fitted to an `Encoding`'s features, and to targets of about unit spread. `noise` has their measured variances."""

    def __init__(
        self,
        points: Array,
        targets: Array,
        ordered: Mask,
        steps: int = 14,
        noise: Array | None = None,
        prior_mean: Scale | None = None,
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
        points, at = self._known.points, np.flatnonzero(sides)
        prior = self.kernel.covariance(self._known, self._known) + self.kernel.noise * np.eye(len(points))
        targets, noise = self._targets.copy(), self._noise.copy()
        noise[at] = np.maximum(noise[at], 0.1)
        for _ in range(_ROUNDS_OF_PROPAGATION if len(at) else 0):
            inverse = _inverse(prior + np.diag(noise))[0]
            own = inverse.diagonal()[at]
            mean, deviation = targets[at] - inverse[at] @ targets / own, np.sqrt(np.maximum(1 / own - noise[at], 1e-8))
            z = np.clip(sides[at] * (mean - bounds[at]) / deviation, -20, 6)
            pull = math.sqrt(2 / math.pi) / special.erfcx(-z / math.sqrt(2))
            shrink = np.clip(pull * (z + pull), 1e-6, 0.999)
            precision, target = shrink / (1 - shrink) / deviation**2, mean + sides[at] * deviation / (z + pull)
            # Halfway, since they all move at once.
            targets[at] = (precision * target + targets[at] / noise[at]) / (precision + 1 / noise[at])
            noise[at] = 2 / (precision + 1 / noise[at])
        self._noise = noise
        self._condition(points, targets)

    def mean(self, points: Array) -> Array:
        return self.kernel.covariance(self.kernel.place(points), self._known) @ self._weights + self._prior_mean(points)

    def changes_of_mean(self, points: Array, variants: Iterable[Array]) -> Iterator[Array]:
        """From the points to each variant of them. Only the axes in which a variant differs are worked out again."""
        kernel, known, placed = self.kernel, self._known, self.kernel.place(points)
        blocks = [slice(start, start + _ROWS_IN_CACHE) for start in range(0, len(points), _ROWS_IN_CACHE)]
        sums = [kernel.sums(placed.rows(block), known, range(points.shape[1])) for block in blocks]

        def mean(moved: Placed, axes: list[int]) -> Iterator[Array]:
            for block, whole in zip(blocks, sums, strict=True):
                changed = kernel.sums(moved.rows(block), known, axes)
                changed -= kernel.sums(placed.rows(block), known, axes)
                changed += whole
                yield kernel.from_sums(changed, moved.rows(block), known) @ self._weights

        before = np.concatenate([*mean(placed, [])])
        for variant in variants:
            axes = np.flatnonzero((variant != points).any(0)).tolist()
            moved = Placed(variant, placed.places.copy())
            moved.places[:, axes] = kernel.place(variant, axes).places
            yield np.concatenate([*mean(moved, axes)]) - before

    def cautious_mean(self, points: Array) -> Array:
        """No lower than the least, so that a point which is added at this value is not worth trying again."""
        return np.maximum(self.mean(points), self.least)

    def left_out(self) -> Array:
        """What the other known points predict for each one."""
        return self._targets - self._weights / self._inverse.diagonal()

    def add(self, points: Array, targets: Array) -> None:
        """Without fitting the kernel again."""
        self._condition(
            np.vstack([self._known.points, points]), np.append(self._targets, targets - self._prior_mean(points))
        )

    def _prediction(self, placed: Placed, covariance: Array, solved: Array) -> Prediction:
        variance = self.kernel.variance(placed) - (solved * covariance).sum(1)
        mean = covariance @ self._weights + self._prior_mean(placed.points)
        return Prediction(mean, np.sqrt(np.maximum(variance, 1e-10)))

    def predict(self, points: Array) -> Prediction:
        covariance = self.kernel.covariance(placed := self.kernel.place(points), self._known)
        return self._prediction(placed, covariance, covariance @ self._inverse)

    def predict_with_slopes(self, points: Array) -> tuple[Prediction, Prediction]:
        """For a few points. The slopes leave out the prior mean."""
        placed = self.kernel.place(points)
        covariance, slopes, own_slopes = self.kernel.covariance_with_slopes(placed, self._known)
        prediction = self._prediction(placed, covariance, solved := covariance @ self._inverse)
        variance_slopes = own_slopes - 2 * (solved[:, None] @ slopes)[:, 0]
        return prediction, Prediction(self._weights @ slopes, variance_slopes / (2 * prediction.deviation[:, None]))
