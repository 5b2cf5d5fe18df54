"""Handing each finished trial to the user's `callback`, by number."""

import threading
from collections.abc import Callable

from labtrials.core.messages import Notice
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.engine.study import Study
from labtrials.results.snapshot import Snapshot


def _progress(state: Snapshot) -> tuple[object, ...]:
    return state.tally, len(state.trials), state.running, state.screening


def _outcome(trial: TrialRecord) -> tuple[int, bool]:
    """One that was screened may be taken up when its sweep is resumed, and has finished anew then."""
    return trial.number, bool(trial.run.screened_at)


class Callbacks:
    """`deliver` is for the user's thread while that waits, so that what the notebook has set for it holds."""

    def __init__(self, study: Study, call: Callable[[TrialRecord], object], stored: Snapshot) -> None:
        self._study, self._call = study, call
        self._told = {_outcome(trial) for trial in stored.trials if trial.status not in ("cancelled", *UNFINISHED)}
        self._seen: Snapshot | None = None
        self._lock = threading.RLock()

    def deliver(self) -> None:
        with self._lock:
            state, before = self._study.state, self._seen
            if before and _progress(state) == _progress(before):
                return
            self._seen = state
            for trial in (each for each in state.trials if _outcome(each) not in self._told):
                if trial.status in UNFINISHED or (state.screening and trial.run.screened_at):
                    break
                if trial.status != "cancelled" and trial.origin is None:
                    self._told.add(_outcome(trial))
                    self._tell(trial)

    def _tell(self, trial: TrialRecord) -> None:
        try:
            self._call(trial)
        except Exception as error:
            self._study.outbox.append(
                Notice(f"The callback failed for trial {trial.number}: {type(error).__name__}: {error}", warning=True)
            )
