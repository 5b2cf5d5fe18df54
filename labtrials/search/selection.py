"""Choosing a searcher, and making sure that no point runs twice."""

import random
from typing import Any

from labtrials.core.space import Point, Space
from labtrials.search.history import History, Searcher, random_point
from labtrials.search.simple import GridSearcher, RandomSearcher

GP_MOST_TRIALS = 300
GP_MOST_AXES = 24


def method_for(search: Any, space: Space, n: int, done: int = 0) -> Any:
    if search != "auto":
        return search
    if space.size is not None and space.size <= n:
        return "grid"
    free_axes = sum(axis.dimension.size != 1 for axis in space.axes.values())
    return "tpe" if space.raw or free_axes > GP_MOST_AXES or done >= GP_MOST_TRIALS else "gp"


def _make(method: Any, space: Space, seed: int) -> Searcher:
    """Imports on demand: hyperopt and SciPy take seconds."""
    if method == "random":
        return RandomSearcher(space, seed)
    if method == "grid":
        return GridSearcher(space, seed)
    if method == "gp":
        from labtrials.search.gp import GpSearcher

        return GpSearcher(space, seed)
    if isinstance(method, str):
        from labtrials.search.hyperopt_search import HyperoptSearcher

        return HyperoptSearcher(space, seed, method)
    from labtrials.search.optuna_search import OptunaSearcher

    return OptunaSearcher(space, seed, method)


class Search:
    def __init__(self, search: Any, space: Space, n: int, seed: int) -> None:
        self.space, self._search, self._n, self._seed = space, search, n, seed
        self.method = method_for(search, space, n)
        self._searcher = _make(self.method, space, seed)

    def ask(self, evidence: History, number: int) -> Point | None:
        """A point that is not taken; None if the space is used up."""
        if (method := method_for(self._search, self.space, self._n, len(evidence.observations))) != self.method:
            self.method, self._searcher = method, _make(method, self.space, self._seed)
        rng = random.Random(f"{self._seed}/search/{number}")
        for attempt in range(3 if self.method == "grid" else 100):
            point = self._searcher.suggest(evidence, rng) if attempt < 3 else random_point(self.space, rng)
            if point is not None and not evidence.is_taken(point) and self.space.contains(point):
                return point
        if self.space.size is None:
            return None
        return next((point for point in self.space.points() if not evidence.is_taken(point)), None)
