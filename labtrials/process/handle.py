"""The supervisor's hold on one worker process: starting it, its pipes, and its end."""

import contextlib
import os
import pickle
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

from labtrials.base.events import Order
from labtrials.process import detach, meter, tree, wire, worker
from labtrials.process.interpreter import python_command
from labtrials.process.plan import Job, Plan
from labtrials.process.resources import CoreShare


def fork_process(target: Callable[[], object]) -> Any:
    import multiprocess

    # Not a daemon, since those may not have children.
    process = multiprocess.get_context("fork").Process(target=target, daemon=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")  # The hazards that Python and JAX warn of are checked.
        process.start()
    # Else multiprocess would wait for it at exit, before a running sweep has been told to stop.
    multiprocess.process._children.discard(process)
    return process


class Handle:
    """A forked worker starts at once and waits for its order. A spawned one starts when it gets the order."""

    def __init__(self, plan: Plan, job: Job | None, cores: CoreShare, read_files: list[int]) -> None:
        self._plan = plan
        self.folder = tempfile.mkdtemp(prefix="", dir=plan.scratch)
        os.mkdir(os.path.join(self.folder, "tmp"))
        (self.stdout, self.stderr, self.events), self._far_ends = zip(*(os.pipe() for _ in range(3)), strict=True)
        self.pipes = (self.stdout, self.stderr, self.events)
        for pipe in self.pipes:
            os.set_blocking(pipe, False)
        tree.keep_from_forks(*self.pipes)
        self._events_path = f"/proc/{os.getpid()}/fd/{self.events}"
        self.inherited = 0
        self.pid = 0
        self._orders: int | None = None
        self.exit_descriptor: int | None = None
        if not plan.spawn:
            self._fork(job, cores, read_files)

    def _fork(self, job: Job | None, cores: CoreShare, read_files: list[int]) -> None:
        orders, self._orders = os.pipe()
        tree.keep_from_forks(self._orders)
        stdout, stderr, events = self._far_ends

        def live() -> None:
            os.dup2(stdout, 1)
            os.dup2(stderr, 2)
            tree.close(stdout, stderr)
            detach.unshare_positions(read_files)
            line = worker.prepare(self.folder, events, self._events_path)
            order = wire.read_message(orders)
            os.close(orders)
            worker.work(self._plan, job, order, line, cores)

        own = meter.read(os.getpid())
        self.inherited = own.anonymous if own else 0
        self._started(fork_process(live))
        os.close(orders)

    def _started(self, process: Any) -> None:
        self._process, self.pid = process, process.pid
        self.exit_descriptor = tree.exit_descriptor(self.pid)
        # We keep the far ends open too: a pipe with no writer is always readable, and we would spin on it.
        tree.keep_from_forks(*self._far_ends, *filter(None, [self.exit_descriptor]))

    def give(self, order: Order) -> None:
        if self._orders is not None:
            with contextlib.suppress(BrokenPipeError):  # It has died, which the watch will report.
                wire.write_all(self._orders, wire.frame(order))
            tree.close(self._orders)
            self._orders = None
            return
        with open(os.path.join(self.folder, worker.ORDER_FILE), "wb") as file:
            pickle.dump((self._plan, order, self._events_path), file)
        stdout, stderr, events = self._far_ends
        command = python_command(worker.__name__, "spawned", self.folder)
        self._started(subprocess.Popen(command, stdin=events, stdout=stdout, stderr=stderr))

    def exit_code(self) -> int | None:
        """Reaps the worker if it has ended."""
        code: int | None = self._process.poll() if self._plan.spawn else self._process.exitcode
        return code

    def close(self) -> None:
        tree.close(*self.pipes, *self._far_ends, self.exit_descriptor, self._orders)
        if not self._plan.spawn:
            self._process.close()
