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

    def put_back(self, worker: WorkerProcess) -> None:
        """One that has served is the first to be taken, since a new one may still be importing."""
        self._workers.appendleft(worker)

    def discard(self) -> None:
        while self._workers:
            _end(self._workers.popleft())

    def take(self, threads: int) -> WorkerProcess | None:
        while self._workers:
            worker = self._workers.popleft()
            if worker.exit_code() is None and worker.threads in (0, threads):
                return worker
            _end(worker)
        return None


def _end(worker: WorkerProcess) -> None:
    if worker.exit_code() is None:
        worker.kill()
    else:
        worker.close()
    remove_folder(worker.folder)
