"""Starting loops from the user's thread, showing them, and waiting for them."""

import asyncio
import atexit
import collections
import contextlib
import os
import sys
import time
import warnings
import weakref
from collections.abc import Iterator

from labtrials.core.errors import SetupError
from labtrials.core.gate import GATE
from labtrials.core.messages import Display, Text
from labtrials.core.options import Options
from labtrials.core.records import Record
from labtrials.core.space import Point, Space
from labtrials.tuning import launcher
from labtrials.tuning.controller import Loop
from labtrials.tuning.study import Listener, Study
from labtrials.ui.frontend import close_ended_threads_sockets, has_widgets, replay
from labtrials.ui.text import TextView

_PUMP_INTERVAL = 0.03
_running: "weakref.WeakSet[Session]" = weakref.WeakSet()


class LabtrialsWarning(UserWarning):
    """Something about a sweep that its user should know."""


class Session(Listener):
    """A study, its current loop, and what is waiting to be printed from the user's thread."""

    def __init__(self, study: Study, loop: Loop | None = None) -> None:
        self.study, self.loop = study, loop
        self._owner = os.getpid()
        self._outbox: collections.deque[Text | Display | str] = collections.deque(maxlen=5000)
        self._echo = False
        self._bar: TextView | None = None
        for text, warning in study.notes.items():
            self.noted(text, warning)
        study.listeners.append(self)

    def noted(self, text: str, warning: bool) -> None:
        self._outbox.append(text)

    def output(self, record: Record, item: Text | Display) -> None:
        if self._echo:
            self._outbox.append(item)

    @property
    def running(self) -> bool:
        return self.loop is not None and not self.loop.done.is_set() and self._owner == os.getpid()

    def start(self, show: bool = True, blocking: bool = True) -> None:
        loop = self.loop
        assert loop
        # In the kernel, a trial's output reaches the notebook by itself.
        self._echo = blocking and self.study.revision.single and not loop.executor.in_kernel
        self.study.running = True
        _running.add(self)
        try:
            if show:
                self._pump()
                self.show()
        except BaseException:
            loop.stop()
            raise
        finally:
            loop.start()

    def show(self) -> None:
        if has_widgets():
            from labtrials.ui.dashboard import show_dashboard

            show_dashboard(self)
        else:
            self._bar = TextView(self.study)

    def _pump(self) -> None:
        if self._bar and self._outbox:
            self._bar.clear()
        while self._outbox:
            item = self._outbox.popleft()
            if isinstance(item, str):
                self._tell(item)
            elif isinstance(item, Text):
                print(item.text, end="", file=getattr(sys, item.stream), flush=True)
            else:
                replay(item)
        if self._bar:
            self._bar.draw()

    def _tell(self, note: str) -> None:
        self.study.printed.add(note)
        if self.study.notes[note]:
            warnings.warn_explicit(note, LabtrialsWarning, "labtrials", 0)
        else:
            print(note, flush=True)

    @contextlib.contextmanager
    def _stopped_if_interrupted(self, interrupt_stops: bool) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if interrupt_stops:
                self.stop()
            raise
        finally:
            if not self.running:
                close_ended_threads_sockets()
                self._pump()
                if self._bar:
                    self._bar.finish()
                    self._bar = None

    def wait(self, timeout: float | None = None, interrupt_stops: bool = True) -> bool:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self._stopped_if_interrupted(interrupt_stops):
            while self.loop and self._owner == os.getpid():
                self._pump()
                self.loop.executor.serve()
                if self.loop.join(max(0.0, min(_PUMP_INTERVAL, deadline - time.monotonic()))):
                    break
                if time.monotonic() >= deadline:
                    return False
        return True

    def wait_for_progress(self) -> bool:
        """A moment's wait, cut short when a trial ends. Returns whether the loop has ended."""
        assert self.loop
        self._pump()
        self.loop.executor.serve()
        self.loop.progressed.wait(_PUMP_INTERVAL)
        return not self.running

    async def wait_awake(self) -> None:
        """Lets the kernel handle clicks meanwhile. An interrupt arrives here as a cancellation."""
        with self._stopped_if_interrupted(True):
            while self.running:
                self._pump()
                await asyncio.sleep(_PUMP_INTERVAL)
        self.wait()

    def raise_error(self) -> None:
        if error := self.study.error:
            cause = self.loop and self.loop.executor.last_raised
            raise error.with_traceback(error.__traceback__) from (cause or error.__cause__)

    def stop(self, wait: bool = True) -> None:
        if self.loop and self.running:
            self.loop.stop()
            if wait:
                self.loop.join()

    def more(self, count: int, point: Point | None = None, within: Space | None = None, show: bool = False) -> None:
        """Adds to the loop that is running, or starts another."""
        if self.running:
            launcher.check_unchanged(self.study)
        with GATE:
            if self.loop and self.running and self.study.running and not self.loop.stopped:
                launcher.extend(self.loop, count, point, within)
                return
        if self.loop:
            self.loop.join()
        workers = self.loop.workers if self.loop else None
        self.loop = launcher.carry_on(self.study, count, point, within)
        self.loop.workers = workers
        self.start(show, blocking=show and not self.study.options.background)


def refuse_if_running(options: Options) -> None:
    for session in list(_running):
        theirs = session.study.options
        if session.running and options.name and (theirs.name, theirs.store) == (options.name, options.store):
            raise SetupError(
                f"The sweep {options.name!r} is still running in the background. Call its stop() or wait() first."
            )


@atexit.register
def _stop_all() -> None:
    for session in list(_running):
        session.stop()
