"""What the time that is left of a budget means for the next trial."""

import math
import statistics
from collections.abc import Callable

from labtrials.core.messages import Notice
from labtrials.core.revisions import Revision
from labtrials.core.units import format_duration
from labtrials.results.snapshot import Snapshot
from labtrials.search.history import Allowance
from labtrials.search.observing import latest_durations

_WORTH_A_WORD = 1.0  # seconds


def is_for_all_runs(revision: Revision) -> bool:
    """Whether a budget counts what earlier runs of the cell have spent. Other tuners' timeouts are for one call."""
    return bool(revision.name) and not revision.single and not revision.is_asked_from_outside


def used_up(seconds: float, left: float, revision: Revision) -> Notice:
    nearly = ", or too nearly so for another trial" if left >= _WORTH_A_WORD else ""
    text = f"The budget of {format_duration(seconds)} is used up{nearly}."
    how = f" It counts all the time that {revision.name} has run: to go on, raise it and run the cell again."
    return Notice(text + how if is_for_all_runs(revision) else text)


class Budget:
    """`elapsed` gives the seconds that have gone."""

    def __init__(self, seconds: float, elapsed: Callable[[], float]) -> None:
        self.seconds, self.elapsed = seconds, elapsed

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed()

    def _for_a_run(self, state: Snapshot) -> float:
        return self.left / math.ceil(state.revision.repeats / state.workers)

    def is_too_short(self, state: Snapshot) -> bool:
        """Whether no new trial would end in time. The fewer have ended, the more the next may undercut the quickest."""
        durations = latest_durations(state)
        return bool(durations) and self._for_a_run(state) < min(durations) * (1 - 1 / len(durations))

    def allowance(self, state: Snapshot, trials_to_come: float) -> Allowance:
        """Thrift falls as the budget is spent, which is the cost cooling of Lee and others (2020).

        There is none if the trials that were asked for fit anyway, nor on a front, whose costly end is wanted too.
        """
        durations, runs_for_a_worker = latest_durations(state), trials_to_come * state.revision.repeats / state.workers
        is_short = trials_to_come == math.inf or runs_for_a_worker * statistics.fmean(durations or [0]) > self.left
        is_thrifty = is_short and len(state.revision.objectives) == 1
        return Allowance(self._for_a_run(state), max(self.left / self.seconds, 0) if is_thrifty else 0.0)
