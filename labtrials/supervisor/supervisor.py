"""The supervisor: one single-threaded process for each sweep, which starts and watches every worker.

    kernel ── RunSpec, Cancel ──▶ supervisor ── fork ──▶ worker ──▶ whatever the trial starts
           ◀── Update, Ended ──            ◀── output, metrics, result ──

It never blocks on the kernel, so a busy kernel cannot blind it.
"""

import dataclasses
import gc
import math
import os
import time

from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Cancel, Ended, Event, Fatal, Machine, Notice, RunSpec
from labtrials.core.units import MB
from labtrials.supervisor.spares import Spares
from labtrials.supervisor.watchdog import Watchdog
from labtrials.supervisor.worker_process import WorkerProcess
from labtrials.system import hazards, heap, pipes, processes
from labtrials.system.capacity import Memory
from labtrials.system.gpus import DeviceMeter
from labtrials.system.import_hooks import preload
from labtrials.worker import detach, output
from labtrials.worker.resources import CoreShare

_MACHINE_INTERVAL = 0.25
_DEVICE_INTERVAL = 0.5
_BACKLOG_LIMIT = 8 * MB
_NAP = 0.002


class Supervisor:
    def __init__(self, plan: JobConfig, job: Job | None, commands: int, events: int) -> None:
        self._plan, self._job, self._commands, self._events = plan, job, commands, events
        self._reader, self._unsent = pipes.FrameReader(), bytearray()
        self._watches: list[Watchdog] = []
        self._spares = Spares(self._new_handle)
        self._to_come = 0
        self._cores = CoreShare()
        self._read_files = detach.files_being_read()
        self._memory = Memory(plan.owner)
        self._available = self._in_trials = 0
        self._machine_at = self._devices_at = -math.inf
        self._devices: DeviceMeter | None = None
        self._devices_before: dict[Watchdog, int | None] = {}
        self._quick_wakes = 0
        for descriptor in (commands, events):
            os.set_blocking(descriptor, False)
        processes.keep_from_forks(commands, events)

    def serve(self) -> None:
        """Until the kernel closes its pipe."""
        processes.adopt_orphans()
        try:
            self._get_ready()
            while self._turn():
                pass
        except Exception as error:
            self._send(Fatal(f"The supervisor failed: {type(error).__name__}: {error}"))
            self._flush()

    def _get_ready(self) -> None:
        preload(self._plan.preload)
        if self._plan.shell and not self._plan.spawn:
            output.start_shell()
        if self._plan.parcel and not self._plan.spawn and (runtime := hazards.started_runtime()):
            parcel = self._plan.parcel.replace("/proc/self/", f"/proc/{os.getpid()}/")
            self._plan = dataclasses.replace(self._plan, spawn=True, parcel=parcel)
            self._send(Notice(f"A library starts {runtime} when imported, so each trial starts a new Python."))
        if not self._plan.spawn:
            heap.release_free_pages()
        # Else a worker's collector would write to, and so copy, every page that holds an inherited object.
        gc.freeze()
        self._check_machine(time.monotonic())

    def _send(self, event: Event | None) -> None:
        if event:
            self._unsent += pipes.frame(event)

    def _flush(self) -> None:
        try:
            del self._unsent[: os.write(self._events, self._unsent) if self._unsent else 0]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()

    def _turn(self) -> bool:
        self._flush()
        pipes = {pipe: watch for watch in self._watches if not watch.reported for pipe in watch.handle.pipes}
        ready = self._wait(pipes)
        for pipe in ready:
            if pipe in pipes:
                pipes[pipe].read(pipe)
        now = time.monotonic()
        for watch in self._watches:
            watch.check(now, self._free())
        self._check_machine(now)
        self._check_devices(now)
        self._settle()
        for watch in self._watches:
            if not watch.reported and len(self._unsent) < _BACKLOG_LIMIT:
                self._send(watch.update(now))
        if self._commands in ready and not self._obey():
            return False
        self._fork_ahead(now)
        return True

    def _wait(self, pipes: dict[int, Watchdog]) -> list[int]:
        exits = [w.handle.exit_descriptor for w in self._watches if w.handle.exit_code() is None]
        began = time.monotonic()
        due = self._machine_at + _MACHINE_INTERVAL
        if len(exits) < len(self._watches):  # A worker has ended, and its descendants are being killed.
            due = began + _NAP
        waited_on = [self._commands, *pipes, *filter(None, exits)]
        ready = self._glance_until(due, waited_on)
        # A trial that logs in a tight loop is cheaper to read in batches, for it and for us.
        chatter = all(pipe in pipes and pipe == pipes[pipe].handle.events for pipe in ready)
        self._quick_wakes = self._quick_wakes + 1 if chatter and time.monotonic() - began < _NAP else 0
        if self._quick_wakes > 8:
            time.sleep(_NAP / 2)
        return ready

    def _glance_until(self, due: float, waited_on: list[int]) -> list[int]:
        """Returns early if a descriptor is ready or a sample is due."""
        now = time.monotonic()
        while True:
            wake = min([due, *(min(watch.due, watch.glance_due) for watch in self._watches)])
            ready = pipes.wait_for(waited_on, wake - now, [self._events] if self._unsent else [])
            now = time.monotonic()
            for watch in self._watches:
                watch.glance(now)
            if ready or now >= min([due, *(watch.due for watch in self._watches)]):
                return list(ready)

    def _obey(self) -> bool:
        data = pipes.read_available(self._commands)
        if data is None:
            return False
        for command in self._reader.feed(data):
            if isinstance(command, Cancel):
                for watch in self._watches:
                    if watch.order.number == command.number:
                        watch.end("cancelled")
            else:
                self._start(command)
                self._to_come = command.to_come
        return True

    def _fork_ahead(self, now: float) -> None:
        if self._to_come and not self._plan.spawn and self._free() > 200 * MB:
            self._flush()
            try:
                self._spares.top_up(any(watch.has_just_begun(now) for watch in self._watches))
            except OSError:  # No room for another process. The next order will try again.
                self._to_come = 0

    def _new_handle(self) -> WorkerProcess:
        return WorkerProcess(self._plan, self._job, self._cores, self._read_files)

    def _start(self, order: RunSpec) -> None:
        handle = self._spares.take()
        if handle is None and not self._watches and not order.probe:
            self._cores.limit_pools(order.threads)
        if order.gpus and self._devices is None:
            self._devices = DeviceMeter()
        before = self._devices.in_use(order.gpus) if self._devices and order.gpus else None
        try:
            watch = Watchdog(handle or self._new_handle(), order, self._plan.limits, self._cap())
        except OSError:
            if all(each.reported for each in self._watches):
                raise
            self._send(Ended(order.number, verdict="evicted"))  # No room for a process until another ends.
            return
        self._watches.append(watch)
        self._devices_before[watch] = before
        watch.before_killing = lambda: self._read_devices(watch)
        self._send(watch.update(watch.began))

    def _held(self) -> int:
        return sum(watch.meter.current for watch in self._watches)

    def _free(self) -> int:
        return self._available - (self._held() - self._in_trials) - self._memory.reserve

    def _cap(self) -> int:
        alone = self._available + self._in_trials
        return self._plan.limits.memory or max(alone - self._memory.reserve, alone // 2, 100 * MB)

    def _check_machine(self, now: float) -> None:
        if now - self._machine_at < (_MACHINE_INTERVAL if self._free() >= 0 else 0.02):
            return
        self._in_trials = self._held()
        self._available, self._machine_at = self._memory.available(self._in_trials), now
        if len(self._unsent) < _BACKLOG_LIMIT:
            self._send(Machine(self._free(), self._free() + self._in_trials, self._cap()))
        # What is being killed is about to give its memory back.
        if self._free() >= 0 or not self._watches or any(watch.killed for watch in self._watches):
            return
        newest = self._watches[-1]
        if len(self._watches) > 1:
            newest.end("evicted")
        elif self._available < self._memory.reserve / 2 and newest.meter.current > 50 * MB:
            newest.end("machine")

    def _check_devices(self, now: float) -> None:
        if now - self._devices_at >= _DEVICE_INTERVAL:
            self._devices_at = now
            for watch in self._watches:
                self._read_devices(watch)

    def _read_devices(self, watch: Watchdog) -> None:
        if self._devices and (devices := set(watch.order.gpus or ())):
            if any(other is not watch and devices & set(other.order.gpus or ()) for other in self._watches):
                self._devices_before[watch] = None
            used = self._devices.of_trial(watch.meter.seen, devices, self._devices_before[watch])
            if used or not watch.relay.update.gpu_memory:
                watch.relay.update.gpu_memory = used

    def _settle(self) -> None:
        """Reports the trials whose processes are all gone."""
        dead = [watch for watch in self._watches if watch.handle.exit_code() is not None]
        orphans = self._kill_orphans(dead) if dead else []
        for watch in list(self._watches):
            # A process stuck in a driver cannot be killed, and must not hold up the sweep for ever.
            stuck = watch.killed and time.monotonic() - watch.began - watch.ended.duration > 10
            gone = watch in dead and (not orphans or stuck)
            if not watch.reported and (gone or stuck or watch.nothing_to_wait_for):
                for event in watch.conclude():
                    self._send(event)
            if gone:
                self._watches.remove(watch)
                del self._devices_before[watch]
                watch.handle.close()
                if watch.meter.current > 50 * MB:
                    self._machine_at = -math.inf

    def _kill_orphans(self, dead: list[Watchdog]) -> list[int]:
        """A living worker adopts its own orphans, so those that come to us belong to a dead one."""
        workers = {watch.handle.pid for watch in self._watches} | self._spares.pids
        orphans = [pid for pid in processes.children(os.getpid()) if pid not in workers]
        for orphan in orphans:
            family = [orphan, *processes.descendants(orphan)]
            owner = next((watch for watch in dead if orphan in watch.meter.seen), dead[-1])
            if not owner.killed:
                owner.note_leftovers(family)
            processes.send_signal(family, processes.KILL)
            processes.reap(orphan)
        return orphans
