"""The supervisor's hold on one worker process: starting it, its pipes, and its end."""

import contextlib
import itertools
import os
import pickle
import shutil
import subprocess
import traceback
from collections.abc import Callable
from typing import NoReturn

from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import RunSpec
from labtrials.system import meter, pipes, processes
from labtrials.system.interpreter import python_command
from labtrials.worker import detach, entry
from labtrials.worker.resources import CoreShare

_serial_numbers = itertools.count()


def _be_child(life: Callable[[], None]) -> NoReturn:
    """Never returns into the supervisor's code, which the child has a copy of."""
    try:
        life()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class WorkerProcess:
    """A forked worker starts at once and waits for its order. A spawned one starts when it gets the order."""

    def __init__(self, plan: JobConfig, job: Job | None, cores: CoreShare, read_files: list[int]) -> None:
        self._plan = plan
        self.folder = os.path.join(plan.scratch, f"{os.getpid():x}-{next(_serial_numbers):x}")
        os.mkdir(self.folder, 0o700)
        os.mkdir(os.path.join(self.folder, "tmp"))
        (self.stdout, self.stderr, self.events), self._far_ends = zip(*(os.pipe() for _ in range(3)), strict=True)
        self.pipes = (self.stdout, self.stderr, self.events)
        for pipe in self.pipes:
            os.set_blocking(pipe, False)
        processes.keep_from_forks(*self.pipes)
        self._events_path = f"/proc/{os.getpid()}/fd/{self.events}"
        self.inherited = 0
        self.pid = 0
        self._orders: int | None = None
        self.exit_descriptor: int | None = None
        self._spawned: subprocess.Popen[bytes] | None = None
        self._exit_code: int | None = None
        if not plan.spawn:
            try:
                self._fork(job, cores, read_files)
            except OSError:
                self.close()
                shutil.rmtree(self.folder, ignore_errors=True)
                raise

    def _fork(self, job: Job | None, cores: CoreShare, read_files: list[int]) -> None:
        orders, self._orders = os.pipe()
        processes.keep_from_forks(self._orders)
        stdout, stderr, events = self._far_ends

        def live() -> None:
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            processes.close(stdout, stderr)
            detach.unshare_positions(read_files)
            line = entry.prepare(self.folder, events, self._events_path)
            order = pipes.read_message(orders)
            os.close(orders)
            entry.work(self._plan, job, order, line, cores)

        own = meter.read(os.getpid())
        self.inherited = own.anonymous if own else 0
        try:
            self._started(os.fork() or _be_child(live))
        finally:
            os.close(orders)

    def _started(self, pid: int) -> None:
        self.pid = pid
        self.exit_descriptor = processes.exit_descriptor(self.pid)
        # We keep the far ends open too: a pipe with no writer is always readable, and we would spin on it.
        processes.keep_from_forks(*self._far_ends, *filter(None, [self.exit_descriptor]))

    def give(self, order: RunSpec) -> None:
        if self._orders is not None:
            with contextlib.suppress(BrokenPipeError):  # It has died, which the watch will report.
                pipes.write_all(self._orders, pipes.frame(order))
            processes.close(self._orders)
            self._orders = None
            return
        with open(os.path.join(self.folder, entry.ORDER_FILE), "wb") as file:
            pickle.dump((self._plan, order, self._events_path), file)
        stdout, stderr, events = self._far_ends
        command = python_command(entry.__name__, "spawned", self.folder)
        self._spawned = subprocess.Popen(command, stdin=events, stdout=stdout, stderr=stderr)
        self._started(self._spawned.pid)

    def exit_code(self) -> int | None:
        """Reaps the worker if it has ended."""
        if self._spawned:
            return self._spawned.poll()
        if self._exit_code is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            self._exit_code = os.waitstatus_to_exitcode(status) if ended else None
        return self._exit_code

    def close(self) -> None:
        processes.close(*self.pipes, *self._far_ends, self.exit_descriptor, self._orders)
