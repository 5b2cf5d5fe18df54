"""Workers that are started ahead of their specs, since a fork or an import takes longer than many a trial."""

import collections
from collections.abc import Callable

from labtrials.supervisor.worker_process import WorkerProcess
from labtrials.system.files import remove_folder


class Spares:
    def __init__(self, start: Callable[[], WorkerProcess]) -> None:
        self._start = start
        self._workers: collections.deque[WorkerProcess] = collections.deque()

    @property
    def pids(self) -> set[int]:
        return {worker.pid for worker in self._workers}

    def top_up(self, wanted: int) -> None:
        if len(self._workers) < wanted:
            self._workers.append(self._start())

    def discard(self) -> None:
        while worker := self.take():
            worker.kill()
            remove_folder(worker.folder)

    def take(self) -> WorkerProcess | None:
        while self._workers:
            if (worker := self._workers.popleft()).exit_code() is None:
                return worker
            worker.close()
            remove_folder(worker.folder)
        return None
