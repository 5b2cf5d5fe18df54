"""The part of a sweep that lives in a Dask worker: a local executor, driven by calls from the kernel.

Trials are not Dask tasks. Dask can neither cap nor cancel a task's processes, and it runs a task again by itself
when its worker is lost.
"""

import asyncio
import contextlib
import dataclasses
import os
import pickle
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from labtrials.core.jobs import JobConfig
from labtrials.core.messages import Cancel, Ended, Event, Fatal, Notice, Question, Response, RunSpec, Update
from labtrials.executors.dask_files import KINDS, WorkersFiles
from labtrials.executors.executor import Demand, Placement
from labtrials.executors.local import LocalExecutor
from labtrials.supervisor import template
from labtrials.system.files import make_scratch, remove_scratch
from labtrials.system.forking import can_fork

OPERATION = "labtrials"
"""Our handler's name in the worker. `Client.run` would write a line in its log for each call."""
_ASK_SCHEDULER_AFTER, _GIVE_UP_AFTER = 1.5, 600.0


class Start(NamedTuple):
    spec: RunSpec
    demand: Demand


AgentCommand = Start | Cancel | Response


class Agent:
    """All its files are in the supervisor's scratch folder, which goes even if the Dask worker is killed."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._folder = Path(make_scratch())
        self._payload = self._folder / "payload"
        self._local: LocalExecutor | None = None
        self._files: dict[int, WorkersFiles] = {}
        self.busy = asyncio.Lock()
        self.heard_at = time.monotonic()

    def share_payload(self, others: Iterable[str]) -> bool:
        """Takes the payload from another worker on this machine, if one has it."""
        for other in others:
            for take in (os.link, shutil.copyfile):
                with contextlib.suppress(OSError):
                    take(other, self._payload)
                    return True
        self._payload.unlink(missing_ok=True)
        return False

    def add_to_payload(self, data: bytes) -> None:
        with self._payload.open("ab") as file:
            file.write(data)

    def open(self, config: JobConfig, placement: Placement) -> tuple[str, int, list[Notice]]:
        """Returns the payload's path, how many trials to run at once, and this machine's warnings."""
        isolation = "clean" if can_fork() and placement.isolation != "spawn" else "spawn"
        config = dataclasses.replace(config, scratch=str(self._folder), payload=str(self._payload))
        self._local = LocalExecutor(config, None, dataclasses.replace(placement, isolation=isolation), self._threads)
        warnings = [notice for notice in self._local.open() if notice.warning]
        return str(self._payload), min(self._threads, self._local.slots()), warnings

    def _files_of(self, run: int) -> WorkersFiles:
        return self._files.setdefault(run, WorkersFiles(self._folder / f"results-{run}"))

    def on_files(self, run: int, method: str, *arguments: Any) -> Any:
        return getattr(self._files_of(run), method)(*arguments)

    def exchange(self, commands: Iterable[AgentCommand], patience: float) -> tuple[list[Event], dict[int, Any]]:
        """Waits so long for an event that needs an answer. Also returns the files of each run that has ended."""
        assert self._local
        for command in commands:
            if not isinstance(command, Start):
                self._local.send(command)
                continue
            spec, demand = command
            files = self._files_of(spec.run)
            files.begin()
            folders: dict[str, Any] = {kind: str(files.folder / kind) for kind in KINDS}
            self._local.start(dataclasses.replace(spec, **folders), demand)
        events, deadline = self._local.receive(0), time.monotonic() + patience
        while (left := deadline - time.monotonic()) > 0 and not any(
            isinstance(e, Ended | Question | Fatal) for e in events
        ):
            events += self._local.receive(left)
        for event in events:
            if isinstance(event, Update) and event.pid:
                self._files_of(event.run).pid = event.pid
        ended = {event.run: self._files_of(event.run).at_the_end() for event in events if isinstance(event, Ended)}
        for run in (run for run, files in ended.items() if files is None):
            self.forget(run)
        return events, ended

    def forget(self, run: int) -> None:
        shutil.rmtree(self._files.pop(run).folder, ignore_errors=True)

    def close(self) -> None:
        if self._local:
            self._local.close()
        remove_scratch(str(self._folder))
        if not _agents:  # The worker is not ours, so nothing stays in it between sweeps.
            template.close()


_agents: dict[str, Agent] = {}
_guards: set["asyncio.Task[None]"] = set()


async def attach(key: str, client_id: str, dask_worker: Any) -> None:
    dask_worker.handlers[OPERATION] = _handle
    _agents[key] = Agent(dask_worker.state.nthreads)
    _guards.add(guard := asyncio.create_task(_end_if_abandoned(key, client_id, dask_worker)))
    guard.add_done_callback(_guards.discard)


async def _handle(request: bytes) -> bytes:
    try:
        return pickle.dumps(await _call(*pickle.loads(request)))
    except Exception as error:
        return pickle.dumps(error)


async def _call(key: str, method: str, *arguments: Any) -> Any:
    if (agent := _agents.get(key)) is None:
        raise ConnectionError("the worker has given this sweep up")
    async with agent.busy:
        try:
            return await asyncio.to_thread(getattr(agent, method), *arguments)
        finally:
            agent.heard_at = time.monotonic()


async def detach(key: str) -> None:
    if agent := _agents.pop(key, None):
        async with agent.busy:
            await asyncio.to_thread(agent.close)


async def _end_if_abandoned(key: str, client_id: str, worker: Any) -> None:
    """A silent kernel may only be busy, so the scheduler is asked whether it is still connected."""
    while (agent := _agents.get(key)) and worker.status.name not in ("closing", "closed"):
        silent = time.monotonic() - agent.heard_at
        if silent > _GIVE_UP_AFTER or (silent > _ASK_SCHEDULER_AFTER and await _has_left(client_id, worker)):
            break
        await asyncio.sleep(0.5)
    await detach(key)


async def _has_left(client_id: str, worker: Any) -> bool:
    try:
        events = await asyncio.wait_for(worker.scheduler.events(topic=client_id), 10)
    except TimeoutError:
        return False
    except OSError:
        return True
    return bool(events) and events[-1][1].get("action") == "remove-client"
