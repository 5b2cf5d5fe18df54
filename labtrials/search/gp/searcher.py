"""Bayesian optimisation with a Gaussian process: the first points here, and the rest from the model process."""

import dataclasses
import random
from collections.abc import Sequence

import numpy as np

from labtrials.core.space import Point, Space
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.gp import model_process
from labtrials.search.gp.evidence import earlier, evidence
from labtrials.search.history import History, Observation, Searcher, WarmStart

_START_POINTS = 5
_HISTORY, _HISTORY_TIMES_AXES = 130, 2000  # These bound the time of an ask.
_CLOSE_LOOK_EVERY = 2


def _first_draws(ordered: Mask, generator: np.random.Generator) -> Array:
    """One near the middle, where people put their best guess. Then a Latin hypercube that leans towards the ends."""
    axes, count = len(ordered), _START_POINTS - 1
    strata = generator.permuted(np.tile(np.arange(count), (axes, 1)), axis=1).T
    spread = (strata + generator.random(strata.shape)) / count
    middle = generator.random(axes)
    leaning = spread - np.sin(2 * np.pi * spread) / 10
    return np.where(ordered, [0.45 + middle / 10, *leaning], [middle, *spread])


class GpSearcher(Searcher):
    def __init__(self, space: Space, seed: int, n: int) -> None:
        self._needs_model = n > _START_POINTS
        self._warm_starts: Sequence[WarmStart] = ()
        super().__init__(space, seed)

    def move_to(self, space: Space) -> None:
        """A suggested axis gets first draws of its own, so that those of the others stay as they were."""
        super().move_to(space)
        self._encoding = Encoding(space.keys_only())
        ordered, declared = self._encoding.ordered, sum(name not in space.suggested for name in self._encoding.names)
        later = (
            _first_draws(ordered[[at]], np.random.default_rng([self.seed, at])) for at in range(declared, len(ordered))
        )
        self._starts = np.hstack([_first_draws(ordered[:declared], np.random.default_rng(self.seed)), *later])
        self.learn_from(self._warm_starts)

    def learn_from(self, warm_starts: Sequence[WarmStart]) -> None:
        self._warm_starts = warm_starts
        self._earlier = [*filter(None, (earlier(self._encoding, each) for each in warm_starts))]

    def suggest(self, history: History, rng: random.Random) -> Point | None:
        encoding, seed = self._encoding, rng.getrandbits(64)
        if not encoding.names:
            return None
        if self._needs_model:
            model_process.shared().join(self)  # It starts while the first trials run.
        most = max(50, min(_HISTORY, _HISTORY_TIMES_AXES // len(encoding.names)))
        known = [each for each in history.sample(most) if encoding.can_encode(each.point)]
        warm_starts, closely = self._earlier, len(history.observations) % _CLOSE_LOOK_EVERY == 0
        if history.is_screening:
            known = [each if each.early is None else dataclasses.replace(each, loss=each.early) for each in known]
        elif any(each.outcome == "screened" for each in known):  # A brief run is to a whole one as an earlier sweep is.
            known = [each for each in known if each.outcome != "screened"]
            # Brief runs favour quick starters, so the broad view does without them as soon as it can.
            if closely or len(known) < _START_POINTS:
                low_fidelity = [
                    Observation(e.point, "ok", e.early) for e in history.observations if e.early is not None
                ]
                warm_starts = [*filter(None, [earlier(encoding, WarmStart("", low_fidelity))]), *warm_starts]
        finished = [each for each in known if each.outcome != "running"]
        if len(known) < _START_POINTS and not (warm_starts and finished):
            return encoding.point_of(self._starts[len(known)])
        has_a_lead = any(name in each.constraint_values for name in history.bounds for each in finished)
        if len({each.losses for each in finished}) < 2 and not (has_a_lead or (warm_starts and finished)):
            return self._far_from(known, np.random.default_rng(seed))
        running = encoding.draws_of([each.point for each in known if each.outcome == "running"])
        ranked = model_process.shared().call(
            self, "ranking.rank", encoding, evidence(encoding, finished, history, warm_starts), running, closely, seed
        )
        return next((point for point in map(encoding.point_of, ranked[:200]) if not history.is_taken(point)), None)

    def close(self) -> None:
        model_process.shared().leave(self)

    def _far_from(self, known: Sequence[Observation], generator: np.random.Generator) -> Point:
        encoding = self._encoding
        candidates = generator.random((20, len(encoding.names)))
        seen = encoding.features(encoding.draws_of([each.point for each in known]))
        return encoding.point_of(candidates[encoding.distances(encoding.features(candidates), seen).min(1).argmax()])
