"""The kernel's side: bringing a supervisor about in one of three ways, and talking to it."""

import contextlib
import dataclasses
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from typing import IO, Any

import psutil

from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Cancel, Event, Fatal, RunSpec
from labtrials.supervisor import guardian, template
from labtrials.system import hazards, pipes, processes
from labtrials.system.interpreter import python_command

Pack = Callable[[IO[bytes]], Sequence[str]]
"""Writes a parcel, and returns the libraries that it needs."""

# Slow to import, and known to be safe to fork until they are used.
_WORTH_PRELOADING = (
    *("tensorflow", "keras", "tf_keras", "torch", "jax", "numpy", "scipy", "pandas", "sklearn"),
    *("matplotlib", "xgboost", "lightgbm", "hyperopt"),
)
_CLOSING_PATIENCE = 15.0


def _fork_process(target: Callable[[], object]) -> Any:
    import multiprocess

    # Not a daemon, since those may not have children.
    process = multiprocess.get_context("fork").Process(target=target, daemon=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")  # The hazards that Python and JAX warn of are checked.
        process.start()
    # Else multiprocess would wait for it at exit, before a running sweep has been told to stop.
    multiprocess.process._children.discard(process)
    return process


def warm_template() -> None:
    """Has the template import what this process has. Returns at once."""
    if not template.is_running():
        template.request(
            JobConfig(shell=True, preload=tuple(name for name in _WORTH_PRELOADING if name in sys.modules))
        )


class SupervisorConnection:
    """One supervisor. `wake` may be called from any thread, the rest from one at a time."""

    def __init__(self, scratch: str = "") -> None:
        self._far_commands, self._commands = os.pipe()
        self._events, self._far_events = os.pipe()
        self._woken, self._waker = os.pipe()
        for descriptor in (self._events, self._woken, self._waker):
            os.set_blocking(descriptor, False)
        processes.keep_from_forks(self._commands, self._events, self._woken, self._waker)
        self._reader = pipes.FrameReader()
        self._scratch = scratch or tempfile.mkdtemp(prefix="labtrials-")
        self._keeper: int | None = None
        self._reap: Callable[[], object] | None = None

    def start(self, plan: JobConfig, isolation: str, source: Job | Pack | None) -> None:
        """With no source, the plan names a parcel that is packed already."""
        plan = dataclasses.replace(plan, owner=os.getpid(), scratch=self._scratch)
        try:
            if isinstance(source, Job):
                self._fork(plan, source)
            elif isolation == "clean":
                self._from_template(plan, source)
            else:
                self._spawn(plan, source)
        except BaseException:
            self.close()
            raise
        finally:
            processes.close(self._far_commands, self._far_events)

    def _fork(self, plan: JobConfig, job: Job) -> None:
        preload = tuple(name for name in job.imports() if name.partition(".")[0] in _WORTH_PRELOADING)
        plan = dataclasses.replace(plan, preload=preload)
        hazards.pause_openmp()
        process = _fork_process(lambda: guardian.keep(plan, job, self._far_commands, self._far_events))

        def reap() -> None:
            process.join()
            if process.exitcode is not None:
                process.close()

        self._keeper, self._reap = process.pid, reap

    def _from_template(self, plan: JobConfig, pack: Pack | None) -> None:
        if pack is None:
            template.request(plan, [self._far_commands, self._far_events])
            return
        path = os.path.join(self._scratch, "parcel")
        in_memory = hasattr(os, "memfd_create")
        with open(os.memfd_create("labtrials-parcel") if in_memory else path, "wb") as file:
            plan = dataclasses.replace(plan, parcel=path, preload=tuple(pack(file)))
            template.request(plan, [self._far_commands, self._far_events, *([file.fileno()] * in_memory)])

    def _spawn(self, plan: JobConfig, pack: Pack | None) -> None:
        path = plan.parcel or os.path.join(self._scratch, "parcel")
        if pack:
            with open(path, "wb") as file:
                pack(file)
        process = subprocess.Popen(
            python_command(guardian.__name__, "spawned"),
            stdin=self._far_commands,
            stdout=self._far_events,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            env=os.environ | plan.environment,
        )
        self._keeper, self._reap = process.pid, process.wait
        pipes.write_all(self._commands, pipes.frame(dataclasses.replace(plan, parcel=path, spawn=True)))

    def send(self, command: RunSpec | Cancel) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` reports it.
            pipes.write_all(self._commands, pipes.frame(command))

    def receive(self, timeout: float) -> list[Event]:
        if self._woken in pipes.wait_for([self._events, self._woken], timeout):
            pipes.read_available(self._woken)
        events: list[Event] = []
        for _ in range(64):
            data = pipes.read_available(self._events)
            if data is None:
                return [*events, Fatal(self._obituary())]
            if not data:
                break
            for message in self._reader.feed(data):
                if isinstance(message, int):
                    self._keeper = message
                else:
                    events.append(message)
        return events

    def _obituary(self) -> str:
        if self._keeper is None:
            return "The clean template died while importing libraries. Try again with isolation='spawn'."
        return "The sweep's supervisor process was killed. Finished trials are kept: run it again to go on."

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._waker, b"!")

    def close(self) -> None:
        """Returns when every process of the sweep is gone."""
        processes.close(self._commands)
        if self._reap:
            self._reap()
        elif self._keeper:
            deadline = time.monotonic() + _CLOSING_PATIENCE
            while _is_alive(self._keeper) and time.monotonic() < deadline:
                time.sleep(0.002)
        waker, self._waker = self._waker, -1
        processes.close(self._events, self._woken, waker)
        shutil.rmtree(self._scratch, ignore_errors=True)


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
