"""The start of a sweep with `prune`: many settings run briefly, and the most promising are taken up again in full.

All of it follows from the records, so a sweep that was interrupted goes on where it was.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable

from labtrials.core import repeats
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.pruning.pruner import has_one_aim
from labtrials.results.snapshot import Snapshot

_MOST_SCREENED, _FEWEST_SCREENED, _SHARE_OF_N = 20, 4, 0.5
_SHARE_OF_THE_BUDGET, _TIME_FOR_A_BEST = 0.4, 1.5  # The second is in whole trials.
_TAKEN_UP, _ABOUT_AS_LONG = 2, 1.5
_TOO_MANY_WHOLE = 4
"""With so many that ran to their end, it is too late to begin."""


def suits(state: Snapshot) -> bool:
    """A brief run shows nothing of other folds, of other objectives or of limits."""
    revision = state.revision
    return revision.repeats == 1 and has_one_aim(revision) and not revision.single


def _length(trial: TrialRecord) -> float:
    """In seconds, were it run in full. It is too high by as much as a run takes to begin."""
    run = trial.screening_run
    return run.duration / run.screened_at if run else 0.0


def taken_up(trial: TrialRecord) -> TrialRecord:
    again = repeats.with_attempts(trial, [repeats.afresh(trial.run)])
    return dataclasses.replace(again, status="pending", scores=(), metric=None)


class Screening:
    """`elapsed` gives the seconds that have gone of the `budget`."""

    def __init__(self, n: int, budget: float | None, elapsed: Callable[[], float]) -> None:
        self._most, self._budget, self._elapsed = min(_MOST_SCREENED, int(n * _SHARE_OF_N)), budget, elapsed
        self.running: set[int] = set()
        """The trials that are to stop early, and have not yet."""

    def has_time(self, whole: float = 0.0) -> bool:
        """For one more, if a trial takes so many seconds in full."""
        budget, elapsed = self._budget, self._elapsed()
        return not budget or (elapsed < _SHARE_OF_THE_BUDGET * budget and elapsed + _TIME_FOR_A_BEST * whole < budget)

    def wants_more(self, state: Snapshot) -> bool:
        if state.tally.get("ok", 0) >= _TOO_MANY_WHOLE or self._most < max(_FEWEST_SCREENED, 2 * state.workers):
            return False
        screened = [trial for trial in state.trials if trial.screening_run]
        if len(screened) + len(self.running) >= self._most or any(not each.run.screened_at for each in screened):
            return False
        lengths = [*map(_length, screened)]
        return self.has_time(0 if state.best or not lengths else statistics.median(lengths))

    def owed(self, state: Snapshot) -> list[TrialRecord]:
        """The trials of which one is to be taken up now. More are while none has come to a score."""
        trials = [trial for trial in state.trials[: 10 * _MOST_SCREENED] if trial.screening_run and state.counts(trial)]
        waiting = [trial for trial in trials if trial.run.screened_at and trial.status not in UNFINISHED]
        all_failed = not state.best and all(each.number in self.running for each in state.unfinished)
        return self.in_time(state, waiting) if len(trials) - len(waiting) < _TAKEN_UP or all_failed else []

    def in_time(self, state: Snapshot, trials: list[TrialRecord]) -> list[TrialRecord]:
        """Those that would end within the budget. While there is no best, the shortest are tried in any case."""
        left = self._budget - self._elapsed() if self._budget else math.inf
        shortest = 0.0 if state.best else min(map(_length, trials), default=0.0)
        return [trial for trial in trials if _length(trial) <= max(left, _ABOUT_AS_LONG * shortest)]
