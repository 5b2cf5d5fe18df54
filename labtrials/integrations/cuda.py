"""CUDA's driver, whichever library starts it."""

import ctypes
import os
from typing import Any

from labtrials.integrations.base import Integration
from labtrials.system import processes


def _driver() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except (AttributeError, OSError):
        return None


def is_started() -> bool:
    # Fails with CUDA_ERROR_NOT_INITIALIZED until some library has called cuInit.
    return bool((driver := _driver()) and driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def has_context() -> bool:
    """Memory is held by a context. `torch.cuda.is_available()` starts the driver, and makes none."""
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if not (driver := _driver()) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return False
    return any(
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)) == 0 and active.value
        for device in range(count.value)
    )


class Cuda(Integration):
    name = "cuda"
    import_time_prefixes = ("CUDA_",)
    memory_phrases = ("CUDA out of memory", "CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED")

    def fork_hazard(self) -> str | None:
        return "CUDA" if is_started() or processes.has_thread(rb"cuda") else None
