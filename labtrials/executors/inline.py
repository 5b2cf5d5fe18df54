"""Trials in the kernel itself, on the user's thread, where a debugger can reach them."""

import contextlib
import os
import queue
import random
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import (
    Answer,
    Ask,
    Cancel,
    Ended,
    Event,
    Notice,
    Question,
    Report,
    Response,
    Result,
    RunSpec,
)
from labtrials.executors.executor import Demand, Executor
from labtrials.supervisor.updates import Stream, UpdateBuffer
from labtrials.system.own_usage import own_memory
from labtrials.system.shell import current_shell
from labtrials.transfer.reachable import Reachable
from labtrials.worker.reporting import Reporter
from labtrials.worker.run import LoadedJob, run_once


class _Tee:
    def __init__(self, name: Stream, updates: UpdateBuffer) -> None:
        self._name, self._stream, self._updates = name, getattr(sys, name), updates

    def write(self, text: str) -> Any:
        self._updates.text(self._name, text.encode(errors="replace"))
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

    def __init__(self, config: JobConfig, job: Job, answer: Callable[[int, bytes], bytes]) -> None:
        self._config, self._job, self._answer = config, job, answer
        self._specs: queue.SimpleQueue[RunSpec] = queue.SimpleQueue()
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._busy = False

    def open(self) -> list[Notice]:
        doubt = "With isolation='none', a measured peak_memory misses most of what a trial takes. Do not judge by it."
        return [Notice(doubt, warning=True)] if "peak_memory" in self._config.metrics else []

    def slots(self) -> int:
        return 1

    def reserve(self, run: int, demand: Demand) -> bool:
        return not self._busy

    def release(self, run: int) -> None:
        """Nothing is held before the start."""

    def start(self, spec: RunSpec, demand: Demand) -> None:
        self._busy = True
        self._specs.put(spec)

    def send(self, command: Cancel | Response) -> None:
        """Only a run that has not begun can be cancelled."""
        if isinstance(command, Cancel):
            with contextlib.suppress(queue.Empty):
                self._events.put(Ended(self._specs.get_nowait().run, verdict="cancelled"))

    def serve(self) -> None:
        try:
            spec = self._specs.get(timeout=0.02)
        except queue.Empty:
            return
        updates, ended = UpdateBuffer(spec.run, self._config.metrics), Ended(spec.run, complete=True)
        updates.update.pid = os.getpid()
        began, before, sent_at = time.monotonic(), own_memory(), 0.0

        def pass_on(final: bool) -> None:
            nonlocal sent_at
            update, sent_at, held = updates.take(final), time.monotonic(), max(0, own_memory() - before)
            update.peak = ended.peak = max(ended.peak, held)
            update.memory = (sent_at - began, held)
            self._events.put(update)

        def send(report: Report) -> None:
            if isinstance(report, Result):
                ended.result = report
            else:
                updates.add(report)
            if time.monotonic() - sent_at > 0.1:
                pass_on(final=False)

        def ask(question: Question) -> Response | None:
            """No other trial ends meanwhile, so there is no newer rule."""
            return Answer(spec.run, self._answer(spec.number, question.data)) if isinstance(question, Ask) else None

        reporter = Reporter(spec, self._config.metrics, send, ask)
        raised: BaseException | None = KeyboardInterrupt()
        try:
            with (
                _kernel_restored(self._job),
                contextlib.redirect_stdout(_Tee("stdout", updates)),
                contextlib.redirect_stderr(_Tee("stderr", updates)),
            ):
                pass_on(final=False)
                # Nothing is reachable, since the notebook's generators move on by themselves here.
                raised = run_once(lambda: LoadedJob(self._job, Reachable()), self._config, reporter)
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
