"""Whether this process is safe to fork, told without importing anything."""

import ctypes
import glob
import os
import re
import sys
import threading
from pathlib import Path

from labtrials.system.processes import LINUX, read_file

_THREAD_OWNERS = (
    (rb"tf_Compute", "TensorFlow"),
    (rb"tf_XLAEigen", "JAX"),
    (rb"polars-\d", "polars"),
    (rb"cuda", "CUDA"),
)
_OMP_PAUSE_SOFT = 1


def can_fork() -> bool:
    """On macOS fork exists, but the system's own libraries abort in a forked child."""
    return hasattr(os, "fork") and sys.platform not in ("darwin", "win32")


def started_runtime() -> str | None:
    """The name of a library that has started threads which a forked child would wait on for ever."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    if getattr(context, "_context_handle", None) is not None:
        return "TensorFlow"
    if getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None):
        return "JAX"
    if cuda_started():
        return "CUDA"
    names = [read_file(path) for path in glob.glob("/proc/self/task/*/comm")]
    return next((owner for pattern, owner in _THREAD_OWNERS if any(re.match(pattern, n) for n in names)), None)


def cuda_started() -> bool:
    if getattr(sys.modules.get("torch.cuda"), "_initialized", False):
        return True
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except (AttributeError, OSError):
        return False
    # Fails with CUDA_ERROR_NOT_INITIALIZED until some library has called cuInit.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def fork_hazard() -> str | None:
    """Why a fork made now could hang, as a clause; None if it is safe."""
    if runtime := started_runtime():
        return f"{runtime} has already run in this process"
    if threading.current_thread() is not threading.main_thread():
        return "this is not the main thread"
    return None


def pause_openmp() -> None:
    """Ends libgomp's idle threads, which it starts again when needed. A fork would wait for them instead."""
    if LINUX:
        mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        for path in {line.split(maxsplit=5)[-1] for line in mappings if "libgomp" in line}:
            if os.path.exists(path) and (pause := getattr(ctypes.CDLL(path), "omp_pause_resource_all", None)):
                pause(_OMP_PAUSE_SOFT)
