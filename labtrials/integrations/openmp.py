"""OpenMP, and the BLAS libraries that many others compute with."""

import ctypes
import os
from pathlib import Path

from labtrials.integrations.base import Integration
from labtrials.system import processes

_OMP_PAUSE_SOFT = 1


class OpenMp(Integration):
    name = "openmp"
    thread_variables = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
    import_time_prefixes = ("OMP_", "MKL_", "OPENBLAS_")
    segment_prefixes = ("__KMP_REGISTERED_LIB_",)

    def before_fork(self) -> None:
        """Ends libgomp's idle threads, which it starts again when needed. A fork would wait for them instead."""
        if processes.LINUX:
            mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
            for path in {line.split(maxsplit=5)[-1] for line in mappings if "libgomp" in line}:
                if os.path.exists(path) and (pause := getattr(ctypes.CDLL(path), "omp_pause_resource_all", None)):
                    pause(_OMP_PAUSE_SOFT)
