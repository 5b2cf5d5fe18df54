"""The `atexit` handlers that a trial registers. Loggers flush there, and a worker never comes to exit."""

import atexit
import sys
import threading

PATIENCE = 5.0
_WAIT_FOR_CHILDREN = ("multiprocessing.util", "multiprocess.util")
"""Their handlers join the trial's child processes, which are ended with it in any case."""


def forget_the_notebooks() -> None:
    atexit._clear()


def run() -> bool:
    """Returns whether they ended in time."""
    for module in filter(None, map(sys.modules.get, _WAIT_FOR_CHILDREN)):
        atexit.unregister(module._exit_function)
    if not atexit._ncallbacks():
        return True
    thread = threading.Thread(target=atexit._run_exitfuncs, name="atexit", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # The trial has used up its threads.
        return False
    thread.join(PATIENCE)
    return not thread.is_alive()
