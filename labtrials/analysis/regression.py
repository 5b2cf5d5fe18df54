"""Bayesian linear regression that learns how large each group of its weights is (automatic relevance determination).

It needs only NumPy. Advice is worked out in the kernel whenever a sweep ends, and SciPy takes too long to import.
"""

import numpy as np
from numpy.typing import NDArray

from labtrials.search.encoding import Array

_ROUNDS = 5
"""The updates stop short of convergence, at which a few dozen rows would be overfitted."""
_FIRST_NOISE, _LEAST_NOISE = 0.2, 1e-5
_DOUBT, _SMALL_VARIANCE = 0.1, 1e-3
"""Each group counts this much of an extra weight, of this share of its first variance, so that none is ruled out."""


class Regression:
    """Fits targets of about unit spread. `groups` has each column's group, and `variances` a first guess for each."""

    def __init__(self, design: Array, targets: Array, groups: NDArray[np.intp], variances: Array) -> None:
        self._design, self._targets = design, targets
        doubt = _DOUBT * _SMALL_VARIANCE * variances
        noise = _FIRST_NOISE
        # These are MacKay's (1992) updates, which maximise the marginal likelihood without an optimiser.
        for _ in range(_ROUNDS):
            self._solve(variances[groups], noise)
            variances = (np.bincount(groups, self.weights**2) + doubt) / (
                np.bincount(groups, self._determined) + _DOUBT
            )
            spare_rows = max(len(targets) - self._determined.sum(), 1e-3)
            noise = max(float(self.residuals @ self.residuals) / spare_rows, _LEAST_NOISE)

    def error(self, targets: Array) -> float:
        """Returns the leave-one-out error that it would have on these targets, with the variances as they are."""
        leverages = np.einsum("ij,ji->i", self._design, self._to_weights)
        left_out = (targets - self._design @ (self._to_weights @ targets)) / np.maximum(1 - leverages, 1e-9)
        return float(np.sqrt(np.mean(left_out**2)))

    def _solve(self, variances: Array, noise: float) -> None:
        design = self._design
        rows, columns = design.shape
        # The two forms are equal, and each inverts the smaller matrix.
        if columns < rows:
            self._to_weights = np.linalg.inv(design.T @ design + np.diag(noise / variances)) @ design.T
        else:
            scaled = design * variances
            self._to_weights = scaled.T @ np.linalg.inv(scaled @ design.T + noise * np.eye(rows))
        self._variances, self.noise = variances, noise
        self.weights: Array = self._to_weights @ self._targets
        self.residuals: Array = self._targets - design @ self.weights
        # For each weight, this goes from 0 if the prior decides it, to 1 if the targets do.
        self._determined = np.einsum("ij,ji->i", self._to_weights, design).clip(0, 1)

    def predict(self, design: Array) -> tuple[Array, Array]:
        """Returns the posterior mean and deviation of each row's product with the weights."""
        undetermined = design - design @ self._to_weights @ self._design
        variance = (undetermined * self._variances * design).sum(1)
        return design @ self.weights, np.sqrt(np.maximum(variance, 0))
