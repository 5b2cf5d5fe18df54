"""The C library, for what the standard library does not wrap."""

import ctypes
import os
from typing import Any

_library = ctypes.CDLL(None) if os.name == "posix" else None


def function(name: str, returns: Any, *takes: Any) -> Any:
    """None where the platform lacks it."""
    if _library is None or not hasattr(_library, name):
        return None
    return ctypes.CFUNCTYPE(returns, *takes, use_errno=True)((name, _library))


_fflush = function("fflush", ctypes.c_int, ctypes.c_void_p)


def flush_streams() -> None:
    if _fflush:
        _fflush(None)


madvise = function("madvise", ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
