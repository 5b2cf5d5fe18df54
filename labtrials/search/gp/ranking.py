"""Ranking candidates by expected gain, times the chance of being feasible. This runs in the model process."""

import math

import numpy as np

from labtrials.search.encoding import Array, Encoding
from labtrials.search.gp.evidence import Evidence
from labtrials.search.gp.gains import Hypervolume, Improvement
from labtrials.search.gp.guidance import PriorFailures, guides_from, prior_failures
from labtrials.search.gp.limits import ConstraintModel, SuccessModel, constraint_models, cost_model

_FAR_CANDIDATES, _NEAR_CANDIDATES, _SHORTLIST = 300, 150, 40
_REFINED, _CHILDREN = 6, 100
_STEP_SIZES = (0.03, 0.1, 0.3)
_REACH_OF_GENERATIONS = (1, 1, 0.5, 0.3, 0.1)
_NEAR_DUPLICATE = 0.03
_CAUTIOUS_FOR = 4
"""Caution lasts this many trials after a failure. At all times, it would keep the search from good untried regions."""
_SAFE_ENOUGH, _RISK_PENALTY = math.log(0.95), 1e6
"""A candidate should be nearly as safe as the safest. Gain alone would take any risk once the safe side is known.

The log gain there then falls to minus many thousands, so the penalty has to be larger than that.
"""


def rank(encoding: Encoding, evidence: Evidence, running: Array, closely: bool, seed: int) -> Array:
    """Returns candidate draws, the most promising first."""
    with np.errstate(all="ignore"):
        return _Ranking(encoding, evidence, encoding.features(running), closely, np.random.default_rng(seed)).ranked()


class _Ranking:
    def __init__(
        self, encoding: Encoding, evidence: Evidence, running: Array, closely: bool, generator: np.random.Generator
    ) -> None:
        self._encoding, self._evidence, self._running, self._generator = encoding, evidence, running, generator
        self._safest: float | None = None
        seen = encoding.features(evidence.tried)
        self._guides = guides_from(evidence.warm_starts, encoding.ordered)
        self._chances: list[PriorFailures | ConstraintModel | SuccessModel] = [
            *prior_failures(self._guides, seen, worked=np.isfinite(evidence.losses[:, 0])),
            *constraint_models(seen, encoding.ordered, evidence.constraints),
        ]
        self._cost = cost_model(seen, encoding.ordered, evidence.costs)
        foretold = np.full(evidence.failed.sum(), -1.0)
        if evidence.failed.any():
            failed_lately = bool((evidence.failed & ~evidence.pruned)[-_CAUTIOUS_FOR:].any())
            success = SuccessModel(seen, encoding.ordered, evidence.failed, is_fatal=failed_lately)
            if not success.failures_are_flukes:  # If they are, no setting is safer than another.
                self._chances.append(success)
                foretold = success.foretold
        self._gain: Improvement | Hypervolume | None
        if not evidence.feasible.any():  # Until a trial is feasible, only the chance of that counts.
            self._gain = None
        elif evidence.losses.shape[1] > 1:
            self._gain = Hypervolume(encoding, evidence, seen, running, foretold, self._guides)
        else:
            self._gain = Improvement(encoding, evidence, seen, running, foretold, closely, self._guides)

    def ranked(self) -> Array:
        encoding, gain = self._encoding, self._gain
        far = self._anywhere(_FAR_CANDIDATES)
        leaders = gain.leaders if gain else self._evidence.tried
        prior_leaders = [prior.best for prior in self._evidence.warm_starts]
        near = self._near(np.vstack([leaders, *prior_leaders]), _NEAR_CANDIDATES)
        if isinstance(gain, Improvement):
            rows = encoding.features(np.vstack([far, near]))
            gain.aim(rows, self._log_chance(rows))
        far = far[np.argsort(-self._promise(far))[:_SHORTLIST]]
        near = near[np.argsort(-self._promise(near))[:_SHORTLIST]]
        draws = np.vstack([far, near])
        if isinstance(gain, Improvement) and not self._guides:
            climbed = gain.climb(np.vstack([far[: _REFINED // 2], near[: _REFINED // 2]]))
            draws = np.vstack([climbed, self._near(climbed, _CHILDREN), draws])
        promise = self._promise(draws)
        # The gradient knows nothing of guides, chances and costs, and the best often lies just where the chances fall.
        # So with those, the best candidates are refined by mutation.
        if self._chances or self._guides or self._cost or isinstance(gain, Hypervolume):
            for reach in _REACH_OF_GENERATIONS:
                children = self._near(draws[np.argsort(-promise)[:_REFINED]], _CHILDREN, reach)
                draws = np.vstack([draws, children])
                promise = np.append(promise, self._promise(children))
        is_running = (encoding.distances(encoding.features(draws), self._running) < _NEAR_DUPLICATE).any(1)
        return draws[np.lexsort([-promise, is_running])]

    def _anywhere(self, count: int) -> Array:
        """Every other draw is pushed outwards, since the best is often at the very end of some ranges."""
        draws = self._generator.random((count, len(self._encoding.names)))
        draws[::2] = np.where(self._encoding.ordered, (2 * draws[::2] - 0.5).clip(0, 1), draws[::2])
        return draws

    def _near(self, centres: Array, count: int, reach: float = 1) -> Array:
        """Mutates the centres: ranges take a small step, and now and then an axis is drawn afresh."""
        generator = self._generator
        draws = centres[generator.integers(len(centres), size=count)]
        moved = draws + generator.normal(size=draws.shape) * generator.choice(_STEP_SIZES, (count, 1)) * reach
        redrawn = generator.random(draws.shape) < min(0.3, 1 / draws.shape[1]) * reach
        moved = np.where(self._encoding.ordered, moved.clip(0, 1), draws)
        return np.where(redrawn, generator.random(draws.shape), moved)

    def _log_chance(self, rows: Array) -> Array:
        """Returns the log chance of being feasible, with a penalty for a needless risk of being ended."""
        feasible, survival = np.zeros((2, len(rows)))
        for model in self._chances:
            log_chance = model.log_chance(rows)
            feasible += log_chance
            if model.is_fatal:
                survival += log_chance
        if self._safest is None:  # The first candidates set the standard, so that later ones compare with them.
            self._safest = survival.max()
        return feasible + _RISK_PENALTY * np.minimum(survival - self._safest - _SAFE_ENOUGH, 0)

    def _promise(self, draws: Array) -> Array:
        rows = self._encoding.features(draws)
        gain = self._gain.log_gain(rows) if self._gain else 0
        return self._log_chance(rows) + gain + (self._cost.log_worth(rows) if self._cost else 0)
