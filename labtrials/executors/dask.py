"""Trials on a Dask cluster: a supervisor on each of its workers, and the kernel choosing between them."""

import collections
import contextlib
import dataclasses
import math
import os
import queue
import tempfile
import threading
import time

from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Ended, Event, Fatal, Machine, Notice, RunSpec, Update
from labtrials.core.options import Options
from labtrials.executors.dask_agent import Start
from labtrials.executors.dask_connection import DaskConnection, Host, Shipment, differences
from labtrials.executors.executor import Executor
from labtrials.transfer import payload

# These change what a trial computes or shows. The rest of the environment belongs to each machine.
_VARIABLES_SENT = (
    *("KERAS_BACKEND", "TF_USE_LEGACY_KERAS", "TF_CPP_MIN_LOG_LEVEL", "TF_DETERMINISTIC_OPS"),
    *("TF_ENABLE_ONEDNN_OPTS", "JAX_ENABLE_X64", "MPLBACKEND"),
)
_MOST_LOSSES = 3
_ROLL_CALL_INTERVAL = 0.5
_CLOSING_PATIENCE = 1.5
_CALLS_PER_SECOND = 100
_SCHEDULER_LOST = (
    "The Dask scheduler is out of reach. Finished trials are kept: run the sweep again with a new client to go on."
)

Roll = dict[str, tuple[str, int]]
"""The host and the threads of each worker that can be used."""


class DaskExecutor(Executor):
    def __init__(self, plan: JobConfig, job: Job, options: Options) -> None:
        self._plan, self._job, self._client = plan, job, options.client
        if self._client.asynchronous or self._client.status != "running":
            state = "asynchronous" if self._client.asynchronous else self._client.status
            raise SetupError(f"The Dask client is {state}. Make one with Client(address), and pass that.")
        self._options = Options(isolation=options.isolation, gpus=options.gpus, gpus_per_trial=options.gpus_per_trial)
        self._shipment: Shipment | None = None
        self._inbox: queue.SimpleQueue[tuple[DaskConnection | None, object]] = queue.SimpleQueue()
        self._links: dict[str, DaskConnection] = {}
        self._hosts: collections.defaultdict[str, Host] = collections.defaultdict(Host)
        self._usable: dict[str, bool] = {}
        self._failures: collections.Counter[str] = collections.Counter()
        self._losses: collections.Counter[int] = collections.Counter()
        self._unplaced: collections.deque[Start] = collections.deque()
        self._closed = threading.Event()
        self._roll_caller = threading.Thread(target=self._keep_roll, name="labtrials-dask", daemon=True)

    def open(self) -> None:
        if self._shipment:
            return
        roll, notes = self._call_roll(refuse=True)
        self.description = " ".join(notes) if roll else "The Dask cluster has no workers yet. The sweep waits for one."
        with contextlib.ExitStack() as on_error:
            file = on_error.enter_context(tempfile.TemporaryFile())
            libraries = payload.pack(self._job, file, "they run on a Dask cluster", same_machine=False)
            on_error.pop_all()
        environment = {name: os.environ[name] for name in _VARIABLES_SENT if name in os.environ}
        plan = dataclasses.replace(self._plan, preload=tuple(libraries), environment=environment)
        self._shipment = Shipment(plan, self._options, file)
        self._follow(roll)
        self._roll_caller.start()

    def _call_roll(self, refuse: bool) -> tuple[Roll, list[str]]:
        """Also returns what there is to say about the new workers."""
        workers, notes = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"], []
        for address in sorted(workers.keys() - self._usable.keys()):
            try:
                if differing := differences(self._client, address):
                    notes.append(f"Dask workers on {workers[address]['host']} have other versions: {differing}.")
                self._usable[address] = True
            except SetupError as error:
                self._usable[address] = False
                if refuse or not any(self._usable.get(name, True) for name in workers):
                    raise
                notes.append(f"{error} It gets no trials.")
            except Exception:  # It has just left, or is not ready. The next roll call asks again.
                continue
        roll = {name: (each["host"], each["nthreads"]) for name, each in workers.items() if self._usable.get(name)}
        return roll, list(dict.fromkeys(notes))

    def _keep_roll(self) -> None:
        while not self._closed.wait(_ROLL_CALL_INTERVAL):
            try:
                roll, notes = self._call_roll(refuse=False)
            except Exception as error:  # Dask's errors differ with how the connection ended.
                self._inbox.put((None, Fatal(str(error) if isinstance(error, SetupError) else _SCHEDULER_LOST)))
                return
            for news in (*map(Notice, notes), roll):
                self._inbox.put((None, news))

    def _follow(self, roll: Roll) -> list[Event]:
        assert self._shipment
        events = [each for name in self._links.keys() - roll.keys() for each in self._lose(self._links[name])]
        for address, (host, threads) in roll.items():
            if address not in self._links and self._failures[address] < _MOST_LOSSES:
                link = DaskConnection(self._client, address, threads, self._hosts[host], self._shipment, self._report)
                self._links[address] = link
                link.thread.start()
        for link in self._links.values():
            link.interval = max(0.1, len(self._links) / _CALLS_PER_SECOND)
        if roll and not self._links:
            events.append(
                Fatal("The trials could not be kept running on any Dask worker. The workers' logs may say why.")
            )
        return events

    def _report(self, link: DaskConnection, news: object) -> None:
        self._inbox.put((link, news))

    def _lose(self, link: DaskConnection) -> list[Event]:
        """From here on its events are dropped, so a trial that runs again is recorded once."""
        del self._links[link.address]
        link.close()
        events: list[Event] = (
            [Notice(f"The Dask worker {link.address} was lost. Its trials run again.")] if link.orders else []
        )
        for number in link.orders:
            self._losses[number] += 1
            ended = Ended(number, verdict="lost" if self._losses[number] < _MOST_LOSSES else "lost again")
            link.host.admission.note(ended)
            events.append(ended)
        return events

    def slots(self) -> int:
        return max(1, sum(link.slots for link in self._links.values()))

    def _least_busy(self, expected_peak: int) -> DaskConnection | None:
        free = (link for link in self._links.values() if link.slots and len(link.orders) < link.threads)
        fitting = (link for link in free if link.host.admission.has_room(expected_peak))
        return min(fitting, key=lambda link: len(link.orders) / link.slots, default=None)

    def has_room(self, expected_peak: int) -> bool:
        return not self._unplaced and self._least_busy(expected_peak) is not None

    def start(self, order: RunSpec, workers: int, expected_peak: int) -> None:
        self._unplaced.append((order, workers, expected_peak))
        self._place()

    def _place(self) -> None:
        while self._unplaced and (link := self._least_busy(self._unplaced[0][2])):
            order, workers, expected_peak = self._unplaced.popleft()
            link.orders[order.number], link.host.admission.held[order.number] = order, 0
            link.send((order, math.ceil(workers * link.slots / self.slots()), expected_peak))

    def cancel(self, number: int) -> None:
        for link in self._links.values():
            if (ended := link.fetching) and ended.number == number:  # Its score must not wait for a large model.
                self._report(link, dataclasses.replace(ended, verdict="cancelled", complete=False))
            elif number in link.orders:
                link.send(number)
        for start in [each for each in self._unplaced if each[0].number == number]:
            self._unplaced.remove(start)
            self._inbox.put((None, Ended(number, verdict="cancelled")))

    def receive(self, timeout: float) -> list[Event]:
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            events += self._take(*self._inbox.get(timeout=timeout))
            for _ in range(self._inbox.qsize()):
                events += self._take(*self._inbox.get_nowait())
        self._place()
        return events if self._client.status == "running" else [*events, Fatal(_SCHEDULER_LOST)]

    def _take(self, link: DaskConnection | None, news: object) -> list[Event]:
        if link is None:
            return self._follow(news) if isinstance(news, dict) else [news] if isinstance(news, Event) else []
        if self._links.get(link.address) is not link or news is None:
            return []
        if isinstance(news, SetupError):
            return [Fatal(f"On the Dask worker {link.address}: {news}")]
        if isinstance(news, Exception):
            self._failures[link.address] += 1
            return [*self._lose(link), Notice(f"The Dask worker {link.address} failed: {news!s:.200}")]
        assert isinstance(news, Event)
        if isinstance(news, Update | Ended) and news.number not in link.orders:
            return []
        return [self._accounted(link, news)]

    def _accounted(self, link: DaskConnection, event: Event) -> Event:
        """A supervisor sees only its own trials, and other workers' may be on the same machine."""
        admission = link.host.admission
        if isinstance(event, Machine):
            event = dataclasses.replace(event, pool=max(event.pool, event.free + sum(admission.held.values())))
        elif isinstance(event, Ended):
            del link.orders[event.number], self._failures[link.address]
            if event.verdict == "machine" and len(admission.held) > 1:
                event.verdict = "evicted"
        admission.note(event)
        return event

    def wake(self) -> None:
        self._inbox.put((None, None))

    def close(self) -> None:
        self._closed.set()
        for link in self._links.values():
            link.close()
        deadline = time.monotonic() + _CLOSING_PATIENCE
        for thread in (self._roll_caller, *(link.thread for link in self._links.values())):
            if thread.is_alive():
                thread.join(max(0.0, deadline - time.monotonic()))
        if self._shipment:
            self._shipment.parcel.close()
