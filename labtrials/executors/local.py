"""Trials on this machine, under one supervisor."""

import collections
import dataclasses
import functools
import os

from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Cancel, Ended, Event, RunSpec
from labtrials.core.options import Options
from labtrials.core.units import format_size
from labtrials.executors.admission import Admission
from labtrials.executors.connection import Pack, SupervisorConnection
from labtrials.executors.executor import Executor
from labtrials.system import gpus, hazards
from labtrials.system.capacity import usable_cpus
from labtrials.transfer import payload


def choose_isolation(asked: str) -> tuple[str, str]:
    """The way to make the supervisor, and why it is not a plain fork."""
    if asked in ("fork", "clean") and not hasattr(os, "fork"):
        raise SetupError(f"isolation={asked!r} needs fork, which this platform lacks. Use 'auto' or 'spawn'.")
    if asked in ("clean", "spawn"):
        return asked, f"isolation={asked!r} was asked for"
    if asked == "auto" and not hazards.can_fork():
        return "spawn", "this platform cannot fork safely"
    if asked == "auto":
        hazard = hazards.fork_hazard()
        return ("clean", hazard) if hazard else ("fork", "")
    if runtime := hazards.started_runtime():
        return "fork", f"{runtime} has already run in this process"
    return "fork", ""


class LocalExecutor(Executor):
    """With no job, the plan names a parcel that is packed already."""

    def __init__(self, plan: JobConfig, job: Job | None, options: Options, cpus: int | None = None) -> None:
        self._plan, self._job, self._asked = plan, job, options.isolation
        self._link: SupervisorConnection | None = None
        self._cpus = cpus or usable_cpus()
        self._per_trial = options.gpus_per_trial
        self._gpus = gpus.choose_devices(options.gpus) if self._per_trial else ()
        self._hides_gpus = not self._per_trial or options.gpus == ()
        if self._gpus and len(self._gpus) < self._per_trial:
            raise SetupError(f"gpus_per_trial={self._per_trial}, but there are only the GPUs {', '.join(self._gpus)}.")
        self._admission = Admission()
        self._lent: dict[int, tuple[str, ...]] = {}

    def open(self) -> None:
        if self._link:
            return
        isolation, why = choose_isolation(self._asked)
        source: Job | Pack | None = self._job
        if self._job and isolation != "fork":
            source = functools.partial(payload.pack, self._job, why=why)
        link = SupervisorConnection(self._plan.scratch)
        link.start(self._plan, isolation, source)
        self._link = link
        if why and isolation == "fork":
            self.description = f"{why}, so a forked trial that uses it may hang. isolation='auto' avoids that."
        elif isolation == "clean" or (self._asked == "auto" and why):
            start = "fork from a clean template" if isolation == "clean" else "each start a new Python"
            self.description = f"Trials {start}, because {why}."
        if self._gpus and hazards.cuda_started():
            held = gpus.held_by(os.getpid())
            self.description += (
                f" This kernel holds {format_size(held) if held else 'some'} of GPU memory itself, "
                "which trials cannot use until it restarts."
            )

    def slots(self) -> int:
        return len(self._gpus) // self._per_trial if self._gpus else self._cpus

    def has_room(self, expected_peak: int) -> bool:
        return self._admission.has_room(expected_peak)

    def start(self, order: RunSpec, workers: int, expected_peak: int) -> None:
        assert self._link
        if self._admission.pool and expected_peak:
            workers = min(workers, max(1, self._admission.pool // expected_peak))
        load = collections.Counter(device for devices in self._lent.values() for device in devices)
        devices = tuple(sorted(self._gpus, key=load.__getitem__)[: self._per_trial])
        self._admission.held[order.number], self._lent[order.number] = 0, devices
        threads = max(1, self._cpus // workers)
        self._link.send(
            dataclasses.replace(order, threads=threads, gpus=devices if devices or self._hides_gpus else None)
        )

    def cancel(self, number: int) -> None:
        if self._link:
            self._link.send(Cancel(number))

    def receive(self, timeout: float) -> list[Event]:
        assert self._link
        events = self._link.receive(timeout)
        for event in events:
            self._admission.note(event)
            if isinstance(event, Ended):
                del self._lent[event.number]
        return events

    def wake(self) -> None:
        if link := self._link:
            link.wake()

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()
