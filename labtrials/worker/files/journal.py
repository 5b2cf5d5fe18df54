"""Where the runs on one machine tell each other which files they write. It is a file that each of them appends to."""

import json
import os
from collections.abc import Iterator
from typing import NamedTuple

_EARLIER_BYTES = 500_000
"""Of what was written before a run began. A run beside it may still have those files open."""


class Entry(NamedTuple):
    sweep: str
    run: str
    path: str
    is_recent: bool
    """It was written after this run had begun."""


class Journal:
    def __init__(self, path: str, sweep: str, run: str) -> None:
        self._path, self.sweep, self.run = path, sweep, run
        descriptor = self._open(os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            os.write(descriptor, b"\n")
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
        self.began = status.st_mtime_ns
        """By the clock that stamps files, which lags behind `time.time`."""
        self._start = self._read_to = status.st_size
        self._latest_writer: dict[str, str] = {}

    def _open(self, flags: int) -> int:
        """For each use, since a trial may close all descriptors."""
        return os.open(self._path, flags | getattr(os, "O_BINARY", 0), 0o600)

    def add(self, path: str) -> None:
        descriptor = self._open(os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            os.write(descriptor, f"{json.dumps([self.sweep, self.run, path])}\n".encode())
        finally:
            os.close(descriptor)

    def _entries(self, start: int) -> Iterator[tuple[Entry, int]]:
        """Each with the position after it."""
        descriptor = self._open(os.O_RDONLY | os.O_CREAT)
        try:
            os.lseek(descriptor, start, os.SEEK_SET)
            content = os.read(descriptor, max(0, os.fstat(descriptor).st_size - start))
        finally:
            os.close(descriptor)
        for line in content.split(b"\n")[:-1]:
            start += len(line) + 1
            try:
                sweep, run, path = json.loads(line) if line else ("", "", "")
            except ValueError:  # The reading began inside it.
                continue
            yield Entry(sweep, run, path, start > self._start), start

    def was_taken_over(self, path: str) -> bool:
        """Whether another run has written this file since this one began."""
        for entry, self._read_to in self._entries(self._read_to):  # noqa: B020
            if entry.run != self.run:
                self._latest_writer[entry.path] = entry.run
        return path in self._latest_writer

    def known_paths(self) -> set[str]:
        """Those that this sweep, or any other just now, has written through Python."""
        entries = (entry for entry, _ in self._entries(max(0, self._start - _EARLIER_BYTES)))
        return {entry.path for entry in entries if entry.is_recent or entry.sweep == self.sweep}
