"""The chance that a setting keeps under a ceiling, and that it does not fail. This runs in the model process."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from labtrials.core.space import Point, Space
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.gp.evidence import Limit
from labtrials.search.gp.model import Model, Scale, likeliest_scale
from labtrials.search.history import ConstraintValue, Forecast

_MARGIN = 0.05
"""Below a fatal ceiling, since the same setting does not always need the same."""
_FEWEST_READINGS = 2
_FEWEST_FLUKES, _FLUKE = 4, -0.3
_UNKNOWN_EXCESS = 0.3  # in standard deviations: where a censored reading is put while the kernel is fitted
_LOW, _HIGH = -1.0, 2.0  # in standard deviations of a forecast


class _Readings:
    """A model of readings, of which some are only lower bounds, on the scale that suits them."""

    def __init__(self, points: Array, ordered: Mask, values: Array, censored: Mask, scales: Sequence[Scale]) -> None:
        exact = ~censored if (~censored).sum() > _FEWEST_READINGS else np.ones(len(values), bool)
        self.scale = likeliest_scale(points[exact], ordered, values[exact], scales)
        scaled = self.scale(values)
        self.centre, self.spread = float(scaled.mean()), float(scaled.std() or abs(scaled.mean()) / 100 or 1)
        targets = (scaled - self.centre) / self.spread
        self._model = Model(points, targets + _UNKNOWN_EXCESS * censored, ordered, 10, noise=censored / 2)
        self._model.censor(censored.astype(float), targets)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean and deviation of a reading, on the scale."""
        mean, deviation = self._model.predict(points)
        return self.centre + self.spread * mean, self.spread * np.sqrt(deviation**2 + self._model.kernel.noise)


class Under:
    def __init__(self, points: Array, ordered: Mask, limit: Limit) -> None:
        known, most = np.isfinite(limit.values), limit.ceiling.most * (1 - _MARGIN * limit.ceiling.is_fatal)
        values = limit.values[known].clip(-1e150, 1e150)
        width = 3 * float(np.median(np.abs(values - most))) or float(np.abs(values - most).max()) or 1.0
        scales: list[Scale] = [np.log] * bool(most > 0 and values.min() > 0)
        scales.append(lambda each: np.arcsinh((each - most) / width))
        self._readings = _Readings(points[known], ordered, values, limit.censored[known], scales)
        self._most, self.is_fatal = self._readings.scale(np.array(most)), limit.ceiling.is_fatal

    def log_chance(self, points: Array) -> Array:
        mean, deviation = self._readings.predict(points)
        return special.log_ndtr((self._most - mean) / deviation)  # type: ignore[no-any-return]


class Success:
    def __init__(self, points: Array, ordered: Mask, failed: Mask, is_fatal: bool = False) -> None:
        self._model = Model(points, 2.0 * failed - 1, ordered, steps=5)
        self.foretold = self._model.left_out()[failed]
        """For each failure, what the other trials say of it: from -1 for a fluke to 1."""
        self.lie_together = bool(self.foretold.mean() >= _FLUKE)
        self.are_flukes = len(self.foretold) >= _FEWEST_FLUKES and not self.lie_together
        """Then no setting is safer than another."""
        self.is_fatal = is_fatal
        self._model.censor(2.0 * failed - 1, np.zeros(len(failed)))

    def log_chance(self, points: Array) -> Array:
        mean, deviation = self._model.predict(points)
        return special.log_ndtr(-mean / np.sqrt(deviation**2 + self._model.kernel.noise))  # type: ignore[no-any-return]


def models_of(points: Array, ordered: Mask, limits: Sequence[Limit]) -> list[Under]:
    return [Under(points, ordered, each) for each in limits if np.isfinite(each.values).sum() >= _FEWEST_READINGS]


def forecast(space: Space, known: Sequence[tuple[Point, ConstraintValue]], point: Point) -> Forecast:
    encoding, (values, censored) = (
        Encoding(space),
        np.array([value for _, value in known], float).T,
    )
    rows = encoding.features(encoding.draws_of([point, *(each for each, _ in known)]))
    with np.errstate(all="ignore"):
        scale: Scale = np.log if values.min() > 0 else np.positive
        mean, deviation = _Readings(rows[1:], encoding.ordered, values, censored > 0, [scale]).predict(rows[:1])
        found = mean + deviation * np.array([_LOW, 0, _HIGH])
        return Forecast(*map(float, np.exp(found) if scale is np.log else found))
