"""What this process holds, read cheaply enough for every logged step."""

import mmap
import os
import threading

from labtrials.system import macos


def own_memory() -> int:
    """This process's anonymous resident memory, or the nearest to that which its platform has."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, shared, *_ = statm.read(100).split()
    except FileNotFoundError:
        import psutil

        return macos.footprint(os.getpid()) or psutil.Process().memory_info().rss
    except OSError:  # The trial has no descriptor left, which is not for us to fail on.
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def _count_entries(folder: str) -> int:
    try:
        return len(os.listdir(folder))
    except OSError:
        return 0


def own_threads() -> int:
    return _count_entries("/proc/self/task") or threading.active_count()


def own_descriptors() -> int:
    return _count_entries("/dev/fd")
