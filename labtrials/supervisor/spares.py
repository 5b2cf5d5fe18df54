"""Workers that are forked ahead of their orders, since a fork takes longer than many a trial."""

import collections
from collections.abc import Callable

from labtrials.supervisor.watchdog import remove_folder
from labtrials.supervisor.worker_process import WorkerProcess


class Spares:
    def __init__(self, fork: Callable[[], WorkerProcess]) -> None:
        self._fork = fork
        self._handles: collections.deque[WorkerProcess] = collections.deque()

    @property
    def pids(self) -> set[int]:
        return {handle.pid for handle in self._handles}

    def top_up(self, result_expected: bool) -> None:
        """A fork holds the supervisor up. With one spare in hand, the next can wait for a quick trial's result.

        It is then made while the kernel stores that result and plans the next trial.
        """
        if len(self._handles) < (1 if result_expected else 2):
            self._handles.append(self._fork())

    def take(self) -> WorkerProcess | None:
        while self._handles:
            if (handle := self._handles.popleft()).exit_code() is None:
                return handle
            handle.close()
            remove_folder(handle.folder)
        return None
