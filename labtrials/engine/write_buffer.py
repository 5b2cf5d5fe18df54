"""Holds the results that are not in the store yet, for as long as it cannot be written."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from typing import Any

from labtrials.core.errors import StoreError
from labtrials.core.messages import Notice
from labtrials.core.revisions import Revision
from labtrials.results.snapshot import Snapshot
from labtrials.storage.store import Store

_PATIENCE = 1.0
"""A write waits so many seconds for another program's lock. A reader such as `lt.load` holds it for less."""
_RETRY_INTERVAL = 0.5


class WriteBuffer:
    """Stores changed trials. `note` gets the notices that stay true, and `tell` those that hold only for now."""

    def __init__(self, store: Store | None, note: Callable[[Notice], None], tell: Callable[[Notice], None]) -> None:
        self.store = store
        self._note = note
        self._tell = tell
        self.problem = ""
        self.later_edits: Mapping[str, Any] = {}
        """The revision's fields that a later run of the cell has changed, and that must stay so in the store."""
        self._changed: set[int] = set()
        self._stored: Revision | None = None
        self._retry_at = 0.0
        self._has_written = False

    def add(self, *numbers: int) -> None:
        self._changed.update(numbers)

    def start_afresh(self, state: Snapshot) -> None:
        """For a sweep that has only now been given a store."""
        self.add(*(trial.number for trial in state.trials))
        self._stored = None

    def flush(self, state: Snapshot, now: bool = False) -> set[int]:
        """Returns the trials that it stored. With `now`, it also finds out whether the store is still there."""
        has_changes = self._changed or state.revision is not self._stored
        is_due = has_changes and time.monotonic() >= self._retry_at
        if not is_due and not now:
            return set()
        if self.store and not self._write(self.store, state):
            return set()
        numbers, self._changed = self._changed, set()
        self._stored = state.revision
        return numbers

    def _write(self, store: Store, state: Snapshot) -> bool:
        """Writes the revision and the changed trials, and returns whether that succeeded."""
        began = time.monotonic()
        changed = [trial for trial in map(state.trial, sorted(self._changed)) if trial]
        revision = dataclasses.replace(state.revision, **self.later_edits) if self.later_edits else state.revision
        try:
            anew = store.write(revision, changed, state.trials, patience=0 if self.problem else _PATIENCE)
        except StoreError as error:
            self._retry_later(error, time.monotonic() - began)
            return False
        if anew and (self._has_written or len(changed) < len(state.trials)):
            lost = "What was only there, such as artifacts and earlier revisions, is gone."
            text = f"{store.folder} was deleted, so this sweep's trials were stored again. {lost}"
            self._note(Notice(text, warning=True))
        elif self.problem:
            self._tell(Notice("The results that were waiting in memory are stored now."))
        self.problem = ""
        self._retry_at = 0.0
        self._has_written = True
        return True

    def _retry_later(self, error: StoreError, seconds_spent: float) -> None:
        is_first_failure = not self.problem
        self._stored = None
        self.problem = f"Results are waiting in memory, and are stored as soon as they can be. {error}"
        # Slow failures must not take up the controller. The first is slow only because it waits for the lock.
        delay = _RETRY_INTERVAL if is_first_failure else max(_RETRY_INTERVAL, 10 * seconds_spent)
        self._retry_at = time.monotonic() + delay
        if is_first_failure:
            self._tell(Notice(self.problem, warning=True))
