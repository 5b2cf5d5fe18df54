"""The kernel's side: bringing a supervisor about in one of three ways, and talking to it."""

import contextlib
import dataclasses
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import IO, Any

from labtrials.core.jobs import JobConfig
from labtrials.core.messages import Event, Fatal, Notice, SupervisorCommand
from labtrials.core.units import format_duration
from labtrials.integrations import registry
from labtrials.supervisor import guardian, template
from labtrials.supervisor.neighbours import create_usage_file
from labtrials.system import interrupts, pipes, processes
from labtrials.system.files import make_scratch, remove_scratch
from labtrials.system.interpreter import start_python
from labtrials.worker.run import LoadedJob

Pack = Callable[[IO[bytes]], Sequence[str]]
"""Writes a payload, and returns the libraries that it needs."""

_CLOSING_PATIENCE = 15.0
_SUSPECT_SILENCE, _LONGEST_SILENCE = 0.6, 300.0


def _is_worth_preloading(module: str) -> bool:
    return registry.worth_preloading(module) or module.partition(".")[0] == "hyperopt"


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
        names = (*(library.name for library in registry.ALL if library.preload), "hyperopt")
        template.request(JobConfig(shell=True, preload=tuple(name for name in names if name in sys.modules)))


class SupervisorConnection:
    """It never blocks on the supervisor. `wake` may be called from any thread, the rest from one at a time."""

    def __init__(self, scratch: str = "") -> None:
        self._scratch = scratch or make_scratch()
        self.usage_file = create_usage_file(self._scratch)
        far_commands, self._commands = pipes.pipe()
        self._events, far_events = pipes.pipe()
        self._woken, self._waker = pipes.pipe()
        self._far_ends = [far_commands, far_events]
        pipes.unblock(self._commands, self._events, self._woken, self._waker)
        processes.keep_from_forks(self._commands, self._events, self._woken, self._waker)
        self._reader, self._writer = pipes.FrameReader(), pipes.FrameWriter(self._commands)
        self._waking = threading.Lock()
        self._guardian: int | None = None
        self._template: int | None = None
        self._has_ended: Callable[[], bool] = lambda: not (self._guardian and processes.is_alive(self._guardian))
        self._heard_at = self._looked_at = time.monotonic()

    def start(self, config: JobConfig, isolation: str, source: LoadedJob | Pack | None) -> None:
        """With no source, the config names a payload that is packed already. If this fails, call `close`."""
        config = dataclasses.replace(config, owner=os.getpid(), scratch=self._scratch)
        if isinstance(source, LoadedJob):
            self._fork(config, source)
        elif isolation == "clean":
            self._from_template(config, source)
        else:
            self._spawn(config, source)
        self._close_far_ends()
        self._heard_at = time.monotonic()

    def _close_far_ends(self) -> None:
        with interrupts.deferred():
            far_ends, self._far_ends = self._far_ends, []
            processes.close(*far_ends)

    def _fork(self, config: JobConfig, loaded: LoadedJob) -> None:
        config = dataclasses.replace(config, preload=tuple(filter(_is_worth_preloading, loaded.job.imports())))
        for library in registry.ALL:
            library.before_fork()
        commands, events = self._far_ends

        def has_ended() -> bool:
            if ended := process.exitcode is not None:
                process.close()
            return ended

        with interrupts.deferred():
            process = _fork_process(lambda: guardian.guard(config, loaded, commands, events))
            self._guardian, self._has_ended = process.pid, has_ended

    def _from_template(self, config: JobConfig, pack: Pack | None) -> None:
        if pack is None:
            self._template = template.request(config, self._far_ends)
            return
        path = os.path.join(self._scratch, "payload")
        in_memory = hasattr(os, "memfd_create")
        with open(os.memfd_create("labtrials-payload") if in_memory else path, "wb") as file:
            config = dataclasses.replace(config, payload=path, preload=tuple(pack(file)))
            self._template = template.request(config, [*self._far_ends, *([file.fileno()] * in_memory)])

    def _spawn(self, config: JobConfig, pack: Pack | None) -> None:
        path = config.payload or os.path.join(self._scratch, "payload")
        if pack:
            with open(path, "wb") as file:
                config = dataclasses.replace(config, preload=tuple(pack(file)))
        with interrupts.deferred():
            commands, events = self._far_ends
            process = start_python(
                guardian.__name__, "spawned", environment=config.environment, stdin=commands, stdout=events
            )
            self._guardian, self._has_ended = process.pid, lambda: process.poll() is not None
        self._writer.add(dataclasses.replace(config, payload=path, spawn=True))
        self._writer.flush()

    def send(self, command: SupervisorCommand) -> None:
        self._writer.add(command)
        self._writer.flush()

    def receive(self, timeout: float) -> list[Event]:
        if self._woken in pipes.wait_for([self._events, self._woken], timeout, self._writer.waiting):
            pipes.read_available(self._woken)
        self._writer.flush()
        events: list[Event] = []
        for _ in range(64):
            data = pipes.read_available(self._events)
            if data is None:
                return [*events, Fatal(self._why_it_ended())]
            if not data:
                break
            self._heard_at = time.monotonic()
            for message in self._reader.feed(data):
                if isinstance(message, int):
                    self._guardian = message
                else:
                    events.append(message)
        return events + self._look_into_silence()

    def _processes(self) -> list[int]:
        """Ours, apart from the workers."""
        top = self._guardian or self._template
        return [top, *processes.children(top)] if top else []

    def _look_into_silence(self) -> list[Event]:
        """A supervisor that runs says something four times a second."""
        now = time.monotonic()
        if now - max(self._heard_at, self._looked_at) < _SUSPECT_SILENCE:
            return []
        self._looked_at = now
        if processes.resume(self._processes()):
            self._heard_at = now
            return [Notice("Something stopped the process that watches the trials (SIGSTOP), so it was continued.")]
        if now - self._heard_at > _LONGEST_SILENCE:
            silence = format_duration(_LONGEST_SILENCE)
            return [Fatal(f"The sweep's supervisor has not answered for {silence}. Finished trials are kept.")]
        return []

    def _why_it_ended(self) -> str:
        if self._guardian is None:
            return "The clean template died while importing libraries. Try again with isolation='spawn'."
        return "The sweep's supervisor process was killed. Finished trials are kept: run it again to go on."

    def wake(self) -> None:
        with self._waking, contextlib.suppress(OSError):
            pipes.write_some(self._waker, b"!")

    def close(self) -> None:
        """Returns when every process of the sweep is gone."""
        self._close_far_ends()
        processes.close(self._commands)
        began = self._looked_at = time.monotonic()
        while not self._has_ended() and (now := time.monotonic()) < began + _CLOSING_PATIENCE:
            time.sleep(0.001)
            if now - self._looked_at > _SUSPECT_SILENCE:
                self._looked_at = now
                processes.resume(self._processes())
        with self._waking:  # Else a late `wake` could write to whichever file gets its number next.
            waker, self._waker = self._waker, -1
        processes.close(self._events, self._woken, waker)
        remove_scratch(self._scratch)
