"""Keeping an interrupt, or a burst of them, from leaving something half made or half cleared up."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

Handler = Callable[[int, Any], Any]


@contextlib.contextmanager
def _handled_by(make: Callable[[Handler], Handler]) -> Iterator[None]:
    before = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(before):
        yield
        return
    try:
        signal.signal(signal.SIGINT, make(before))
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _is_clearing_up() -> bool:
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _unless_clearing_up(handler: Handler) -> Handler:
    return lambda number, frame: _is_clearing_up() or handler(number, frame)


def one_at_a_time() -> contextlib.AbstractContextManager[None]:
    """Drops an interrupt that comes while an earlier one is being handled."""
    return _handled_by(_unless_clearing_up)


def at_once() -> contextlib.AbstractContextManager[None]:
    """In an awaited cell, ipykernel puts off an interrupt until the next `await`, which may be far off."""
    return _handled_by(lambda _: _unless_clearing_up(signal.default_int_handler))


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """For a few quick steps that belong together."""
    pending: list[Handler] = []
    with _handled_by(lambda before: lambda number, frame: pending.append(before)):
        yield
    if pending:
        pending[0](signal.SIGINT, None)
