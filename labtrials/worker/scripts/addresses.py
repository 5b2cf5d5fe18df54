"""Where a trial listens for the processes that it starts. Only its own user can connect, and no port is opened."""

import contextlib
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator


def new_address() -> str:
    name = f"labtrials-{secrets.token_hex(8)}"
    return rf"\\.\pipe\{name}" if sys.platform == "win32" else os.path.join(tempfile.gettempdir(), name, "s")


@contextlib.contextmanager
def shortened(address: str) -> Iterator[str]:
    """A socket's path can have only about 100 bytes, so on Linux it is reached through its folder's descriptor."""
    if sys.platform != "linux":
        yield address
        return
    folder = os.open(os.path.dirname(address), os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(address)}"
    finally:
        os.close(folder)
