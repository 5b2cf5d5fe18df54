"""Keeping the system's scheduler from slowing a trial down."""

import contextlib
import os
import struct
from ctypes import c_char_p, c_long

from labtrials.system import libc
from labtrials.system.processes import LINUX

_SLICE_NANOSECONDS = 100_000_000
_SCHED_ATTR = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, slice, deadline, period
# By number, since glibc has no wrapper before 2.41.
_SCHED_SETATTR = (
    {"x86_64": 314, "aarch64": 274}.get(os.uname().machine) if LINUX and struct.calcsize("P") == 8 else None
)
_syscall = libc.function("syscall", c_long, c_long, c_long, c_char_p, c_long) if _SCHED_SETATTR else None


def take_long_turns() -> None:
    """Asks Linux not to preempt this process's threads for those that they wake. Their share of the CPU is the same.

    Besides saving switches, it avoids a race in tf.data. If the autotuner's thread runs at the moment when it is told
    to stop, it goes back to sleep, and the epoch's end waits for it, at worst as long again as the epoch took.
    """
    with contextlib.suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) != os.SCHED_OTHER:
            return
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        wish = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_BATCH, 0, nice, 0, _SLICE_NANOSECONDS, 0, 0)
        if not _syscall or _syscall(_SCHED_SETATTR, 0, wish, 0):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
