"""The watchdog of one running trial."""

import math
import signal
import time
from collections.abc import Callable

from labtrials.core.jobs import JobConfig
from labtrials.core.messages import (
    Ask,
    AskRule,
    Done,
    Ended,
    Forked,
    Mark,
    Question,
    Result,
    RunSpec,
    Suspects,
    Update,
    Verdict,
)
from labtrials.core.units import GB, MB
from labtrials.integrations import registry
from labtrials.supervisor.updates import UpdateBuffer
from labtrials.supervisor.worker_process import WorkerProcess
from labtrials.system import pipes, processes, shared_memory
from labtrials.system.capacity import system_kills
from labtrials.system.files import remove_folder
from labtrials.system.meter import Meter
from labtrials.worker.channel import decode
from labtrials.worker.stacks import StackDump, read_stacks

# In bytes a second. A glance sees what known processes allocate; only a sample sees new ones, and copied pages.
_FASTEST_ALLOCATION, _FASTEST_UNSEEN = 20 * GB, 6 * GB
_LEEWAY = 100 * MB
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.012, 0.1
_UPDATE_INTERVAL = 0.1
_SEGMENT_PREFIXES = [prefix for library in registry.ALL for prefix in library.segment_prefixes]
_ALLOCATOR_ABORTS = (b"bad_alloc", b"memory allocation of")


class Watchdog:
    def __init__(self, worker: WorkerProcess, spec: RunSpec, config: JobConfig, cap: int) -> None:
        self.worker, self.spec, self._limits, self.cap = worker, spec, config.limits, cap
        self._segments_before = shared_memory.existing()
        self._kills_before = system_kills()
        self.meter = Meter(worker.pid, worker.inherited, worker.kept if worker.threads else None)
        worker.give(spec)
        self.began = self._asked_at = self._active_at = self._updated_at = self._sampled_at = time.monotonic()
        self.due = self.began + _SHORTEST_INTERVAL
        self._room = cap
        self._plan_glance(self.began, cap)
        self.updates = UpdateBuffer(spec.run, config.metrics)
        self.updates.update.pid = worker.pid
        self.ended = Ended(spec.run)
        self.imported: tuple[str, ...] = ()
        self.killed = False
        self.spared = False
        self.reported = False
        self.before_killing: Callable[[], None] = lambda: None
        self.at_cap: Callable[[], None] = lambda: self.end("cap")
        self.questions: list[Question] = []
        self._excused = 0.0
        self._reader = pipes.ChunkReader()
        self._dump: StackDump | None = None
        self._activity = (0.0, 0, 0)
        self._highest_unreported = 0

    def read(self, pipe: int) -> bool:
        data = pipes.read_available(pipe)
        if not data:
            return False
        self._active_at = time.monotonic()
        if pipe != self.worker.reports:
            self.updates.text("stdout" if pipe == self.worker.stdout else "stderr", data)
            return True
        for report in map(decode, self._reader.feed(data)):
            match report:
                case Result() if self.ended.verdict is None:
                    self.ended.result = report
                case Done(threads_left, imported, serves_again, kept) if not self.killed:
                    self.imported = imported
                    self.ended.leftovers += threads_left
                    self.ended.complete, self.worker.kept = True, kept
                    self._kill(unless_alone=serves_again and not self.ended.verdict)
                case Forked():
                    self.due = min(self.due, self._active_at)
                case AskRule() | Ask() | Suspects():
                    self.questions.append(report)
                    self._asked_at = self._active_at
                    if not isinstance(report, Ask):  # The answer goes by the parameters that it has asked for.
                        self._updated_at = -math.inf
                case Mark():
                    self.updates.add(self._completed(report))
                case _:
                    self.updates.add(report)
        return True

    def excuse(self, seconds: float) -> None:
        """The supervisor did not run for so long, and the trial may have waited on its pipes all that time."""
        self._excused += seconds
        self._active_at = min(self._active_at + seconds, time.monotonic())

    def _completed(self, mark: Mark) -> Mark:
        """The worker knows only its own resident size."""
        return mark._replace(
            memory=mark.memory - self.worker.inherited - self.worker.kept + self.meter.in_children,
            children=len(self.meter.descendants),
            also_charged=self.meter.beyond_growth,
        )

    def _plan_glance(self, now: float, room: int) -> None:
        self.glance_due = now + (max(room, 0) + _LEEWAY) / _FASTEST_ALLOCATION if processes.LINUX else math.inf

    def glance(self, now: float) -> None:
        """Brings the next sample forward if the trial is growing fast. It costs far less than a sample."""
        if now < self.glance_due or now >= self.due:
            return
        if self.killed or self._dump:
            self.glance_due = math.inf
            return
        growth = self.meter.growth_since_sample()
        self._plan_glance(now, self._room - growth)
        if growth > max(self._room / 2, _LEEWAY / 4):
            self.due = now

    def check(self, now: float, machine_free: int) -> None:
        """Takes a sample if one is due, and ends the trial if it is past a limit."""
        if now < self.due:
            return
        if self.killed or self.worker.exit_code() is not None:
            self.due = now + _SHORTEST_INTERVAL
            return
        if self._dump:
            self.due = now + _SHORTEST_INTERVAL
            if self._dump.is_done(now):
                self._kill()
            return
        before, since, self._sampled_at = self.meter.current, now - self._sampled_at, now
        self.meter.sample(self.cap)
        self._highest_unreported = max(self._highest_unreported, self.meter.current)
        timeout, stall = self._limits.trial_timeout, self._limits.stall
        room = self._room = min(self.cap - self.meter.current, machine_free)
        self._plan_glance(now, room)
        longest = _LONGEST_INTERVAL / 2 if self.meter.descendants else _LONGEST_INTERVAL
        self.due = now + min(max((room + _LEEWAY) / _FASTEST_UNSEEN, _SHORTEST_INTERVAL), longest)
        if (rate := (self.meter.current - before) / since) > 0 and room > 0:
            # Several threads can be faster still. At the rate just seen, look again halfway to the limit.
            self.due = min(self.due, now + max(room / rate / 2, _SHORTEST_INTERVAL / 3))
        if self.meter.current > self.cap:
            self.at_cap()
        elif timeout and now - self.began - self._excused > timeout:
            self.end("timeout")
        elif stall and self._idle(now) > stall:
            self.end("stalled")

    def _idle(self, now: float) -> float:
        stall = self._limits.stall or 0
        if now - self._active_at > min(stall / 10, 1.0) and self._progressed(stall):
            self._active_at = now
        return now - self._active_at

    def _progressed(self, stall: float) -> bool:
        """A deadlocked process still wakes to poll, so a trace of CPU time is not progress."""
        cpu, moved = self.meter.activity()
        cpu_before, moved_before, memory_before = self._activity
        busy = abs(cpu - cpu_before) > max(0.015, stall / 1000)
        if busy or moved != moved_before or abs(self.meter.current - memory_before) > MB:
            self._activity = (cpu, moved, self.meter.current)
            return True
        return False

    def end(self, verdict: Verdict) -> None:
        if self.killed or self.ended.verdict:
            return
        self._drain()
        if self.killed:
            return
        self.ended.verdict = verdict
        if verdict in ("timeout", "stalled"):
            self._dump, self.due = StackDump(self.worker.folder, self.meter.forks()), time.monotonic()
        else:
            self._kill()

    def _kill(self, unless_alone: bool = False) -> None:
        """Ends the run. A worker that can serve again is spared, if it has left no process and no shared memory."""
        self.killed = True
        self.ended.duration = time.monotonic() - self.began
        if self.ended.verdict not in ("cap", "machine", "evicted"):
            self.meter.sample(self.cap, final=True)
            self.before_killing()
        pids = list(processes.descendants(self.worker.pid))
        self.note_leftovers(pids)
        self.spared = (
            unless_alone and not pids and not self.meter.segments and not shared_memory.has_notes(self.worker.folder)
        )
        if self.spared:
            return
        if self.worker.exit_code() is None:
            processes.kill_group(self.worker.pid)
            processes.send_signal([self.worker.pid], processes.KILL)
        processes.send_signal(pids, processes.KILL)

    def note_leftovers(self, pids: list[int]) -> None:
        self.meter.seen.update(pids)
        lines = filter(None, map(processes.describe, pids[:100]))
        self.ended.leftovers += [line for line in lines if line not in self.ended.leftovers]

    def _drain(self) -> None:
        for pipe in self.worker.pipes:
            for _ in range(20):  # A pipe holds one read's worth, unless something is still writing.
                if not self.read(pipe):
                    break

    def is_about_to_speak(self, now: float) -> bool:
        """It has just begun, or just asked a question, and its result or its next question may follow at once."""
        return not self.reported and now - self._asked_at < _SHORTEST_INTERVAL

    @property
    def nothing_to_wait_for(self) -> bool:
        """A lone worker that has been killed holds nothing that the next trial needs."""
        small = self.meter.current < 200 * MB
        return self.spared or (self.ended.complete and len(self.meter.seen) == 1 and small and not self.spec.gpus)

    def update(self, now: float, final: bool = False) -> Update | None:
        if not final and now - self._updated_at < _UPDATE_INTERVAL and not self.updates.update.pid:
            return None
        self._updated_at = now
        update = self.updates.take(final)
        if final or not update.pid:
            new_peak = self.meter.peak if self.meter.peak > self.ended.peak else 0
            highest = max(self._highest_unreported, self.meter.current, new_peak)
            update.memory = (self.ended.duration if final else now - self.began, highest)
            update.peak = self.ended.peak = self.meter.peak
        update.idle = now - self._active_at
        self._highest_unreported = 0
        return update

    def conclude(self) -> tuple[Update | None, Ended]:
        self.reported = True
        ended, by_itself = self.ended, not self.killed
        self.killed, ended.cap = True, self.cap
        self._drain()
        if by_itself:
            processes.kill_group(self.worker.pid)
            ended.duration = time.monotonic() - self.began
            ended.exit_code = self.worker.exit_code()
            by_system = ended.exit_code == -processes.KILL and system_kills() > self._kills_before
            aborted = ended.exit_code == -signal.SIGABRT and any(map(self.updates.last_words.count, _ALLOCATOR_ABORTS))
            ended.verdict = ended.verdict or ("system" if by_system or aborted else None)
        if not ended.complete:
            ended.stacks = read_stacks(self.worker.folder, asked=self._dump is not None)
        shared_memory.note_traces(
            self.worker.folder, self._segments_before, self.meter.seen, self.meter.segments, _SEGMENT_PREFIXES
        )
        shared_memory.remove_noted(self.worker.folder)
        if not self.spared:
            remove_folder(self.worker.folder)
        return self.update(time.monotonic(), final=True), ended
