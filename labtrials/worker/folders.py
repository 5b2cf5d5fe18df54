"""The folders that libraries write checkpoints and logs to, which parallel trials would share."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from labtrials.core.messages import Checkpoint, Report


def _lock(path: str) -> int:
    """Raises BlockingIOError if another process holds it, and another OSError if that cannot be told."""
    if sys.platform == "win32":
        raise OSError("a folder cannot be locked")
    import fcntl

    os.makedirs(path, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


class SharedFolders:
    """A run has the folder that it names until it ends, so one at a time they write where a loop would."""

    def __init__(self, home: Path, send: Callable[[Report], None], warn: Callable[[str], None]) -> None:
        self._home, self._send, self._warn = home, send, warn
        self._given: dict[str, str] = {}
        self._locks: list[int] = []

    def own(self, path: str, quietly: bool) -> str:
        if "://" in path:
            self._send(Checkpoint(path))
            return path
        if (full := os.path.realpath(path)) not in self._given:
            self._given[full] = self._claim(full, quietly)
        return self._given[full] or path

    def _claim(self, full: str, quietly: bool) -> str:
        """The folder to use in its place, if any."""
        try:
            self._locks.append(_lock(full))
        except BlockingIOError:
            other = self._home / os.path.basename(full)
            while str(other) in self._given.values():
                other = other.with_name(f"{other.name}_")
            other.mkdir(parents=True, exist_ok=True)
            if not quietly:
                self._warn(
                    f"Parallel trials name the same folder, {full}. One has it, and the others write under their own "
                    "lt.current().dir. If your code reads from it by that name, put it under lt.current().dir yourself."
                )
            return str(other)
        except OSError:
            if not quietly:
                self._send(Checkpoint(full))
        return ""

    def release(self) -> None:
        while self._locks:
            os.close(self._locks.pop())
