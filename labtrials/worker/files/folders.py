"""The folders that libraries write checkpoints and logs to, which parallel trials would share."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from labtrials.core.messages import Checkpoint, Report, RunSpec
from labtrials.worker.files.guard import FileGuard

_MARKER = ".labtrials-trials"
"""In a folder of checkpoints. Those that are newer than it were written by trials."""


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

    def __init__(self, spec: RunSpec, send: Callable[[Report], None], warn: Callable[[str], None]) -> None:
        self._spec, self._home, self._send, self._warn = spec, Path(spec.files), send, warn
        self.guard: FileGuard | None = None
        self._given: dict[str, str] = {}
        self._locks: list[int] = []
        self._began = time.time()

    def own(self, path: str, quietly: bool = False) -> str:
        """`path`, unless another run is writing there now."""
        if "://" in path:
            self._send(Checkpoint(path))
            return path
        if (full := os.path.realpath(path)) not in self._given:
            self._given[full] = self._claim(full, quietly)
            if self.guard:
                self.guard.own_folders.add(full)
            if self.guard and self._given[full]:
                self.guard.gave_up(full)
        return self._given[full] or path

    def _claim(self, full: str, quietly: bool) -> str:
        """The folder to use in its place, if any."""
        if self._is_private(full):
            return ""
        try:
            self._locks.append(_lock(full))
            return ""
        except BlockingIOError:
            if not quietly:
                self._warn(
                    f"Parallel trials name the same folder, {full}. One has it, and the others write under their own "
                    "lt.current().dir."
                )
        except OSError:  # It cannot be locked.
            if self._spec.is_alone or not self._spec.is_one_of_many:
                return ""
        other = self._home / os.path.basename(full)
        while str(other) in self._given.values():
            other = other.with_name(f"{other.name}_")
        other.mkdir(parents=True, exist_ok=True)
        return str(other)

    def _is_private(self, path: str) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._home))

    def for_checkpoints(self, path: str) -> str:
        """As `own`, for a folder from which a later trial could resume."""
        folder = self.own(path)
        if self._spec.is_one_of_many and "://" not in folder and not self._is_private(folder):
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)
                os.close(os.open(os.path.join(folder, _MARKER), os.O_CREAT | os.O_EXCL, 0o666))
        return folder

    def is_anothers(self, checkpoint: str, folder: str) -> bool:
        """Whether another trial left this checkpoint in the folder that this one names for its own."""
        checkpoint, folder = os.path.realpath(checkpoint), os.path.realpath(folder)
        if not self._spec.is_one_of_many or not Path(checkpoint).is_relative_to(folder):
            return False
        try:
            written, marked = os.path.getmtime(checkpoint), os.path.getmtime(os.path.join(folder, _MARKER))
        except OSError:
            return False
        is_ours = self._given.get(folder) == "" and written > self._began
        return written >= marked and not is_ours

    def private(self, path: str) -> str:
        """For a backup, from which its library resumes without being asked."""
        if not self._spec.is_one_of_many or self._is_private(path):
            return path
        self._home.mkdir(parents=True, exist_ok=True)
        return str(self._home / re.sub(r"[^\w.-]+", "_", path).strip("._"))

    def for_a_log(self, path: str) -> str:
        """A folder under it for this run's TensorBoard events. Lightning's `version_N` is one already."""
        revision = self._home.parents[1]
        sweep = f"{revision.parent.name}-{revision.name}" if revision.name.startswith("revision-") else revision.name
        label = f"{sweep}-trial-{self._home.name}"
        is_its_own = self._is_private(path) or label in path or re.search(r"version_\d+$", path)
        return path if is_its_own or not self._spec.is_one_of_many else os.path.join(path, label)

    def release(self) -> None:
        while self._locks:
            os.close(self._locks.pop())
