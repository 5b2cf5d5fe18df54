"""A Gaussian process whose kernel is the sum of two Matérn 5/2 kernels, with a length scale for each axis.

One sees all axes together. The other adds up each axis's own effect, which takes far fewer trials to learn,
and is most of what there is to many tuning problems.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

Array = NDArray[np.float64]
Outlook = tuple[Array, Array]
"""The predicted mean and deviation at each point."""

_ROOT_5 = math.sqrt(5)
# Log-normal priors, as the mean and the deviation of the logarithm.
_LENGTH_PRIOR = (-1.2, 0.5)
"""Its mean grows with the root of the number of axes, as the distances between points do."""
_JOINT_PRIOR = (-0.5, 1.0)
_ADDITIVE_PRIOR = (0.0, 1.0)
_NOISE_PRIOR = (-6.0, 2.0)


def _matern(squared: Array) -> tuple[Array, Array]:
    """The kernel, and its derivative by the squared distance."""
    root = _ROOT_5 * np.sqrt(squared)
    decay = np.exp(-root)
    return (1 + root + root * root / 3) * decay, -5 / 6 * (1 + root) * decay


def _inverse(matrix: Array) -> tuple[Array, float]:
    """The inverse, and half the log determinant."""
    factor = linalg.cholesky(matrix, lower=True, check_finite=False)
    half = linalg.lapack.dtrtri(factor, lower=True)[0]
    return half.T @ half, float(np.log(factor.diagonal()).sum())


class Model:
    """Fitted to targets of about unit spread, of which lower is better. `groups` gives each column's axis."""

    margin = 0.0
    """Only what beats the best by more than this counts as an improvement."""

    def __init__(self, points: Array, targets: Array, groups: NDArray[np.int64]) -> None:
        axes = int(groups.max()) + 1
        self._groups, self._membership, self._targets = groups, np.eye(axes)[groups], targets
        self._pairs = np.triu_indices(len(points), 1)
        self._distances = (points[self._pairs[0]] - points[self._pairs[1]]) ** 2 @ self._membership
        length = (_LENGTH_PRIOR[0] + math.log(axes) / 2, _LENGTH_PRIOR[1])
        priors = [*[length] * axes, _JOINT_PRIOR, _ADDITIVE_PRIOR, _NOISE_PRIOR]
        self._prior_mean, self._prior_deviation = np.array(priors).T
        bounds = [(-4.0, 5.0)] * axes + [(-9.0, 5.0), (-9.0, 5.0), (-12.0, 1.0)]
        limits = {"maxfun": 25 if self._distances.size < 50_000 else 12, "ftol": 1e-4}
        fit = optimize.minimize(
            self._cost, self._prior_mean, jac=True, method="L-BFGS-B", bounds=bounds, options=limits
        )
        self.lengths = np.exp(fit.x[:-3])[groups]
        self._joint, self._additive, self._noise = np.exp(fit.x[-3:])
        self._condition(points / self.lengths, targets)

    def _cost(self, logs: Array) -> tuple[float, Array]:
        """The negative log posterior of the kernel's settings, and its gradient."""
        joint, additive, noise = np.exp(logs[-3:])
        apart = self._distances * np.exp(-2 * logs[:-3])
        (together, together_slope), (each, each_slope) = _matern(apart.sum(1)), _matern(apart)
        each, covariance = each.mean(1), np.eye(len(self._targets)) * (joint + additive + noise)
        covariance[self._pairs[::-1]] = joint * together + additive * each
        inverse, half_log_determinant = _inverse(covariance)
        alpha = inverse @ self._targets
        pull = inverse - np.outer(alpha, alpha)
        paired, own = pull[self._pairs], pull.trace() / 2
        slopes = joint * together_slope[:, None] + additive / apart.shape[1] * each_slope
        by_size = [joint * (paired @ together + own), additive * (paired @ each + own), noise * own]
        deviations = (logs - self._prior_mean) / self._prior_deviation
        cost = alpha @ self._targets / 2 + half_log_determinant + deviations @ deviations / 2
        return float(cost), np.append(-2 * paired @ (slopes * apart), by_size) + deviations / self._prior_deviation

    def _condition(self, scaled: Array, targets: Array) -> None:
        self._scaled, self._targets = scaled, targets
        covariance = self._covariance(scaled)
        self._inverse = _inverse(covariance + self._noise * np.eye(len(targets)))[0]
        self._alpha = self._inverse @ targets
        # The best fitted value, not the best seen: that may be luck.
        self._best = float((covariance @ self._alpha).min())

    def _covariance(self, scaled: Array) -> Array:
        """With the known points. An axis at a time, which keeps many candidates within the processor's cache."""
        total, added = np.zeros((2, len(scaled), len(self._scaled)))
        for columns in self._membership.T > 0:
            new, known = scaled[:, columns], self._scaled[:, columns]
            apart = np.abs((new**2).sum(1)[:, None] + (known**2).sum(1) - 2 * new @ known.T)
            total += apart
            added += _matern(apart)[0]
        return self._joint * _matern(total)[0] + self._additive / self._membership.shape[1] * added  # type: ignore[no-any-return]

    def mean(self, points: Array) -> Array:
        return self._covariance(points / self.lengths) @ self._alpha

    def believe(self, points: Array) -> None:
        """Takes running trials to turn out as predicted, but no better than the best, so that none is repeated."""
        guesses = np.maximum(self.mean(points), self._best)
        self._condition(np.vstack([self._scaled, points / self.lengths]), np.append(self._targets, guesses))

    def _outlook(self, covariance: Array, solved: Array) -> Outlook:
        variance = self._joint + self._additive - (solved * covariance).sum(1)
        return covariance @ self._alpha, np.sqrt(np.maximum(variance, 1e-10))

    def outlook(self, points: Array) -> Outlook:
        covariance = self._covariance(points / self.lengths)
        return self._outlook(covariance, covariance @ self._inverse)

    def _improvement(self, mean: Array, deviation: Array) -> tuple[Array, Array, Array]:
        """The logarithm of the expected improvement, and its derivatives by the mean and by the deviation."""
        z = np.clip((self._best - self.margin - mean) / deviation, -1e3, 20)
        # In terms of cdf / pdf, which stays finite far into the tail.
        ratio = math.sqrt(math.pi / 2) * special.erfcx(-z / math.sqrt(2))
        improvement = deviation * np.maximum(1 + z * ratio, 1e-12)
        return np.log(improvement) - (z * z + math.log(2 * math.pi)) / 2, -ratio / improvement, 1 / improvement

    def promise(self, outlook: Outlook) -> Array:
        return self._improvement(*outlook)[0]

    def promise_with_gradient(self, points: Array) -> tuple[Array, Array]:
        """For a few points."""
        differences = (points / self.lengths)[:, None, :] - self._scaled
        apart = differences**2 @ self._membership
        (together, together_slope), (each, each_slope) = _matern(apart.sum(2)), _matern(apart)
        covariance = self._joint * together + self._additive * each.mean(2)
        mean, deviation = self._outlook(covariance, solved := covariance @ self._inverse)
        value, by_mean, by_deviation = self._improvement(mean, deviation)
        derivative = by_mean[:, None] * self._alpha - solved * (by_deviation / deviation)[:, None]
        slopes = self._joint * together_slope[:, :, None] + self._additive / apart.shape[2] * each_slope
        return value, 2 * (derivative[:, :, None] * slopes[:, :, self._groups] * differences).sum(1) / self.lengths
