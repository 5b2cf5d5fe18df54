"""Handing each finished trial to the user's `callback`, by number."""

import contextlib
import itertools
import threading
from collections.abc import Callable
from pathlib import Path

from labtrials.core.messages import Notice
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.system.files import write_atomically


def _progress(state: Snapshot) -> tuple[object, ...]:
    return state.tally, len(state.trials), state.running, state.batch().may_promote


def _outcome(trial: TrialRecord) -> str:
    """A trial that was screened may be promoted when its sweep is resumed, and has finished anew then."""
    return f"{trial.number}:screened" if trial.run.is_screened else str(trial.number)


class Callbacks:
    """`log` is the file in which a stored sweep notes what has been heard, so that a kill makes it miss nothing."""

    def __init__(
        self, call: Callable[[TrialRecord], object], stored: Snapshot, log: Path | None, warn: Callable[[Notice], None]
    ) -> None:
        self._call, self._log, self._warn = call, log, warn
        self._heard = {_outcome(trial) for trial in stored.trials if trial.status not in ("cancelled", *UNFINISHED)}
        self._seen: tuple[object, ...] = ()
        self._next_number = 0
        self._open: list[int] = []
        """The trials below that number for which a call may yet be due."""
        self._lock = threading.RLock()
        self.is_attended = True
        """The user's thread is waiting, and makes the calls, so that what the notebook has set for it holds."""
        if log:
            with contextlib.suppress(OSError):  # With no log, the stored trials are from before there was a callback.
                self._heard &= set(log.read_text(errors="replace").split())
            with contextlib.suppress(OSError):
                log.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(log, lambda path: path.write_text("".join(f"{line}\n" for line in self._heard)))

    def deliver(self, state: Snapshot) -> None:
        with self._lock:
            if _progress(state) == self._seen:
                return
            self._seen = _progress(state)
            new = itertools.takewhile(lambda trial: trial.number >= self._next_number, reversed(state.trials))
            self._open += reversed([trial.number for trial in new])
            self._next_number = state.next_number
            trials = list(filter(None, map(state.trial, self._open)))
            for trial in trials:
                if self._needs_no_call(trial):
                    continue
                if trial.status in UNFINISHED or (state.batch().may_promote and trial.run.is_screened):
                    break
                if trial.status != "cancelled":
                    self._tell(trial)
            self._open = [trial.number for trial in trials if trial.run.is_screened or not self._needs_no_call(trial)]

    def _needs_no_call(self, trial: TrialRecord) -> bool:
        return trial.purpose == "refit" or trial.imported or _outcome(trial) in self._heard

    def _tell(self, trial: TrialRecord) -> None:
        self._heard.add(_outcome(trial))
        try:
            self._call(trial)
        except Exception as error:
            self._warn(Notice(f"The callback failed for trial {trial.number}: {type(error).__name__}: {error}", True))
        if self._log:
            with contextlib.suppress(OSError), self._log.open("a") as file:  # At worst it is heard twice.
                file.write(f"{_outcome(trial)}\n")
