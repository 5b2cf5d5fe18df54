"""What makes a fork safe, whoever makes it: we, or the user."""

import os
import sys
import threading

_inherited: list[object] = []


def can_fork() -> bool:
    """On macOS fork exists, but the system's own libraries abort in a forked child."""
    return hasattr(os, "fork") and sys.platform not in ("darwin", "win32")


def hold(*objects: object) -> None:
    """What a child inherits must never be finalised there: that would act on the kernel's files and processes."""
    _inherited.extend(objects)


def process_lock(holds_up_forks: bool = False) -> "threading.RLock":
    """A lock for a module's state, which a forked child finds free. With `holds_up_forks`, hold it only briefly."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
        if holds_up_forks:
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release)
    return lock
