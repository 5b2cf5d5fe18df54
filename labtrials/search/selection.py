"""Choosing a searcher, and making sure that it always gives a new point."""

import contextlib
import itertools
import random
from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.nearest import nearest_keys, nearest_point
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import Hint, Position
from labtrials.integrations.spaces.first_trials import recognised
from labtrials.search.ablation import NoSearcher
from labtrials.search.gp import model_process
from labtrials.search.gp.model_process import ModelError, describe
from labtrials.search.history import History, Searcher, WarmStart, random_point
from labtrials.search.simple import GridSearcher, RandomSearcher

GP_MOST_TRIALS = 300
GP_MOST_AXES = 24
_LARGEST_GRID_WITHOUT_N = 20
_EARLIER_BESTS = 3
_FIRST_TRIALS_UNTIL = 12
_SUGGESTIONS, _RANDOM_DRAWS = 3, 97


def method_for(search: Any, space: Space, n: int | None, done: int = 0) -> Any:
    """Returns the method that `search` stands for, once `done` of the `n` trials have run."""
    if search != "auto":
        return search
    largest_grid = _LARGEST_GRID_WITHOUT_N if n is None else n
    if not space.open and space.size is not None and space.size <= largest_grid:
        return "grid"
    free_axes = sum(axis.dimension.size != 1 for axis in space.axes.values())
    is_long = n is not None and done >= GP_MOST_TRIALS
    return "tpe" if space.raw or free_axes > GP_MOST_AXES or is_long else "gp"


def _make_searcher(method: Any, space: Space, seed: int, n: int | None) -> Searcher:
    """The imports are on demand, because hyperopt and Optuna take seconds to import."""
    if method == "random":
        return RandomSearcher(space, seed)
    if method == "grid":
        return GridSearcher(space, seed)
    if method == "ablation":
        return NoSearcher(space, seed)
    if method == "gp":
        from labtrials.search.gp.searcher import GpSearcher

        return GpSearcher(space, seed, n)
    if isinstance(method, str):
        from labtrials.search.hyperopt_search import HyperoptSearcher

        return HyperoptSearcher(space, seed, method)
    from labtrials.search.optuna_search import OptunaSearcher

    return OptunaSearcher(space, seed, method)


class Search:
    """Proposes points by the method that `search` names, or by an Optuna sampler.

    `n` is the number of trials, or None if a budget or patience ends the sweep. `within` narrows some axes to a part
    of their values. One that `starts_cold` does without the first trials of a known family. When a model fails,
    `warnings` gains a sentence, which the caller shows and may remove.
    """

    def __init__(
        self,
        search: Any,
        space: Space,
        n: int | None,
        seed: int,
        within: Mapping[str, Dimension] | None = None,
        warm_starts: Sequence[WarmStart] = (),
        starts_cold: bool = False,
    ) -> None:
        self._search, self._n, self._seed, self._starts_cold = search, n, seed, starts_cold
        self.within = within or {}
        self.warnings: list[str] = []
        self._causes_reported: set[str] = set()
        self._whole_space = space
        self.space = self._narrowed(space)
        self._method = method_for(search, self.space, n)
        # The searcher that takes over in a long sweep is made now too, on the user's thread. An import on another
        # thread could leave its lock held in a fork.
        last_method = self._method if n is None else method_for(search, self.space, n, done=n - 1)
        methods = dict.fromkeys([self._method, last_method])
        self._searchers = {method: _make_searcher(method, self.space, seed, n) for method in methods}
        self.learn_from(warm_starts)

    def __reduce__(self) -> tuple[Any, ...]:
        """As it was before its first ask."""
        return Search, (
            self._search,
            self._whole_space,
            self._n,
            self._seed,
            self.within,
            self.warm_starts,
            self._starts_cold,
        )

    def learn_from(self, warm_starts: Sequence[WarmStart]) -> None:
        self.warm_starts = () if self.exhaustive or self._method == "random" else warm_starts
        for searcher in self._searchers.values():
            searcher.learn_from(self.warm_starts)

    def _narrowed(self, space: Space) -> Space:
        # An axis that has turned out to have several ranges is searched by position, which values cannot narrow.
        parts = {
            name: part
            for name, part in self.within.items()
            if type(part) is Position or type(space.axes[name].dimension) is not Position
        }
        return space.narrowed(parts) if parts else space

    def follow(self, space: Space) -> None:
        """Moves to a space that trials have extended by asking for more parameters."""
        if space is self._whole_space:
            return
        self._whole_space = space
        self.space = self._narrowed(space)
        if self._search == "auto" and self._method == "grid":  # The space had looked finite.
            self._method = method_for("auto", self.space, self._n)
            self._searchers = {self._method: _make_searcher(self._method, self.space, self._seed, self._n)}
        for searcher in self._searchers.values():
            searcher.move_to(self.space)

    @property
    def starts_in_the_middle(self) -> bool:
        return bool(self._method == "gp")

    @property
    def exhaustive(self) -> bool:
        return self._searchers[self._method].exhaustive

    def is_slow_to_ask(self, history: History) -> bool:
        """Whether the next point is to come from a model, so that it is worth asking for ahead of time."""
        is_past_the_start = len(history.observations) >= _FIRST_TRIALS_UNTIL
        return self._method == "gp" and is_past_the_start and not model_process.shared().is_starting

    def earlier_best(self, history: History, number: int) -> tuple[Point, dict[str, Hint]] | None:
        """For the first trials, returns a warm start's best point, and hints for parameters that are not known yet."""
        # gp models the whole of each warm start, so one trial for each is enough. The others learn only from these.
        wanted = min(len(self.warm_starts), _EARLIER_BESTS) if self._method == "gp" else _EARLIER_BESTS
        if len(history.observations) >= wanted:
            return None
        rng = random.Random(f"{self._seed}/earlier/{number}")
        known = {name for name, axis in self.space.axes.items() if not isinstance(axis.dimension, Position)}
        by_rank = itertools.zip_longest(*(warm_start.leaders for warm_start in self.warm_starts))
        for leader in filter(None, itertools.chain.from_iterable(by_rank)):
            point = nearest_point(self.space, leader.point, rng)
            is_first_of_unknown_space = not point and not history.observations
            if not history.is_taken(point) or is_first_of_unknown_space:
                unknown = leader.point.keys() - known if self.space.open else ()
                return point, {name: ("key", leader.point[name]) for name in unknown}
        return None

    def first_trial(self, history: History, number: int) -> tuple[Point, str] | None:
        """Returns the next of the settings that a known family of models begins with, and that family's title."""
        has_a_start = self.warm_starts or self.within or len(history.observations) >= _FIRST_TRIALS_UNTIL
        if has_a_start or self._starts_cold or self.space.raw or self._method not in ("gp", "tpe", "anneal"):
            return None
        dimensions = {name: axis.dimension for name, axis in self.space.axes.items()}
        known, rng = recognised(dimensions), random.Random(f"{self._seed}/first/{number}")
        for setting in known.first_trials if known else ():
            keys = nearest_keys(dimensions, setting)
            has_run = any(
                all(trial.point.get(name, key) == key for name, key in keys.items()) for trial in history.observations
            )
            point = random_point(self.space, rng, keys)
            if known and keys and not has_run and not history.is_taken(point):
                if history.observations:  # The very first has the cores to itself, so that there is an early result.
                    with contextlib.suppress(OSError):  # An ask will try again, and say what is wrong.
                        self._searchers[self._method].get_ready()
                return point, known.family.title
        return None

    def ask(self, history: History, number: int) -> Point | None:
        """Returns a point that is not taken, or None if the space is used up."""
        method = method_for(self._search, self.space, self._n, len(history.observations))
        if method != self._method and method in self._searchers:
            self.close()
            self._method = method
        searcher = self._searchers[self._method]
        rng = random.Random(f"{self._seed}/search/{number}")
        try:
            if searcher.exhaustive:
                return searcher.suggest(history, rng)
            for _ in range(_SUGGESTIONS):
                point = searcher.suggest(history, rng)
                if point is not None and self._is_new(point, history):
                    return point
        except Exception as error:
            # A random point cannot mend a mistake in the set-up or in the user's own sampler.
            if isinstance(error, SetupError) or not isinstance(self._method, str):
                raise
            self._warn_of(error)
        return self._random_new_point(history, rng)

    def _is_new(self, point: Point, history: History) -> bool:
        return not history.is_taken(point) and self.space.contains(point)

    def _random_new_point(self, history: History, rng: random.Random) -> Point | None:
        for _ in range(_RANDOM_DRAWS):
            point = random_point(self.space, rng)
            if self._is_new(point, history):
                return point
        if self.space.size is None:
            return None
        # Draws seldom hit the last few points of a finite space.
        return next((point for point in self.space.points() if not history.is_taken(point)), None)

    def _warn_of(self, error: Exception) -> None:
        reason = str(error) if isinstance(error, ModelError) else describe(error)
        cause = reason.partition(":")[0]  # The rest often has numbers, which differ from one ask to the next.
        if cause not in self._causes_reported:
            self._causes_reported.add(cause)
            self.warnings.append(
                f"The {self._method} search failed ({reason}), so trials get random points whenever that happens."
            )

    def close(self) -> None:
        self._searchers[self._method].close()
