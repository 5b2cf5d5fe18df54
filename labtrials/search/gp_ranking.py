"""Ranking candidates by log expected improvement under a Gaussian process. This runs in the model process.

Left alone, that spends most of a sweep polishing the first good region that it finds. So every other ask takes the
broad view, and looks for a clearly better region once little is to be gained, unless the model sees no hope of one.
The asks between look closely at the best scores.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import optimize

from labtrials.search.acquisition import log_chance_of_success, log_expected_improvement, total_log_expected_improvement
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.gp_model import Model

_FAR_CANDIDATES, _NEAR_CANDIDATES = 300, 150
_REFINED = 6
_LITTLE_TO_GAIN, _WORTH_LEAVING_FOR, _HOPELESS = 0.005, 0.3, 1e-7  # in standard deviations of the targets
_NEAR_DUPLICATE = 0.03
_BAD_TARGET = 1.0
_FLUKE_TO_FORETOLD = (-0.6, 0.4)  # on the failure model's scale, from -1 to 1


def _targets(losses: Sequence[float], closely: bool) -> tuple[Array, Array]:
    """Losses on a scale that a few wild ones cannot dominate, and how steep that scale is at each."""
    excess = np.array(losses, float).clip(-1e150, 1e150)
    excess -= excess.min()
    # The first trials are spread over the space, and the later ones are mostly near the best.
    typical = float((np.median(excess) if closely else np.quantile(excess[:12], 0.7)) or excess.max() or 1)
    excess = (excess / typical).clip(0, 1e12)
    warped: Array = np.log1p(excess) if closely else np.minimum(excess, 1) + np.log(np.maximum(excess, 1))
    spread = float(warped.std() or 1)
    return (warped - float(warped.mean())) / spread, 1 / (
        1 + excess if closely else np.maximum(excess, 1)
    ) / typical / spread


def rank(
    encoding: Encoding,
    tried: Array,
    losses: Sequence[float | None],
    errors: Array,
    running: Array,
    closely: bool,
    seed: int,
) -> Array:
    """Candidate draws, the most promising first. A loss of None is a failure, and `errors` are 0 if not measured."""
    with np.errstate(all="ignore"):
        ranking = _Ranking(encoding, np.random.default_rng(seed))
        return ranking.rank(tried, losses, errors, encoding.features(running), closely)


class _Ranking:
    def __init__(self, encoding: Encoding, generator: np.random.Generator) -> None:
        self._encoding, self._generator = encoding, generator

    def _near(self, centres: Array, count: int) -> Array:
        generator = self._generator
        draws = centres[generator.integers(len(centres), size=count)]
        moved = draws + generator.normal(size=draws.shape) * generator.choice([0.03, 0.1, 0.3], (count, 1))
        redrawn = generator.random(draws.shape) < min(0.3, 1 / draws.shape[1])
        moved = np.where(self._encoding.ordered, moved.clip(0, 1), draws)
        return np.where(redrawn, generator.random(draws.shape), moved)

    def rank(
        self, tried: Array, outcomes: Sequence[float | None], errors: Array, running: Array, closely: bool
    ) -> Array:
        encoding, features, generator = self._encoding, self._encoding.features, self._generator
        failed = np.array([each is None for each in outcomes])
        targets, slopes = _targets([each for each in outcomes if each is not None], closely)
        noise = np.nan_to_num(errors[~failed] * slopes).clip(0, 1) ** 2
        losses, failures = self._models(features(tried), failed, targets, noise, running)
        far = generator.random((_FAR_CANDIDATES, tried.shape[1]))
        # The best is often at the end of some ranges, where a uniform draw never falls.
        far[::2] = np.where(encoding.ordered, (2 * far[::2] - 0.5).clip(0, 1), far[::2])
        near = self._near(tried[~failed][np.argsort(targets)[:3]], _NEAR_CANDIDATES)
        predictions = [losses.predict(features(each)) for each in (far, near)]

        def best_hope(margin: float) -> float:
            return math.exp(max(log_expected_improvement(losses.least - margin, each).max() for each in predictions))

        settled = not closely and best_hope(0) < _LITTLE_TO_GAIN and best_hope(_WORTH_LEAVING_FOR) > _HOPELESS
        goal = losses.least - _WORTH_LEAVING_FOR * settled
        far, near = (
            each[np.argsort(-log_expected_improvement(goal, its))[:40]]
            for each, its in zip((far, near), predictions, strict=True)
        )
        climbed = self._climb(losses, goal, np.vstack([far[: _REFINED // 2], near[: _REFINED // 2]]))
        draws = np.vstack([climbed, self._near(climbed, 100), far, near])
        rows = features(draws)
        shunned = (encoding.distances(rows, running) < _NEAR_DUPLICATE).any(1)
        # Only these few are worth asking the second model about: the first already shuns what is known to fail.
        promise = log_expected_improvement(goal, losses.predict(rows)) + (
            log_chance_of_success(failures, rows) if failures else 0
        )
        return draws[np.lexsort([-promise, shunned])]

    def _models(
        self, seen: Array, failed: Mask, targets: Array, noise: Array, running: Array
    ) -> tuple[Model, Model | None]:
        """Of the losses, and of the failures if there are any."""
        losses, failures = Model(seen[~failed], targets, self._encoding.ordered, noise=noise), None
        if failed.any():
            failures = Model(seen, 2.0 * failed - 1, self._encoding.ordered, steps=5)
            # A failure counts as a bad score as far as the other trials foretell it. A chance crash says nothing.
            blame = np.interp(failures.left_out()[failed], _FLUKE_TO_FORETOLD, (0, 1))
            guesses = losses.cautious_mean(seen[failed])
            losses.add(seen[failed], guesses + blame * np.maximum(_BAD_TARGET - guesses, 0))
        if len(running):  # The kriging believer of Ginsbourger, Le Riche and Carraro.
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
