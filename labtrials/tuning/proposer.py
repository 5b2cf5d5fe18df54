"""Which point a new trial gets, and what the search is told of the finished ones."""

import collections
import random
from collections.abc import Sequence
from dataclasses import dataclass

from labtrials.core.messages import PruneRule
from labtrials.core.records import BAD, TrialRecord
from labtrials.core.space import Point, identity
from labtrials.search.history import History, Observation, random_point
from labtrials.search.selection import Search
from labtrials.tuning.pruning import Pruner
from labtrials.tuning.snapshot import Snapshot

_CURVES_READ = 100


@dataclass(frozen=True, eq=False)
class Request:
    """For `count` more trials: first at `starts`, whose missing keys are drawn, and then as `search` says."""

    count: int
    search: Search
    starts: tuple[Point, ...] = ()


def starts_to_come(state: Snapshot, starts: Sequence[Point]) -> tuple[Point, ...]:
    """Each trial so far can stand for one of them."""
    tried = [trial.point for trial in state.trials if trial.lost or state.counts(trial)] if starts else []
    keys_of, left = {frozenset(start) for start in starts}, []
    matches: dict[tuple[frozenset[str], str], list[int]] = collections.defaultdict(list)
    for index, point in enumerate(tried):
        for keys in (keys for keys in keys_of if keys <= point.keys()):
            matches[keys, identity({name: point[name] for name in keys})].append(index)
    used: set[int] = set()
    for start in starts:
        unused = (index for index in matches[frozenset(start), identity(start)] if index not in used)
        if (match := next(unused, None)) is None:
            left.append(start)
        else:
            used.add(match)
    return tuple(left)


def trials_to_come(state: Snapshot, n: int, starts: Sequence[Point]) -> int:
    """To make `n` in all. A finite space may have fewer."""
    wanted = n - state.counted
    if state.space.size is None or state.space.size >= n:
        return max(0, wanted)
    taken = {identity(trial.point) for trial in state.trials if state.counts(trial)}
    repeats = len(starts) - len({identity(s) for s in starts} - taken)
    return max(0, min(wanted, state.space.size - len(taken) + repeats))


class Proposer:
    def __init__(self, state: Snapshot, prune: bool) -> None:
        self._prune = prune
        self._remaining: dict[Request, int] = {}
        self._starts: dict[Request, collections.deque[Point]] = {}
        self._asked_for: dict[int, Request] = {}
        self._avoided: list[Point] = []
        self.listed: set[int] = set()
        """The trials whose points came from a grid or from the user's list."""
        self.tell_all(state)
        # A trial that was running when its kernel died may have killed it: it goes last, and only once more.
        lost = [trial.point for trial in state.trials if trial.lost and state.space.contains(trial.point)]
        losses = collections.Counter(map(identity, lost))
        self._second_chances = [p for p in lost if losses[identity(p)] == 1 and not self.history.is_taken(p)]
        for point in lost:
            self._avoid(point)

    def tell_all(self, state: Snapshot) -> None:
        """Afresh, as when the scores have changed."""
        self.history, self._pruner = History(), Pruner()
        self._open: dict[int, Observation] = {}
        counted = [] if state.revision.single else [*filter(state.counts, state.trials)]
        for index, trial in enumerate(counted):
            self.began(trial)
            if trial not in state.unfinished:
                self._observe(state, trial, curves=len(counted) - index <= _CURVES_READ)
        for point in self._avoided:
            self.history.reserve(point)

    def _avoid(self, point: Point) -> None:
        self._avoided.append(point)
        self.history.reserve(point)

    @property
    def remaining(self) -> int:
        return sum(self._remaining.values())

    def add(self, request: Request) -> None:
        self._remaining[request], self._starts[request] = request.count, collections.deque(request.starts)

    def propose(self, state: Snapshot) -> Point | None:
        """For the next trial, by the oldest request. None if that has no point left, which ends it."""
        request, number = next(each for each, count in self._remaining.items() if count), state.next_number
        starts = self._starts[request]
        if starts or request.search.exhaustive:
            self.listed.add(number)
        point = self._completed(state, starts.popleft()) if starts else request.search.ask(self.history, number)
        if point is None and self._second_chances:
            point = self._second_chances.pop(0)
        self._remaining[request] = 0 if point is None else self._remaining[request] - 1
        if point is not None:
            self._asked_for[number] = request
        return point

    def _completed(self, state: Snapshot, start: Point) -> Point:
        rng = random.Random(f"{state.revision.seed}/start/{state.next_number}")
        points = [random_point(state.space, rng, start) for _ in range(20)]
        return next((point for point in points if not self.history.is_taken(point)), points[0])

    def began(self, trial: TrialRecord) -> None:
        self._open[trial.number] = self.history.add(Observation(trial.point))

    def tell(self, state: Snapshot, trial: TrialRecord, avoid: bool = False) -> None:
        """A trial has finished. `avoid` keeps the point of a cancelled one from coming straight back."""
        request = self._asked_for.pop(trial.number, None)
        if trial.status != "cancelled":
            self._observe(state, trial, curves=True)
            return
        self.history.withdraw(self._open.pop(trial.number))
        if request:
            self._remaining[request] += 1
        if avoid:
            self._avoid(trial.point)

    def _observe(self, state: Snapshot, trial: TrialRecord, curves: bool) -> None:
        observation, revision = self._open.pop(trial.number), state.revision
        if self._prune and curves and trial.status in ("ok", "pruned"):
            self._pruner.observe(trial, revision.metric, revision.maximize)
        if identity(ran := state.point_that_ran(trial)) != identity(trial.point):
            observation.outcome = "bad"
            if not state.space.contains(ran):
                return
            observation = self.history.add(Observation(ran))
        observation.outcome = "bad" if trial.status in BAD else "pruned" if trial.status == "pruned" else "ok"
        if trial.score is not None:
            projected = self._pruner.projected(trial) if trial.status == "pruned" and curves else None
            observation.loss = trial.score * revision.sign if projected is None else projected

    def prune_rule(self) -> PruneRule | None:
        return self._pruner.rule()

    @property
    def has_a_curve(self) -> bool:
        return self._pruner.metric is not None

    def close(self) -> None:
        for request in self._remaining:
            request.search.close()
