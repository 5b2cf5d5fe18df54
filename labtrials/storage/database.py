"""One sweep's SQLite file: transactions, and what their errors mean."""

import contextlib
import errno
import functools
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from labtrials.core.errors import StoreError
from labtrials.storage.codec import UnknownFieldError
from labtrials.storage.lock import ELSEWHERE, NoLocksError, has_record_locks
from labtrials.system import descriptors
from labtrials.system.files import write_atomically
from labtrials.system.forking import process_lock

T = TypeVar("T")

_LONGEST_WAIT_IN_SQLITE = 0.03
# SQLite loses committed rows when a connection crosses a fork.
_connected = process_lock(holds_up_forks=True)


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def _problem(error: Exception, folder: Path) -> str:
    code, number = getattr(error, "sqlite_errorname", ""), getattr(error, "errno", None)
    if isinstance(error, UnknownFieldError):
        return "it was written by a newer release. Upgrade labtrials"
    if isinstance(error, NoLocksError) or not has_record_locks(folder):
        return f"its file system has no locks, which SQLite needs. {ELSEWHERE}"
    if _is_busy(error):
        return "another program has it locked. Close that"
    if number == errno.EMFILE or not descriptors.has_spare(3):
        return descriptors.shortage()
    if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")) or number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "the disk is full, or failing. Free some space"
    if code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")) or isinstance(error, OSError):
        return "it is read-only, or not a folder that you can write to. Change that, or choose another with store="
    return "the file is damaged. Restore it from a copy, or move it aside or use another name"


def _check_that_it_is_whole(connection: sqlite3.Connection, path: Path) -> None:
    """SQLite reads what is missing of the last page as zeros, which would pass for scores."""
    pages, page_size = (connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
    size = path.stat().st_size
    if size == 0:
        raise sqlite3.DatabaseError("it is empty")
    if size < pages * page_size:
        raise sqlite3.DatabaseError(f"it has been cut: it has {size:,} bytes of {pages * page_size:,}")


class Database:
    """No connection outlasts a call, and none waits long, so a fork is never held up by another program's lock."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self._name = path, name

    def error(self, problem: str) -> StoreError:
        return StoreError(f"The sweep {self._name!r} at {self.path}: {problem}. What was stored is unchanged.")

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, KeyError, TypeError, UnknownFieldError) as error:
            raise StoreError(f"{self.error(_problem(error, self.path.parent))} ({error})") from error

    def create(self, fill: Callable[[sqlite3.Connection], None]) -> None:
        """The file appears whole or not at all, so an empty one has been damaged."""

        def write(partial: Path) -> None:
            with _connected, contextlib.closing(sqlite3.connect(partial)) as connection:
                connection.execute("PRAGMA journal_mode = OFF")
                connection.execute("BEGIN")
                fill(connection)
                connection.commit()

        with self.explained():
            Path(f"{self.path}-journal").unlink(missing_ok=True)  # It belongs to a file that has been deleted.
            write_atomically(self.path, write)

    def transaction(self, work: Callable[[sqlite3.Connection], T], write: bool = False, patience: float = 20) -> T:
        """`work` may be called again, while another program has the file locked."""
        deadline = time.monotonic() + patience
        with self.explained():
            while True:
                try:
                    return self._try(work, write)
                except sqlite3.OperationalError as error:
                    if not _is_busy(error) or time.monotonic() >= deadline or not has_record_locks(self.path.parent):
                        raise
                time.sleep(_LONGEST_WAIT_IN_SQLITE)

    def _try(self, work: Callable[[sqlite3.Connection], T], write: bool) -> T:
        # A reader opens for writing too where it may, to roll back what a killed writer left half done.
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        connect = functools.partial(sqlite3.connect, address, timeout=_LONGEST_WAIT_IN_SQLITE, uri=True)
        with _connected, contextlib.closing(connect()) as connection:
            if write:
                # Not WAL, which fails on the network file systems that clusters keep homes on.
                connection.execute("PRAGMA journal_mode = PERSIST")
                connection.execute("PRAGMA journal_size_limit = 1000000")
                connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("BEGIN EXCLUSIVE" if write else "BEGIN")
            _check_that_it_is_whole(connection, self.path)
            done = work(connection)
            connection.commit()
            return done
