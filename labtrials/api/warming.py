"""Starting the clean template as soon as a cell makes the kernel unsafe to fork, so that no sweep waits for it."""

import os
from typing import Any

from labtrials.core.units import GB

_LEAST_FREE_MEMORY = 3 * GB
_shell: Any = None


def watch(shell: Any) -> None:
    global _shell
    if _shell is None and shell is not None:
        _shell = shell
        shell.events.register("post_run_cell", _after_cell)


def _after_cell(_: object) -> None:
    from labtrials.integrations import registry
    from labtrials.system.forking import can_fork

    if can_fork() and registry.started_runtime():
        from labtrials.executors import connection
        from labtrials.system import capacity

        _shell.events.unregister("post_run_cell", _after_cell)
        if capacity.Memory(os.getpid()).available() > _LEAST_FREE_MEMORY:
            connection.warm_template()
