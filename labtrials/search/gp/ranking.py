"""Ranking candidates by expected gain, times the chance of keeping the limits. This runs in the model process."""

import math

import numpy as np

from labtrials.search.encoding import Array, Encoding
from labtrials.search.gp import guidance, limits
from labtrials.search.gp.evidence import Evidence
from labtrials.search.gp.gains import Hypervolume, Improvement

_FAR_CANDIDATES, _NEAR_CANDIDATES, _SHORTLIST = 300, 150, 40
_REFINED = 6
_STEPS = (0.03, 0.1, 0.3)
_GENERATIONS, _CHILDREN = (1, 1, 0.5, 0.3, 0.1), 100
"""How large each one's steps are."""
_NEAR_DUPLICATE = 0.03
_CAUTIOUS_FOR = 4
"""Trials after a failure. Caution at all times would keep the search from good regions that it has not tried."""
_SAFE_ENOUGH, _STEEPNESS = math.log(0.95), 100
"""Beside the safest candidate. The gain alone would take any risk once the safe side is known, and learn little."""


def rank(encoding: Encoding, evidence: Evidence, running: Array, closely: bool, seed: int) -> Array:
    """Candidate draws, the most promising first."""
    with np.errstate(all="ignore"):
        return _Ranking(encoding, evidence, encoding.features(running), closely, np.random.default_rng(seed)).ranked()


class _Ranking:
    def __init__(
        self, encoding: Encoding, evidence: Evidence, running: Array, closely: bool, generator: np.random.Generator
    ) -> None:
        self._encoding, self._running, self._generator = encoding, running, generator
        self._tried, seen, foretold = evidence.tried, encoding.features(evidence.tried), np.zeros(0)
        self._chances: list[limits.Under | limits.Success | guidance.EarlierFailures] = []
        self._guides = guides = guidance.guides_from(evidence.earlier, encoding.ordered)
        self._chances += guidance.warnings_of(guides, seen, np.isfinite(evidence.losses[:, 0]))
        self._earlier_best = [each.best for each in evidence.earlier]
        self._safest: float | None = None
        self._chances += limits.models_of(seen, encoding.ordered, evidence.limits)
        if evidence.failed.any():
            is_cautious = bool((evidence.failed & ~evidence.pruned)[-_CAUTIOUS_FOR:].any())
            success = limits.Success(seen, encoding.ordered, evidence.failed, is_cautious)
            self._chances += [] if success.are_flukes else [success]
            foretold = -np.ones_like(success.foretold) if success.are_flukes else success.foretold
        self._gain: Improvement | Hypervolume | None = None  # Until a trial keeps the limits, only that counts.
        if evidence.feasible.any() and evidence.losses.shape[1] > 1:
            self._gain = Hypervolume(encoding, evidence, seen, running, foretold, guides)
        elif evidence.feasible.any():
            self._gain = Improvement(encoding, evidence, seen, running, foretold, closely, guides)

    def _near(self, centres: Array, count: int, reach: float = 1) -> Array:
        generator = self._generator
        draws = centres[generator.integers(len(centres), size=count)]
        moved = draws + generator.normal(size=draws.shape) * generator.choice(_STEPS, (count, 1)) * reach
        redrawn = generator.random(draws.shape) < min(0.3, 1 / draws.shape[1]) * reach
        moved = np.where(self._encoding.ordered, moved.clip(0, 1), draws)
        return np.where(redrawn, generator.random(draws.shape), moved)

    def _log_chance(self, rows: Array) -> Array:
        total, survival = np.zeros((2, len(rows)))
        for each in self._chances:
            total += (own := each.log_chance(rows))
            survival += own * each.is_fatal
        self._safest = survival.max() if self._safest is None else self._safest
        return total + _STEEPNESS * np.minimum(survival - self._safest - _SAFE_ENOUGH, 0)  # type: ignore[no-any-return]

    def _promise(self, draws: Array) -> Array:
        rows = self._encoding.features(draws)
        return self._log_chance(rows) + (self._gain.log_gain(rows) if self._gain else 0)

    def ranked(self) -> Array:
        encoding, gain = self._encoding, self._gain
        far = self._generator.random((_FAR_CANDIDATES, len(encoding.names)))
        # The best is often at the end of some ranges, where a uniform draw never falls.
        far[::2] = np.where(encoding.ordered, (2 * far[::2] - 0.5).clip(0, 1), far[::2])
        near = self._near(np.vstack([gain.leaders if gain else self._tried, *self._earlier_best]), _NEAR_CANDIDATES)
        if isinstance(gain, Improvement):
            rows = encoding.features(np.vstack([far, near]))
            gain.aim(rows, self._log_chance(rows))
        far, near = (each[np.argsort(-self._promise(each))[:_SHORTLIST]] for each in (far, near))
        draws = np.vstack([far, near])
        if isinstance(gain, Improvement) and not self._guides:
            climbed = gain.climb(np.vstack([far[: _REFINED // 2], near[: _REFINED // 2]]))
            draws = np.vstack([climbed, self._near(climbed, _CHILDREN), draws])
        promise = self._promise(draws)
        # The gradient knows nothing of guides and chances, and the best often lies just where the chances fall.
        for reach in _GENERATIONS if self._chances or self._guides or isinstance(gain, Hypervolume) else ():
            children = self._near(draws[np.argsort(-promise)[:_REFINED]], _CHILDREN, reach)
            draws, promise = np.vstack([draws, children]), np.append(promise, self._promise(children))
        shunned = (encoding.distances(encoding.features(draws), self._running) < _NEAR_DUPLICATE).any(1)
        return draws[np.lexsort([-promise, shunned])]
