"""The one handle on a sweep: its latest snapshot, the way to its controller, and the code that it runs."""

import atexit
import contextlib
import dataclasses
import functools
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import labtrials
from labtrials.core.errors import SetupError, StoreError
from labtrials.core.messages import Answer
from labtrials.core.options import Options
from labtrials.core.trials import Purpose, TrialRecord
from labtrials.engine.callbacks import Callbacks
from labtrials.engine.commands import Begin, CatchUp, Command, Follow, Save, Stop
from labtrials.engine.controller import Controller, Reply, answer_of
from labtrials.engine.following import read_state
from labtrials.engine.observers import Observers
from labtrials.engine.state import SweepState, later_edits
from labtrials.executors.executor import Executor
from labtrials.results.snapshot import Snapshot, snapshot_of_stored
from labtrials.search.history import WarmStart
from labtrials.sources.source import Source
from labtrials.storage import copies
from labtrials.storage.folders import Folders
from labtrials.storage.store import Store
from labtrials.system import interrupts

_STOPPING_PATIENCE = 20.0
_controllers: "weakref.WeakKeyDictionary[Controller, Path]" = weakref.WeakKeyDictionary()
"""With their revisions' folders. A thread keeps its controller alive, though the sweep be forgotten."""
_studies: "weakref.WeakSet[Study]" = weakref.WeakSet()

Callback = Callable[["Study", TrialRecord], object]


class Study:
    """One that was loaded from its store or unpickled has no `source` and no `options`."""

    def __init__(
        self,
        state: Snapshot,
        folders: Folders,
        store: Store | None = None,
        source: Source | None = None,
        options: Options | None = None,
        is_detached: bool = False,
    ) -> None:
        self.folders, self.store, self.source, self.options = folders, store, source, options
        self.controller = controller = Controller(SweepState(state, folders, store, source is not None, is_detached))
        weakref.finalize(self, setattr, controller, "is_wanted", False)
        self.outbox = controller.outbox
        self.printed: set[str] = set()
        """The notes that are in a cell's output already."""
        self.observers = Observers(lambda: controller.state, self.outbox.append)
        self.callback: Callback | None = None
        self.callbacks: Callbacks | None = None
        self.warm_starts: Sequence[WarmStart] = ()
        self.fingerprint: Mapping[str, str] | None = state.revision.fingerprint or None
        """Its code and data as they were. An unnamed sweep takes this only once its first trials are running."""
        self.named_files: Mapping[str, str] = {}
        """The files that an unnamed sweep's code names. Its revision has only those that its trials have reported."""
        self._executors: dict[Purpose, Executor] = {}
        _controllers[controller] = folders.root
        _studies.add(self)

    @property
    def state(self) -> Snapshot:
        return self.controller.state

    @property
    def running(self) -> bool:
        return self.is_running(None)

    def is_running(self, purpose: Purpose | None) -> bool:
        """With no purpose, whether any of its batches is."""
        return self.controller.is_here and _is_running(self.state, purpose)

    @property
    def runs_in_the_kernel(self) -> bool:
        return any(executor.in_kernel for executor in self._executors.values())

    def objects_of(self, trial: TrialRecord) -> Mapping[str, Any]:
        """The options for which its parameters have only labels."""
        return self.state.objects.get(trial.number) or self.state.space.objects(trial.point, trial.params)

    def send(self, command: Command) -> None:
        if self.controller.is_here:
            self.controller.send(command)

    def begin(self, begin: Begin, until_handed_over: contextlib.ExitStack) -> int:
        """Starts a batch, and returns the number of its first new trial. The stack's clearing up is called off."""
        reply = Reply()
        with interrupts.deferred():
            self.controller.send(begin, reply)
            until_handed_over.pop_all()
            self._executors[begin.plan.purpose] = begin.executor
        first_number: int = answer_of(reply)
        self.observers.follow()
        return first_number

    def follow(self) -> None:
        """Another process is running it."""
        self.controller.call(Follow())
        self.observers.follow()

    def listen(self, is_attended: bool) -> None:
        """From now on, its `callback` is called with each trial that has finished."""
        if self.callback is None:
            return
        log = self.folders.callback_log if self.store else None
        self.callbacks = callbacks = Callbacks(
            functools.partial(self.callback, self), self.state, log, self.outbox.append
        )
        callbacks.is_attended = is_attended
        self.observers.add(lambda: None if callbacks.is_attended else callbacks.deliver(self.state))

    def serve(self, timeout: float) -> None:
        """Does what its runs need of the user's thread, and waits until something happens or the time is up."""
        for executor in list(self._executors.values()):
            executor.serve()
        self.controller.wait_for_change(timeout)
        while self.controller.questions and self.source:
            number, question = self.controller.questions.popleft()
            self.send(Answer(question.run, self.source.answer(number, question.data)))

    def stop(self, purpose: Purpose | None = None) -> None:
        """Stops one batch or all of them, and waits for that. What another process runs is left alone."""
        _stop(self.controller, purpose)

    def stop_wherever_it_runs(self) -> None:
        if not (self.running and self.state.runner):
            self.stop()
            return
        self.controller.call(Stop())
        deadline = time.monotonic() + _STOPPING_PATIENCE
        while self.running and time.monotonic() < deadline:
            self.controller.wait_for_change(0.02)
        if self.running:
            raise StoreError(
                f"The process that runs {self.state.revision.name!r} has not answered. It stops when it gets to the "
                "request, which stays. If its kernel is stuck, interrupt or restart that."
            )
        self.controller.join()

    def delete(self) -> None:
        if self.store is None:
            raise SetupError("This sweep is not stored, so there is nothing to delete.")
        if self.running:
            raise SetupError(f"{self.store.name!r} is still running. Call its stop() first.")
        refuse_if_in_use(self.store.folder, self.store.name)
        self.store.delete()

    @contextlib.contextmanager
    def stopped_on_error(self, purpose: Purpose | None = None) -> Iterator[None]:
        with interrupts.one_at_a_time():
            try:
                yield
            except BaseException:
                self.stop(purpose)
                raise

    def raise_error(self, purpose: Purpose | None = None, otherwise: BaseException | None = None) -> None:
        """Raises what ended a batch. A trial that ran in the kernel gives its own exception as the cause."""
        purpose = purpose or self.state.revision.purpose
        executor = self._executors.get(purpose)
        if purpose != self.state.revision.purpose:
            self._executors.pop(purpose, None)  # Its job holds the values that a refit was given.
        error = self.state.batch(purpose).error or otherwise
        if error:
            raise error from ((executor and executor.last_raised) or error.__cause__)

    def update_its_twins(self) -> None:
        """A sweep and what `lt.load` gave for it must name the same best, once either has confirmed another."""
        for twin in _of_store(self.folders.root.parent) if self.store else ():
            is_alike = _controllers[twin] == self.folders.root and not later_edits(
                twin.state.revision, self.state.revision
            )
            if is_alike and twin is not self.controller:
                with contextlib.suppress(SetupError, StoreError):  # It says so when it is next asked to run.
                    twin.call(CatchUp())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy can be read, in a worker for one, but not run."""
        state = self.state
        objects = {trial.number: self.objects_of(trial) for trial in state.trials}
        return labtrials._restore, ("study", copies.encode_sweep(state.revision, state.trials, self.folders), objects)


def restore_study(encoded: dict[str, Any], objects: Mapping[int, Mapping[str, Any]]) -> Study:
    revision, trials, folders = copies.decode_sweep(encoded)
    return Study(dataclasses.replace(snapshot_of_stored(revision, trials), objects=objects), folders)


def read_study(store: Store, number: int | None = None, is_live: bool = True) -> Study:
    """One that `is_live` follows the process that is running it, if any is."""
    _save_what_waits(store.folder)
    state = read_state(store, number, with_status=is_live)
    study = Study(state, store.folders(state.revision.number), store)
    if state.runner:
        study.follow()
    return study


def running_here(folder: Path) -> Study | None:
    """The study with which this process is running the sweep that is stored there."""
    ours = (study for study in list(_studies) if study.folders.root.parent == folder and not study.state.runner)
    return next((study for study in ours if study.running), None)


def _is_running(state: Snapshot, purpose: Purpose | None) -> bool:
    return state.running if purpose is None else state.batch(purpose).phase != "idle"


def _stop(controller: Controller, purpose: Purpose | None = None) -> None:
    if controller.is_here and controller.is_busy and not controller.state.runner:
        reply, deadline = Reply(), time.monotonic() + _STOPPING_PATIENCE
        controller.send(Stop(purpose), reply)
        while (reply.empty() or _is_running(controller.state, purpose)) and time.monotonic() < deadline:
            controller.wait_for_change(0.02)
        controller.join()


def try_to_save(controller: Controller) -> None:
    if controller.is_here and controller.state.unsaved and not controller.state.runner:
        controller.call(Save())


def _of_store(folder: Path) -> list[Controller]:
    found = (controller for controller, root in list(_controllers.items()) if root.parent == folder)
    return [controller for controller in found if controller.is_here and not controller.state.runner]


def _save_what_waits(folder: Path) -> None:
    for controller in _of_store(folder):
        try_to_save(controller)


def refuse_if_in_use(folder: Path, name: str) -> None:
    _save_what_waits(folder)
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
        if controller.is_here and controller.state.unsaved and not controller.state.runner:
            print(f"labtrials: results were lost at exit. {controller.state.unsaved}", file=sys.stderr)
