"""Finding and ending the processes beneath one."""

import contextlib
import ctypes
import glob
import io
import os
import re
import signal
import sys
import time
from collections.abc import Collection, Iterable
from typing import Any

import psutil

from labtrials.system import libc

if sys.platform == "win32":
    from labtrials.system import windows

LINUX = sys.platform == "linux"
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)

_PR_SET_CHILD_SUBREAPER = 36
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_prctl = libc.function("prctl", ctypes.c_int, ctypes.c_int, *[ctypes.c_ulong] * 4) if LINUX else None


def read_file(path: str) -> bytes:
    """The start of a file of /proc or /sys, or nothing if it is gone. It has no buffer, which makes it cheap."""
    # A file object closes itself if an interrupt comes just as it is opened, where a bare descriptor would be lost.
    try:
        with io.FileIO(path) as file:
            return file.read(16384) or b""
    except OSError:
        return b""


_jobs: dict[int, Any] = {}
"""Windows has no process groups and no subreapers. There each worker leads a Job Object, which serves for both."""


def contain(leader: int) -> None:
    if sys.platform == "win32":
        _jobs[leader] = windows.Job(leader)


def release(leader: int) -> None:
    if job := _jobs.pop(leader, None):
        job.close()


def adopt_orphans() -> None:
    """Makes this process, not init, the parent of any descendant whose own parent dies."""
    if _prctl:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_when_closed(lifeline: int, pid: int) -> None:
    """Has Linux end the process once the pipe's other end closes, even in the middle of an import or of C code.

    `lifeline` is the reading end of a pipe that nothing is written to, and the process must hold it open.
    """
    if sys.platform != "win32":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, pid)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # The signal is SIGIO, which is fatal by default.


def exit_descriptor(pid: int) -> int | None:
    """A descriptor that turns readable when the process ends. Pipes do not: a grandchild keeps them open."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None


def children(pid: int) -> list[int]:
    try:
        if not _LISTS_CHILDREN:
            return [child.pid for child in psutil.Process(pid).children()]
        lists = (read_file(f"/proc/{pid}/task/{task}/children") for task in os.listdir(f"/proc/{pid}/task"))
        return [int(child) for listed in lists for child in listed.split()]
    except (OSError, psutil.Error):
        return []


def descendants(pid: int) -> dict[int, int]:
    """Each descendant and its parent, parents first."""
    if job := _jobs.get(pid):
        return {member: pid for member in job.members() if member != pid}
    found: dict[int, int] = {}
    queue = [pid]
    for parent in queue:
        for child in children(parent):
            if child not in found:
                found[child] = parent
                queue.append(child)
    return found


def orphans(dead: Iterable[int], own: Collection[int]) -> list[int]:
    """What these dead children have left, given all the children that this process started itself."""
    if sys.platform == "win32":
        return [orphan for leader in dead for orphan in descendants(leader)]
    return [pid for pid in children(os.getpid()) if pid not in own]


def has_thread(pattern: bytes) -> bool:
    """Whether one of this process's threads has a name that starts so."""
    return any(re.match(pattern, read_file(path)) for path in glob.glob("/proc/self/task/*/comm"))


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def send_continue(pids: Iterable[int]) -> None:
    if hasattr(signal, "SIGCONT"):
        send_signal(pids, signal.SIGCONT)


def is_alive(pid: int) -> bool:
    return _status(pid) not in (None, psutil.STATUS_ZOMBIE)


def _status(pid: int) -> str | None:
    try:
        return psutil.Process(pid).status()
    except (psutil.Error, OSError):
        return None


def resume(pids: Iterable[int]) -> bool:
    """Those that something has stopped. Returns whether there were any."""
    stopped = [pid for pid in pids if os.name == "posix" and _status(pid) == psutil.STATUS_STOPPED]
    send_continue(stopped)
    return bool(stopped)


def kill_group(leader: int) -> None:
    with contextlib.suppress(OSError):
        _jobs[leader].kill() if leader in _jobs else os.killpg(leader, KILL)


def reap(pid: int) -> None:
    with contextlib.suppress(AttributeError, ChildProcessError):
        os.waitpid(pid, os.WNOHANG)


def _everything_beneath() -> list[int]:
    if sys.platform == "win32":  # Not the console's host, which is a child too.
        return [member for job in _jobs.values() for member in job.members()]
    return list(descendants(os.getpid()))


def end_descendants(patience: float = 10.0) -> None:
    """Kills and reaps until nothing is left, so that what forks while it is being killed is caught too."""
    deadline = time.monotonic() + patience
    while (pids := _everything_beneath()) and time.monotonic() < deadline:
        send_signal(pids, KILL)
        time.sleep(0.001)
        for pid in pids:
            reap(pid)


def describe(pid: int) -> str | None:
    """A line for `leftovers`; None for a process that is dead already, or is only Python's own helper."""
    try:
        process = psutil.Process(pid)
        command = " ".join(process.cmdline())
        if process.status() == psutil.STATUS_ZOMBIE or "resource_tracker" in command:
            return None
        forked = command == " ".join(psutil.Process().cmdline()) or "__import__('labtrials." in command
        return f"process {pid}: {'a fork of the trial' if forked else command[:200] or process.name()}"
    except psutil.Error:
        return None


_unshared: set[int] = set()


def keep_from_forks(*descriptors: int) -> None:
    """Closes these in any forked child, whose copy would hide from the other end that we closed ours."""
    _unshared.update(descriptors)


def close(*descriptors: int | None) -> None:
    for descriptor in descriptors:
        if descriptor is not None:
            _unshared.discard(descriptor)
            with contextlib.suppress(OSError):
                os.close(descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: close(*_unshared))
