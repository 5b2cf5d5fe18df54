"""A run's own copies of the files that it writes.

A file is written under a private name, and given its real one as a second hard link. So everything sees it at once
where it belongs. Another run that writes the same name only takes that link over, and this run reads on from its own.
"""

import contextlib
import os
import shutil
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from labtrials.system.files import owner_name, remove_those_of_the_dead
from labtrials.worker.files.journal import Journal

ON_THIS_DISK = ".labtrials-writing"
"""For private names, on a disk that does not have the run's temporary folder."""
_LONGEST_WAIT, _ABANDONED_AFTER = 60.0, 2.0
_replace, _stat, _unlink = os.replace, os.stat, os.unlink  # As they are before a run wraps them.


@dataclass
class Copy:
    path: str
    """The private one."""
    was_read: bool = False
    met_a_child: bool = False
    """A child process, which knows only the real name, was started after it had been written."""
    is_published: bool = True
    is_a_shared_log: bool = False


def _is_the_same(one: str, other: str) -> bool:
    try:
        return os.path.samestat(_stat(one), _stat(other))
    except OSError:
        return False


class Copies:
    def __init__(self, journal: Journal, folder: str, home: str) -> None:
        """`folder` is the run's temporary one, and `home` its working directory."""
        self._journal, self._folder, self._home = journal, folder, home
        self.by_path: dict[str, Copy] = {}
        self._other_folders: set[str] = set()

    def new_name(self, path: str) -> str | None:
        """A private one, on the disk of `path`. None if it must stay the file that it is, or can have no link."""
        try:
            folder, disk = self._folder, _stat(os.path.dirname(path)).st_dev
            with contextlib.suppress(FileNotFoundError):
                if not stat.S_ISREG(_stat(path).st_mode) or not os.access(path, os.W_OK):
                    return None
            if disk != _stat(folder).st_dev:
                folder = self._folder_on_the_disk_of(path, disk)
            # Its own name stays, since a saver may go by that or write it into the file.
            os.mkdir(folder := os.path.join(folder, f"own-{uuid.uuid4().hex[:12]}"))
        except OSError:
            return None
        return os.path.join(folder, os.path.basename(path))

    def _folder_on_the_disk_of(self, path: str, disk: int) -> str:
        is_at_home = _stat(self._home).st_dev == disk and os.access(self._home, os.W_OK)
        parent = os.path.join(self._home if is_at_home else os.path.dirname(path), ON_THIS_DISK)
        folder = os.path.join(parent, owner_name())
        os.makedirs(folder, exist_ok=True)
        self._other_folders.add(folder)
        return folder

    def publish(self, private: str, path: str) -> None:
        """Raises OSError if the disk has no hard links, or the folder cannot be written."""
        with contextlib.suppress(FileNotFoundError):
            os.chmod(private, stat.S_IMODE(_stat(path).st_mode))
        if sys.platform != "win32" and (folder := _stat(os.path.dirname(path))).st_mode & stat.S_ISGID:
            with contextlib.suppress(OSError):  # A file that is made there gets the folder's group.
                os.chown(private, -1, folder.st_gid)
        os.link(private, link := f"{private}.link")
        self._journal.add(path)
        copy = Copy(private)
        try:
            _replace(link, path)
        except PermissionError:
            if sys.platform != "win32":
                raise
            copy.is_published = False  # Another run has that file open. It is tried again at the end.
        self.forget(path)
        self.by_path[path] = copy

    def withhold(self, private: str, path: str) -> None:
        """It is the run's own copy, but does not get the real name."""
        self.forget(path)
        self.by_path[path] = Copy(private)

    def forget(self, path: str) -> None:
        if copy := self.by_path.pop(path, None):
            discard(copy.path)

    def has_the_name(self, path: str) -> bool:
        return path in self.by_path and _is_the_same(path, self.by_path[path].path)

    def find(self, path: str) -> Copy | None:
        """None if the run has none, or has itself replaced the file by means that we do not see."""
        copy = self.by_path.get(path)
        if copy is None or not copy.is_published or self.has_the_name(path) or self._journal.was_taken_over(path):
            return copy
        self.forget(path)
        return None

    def contested(self) -> Iterator[tuple[str, Copy]]:
        """Those whose real names have been another run's for a while."""
        for path, copy in list(self.by_path.items()):
            if not copy.is_published or (self._journal.was_taken_over(path) and not copy.is_a_shared_log):
                yield path, copy

    def close(self) -> list[str]:
        """Returns the files that could not be given their names."""
        failed = []
        for path, copy in self.by_path.items():
            try:
                if not copy.is_published:
                    _replace(copy.path, path)
            except OSError:
                failed += [] if self._journal.was_taken_over(path) else [path]
            discard(copy.path)
        for folder in self._other_folders:
            shutil.rmtree(folder, ignore_errors=True)
            remove_those_of_the_dead(os.path.dirname(folder), "")
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(folder))
        self.by_path = {}
        return failed


def discard(private: str) -> None:
    for path in (private, f"{private}.link"):
        with contextlib.suppress(OSError):
            _unlink(path)
    with contextlib.suppress(OSError):
        os.rmdir(os.path.dirname(private))


def hold_while_open(descriptor: int) -> None:
    """So that another run which takes the file for a filled cache waits until it is whole."""
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def wait_until_whole(descriptor: int) -> None:
    """A file that stays open without growing, such as a log, is not waited for."""
    if sys.platform == "win32":
        return
    import fcntl

    deadline = time.monotonic() + _LONGEST_WAIT
    while (status := os.fstat(descriptor)).st_nlink > 1 and time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            return
        except BlockingIOError:
            if time.time() - status.st_mtime > _ABANDONED_AFTER:
                return
            time.sleep(0.01)
        except OSError:
            return
