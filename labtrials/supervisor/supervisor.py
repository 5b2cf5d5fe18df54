"""The supervisor: one process for each sweep, which starts and watches every worker.

It never blocks on the kernel, so a busy kernel cannot blind it.
"""

import gc
import math
import time

from labtrials.core.jobs import JobConfig
from labtrials.core.messages import Cancel, Ended, Event, Fatal, Machine, Neighbours, Notice, RunSpec, SupervisorCommand
from labtrials.core.units import MB
from labtrials.supervisor.importing import Importer
from labtrials.supervisor.neighbours import Neighbourhood
from labtrials.supervisor.spares import Spares
from labtrials.supervisor.watchdog import Watchdog
from labtrials.supervisor.worker_process import WorkerProcess
from labtrials.system import descriptors, heap, pipes, processes
from labtrials.system.capacity import Memory
from labtrials.system.gpus import DeviceMeter
from labtrials.system.import_hooks import preload
from labtrials.worker import detach, output
from labtrials.worker.resources import CoreShare
from labtrials.worker.reuse import may_be_reused
from labtrials.worker.run import LoadedJob

_MACHINE_INTERVAL = 0.25
_DEVICE_INTERVAL = 0.5
_LONGEST_DEATH = 10.0
_BACKLOG_LIMIT = 8 * MB
_NAP = 0.002
_IMPORT_INTERVAL = 0.02
_SMALL = 50 * MB
_LONGEST_TURN = 1.0
"""Longer than this, and the supervisor was stopped meanwhile."""


class Supervisor:
    def __init__(self, config: JobConfig, job: LoadedJob | None, commands: int, events: int) -> None:
        self._config, self._job, self._commands = config, job, commands
        self._reader, self._events = pipes.FrameReader(), pipes.FrameWriter(events)
        descriptors.make_room()
        self._neighbours = Neighbourhood(config.scratch)
        self._watchdogs: list[Watchdog] = []
        self._spares = Spares(self._new_worker)
        self._importer = Importer()
        self._held_back: list[RunSpec] = []
        """The runs that wait for an import to end."""
        self._to_come = 0
        self._counts_on_reuse = may_be_reused(config)
        """While workers serve again, a spare would only take a core from them for its imports."""
        self._cores = CoreShare()
        self._read_files = detach.files_being_read()
        self._memory = Memory(config.owner)
        self._available = self._in_trials = 0
        self._machine_at = self._devices_at = -math.inf
        self._devices: DeviceMeter | None = None
        self._devices_before: dict[Watchdog, int | None] = {}
        self._quick_wakes = 0
        self._turned_at = math.inf
        pipes.unblock(commands, events)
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
            self._events.flush()

    def _get_ready(self) -> None:
        if not self._config.spawn:
            preload(self._config.preload)
            if self._config.shell:
                output.start_shell()
            heap.release_free_pages()
        # Else a worker's collector would write to, and so copy, every page that holds an inherited object.
        gc.freeze()
        self._neighbours.follow(self._config.neighbours)
        self._check_machine(time.monotonic())

    def _send(self, event: Event | None) -> None:
        if event:
            self._events.add(event)

    def _turn(self) -> bool:
        self._events.flush()
        for watchdog in self._watchdogs:
            watchdog.worker.commands.flush()
        owners = {
            pipe: watchdog for watchdog in self._watchdogs if not watchdog.reported for pipe in watchdog.worker.pipes
        }
        ready = self._wait(owners)
        for pipe in ready:
            if pipe in owners:
                owners[pipe].read(pipe)
        now = time.monotonic()
        since, self._turned_at = now - self._turned_at, now
        for watchdog in self._watchdogs:
            if since > _LONGEST_TURN:
                watchdog.excuse(min(since, now - watchdog.began))
            watchdog.check(now, self._free())
            if watchdog.questions and not watchdog.reported:
                self._send(watchdog.update(now))
            while watchdog.questions:
                self._send(watchdog.questions.pop())
        self._check_machine(now)
        self._check_devices(now)
        self._settle()
        for watchdog in self._watchdogs:
            if not watchdog.reported and len(self._events.unsent) < _BACKLOG_LIMIT:
                self._send(watchdog.update(now))
        if self._importer.finish():
            self._start_with_what_was_imported()
        if self._commands in ready and not self._read_commands():
            return False
        self._neighbours.post(self._own(), self._watchdogs[-1].began if self._watchdogs else 0)
        self._start_ahead(now)
        return True

    def _wait(self, owners: dict[int, Watchdog]) -> list[int]:
        exits = [w.worker.exit_descriptor for w in self._watchdogs if w.worker.exit_code() is None]
        began = time.monotonic()
        due = self._machine_at + _MACHINE_INTERVAL
        if len(exits) < len(self._watchdogs):  # A worker has ended, and its descendants are being killed.
            due = began + _NAP
        elif self._importer.is_busy:
            due = min(due, began + _IMPORT_INTERVAL)
        waited_on = [self._commands, *owners, *filter(None, exits)]
        ready = self._glance_until(due, waited_on)
        # A trial that logs in a tight loop is cheaper to read in batches, for it and for us.
        chatter = all(pipe in owners and pipe == owners[pipe].worker.reports for pipe in ready)
        self._quick_wakes = self._quick_wakes + 1 if chatter and time.monotonic() - began < _NAP else 0
        if self._quick_wakes > 8:
            time.sleep(_NAP / 2)
        return ready

    def _glance_until(self, due: float, waited_on: list[int]) -> list[int]:
        """Returns early if a descriptor is ready or a sample is due."""
        now = time.monotonic()
        writable = [*self._events.waiting, *(pipe for each in self._watchdogs for pipe in each.worker.commands.waiting)]
        while True:
            wake = min([due, *(min(watchdog.due, watchdog.glance_due) for watchdog in self._watchdogs)])
            ready = pipes.wait_for(waited_on, wake - now, writable)
            now = time.monotonic()
            for watchdog in self._watchdogs:
                watchdog.glance(now)
            if ready or now >= min([due, *(watchdog.due for watchdog in self._watchdogs)]):
                return list(ready)

    def _read_commands(self) -> bool:
        data = pipes.read_available(self._commands)
        if data is None:
            return False
        for command in self._reader.feed(data):
            self._follow(command)
        return True

    def _follow(self, command: SupervisorCommand) -> None:
        if isinstance(command, RunSpec) and self._importer.is_busy:
            self._held_back.append(command)
        elif isinstance(command, Cancel) and any(spec.run == command.run for spec in self._held_back):
            self._held_back = [spec for spec in self._held_back if spec.run != command.run]
            self._send(Ended(command.run, verdict="cancelled"))
        elif isinstance(command, RunSpec):
            self._start(command)
            self._to_come = command.to_come
        elif isinstance(command, Neighbours):
            self._neighbours.follow(command.paths)
            self._machine_at = -math.inf
        elif watchdog := next((each for each in self._watchdogs if each.spec.run == command.run), None):
            if isinstance(command, Cancel):
                watchdog.end("cancelled")
            else:
                watchdog.worker.commands.add(command)

    def _start_with_what_was_imported(self) -> None:
        self._spares.discard()
        self._cores.forget_pools()
        self._machine_at = -math.inf
        while self._held_back:
            self._follow(self._held_back.pop(0))

    def _start_ahead(self, now: float) -> None:
        if self._importer.is_busy or self._counts_on_reuse:
            return
        if self._config.spawn:  # Each imports the libraries for itself, and then holds much of what a trial does.
            wanted, room = min(self._to_come, sum(not each.reported for each in self._watchdogs)), 2 * self._own()
        else:  # A fork holds us up. With one spare in hand, the next can wait for a quick trial's result.
            wanted, room = 1 if any(each.is_about_to_speak(now) for each in self._watchdogs) else 2, 0
        if self._to_come and self._free() > 200 * MB + room:
            self._events.flush()
            try:
                self._spares.top_up(wanted)
            except OSError:  # No room for another process. The next run will try again.
                self._to_come = 0

    def _new_worker(self) -> WorkerProcess:
        return WorkerProcess(self._config, self._job, self._cores, self._read_files)

    def _start(self, spec: RunSpec) -> None:
        worker = self._spares.take(spec.threads)
        if worker is None and not self._watchdogs and not spec.probe:
            self._cores.limit_pools(spec.threads)
        if spec.gpus and self._devices is None:
            self._devices = DeviceMeter()
        before = self._devices.in_use(spec.gpus) if self._devices and spec.gpus else None
        if self._machine_at == -math.inf:
            self._check_machine(time.monotonic())
        try:
            watchdog = Watchdog(worker or self._new_worker(), spec, self._config, self._cap())
        except OSError as error:
            if all(each.reported for each in self._watchdogs):
                if self._outlast_the_dying():
                    return self._start(spec)
                self._send(Fatal(f"A trial's process could not be started: {error.strerror}."))
                return
            self._send(Notice(f"Fewer trials run at once, since no more processes can be started: {error.strerror}."))
            self._send(Ended(spec.run, verdict="refused"))
            return
        self._watchdogs.append(watchdog)
        self._devices_before[watchdog] = before
        watchdog.ended.gpu_cap = self._devices.room(spec.gpus or ()) if self._devices else None
        watchdog.before_killing = lambda: self._read_devices(watchdog)
        if not self._config.limits.memory:
            watchdog.at_cap = lambda: self._at_default_cap(watchdog)
        self._send(watchdog.update(watchdog.began))

    def _outlast_the_dying(self) -> bool:
        """Whether any went. A trial is reported as soon as it is killed, and has its descriptors a little longer."""
        dying, deadline = len(self._watchdogs), time.monotonic() + _LONGEST_DEATH
        while self._watchdogs and time.monotonic() < deadline:
            time.sleep(_NAP)
            self._settle()
        return len(self._watchdogs) < dying

    def _own(self) -> int:
        return sum(watchdog.meter.current for watchdog in self._watchdogs)

    def _growth(self) -> int:
        return sum(watchdog.meter.growth_since_sample() for watchdog in self._watchdogs)

    def _held(self) -> int:
        """By all of this kernel's trials."""
        return self._own() + self._neighbours.held()

    def _free(self) -> int:
        return self._available - (self._held() - self._in_trials) - self._memory.reserve

    def _cap(self) -> int:
        alone = self._available + self._in_trials
        return self._config.limits.memory or max(alone - self._memory.reserve, alone // 2, 100 * MB)

    def _at_default_cap(self, watchdog: Watchdog) -> None:
        """The cap was what seemed free when the trial began, and others may have had a part in that."""
        watchdog.cap = max(watchdog.cap, self._cap())
        if watchdog.meter.current > watchdog.cap:
            crowded = self._held() - watchdog.meter.current > _SMALL or self._memory.is_rough
            watchdog.end("evicted" if crowded else "cap")

    def _check_machine(self, now: float) -> None:
        if now - self._machine_at < (_MACHINE_INTERVAL if self._free() >= 0 else 0.02):
            return
        self._available = self._memory.available(self._own(), self._neighbours.held, self._growth)
        self._in_trials, self._machine_at = self._held(), now
        if len(self._events.unsent) < _BACKLOG_LIMIT:
            self._send(Machine(self._free(), self._free() + self._in_trials, self._cap()))
        # What is being killed is about to give its memory back.
        if self._free() >= 0 or not self._watchdogs or any(watchdog.killed for watchdog in self._watchdogs):
            return
        newest, theirs = self._watchdogs[-1], self._neighbours.newest()
        if theirs > newest.began:  # Its own supervisor ends it.
            return
        if len(self._watchdogs) > 1 or theirs:
            newest.end("evicted")
        elif self._available < self._memory.reserve / 2 and newest.meter.current > _SMALL:
            newest.end("evicted" if self._memory.is_rough else "machine")

    def _check_devices(self, now: float) -> None:
        if now - self._devices_at >= _DEVICE_INTERVAL:
            self._devices_at = now
            for watchdog in self._watchdogs:
                self._read_devices(watchdog)

    def _read_devices(self, watchdog: Watchdog) -> None:
        if self._devices and (devices := set(watchdog.spec.gpus or ())):
            if any(other is not watchdog and devices & set(other.spec.gpus or ()) for other in self._watchdogs):
                self._devices_before[watchdog] = None
            used = self._devices.of_trial(watchdog.meter.seen, devices, self._devices_before[watchdog])
            if used or not watchdog.updates.update.gpu_memory:
                watchdog.updates.update.gpu_memory = used

    def _settle(self) -> None:
        """Reports the trials whose processes are all gone."""
        dead = [watchdog for watchdog in self._watchdogs if watchdog.worker.exit_code() is not None]
        orphans = self._kill_orphans(dead) if dead else []
        for watchdog in list(self._watchdogs):
            # A process stuck in a driver cannot be killed, and must not hold up the sweep for ever.
            stuck = watchdog.killed and time.monotonic() - watchdog.began - watchdog.ended.duration > _LONGEST_DEATH
            gone = watchdog in dead and (not orphans or stuck)
            if not watchdog.reported and (gone or stuck or watchdog.nothing_to_wait_for):
                for event in watchdog.conclude():
                    self._send(event)
                self._importer.begin(watchdog.imported, self._to_come)
                self._counts_on_reuse = watchdog.spared
            if gone or watchdog.spared:
                self._watchdogs.remove(watchdog)
                del self._devices_before[watchdog]
            if gone:
                watchdog.worker.close()
                if watchdog.meter.current > _SMALL:
                    self._machine_at = -math.inf
            elif watchdog.spared:
                self._spares.put_back(watchdog.worker)

    def _kill_orphans(self, dead: list[Watchdog]) -> list[int]:
        """A living worker adopts its own orphans, so those that come to us belong to a dead one."""
        workers = {watchdog.worker.pid for watchdog in self._watchdogs} | self._spares.pids
        orphans = processes.orphans(
            (each.worker.pid for each in dead), workers | {(self._devices and self._devices.pid) or 0}
        )
        for orphan in orphans:
            family = [orphan, *processes.descendants(orphan)]
            owner = next((watchdog for watchdog in dead if orphan in watchdog.meter.seen), dead[-1])
            if not owner.killed:
                owner.note_leftovers(family)
            processes.send_signal(family, processes.KILL)
            processes.reap(orphan)
        return orphans
