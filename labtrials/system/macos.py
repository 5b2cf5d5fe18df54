"""What a process holds on macOS.

Its resident size leaves out the pages that the system has compressed, so it can stay flat while a trial leaks. The
physical footprint has them. It is what Activity Monitor shows as Memory.
"""

import ctypes

from labtrials.system import libc

_RUSAGE_INFO_V0 = 0
_COUNTERS = (
    *("user_time", "system_time", "pkg_idle_wkups", "interrupt_wkups", "pageins", "wired_size", "resident_size"),
    *("phys_footprint", "proc_start_abstime", "proc_exit_abstime"),
)


class _Usage(ctypes.Structure):
    """`struct rusage_info_v0` of <sys/resource.h>."""

    _fields_ = [("uuid", ctypes.c_uint8 * 16), *((name, ctypes.c_uint64) for name in _COUNTERS)]


_proc_pid_rusage = libc.function("proc_pid_rusage", ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)


def footprint(pid: int) -> int | None:
    """None on another platform, or if the process is gone."""
    usage = _Usage()
    if _proc_pid_rusage is None or _proc_pid_rusage(pid, _RUSAGE_INFO_V0, ctypes.addressof(usage)):
        return None
    return int(usage.phys_footprint)
