"""Which point a new trial gets, and what the search is told of the finished ones."""

import collections
import dataclasses
import math
import random
from collections.abc import Sequence

from labtrials.core import repeats
from labtrials.core.space import Point, identity
from labtrials.core.trials import BAD, TrialRecord
from labtrials.pruning.pruner import Referee, repeat_losses
from labtrials.pruning.screening import Screening, taken_up
from labtrials.results.snapshot import Snapshot
from labtrials.search import observing
from labtrials.search.history import Observation, random_point
from labtrials.search.requests import Request, Submit
from labtrials.search.selection import Search

_CURVES_READ = 100
_SCREENED_WITH = 3
"""The first trials, which may have run in full to show the length, compare with those that were screened."""


def _as_started(state: Snapshot, trial: TrialRecord) -> Point:
    keys = state.first_suggested(trial)
    return trial.point | keys | {name: value for name, (kind, value) in trial.hints.items() if kind == "start"}


def starts_to_come(state: Snapshot, starts: Sequence[Point]) -> tuple[Point, ...]:
    """Each trial so far can stand for one of them."""
    trials = (
        [each for each in state.trials if each.lost or state.counts(each) or repeats.can_resume(each)] if starts else []
    )
    tried = [_as_started(state, trial) for trial in trials]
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
    if state.space.open or state.learnt or state.space.size is None or state.space.size >= n:
        return max(0, wanted)
    taken = {identity(trial.point) for trial in state.trials if state.counts(trial)}
    again = len(starts) - len({identity(s) for s in starts} - taken)
    return max(0, min(wanted, state.space.size - len(taken) + again))


class Proposer:
    def __init__(self, state: Snapshot, prune: bool, screening: Screening | None = None) -> None:
        self._prune, self.screening = prune, screening
        self._remaining: dict[Request, int] = {}
        self._starts: dict[Request, collections.deque[Point]] = {}
        self._asked_for: dict[int, Request] = {}
        self._avoided: list[Point] = []
        self.listed: set[int] = set()
        """The trials whose points came from a grid or from the user's list."""
        resumable = [each for each in state.trials if repeats.can_resume(each) and state.space.contains(each.point)]
        self._resumable = [each.number for each in (screening.in_time(state, resumable) if screening else resumable)]
        self._is_stuck = False
        self.tell_all(state)
        # A trial that was running when its kernel died may have killed it: it goes last, and only once more.
        lost = [
            state.point_drawn(trial)
            for trial in state.trials
            if trial.lost and state.space.contains(trial.point) and trial.number not in self._resumable
        ]
        losses = collections.Counter(map(identity, lost))
        self._second_chances = [p for p in lost if losses[identity(p)] == 1 and not self.history.is_taken(p)]
        for point in lost:
            self._avoid(point)

    def tell_all(self, state: Snapshot) -> None:
        """Afresh, as when the scores or the space have changed."""
        self.history, self.referee, self._space = (
            observing.empty_history(state),
            Referee(state, self._prune),
            state.searched,
        )
        self._is_stuck = False
        self._open: dict[int, Observation] = {}
        self._screened: dict[int, Observation] = {}
        self._early: dict[int, float] = {}
        counted = [] if state.revision.single else [*filter(state.counts, state.trials)]
        for index, trial in enumerate(counted):
            self.began(state, trial)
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

    def give_up(self) -> None:
        self._remaining, self._asked_for = dict.fromkeys(self._remaining, 0), {}

    def startable(self, state: Snapshot) -> int:
        """None can be proposed while only the trials that run can show more of the space."""
        return (0 if self._is_stuck and state.searched is self._space else self.remaining) + bool(self.owed(state))

    def _screens(self, state: Snapshot) -> bool:
        """Whether the next new trial is only screened."""
        if not self.screening or not self.remaining or not self.screening.wants_more(state):
            return False
        return self.referee.pruner.briefly() is not None

    def owed(self, state: Snapshot) -> TrialRecord | None:
        """The screened trial to take up next, once no more are screened."""
        is_due = not self._screens(state) and not (self._resumable and self.remaining)
        trials = self.screening.owed(state) if self.screening and is_due else []
        return min(trials, key=lambda each: self._early.get(each.number, math.inf), default=None)

    def propose(self, state: Snapshot) -> Submit | TrialRecord | None:
        """By the oldest request: a new trial, or one to resume. None if there is no point now, or none left."""
        if state.searched is not self._space and not state.revision.single:
            self.tell_all(state)
        if promising := self.owed(state):
            self.history.withdraw(self._screened.pop(promising.number))
            self._asked_for[promising.number] = next(iter(self._remaining))  # If it is stopped, n lacks one.
            return taken_up(promising)
        self.history.is_screening = self._screens(state)
        request, number = next(each for each, count in self._remaining.items() if count), state.next_number
        request.search.follow(state.searched)
        starts = self._starts[request]
        proposal: Submit | TrialRecord | None
        if self._resumable and not request.search.within:
            proposal = state.trial(number := self._resumable.pop(0))
            proposal = proposal and repeats.resumed(proposal)
        else:
            if starts or request.search.exhaustive:
                self.listed.add(number)
            proposal = self._completed(state, starts.popleft()) if starts else self._searched(state, request.search)
        if proposal:
            self._remaining[request] -= 1
            self._asked_for[number] = request
            if self.screening and self.history.is_screening and number not in self.listed:
                self.screening.running.add(number)
        elif state.searched.open and state.unfinished:
            self._is_stuck = True
        else:
            self._remaining[request] = 0
        return proposal

    def _searched(self, state: Snapshot, search: Search) -> Submit | None:
        if start := search.earlier_best(self.history, state.next_number):
            return Submit(start[0], hints=start[1], centred=True)
        point = search.ask(self.history, state.next_number)
        if point is None and self._second_chances:
            point = self._second_chances.pop(0)
        if point is None and state.searched.open and not state.unfinished and state.tally.keys() <= BAD:
            point = random_point(search.space, random.Random(state.next_number))  # None got far enough to show more.
        first = not self.history.observations and search.starts_in_the_middle
        return None if point is None else Submit(point, centred=first and state.searched.open)

    def _completed(self, state: Snapshot, start: Point) -> Submit:
        rng = random.Random(f"{state.revision.seed}/start/{state.next_number}")
        points = [random_point(state.space, rng, start) for _ in range(20)]
        point = next((point for point in points if not self.history.is_taken(point)), points[0])
        return Submit(
            point, hints={name: ("start", each) for name, each in start.items() if name not in state.space.axes}
        )

    def began(self, state: Snapshot, trial: TrialRecord) -> None:
        self._open[trial.number] = self.history.add(Observation(state.point_drawn(trial)))

    def tell(self, state: Snapshot, trial: TrialRecord, avoid: bool = False) -> None:
        """A trial has finished. `avoid` keeps the point of a cancelled one from coming straight back."""
        request, self._is_stuck = self._asked_for.pop(trial.number, None), False
        if self.screening:
            self.screening.running.discard(trial.number)
        if trial.status != "cancelled":
            self._observe(state, trial, curves=True)
            return
        self.history.withdraw(self._open.pop(trial.number))
        if request:
            self._remaining[request] += 1
        if avoid:
            self._avoid(state.point_drawn(trial))

    def _observe(self, state: Snapshot, trial: TrialRecord, curves: bool) -> None:
        observation = self._open.pop(trial.number)
        if self._prune:
            self.referee.observe(state, trial, curves)
        self.history.move(observation, drawn := state.point_drawn(trial))
        if identity(ran := state.point_that_ran(trial)) != identity(drawn):
            too_large = next((run for run in trial.runs if run.status == "oom"), trial.runs[0])
            as_drawn = dataclasses.replace(trial, runs=(too_large,), status="oom")
            observing.note_limits(self.history, observation, state, as_drawn)
            if not state.searched.contains(ran):
                return
            observation = self.history.add(Observation(ran))
        observing.note_limits(self.history, observation, state, trial)
        if observation.outcome == "ok" and state.is_scored(trial):
            observing.note_losses(observation, state, trial)
            observation.repeats = tuple(repeat_losses(state, trial).values()) if state.revision.repeats > 1 else ()
        elif observation.outcome == "pruned":
            observation.loss = self.referee.projected(state, trial, curves)
        if trial.run.screened_at:
            observation.outcome, self._screened[trial.number] = "screened", observation
        if self._prune and (trial.screening_run or (trial.status == "ok" and trial.number < _SCREENED_WITH)):
            observation.early = self.referee.pruner.early_loss(trial)
            self._early[trial.number] = math.inf if observation.early is None else observation.early

    def close(self) -> None:
        for request in self._remaining:
            request.search.close()
