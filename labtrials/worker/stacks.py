"""Getting every thread's stack out of a trial that is about to be killed."""

import os
import signal
from collections.abc import Sequence
from pathlib import Path

from labtrials.system import processes

STACKS_FILE = "stacks"
# Rarely used by anything else, and harmless to a process that has no handler for it.
STACKS_SIGNAL = getattr(signal, "SIGURG", None)

_MOST_PROCESSES = 8
_PATIENCE = 0.3
_LONGEST = 50_000


def read_stacks(folder: str) -> str:
    try:
        return Path(folder, STACKS_FILE).read_text(errors="replace")[:_LONGEST]
    except OSError:
        return ""


class StackDump:
    """faulthandler needs no GIL. The processes take turns, or their lines would mix."""

    def __init__(self, folder: str, pids: Sequence[int]) -> None:
        self._path = os.path.join(folder, STACKS_FILE)
        self._waiting = list(pids[:_MOST_PROCESSES]) if STACKS_SIGNAL else []
        self._size_when_asked = self._size = 0
        self._deadline = 0.0

    def is_done(self, now: float) -> bool:
        """To be called again and again."""
        before, self._size = self._size, os.path.getsize(self._path) if os.path.exists(self._path) else 0
        if now < self._deadline and not self._size_when_asked < self._size == before:
            return False
        if not self._waiting or not STACKS_SIGNAL:
            return True
        self._size_when_asked, self._deadline = self._size, now + _PATIENCE
        pid = self._waiting.pop(0)
        for number in (signal.SIGCONT, STACKS_SIGNAL):
            processes.send_signal([pid], number)
        return False
