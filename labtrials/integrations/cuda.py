"""CUDA's driver, whichever library starts it."""

import ctypes
import os

from labtrials.integrations.base import Integration
from labtrials.system import processes


def is_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except (AttributeError, OSError):
        return False
    # Fails with CUDA_ERROR_NOT_INITIALIZED until some library has called cuInit.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


class Cuda(Integration):
    name = "cuda"
    import_time_prefixes = ("CUDA_",)
    memory_phrases = ("CUDA out of memory", "CUDA error: out of memory")

    def fork_hazard(self) -> str | None:
        return "CUDA" if is_started() or processes.has_thread(rb"cuda") else None
