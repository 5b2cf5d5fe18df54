"""Cutting a fork loose from the threads, pools and files of the kernel that it was copied from."""

import contextlib
import os
import signal
import stat
import sys
import threading
import weakref
from typing import Any

from labtrials.system.processes import LINUX

# What a child inherits must never be finalised there: that would act on the kernel's files and processes.
_inherited: list[object] = []


def hold(*objects: object) -> None:
    _inherited.extend(objects)


def leave_kernel() -> None:
    """Once for each sweep, before any worker is forked."""
    with contextlib.suppress(AttributeError, PermissionError):
        os.setsid()
    signal.set_wakeup_fd(-1)
    for name in ("SIGINT", "SIGTERM", "SIGCHLD", "SIGHUP", "SIGALRM"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)
    replace_streams()
    if events := sys.modules.get("asyncio.events"):
        events._set_running_loop(None)
    _drop_process_pools()
    _revive_thread_pools()
    _restart_data_loaders()
    _reset_tqdm()


def replace_streams() -> None:
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        old = getattr(sys, name)
        new = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        hold(old)
        # Logging handlers, and others that kept the kernel's stream, now write to ours.
        with contextlib.suppress(AttributeError):
            old.write, old.flush = new.write, new.flush


def _drop_process_pools() -> None:
    fresh: dict[str, dict[str, Any]] = {
        "joblib.externals.loky.reusable_executor": {"_executor": None, "_executor_kwargs": None},
        "loky.reusable_executor": {"_executor": None, "_executor_kwargs": None},
        "multiprocessing.process": {"_children": set()},
    }
    for name, attributes in fresh.items():
        if module := sys.modules.get(name):
            hold(dict(vars(module)))
            vars(module).update(attributes)
    for package in ("multiprocessing", "multiprocess", "joblib.externals.loky.backend", "loky.backend"):
        if module := sys.modules.get(f"{package}.resource_tracker"):
            module._resource_tracker._fd = module._resource_tracker._pid = None
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process()._config.pop("tempdir", None)
        process.current_process()._config.pop("daemon", None)


def _revive_thread_pools() -> None:
    """An inherited ThreadPoolExecutor counts on idle threads that were not copied."""
    module: Any = sys.modules.get("concurrent.futures.thread")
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


def _restart_data_loaders() -> None:
    """A torch DataLoader with persistent workers would else use the kernel's, and garble their queues."""
    module: Any = sys.modules.get("torch.utils.data.dataloader")
    if module is None:
        return
    iterate = module.DataLoader.__iter__

    def iterate_with_own_workers(loader: Any) -> Any:
        workers = getattr(getattr(loader, "_iterator", None), "_workers", ())
        if any(worker._parent_pid != os.getpid() for worker in workers):
            hold(loader._iterator)
            loader._iterator = None
        return iterate(loader)

    module.DataLoader.__iter__ = iterate_with_own_workers


def _reset_tqdm() -> None:
    """tqdm's lock is shared between processes: a worker killed while holding it would hang all the others."""
    std: Any = sys.modules.get("tqdm.std")
    if std is None:
        return
    hold(list(std.tqdm._instances), dict(vars(std.TqdmDefaultWriteLock)))
    std.tqdm._instances.clear()
    std.TqdmDefaultWriteLock.mp_lock = None
    std.TqdmDefaultWriteLock.th_lock = threading.RLock()
    classes = [std.tqdm]
    for bar in classes:
        classes += bar.__subclasses__()
        if "_lock" in vars(bar):
            hold(bar._lock)
            del bar._lock


def files_being_read() -> list[int]:
    if not LINUX:
        return []
    import fcntl

    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            reading = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if reading and stat.S_ISREG(os.fstat(descriptor).st_mode):
                found.append(descriptor)
    return found


def unshare_positions(descriptors: list[int]) -> None:
    """Forks share each file's position, so trials reading one `np.load(...)` archive would garble each other."""
    for descriptor in descriptors:
        with contextlib.suppress(OSError):
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, descriptor, inheritable=False)
            os.close(own)
