"""Importing in the supervisor what a trial has had to, so that the later ones inherit it."""

import gc
import sys
import threading
from collections.abc import Sequence

from labtrials.system import heap
from labtrials.system.import_hooks import preload

_FEWEST_MODULES = 20
_FEWEST_RUNS_TO_COME = 2


class Importer:
    """It imports on a thread, since running trials must be watched meanwhile. Nothing may fork until that has ended."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._tried: set[str] = set()

    def begin(self, modules: Sequence[str], runs_to_come: int) -> None:
        """It costs as much as it saves one trial, so it is not done for the last."""
        new = [name for name in modules if name not in sys.modules and name not in self._tried]
        if self._thread is None and len(new) >= _FEWEST_MODULES and runs_to_come >= _FEWEST_RUNS_TO_COME:
            self._tried.update(new)
            self._thread = threading.Thread(target=preload, args=(new,), daemon=True)
            self._thread.start()

    @property
    def is_busy(self) -> bool:
        return self._thread is not None

    def finish(self) -> bool:
        """Returns whether an import has just ended."""
        if self._thread is None or self._thread.is_alive():
            return False
        self._thread.join()
        self._thread = None
        heap.release_free_pages()
        gc.freeze()
        return True
