"""Any Optuna sampler as a searcher."""

import contextlib
import math
import random
import warnings
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from labtrials.core.dimensions import Choice, Dimension, Range
from labtrials.core.plain import canonical
from labtrials.core.space import Point, Space, identity
from labtrials.search.history import History, Observation, Searcher


def _distribution(dimension: Dimension) -> Any:
    if isinstance(dimension, Choice):
        return CategoricalDistribution([_outward(dimension, option.key) for option in dimension.options])
    if not _is_native(dimension):
        return FloatDistribution(0, 1)
    assert isinstance(dimension, Range)
    high = dimension.key_at(dimension.size - 1) if dimension.size else dimension.high
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(high), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, high, dimension.log, dimension.step)


def _is_native(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) and not (dimension.log and dimension.step not in (None, 1))


def _outward(dimension: Dimension, key: Any) -> Any:
    if isinstance(dimension, Choice):
        return key if key is None or isinstance(key, str | int | float) else canonical(key)
    return key if _is_native(dimension) else dimension.to_unit(key)


def _inward(dimension: Dimension, value: Any) -> Any:
    if isinstance(dimension, Choice):
        return next(each.key for each in dimension.options if _outward(dimension, each.key) == value)
    return dimension.key_for(value) if _is_native(dimension) else dimension.from_unit(value)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        optuna.logging.set_verbosity(level)


class OptunaSearcher(Searcher):
    def __init__(self, space: Space, seed: int, sampler: Any) -> None:
        super().__init__(space, seed)
        with _quietly():
            self._study = optuna.create_study(sampler=sampler)
        self._asked: dict[str, list[Any]] = {}
        self._told: dict[Observation, None] = {}
        self._losses: dict[str, float] = {}

    def suggest(self, evidence: History, rng: random.Random) -> Point:
        with _quietly():
            self._catch_up(evidence)
            trial = self._study.ask()
            point = self.space.build(lambda name, each: _inward(each, trial._suggest(name, _distribution(each))))
        self._asked.setdefault(identity(point), []).append(trial)
        return point

    def _catch_up(self, evidence: History) -> None:
        for observation in evidence.observations:
            if observation.outcome != "running" and observation not in self._told:
                self._told[observation] = None
                # Samplers ignore a failed trial, but steer clear of an infinite loss.
                loss = self._losses[identity(observation.point)] = (
                    math.inf if observation.loss is None else observation.loss
                )
                if identity(observation.point) not in self._asked and self.space.contains(observation.point):
                    self._add(observation.point, loss)
        for key in self._asked.keys() & self._losses.keys():
            for trial in self._asked.pop(key):
                with contextlib.suppress(RuntimeError):  # A grid sampler calls Study.stop() at its end.
                    self._study.tell(trial, self._losses[key])

    def _add(self, point: Point, loss: float) -> None:
        dimensions = {name: self.space.axes[name].dimension for name in point}
        params = {name: _outward(dimension, point[name]) for name, dimension in dimensions.items()}
        distributions = {name: _distribution(dimension) for name, dimension in dimensions.items()}
        self._study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=loss))
