"""Search by expected improvement under a Gaussian process.

Left alone, that spends most of a sweep polishing the first good region that it finds. So every other ask takes the
broad view, and looks for a clearly better region once little is to be gained, unless the model sees no hope of one.
The asks between look closely at the best scores.
"""

import math
import random
from collections.abc import Sequence

import numpy as np
import threadpoolctl
from scipy import optimize

from labtrials.core.space import Point, Space
from labtrials.search.acquisition import log_chance_of_success, log_expected_improvement, total_log_expected_improvement
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.gp_model import Model
from labtrials.search.history import History, Observation, Searcher

_START_POINTS = 5
_HISTORY, _HISTORY_TIMES_AXES = 130, 2000  # These bound the time of an ask.
_FAR_CANDIDATES, _NEAR_CANDIDATES = 300, 150
_REFINED = 6
_CLOSE_LOOK_EVERY = 2
_LITTLE_TO_GAIN, _WORTH_LEAVING_FOR, _HOPELESS = 0.005, 0.3, 1e-7  # in standard deviations of the targets
_NEAR_DUPLICATE = 0.03
_BAD_TARGET = 1.0
_FLUKE_TO_FORETOLD = (-0.6, 0.4)  # on the failure model's scale, from -1 to 1


def _targets(losses: Sequence[float], closely: bool) -> Array:
    """Losses on a scale that a few wild ones cannot dominate."""
    excess = np.array(losses, float).clip(-1e150, 1e150)
    excess -= excess.min()
    # The first trials are spread over the space, and the later ones are mostly near the best.
    typical = np.median(excess) if closely else np.quantile(excess[:12], 0.7)
    excess = (excess / (typical or excess.max() or 1)).clip(0, 1e12)
    warped: Array = np.log1p(excess) if closely else np.minimum(excess, 1) + np.log(np.maximum(excess, 1))
    return (warped - float(warped.mean())) / float(warped.std() or 1)


def _first_draws(ordered: Mask, generator: np.random.Generator) -> Array:
    """One near the middle, where people put their best guess. Then a Latin hypercube that leans towards the ends."""
    axes, count = len(ordered), _START_POINTS - 1
    strata = generator.permuted(np.tile(np.arange(count), (axes, 1)), axis=1).T
    spread = (strata + generator.random(strata.shape)) / count
    middle = generator.random(axes)
    leaning = spread - np.sin(2 * np.pi * spread) / 10
    return np.where(ordered, [0.45 + middle / 10, *leaning], [middle, *spread])


class GpSearcher(Searcher):
    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._encoding = Encoding(space)
        self._pools = threadpoolctl.ThreadpoolController()
        self._starts = _first_draws(self._encoding.ordered, np.random.default_rng(seed))

    def suggest(self, evidence: History, rng: random.Random) -> Point | None:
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
        return encoding.point_of(candidates[encoding.distances(encoding.features(candidates), seen).min(1).argmax()])

    def _near(self, centres: Array, count: int, generator: np.random.Generator) -> Array:
        draws = centres[generator.integers(len(centres), size=count)]
        moved = draws + generator.normal(size=draws.shape) * generator.choice([0.03, 0.1, 0.3], (count, 1))
        redrawn = generator.random(draws.shape) < min(0.3, 1 / draws.shape[1])
        moved = np.where(self._encoding.ordered, moved.clip(0, 1), draws)
        return np.where(redrawn, generator.random(draws.shape), moved)

    def _rank(
        self, finished: Sequence[Observation], running: Array, closely: bool, generator: np.random.Generator
    ) -> Array:
        """Candidate draws, the most promising first."""
        encoding, features = self._encoding, self._encoding.features
        tried = encoding.draws_of([each.point for each in finished])
        failed = np.array([each.loss is None for each in finished])
        targets = _targets([each.loss for each in finished if each.loss is not None], closely)
        losses, failures = self._models(features(tried), failed, targets, running)
        far = generator.random((_FAR_CANDIDATES, tried.shape[1]))
        # The best is often at the end of some ranges, where a uniform draw never falls.
        far[::2] = np.where(encoding.ordered, (2 * far[::2] - 0.5).clip(0, 1), far[::2])
        near = self._near(tried[~failed][np.argsort(targets)[:3]], _NEAR_CANDIDATES, generator)
        outlooks = [losses.outlook(features(each)) for each in (far, near)]

        def best_hope(margin: float) -> float:
            return math.exp(max(log_expected_improvement(losses.least - margin, each).max() for each in outlooks))

        settled = not closely and best_hope(0) < _LITTLE_TO_GAIN and best_hope(_WORTH_LEAVING_FOR) > _HOPELESS
        goal = losses.least - _WORTH_LEAVING_FOR * settled
        far, near = (
            each[np.argsort(-log_expected_improvement(goal, its))[:40]]
            for each, its in zip((far, near), outlooks, strict=True)
        )
        climbed = self._climb(losses, goal, np.vstack([far[: _REFINED // 2], near[: _REFINED // 2]]))
        draws = np.vstack([climbed, self._near(climbed, 100, generator), far, near])
        rows = features(draws)
        shunned = (encoding.distances(rows, running) < _NEAR_DUPLICATE).any(1)
        # Only these few are worth asking the second model about: the first already shuns what is known to fail.
        promise = log_expected_improvement(goal, losses.outlook(rows)) + (
            log_chance_of_success(failures, rows) if failures else 0
        )
        return draws[np.lexsort([-promise, shunned])]

    def _models(self, seen: Array, failed: Mask, targets: Array, running: Array) -> tuple[Model, Model | None]:
        """Of the losses, and of the failures if there are any."""
        losses, failures = Model(seen[~failed], targets, self._encoding.ordered), None
        if failed.any():
            failures = Model(seen, 2.0 * failed - 1, self._encoding.ordered, steps=5)
            # A failure counts as a bad score as far as the other trials foretell it. A chance crash says nothing.
            blame = np.interp(failures.left_out()[failed], _FLUKE_TO_FORETOLD, (0, 1))
            guesses = losses.cautious_mean(seen[failed])
            losses.add(seen[failed], guesses + blame * np.maximum(_BAD_TARGET - guesses, 0))
        if len(running):
            losses.add(running, losses.cautious_mean(running))
        return losses, failures

    def _climb(self, losses: Model, goal: float, draws: Array) -> Array:
        """Follows the gradient from all the draws at once, along the axes where there is one."""
        encoding = self._encoding
        rows, axes = np.nonzero(encoding.active(draws) & encoding.smooth)
        if not len(rows):
            return draws
        features, lengths = encoding.features(draws), losses.kernel.lengths[axes]

        def cost(scaled: Array) -> tuple[float, Array]:
            features[rows, axes] = scaled * lengths
            total, slopes = total_log_expected_improvement(goal, losses, features)
            return -total, -slopes[rows, axes] * lengths

        start, bounds = draws[rows, axes] / lengths, optimize.Bounds(0, 1 / lengths)
        found = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 18})
        climbed = draws.copy()
        climbed[rows, axes] = np.nan_to_num(found.x * lengths).clip(0, 1)
        return climbed
