"""Search by expected improvement under a Gaussian process.

Left alone, that spends most of a sweep polishing the first good region that it finds. So two asks in three take
the broad view, and leave a region once little is to be gained there, unless the model sees no hope elsewhere. The
third looks closely at the best scores.
"""

import math
import random
from collections.abc import Sequence

import numpy as np
import threadpoolctl
from scipy import optimize

from labtrials.base.space import Point, Space
from labtrials.services.search.encoding import Array, Encoding
from labtrials.services.search.evidence import Evidence, Observation, Searcher
from labtrials.services.search.gp_model import Model

_START_POINTS = 5
_HISTORY, _HISTORY_TIMES_AXES = 130, 2000  # These bound the time of an ask.
_RANDOM_CANDIDATES = 600
_LOCAL_CANDIDATES = 400
_REFINED = 6
_CLOSE_LOOK_EVERY = 3
_LITTLE_TO_GAIN, _WORTH_LEAVING_FOR, _HOPELESS = 0.02, 0.3, 1e-7  # in standard deviations of the targets
_REGION_RADIUS, _CROWD = 0.26, 3  # The radius grows with the root of the number of axes.
_NEAR_DUPLICATE = 0.03
_CLOSE_WARP = 0.4


def _targets(finished: Sequence[Observation], closely: bool) -> Array:
    """Losses on a scale that a few wild ones cannot dominate. A trial without one is worse than all with one."""
    known = np.array([each.loss is not None for each in finished])
    excess = np.array([each.loss for each in finished if each.loss is not None]).clip(-1e150, 1e150)
    excess -= excess.min()
    # The first trials are spread over the space, and the later ones are mostly near the best.
    typical = np.median(excess) if closely else np.quantile(excess[:12], 0.6)
    excess = (excess / (typical or excess.max() or 1)).clip(0, 1e12)
    warped = np.log1p(excess * _CLOSE_WARP) if closely else np.minimum(excess, 1) + np.log(np.maximum(excess, 1))
    targets: Array = np.full(len(finished), warped.max() + (warped.std() or 1) / 2)
    targets[known] = warped
    return (targets - float(targets.mean())) / float(targets.std() or 1)


def _distances(rows: Array, others: Array) -> Array:
    squares: Array = (rows**2).sum(1)[:, None] + (others**2).sum(1) - 2 * rows @ others.T
    return np.sqrt(np.abs(squares))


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
        most = max(50, min(_HISTORY, _HISTORY_TIMES_AXES // len(encoding.names)))
        history = [each for each in evidence.digest(most) if encoding.can_encode(each.point)]
        finished = [each for each in history if each.outcome != "running"]
        if len(history) < _START_POINTS:
            return encoding.point_of(self._starts[len(history)])
        if len({each.loss for each in finished}) < 2:
            return self._far_from(history, generator)
        # At these sizes, BLAS's threads cost more than they save, and take cores from the trials.
        with self._pools.limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            closely = len(evidence.observations) % _CLOSE_LOOK_EVERY == 0
            running = [each.point for each in history if each.outcome == "running"]
            ranked = self._rank(finished, encoding.features(encoding.draws_of(running)), closely, generator)
        points = map(encoding.point_of, ranked[:200])
        return next((point for point in points if not evidence.is_taken(point)), None)

    def _far_from(self, history: Sequence[Observation], generator: np.random.Generator) -> Point:
        encoding = self._encoding
        candidates = generator.random((20, len(encoding.names)))
        seen = encoding.features(encoding.draws_of([each.point for each in history]))
        return encoding.point_of(candidates[_distances(encoding.features(candidates), seen).min(1).argmax()])

    def _near(self, centres: Array, count: int, generator: np.random.Generator) -> Array:
        draws = centres[generator.integers(len(centres), size=count)]
        moved = draws + generator.normal(size=draws.shape) * generator.choice([0.03, 0.1, 0.3], (count, 1))
        redrawn = generator.random(draws.shape) < min(0.3, 1 / draws.shape[1])
        return np.where(redrawn, generator.random(draws.shape), np.where(self._encoding.ordered, moved, draws)).clip(
            0, 1
        )

    def _rank(
        self, finished: Sequence[Observation], running: Array, closely: bool, generator: np.random.Generator
    ) -> Array:
        """Candidate draws, the most promising first."""
        features, targets = self._encoding.features, _targets(finished, closely)
        tried = self._encoding.draws_of([each.point for each in finished])
        model = Model(seen := features(tried), targets, self._encoding.groups)
        if len(running):
            model.believe(running)
        far = generator.random((_RANDOM_CANDIDATES, tried.shape[1]))
        near = self._near(tried[np.argsort(targets)[:3]], _LOCAL_CANDIDATES, generator)
        outlooks = [model.outlook(features(each)) for each in (far, near)]

        def best_hope(margin: float) -> float:
            model.margin = margin
            return math.exp(max(model.promise(each).max() for each in outlooks))

        settled = not closely and best_hope(0) < _LITTLE_TO_GAIN and best_hope(_WORTH_LEAVING_FOR) > _HOPELESS
        model.margin = _WORTH_LEAVING_FOR * settled
        far, near = (
            each[np.argsort(-model.promise(its))[:100]] for each, its in zip((far, near), outlooks, strict=True)
        )
        climbed = self._climb(model, np.vstack([far[: _REFINED // 2], near[: _REFINED // 2]]))
        draws = np.vstack([climbed, self._near(climbed, 100, generator), far, near])
        rows = features(draws)
        shunned = (_distances(rows, running) < _NEAR_DUPLICATE).any(1)
        if settled:
            shunned |= (_distances(rows, seen) < _REGION_RADIUS * tried.shape[1] ** 0.5).sum(1) >= _CROWD
        return draws[np.lexsort([-model.promise(model.outlook(rows)), shunned])]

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
