"""What the searchers know, and what every searcher is."""

import abc
import collections
import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from labtrials.core import pareto
from labtrials.core.errors import SetupError
from labtrials.core.space import Point, Space, identity

_BEST_KEPT, _OTHERS_KEPT = 40, 60


class ConstraintValue(NamedTuple):
    value: float
    censored: bool = False


class Bound(NamedTuple):
    """The most that a reading may be."""

    most: float
    is_fatal: bool = False
    """A trial above it is ended, and tells nothing of its score."""


class Forecast(NamedTuple):
    low: float
    likely: float
    high: float


@dataclass(eq=False)
class Observation:
    point: Point
    outcome: Literal["running", "ok", "pruned", "screened", "bad", "over"] = "running"
    """One that is `over` was ended at a ceiling."""
    loss: float | None = None
    """Lower is better. A pruned trial has one if it was pruned on the score's own metric."""
    repeats: tuple[float, ...] = ()
    """The loss of each, if there were several."""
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
    """In words."""
    results: Sequence[Observation]
    """Their points have values as a user would write them. One with no loss has failed."""

    @functools.cached_property
    def leaders(self) -> list[Observation]:
        """The best first, and with several objectives the front."""
        scored = sorted((e for e in self.results if e.loss is not None), key=lambda e: (not e.keeps_limits, e.losses))
        whole = [each for each in scored if each.others and each.keeps_limits]
        front = pareto.spread_out(pareto.undominated(whole, lambda e: e.losses), lambda e: e.losses, 3)
        return list(dict.fromkeys([*front, *scored[:_BEST_KEPT]]))

    @functools.cached_property
    def sample(self) -> list[Observation]:
        """Few enough to model at any length."""
        rest = [each for each in self.results if each not in self.leaders]
        return [*self.leaders, *random.Random(0).sample(rest, min(len(rest), _OTHERS_KEPT))]

    def __str__(self) -> str:
        return f"{self.source} ({len(self.results):,} trial{'s' * (len(self.results) != 1)})"


def single_losses(observations: Sequence[Observation], objectives: int, rng: random.Random) -> list[float | None]:
    """For a searcher with one loss and no limits. Each call weighs the objectives anew (ParEGO; Knowles, 2006)."""
    whole = [each for each in observations if len(each.losses) == objectives]
    if objectives == 1 and all(each.keeps_limits for each in whole):
        return [each.loss for each in observations]
    weights = [rng.expovariate(1) for _ in range(objectives)]
    places = zip(*map(pareto.ranks, zip(*(each.losses for each in whole), strict=True)), strict=True)
    found = {}
    for each, own in zip(whole, places, strict=True):
        weighed = [weight * place / len(whole) / sum(weights) for weight, place in zip(weights, own, strict=True)]
        found[each] = max(weighed) + sum(weighed) / 20 + 2 * (not each.keeps_limits)
    return [*map(found.get, observations)]


class History:
    def __init__(self, objectives: int = 1, bounds: dict[str, Bound] | None = None) -> None:
        self.objectives, self.bounds = objectives, bounds or {}
        self.is_screening = False
        """The next trial is to run only briefly."""
        self.observations: list[Observation] = []
        self._taken: collections.Counter[str] = collections.Counter()

    def add(self, observation: Observation) -> Observation:
        self.observations.append(observation)
        self.reserve(observation.point)
        return observation

    def reserve(self, point: Point) -> None:
        """Keeps a point from being suggested, without saying anything about it."""
        self._taken[identity(point)] += 1

    def move(self, observation: Observation, point: Point) -> None:
        """What was proposed stays taken, since it would come to the same again."""
        if identity(point) != identity(observation.point):
            observation.asked, observation.point = observation.point, point
            self.reserve(point)

    def withdraw(self, observation: Observation) -> None:
        self.observations.remove(observation)
        self._taken[identity(observation.point)] -= 1

    def is_taken(self, point: Point) -> bool:
        return self._taken[identity(point)] > 0

    def sample(self, most: int) -> list[Observation]:
        """At most `most` observations, so that an ask costs the same at any length: the best, and the newest."""
        if len(self.observations) <= most:
            return self.observations
        losses = {at: each.losses for at, each in enumerate(self.observations) if each.loss is not None}
        best = sorted(losses, key=lambda at: (not self.observations[at].keeps_limits, losses[at]))
        if self.objectives > 1:
            whole = (at for at in best if self.observations[at].keeps_limits and len(losses[at]) > 1)
            best = pareto.spread_out(pareto.undominated(whole, losses.__getitem__), losses.__getitem__, most // 2)
        kept = set(best[: most // (3 if self.objectives == 1 else 2)])
        newest = (index for index in reversed(range(len(self.observations))) if index not in kept)
        while len(kept) < most:
            kept.add(next(newest))
        return [self.observations[index] for index in sorted(kept)]


class Searcher(abc.ABC):
    exhaustive = False
    """It walks through a list of points in order, suggests none that is taken, and the search ends with it."""

    def __init__(self, space: Space, seed: int) -> None:
        self.seed = seed
        self.move_to(space)

    def move_to(self, space: Space) -> None:
        """At first, and whenever trials have shown more of an open space."""
        self.space = space

    @abc.abstractmethod
    def suggest(self, history: History, rng: random.Random) -> Point | None:
        """A point of the space. It may be one that is taken; None if there is no idea left."""

    def learn_from(self, warm_starts: Sequence[WarmStart]) -> None:  # noqa: B027
        """For one that can do more with them than to begin at their best."""

    def close(self) -> None:  # noqa: B027
        """The search is over."""


def random_point(space: Space, rng: random.Random, fixed: Point | None = None) -> Point:
    given = fixed or {}
    return space.build(lambda name, dimension: given[name] if name in given else dimension.from_unit(rng.random()))


def refuse_if_open(space: Space, who: str) -> None:
    if space.open:
        raise SetupError(
            f"{who} needs all the parameters beforehand, and here some come from lt.suggest, or from a dimension that "
            "not every trial reaches. Use another search, or declare them with when=."
        )
