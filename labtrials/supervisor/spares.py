"""Workers that are forked ahead of their specs, since a fork takes longer than many a trial."""

import collections
from collections.abc import Callable

from labtrials.supervisor.worker_process import WorkerProcess
from labtrials.system.files import remove_folder


class Spares:
    def __init__(self, fork: Callable[[], WorkerProcess]) -> None:
        self._fork = fork
        self._workers: collections.deque[WorkerProcess] = collections.deque()

    @property
    def pids(self) -> set[int]:
        return {worker.pid for worker in self._workers}

    def top_up(self, result_expected: bool) -> None:
        """A fork holds the supervisor up. With one spare in hand, the next can wait for a quick trial's result.

        It is then made while the kernel stores that result and plans the next trial.
        """
        if len(self._workers) < (1 if result_expected else 2):
            self._workers.append(self._fork())

    def take(self) -> WorkerProcess | None:
        while self._workers:
            if (worker := self._workers.popleft()).exit_code() is None:
                return worker
            worker.close()
            remove_folder(worker.folder)
        return None
