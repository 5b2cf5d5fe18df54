"""Where the runs on one machine tell each other which files they write. It is a file that each of them appends to."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

APPENDED = " (appended)"
"""It follows a path where an append explains a change but takes no name over."""
MIXED = " (mixed)"
"""It follows a path where a run that began the file has gone on in another's copy of it."""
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
        # It is opened for each use, since a trial may close all descriptors, and past the `open` that a run wraps.
        with io.FileIO(path, "a") as file:
            file.write(b"\n")
            status = os.fstat(file.fileno())
        self.began = status.st_mtime_ns
        """By the clock that stamps files, which lags behind `time.time`."""
        self._start = self._read_to = status.st_size
        self._written_by_others: dict[str, str] = {}
        """The sweep of the last that wrote each file."""

    def add(self, path: str) -> None:
        """If it cannot, the change is unexplained, and so at worst makes a run go again."""
        with contextlib.suppress(OSError), io.FileIO(self._path, "a") as file:
            file.write(f"{json.dumps([self.sweep, self.run, path])}\n".encode())

    def _entries(self, start: int) -> Iterator[tuple[Entry, int]]:
        """Each with the position after it."""
        content = b""
        with contextlib.suppress(OSError), io.FileIO(self._path) as file:  # A trial may use up its descriptors.
            file.seek(start)
            content = file.readall()
        for line in content.split(b"\n")[:-1]:
            start += len(line) + 1
            try:
                sweep, run, path = json.loads(line) if line else ("", "", "")
            except ValueError:  # The reading began inside it.
                continue
            yield Entry(sweep, run, path, start > self._start), start

    def was_taken_over(self, path: str) -> bool:
        """Whether another run has written this file since this one began."""
        for entry, position in self._entries(self._read_to):
            self._read_to = position
            if entry.run != self.run:
                self._written_by_others[entry.path] = entry.sweep
        return path in self._written_by_others

    def was_taken_by_its_sweep(self, path: str) -> bool:
        return self.was_taken_over(path) and self._written_by_others[path] == self.sweep

    def known_paths(self) -> set[str]:
        """Those that this sweep, or any other just now, has written through Python."""
        entries = (entry for entry, _ in self._entries(max(0, self._start - _EARLIER_BYTES)))
        return {entry.path for entry in entries if entry.is_recent or entry.sweep == self.sweep}
