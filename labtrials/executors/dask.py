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
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Cancel, Ended, Event, Fatal, Machine, Notice, Question, Response, RunSpec, Update
from labtrials.executors.dask_agent import Start
from labtrials.executors.dask_connection import DaskConnection, Host, Shipment, differences
from labtrials.executors.executor import Demand, Executor, Placement
from labtrials.integrations import registry
from labtrials.transfer import payload

# These change what a trial computes or shows. The rest of the environment belongs to each machine.
_VARIABLES_SENT = [name for library in registry.ALL for name in library.cluster_variables]
_MOST_FAILURES = 3
_POLL_INTERVAL = 0.5
_CLOSING_PATIENCE = 1.5
_CALLS_PER_SECOND = 100
_SCHEDULER_LOST = (
    "The Dask scheduler is out of reach. Finished trials are kept: run the sweep again with a new client to go on."
)

Workers = dict[str, tuple[str, int]]
"""The host and the threads of each worker that can be used."""


class DaskExecutor(Executor):
    """With no job, the config names a payload that is packed already."""

    def __init__(self, config: JobConfig, job: Job | None, placement: Placement, client: Any) -> None:
        self._config, self._job, self._client = config, job, client
        if self._client.asynchronous or self._client.status != "running":
            state = "asynchronous" if self._client.asynchronous else self._client.status
            raise SetupError(f"The Dask client is {state}. Make one with Client(address), and pass that.")
        self._placement = placement
        self._notices: list[Notice] = []
        self._shipment: Shipment | None = None
        self._inbox: queue.SimpleQueue[tuple[DaskConnection | None, object]] = queue.SimpleQueue()
        self._connections: dict[str, DaskConnection] = {}
        self._hosts: collections.defaultdict[str, Host] = collections.defaultdict(Host)
        self._usable: dict[str, bool] = {}
        self._failures: collections.Counter[str] = collections.Counter()
        self._reserved: dict[int, DaskConnection] = {}
        self._closed = threading.Event()
        self._poller = threading.Thread(target=self._poll_workers, name="labtrials-dask", daemon=True)

    def open(self) -> list[Notice]:
        if self._shipment:
            return self._notices
        usable, notes = self._list_workers(refuse=True)
        self._notices = [
            Notice(" ".join(notes) if usable else "The Dask cluster has no workers yet. The sweep waits for one.")
        ]
        environment = {name: os.environ[name] for name in _VARIABLES_SENT if name in os.environ}
        self._shipment = self._packed(dataclasses.replace(self._config, environment=environment))
        self._follow(usable)
        self._poller.start()
        return self._notices

    def _packed(self, config: JobConfig) -> Shipment:
        if self._job is None:
            return Shipment(config, self._placement, Path(config.payload or "").open("rb"))
        with contextlib.ExitStack() as on_error:
            file = on_error.enter_context(tempfile.TemporaryFile())
            libraries = payload.pack(self._job, file, "they run on a Dask cluster", same_machine=False)
            on_error.pop_all()
        return Shipment(dataclasses.replace(config, preload=tuple(libraries)), self._placement, file)

    def _list_workers(self, refuse: bool) -> tuple[Workers, list[str]]:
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
            except Exception:  # It has just left, or is not ready. The next poll asks again.
                continue
        usable = {name: (each["host"], each["nthreads"]) for name, each in workers.items() if self._usable.get(name)}
        return usable, list(dict.fromkeys(notes))

    def _stay_awake(self) -> Iterator[None]:
        """Trials are no tasks, so a scheduler with `idle_timeout` would shut down beneath them."""
        timeout = self._client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.idle_timeout) or math.inf
        task, sent_at = None, -math.inf
        while True:
            if time.monotonic() - sent_at > timeout / 4 and (task is None or task.done()):
                task, sent_at = self._client.submit(int, key=f"labtrials-awake-{uuid.uuid4().hex}"), time.monotonic()
            yield

    def _poll_workers(self) -> None:
        awake = self._stay_awake()
        while not self._closed.wait(_POLL_INTERVAL):
            try:
                next(awake, None)
                usable, notes = self._list_workers(refuse=False)
            except Exception as error:  # Dask's errors differ with how the connection ended.
                self._inbox.put((None, Fatal(str(error) if isinstance(error, SetupError) else _SCHEDULER_LOST)))
                return
            for news in (*map(Notice, notes), usable):
                self._inbox.put((None, news))

    def _follow(self, usable: Workers) -> list[Event]:
        assert self._shipment
        events = [
            each for name in self._connections.keys() - usable.keys() for each in self._lose(self._connections[name])
        ]
        for address, (host, threads) in usable.items():
            if address not in self._connections and self._failures[address] < _MOST_FAILURES:
                connection = DaskConnection(
                    self._client, address, threads, self._hosts[host], self._shipment, self._report
                )
                self._connections[address] = connection
                connection.thread.start()
        for connection in self._connections.values():
            connection.interval = max(0.1, len(self._connections) / _CALLS_PER_SECOND)
        if usable and not self._connections:
            events.append(
                Fatal("The trials could not be kept running on any Dask worker. The workers' logs may say why.")
            )
        return events

    def _report(self, connection: DaskConnection, news: object) -> None:
        self._inbox.put((connection, news))

    def _lose(self, connection: DaskConnection) -> list[Event]:
        """From here on its events are dropped, so a trial that goes on elsewhere is recorded once."""
        del self._connections[connection.address]
        connection.close()
        events: list[Event] = (
            [Notice(f"The Dask worker {connection.address} was lost. Its trials go on elsewhere.")]
            if connection.specs
            else []
        )
        for ended in (Ended(run, verdict="lost") for run in connection.specs):
            connection.host.admission.note(self, ended)
            events.append(ended)
        return events

    def slots(self) -> int:
        return max(1, sum(connection.slots for connection in self._connections.values()))

    def reserve(self, run: int, demand: Demand) -> bool:
        free = [
            connection
            for connection in self._connections.values()
            if connection.slots and len(connection.specs) < connection.threads
        ]
        for connection in sorted(free, key=lambda connection: len(connection.specs) / connection.slots):
            if connection.host.admission.reserve(self, run, demand, connection.slots):
                self._reserved[run] = connection
                return True
        return False

    def release(self, run: int) -> None:
        self._reserved.pop(run).host.admission.release(self, run)

    def start(self, spec: RunSpec, demand: Demand) -> None:
        connection = self._reserved.pop(spec.run)
        connection.specs[spec.run] = spec
        connection.send(
            Start(
                spec, dataclasses.replace(demand, sharing=math.ceil(demand.sharing * connection.slots / self.slots()))
            )
        )

    def send(self, command: Cancel | Response) -> None:
        for connection in self._connections.values():
            ended = connection.fetching
            if isinstance(command, Cancel) and ended and ended.run == command.run:
                # Its score must not wait for a large model.
                self._report(connection, dataclasses.replace(ended, verdict="cancelled", complete=False))
            elif command.run in connection.specs:
                connection.send(command)

    def receive(self, timeout: float) -> list[Event]:
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            events += self._take(*self._inbox.get(timeout=timeout))
            for _ in range(self._inbox.qsize()):
                events += self._take(*self._inbox.get_nowait())
        return events if self._client.status == "running" else [*events, Fatal(_SCHEDULER_LOST)]

    def _take(self, connection: DaskConnection | None, news: object) -> list[Event]:
        if connection is None:
            return self._follow(news) if isinstance(news, dict) else [news] if isinstance(news, Event) else []
        if self._connections.get(connection.address) is not connection or news is None:
            return []
        if isinstance(news, SetupError):
            return [Fatal(f"On the Dask worker {connection.address}: {news}")]
        if isinstance(news, Exception):
            self._failures[connection.address] += 1
            return [*self._lose(connection), Notice(f"The Dask worker {connection.address} failed: {news!s:.200}")]
        assert isinstance(news, Event)
        if isinstance(news, Update | Question | Ended) and news.run not in connection.specs:
            return []
        return [self._accounted(connection, news)]

    def _accounted(self, connection: DaskConnection, event: Event) -> Event:
        """A supervisor sees only its own trials, and other workers' may be on the same machine."""
        admission = connection.host.admission
        if isinstance(event, Machine):
            event = dataclasses.replace(event, pool=max(event.pool, event.free + sum(admission.held())))
        elif isinstance(event, Ended):
            del connection.specs[event.run], self._failures[connection.address]
            if event.verdict == "machine" and len(admission.held()) > 1:
                event.verdict = "evicted"
        admission.note(self, event)
        return event

    def wake(self) -> None:
        self._inbox.put((None, None))

    def close(self) -> None:
        self._closed.set()
        for connection in self._connections.values():
            connection.close()
        deadline = time.monotonic() + _CLOSING_PATIENCE
        for thread in (self._poller, *(connection.thread for connection in self._connections.values())):
            if thread.is_alive():
                thread.join(max(0.0, deadline - time.monotonic()))
        if self._shipment:
            self._shipment.payload.close()
