"""What a trial's process tree adds to the machine, and whether it is getting anywhere.

A fork starts with all of its parent's memory in its RSS, and a write to an inherited page costs memory
without changing RSS. So each sample reads the cheap counters, which show growth, and the costly count of
private pages is taken only when page faults suggest that inherited pages were copied.
"""

import contextlib
import mmap
import os
import time
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from labtrials.core.units import MB
from labtrials.system import macos, processes
from labtrials.system.shared_memory import shared_mappings

_FORKED_WITHOUT_EXEC = 0x40
_TICK = 1 / os.sysconf("SC_CLK_TCK") if hasattr(os, "sysconf") else 0.01
_WORTH_A_COUNT = 12 * MB


class Reading(NamedTuple):
    anonymous: int
    mapped: int = 0
    """Resident pages of files and shared memory."""
    shared: int = 0
    high_water: int = 0
    faults: int = 0
    cpu: float = 0.0
    forked: bool = False


def _kilobytes(text: bytes, field: bytes) -> int:
    start = text.find(field)
    return int(text[start + len(field) : text.index(b"k", start + len(field))]) * 1024 if start >= 0 else 0


def read(pid: int) -> Reading | None:
    if not processes.LINUX:
        try:
            process = psutil.Process(pid)
            memory = process.memory_info()
            held = macos.footprint(pid) or memory.rss
            return Reading(held, high_water=getattr(memory, "peak_wset", 0), cpu=sum(process.cpu_times()[:4]))
        except psutil.Error:
            return None
    stat = processes.read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split(maxsplit=15)
    status = processes.read_file(f"/proc/{pid}/status")
    if not stat or b"\nVmRSS:" not in status:
        return None
    cpu = sum(map(int, stat[11:15])) * _TICK
    if b"\nRssAnon:" not in status:  # As under gVisor, which has no flags either.
        forked = processes.read_file(f"/proc/{pid}/cmdline") == processes.read_file("/proc/self/cmdline")
        return Reading(_kilobytes(status, b"\nVmRSS:"), cpu=cpu, forked=forked)
    shared = _kilobytes(status, b"\nRssShmem:")
    return Reading(
        anonymous=_kilobytes(status, b"\nRssAnon:"),
        mapped=_kilobytes(status, b"\nRssFile:") + shared,
        shared=shared,
        high_water=_kilobytes(status, b"\nVmHWM:"),
        faults=int(stat[7]),
        cpu=cpu,
        forked=bool(int(stat[6]) & _FORKED_WITHOUT_EXEC),
    )


def can_measure() -> bool:
    return bool((reading := read(os.getpid())) and reading.anonymous)


def anonymous_memory(pid: int) -> int:
    """The cheapest reading there is. Zero if the process is gone, or outside Linux."""
    pages = processes.read_file(f"/proc/{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * mmap.PAGESIZE if pages else 0


@dataclass
class _Process:
    last: Reading
    inherited: int
    counted: Reading
    """The reading at the last count of private pages."""
    private: int = 0

    def charge(self) -> int:
        held = self.last.anonymous
        if not self.last.forked:
            return held
        # Growth is a floor: pages that this process shares with its own forks are not private.
        return max(0, held - self.inherited, self.private + held - self.counted.anonymous)

    def touched(self) -> int:
        return (self.last.faults - self.counted.faults) * mmap.PAGESIZE if self.last.forked else 0

    def perhaps_copied(self) -> int:
        return max(0, self.touched() - max(0, self.last.anonymous - self.counted.anonymous))

    def count_private(self, pid: int) -> None:
        rollup = processes.read_file(f"/proc/{pid}/smaps_rollup")
        anonymous = _kilobytes(rollup, b"\nAnonymous:")
        if anonymous:
            # Private_Dirty alone would include a freshly written file that only this process has mapped.
            unshared = anonymous - _kilobytes(rollup, b"\nShared_Dirty:")
            self.private = max(0, min(_kilobytes(rollup, b"\nPrivate_Dirty:"), unshared))
            self.counted = self.last._replace(anonymous=anonymous)


class Meter:
    """`kept` is for a worker that has served before: what those runs left, which this one is not charged with."""

    def __init__(self, pid: int, inherited: int, kept: int | None = None) -> None:
        self.pid, self._kept = pid, kept or 0
        self.current = 0
        self.peak = 0
        self.in_children = 0
        self.beyond_growth = 0
        """How much more the worker itself is charged than its resident size has grown."""
        self.seen = {pid}
        self.segments: set[str] = set()
        start = (kept is not None and read(pid)) or Reading(inherited, forked=inherited > 0)
        self._processes = {pid: _Process(start, inherited, start)}
        self._parents: dict[int, int] = {}
        self._newest_pid = b""
        self._counted_at, self._count_cost = time.monotonic(), 0.002
        self._shared_resident = self._shared_own = 0

    @property
    def descendants(self) -> list[int]:
        return list(self._parents)

    def forks(self) -> list[int]:
        """The processes that still run the worker's own interpreter."""
        found = [self.pid]
        for pid, parent in self._parents.items():
            if parent in found and pid in self._processes and self._processes[pid].last.forked:
                found.append(pid)
        return found

    def growth_since_sample(self) -> int:
        return sum(max(0, anonymous_memory(pid) - each.last.anonymous) for pid, each in self._processes.items())

    def sample(self, cap: int, final: bool = False) -> None:
        self._discover(final)
        spike = 0
        for pid in (self.pid, *self._parents):
            if reading := read(pid):
                spike = max(spike, self._take(pid, reading))
            elif pid != self.pid:
                self._processes.pop(pid, None)
                self._newest_pid = b""
        self._count_if_due(cap, final)
        self._count_shared()
        charges = {pid: process.charge() for pid, process in self._processes.items()}
        self.in_children = sum(charges.values()) + self._shared_own - charges[self.pid]
        self.current = max(charges[self.pid] - self._kept, 0) + self.in_children
        worker = self._processes[self.pid]
        self.beyond_growth = charges[self.pid] - (worker.last.anonymous - worker.inherited)
        self.peak = max(self.peak, self.current + spike)

    def _discover(self, always: bool) -> None:
        # The machine's newest process id is a cheap way to tell that nothing has been started.
        newest = processes.read_file("/proc/loadavg").rpartition(b" ")[2]
        if always or not newest or newest != self._newest_pid or newest.strip() == b"0":
            self._newest_pid = newest
            self._parents = processes.descendants(self.pid)
            self.seen.update(self._parents)
            self._processes = {p: each for p, each in self._processes.items() if p == self.pid or p in self._parents}

    def _take(self, pid: int, reading: Reading) -> int:
        """Notes a reading. Returns how far above it the process has been since the one before."""
        process = self._processes.get(pid)
        if process is None:
            process = self._processes[pid] = _Process(reading, reading.anonymous, reading._replace(faults=0))
            parent = self._processes.get(self._parents[pid])
            if reading.forked and (not parent or abs(reading.anonymous - parent.last.anonymous) > _WORTH_A_COUNT):
                process.count_private(pid)
                process.inherited = process.counted.anonymous - process.private
            return 0
        before, process.last = process.last, reading
        # The high-water mark includes mapped files, so it says nothing once some were unmapped.
        if reading.high_water <= before.high_water or before.mapped - reading.mapped > _WORTH_A_COUNT:
            return 0
        return max(0, reading.high_water - reading.anonymous - reading.mapped)

    def _count_if_due(self, cap: int, final: bool) -> None:
        began = time.monotonic()
        at_most = self._shared_own + sum(each.charge() + each.perhaps_copied() for each in self._processes.values())
        rest = self._count_cost * (1 if at_most > cap else 200)
        due = {pid: each for pid, each in self._processes.items() if each.touched() > _WORTH_A_COUNT}
        if due and (final or began - self._counted_at >= rest):
            cpu = time.thread_time()
            for pid, process in due.items():
                process.count_private(pid)
            self._counted_at, self._count_cost = time.monotonic(), time.thread_time() - cpu

    def _count_shared(self) -> None:
        """Shared memory counts if the trial mapped it. What the notebook shares with it does not."""
        resident = sum(process.last.shared for process in self._processes.values())
        if abs(resident - self._shared_resident) < (MB if self._shared_resident else 1):
            return
        self._shared_resident = resident
        own: dict[str, tuple[str, int]] = {}
        for pid, process in self._processes.items():
            own |= shared_mappings(pid) if process.last.shared else {}
        for inherited in shared_mappings(os.getpid()) if own else ():
            own.pop(inherited, None)
        self._shared_own = min(resident, sum(size for _, size in own.values()))
        self.segments.update(path for path, _ in own.values())

    def activity(self) -> tuple[float, int]:
        """CPU seconds and bytes of I/O so far. Both include the children that have been waited for."""
        moved = 0
        for pid in self._processes:
            if processes.LINUX:
                moved += sum(map(int, processes.read_file(f"/proc/{pid}/io").split()[1:4:2]))
            else:
                with contextlib.suppress(AttributeError, psutil.Error):
                    moved += sum(psutil.Process(pid).io_counters()[2:4])
        return sum(process.last.cpu for process in self._processes.values()), moved
