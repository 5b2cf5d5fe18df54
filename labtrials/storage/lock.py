"""Who is running a stored sweep. The system drops the lock when its holder dies, so none is ever stale."""

import os
import sys
import time
from pathlib import Path

from labtrials.system import processes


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
    except OSError:  # A file system without locks. SQLite still keeps each write whole.
        pass
    return True


def acquire(path: Path) -> int | None:
    """A descriptor to close when done; None if another process holds the lock."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    processes.keep_from_forks(descriptor)
    for _ in range(25):  # A reader holds it for a moment, to see whether it is held.
        if _try(descriptor, exclusive=True):
            return descriptor
        time.sleep(0.02)
    processes.close(descriptor)
    return None


def is_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not _try(descriptor, exclusive=False)
    finally:
        os.close(descriptor)
