"""The chance that a setting stays within a bound and does not fail, and its time. This runs in the model process."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from labtrials.core.space import Point, Space
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.gp.evidence import Constraint, Costs
from labtrials.search.gp.model import Model, Transform, likeliest_scale
from labtrials.search.history import ConstraintValue, Forecast

_MARGIN = 0.05
"""The search keeps this share below a fatal bound, since the same setting does not always need the same."""
_FEWEST_VALUES = 2
_FEWEST_FLUKES, _FLUKE = 4, -0.3
_UNKNOWN_EXCESS = 0.3
"""While the kernel is fitted, a censored value is taken to be this many standard deviations higher."""
_FORECAST_DEVIATIONS = np.array([-1.0, 0.0, 2.0])  # low, likely and high
_OVERHEAD = 0.05
"""The seconds of an ask and of a worker's start, which the quickest trial costs too."""
_LEAST_DOUBT_OF_TIME, _AMPLE = 0.2, 10


class _CensoredModel:
    """A model of values of which some are only lower bounds, on whichever of the scales suits them."""

    def __init__(
        self, points: Array, ordered: Mask, values: Array, censored: Mask, scales: Sequence[Transform]
    ) -> None:
        exact = ~censored if (~censored).sum() > _FEWEST_VALUES else np.ones(len(values), bool)
        self.scale = likeliest_scale(points[exact], ordered, values[exact], scales)
        scaled = self.scale(values)
        self._centre = float(scaled.mean())
        self._spread = float(scaled.std() or abs(scaled.mean()) / 100 or 1)
        targets = (scaled - self._centre) / self._spread
        guesses = np.where(censored, targets + _UNKNOWN_EXCESS, targets)
        self._model = Model(points, guesses, ordered, steps=10, noise=np.where(censored, 0.5, 0.0))
        self._model.censor(censored.astype(float), targets)

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Returns the mean and the deviation of a new value, on the scale."""
        mean, deviation = self._model.predict_with_noise(points)
        return self._centre + self._spread * mean, self._spread * deviation


class ConstraintModel:
    """The chance that a setting stays within a bound."""

    def __init__(self, points: Array, ordered: Mask, constraint: Constraint) -> None:
        self.is_fatal = constraint.bound.is_fatal
        most = constraint.bound.most * (1 - _MARGIN) if self.is_fatal else constraint.bound.most
        known = np.isfinite(constraint.values)
        values = constraint.values[known].clip(-1e150, 1e150)
        distances = np.abs(values - most)
        width = 3 * float(np.median(distances)) or float(distances.max()) or 1.0
        scales: list[Transform] = [np.log] if most > 0 and values.min() > 0 else []
        scales.append(lambda value: np.arcsinh((value - most) / width))
        self._model = _CensoredModel(points[known], ordered, values, constraint.censored[known], scales)
        self._most = self._model.scale(np.array(most))

    def log_chance(self, points: Array) -> Array:
        mean, deviation = self._model.predict(points)
        return special.log_ndtr((self._most - mean) / deviation)  # type: ignore[no-any-return]


class CostModel:
    """What a setting's time makes of its promise under a budget."""

    def __init__(self, points: Array, ordered: Mask, costs: Costs) -> None:
        self._costs, timed = costs, np.isfinite(costs.seconds)
        beyond_the_prior = (costs.seconds[timed] + _OVERHEAD) / np.exp(points[timed] @ costs.slopes)
        self._model = _CensoredModel(points[timed], ordered, beyond_the_prior, costs.censored[timed], [np.log])

    def log_worth(self, points: Array) -> Array:
        """Returns the log of the chance that it ends in time, over a power of its seconds."""
        seconds_left, thrift = self._costs.allowance
        mean, deviation = self._model.predict(points)
        log_seconds, deviation = mean + points @ self._costs.slopes, np.maximum(deviation, _LEAST_DOUBT_OF_TIME)
        ends_in_time = special.log_ndtr((np.log(max(seconds_left, 0) + _OVERHEAD) - log_seconds) / deviation)
        return ends_in_time - thrift * log_seconds  # type: ignore[no-any-return]


def cost_model(points: Array, ordered: Mask, costs: Costs | None) -> CostModel | None:
    """There is none while the budget is so ample that time plays no part."""
    if costs is None or np.isfinite(costs.seconds).sum() < _FEWEST_VALUES:
        return None
    is_ample = not costs.allowance.thrift and costs.allowance.seconds > _AMPLE * np.nanmax(costs.seconds)
    return None if is_ample else CostModel(points, ordered, costs)


class SuccessModel:
    """The chance that a setting does not fail, by a classifier whose latent value is above 0 for a failure."""

    def __init__(self, points: Array, ordered: Mask, failed: Mask, is_fatal: bool = False) -> None:
        self.is_fatal = is_fatal
        labels = np.where(failed, 1.0, -1.0)
        self._model = Model(points, labels, ordered, steps=5)
        self.foretold = self._model.leave_one_out()[failed]
        """What the other trials predict for each failure: from -1 for a fluke, to 1 for one that was to be expected."""
        self.failures_cluster = bool(self.foretold.mean() >= _FLUKE)
        self.failures_are_flukes = len(self.foretold) >= _FEWEST_FLUKES and not self.failures_cluster
        self._model.censor(labels, np.zeros(len(failed)))

    def log_chance(self, points: Array) -> Array:
        mean, deviation = self._model.predict_with_noise(points)
        return special.log_ndtr(-mean / deviation)  # type: ignore[no-any-return]


def constraint_models(points: Array, ordered: Mask, constraints: Sequence[Constraint]) -> list[ConstraintModel]:
    measured = [constraint for constraint in constraints if np.isfinite(constraint.values).sum() >= _FEWEST_VALUES]
    return [ConstraintModel(points, ordered, constraint) for constraint in measured]


def forecast(space: Space, known: Sequence[tuple[Point, ConstraintValue]], point: Point) -> Forecast:
    """Predicts a value, such as peak memory, at a point that has not run yet."""
    encoding = Encoding(space)
    values, censored = np.array([value for _, value in known], float).T
    seen = encoding.features(encoding.draws_of([known_point for known_point, _ in known]))
    is_positive = values.min() > 0
    with np.errstate(all="ignore"):
        scale: Transform = np.log if is_positive else np.positive
        model = _CensoredModel(seen, encoding.ordered, values, censored > 0, [scale])
        mean, deviation = model.predict(encoding.features(encoding.draws_of([point])))
        found = mean + deviation * _FORECAST_DEVIATIONS
        return Forecast(*map(float, np.exp(found) if is_positive else found))
