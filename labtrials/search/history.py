"""What the searchers know, and what every searcher is."""

import abc
import collections
import functools
import operator
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from labtrials.core import pareto
from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.plain import canonical
from labtrials.core.space import Point, Space, identity
from labtrials.core.units import count_of

_BEST_KEPT, _OTHERS_KEPT = 40, 60

Drawn = Mapping[str, tuple[Any, Dimension]]
"""The key that a trial got for each of some parameters, and the range that it asked with."""


class ConstraintValue(NamedTuple):
    value: float
    censored: bool = False
    """The true value is at least this large, as when a trial was ended at a cap."""


class Bound(NamedTuple):
    """The most that a constraint value may be."""

    most: float
    is_fatal: bool = False
    """A trial above it is ended, and tells nothing of its score."""


class Allowance(NamedTuple):
    """What a budget leaves for the next trial."""

    seconds: float
    """A run that takes longer would not end in time."""
    thrift: float
    """From 0 to 1: the power of a setting's time by which its gain is divided."""


class Forecast(NamedTuple):
    low: float
    likely: float
    high: float


@dataclass(eq=False)
class Observation:
    point: Point
    outcome: Literal["running", "ok", "pruned", "screened", "bad", "over"] = "running"
    """A trial that is `over` was ended at a bound. One that is `screened` has run only at low fidelity."""
    loss: float | None = None
    """Lower is better. A pruned trial has one if it was pruned on the score's own metric."""
    repeats: tuple[float, ...] = ()
    """The loss of each repeat, if there were several."""
    asked: Point | None = None
    """What was proposed, if the trial turned out to have other parameters."""
    others: pareto.Losses = ()
    """Its losses on the other objectives, if it ran to its end."""
    constraint_values: dict[str, ConstraintValue] = field(default_factory=dict)
    keeps_limits: bool = True
    early: float | None = None
    """Its loss at the step where trials are screened, if it took part in that."""

    @property
    def losses(self) -> pareto.Losses:
        return () if self.loss is None else (self.loss, *self.others)


@dataclass(frozen=True, eq=False)
class WarmStart:
    """Earlier results, which guide a search and are no part of it. Their space and scale may differ from its own."""

    source: str
    """Where they come from, as the user is told."""
    results: Sequence[Observation]
    """Their points have values as a user would write them. One with no loss has failed."""

    @functools.cached_property
    def leaders(self) -> list[Observation]:
        """The best results, in order. With several objectives, a few from along the front come first."""
        scored = sorted((result for result in self.results if result.loss is not None), key=_feasible_then_by_loss)
        front = _along_the_front([result for result in scored if result.others and result.keeps_limits], 3)
        return list(dict.fromkeys([*front, *scored[:_BEST_KEPT]]))

    @functools.cached_property
    def sample(self) -> list[Observation]:
        """The leaders and some others, which are few enough to model however many results there are."""
        rest = [result for result in self.results if result not in self.leaders]
        return [*self.leaders, *random.Random(0).sample(rest, min(len(rest), _OTHERS_KEPT))]

    def __str__(self) -> str:
        return f"{self.source} ({count_of(len(self.results), 'trial')})"


def _feasible_then_by_loss(observation: Observation) -> tuple[bool, pareto.Losses]:
    return not observation.keeps_limits, observation.losses


def _along_the_front(observations: Sequence[Observation], most: int) -> list[Observation]:
    losses = operator.attrgetter("losses")
    return pareto.spread_out(pareto.undominated(observations, losses), losses, most)


def single_losses(observations: Sequence[Observation], objectives: int, rng: random.Random) -> list[float | None]:
    """Scalarises the observations, for a searcher that knows one loss and no constraints.

    Each call weighs the objectives anew (ParEGO; Knowles, 2006). An infeasible trial is worse than all feasible ones.
    """
    scored = [trial for trial in observations if len(trial.losses) == objectives]
    if objectives == 1 and all(trial.keeps_limits for trial in scored):
        return [trial.loss for trial in observations]
    weights = [rng.expovariate(1) for _ in range(objectives)]
    ranks = [pareto.ranks([trial.losses[objective] for trial in scored]) for objective in range(objectives)]
    scalarised = {}
    for index, trial in enumerate(scored):
        terms = [weight * rank[index] / len(scored) / sum(weights) for weight, rank in zip(weights, ranks, strict=True)]
        scalarised[trial] = max(terms) + sum(terms) / 20 + (0 if trial.keeps_limits else 2)
    return [scalarised.get(trial) for trial in observations]


def _identity_without(point: Point, names: Collection[str]) -> str:
    return identity({name: key for name, key in point.items() if name not in names})


def _leads_to(point: Point, drawn: Drawn) -> bool:
    return all(
        canonical(dimension.from_unit(point[name])) == canonical(key) for name, (key, dimension) in drawn.items()
    )


class History:
    """A sweep's observations, and the points that are taken and must not be suggested again."""

    def __init__(self, objectives: int = 1, bounds: dict[str, Bound] | None = None) -> None:
        self.objectives, self.bounds = objectives, bounds or {}
        self.is_screening = False
        """The next trial is to run at low fidelity."""
        self.is_hurried = False
        """Trials are so quick that it is better to run one more than to wait for a model."""
        self.allowance: Allowance | None = None
        """It is None without a budget, and then no measured time has a say in the next trial."""
        self.baseline: Observation | None = None
        """The user's own setting, once it has a loss. It is among the observations only if it lies in the space."""
        self.observations: list[Observation] = []
        self._taken: collections.Counter[str] = collections.Counter()
        self._led_to: dict[frozenset[str], dict[str, list[Drawn]]] = {}
        """What positions have led to: by the names that are searched by position, and by the rest of the point."""

    def add(self, observation: Observation) -> Observation:
        self.observations.append(observation)
        self.reserve(observation.point)
        return observation

    def reserve(self, point: Point) -> None:
        """Keeps a point from being suggested, without saying anything about it."""
        self._taken[identity(point)] += 1

    def move(self, observation: Observation, point: Point) -> None:
        """Notes that a trial ran at another point. The proposed one stays taken, since it would lead there again."""
        if identity(point) != identity(observation.point):
            observation.asked, observation.point = observation.point, point
            self.reserve(point)

    def withdraw(self, observation: Observation) -> None:
        self.observations.remove(observation)
        self._taken[identity(observation.point)] -= 1

    def note_values(self, point: Point, drawn: Drawn) -> None:
        """Many positions lead to one value of a discrete range, and all of them are taken once one has run."""
        if drawn and all(dimension.size for _, dimension in drawn.values()):
            by_the_rest = self._led_to.setdefault(frozenset(drawn), {})
            by_the_rest.setdefault(_identity_without(point, drawn), []).append(drawn)

    def is_taken(self, point: Point) -> bool:
        return self._taken[identity(point)] > 0 or any(map(functools.partial(_leads_to, point), self._alike(point)))

    def _alike(self, point: Point) -> Iterator[Drawn]:
        for names, by_the_rest in self._led_to.items():
            if names <= point.keys():
                yield from by_the_rest.get(_identity_without(point, names), ())

    def sample(self, most: int) -> list[Observation]:
        """Returns the best and the newest, `most` in all, so that a model costs the same at any length."""
        if len(self.observations) <= most:
            return self.observations
        scored = sorted((trial for trial in self.observations if trial.loss is not None), key=_feasible_then_by_loss)
        if self.objectives == 1:
            kept = set(scored[: most // 3])
        else:
            kept = set(_along_the_front([trial for trial in scored if trial.others and trial.keeps_limits], most // 2))
        others = [trial for trial in self.observations if trial not in kept]
        kept.update(others[len(kept) - most :])
        return [trial for trial in self.observations if trial in kept]


class Searcher(abc.ABC):
    exhaustive = False
    """It walks through a list of points in order, suggests none that is taken, and the search ends with it."""

    def __init__(self, space: Space, seed: int) -> None:
        self.seed = seed
        self.move_to(space)

    def move_to(self, space: Space) -> None:
        """Is called at first, and whenever trials have shown more of an open space."""
        self.space = space

    @abc.abstractmethod
    def suggest(self, history: History, rng: random.Random) -> Point | None:
        """Returns a point of the space, which may be taken already, or None if it has nothing to suggest."""

    def learn_from(self, warm_starts: Sequence[WarmStart]) -> None:  # noqa: B027
        """A searcher overrides this if it can do more with warm starts than to begin at their best points."""

    def get_ready(self) -> None:  # noqa: B027
        """Starts what its asks will need, while the first trials run."""

    def close(self) -> None:  # noqa: B027
        """Releases what the searcher holds, once the search is over."""


def random_point(space: Space, rng: random.Random, fixed: Point | None = None) -> Point:
    given = fixed or {}
    return space.build(lambda name, dimension: given[name] if name in given else dimension.from_unit(rng.random()))


def refuse_if_open(space: Space, who: str) -> None:
    if space.open:
        raise SetupError(
            f"{who} needs all the parameters beforehand, and here some come from lt.suggest, or from a dimension that "
            "not every trial reaches. Use another search, or declare them with when=."
        )
