"""Giving a trial its seed, its share of the cores and its devices, in libraries imported now or later."""

import functools
import os
from collections.abc import Mapping

from labtrials.integrations import registry
from labtrials.system.import_hooks import when_imported

_THREAD_VARIABLES = [name for library in registry.ALL for name in library.thread_variables]


def seed_everything(seed: int, salts: Mapping[str, int]) -> None:
    """`salts` vary the seed of a library's global generator, by the library's name."""
    for library in registry.overriding("seed"):
        when_imported(library.name, functools.partial(library.seed, seed=seed ^ salts.get(library.name, 0)))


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

    def forget_pools(self) -> None:
        """A library that has just been imported may have a pool of its own, which is not limited yet."""
        self._threads = None

    def limit_worker(self, threads: int) -> None:
        self.limit_pools(threads)
        if threads != os.cpu_count():
            # Not in the supervisor: a library may start threads for this.
            share = self._share("OMP_NUM_THREADS", threads)
            for library in registry.overriding("limit_threads"):
                when_imported(library.name, functools.partial(library.limit_threads, threads=share))


def assign_gpus(devices: tuple[str, ...] | None) -> None:
    if devices is not None:
        # On Windows, an empty variable is one that is not set.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices) or ("-1" if os.name == "nt" else "")
    if devices:  # CUDA's own order is fastest first, which NVML cannot tell.
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    for library in registry.ALL:
        for name, value in library.worker_environment.items():
            os.environ.setdefault(name, value)
