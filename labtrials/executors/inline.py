"""Trials in the kernel itself, on the user's thread, where a debugger can reach them."""

import contextlib
import os
import queue
import random
import sys
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Ended, Event, RunSpec
from labtrials.executors.executor import Executor
from labtrials.supervisor.updates import Stream, UpdateBuffer
from labtrials.worker.output import current_shell
from labtrials.worker.reporting import own_memory
from labtrials.worker.run import attempt


class _Tee:
    def __init__(self, name: Stream, relay: UpdateBuffer) -> None:
        self._name, self._stream, self._relay = name, getattr(sys, name), relay

    def write(self, text: str) -> Any:
        self._relay.text(self._name, text.encode(errors="replace"))
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _kernel_restored(job: Job) -> Iterator[None]:
    """Names and random states come back. Objects that the trial changed in place do not."""
    namespace = current_shell().user_ns if job.needs_shell else {}
    numpy_random = __import__("numpy.random").random
    names, states, tracing = dict(namespace), (random.getstate(), numpy_random.get_state()), tracemalloc.is_tracing()
    try:
        yield
    finally:
        for name in namespace.keys() - names.keys():
            del namespace[name]
        for name, value in names.items():  # In their old order too.
            namespace.pop(name, None)
            namespace[name] = value
        random.setstate(states[0])
        numpy_random.set_state(states[1])
        if not tracing:
            tracemalloc.stop()


class InlineExecutor(Executor):
    in_kernel = True

    def __init__(self, plan: JobConfig, job: Job) -> None:
        self._plan, self._job = plan, job
        self._orders: queue.SimpleQueue[RunSpec] = queue.SimpleQueue()
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._busy = False

    def open(self) -> None:
        """There is nothing to start."""

    def slots(self) -> int:
        return 1

    def has_room(self, expected_peak: int) -> bool:
        return not self._busy

    def start(self, order: RunSpec, workers: int, expected_peak: int) -> None:
        self._busy = True
        self._orders.put(order)

    def cancel(self, number: int) -> None:
        """Only a trial that has not begun can be cancelled."""
        with contextlib.suppress(queue.Empty):
            self._events.put(Ended(self._orders.get_nowait().number, verdict="cancelled"))

    def serve(self) -> None:
        try:
            order = self._orders.get(timeout=0.02)
        except queue.Empty:
            return
        relay, ended = UpdateBuffer(order.number), Ended(order.number, complete=True)
        relay.update.pid = os.getpid()
        began, before, sent_at = time.monotonic(), own_memory(), 0.0

        def pass_on(final: bool) -> None:
            nonlocal sent_at
            update, sent_at, held = relay.take(final), time.monotonic(), max(0, own_memory() - before)
            update.peak = ended.peak = max(ended.peak, held)
            update.memory = (sent_at - began, held)
            self._events.put(update)

        def send(message: tuple[Any, ...]) -> None:
            if message[0] == "result":
                ended.result = message[1]
            else:
                relay.message(*message)
            if time.monotonic() - sent_at > 0.1:
                pass_on(final=False)

        raised: BaseException | None = KeyboardInterrupt()
        try:
            with (
                _kernel_restored(self._job),
                contextlib.redirect_stdout(_Tee("stdout", relay)),
                contextlib.redirect_stderr(_Tee("stderr", relay)),
            ):
                pass_on(final=False)
                raised = attempt(lambda: self._job, order, self._plan, send)
                pass_on(final=True)
        finally:
            if isinstance(raised, KeyboardInterrupt):
                ended.result, ended.verdict = None, "cancelled"
            ended.duration = time.monotonic() - began
            self._events.put(ended)
        if isinstance(raised, KeyboardInterrupt):
            raise raised
        self.last_raised = raised or self.last_raised

    def receive(self, timeout: float) -> list[Event]:
        try:
            event = self._events.get(timeout=timeout)
        except queue.Empty:
            return []
        self._busy = self._busy and not isinstance(event, Ended)
        return [event] if event else []

    def wake(self) -> None:
        self._events.put(None)

    def close(self) -> None:
        """There is nothing to end."""
