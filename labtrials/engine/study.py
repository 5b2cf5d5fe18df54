"""A sweep as the rest of the kernel holds it: its latest snapshot, and the way to its controller."""

import atexit
import collections
import dataclasses
import functools
import sys
import time
import weakref
from pathlib import Path
from typing import Any

from labtrials.core.errors import SetupError, StoreError
from labtrials.core.messages import Display, Notice, Text
from labtrials.engine.commands import Command, Save, Stop
from labtrials.engine.controller import Controller, Reply
from labtrials.engine.observers import Observers
from labtrials.results.snapshot import Snapshot
from labtrials.sources.source import Source
from labtrials.storage.folders import Folders
from labtrials.storage.store import Store

_STOPPING_PATIENCE = 20.0
_controllers: "weakref.WeakKeyDictionary[Controller, Path]" = weakref.WeakKeyDictionary()
"""With their revisions' folders. A thread keeps its controller alive, though the sweep be forgotten."""


class Study:
    """With no controller it can only be read, as when it was loaded from disk."""

    def __init__(
        self, state: Snapshot, folders: Folders, controller: Controller | None = None, store: Store | None = None
    ) -> None:
        self.store = store
        """That it was loaded from."""
        self._loaded, self.folders, self.controller = None if controller else state, folders, controller
        self.source: Source | None = None
        self.outbox: collections.deque[Text | Display | Notice] = (
            controller.outbox if controller else collections.deque()
        )
        self.printed: set[str] = set()
        """The notes that are in a cell's output already."""
        self.observers = Observers(
            functools.partial(getattr, controller, "state") if controller else lambda: state, self.outbox.append
        )
        if controller:
            _controllers[controller] = folders.root

    @property
    def state(self) -> Snapshot:
        state = self.controller.state if self.controller else self._loaded
        assert state
        return state

    @property
    def running(self) -> bool:
        return self.controller is not None and self.controller.is_here and self.state.running

    def catch_up_with(self, other: "Study") -> None:
        """For one that was loaded, when another has added to its store."""
        if self._loaded:
            self._loaded = other.state
            self.observers.follow()

    def send(self, command: Command) -> None:
        if self.controller and self.controller.is_here:
            self.controller.send(command)

    def stop(self) -> None:
        """And waits for that."""
        if self.controller:
            _stop(self.controller)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy can be read, in a worker for one, but not run."""
        return Study, (dataclasses.replace(self.state, phase="idle", error=None), self.folders)


def _stop(controller: Controller) -> None:
    if controller.is_here and controller.is_busy:
        controller.send(Stop(), reply := Reply())
        deadline = time.monotonic() + _STOPPING_PATIENCE
        while (reply.empty() or controller.state.running) and time.monotonic() < deadline:
            controller.wait_for_change(0.02)
        controller.join()


def try_to_save(controller: Controller) -> None:
    if controller.is_here and controller.state.unsaved:
        controller.call(Save())


def _of_store(folder: Path) -> list[Controller]:
    return [each for each, root in list(_controllers.items()) if root.parent == folder and each.is_here]


def save_what_waits(folder: Path) -> None:
    for controller in _of_store(folder):
        try_to_save(controller)


def refuse_if_in_use(folder: Path, name: str) -> None:
    save_what_waits(folder)
    for state in (controller.state for controller in _of_store(folder)):
        if state.running:
            raise SetupError(f"The sweep {name!r} is still running in the background. Call its stop() or wait() first.")
        if state.unsaved:
            raise StoreError(f"{name!r} cannot be run again yet. {state.unsaved}")


@atexit.register
def stop_all() -> None:
    for controller in list(_controllers):
        _stop(controller)
        try_to_save(controller)
        if controller.is_here and controller.state.unsaved:
            print(f"labtrials: results were lost at exit. {controller.state.unsaved}", file=sys.stderr)
