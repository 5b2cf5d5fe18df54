"""The kernel's connection to one Dask worker, on a thread of its own so that a slow worker holds up no other."""

import contextlib
import functools
import pickle
import platform
import queue
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any

from labtrials.core.errors import SetupError
from labtrials.core.jobs import JobConfig
from labtrials.core.messages import Ended, Event, Fatal, RunSpec, Update
from labtrials.executors import dask_agent
from labtrials.executors.admission import Admission
from labtrials.executors.dask_files import CHUNK, KernelsFiles
from labtrials.executors.executor import Placement
from labtrials.integrations.versions import library_versions

_MIRROR_INTERVAL, _MIRRORS_SHARE_OF_TIME = 5.0, 0.05


@dataclass
class Host:
    """A machine, which several Dask workers may share."""

    admission: Admission = field(default_factory=Admission)
    uploading: threading.Lock = field(default_factory=threading.Lock)
    parcels: list[str] = field(default_factory=list)


@dataclass
class Shipment:
    """What every worker gets."""

    config: JobConfig
    placement: Placement
    payload: IO[bytes]
    reading: threading.Lock = field(default_factory=threading.Lock)

    def chunk(self, start: int) -> bytes:
        with self.reading:
            self.payload.seek(start)
            return self.payload.read(CHUNK)


def _minor(version: str) -> list[str]:
    return version.split(".")[:2]


def differences(client: Any, address: str) -> str:
    """How a worker's libraries differ from the kernel's. Refuses one that could not run the trials at all."""
    ours, where = library_versions(), f"The Dask worker {address}"
    python = client.run(platform.python_version, workers=[address])[address]
    if _minor(python) != _minor(ours["python"]):
        raise SetupError(
            f"{where} runs Python {python}, and this kernel {ours['python']}. Code cannot cross between them: "
            "start the workers from the kernel's environment."
        )
    try:
        theirs = client.run(library_versions, workers=[address])[address]
    except ImportError:
        theirs = {}
    if theirs.get("labtrials") != ours["labtrials"]:
        found = theirs.get("labtrials", "none")
        raise SetupError(f"{where} needs labtrials {ours['labtrials']}, as this kernel has. It has {found}.")
    differing = (name for name in ours if theirs.get(name) != ours[name])
    return ", ".join(f"{name} {theirs.get(name, 'missing')} (here {ours[name]})" for name in differing)


class DaskConnection:
    """`report` gets None once the worker is ready, then each event, and last the error that ended the connection."""

    def __init__(
        self,
        client: Any,
        address: str,
        threads: int,
        host: Host,
        shipment: Shipment,
        report: Callable[["DaskConnection", Event | Exception | None], None],
    ) -> None:
        self.address, self.threads, self.host = address, threads, host
        self.slots = 0
        """Until the worker is ready."""
        self.specs: dict[int, RunSpec] = {}
        self.fetching: Ended | None = None
        """A trial that has ended, and whose files are on their way."""
        self.interval = 0.1
        self._client, self._shipment, self._report = client, shipment, functools.partial(report, self)
        self._key = uuid.uuid4().hex
        self._commands: queue.Queue[dask_agent.AgentCommand | None] = queue.Queue()
        self._closing = False
        self._running: dict[int, tuple[KernelsFiles, float]] = {}
        """The files of each run, and when to fetch them next."""
        self.thread = threading.Thread(target=self._run, name=f"labtrials-dask-{address}", daemon=True)

    def send(self, command: dask_agent.AgentCommand) -> None:
        self._commands.put(command)

    def close(self) -> None:
        self._closing = True
        self._commands.put(None)

    def _remote(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.run(function, self._key, *arguments, workers=[self.address])[self.address]

    def _call(self, method: str, *arguments: Any) -> Any:
        if self._closing:
            raise ConnectionError("closed")
        message = {"op": dask_agent.OPERATION, "request": pickle.dumps((self._key, method, *arguments))}
        answers = self._client.sync(self._client.scheduler.broadcast, msg=message, workers=[self.address])
        if isinstance(answer := pickle.loads(answers[self.address]), Exception):
            raise answer
        return answer

    def _run(self) -> None:
        try:
            self._remote(dask_agent.attach, self._client.id)
            self._set_up()
            while True:
                self._exchange()
        except Exception as error:
            self._report(error)
        finally:
            with contextlib.suppress(Exception):  # If this fails too, the worker clears up by itself.
                self._remote(dask_agent.detach)

    def _set_up(self) -> None:
        shipment, sent = self._shipment, 0
        with self.host.uploading:
            if not self._call("share_payload", self.host.parcels):
                while data := shipment.chunk(sent):
                    self._call("add_to_payload", data)
                    sent += len(data)
            payload, self.slots, warnings = self._call("open", shipment.config, shipment.placement)
            self.host.parcels.append(payload)
        for news in (*warnings, None):
            self._report(news)

    def _exchange(self) -> None:
        # With every slot taken, the next news is the worker's, so the wait is there. Else it is a start, from here.
        commands, full = [], len(self._running) >= self.slots
        with contextlib.suppress(queue.Empty):
            commands.append(self._commands.get(timeout=0 if full else self.interval if self.specs else 1.0))
            while True:
                commands.append(self._commands.get_nowait())
        for spec in (command.spec for command in commands if isinstance(command, dask_agent.Start)):
            files = KernelsFiles(spec, functools.partial(self._call, "on_files", spec.run))
            self._running[spec.run] = files, time.monotonic() + _MIRROR_INTERVAL
            if spec.resumed:
                files.send()
        events, ended = self._call("exchange", commands, self.interval if len(self._running) >= self.slots else 0)
        for event in events:
            if isinstance(event, Fatal):
                raise ConnectionError(event.text)
            if isinstance(event, Ended):
                self._fetch_what_it_left(event, ended[event.run])
            self._report(event)
        self._mirror_what_is_due()

    def _is_open(self) -> bool:
        """Once it is not, its runs may be going on elsewhere, with the folders that we would write to."""
        return not self._closing

    def _mirror_what_is_due(self) -> None:
        for run, (files, due) in self._running.items():
            began = time.monotonic()
            if began > due:
                if listed := self._call("on_files", run, "so_far"):
                    files.mirror(listed, self._is_open)
                pause = max(_MIRROR_INTERVAL, (time.monotonic() - began) / _MIRRORS_SHARE_OF_TIME)
                self._running[run] = files, time.monotonic() + pause

    def _fetch_what_it_left(self, ended: Ended, listed: dict[str, bool] | None) -> None:
        files, _ = self._running.pop(ended.run)
        if listed is None:
            return
        self.fetching = ended
        failures = files.mirror(listed, self._is_open)
        self._call("forget", ended.run)  # If it is the worker that has failed, this says so.
        for name, error in failures.items():
            warning, is_an_artifact = (
                f"{name!r} did not come back from the cluster: {error}",
                name.startswith("artifacts/"),
            )
            self._report(Update(ended.run, warnings=[warning], saves={name: False} if is_an_artifact else {}))
        self.fetching = None
