"""A Gaussian process with a Matérn 5/2 kernel and a length scale for each group of columns."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

Array = NDArray[np.float64]

_ROOT_5 = math.sqrt(5)
# Log-normal priors, as the mean and the deviation of the logarithm.
_LENGTH_PRIOR = (math.log(0.4), 1.0)
"""Its mean grows with the root of the number of groups, as the distances between points do."""
_SIGNAL_PRIOR = (0.0, 1.0)
_NOISE_PRIOR = (math.log(1e-3), 2.0)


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
    """Fitted to targets of about unit spread, of which lower is better."""

    def __init__(self, points: Array, targets: Array, groups: NDArray[np.int64]) -> None:
        count = int(groups.max()) + 1
        differences = (points[:, None, :] - points[None, :, :]).reshape(-1, len(groups)) ** 2
        self._distances = differences @ np.eye(count)[groups]
        self._targets = targets
        length = (_LENGTH_PRIOR[0] + math.log(count) / 2, _LENGTH_PRIOR[1])
        self._prior_mean, self._prior_deviation = np.array([*[length] * count, _SIGNAL_PRIOR, _NOISE_PRIOR]).T
        bounds = [(-4.0, 5.0)] * count + [(-3.0, 4.0), (-13.0, 1.0)]
        fit = optimize.minimize(
            self._cost, self._prior_mean, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25, "ftol": 1e-4}
        )
        self.lengths = np.exp(fit.x[:-2])[groups]
        self._signal, self._noise = np.exp(fit.x[-2:])
        self._condition(points / self.lengths, targets)

    def _cost(self, logs: Array) -> tuple[float, Array]:
        size, weights, (signal, noise) = len(self._targets), np.exp(-2 * logs[:-2]), np.exp(logs[-2:])
        shape, slope = _matern((self._distances @ weights).reshape(size, size))
        inverse, half_log_determinant = _inverse(signal * shape + noise * np.eye(size))
        alpha = inverse @ self._targets
        pull = (inverse - np.outer(alpha, alpha)) / 2
        by_length = -2 * signal * weights * ((pull * slope).ravel() @ self._distances)
        gradient = np.append(by_length, [signal * (pull * shape).sum(), noise * pull.trace()])
        deviations = (logs - self._prior_mean) / self._prior_deviation
        cost = alpha @ self._targets / 2 + half_log_determinant + deviations @ deviations / 2
        return float(cost), gradient + deviations / self._prior_deviation

    def _condition(self, scaled: Array, targets: Array) -> None:
        self._scaled, self._targets = scaled, targets
        covariance = self._covariance(scaled)[0]
        self._inverse = _inverse(covariance + self._noise * np.eye(len(targets)))[0]
        self._alpha = self._inverse @ targets
        # The best fitted value, not the best seen: that may be luck.
        self._best = float((covariance @ self._alpha).min())

    def _covariance(self, scaled: Array) -> tuple[Array, Array]:
        squared = (scaled**2).sum(1)[:, None] + (self._scaled**2).sum(1) - 2 * scaled @ self._scaled.T
        shape, slope = _matern(np.maximum(squared, 0))
        return self._signal * shape, self._signal * slope

    def mean(self, points: Array) -> Array:
        return self._covariance(points / self.lengths)[0] @ self._alpha

    def believe(self, points: Array) -> None:
        """Takes running trials to turn out as predicted, and no better than the best: nothing is left to learn there."""
        guesses = np.maximum(self.mean(points), self._best)
        self._condition(np.vstack([self._scaled, points / self.lengths]), np.append(self._targets, guesses))

    def promise(self, points: Array, with_gradient: bool = False) -> tuple[Array, Array]:
        """The logarithm of the expected improvement, and its gradient if asked for."""
        scaled = points / self.lengths
        covariance, slope = self._covariance(scaled)
        solved = covariance @ self._inverse
        deviation = np.sqrt(np.maximum(self._signal - (solved * covariance).sum(1), 1e-10))
        z = np.clip((self._best - covariance @ self._alpha) / deviation, -1e3, 20)
        # In terms of cdf / pdf, which stays finite far into the tail.
        ratio = math.sqrt(math.pi / 2) * special.erfcx(-z / math.sqrt(2))
        factor = np.maximum(1 + z * ratio, 1e-12)
        value = np.log(deviation * factor) - z * z / 2
        if not with_gradient:
            return value, value
        by_mean, by_deviation = -ratio / factor / deviation, 1 / factor / deviation
        weights = 2 * slope * (by_mean[:, None] * self._alpha - (by_deviation / deviation)[:, None] * solved)
        return value, (weights.sum(1)[:, None] * scaled - weights @ self._scaled) / self.lengths
