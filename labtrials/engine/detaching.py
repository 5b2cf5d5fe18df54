"""Handing a batch to a process of its own, which outlives the kernel.

That process is a new Python on every platform. A fork would hold the kernel's memory for the night, and its ports,
which a restarted kernel needs. So the job crosses as a payload, as it does to a clean worker.
"""

import contextlib
import dataclasses
import os
import pickle
import signal
import sys
import time
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

from labtrials.core.errors import LabtrialsError, SetupError
from labtrials.core.jobs import JobConfig
from labtrials.core.labels import Label
from labtrials.core.messages import Notice
from labtrials.core.options import Options
from labtrials.core.revisions import Revision
from labtrials.engine import batches
from labtrials.engine.commands import Begin, Stop
from labtrials.engine.study import Callback, Study
from labtrials.executors.executor import Placement
from labtrials.results.snapshot import Snapshot
from labtrials.search.requests import Request
from labtrials.sources.cells.probe import labels_by_identity
from labtrials.sources.source import Source
from labtrials.storage import unnamed
from labtrials.storage.store import Store
from labtrials.system import interrupts, pipes, processes
from labtrials.system.files import make_scratch, remove_scratch
from labtrials.system.interpreter import start_apart
from labtrials.transfer import payload
from labtrials.transfer.pickling import Pickler, can_pickle

_WHY = "the sweep is detached"
_HANDOVER = "handover"
_PATIENCE_WITH_THE_STORE, _PATIENCE_WITH_A_CALLBACK = 3600.0, 600.0


class _Handover(NamedTuple):
    store: Store
    revision: Revision
    begin: Begin
    """Without its executor, which is made from the fields that follow."""
    config: JobConfig
    placement: Placement
    cluster: dict[str, Any] | None
    """The arguments for a Dask client."""


def check(options: Options) -> None:
    """Refuses what would not outlast the kernel, before anything is stored."""
    cluster = getattr(options.client, "cluster", None)
    if cluster is not None and getattr(cluster, "shutdown_on_close", True):
        raise SetupError(
            f"This kernel has made the {type(cluster).__name__}, which ends with it, so a detached sweep would too. "
            "Start a scheduler apart from it, as with `dask scheduler`, and pass Client(address)."
        )
    if options.callback and not can_pickle(options.callback):
        raise SetupError(
            "A detached sweep calls a copy of its callback, and something that this one uses cannot be copied. "
            "Create that inside the callback."
        )


def _write(handover: _Handover, callback: Callback | None, file: IO[bytes]) -> None:
    """The search needs only the labels of options. The objects could cost it a library's import, or its runtime."""
    labels = labels_by_identity(handover.begin.space.parameters)

    class LabellingPickler(Pickler):
        def persistent_id(self, obj: Any) -> str | None:
            return labels.get(id(obj))

    LabellingPickler(file).dump(handover)
    Pickler(file).dump(callback)


class _LabelledUnpickler(pickle.Unpickler):
    def persistent_load(self, pid: str) -> Label:
        return Label(pid)


def _pack(study: Study, store: Store, source: Source, options: Options, begin: Begin, scratch: str) -> None:
    client, path = options.client, os.path.join(scratch, "payload")
    with open(path, "wb") as file:
        libraries = payload.pack(source.job, file, _WHY, same_machine=client is None)
    config = batches.config_for(source, options)
    config = dataclasses.replace(config, scratch=scratch, payload=path, preload=tuple(libraries))
    cluster = client and {"address": client.scheduler.address, "security": client.security}
    begin = dataclasses.replace(begin, executor=None, notices=())  # type: ignore[arg-type]
    handover = _Handover(store, study.state.revision, begin, config, batches.placement_for(options), cluster)
    with Path(scratch, _HANDOVER).open("wb") as file:
        _write(handover, study.callback, file)


def hand_over(study: Study, source: Source, options: Options, begin: Begin) -> None:
    """Returns once the other process has begun the batch. The study then follows it."""
    store = study.store
    assert store
    if store.warning:
        raise SetupError(f"A detached sweep is found by its lock. {store.warning}")
    with contextlib.ExitStack() as on_error:
        on_error.callback(remove_scratch, scratch := make_scratch())
        _pack(study, store, source, options, begin, scratch)
        with interrupts.deferred():
            store.release()
            answers = start_apart(__name__, "serve", scratch, log=store.mailbox.log)
            on_error.pop_all()
    for request in (item for item in begin.work if isinstance(item, Request)):
        request.search.close()
    with answers:
        try:
            refusal = pipes.read_message(answers.fileno())
        except EOFError:
            remove_scratch(scratch)
            refusal = SetupError(f"The detached sweep's process ended as it began. {store.mailbox.log} may say why.")
    if refusal:
        raise refusal
    text = f"{store.name} is detached, and goes on whatever becomes of this kernel. lt.load({store.name!r}) finds it."
    text += f" Its callback runs there, on copies of its variables, and prints to {store.mailbox.log}." * bool(
        study.callback
    )
    study.outbox.extend([*(notice for notice in begin.notices if notice.text), Notice(text)])
    study.follow()


def _take_over(scratch: str, at_the_end: contextlib.ExitStack) -> Study:
    with Path(scratch, _HANDOVER).open("rb") as file:
        (store, revision, begin, config, placement, cluster), callback = (
            _LabelledUnpickler(file).load(),
            pickle.load(file),
        )
    client = None
    if cluster:
        from distributed import Client

        client = at_the_end.enter_context(Client(**cluster, set_as_default=False))
    with contextlib.ExitStack() as until_handed_over:
        store.claim()
        until_handed_over.callback(store.release)
        state = Snapshot(revision, begin.space).with_trials(store.trials(revision.number))
        study = Study(state, store.folders(revision.number), store, is_detached=True)
        study.callback = callback
        study.listen(is_attended=False)
        executor = batches.executor_of_workers(config, None, placement, client)
        until_handed_over.callback(executor.close)
        study.begin(dataclasses.replace(begin, executor=executor, notices=tuple(executor.open())), until_handed_over)
    return study


def _see_it_through(study: Study) -> None:
    told_to_end: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: told_to_end.append(number))
    give_up_at = float("inf")
    while study.running or (study.state.unsaved and not told_to_end and time.monotonic() < give_up_at):
        study.serve(0.2)
        if told_to_end:
            study.send(Stop())
        if study.running:
            give_up_at = time.monotonic() + _PATIENCE_WITH_THE_STORE
        while study.outbox:
            news = study.outbox.popleft()
            print(news.text if isinstance(news, Notice) else "", flush=True)
    print(study.state.unsaved or study.state.error or "The sweep has ended.", flush=True)
    study.observers.catch_up(_PATIENCE_WITH_A_CALLBACK)


def serve(scratch: str) -> NoReturn:
    """The detached process. Its one message to the kernel is None, or the error that kept it from beginning."""
    answers = os.dup(1)
    os.dup2(2, 1)
    processes.adopt_orphans()
    try:
        with contextlib.ExitStack() as at_the_end:
            study, refusal = None, None
            try:
                study = _take_over(scratch, at_the_end)
            except Exception as error:
                is_ours = isinstance(error, LabtrialsError)
                refusal = (
                    error
                    if is_ours
                    else SetupError(f"The sweep could not be detached: {type(error).__name__}: {error}")
                )
            with contextlib.suppress(OSError):  # The kernel has gone already.
                pipes.write_all(answers, pipes.frame(refusal))
            os.close(answers)
            if study:
                _see_it_through(study)
    finally:
        processes.end_descendants()
        remove_scratch(scratch)
        unnamed.clear_own()
        sys.stdout.flush()
        os._exit(0)  # A thread that a callback has started must not keep it alive.
