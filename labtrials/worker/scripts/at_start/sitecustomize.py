"""Runs at the start of each Python that a trial starts, since the trial puts this folder on PYTHONPATH.

That Python may be of any version, and may not have labtrials.
"""

import os
import sys


def _start() -> None:
    import importlib.util

    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):  # The one that this stands in front of.
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)
    # A pool's helpers fit folds side by side, whose curves would run into each other.
    is_a_helper = any("--multiprocessing-fork" in word or "loky" in word for word in getattr(sys, "orig_argv", ()))
    if not is_a_helper and importlib.util.find_spec("labtrials"):
        try:
            from labtrials.worker.scripts import child
        except ImportError:  # Another release of labtrials, or only its folder.
            return
        child.track_libraries()


_start()
