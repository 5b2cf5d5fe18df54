"""The one lock over all sweeps' state.

A fork takes it too. So no child is copied from a kernel that is halfway through a suggestion, or that has
a database open: SQLite loses committed rows when a connection crosses a fork.
"""

import os
import threading

GATE = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=GATE.acquire,
        after_in_parent=GATE.release,
        after_in_child=GATE._at_fork_reinit,  # type: ignore[attr-defined]
    )
