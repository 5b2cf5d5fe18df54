"""The acquisition function, in logarithms (Ament and others, 2023): expected improvement."""

import math

import numpy as np
from scipy import special

from labtrials.search.encoding import Array
from labtrials.search.gp.model import Model, Prediction

_LOG_ROOT_2_PI = math.log(2 * math.pi) / 2


def _cdf_over_pdf(z: Array) -> Array:
    """The ratio stays finite far into the normal distribution's lower tail, where both of its terms vanish."""
    return math.sqrt(math.pi / 2) * special.erfcx(-z / math.sqrt(2))  # type: ignore[no-any-return]


def _improvement_and_slopes(goal: float | Array, prediction: Prediction) -> tuple[Array, Array, Array]:
    """Returns the log expected improvement, and its derivatives by the prediction's mean and by its deviation."""
    z = np.clip((goal - prediction.mean) / prediction.deviation, -1e3, 20)
    ratio = _cdf_over_pdf(z)
    improvement = prediction.deviation * np.maximum(1 + z * ratio, 1e-12)
    return np.log(improvement) - z * z / 2 - _LOG_ROOT_2_PI, -ratio / improvement, 1 / improvement


def log_expected_improvement(goal: float | Array, prediction: Prediction) -> Array:
    return _improvement_and_slopes(goal, prediction)[0]


def total_log_expected_improvement(goal: float, losses: Model, points: Array) -> tuple[float, Array]:
    """Returns the sum over a few points, and its derivatives by their features."""
    prediction, slopes = losses.predict_with_slopes(points)
    value, by_mean, by_deviation = _improvement_and_slopes(goal, prediction)
    return float(value.sum()), by_mean[:, None] * slopes.mean + by_deviation[:, None] * slopes.deviation
