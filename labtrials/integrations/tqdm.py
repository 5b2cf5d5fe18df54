"""tqdm."""

import sys
import threading
from typing import Any

from labtrials.integrations.base import Integration
from labtrials.system.forking import hold
from labtrials.system.import_hooks import when_imported


def _use_text_bars(module: Any) -> None:
    for name in ("__init__", "__iter__", "status_printer", "display", "update", "close", "clear", "reset", "colour"):
        if name in vars(module.tqdm_notebook):
            delattr(module.tqdm_notebook, name)


class Tqdm(Integration):
    name = "tqdm"
    mended_threads = ("tqdm",)

    def after_fork(self) -> None:
        """Its lock is shared between processes: a worker killed while holding it would hang all the others."""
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

    def in_worker(self) -> None:
        """A widget would live in the worker, where the browser cannot reach it."""
        when_imported("tqdm.notebook", _use_text_bars)
