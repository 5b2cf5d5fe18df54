"""The parts of Python's own library that hold state."""

import random
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import Integration, is_instance
from labtrials.system.forking import hold


def forget_resource_tracker(package: str) -> None:
    if module := sys.modules.get(f"{package}.resource_tracker"):
        module._resource_tracker._fd = module._resource_tracker._pid = None


class Interpreter(Integration):
    name = "sys"
    import_time_prefixes = ("PYTHON",)
    memory_errors = ("MemoryError",)
    memory_phrases = ("std::bad_alloc",)

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        return sys.getrecursionlimit()

    def write_settings(self, module: Any, settings: Any) -> None:
        sys.setrecursionlimit(settings)


class Random(Integration):
    name = "random"

    def draw_seed(self, module: Any) -> int:
        return random.getrandbits(32)

    def seed(self, module: Any, seed: int) -> None:
        random.seed(seed)

    def random_state(self, module: Any) -> Any:
        return random.getstate()

    def set_random_state(self, module: Any, state: Any) -> None:
        random.setstate(state)

    def is_generator(self, value: Any) -> bool:
        seedable = isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)
        return seedable and value is not vars(random)["_inst"]

    def reseed(self, generator: Any, seed: int) -> None:
        generator.seed(generator.getrandbits(128) << 32 | seed)

    def content(self, value: Any) -> tuple[Any, ...] | None:
        """Each trial seeds the global one, so its state is nothing that a trial reads."""
        return () if isinstance(value, random.Random) and not self.is_generator(value) else None


class Warnings(Integration):
    name = "warnings"

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        # A library's own filters come back when it is imported.
        return [each for each in module.filters if each[2].__module__ == "builtins"]

    def write_settings(self, module: Any, settings: Any) -> None:
        others = [each for each in module.filters if each not in settings]
        module.resetwarnings()
        module.filters[:] = settings + others


class Multiprocessing(Integration):
    name = "multiprocessing"

    def after_fork(self) -> None:
        for package in ("multiprocessing", "multiprocess"):
            forget_resource_tracker(package)
        if process := sys.modules.get("multiprocessing.process"):
            hold(process._children)
            vars(process)["_children"] = set()
            process.current_process()._config.pop("tempdir", None)
            process.current_process()._config.pop("daemon", None)


class ThreadPools(Integration):
    name = "concurrent.futures.thread"
    mended_threads = ("concurrent",)

    def after_fork(self) -> None:
        """An inherited ThreadPoolExecutor counts on idle threads that were not copied."""
        module: Any = sys.modules.get(self.name)
        if module is None:
            return
        gone = weakref.WeakSet(module._threads_queues)
        submit = module.ThreadPoolExecutor.submit

        def submit_to_live_threads(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
            if any(thread in gone for thread in pool._threads):
                pool._threads, pool._work_queue = set(), type(pool._work_queue)()
                pool._idle_semaphore, pool._shutdown_lock = threading.Semaphore(0), threading.Lock()
            return submit(pool, *args, **kwargs)

        module.ThreadPoolExecutor.submit = submit_to_live_threads

    def content(self, value: Any) -> tuple[Any, ...] | None:
        return () if is_instance(value, "concurrent.futures", "Executor") else None


ALL = (Interpreter(), Random(), Warnings(), Multiprocessing(), ThreadPools())
