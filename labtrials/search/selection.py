"""Choosing a searcher, and making sure that no point runs twice."""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.dimensions import Dimension
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import Hint, Position
from labtrials.search.history import History, Searcher, WarmStart, random_point
from labtrials.search.nearest import nearest_point
from labtrials.search.simple import GridSearcher, RandomSearcher

GP_MOST_TRIALS = 300
GP_MOST_AXES = 24
_EARLIER_BESTS = 3


def method_for(search: Any, space: Space, n: int, done: int = 0) -> Any:
    if search != "auto":
        return search
    if not space.open and space.size is not None and space.size <= n:
        return "grid"
    free_axes = sum(axis.dimension.size != 1 for axis in space.axes.values())
    return "tpe" if space.raw or free_axes > GP_MOST_AXES or done >= GP_MOST_TRIALS else "gp"


def _make(method: Any, space: Space, seed: int, n: int) -> Searcher:
    """Imports on demand: hyperopt and Optuna take seconds."""
    if method == "random":
        return RandomSearcher(space, seed)
    if method == "grid":
        return GridSearcher(space, seed)
    if method == "gp":
        from labtrials.search.gp.searcher import GpSearcher

        return GpSearcher(space, seed, n)
    if isinstance(method, str):
        from labtrials.search.hyperopt_search import HyperoptSearcher

        return HyperoptSearcher(space, seed, method)
    from labtrials.search.optuna_search import OptunaSearcher

    return OptunaSearcher(space, seed, method)


class Search:
    """`within` holds some axes to a part of their values."""

    def __init__(
        self,
        search: Any,
        space: Space,
        n: int,
        seed: int,
        within: Mapping[str, Dimension] | None = None,
        warm_starts: Sequence[WarmStart] = (),
    ) -> None:
        self._search, self._n, self._seed, self.within = search, n, seed, within or {}
        self._whole, self.space = space, self._narrowed(space)
        space = self.space
        self._method = method_for(search, space, n)
        # Made now, on the user's thread: an import on another one could leave its lock held in a fork.
        methods = dict.fromkeys([self._method, method_for(search, space, n, done=n - 1)])
        self._searchers = {method: _make(method, space, seed, n) for method in methods}
        self.learn_from(warm_starts)

    def learn_from(self, warm_starts: Sequence[WarmStart]) -> None:
        self.warm_starts = () if self.exhaustive or self._method == "random" else warm_starts
        for searcher in self._searchers.values():
            searcher.learn_from(self.warm_starts)

    def _narrowed(self, space: Space) -> Space:
        """A part that was given in values says nothing about a position."""
        axes, within = space.axes, self.within
        parts = {
            name: each
            for name, each in within.items()
            if type(each) is Position or type(axes[name].dimension) is not Position
        }
        return space.narrowed(parts) if parts else space

    def follow(self, space: Space) -> None:
        if space is self._whole:
            return
        self._whole, self.space = space, self._narrowed(space)
        if self._search == "auto" and self._method == "grid":  # It was not foreseen that trials would ask for more.
            self._method = method_for("auto", self.space, self._n)
            self._searchers = {self._method: _make(self._method, self.space, self._seed, self._n)}
        for searcher in self._searchers.values():
            searcher.move_to(self.space)

    @property
    def starts_in_the_middle(self) -> bool:
        return bool(self._method == "gp")

    @property
    def exhaustive(self) -> bool:
        return self._searchers[self._method].exhaustive

    def earlier_best(self, history: History, number: int) -> tuple[Point, dict[str, Hint]] | None:
        """For the first trials: where the lessons did best, with hints for parameters that it may yet ask for."""
        # gp learns from all of a lesson, and needs only one trial to go on from. The others have only these.
        if len(history.observations) >= min(
            len(self.warm_starts) if self._method == "gp" else math.inf, _EARLIER_BESTS
        ):
            return None
        rng = random.Random(f"{self._seed}/earlier/{number}")
        leaders = itertools.zip_longest(*(warm_start.leaders for warm_start in self.warm_starts))
        for values in (each.point for group in leaders for each in group if each):
            point = nearest_point(self.space, values, rng)
            placed = {name for name, axis in self.space.axes.items() if not isinstance(axis.dimension, Position)}
            unknown = values.keys() - placed if self.space.open else ()
            if not history.is_taken(point) or not (point or history.observations):
                return point, {name: ("key", values[name]) for name in unknown}
        return None

    def ask(self, history: History, number: int) -> Point | None:
        """A point that is not taken; None if the space is used up."""
        method = method_for(self._search, self.space, self._n, len(history.observations))
        if method != self._method and method in self._searchers:
            self.close()
            self._method = method
        searcher, rng = self._searchers[self._method], random.Random(f"{self._seed}/search/{number}")
        if searcher.exhaustive:
            return searcher.suggest(history, rng)
        for attempt in range(100):
            point = searcher.suggest(history, rng) if attempt < 3 else random_point(self.space, rng)
            if point is not None and not history.is_taken(point) and self.space.contains(point):
                return point
        if self.space.size is None:
            return None
        return next((point for point in self.space.points() if not history.is_taken(point)), None)

    def close(self) -> None:
        self._searchers[self._method].close()
