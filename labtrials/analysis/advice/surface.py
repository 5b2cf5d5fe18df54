"""A response surface: each parameter's own smooth effect on the loss, by least squares, with standard errors.

What it cannot explain counts as noise, which makes its findings cautious.
"""

import math
from collections.abc import Sequence

import numpy as np

from labtrials.core.dimensions import Choice
from labtrials.core.space import Point, Space
from labtrials.search.encoding import Array, Encoding

_SPARE_TRIALS = 5
_RIDGE = 1e-4
_MOST_OPTIONS = 12
_NEARBY = 0.35


def _warps(losses: Array) -> list[Array]:
    """As they are, and ever more like their logarithms. A few wild ones must not be all there is to explain."""
    excess = losses / (np.abs(losses).max() or 1)
    excess -= excess.min()
    excess /= np.quantile(excess, 0.75) or excess.max() or 1
    return [excess, *(np.log1p(excess * strength) for strength in (0.3, 1, 4, 20))]


class Surface:
    """`ran` has each trial's point and loss, the best first."""

    def __init__(self, space: Space, ran: Sequence[tuple[Point, float]]) -> None:
        encoding = Encoding(space)
        self.names, self._space = encoding.names, space
        self._ordered = dict(zip(self.names, encoding.ordered, strict=True))
        points = [point for point, _ in ran]
        self._places = dict(zip(self.names, encoding.features(encoding.draws_of(points)).T, strict=True))
        self._active = {name: np.array([name in point for point in points]) for name in self.names}
        self._seen = {name: np.unique(self._places[name][self._active[name]]) for name in self.names}
        self.fits, least = False, math.inf
        for degree in (2, 3):
            terms = {
                name: self._terms(name, self._places[name], degree) * self._active[name][:, None] for name in self.names
            }
            sometimes = [each[:, None] for each in self._active.values() if not each.all()]
            design = np.hstack([*terms.values(), np.ones((len(ran), 1)), *sometimes])
            if (spare := len(ran) - design.shape[1]) < _SPARE_TRIALS:
                continue
            inverse = np.linalg.inv(design.T @ design + _RIDGE * np.eye(design.shape[1]))
            for targets in _warps(np.array([loss for _, loss in ran])):
                weights = inverse @ design.T @ targets
                noise = float(((targets - design @ weights) ** 2).sum()) / spare
                if np.ptp(targets) and (misfit := noise / targets.var() * (1 + design.shape[1] / len(ran))) < least:
                    edges = np.cumsum([0, *(each.shape[1] for each in terms.values())])
                    self._columns = dict(zip(self.names, map(slice, edges, edges[1:]), strict=True))
                    self._degree, self._weights, self._covariance = degree, weights, inverse * noise
                    self._spread = float(np.ptp(np.quantile(targets, [0, 0.9]))) or float(np.ptp(targets))
                    self._design, self._rest = design, targets - design @ weights
                    self._noise, self.fits, least = math.sqrt(noise), True, misfit

    def _terms(self, name: str, places: Array, degree: int) -> Array:
        seen = self._seen[name]
        powers = np.arange(1, min(degree, len(seen) - 1) + 1)
        terms = (2 * places[:, None] - 1) ** powers if self._ordered[name] else places[:, None] == seen[1:_MOST_OPTIONS]
        return np.asarray(terms, float)

    def _difference(self, name: str, one: float, other: float) -> tuple[float, float]:
        """In the loss, from one place to the other, and its standard error."""
        step, columns = np.diff(self._terms(name, np.array([one, other]), self._degree), axis=0)[0], self._columns[name]
        return float(step @ self._weights[columns]), math.sqrt(max(step @ self._covariance[columns, columns] @ step, 0))

    def place_of_the_best(self, name: str) -> float | None:
        """From 0 to 1, along an axis that has an order."""
        if not self._ordered[name] or not self._active[name][0]:
            return None
        dimension, place = self._space.axes[name].dimension, float(self._places[name][0])
        if isinstance(dimension, Choice):
            low, high = 0.5 / dimension.size, 1 - 0.5 / dimension.size
        else:
            low, high = (dimension.to_unit(dimension.from_unit(end)) for end in (0, 1))
        return (place - low) / (high - low)

    def outward_gain(self, name: str, upper: bool) -> float:
        """Over the last stretch before that end, in standard errors. One too small to matter counts as none."""
        end = float(self._seen[name][-1 if upper else 0])
        change, error = self._difference(name, end + (-0.1 if upper else 0.1), end)
        return self._gain_nearby(name, end) if -change > max(error, self._spread / 250) else 0.0

    def _gain_nearby(self, name: str, end: float) -> float:
        """By the trials near that end alone, since a polynomial cannot follow a score that levels off."""
        active, columns = self._active[name], self._columns[name]
        distances = np.abs(self._places[name][active] - end)
        own = (self._rest + self._design[:, columns] @ self._weights[columns])[active]
        near = distances <= max(_NEARBY, distances[distances > _NEARBY / 4].min(initial=1))
        centred = distances[near] - distances[near].mean()
        return float(centred @ own[near] / (max(self._noise, self._spread / 250) * np.linalg.norm(centred) or 1))

    def largest_share(self, name: str) -> float:
        """An upper bound on what it does to the loss, as a share of how much that varies."""
        seen, dimension = self._seen[name], self._space.axes[name].dimension
        is_covered = (
            np.ptp(seen) > 0.45 if self._ordered[name] and len(seen) else _MOST_OPTIONS >= len(seen) == dimension.size
        )
        if not is_covered or name in self._space.parents:
            return 1.0
        places = np.linspace(seen[0], seen[-1], min(len(seen), 5)) if self._ordered[name] else seen
        pairs = (self._difference(name, one, other) for one in places for other in places if one < other)
        # What is unexplained may be its doing too, together with another.
        return max(self._noise, *(abs(change) + error for change, error in pairs)) / self._spread
