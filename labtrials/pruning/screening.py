"""The lowest rung of pruning: many settings run at low fidelity, and the most promising are promoted to a full run.

All of it follows from the records, so a sweep that was interrupted goes on where it was.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable

from labtrials.core import repeats
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.results.snapshot import Snapshot

_MOST_SCREENED, _FEWEST_SCREENED, _SHARE_OF_N = 20, 4, 0.5
_SHARE_OF_THE_BUDGET = 0.4
_TIME_FOR_A_BEST = 1.5
"""So many full trials' time must be left, or screening could end a sweep without a score."""
_PROMOTED, _ABOUT_AS_LONG = 2, 1.5
_TOO_MANY_WHOLE = 4
"""With so many trials that ran to their end, it is too late to begin."""


def fewest_trials(workers: int) -> int:
    """A smaller sweep screens nothing."""
    return math.ceil(max(_FEWEST_SCREENED, 2 * workers) / _SHARE_OF_N)


def _full_length(trial: TrialRecord) -> float:
    """Its seconds, were it run in full. That is too high by as much as a run takes to begin."""
    run = trial.screening_run
    return run.duration / run.fidelity if run else 0.0


def promoted(trial: TrialRecord) -> TrialRecord:
    again = trial.with_attempt(repeats.new_attempt(trial.run))
    return dataclasses.replace(again, status="pending", scores=(), metric=None)


class Screening:
    """For a sweep of `n` trials. `elapsed` gives the seconds that have gone of the `budget`."""

    def __init__(self, n: float, budget: float | None, elapsed: Callable[[], float]) -> None:
        self._most, self._budget, self._elapsed = int(min(_MOST_SCREENED, n * _SHARE_OF_N)), budget, elapsed
        self.running: set[int] = set()
        """The trials that are to stop early, and have not yet."""

    def has_time(self, full_length: float) -> bool:
        """Whether one more can be screened, if a trial takes so many seconds in full."""
        budget, elapsed = self._budget, self._elapsed()
        if not budget:
            return True
        return elapsed < _SHARE_OF_THE_BUDGET * budget and elapsed + _TIME_FOR_A_BEST * full_length < budget

    def wants_more(self, state: Snapshot) -> bool:
        if state.tally.get("ok", 0) >= _TOO_MANY_WHOLE or self._most < max(_FEWEST_SCREENED, 2 * state.workers):
            return False
        screened = [trial for trial in state.trials if trial.screening_run]
        has_promoted = any(not trial.run.is_screened for trial in screened)
        if has_promoted or len(screened) + len(self.running) >= self._most:
            return False
        return self.has_time(0 if state.best or not screened else statistics.median(map(_full_length, screened)))

    def candidates(self, state: Snapshot) -> list[TrialRecord]:
        """The trials of which one is to be promoted now. More are promoted while none has come to a score."""
        early = state.trials[: 10 * _MOST_SCREENED]
        screened = [trial for trial in early if trial.screening_run and state.counts(trial)]
        waiting = [trial for trial in screened if trial.run.is_screened and trial.status not in UNFINISHED]
        all_failed = not state.best and all(trial.number in self.running for trial in state.unfinished)
        return self.in_time(state, waiting) if len(screened) - len(waiting) < _PROMOTED or all_failed else []

    def in_time(self, state: Snapshot, trials: list[TrialRecord]) -> list[TrialRecord]:
        """Those that would end within the budget. While there is no best, the shortest are tried in any case."""
        left = self._budget - self._elapsed() if self._budget else math.inf
        shortest = 0.0 if state.best else min(map(_full_length, trials), default=0.0)
        return [trial for trial in trials if _full_length(trial) <= max(left, _ABOUT_AS_LONG * shortest)]
