"""The results that are not in the store yet. They wait here for as long as it cannot be written."""

import time
from collections.abc import Callable

from labtrials.core.errors import StoreError
from labtrials.core.messages import Notice
from labtrials.core.revisions import Revision
from labtrials.results.snapshot import Snapshot
from labtrials.storage.store import Store

_PATIENCE = 1.0
"""For another program's lock. A reader such as `lt.load` holds it for less."""
_RETRY_INTERVAL = 0.5


class WriteBuffer:
    """`note` gets what stays true, and `tell` what holds only for now."""

    def __init__(self, store: Store | None, note: Callable[[Notice], None], tell: Callable[[Notice], None]) -> None:
        self.store, self._note, self._tell = store, note, tell
        self.problem = ""
        self._changed: set[int] = set()
        self._stored: Revision | None = None
        self._retry_at = 0.0
        self._has_written = False

    def add(self, *numbers: int) -> None:
        self._changed.update(numbers)

    def flush(self, state: Snapshot, now: bool = False) -> set[int]:
        """Returns the trials that it stored. With `now`, it also finds out whether the store is still there."""
        due = (self._changed or state.revision is not self._stored) and time.monotonic() >= self._retry_at
        if not (due or now) or (self.store and not self._write(self.store, state)):
            return set()
        stored, self._changed, self._stored = self._changed, set(), state.revision
        return stored

    def _write(self, store: Store, state: Snapshot) -> bool:
        began, changed = time.monotonic(), [trial for trial in map(state.trial, sorted(self._changed)) if trial]
        try:
            anew = store.write(state.revision, changed, state.trials, patience=0 if self.problem else _PATIENCE)
        except StoreError as error:
            first, self._stored = not self.problem, None
            self.problem = f"Results are waiting in memory, and are stored as soon as they can be. {error}"
            cost = 0 if first else time.monotonic() - began
            self._retry_at = time.monotonic() + max(_RETRY_INTERVAL, 10 * cost)
            if first:
                self._tell(Notice(self.problem, warning=True))
            return False
        if anew and (self._has_written or len(changed) < len(state.trials)):
            lost = "What was only there, such as artifacts and earlier revisions, is gone."
            self._note(Notice(f"{store.folder} was deleted, so this sweep's trials were stored again. {lost}", True))
        elif self.problem:
            self._tell(Notice("The results that were waiting in memory are stored now."))
        self.problem, self._retry_at, self._has_written = "", 0.0, True
        return True
