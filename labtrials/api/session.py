"""A sweep on the user's thread: starting it, showing it, printing what it has to say, and waiting for it."""

import asyncio
import contextlib
import math
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence

from labtrials.api.callbacks import Callbacks
from labtrials.core.errors import SetupError
from labtrials.core.messages import Answer, Notice, Text
from labtrials.core.options import Options
from labtrials.core.trials import TrialRecord
from labtrials.engine.launcher import Launcher
from labtrials.engine.observers import view_failure
from labtrials.engine.study import Study, try_to_save
from labtrials.search.warm_start import WarmStartSource
from labtrials.sources.source import Source
from labtrials.system import interrupts
from labtrials.ui.frontend import close_ended_threads_sockets, has_rich_output, replay
from labtrials.ui.text import TextView

_PUMP_INTERVAL = 0.03
_VIEW_PATIENCE = 10.0


class LabtrialsWarning(UserWarning):
    """Something about a sweep that its user should know."""


def _is_filtered_out(text: str) -> bool:
    for action, message, category, module, _ in warnings.filters:
        applies = all(re.match(pattern or "", each) for pattern, each in ((message, text), (module, "labtrials")))
        if applies and issubclass(LabtrialsWarning, category):
            return action == "ignore"
    return False


def say(line: str) -> None:
    print(line, flush=True)


@contextlib.contextmanager
def undone_on_error() -> Iterator[contextlib.ExitStack]:
    with interrupts.one_at_a_time(), contextlib.ExitStack() as on_error:
        yield on_error
        on_error.pop_all()


@contextlib.contextmanager
def launched(
    source: Source,
    options: Options,
    sources: Sequence[WarmStartSource],
    wait_for_work: bool = False,
    expected: int | None = None,
) -> Iterator["Session"]:
    """A sweep that has begun. An error or an interrupt in the block stops it."""
    with undone_on_error() as on_error:
        launcher = Launcher.begin(source, options, say, on_error, sources, wait_for_work, expected)
        yield Session(launcher.study, launcher)


class Session:
    def __init__(self, study: Study, launcher: Launcher | None = None) -> None:
        self.study, self.launcher = study, launcher
        self._bar: TextView | None = None
        self._callbacks: Callbacks | None = None
        self._attended = launcher is not None and not launcher.options.background

    def call_back(self, call: Callable[[TrialRecord], object]) -> None:
        self._callbacks = callbacks = Callbacks(self.study, call, self.runnable().stored)
        self.study.observers.add(lambda: None if self._attended else callbacks.deliver())

    def runnable(self) -> Launcher:
        if self.launcher is None:
            raise SetupError(
                f"{self.study.state.revision.name!r} was loaded from disk, without its code and data. Run the cell or "
                "the lt.sweep call that made it again: it goes on from the stored trials."
            )
        return self.launcher

    def attend(self, show: bool = True) -> None:
        """What is left to do once the first trials are on their way."""
        outbox = self.study.outbox
        while outbox and isinstance(outbox[0], Notice):  # These belong above the view, and a run's output below it.
            self._print_next()
        if show:
            self._show()
        self.runnable().take_baseline(say)

    def _show(self) -> None:
        if has_rich_output():
            with self._as_a_warning():
                from labtrials.ui.dashboard import show_dashboard

                show_dashboard(self.study, self.launcher)
                return
        with self._as_a_warning():
            self._bar = TextView(self.study)

    @contextlib.contextmanager
    def _as_a_warning(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._bar = None
            self.study.outbox.append(view_failure(error))

    def _print_next(self) -> None:
        match item := self.study.outbox.popleft():
            case Notice(text, warning=True):
                if not _is_filtered_out(text):  # Else the dashboard still has it.
                    self.study.printed.add(text)
                warnings.warn_explicit(text, LabtrialsWarning, "labtrials", 0)
            case Notice(text):
                self.study.printed.add(text)
                with contextlib.suppress(OSError, ValueError):  # A closed pipe or stream has nobody to tell.
                    say(text)
            case Text(stream, text):
                with contextlib.suppress(OSError, ValueError):
                    print(text, end="", file=getattr(sys, stream), flush=True)
            case _:
                with self._as_a_warning():
                    replay(item)

    def _pump(self) -> None:
        if self._callbacks:
            self._callbacks.deliver()
        if self._bar and self.study.outbox:
            with self._as_a_warning():
                self._bar.clear()
        while self.study.outbox:
            self._print_next()
        if self._bar:
            with self._as_a_warning():
                self._bar.draw()

    @contextlib.contextmanager
    def _waiting(self, interrupt_stops: bool) -> Iterator[None]:
        with interrupts.one_at_a_time():
            try:
                yield
            except BaseException:
                if interrupt_stops:
                    self.study.stop()
                raise
            finally:
                if not self.study.running:
                    self._wind_up()

    def _wind_up(self) -> None:
        if controller := self.study.controller:
            try_to_save(controller)
            controller.join()
        self.study.observers.catch_up(_VIEW_PATIENCE)
        with self._as_a_warning():
            close_ended_threads_sockets()
        self._pump()
        self._attended = False
        if bar := self._bar:
            self._bar = None
            with self._as_a_warning():
                bar.finish()

    def wait_a_moment(self, timeout: float = _PUMP_INTERVAL) -> None:
        """It is cut short when something happens."""
        self._pump()
        if self.launcher and self.launcher.executor and self.study.controller:
            self.launcher.executor.serve()
            self.study.controller.wait_for_change(timeout)
            while self.study.controller.questions:
                number, question = self.study.controller.questions.popleft()
                self.study.send(Answer(question.run, self.launcher.source.answer(number, question.data)))

    def wait(self, timeout: float | None = None, interrupt_stops: bool = True) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._waiting(interrupt_stops):
            while self.study.running:
                self.wait_a_moment(max(0.0, min(_PUMP_INTERVAL, deadline - time.monotonic())))
                if time.monotonic() >= deadline and self.study.running:
                    return False
        return True

    async def wait_awake(self) -> None:
        """Lets the kernel handle clicks meanwhile. An interrupt arrives here as a cancellation."""
        if self.launcher and self.launcher.executor and self.launcher.executor.in_kernel:
            with interrupts.at_once():
                self.wait()
        with self._waiting(interrupt_stops=True):
            while self.study.running:
                self._pump()
                await asyncio.sleep(_PUMP_INTERVAL)

    def raise_error(self) -> None:
        if error := self.study.state.error:
            cause = self.launcher and self.launcher.executor and self.launcher.executor.last_raised
            raise error.with_traceback(error.__traceback__) from (cause or error.__cause__)

    def more(self, count: int) -> None:
        launcher = self.runnable()
        with undone_on_error() as on_error:
            was_running, self._attended = self.study.running, not launcher.options.background
            launcher.more(count, report=say, on_error=on_error)
            self.attend(show=not was_running)
            if not launcher.options.background:
                self.wait()
        if not launcher.options.background:
            self.raise_error()
