"""Any Optuna sampler as a searcher."""

import contextlib
import math
import random
import warnings
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from labtrials.core.dimensions import Choice, Dimension, Range
from labtrials.core.errors import SetupError
from labtrials.core.space import Point, Space, identity
from labtrials.search.history import History, Observation, Searcher, refuse_if_open

_MOST_REPEATS = 20


class _Options(CategoricalDistribution):  # type: ignore[misc]
    """Optuna's own finds an option by `==`, and so takes 1, 1.0 and True for the same."""

    def __init__(self, choice: Choice) -> None:
        self.choices = tuple(option.key for option in choice.options)
        self._choice = choice

    def to_internal_repr(self, value: Any) -> float:
        return self._choice.index_of(self._choice.key_for(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Options) and other._choice is self._choice

    def __hash__(self) -> int:
        return hash(self._choice)

    def __deepcopy__(self, memo: object) -> "_Options":
        return self


def _distribution(dimension: Dimension) -> Any:
    if isinstance(dimension, Choice):
        return _Options(dimension)
    if not _is_native(dimension):
        return FloatDistribution(0, 1)
    assert isinstance(dimension, Range)
    low, step, size = dimension.low, dimension.step, dimension.size
    if not step or not size:
        return FloatDistribution(low, dimension.high, dimension.log)
    if dimension.integer:
        return IntDistribution(int(low), int(dimension.key_at(size - 1)), dimension.log, int(step))
    # Optuna drops an end that is not a whole number of steps in decimals, as with a step of a sixth.
    high = Decimal(repr(low)) + (size - 1) * Decimal(repr(step))
    distribution = FloatDistribution(low, low, dimension.log, step)
    distribution.high = float(high)
    return distribution


def _is_native(dimension: Dimension) -> bool:
    """Whether Optuna has a distribution like it. Any other dimension is searched by its place from 0 to 1."""
    if isinstance(dimension, Range):
        return not dimension.log or dimension.step in (None, 1)
    return isinstance(dimension, Choice)


def _to_optuna(dimension: Dimension, key: Any) -> Any:
    return key if _is_native(dimension) else dimension.to_unit(key)


def _from_optuna(name: str, dimension: Dimension, value: Any) -> Any:
    try:
        return dimension.key_for(value) if _is_native(dimension) else dimension.from_unit(value)
    except SetupError as error:
        raise SetupError(f"The sampler's {name}: {error}") from None


@contextlib.contextmanager
def _without_its_log() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


class OptunaSearcher(Searcher):
    def __init__(self, space: Space, seed: int, sampler: Any) -> None:
        self._sampler = sampler
        self.exhaustive = isinstance(sampler, optuna.samplers.GridSampler | optuna.samplers.BruteForceSampler)
        super().__init__(space, seed)

    def move_to(self, space: Space) -> None:
        super().move_to(space)
        if self.exhaustive:
            refuse_if_open(space, type(self._sampler).__name__)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._distributions = {name: _distribution(axis.dimension) for name, axis in space.axes.items()}
        # Points are keyed by their identity. The study's trials wait in `_asked` until their point has its losses.
        self._asked: dict[str, list[Any]] = {}
        self._losses: dict[str, list[float]] = {}
        self._suggested: set[str] = set()
        self._told: set[Observation] = set()
        self._study: Any = None

    def suggest(self, history: History, rng: random.Random) -> Point | None:
        with _without_its_log():
            if self._study is None:
                self._study = optuna.create_study(sampler=self._sampler, directions=["minimize"] * history.objectives)
            return self._next_of_its_list(history) if self.exhaustive else self._ask(history)

    def _ask(self, history: History) -> Point:
        self._catch_up(history)
        trial = self._study.ask()
        point = self.space.build(
            lambda name, dimension: _from_optuna(name, dimension, trial._suggest(name, self._distributions[name]))
        )
        self._asked.setdefault(identity(point), []).append(trial)
        return point

    def _next_of_its_list(self, history: History) -> Point | None:
        """Such a sampler has no way to say that it is through, outside `optimize`. It only begins to repeat itself."""
        repeats = 0
        while repeats < _MOST_REPEATS:
            point = self._ask(history)
            repeats = repeats + 1 if identity(point) in self._suggested else 0
            self._suggested.add(identity(point))
            if not history.is_taken(point):
                return point
        return None

    def _catch_up(self, history: History) -> None:
        """Tells the study of the trials that have finished, including those that it did not propose."""
        for observation in history.observations:
            if observation.outcome == "running" or observation in self._told:
                continue
            self._told.add(observation)
            key = identity(observation.asked or observation.point)
            # Samplers ignore a failed trial, but steer clear of an infinite loss.
            counts = len(observation.losses) == history.objectives and observation.keeps_limits
            self._losses[key] = [*observation.losses] if counts else [math.inf] * history.objectives
            # A grid sampler goes by the number of trials, so each one that was added would skip a point.
            if key not in self._asked and not self.exhaustive and self.space.contains(observation.point):
                self._add(observation.point, self._losses[key])
        for key in self._asked.keys() & self._losses.keys():
            for trial in self._asked.pop(key):
                with contextlib.suppress(RuntimeError):  # A grid sampler calls Study.stop() at its end.
                    self._study.tell(trial, self._losses[key])

    def _add(self, point: Point, loss: list[float]) -> None:
        params = {name: _to_optuna(self.space.axes[name].dimension, key) for name, key in point.items()}
        distributions = {name: self._distributions[name] for name in point}
        self._study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, values=loss))
