"""Running short of file descriptors, which would else show as some other fault."""

import errno
import os
import sys

from labtrials.system import interrupts

_ROOM = 1024


def has_spare(count: int) -> bool:
    opened: list[int] = []
    with interrupts.deferred():  # An interrupt between opening one and noting it would leave it open for good.
        try:
            for _ in range(count):
                opened.append(os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return error.errno not in (errno.EMFILE, errno.ENFILE)
        finally:
            for descriptor in opened:
                os.close(descriptor)
    return True


def shortage() -> str:
    """As a clause, and a sentence with the fix."""
    limit = f" (its limit is {os.sysconf('SC_OPEN_MAX'):,})" if hasattr(os, "sysconf") else ""
    return f"this process has too many open files{limit}. Close some, or raise the limit with `ulimit -n`"


def make_room() -> None:
    """For the supervisor, which starts with all of the kernel's and needs several for each worker."""
    if sys.platform != "win32" and not has_spare(256):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = soft + _ROOM if hard == resource.RLIM_INFINITY else min(soft + _ROOM, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
