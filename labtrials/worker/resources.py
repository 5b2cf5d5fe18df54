"""Giving a trial its seed, its share of the cores and its devices, in libraries imported now or later."""

import os
import random
import sys
from typing import Any

from labtrials.system.import_hooks import when_imported

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "NPROC",  # XLA, and so JAX
)


def seed_everything(seed: int) -> None:
    for name in ("keras", "tf_keras"):
        if name in sys.modules:  # Spares the trial saving and restoring two generators.
            sys.modules[name].utils.set_random_seed(seed)
        else:
            when_imported(name, lambda keras: _seed_keras(keras, seed))
    random.seed(seed)
    when_imported("numpy.random", lambda module: module.seed(seed))
    when_imported("torch", lambda torch: _seed_torch(torch, seed))
    when_imported("tensorflow", lambda tf: tf.random.set_seed(seed))


def _seed_torch(torch: Any, seed: int) -> None:
    # torch.manual_seed formats a stack trace for each kind of device, which takes milliseconds.
    if torch.version.cuda or torch.version.hip or sys.platform == "darwin":
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def _seed_keras(keras: Any, seed: int) -> None:
    # Keras seeds these two as well, and the cell may have done so itself before it imported Keras.
    numpy_random = __import__("numpy.random").random
    states = random.getstate(), numpy_random.get_state()
    keras.utils.set_random_seed(seed)
    random.setstate(states[0])
    numpy_random.set_state(states[1])


class CoreShare:
    """Limits the thread pools. The supervisor does it once, and a worker only if its share differs."""

    def __init__(self) -> None:
        self._threads = os.cpu_count()
        self._users_own = {name: int(os.environ[name]) for name in _THREAD_VARIABLES if os.getenv(name, "").isdigit()}

    def _share(self, variable: str, threads: int) -> int:
        return min(threads, self._users_own.get(variable) or threads)

    def limit_pools(self, threads: int) -> None:
        if threads == self._threads:
            return
        import threadpoolctl

        self._threads = threads
        os.environ.update({name: str(self._share(name, threads)) for name in _THREAD_VARIABLES})
        threadpoolctl.threadpool_limits(self._share("OMP_NUM_THREADS", threads))

    def limit_worker(self, threads: int) -> None:
        self.limit_pools(threads)
        if threads != os.cpu_count():
            # Not in the supervisor: torch starts threads for this.
            when_imported("torch", lambda torch: torch.set_num_threads(self._share("OMP_NUM_THREADS", threads)))


def assign_gpus(devices: tuple[str, ...] | None) -> None:
    if devices is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    # Left alone, these take most of the device at once, and its memory curve says nothing.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
