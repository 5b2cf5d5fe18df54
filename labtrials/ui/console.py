"""A sweep on the user's thread: showing it, printing what it has to say, and waiting for it."""

import asyncio
import contextlib
import math
import re
import sys
import time
import warnings
import weakref
from collections.abc import Iterator

from labtrials.core.errors import LabtrialsWarning
from labtrials.core.messages import Notice, Text
from labtrials.core.trials import Purpose
from labtrials.engine.observers import view_failure
from labtrials.engine.study import Study, try_to_save
from labtrials.engine.unchanged import take_fingerprint
from labtrials.system import interrupts
from labtrials.ui.frontend import close_ended_threads_sockets, has_rich_output, replay
from labtrials.ui.text import TextView

_PUMP_INTERVAL = 0.03
_VIEW_PATIENCE = 10.0
_bars: "weakref.WeakKeyDictionary[Study, TextView]" = weakref.WeakKeyDictionary()


def _is_filtered_out(text: str) -> bool:
    for action, message, category, module, _ in warnings.filters:
        applies = all(re.match(pattern or "", each) for pattern, each in ((message, text), (module, "labtrials")))
        if applies and issubclass(LabtrialsWarning, category):
            return action == "ignore"
    return False


def say(line: str) -> None:
    print(line, flush=True)


@contextlib.contextmanager
def _as_a_warning(study: Study) -> Iterator[None]:
    """A view that fails must not cost the sweep anything."""
    try:
        yield
    except Exception as error:
        _bars.pop(study, None)
        study.outbox.append(view_failure(error))


def attend(study: Study, show: bool = True) -> None:
    """Does what is left to do once the first trials are on their way."""
    while study.outbox and isinstance(study.outbox[0], Notice):  # These belong above the view, and output below it.
        _print_next(study)
    if show:
        show_view(study)
    take_fingerprint(study, say)


def show_view(study: Study) -> None:
    if has_rich_output():
        with _as_a_warning(study):
            from labtrials.ui.dashboard import show_dashboard

            show_dashboard(study)
            return
    with _as_a_warning(study):
        _bars[study] = TextView()


def _print_next(study: Study) -> None:
    item = study.outbox.popleft()
    match item:
        case Notice(text, warning=True):
            if not _is_filtered_out(text):  # Else the dashboard still has it.
                study.printed.add(text)
            warnings.warn_explicit(text, LabtrialsWarning, "labtrials", 0)
        case Notice(text):
            study.printed.add(text)
            with contextlib.suppress(OSError, ValueError):  # A closed pipe or stream has nobody to tell.
                say(text)
        case Text(stream, text):
            with contextlib.suppress(OSError, ValueError):
                print(text, end="", file=getattr(sys, stream), flush=True)
        case _:
            with _as_a_warning(study):
                replay(item)


def _pump(study: Study) -> None:
    if study.callbacks:
        study.callbacks.deliver(study.state)
    if study in _bars and study.outbox:
        with _as_a_warning(study):
            _bars[study].clear()
    while study.outbox:
        _print_next(study)
    if study in _bars:
        with _as_a_warning(study):
            _bars[study].draw(study.state)


@contextlib.contextmanager
def _waiting(study: Study, purpose: Purpose | None, interrupt_stops: bool) -> Iterator[None]:
    with interrupts.one_at_a_time():
        try:
            yield
        except BaseException:
            if interrupt_stops:
                study.stop(purpose)
            raise
        finally:
            if not study.running:
                _wind_up(study)
            elif not study.is_running(purpose):
                _pump(study)


def _wind_up(study: Study) -> None:
    try_to_save(study.controller)
    study.controller.join()
    study.observers.catch_up(_VIEW_PATIENCE)
    with _as_a_warning(study):
        close_ended_threads_sockets()
    _pump(study)
    if study.callbacks:
        study.callbacks.is_attended = False
    if study in _bars:
        with _as_a_warning(study):
            _bars.pop(study).finish(study.state)


def wait_a_moment(study: Study, timeout: float = _PUMP_INTERVAL) -> None:
    """It is cut short when something happens."""
    _pump(study)
    study.serve(timeout)


def wait(
    study: Study, purpose: Purpose | None = None, timeout: float | None = None, interrupt_stops: bool = True
) -> bool:
    """Waits for one batch, or for all. Returns whether it has ended."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    with _waiting(study, purpose, interrupt_stops):
        while study.is_running(purpose):
            wait_a_moment(study, max(0.0, min(_PUMP_INTERVAL, deadline - time.monotonic())))
            if time.monotonic() >= deadline and study.is_running(purpose):
                return False
    return True


async def wait_awake(study: Study) -> None:
    """Lets the kernel handle clicks meanwhile. An interrupt arrives here as a cancellation."""
    if study.runs_in_the_kernel:
        with interrupts.at_once():
            wait(study)
    with _waiting(study, None, interrupt_stops=True):
        while study.running:
            _pump(study)
            await asyncio.sleep(_PUMP_INTERVAL)
