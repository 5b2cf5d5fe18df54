"""The only writer of a sweep's state and store. Commands reach it by a queue, and readers get snapshots.

Its thread runs while there is work, or while results wait to be stored.
"""

import contextlib
import dataclasses
import os
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.messages import Answer, Notice
from labtrials.core.revisions import Confirmation
from labtrials.engine.commands import Add, Adopt, Begin, CancelTrial, Command, Pause, Save, SetWorkers, Stop
from labtrials.engine.dispatch import Dispatcher
from labtrials.engine.failures import FailureClassifier
from labtrials.engine.recording import Recorder
from labtrials.engine.scheduler import Policy
from labtrials.engine.state import SweepState
from labtrials.system import interrupts

_TICK = 0.1

Reply = queue.SimpleQueue[Any]


class Controller:
    def __init__(
        self, ledger: SweepState, policy: Policy, judge: FailureClassifier, tidy: Callable[[str], str]
    ) -> None:
        self.state = ledger.state
        """The latest snapshot. A finished trial is in it only once the store has it, or has refused it."""
        self.outbox, self.questions = ledger.outbox, ledger.questions
        self._ledger, self._policy = ledger, policy
        self._recorder = Recorder(judge, tidy, ledger.note)
        self._dispatcher: Dispatcher | None = None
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
        if dispatcher := self._dispatcher:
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
        ledger, answers = self._ledger, []
        if self._dispatcher:
            self._dispatcher.receive(timeout if self._commands.empty() else 0)
        for command, reply in self._take_commands(0 if self._dispatcher else timeout):
            try:
                answers.append((reply, self._follow(command)))
            except Exception as error:
                answers.append((reply, error))
                if reply is None:
                    ledger.fail(error)
        if self._dispatcher and not self._dispatcher.advance():
            self._dispatcher = None
        with ledger.guarded():
            ledger.commit()
            if not self._dispatcher and not ledger.state.unsaved:
                ledger.release()
        self.state = ledger.state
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

    def _follow(self, command: Command) -> Any:
        ledger, dispatcher = self._ledger, self._dispatcher
        match command:
            case Begin():
                self._begin(command)
            case Notice():
                ledger.note(command)
            case Save() if ledger.state.unsaved:
                ledger.commit(now=True)
            case SetWorkers(count):
                self._policy = dataclasses.replace(self._policy, workers=count)
                ledger.change(workers=count or ledger.state.workers)
                if dispatcher:
                    dispatcher.policy = self._policy
            case Adopt(trial, folders):
                return ledger.adopt(trial, folders)
            case Confirmation():
                ledger.confirm(command)
            case Answer() if dispatcher:
                dispatcher.executor.send(command)
            case Add(work) if dispatcher:
                return dispatcher.add(work)
            case Stop() if dispatcher:
                dispatcher.stop()
            case CancelTrial(number) if dispatcher:
                dispatcher.cancel(number)
            case Pause(paused) if ledger.state.phase in ("running", "paused"):
                ledger.change(phase="paused" if paused else "running")
        return None

    def _begin(self, command: Begin) -> None:
        try:
            if self._dispatcher:
                raise SetupError("This sweep is running already.")
            self._ledger.claim()
            self._dispatcher = Dispatcher(self._ledger, self._recorder, self._policy, command)
        except Exception:
            command.executor.close()
            raise
        self._dispatcher.add(command.work)


def answer_of(reply: Reply) -> Any:
    if isinstance(answer := reply.get(), Exception):
        raise answer
    return answer
