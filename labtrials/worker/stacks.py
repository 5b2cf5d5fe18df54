"""Getting every thread's stack out of a trial that is about to be killed."""

import faulthandler
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from labtrials.system import processes

if sys.platform == "win32":
    from labtrials.system import windows

STACKS_FILE = "stacks"
_MOST_PROCESSES = 8
_PATIENCE = 0.3
_LONGEST = 50_000


def answer_with_stacks(descriptor: int) -> None:
    """In a worker: on a crash, and when asked."""
    faulthandler.enable(descriptor)
    if sys.platform == "win32":
        windows.abort_on_request()
    else:  # Rarely used by anything else, and harmless to a process that has no handler for it.
        faulthandler.register(signal.SIGURG, descriptor)


def _ask_for_stacks(pid: int) -> None:
    if sys.platform == "win32":
        windows.request_abort(pid)
    else:
        processes.send_continue([pid])
        processes.send_signal([pid], signal.SIGURG)


def read_stacks(folder: str, asked: bool) -> str:
    try:
        text = Path(folder, STACKS_FILE).read_text(errors="replace")[:_LONGEST]
    except OSError:
        return ""
    return text.replace("Fatal Python error: Aborted", "").partition("Extension modules: ")[0] if asked else text


class StackDump:
    """faulthandler needs no GIL. The processes take turns, or their lines would mix."""

    def __init__(self, folder: str, pids: Sequence[int]) -> None:
        self._path = os.path.join(folder, STACKS_FILE)
        self._waiting = list(pids[:_MOST_PROCESSES])
        self._size_when_asked = self._size = 0
        self._deadline = 0.0

    def is_done(self, now: float) -> bool:
        """To be called again and again."""
        before, self._size = self._size, os.path.getsize(self._path) if os.path.exists(self._path) else 0
        if now < self._deadline and not self._size_when_asked < self._size == before:
            return False
        if not self._waiting:
            return True
        self._size_when_asked, self._deadline = self._size, now + _PATIENCE
        _ask_for_stacks(self._waiting.pop(0))
        return False
