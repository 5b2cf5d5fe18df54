"""Search by expected improvement under a Gaussian process."""

import random
from collections.abc import Sequence

import numpy as np
import threadpoolctl
from scipy import optimize, special

from labtrials.base.space import Point, Space
from labtrials.services.search.encoding import Array, Encoding
from labtrials.services.search.evidence import Evidence, Observation, Searcher
from labtrials.services.search.gp_model import Model

_START_POINTS = 8
_HISTORY = 130
_RANDOM_CANDIDATES = 600
_LOCAL_CANDIDATES = 400
_REFINED = 6
_WARP = (1, 0.5)
_MEAN = 0.0


def _ranks(values: Array) -> Array:
    """From 0 to 1, equal for ties."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(values))


def _targets(finished: Sequence[Observation]) -> Array:
    """Losses on a scale that a few wild ones cannot dominate. A trial without one is worse than all with one."""
    known = np.array([each.loss is not None for each in finished])
    losses = np.array([each.loss for each in finished if each.loss is not None])
    if _WARP == "rank":
        warped = special.ndtri(_ranks(losses))
    elif _WARP == "plain":
        warped = losses
    elif _WARP[0] == "clip":
        low, mid = losses.min(), np.quantile(losses, _WARP[1])
        spread = mid - low or np.ptp(losses) or 1
        z = (losses - low) / spread
        warped = np.where(z < 1, z, 1 + _WARP[2] * np.log1p(np.maximum(z - 1, 0) / _WARP[2]))
    else:
        spread = np.quantile(losses, _WARP[1]) - losses.min() or np.ptp(losses) or 1
        warped = np.log1p((losses - losses.min()) / spread * _WARP[0])
    targets = np.full(len(finished), warped.max() + (warped.std() or 1) / 2)
    targets[known] = warped
    return (targets - targets.mean()) / (targets.std() or 1) - _MEAN


class GpSearcher(Searcher):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._encoding = Encoding(space)
        self._pools = threadpoolctl.ThreadpoolController()
        rng, axes = np.random.default_rng(seed), len(self._encoding.names)
        # A Latin hypercube, so that each axis is covered from end to end.
        strata = rng.permuted(np.tile(np.arange(_START_POINTS), (axes, 1)), axis=1).T
        self._starts = (strata + rng.random(strata.shape)) / _START_POINTS

    def suggest(self, evidence: Evidence, rng: random.Random) -> Point | None:
        encoding, generator = self._encoding, np.random.default_rng(rng.getrandbits(64))
        if not encoding.names:
            return None
        history = [each for each in evidence.digest(_HISTORY) if encoding.can_encode(each.point)]
        finished = [each for each in history if each.outcome != "running"]
        if len(history) < _START_POINTS:
            return encoding.point_of(self._starts[len(history)])
        if len({each.loss for each in finished}) < 2:
            return self._far_from(history, generator)
        # At these sizes, BLAS's threads cost more than they save, and take cores from the trials.
        with self._pools.limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            draws, targets = encoding.draws_of([each.point for each in finished]), _targets(finished)
            model = Model(encoding.features(draws), targets, encoding.groups)
            if running := [each.point for each in history if each.outcome == "running"]:
                model.believe(encoding.features(encoding.draws_of(running)))
            ranked = self._rank(model, draws[np.argsort(targets)[:3]], generator)
        points = map(encoding.point_of, ranked[:200])
        return next((point for point in points if not evidence.is_taken(point)), None)

    def _far_from(self, history: Sequence[Observation], generator: np.random.Generator) -> Point:
        encoding = self._encoding
        candidates = generator.random((20, len(encoding.names)))
        seen = encoding.features(encoding.draws_of([each.point for each in history]))
        distances = ((encoding.features(candidates)[:, None] - seen) ** 2).sum(2).min(1)
        return encoding.point_of(candidates[distances.argmax()])

    def _near(self, centres: Array, count: int, generator: np.random.Generator) -> Array:
        draws = centres[generator.integers(len(centres), size=count)]
        moved = draws + generator.normal(size=draws.shape) * generator.choice([0.03, 0.1, 0.3], (count, 1))
        redrawn = generator.random(draws.shape) < min(0.3, 1 / draws.shape[1])
        return np.where(redrawn, generator.random(draws.shape), np.where(self._encoding.ordered, moved, draws)).clip(
            0, 1
        )

    def _rank(self, model: Model, best: Array, generator: np.random.Generator) -> Array:
        """Candidate draws, the most promising first."""
        features = self._encoding.features
        far = generator.random((_RANDOM_CANDIDATES, best.shape[1]))
        near = self._near(best, _LOCAL_CANDIDATES, generator)
        far, near = (each[np.argsort(-model.promise(features(each)))[:100]] for each in (far, near))
        climbed = self._climb(model, np.vstack([far[: _REFINED // 2], near[: _REFINED // 2]]))
        draws = np.vstack([climbed, self._near(climbed, 100, generator), far, near])
        return draws[np.argsort(-model.promise(features(draws)))]

    def _climb(self, model: Model, draws: Array) -> Array:
        """Follows the gradient from all the draws at once, along the axes where there is one."""
        encoding = self._encoding
        rows, axes = np.nonzero(encoding.active(draws) & encoding.smooth)
        if not len(rows):
            return draws
        columns, features = encoding.columns[axes], encoding.features(draws)
        lengths = model.lengths[columns]

        def cost(scaled: Array) -> tuple[float, Array]:
            features[rows, columns] = scaled * lengths
            value, gradient = model.promise_with_gradient(features)
            return -float(value.sum()), -gradient[rows, columns] * lengths

        start, bounds = draws[rows, axes] / lengths, optimize.Bounds(0, 1 / lengths)
        found = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 30})
        climbed = draws.copy()
        climbed[rows, axes] = np.nan_to_num(found.x * lengths).clip(0, 1)
        return climbed
