"""Who is running a stored sweep. The system drops the lock when its holder dies, so none is ever stale."""

import errno
import os
import sys
import time
from pathlib import Path

from labtrials.system import interrupts, processes

ELSEWHERE = (
    "Put the store on a local disk, as with --store /tmp/sweeps or store='/tmp/sweeps', and copy it back afterwards"
)


class NoLocksError(OSError):
    """The file system has none."""


def _try(descriptor: int, exclusive: bool) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        raise NoLocksError(error.errno, error.strerror) from None
    return True


def has_record_locks(folder: Path) -> bool:
    """SQLite's kind. Some file systems have those and not ours, and some have neither."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with (folder / "lock").open("rb") as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
    return True


class WriterLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.is_void = False
        """It keeps nobody out, though SQLite still keeps each write whole."""

    def _is_ours(self) -> bool:
        """A lock on a file that has been deleted keeps nobody out."""
        try:
            return self._descriptor is not None and os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        except FileNotFoundError:
            return False

    def acquire(self) -> bool:
        """Returns whether we have it. It may be called again."""
        if self._is_ours():
            return True
        self.release()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with interrupts.deferred():
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            processes.keep_from_forks(self._descriptor)
        for _ in range(25):  # A reader holds it for a moment, to see whether it is held.
            try:
                if _try(self._descriptor, exclusive=True):
                    return True
            except NoLocksError:
                if not has_record_locks(self._path.parent):
                    self.release()
                    raise
                self.is_void = True
                return True
            time.sleep(0.02)
        self.release()
        return False

    def release(self) -> None:
        with interrupts.deferred():
            descriptor, self._descriptor = self._descriptor, None
            processes.close(descriptor)

    def is_held_by_another(self) -> bool:
        if self._descriptor is not None:
            return False
        try:
            with self._path.open("rb") as file:
                return not _try(file.fileno(), exclusive=False)
        except OSError:
            return False
