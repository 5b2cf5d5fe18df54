"""Tells views to look at a sweep, on a thread of their own, so that a slow or broken one costs the sweep nothing."""

import contextlib
import threading
from collections.abc import Callable

from labtrials.core.messages import Notice
from labtrials.results.snapshot import Snapshot
from labtrials.system import interrupts

_INTERVAL = 0.12

Observer = Callable[[], None]


def view_failure(error: Exception) -> Notice:
    return Notice(f"A view of the sweep failed, which costs no trial: {type(error).__name__}: {error}", warning=True)


class Observers:
    def __init__(self, latest: Callable[[], Snapshot], warn: Callable[[Notice], None]) -> None:
        self._latest, self._warn = latest, warn
        self._observers: dict[Observer, None] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._active = False
        self._nudge = threading.Lock()
        """Wakes the thread. It is a bare lock, since a signal can make a SimpleQueue's timed wait last for ever."""

    def add(self, observer: Observer) -> None:
        self._observers[observer] = None
        self.follow()

    def remove(self, observer: Observer) -> None:
        self._observers.pop(observer, None)

    def follow(self) -> None:
        """Starts the thread that calls the observers until the sweep is idle and stored."""
        with interrupts.deferred(), self._lock:
            if self._observers and not self._active:
                self._thread = threading.Thread(target=self._run, name="labtrials-views", daemon=True)
                self._thread.start()
                self._active = True

    def catch_up(self, timeout: float) -> None:
        """Waits for the views to show a sweep that has ended."""
        if self._thread and self._active:
            with contextlib.suppress(RuntimeError):  # It has been nudged already.
                self._nudge.release()
            self._thread.join(2 * _INTERVAL if self._latest().unsaved else timeout)

    def _run(self) -> None:
        while True:
            state = self._latest()
            for observer in list(self._observers):
                try:
                    observer()
                except Exception as error:
                    self.remove(observer)
                    self._warn(view_failure(error))
            with self._lock:
                if state is self._latest() and not state.running and not state.unsaved:
                    self._active = False
                    return
            self._nudge.acquire(timeout=_INTERVAL)
