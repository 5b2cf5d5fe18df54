"""Trials on this machine, under one supervisor."""

import dataclasses
import functools
import os
import time
from collections.abc import Iterator

from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Cancel, Ended, Event, Neighbours, Notice, Response, RunSpec
from labtrials.core.units import format_size
from labtrials.executors.admission import Admission
from labtrials.executors.connection import Pack, SupervisorConnection
from labtrials.executors.executor import Demand, Executor, Placement
from labtrials.integrations import cuda, registry
from labtrials.system import gpus, interrupts, libc, meter
from labtrials.system.capacity import usable_cpus
from labtrials.system.forking import can_fork
from labtrials.transfer import payload
from labtrials.transfer.reachable import flush
from labtrials.worker.run import LoadedJob

DETACHED = "detached"
"""In place of isolation="auto", for a sweep that has no kernel to fork from."""
_WAIT_WORTH_A_NOTE = 5.0
_admissions: dict[int, Admission] = {}
"""By process, since a trial can run sweeps of its own."""


def choose_isolation(asked: str) -> tuple[str, str]:
    """The way to make the supervisor, and why it is not a plain fork."""
    if asked in ("fork", "clean") and not hasattr(os, "fork"):
        raise SetupError(f"isolation={asked!r} needs fork, which this platform lacks. Use 'auto' or 'spawn'.")
    if asked in ("clean", "spawn"):
        return asked, f"isolation={asked!r} was asked for"
    if asked == DETACHED:
        return "clean" if can_fork() else "spawn", "the sweep is detached"
    if asked == "auto" and not can_fork():
        return "spawn", "this platform cannot fork safely"
    if asked == "auto":
        hazard = registry.fork_hazard()
        return ("clean", hazard) if hazard else ("fork", "")
    if runtime := registry.started_runtime():
        return "fork", f"{runtime} has already run in this process"
    return "fork", ""


def _for_forking(job: Job) -> tuple[LoadedJob, list[Notice]]:
    """What the notebook has written to its files goes out first, or each worker would write it again."""
    loaded = LoadedJob.of(job)
    libc.flush_streams()
    warnings = flush(loaded.reachable.files) + [
        f"{name} is a compressed file that the notebook has open. A trial that writes to it damages it: "
        "open one inside the trial, under lt.current().dir."
        for name in loaded.reachable.compressed_files()
    ]
    return loaded, [Notice(text, warning=True) for text in (*warnings, *loaded.reachable.thread_warnings())]


class LocalExecutor(Executor):
    """With no job, the config names a payload that is packed already."""

    def __init__(self, config: JobConfig, job: Job | None, placement: Placement, cpus: int | None = None) -> None:
        self._config, self._job, self._asked = config, job, placement.isolation
        self._connection: SupervisorConnection | None = None
        self._cpus = cpus or usable_cpus()
        self._per_trial = placement.gpus_per_trial
        self._gpus = gpus.choose_devices(placement.gpus) if self._per_trial else ()
        self._takes_any_gpu = bool(self._per_trial) and placement.gpus is None
        self._hides_gpus = not self._per_trial or placement.gpus == ()
        if self._gpus and len(self._gpus) < self._per_trial:
            raise SetupError(f"gpus_per_trial={self._per_trial}, but there are only the GPUs {', '.join(self._gpus)}.")
        self._gpu_memory = gpus.free_memory(self._gpus) if self._gpus else {}
        self._admission = _admissions.setdefault(os.getpid(), Admission())
        self._neighbours: tuple[str, ...] = ()
        self._notices: list[Notice] = []
        self._running: set[int] = set()
        self._waiting_since: float | None = None

    def open(self) -> list[Notice]:
        if self._connection:
            return self._notices
        isolation, why = choose_isolation(self._asked)
        source: LoadedJob | Pack | None = None
        if self._job and isolation == "fork":
            source, self._notices = _for_forking(self._job)
        elif self._job:
            source = functools.partial(payload.pack, self._job, why=why)
        with interrupts.deferred():
            self._connection = SupervisorConnection(self._config.scratch)
            self._admission.join(self, self._connection.usage_file)
        self._neighbours = self._admission.neighbours(self)
        self._connection.start(dataclasses.replace(self._config, neighbours=self._neighbours), isolation, source)
        self._notices.insert(0, Notice(self._describe(isolation, why)))
        self._notices += [Notice(text, warning=True) for text in self._warnings()]
        return self._notices

    def _warnings(self) -> Iterator[str]:
        if not meter.can_measure():
            yield (
                "This system does not say how much memory a process holds, so no cap can be held and peak_memory "
                "reads 0. Run fewer trials at once, or limit the container."
            )
        for name in (name for name in gpus.unanswering() if name not in self._gpus) if self._takes_any_gpu else ():
            yield f"GPU {name} does not answer, so no trial is given it. nvidia-smi may say why."
        if self._gpus and (doubt := gpus.doubt_about_order()):
            yield doubt

    def _describe(self, isolation: str, why: str) -> str:
        text = ""
        if why and isolation == "fork":
            text = f"{why}, so a forked trial that uses it may hang. isolation='auto' avoids that."
        elif self._asked != DETACHED and (isolation == "clean" or (self._asked == "auto" and why)):
            start = "fork from a clean template" if isolation == "clean" else "each start a new Python"
            text = f"Trials {start}, because {why}."
        if self._gpus and cuda.has_context():
            held = gpus.held_by(os.getpid())
            text += (
                f" This kernel holds {format_size(held) + ' of' if held else 'some'} GPU memory itself, "
                "which trials cannot use until it restarts."
            )
        return text

    def slots(self) -> int:
        return len(self._gpus) // self._per_trial if self._gpus else self._cpus

    def reserve(self, run: int, demand: Demand) -> bool:
        devices = self._gpus
        if devices and (need := demand.gpu_peak // self._per_trial):
            devices = self._admission.roomy(self._gpu_memory, devices, need, unknown=demand.gpu_peak)
        admitted = len(devices) >= min(self._per_trial, len(self._gpus))
        if admitted := admitted and self._admission.reserve(self, run, demand, self.slots()):
            self._admission.lend(self, run, devices, self._per_trial)
        self._waiting_since = None if admitted or self._running else self._waiting_since or time.monotonic()
        return admitted

    def release(self, run: int) -> None:
        self._admission.release(self, run)

    def start(self, spec: RunSpec, demand: Demand) -> None:
        assert self._connection
        sharing = demand.sharing
        if (pool := self._admission.pool) and demand.measured and demand.peak:
            sharing = min(sharing, max(1, pool // demand.peak))
        devices = self._admission.lend(self, spec.run, self._gpus, self._per_trial)
        threads = max(1, self._cpus // max(sharing, len(self._admission.held())))
        self._running.add(spec.run)
        self._introduce_neighbours()
        visible = devices if devices or self._hides_gpus else None
        self._connection.send(dataclasses.replace(spec, threads=threads, gpus=visible))

    def _introduce_neighbours(self) -> None:
        if self._connection and (neighbours := self._admission.neighbours(self)) != self._neighbours:
            self._neighbours = neighbours
            self._connection.send(Neighbours(neighbours))

    def send(self, command: Cancel | Response) -> None:
        if self._connection:
            self._connection.send(command)

    def receive(self, timeout: float) -> list[Event]:
        assert self._connection
        self._introduce_neighbours()
        events = self._connection.receive(timeout)
        for event in events:
            self._admission.note(self, event)
            if isinstance(event, Ended):
                self._running.discard(event.run)
        if self._waiting_since and time.monotonic() - self._waiting_since > _WAIT_WORTH_A_NOTE:
            self._waiting_since = None
            events.append(Notice("This sweep waits for memory that this kernel's other sweeps are using."))
        return events

    def wake(self) -> None:
        if connection := self._connection:
            connection.wake()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        try:
            if connection:
                connection.close()
        finally:
            self._admission.leave(self)
