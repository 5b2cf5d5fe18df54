"""Removing the shared memory that a trial made, and nobody else's.

The names go into a ledger file in the trial's folder, so whichever process outlives the others can act on it.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterable
from ctypes import c_int, c_void_p
from pathlib import Path
from typing import Any

from labtrials.system import libc
from labtrials.system.processes import LINUX, read_file

_ROOT = "/dev/shm"
_LEDGER = "segments"
_IPC_RMID = 0
_shmctl = libc.function("shmctl", c_int, c_int, c_int, c_void_p)


def existing() -> set[str]:
    return set(os.listdir(_ROOT)) if os.path.isdir(_ROOT) else set()


def shared_mappings(pid: int) -> dict[str, tuple[str, int]]:
    """The path and the size of each piece of shared memory that a process has mapped, by inode."""
    try:
        text = Path(f"/proc/{pid}/maps").read_text(errors="replace")
    except OSError:
        return {}
    found = {}
    for line in text.splitlines():
        if "s 0" in line:
            span, access, _, device, inode, *path = line.split(maxsplit=5)
            if access.endswith("s") and path and path[0].startswith((_ROOT, "/dev/zero", "/memfd:", "/SYSV")):
                start, end = (int(address, 16) for address in span.split("-"))
                found[f"{device}:{inode}"] = (path[0], end - start)
    return found


def _note(folder: str, names: Iterable[str]) -> None:
    with contextlib.suppress(OSError), open(os.path.join(folder, _LEDGER), "a") as ledger:
        ledger.writelines(f"{name.lstrip('/')}\n" for name in names)


def note_creations(module: Any, folder: str) -> None:
    """In a worker: makes Python's `_posixshmem` write each segment that it creates into the ledger."""
    original = module.shm_open

    def shm_open(path: str, flags: int, mode: int = 0o777) -> Any:
        descriptor = original(path, flags, mode=mode)
        if flags & os.O_EXCL:
            _note(folder, [path])
        return descriptor

    module.shm_open = shm_open


def note_traces(
    folder: str, before: Collection[str], pids: Collection[int], mapped: Collection[str], prefixes: Iterable[str]
) -> None:
    """Once a trial's processes are gone: adds what they made by other means, such as a prefix and their id."""
    by_creator = re.compile(f"(?:{'|'.join(map(re.escape, prefixes))})([0-9]+)")
    new = existing().difference(before)
    named = [name for name in new if (match := by_creator.match(name)) and int(match[1]) in pids]
    # A segment that the trial only attached to is still held by whoever made it.
    attached = {f"{_ROOT}/{name}" for name in new}.intersection(mapped)
    for pid in filter(str.isdigit, os.listdir("/proc")) if attached else ():
        attached.difference_update(path for path, _ in shared_mappings(int(pid)).values())
    if named or attached:
        _note(folder, [*named, *map(os.path.basename, attached)])
    for row in map(bytes.split, read_file("/proc/sysvipc/shm").splitlines()[1:]):
        if len(row) > 6 and int(row[4]) in pids and not int(row[6]):
            _shmctl(int(row[1]), _IPC_RMID, None)


def has_notes(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, _LEDGER))


def remove_noted(folder: str) -> None:
    try:
        names = Path(folder, _LEDGER).read_text().splitlines()
    except OSError:
        return
    for name in (name for name in names if name.strip(".") and "/" not in name):
        with contextlib.suppress(OSError):
            if not LINUX:
                __import__("_posixshmem").shm_unlink(f"/{name}")
            elif os.path.isdir(path := f"{_ROOT}/{name}"):
                shutil.rmtree(path)
            else:
                os.unlink(path)
