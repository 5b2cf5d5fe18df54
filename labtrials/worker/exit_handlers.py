"""The `atexit` handlers that a trial registers. Loggers flush there, and a worker never comes to exit."""

import atexit
import sys
import threading
import time

PATIENCE = 5.0
THREAD_NAME = "labtrials-atexit"
_WAIT_FOR_CHILDREN = ("multiprocessing.util", "multiprocess.util")
"""Their handlers join the trial's child processes, which are ended with it in any case."""


class ExitHandlers:
    """Handlers run from the last one back, and ours never returns. So those from before it, the notebook's, never run.

    Clearing them instead would free the objects that they hold, and so run those objects' own clean-up.
    """

    def __init__(self) -> None:
        self._have_run = threading.Event()
        atexit.register(self._stop_here)
        self._count = atexit._ncallbacks()

    def _stop_here(self) -> None:
        self._have_run.set()
        while threading.current_thread().name == THREAD_NAME:
            time.sleep(3600)

    def run(self) -> bool:
        """Returns whether they ended in time."""
        if atexit._ncallbacks() == self._count:
            return True
        for module in filter(None, map(sys.modules.get, _WAIT_FOR_CHILDREN)):
            atexit.unregister(module._exit_function)
        try:
            threading.Thread(target=atexit._run_exitfuncs, name=THREAD_NAME, daemon=True).start()
        except RuntimeError:  # The trial has used up its threads.
            return False
        return self._have_run.wait(PATIENCE)
