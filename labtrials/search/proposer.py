"""Which trial comes next: one to promote, to resume or to run again, one that the user gave, or the search's own."""

import collections
import random
import statistics

from labtrials.core import resuming
from labtrials.core.messages import Notice
from labtrials.core.space import Point, Space
from labtrials.core.trials import BAD, TrialRecord
from labtrials.pruning.pruner import Pruner
from labtrials.pruning.screening import promoted
from labtrials.results.snapshot import Snapshot
from labtrials.search import patience
from labtrials.search.budget import Budget
from labtrials.search.history import History, random_point
from labtrials.search.observing import Observer, latest_durations
from labtrials.search.order import FixedOrder, lag_for
from labtrials.search.requests import Request, Submit, resumable
from labtrials.search.selection import Search

_DRAWS_FOR_A_START = 20
_QUICK_FROM, _QUICK_UP_TO = 0.05, 0.5
"""Beside trials of so many seconds an ask is felt. Longer ones are worth a wait, and shorter ones could not hide it."""


class Proposer:
    """Its public methods take the sweep as it is. With `fixed_order`, it goes only by a part of that.

    With `may_hurry`, what it proposes may depend on how long trials take, which a seed could not repeat.
    """

    def __init__(
        self,
        state: Snapshot,
        pruner: Pruner | None = None,
        patience: int | None = None,
        fixed_order: bool = False,
        budget: Budget | None = None,
        may_hurry: bool = False,
    ) -> None:
        self._pruner, self._patience, self._budget = pruner, patience, budget
        self._may_hurry = may_hurry
        self._ahead: tuple[Search, Space, Point] | None = None
        """A point that was asked for while all workers were busy, with the search and the space that it is from."""
        self._order = FixedOrder(state) if fixed_order else None
        self._remaining: dict[Request, float] = {}
        self._starts: dict[Request, collections.deque[Point]] = {}
        self._asked_for: dict[int, Request] = {}
        self._avoided: list[Point] = []
        self.listed: set[int] = set()
        """The trials whose points came from a grid or from the user's list."""
        self.notices: list[Notice] = []
        """For its caller to take."""
        self._observe_all(state)
        in_the_space = [trial for trial in state.trials if trial.purpose == "search" and state.has_point(trial.point)]
        cut_off = resumable(state)
        self._resumable = [trial.number for trial in (pruner.in_time(state, cut_off) if pruner else cut_off)]
        self._stopped_too_soon = [state.point_drawn(trial) for trial in in_the_space if state.would_get_further(trial)]
        for trial in in_the_space:
            if trial.lost and not resuming.can_resume(trial):  # It may be what has killed its kernel.
                self._avoid(state.point_drawn(trial))

    @property
    def history(self) -> History:
        return self._observer.history

    @property
    def remaining(self) -> float:
        return sum(self._remaining.values())

    def known(self, state: Snapshot) -> Snapshot:
        return self._order.known(state) if self._order else state

    def _observe_all(self, known: Snapshot) -> None:
        self._observer, self._space = Observer(known, self._pruner), known.searched
        self._is_stuck, self._ahead = False, None
        """No point is left, unless a trial that is running shows more of the space."""
        for point in self._avoided:
            self.history.reserve(point)

    def _avoid(self, point: Point) -> None:
        self._avoided.append(point)
        self.history.reserve(point)

    def add(self, request: Request) -> None:
        self._remaining[request], self._starts[request] = request.count, collections.deque(request.starts)

    def add_to_the_latest(self, count: int) -> bool:
        """Returns whether there is a request to add to."""
        latest = next((request for request in reversed(self._remaining) if not request.search.within), None)
        if latest:
            self._remaining[latest] += count
        return latest is not None

    def rescore(self, state: Snapshot) -> None:
        """The sweep has another metric now."""
        if self._order:
            self._order.rescore(state)
        self._observe_all(self.known(state))

    def startable(self, state: Snapshot) -> float:
        """How many more trials it wants, or 0 if none can be proposed until a running one has ended."""
        order = self._order
        while order and order.unheard:
            self._is_stuck = self._is_stuck and not order.has_shown_endless_values(state)
            repeats_at_once = 1 if self._pruner else state.revision.repeats
            wants_one = state.revision.is_asked_from_outside or self._wanted(self.known(state))
            if wants_one and len(order.unheard) < lag_for(state.workers, repeats_at_once):
                break
            result = order.next_result(state)
            if result is None:
                return 0
            self._hear(state, result)
        return self._wanted(self.known(state))

    def _wanted(self, known: Snapshot) -> float:
        is_out_of_time = self._budget and self._budget.is_too_short(known)
        new = 0 if is_out_of_time or (self._is_stuck and known.searched is self._space) else self.remaining
        return new + 1 if self._to_promote(known) else new

    def has_more(self, state: Snapshot) -> bool:
        return bool(self.remaining or (self._order and self._order.unheard) or self._to_promote(self.known(state)))

    def may_promote(self, state: Snapshot) -> bool:
        if self._pruner is None:
            return False
        has_unheard = self._order and any(t and t.run.is_screened for t in map(state.trial, self._order.unheard))
        return bool(has_unheard or self._pruner.promotion_candidates(self.known(state)))

    def _screens_the_next(self, known: Snapshot) -> bool:
        return bool(self._pruner and self.remaining and self._pruner.screens_the_next(known))

    def _to_promote(self, known: Snapshot) -> TrialRecord | None:
        if self._pruner is None or self._screens_the_next(known) or (self._resumable and self.remaining):
            return None
        return next(iter(self._pruner.promotion_candidates(known)), None)

    def propose(self, state: Snapshot) -> Submit | TrialRecord | None:
        """A new trial, or a stored one with runs to do, by the oldest request. None if there is no point now."""
        known = self.known(state)
        if known.searched is not self._space:
            self._observe_all(known)
        promising = self._to_promote(known)
        if promising:
            self._asked_for[promising.number] = next(iter(self._remaining))  # If it is cancelled, n lacks one.
            return promoted(promising)
        self.history.is_screening = self._screens_the_next(known)
        request = next(request for request, count in self._remaining.items() if count)
        request.search.follow(known.searched)
        proposal = self._resumed(state, request) or self._new(state, request)
        if proposal:
            number = proposal.number if isinstance(proposal, TrialRecord) else state.next_number
            self._remaining[request] -= 1
            self._asked_for[number] = request
            is_under_way = isinstance(proposal, TrialRecord) and bool(proposal.run.live.inherited)
            if self._pruner and self.history.is_screening and number not in self.listed and not is_under_way:
                self._pruner.screen(number)
        elif known.searched.open and known.unfinished:
            self._is_stuck = True
        else:
            self._remaining[request] = 0
        return proposal

    def _resumed(self, state: Snapshot, request: Request) -> TrialRecord | None:
        trial = state.trial(self._resumable.pop(0)) if self._resumable and not request.search.within else None
        return trial and resuming.resumed(trial)

    def _new(self, state: Snapshot, request: Request) -> Submit | None:
        starts, number = self._starts[request], state.next_number
        if starts or request.search.exhaustive:
            self.listed.add(number)
        if starts:
            return self._completed(state, starts.popleft())
        while self._stopped_too_soon and not request.search.within:
            point = self._stopped_too_soon.pop(0)
            if not self.history.is_taken(point):
                return Submit(point)
        return self._searched(state, request.search)

    def _searched(self, state: Snapshot, search: Search) -> Submit | None:
        known, number = self.known(state), state.next_number
        earlier_best = search.earlier_best(self.history, number)
        if earlier_best:
            return Submit(earlier_best[0], hints=earlier_best[1], centred=True)
        first_trial = search.first_trial(self.history, number)
        if first_trial:
            self.notices.append(
                Notice(f"The first trials are settings that do well on other tables, for {first_trial[1]}.")
            )
            return Submit(first_trial[0])
        ahead, self._ahead = self._ahead, None
        is_still_good = ahead and ahead[:2] == (search, known.searched) and not self.history.is_taken(ahead[2])
        point = ahead[2] if ahead and is_still_good else self._ask(state, search)
        if point is None and known.searched.open:
            none_got_further = not known.unfinished and known.tally.keys() <= BAD
            if none_got_further or (self._order and self._order.has_shown_endless_values(state)):
                point = random_point(search.space, random.Random(number))  # The trial draws the rest by itself.
        is_the_first = not self.history.observations and search.starts_in_the_middle
        return None if point is None else Submit(point, centred=is_the_first and known.searched.open)

    def _is_hurried(self, state: Snapshot) -> bool:
        durations = latest_durations(state) if self._may_hurry else ()
        return bool(durations) and _QUICK_FROM <= statistics.median(durations) <= _QUICK_UP_TO

    def _ask(self, state: Snapshot, search: Search) -> Point | None:
        allowance = self._budget.allowance(state, self.remaining) if self._budget else None
        if allowance and self.history.is_screening:  # These runs are cheap already, and are there to look widely.
            allowance = allowance._replace(thrift=0.0)
        self.history.allowance = allowance
        self.history.is_hurried = self._is_hurried(state)
        point = search.ask(self.history, state.next_number)
        self.notices += [Notice(text, warning=True) for text in search.warnings]
        return point

    def ask_ahead(self, state: Snapshot) -> None:
        """While all workers are busy. The point lacks one result, and in return the next free worker need not wait."""
        request = next((request for request, count in self._remaining.items() if count), None)
        if self._ahead or request is None or self._starts[request] or not request.search.is_slow_to_ask(self.history):
            return
        if state.searched is self._space and not self.history.is_screening and self._is_hurried(state):
            request.search.follow(self._space)
            point = self._ask(state, request.search)
            self._ahead = None if point is None else (request.search, self._space, point)

    def _completed(self, state: Snapshot, start: Point) -> Submit:
        rng = random.Random(f"{state.revision.seed}/start/{state.next_number}")
        points = [random_point(state.space, rng, start) for _ in range(_DRAWS_FOR_A_START)]
        point = next((point for point in points if not self.history.is_taken(point)), points[0])
        suggested = {name: value for name, value in start.items() if name not in state.space.axes}
        return Submit(point, hints={name: ("start", value) for name, value in suggested.items()})

    def began(self, state: Snapshot, trial: TrialRecord) -> None:
        if self._order:
            self._order.began(state, trial)
        self._observer.began(self.known(state), trial)
        if self._order and self._pruner:
            self._pruner.hold(self.known(state), trial.number)

    def tell(self, state: Snapshot, trial: TrialRecord) -> None:
        """A trial has ended. In a fixed order, a result waits for its turn."""
        if not self._order or trial.status == "cancelled":
            self._hear(state, trial)

    def _hear(self, state: Snapshot, trial: TrialRecord) -> None:
        if self._order:
            self._order.hear(state, trial)
        known, request, self._is_stuck = self.known(state), self._asked_for.pop(trial.number, None), False
        if self._pruner:
            self._pruner.release(trial.number)
        if trial.status == "cancelled":
            self._observer.cancelled(trial)
            if request:
                self._remaining[request] += 1
            if trial.declined:  # Else its point would come straight back.
                self._avoid(known.point_drawn(trial))
            return
        self._observer.ended(known, trial)
        if self._pruner and not state.revision.is_asked_from_outside:
            self.notices += filter(None, [self._pruner.why_nothing_is_pruned(known, trial)])
        has_starts_left = any(self._starts.values())
        if self.remaining and not has_starts_left and patience.has_run_out(known, self._patience, known.batch().first):
            self.notices.append(patience.notice(known, self._patience))
            self._remaining, self._asked_for = dict.fromkeys(self._remaining, 0), {}

    def close(self) -> None:
        for request in self._remaining:
            request.search.close()
