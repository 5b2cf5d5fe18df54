"""The only writer of a sweep's state and store. Commands reach it by a queue, and readers get snapshots.

Its thread runs while there is work, while results wait to be stored, or while it follows another process's run.
"""

import contextlib
import dataclasses
import os
import queue
import sys
import threading
from collections.abc import Iterator
from typing import Any

from labtrials.core.errors import SetupError, StoreError
from labtrials.core.messages import Answer, Notice
from labtrials.core.trials import Purpose
from labtrials.engine.commands import (
    Add,
    Begin,
    Blended,
    CancelTrial,
    CatchUp,
    Command,
    Fingerprinted,
    Follow,
    Import,
    More,
    Pause,
    Save,
    SetWorkers,
    Steering,
    Stop,
)
from labtrials.engine.dispatch import Dispatcher
from labtrials.engine.following import Follower, without_a_runner
from labtrials.engine.state import SweepState
from labtrials.system import interrupts

_TICK = 0.1
_TICK_FOR_SEVERAL = 0.01
"""Only one executor can be waited on at a time, so with several each gets a short turn."""

Reply = queue.SimpleQueue[Any]


class Controller:
    def __init__(self, sweep: SweepState) -> None:
        self.state = sweep.state
        """The latest snapshot. A finished trial is in it only once the store has it, or has refused it."""
        self.outbox, self.questions = sweep.outbox, sweep.questions
        self._sweep = sweep
        self._dispatchers: dict[Purpose, Dispatcher] = {}
        """One for each batch that is running. A refit may go on beside a search."""
        self._workers: SetWorkers | None = None
        """The latest change from the dashboard, which holds for the search's later batches too."""
        self._follower: Follower | None = None
        self.is_wanted = True
        """Something still shows its state. If not, following another process is of no use."""
        self._commands: queue.SimpleQueue[tuple[Command, Reply | None]] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._active = False
        self._changed = threading.Lock()
        self._owner = os.getpid()

    @property
    def is_here(self) -> bool:
        """Else this is a copy in a fork, which has no thread."""
        return self._owner == os.getpid()

    @property
    def is_busy(self) -> bool:
        return self._active

    def send(self, command: Command, reply: Reply | None = None) -> None:
        """From any thread."""
        if not self.is_here:
            raise SetupError("This sweep belongs to the process that this one was forked from, and can only be read.")
        with interrupts.deferred(), self._starting:
            self._commands.put((command, reply))
            if not self._active:
                thread = threading.Thread(target=self._run, name="labtrials-sweep", daemon=True)
                thread.start()
                self._thread, self._active = thread, True
        for dispatcher in list(self._dispatchers.values()):
            dispatcher.executor.wake()

    def call(self, command: Command) -> Any:
        """Returns its answer once `state` shows its effect."""
        self.send(command, reply := Reply())
        return answer_of(reply)

    def wait_for_change(self, timeout: float) -> None:
        """It may return early. A bare lock, since an interrupt can leave an Event locked for ever."""
        self._changed.acquire(timeout=timeout)

    def join(self) -> None:
        """Lets the thread end, if it is about to."""
        if self._thread and self.is_here and not self.state.running and not self.state.unsaved:
            self._thread.join(1.0)

    def _run(self) -> None:
        while True:
            self.step(_TICK)
            with self._starting:
                if not self.state.running and not self.state.unsaved and self._commands.empty():
                    self._active = False
                    return

    def step(self, timeout: float) -> None:
        """Takes in the commands and events that come within `timeout`, acts on them, stores, and publishes."""
        sweep, dispatchers, answers = self._sweep, self._dispatchers, []
        turn = timeout if len(dispatchers) == 1 else min(timeout, _TICK_FOR_SEVERAL)
        for dispatcher in dispatchers.values():
            dispatcher.receive(turn if self._commands.empty() else 0)
        for command, reply in self._take_commands(0 if dispatchers else timeout):
            try:
                answers.append((reply, self._obey(command)))
            except Exception as error:
                answers.append((reply, error))
                if reply is None:
                    sweep.fail(error)
        for purpose, dispatcher in list(dispatchers.items()):
            if not dispatcher.advance():
                del dispatchers[purpose]
        with sweep.guarded():
            if self._follower:
                self._catch_up_with(self._follower)
            sweep.store_progress()
            if not dispatchers and not sweep.state.unsaved:
                sweep.release()
        self.state = sweep.state
        with contextlib.suppress(RuntimeError):  # Nobody has waited since the last time.
            self._changed.release()
        for reply, answer in answers:
            if reply:
                reply.put(answer)

    def _take_commands(self, timeout: float) -> Iterator[tuple[Command, Reply | None]]:
        with contextlib.suppress(queue.Empty):
            yield self._commands.get(timeout=timeout)
            for _ in range(self._commands.qsize()):
                yield self._commands.get_nowait()
        for command in self._sweep.take_commands():
            yield command, None

    def _catch_up_with(self, follower: Follower) -> None:
        sweep, known = self._sweep, self._sweep.state.notes
        try:
            sweep.state = follower.latest(sweep.state) if self.is_wanted else without_a_runner(sweep.state)
        except (StoreError, OSError) as error:
            sweep.state = without_a_runner(sweep.state, error)
        sweep.outbox.extend(sweep.state.notes[len(known) :])
        if not sweep.state.runner:
            self._follower = None

    def _obey(self, command: Command) -> Any:
        sweep = self._sweep
        search = self._dispatchers.get(sweep.state.revision.purpose)
        if self._follower and isinstance(command, Steering):
            self._follower.post(command)
            return True
        match command:
            case Follow() if sweep.store:
                sweep.falls_behind()
                self._follower = Follower(sweep.store)
            case Fingerprinted(parts):
                sweep.revise(dataclasses.replace(sweep.state.revision, fingerprint=parts))
            case Blended(blend):
                sweep.change(blend=blend)
            case More(count) if search:
                search.add_more(count)
            case Begin():
                return self._begin(command)
            case Notice():
                sweep.note(command)
            case Save() if sweep.state.unsaved:
                sweep.commit(now=True)
            case Answer() if search:
                search.executor.send(command)
            case Add(work) if search:
                return search.add(work)
            case CatchUp():
                self._claim()
            case Import(trials, suggested):
                self._claim()
                sweep.import_trials(trials, suggested)
            case SetWorkers(count):
                self._workers = command
                sweep.change_batch(None, workers=count or sweep.state.batch().workers)
        for dispatcher in self._dispatchers.values():
            match command:
                case Stop(purpose) if purpose in (None, dispatcher.plan.purpose):
                    dispatcher.stop()
                case CancelTrial(number):
                    dispatcher.cancel(number)
                case Pause(paused):
                    dispatcher.pause(paused)
                case SetWorkers(count):
                    dispatcher.plan = dataclasses.replace(dispatcher.plan, workers=count)
        return None

    def _claim(self, keep_best: int = sys.maxsize, to_search: bool = False) -> None:
        """A batch that is running has the store already. Only a batch may cost any trial its artifacts."""
        if self._follower:
            raise StoreError(f"{self.state.revision.name!r} is still running. Call its wait() or stop() first.")
        if not self._dispatchers:
            self._sweep.claim(keep_best, to_search)
        if to_search:
            self._sweep.store_own_space()

    def _begin(self, command: Begin) -> int | None:
        plan = command.plan
        if self._workers and plan.purpose == self.state.revision.purpose:
            command = dataclasses.replace(command, plan=dataclasses.replace(plan, workers=self._workers.count))
        try:
            if plan.purpose in self._dispatchers:
                raise SetupError(f"This sweep is running already ({plan.purpose}). Call its wait() or stop() first.")
            self._claim(plan.keep_best, to_search=plan.purpose == self.state.revision.purpose)
            dispatcher = self._dispatchers[plan.purpose] = Dispatcher(self._sweep, command)
        except Exception:
            command.executor.close()
            raise
        return dispatcher.add(command.work)


def answer_of(reply: Reply) -> Any:
    answer = reply.get()
    if isinstance(answer, Exception):
        raise answer
    return answer
