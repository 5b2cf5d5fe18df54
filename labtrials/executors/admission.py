"""Whether one more run fits on a machine, beside those of every sweep that this kernel has there."""

import collections
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

from labtrials.core.messages import Ended, Event, Machine, Update
from labtrials.core.units import MB
from labtrials.executors.executor import Demand

_LARGEST_GUESS = 500 * MB
_TIME_TO_SHOW_ITS_SIZE = 1.0
_TICKET_LIFE = 0.5


@dataclass
class _Reservation:
    expected: int
    measured: bool
    since: float
    is_foreseen: bool = False
    gpu_peak: int = 0
    held: int = 0
    devices: tuple[str, ...] = ()


class Admission:
    """An owner is a sweep's executor. All may call at once."""

    def __init__(self) -> None:
        self.pool: int | None = None
        self._lock = threading.RLock()
        self._runs: dict[tuple[object, int], _Reservation] = {}
        self._tickets: dict[object, float] = {}
        """The owners that have nothing running, in the order that they began to wait, and when each last asked."""
        self._usage_files: dict[object, str] = {}

    def join(self, owner: object, usage_file: str) -> None:
        with self._lock:
            self._usage_files[owner] = usage_file

    def leave(self, owner: object) -> None:
        with self._lock:
            self._usage_files.pop(owner, None)
            self._tickets.pop(owner, None)
            self._runs = {key: each for key, each in self._runs.items() if key[0] is not owner}
            self.pool = self.pool if self._usage_files else None

    def neighbours(self, owner: object) -> tuple[str, ...]:
        with self._lock:
            return tuple(path for other, path in self._usage_files.items() if other is not owner)

    def held(self) -> list[int]:
        """By each run."""
        with self._lock:
            return [each.held for each in self._runs.values()]

    def note(self, owner: object, event: Event) -> None:
        with self._lock:
            if isinstance(event, Machine):
                self.pool = event.pool
            elif isinstance(event, Update) and event.memory and (run := self._runs.get((owner, event.run))):
                run.held = event.memory[1]
                run.expected = max(run.expected, run.held)
            elif isinstance(event, Ended):
                self.release(owner, event.run)

    def release(self, owner: object, run: int) -> None:
        with self._lock:
            self._runs.pop((owner, run), None)

    def reserve(self, owner: object, run: int, demand: Demand, slots: int) -> bool:
        with self._lock:
            now = time.monotonic()
            self._tickets = {each: at for each, at in self._tickets.items() if now - at < _TICKET_LIFE}
            own = [each for key, each in self._runs.items() if key[0] is owner]
            others = [each for key, each in self._runs.items() if key[0] is not owner]
            # Until one of its trials has been measured, a sweep is taken to be like its neighbours.
            guess = min(max((each.expected for each in others), default=0), _LARGEST_GUESS)
            if next(iter(self._tickets), owner) is owner and self._fits(own, others, demand, guess, slots, now):
                self._tickets.pop(owner, None)
                expected, is_foreseen = demand.peak if demand.measured else guess, demand.largest is not None
                self._runs[owner, run] = _Reservation(expected, demand.measured, now, is_foreseen, demand.gpu_peak)
                return True
            if not own:
                self._tickets[owner] = now
            return False

    def _fits(
        self, own: list[_Reservation], others: list[_Reservation], demand: Demand, guess: int, slots: int, now: float
    ) -> bool:
        if not own and not others:
            return True
        if others and len(own) + len(others) >= slots:
            # Each sweep may have one run, so that a quick cell need not wait for a long trial in the background.
            unknown = any(not each.measured and now - each.since < _TIME_TO_SHOW_ITS_SIZE for each in others)
            if (own and not demand.insists) or (unknown and not demand.measured):
                return False
        need = demand.peak if demand.measured else max(guess, demand.peak if own else 0)
        promised = sum(each.expected if each.is_foreseen else max(each.held, demand.largest or need) for each in own)
        promised += sum(each.expected for each in others)
        return self.pool is not None and promised + need <= self.pool

    def roomy(self, free: Mapping[str, int], devices: tuple[str, ...], need: int, unknown: int) -> tuple[str, ...]:
        """The devices that are idle, or have room for `need` more. `unknown` stands for a run with no estimate."""
        with self._lock:
            taken: collections.Counter[str] = collections.Counter()
            for each in self._runs.values():
                taken.update({device: (each.gpu_peak or unknown) // len(each.devices) for device in each.devices})
            return tuple(each for each in devices if not taken[each] or taken[each] + need <= free.get(each, math.inf))

    def lend(self, owner: object, run: int, devices: tuple[str, ...], count: int) -> tuple[str, ...]:
        """The least busy of these devices, the first time. A run that was not reserved for is counted from here on."""
        with self._lock:
            load = collections.Counter(device for each in self._runs.values() for device in each.devices)
            reservation = self._runs.setdefault((owner, run), _Reservation(0, False, time.monotonic()))
            reservation.devices = reservation.devices or tuple(sorted(devices, key=load.__getitem__)[:count])
            return reservation.devices
