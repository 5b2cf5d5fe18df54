"""Cutting a fork loose from the threads, pools and files of the kernel that it was copied from."""

import contextlib
import os
import signal
import stat
import sys

from labtrials.integrations import registry
from labtrials.system.forking import hold
from labtrials.system.processes import LINUX


def leave_kernel() -> None:
    """Once for each sweep, before any worker is forked."""
    with contextlib.suppress(AttributeError, PermissionError):
        os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Drops one that was meant for the kernel's group.
    signal.set_wakeup_fd(-1)
    for name in ("SIGINT", "SIGTERM", "SIGCHLD", "SIGHUP", "SIGALRM"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
    replace_streams()
    if events := sys.modules.get("asyncio.events"):
        events._set_running_loop(None)
    for library in registry.ALL:
        library.after_fork()


def replace_streams() -> None:
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        old = getattr(sys, name)
        new = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        hold(old)
        # Logging handlers, and others that kept the kernel's stream, now write to ours.
        with contextlib.suppress(AttributeError):
            old.write, old.flush = new.write, new.flush


def files_being_read() -> list[int]:
    if not LINUX:
        return []
    import fcntl

    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            reading = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if reading and stat.S_ISREG(os.fstat(descriptor).st_mode):
                found.append(descriptor)
    return found


def unshare_positions(descriptors: list[int]) -> None:
    """Forks share each file's position, so trials reading one `np.load(...)` archive would garble each other."""
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, descriptor, inheritable=False)
            os.close(own)
