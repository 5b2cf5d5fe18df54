"""What the trials of a kernel's other sweeps hold. Each supervisor posts its own in a file that the others map."""

import contextlib
import mmap
import os
import struct
from collections.abc import Iterable

_USAGE = struct.Struct("qd")  # the memory of its trials, and when the newest began, or 0


def create_usage_file(scratch: str) -> str:
    with open(path := os.path.join(scratch, "usage"), "wb") as file:
        file.write(bytes(_USAGE.size))
    return path


def _mapped(path: str) -> mmap.mmap:
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), _USAGE.size)


class Neighbourhood:
    def __init__(self, scratch: str) -> None:
        self._own = _mapped(os.path.join(scratch, "usage"))
        self._others: list[mmap.mmap] = []

    def follow(self, paths: Iterable[str]) -> None:
        self._others = []
        for path in paths:
            with contextlib.suppress(OSError):  # That sweep has just ended.
                self._others.append(_mapped(path))

    def post(self, held: int, newest: float) -> None:
        # In one copy: pack_into clears the bytes first.
        self._own[:] = _USAGE.pack(held, newest)

    def held(self) -> int:
        return sum(_USAGE.unpack(each)[0] for each in self._others)

    def newest(self) -> float:
        return max((_USAGE.unpack(each)[1] for each in self._others), default=0.0)
