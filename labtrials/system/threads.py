"""Threads that a fork lacks, and the objects that count on them."""

import queue
import sys
import threading
import traceback
from collections.abc import Iterable
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.system.modules import global_reads

_KERNELS_OWN = ("ipykernel", "IPython", "google", "debugpy", "_pydev", "pydevd", "labtrials")
_SHARED = (queue.Queue, queue.SimpleQueue)


def served_objects(mended: Iterable[str]) -> dict[int, Any]:
    """The user's live threads, and the queues that they work on, by id. Not those of the `mended` packages."""
    harmless = (*_KERNELS_OWN, *mended)
    found: dict[int, Any] = {}
    current = sys._current_frames()
    for thread in set(threading.enumerate()) - {threading.main_thread(), threading.current_thread()}:
        frames = [frame for frame, _ in traceback.walk_stack(top)] if (top := current.get(thread.ident or 0)) else []
        own = [frame for frame in frames if frame.f_globals.get("__name__") != "threading"]
        if not own or own[-1].f_globals.get("__name__", "").startswith(harmless):
            continue
        found[id(thread)] = thread
        for frame in own:
            values = [*frame.f_locals.values(), *map(frame.f_globals.get, global_reads(frame.f_code))]
            values += getattr(frame.f_locals.get("self"), "__dict__", {}).values()
            found |= {id(value): value for value in values if issubclass(type(value), _SHARED)}
    return found


def refuse_endless_waits(reason: str) -> None:
    """In a worker. Queues, events and futures all wait on a Condition, which only another thread can end."""
    wait = threading.Condition.wait

    def wait_for_a_live_thread(self: threading.Condition, timeout: float | None = None) -> bool:
        if timeout is None and threading.active_count() == 1:
            raise SetupError(f"The trial would wait for ever. {reason}")
        return wait(self, timeout)

    threading.Condition.wait = wait_for_a_live_thread  # type: ignore[method-assign]
