"""When `patience` ends a search."""

import itertools

from labtrials.core.messages import Notice
from labtrials.core.options import DEFAULT_N
from labtrials.core.trials import UNFINISHED
from labtrials.core.units import count_of
from labtrials.results.snapshot import Snapshot


def has_run_out(state: Snapshot, patience: int | None, since: int = 0) -> bool:
    """Whether so many trials, from the position `since` on, have finished after the best or the last of the front."""
    if not patience:
        return False
    if not state.best:  # With no number of trials to reach, nothing else would end a search that never gets a score.
        return state.batch().is_open_ended and state.done - since >= max(patience, DEFAULT_N)
    gains = state.front if len(state.revision.objectives) > 1 else (state.best,)
    later = itertools.takewhile(lambda trial: trial not in gains, reversed(state.trials[since:]))
    judged = (trial for trial in later if trial.status not in UNFINISHED and not trial.run.is_screened)
    return sum(map(state.counts, judged)) >= patience


def notice(state: Snapshot, patience: int | None) -> Notice:
    if not state.best:
        return Notice(f"The sweep has ended, since none of {count_of(state.done, 'trial')} could be the best.")
    gain = "a change in the front" if len(state.revision.objectives) > 1 else "a better score"
    return Notice(f"The sweep has ended, after {count_of(patience or 0, 'trial')} without {gain}.")
