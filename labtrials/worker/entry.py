"""The life of a worker: wire itself up, do one run, say so, and wait to be killed."""

import contextlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from labtrials.core.errors import Pruned
from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Done, Forked, RunSpec
from labtrials.integrations import registry
from labtrials.system import pipes, processes, scheduling, shared_memory
from labtrials.system.forking import hold
from labtrials.system.import_hooks import preload, when_imported
from labtrials.system.interpreter import take_over
from labtrials.transfer import payload
from labtrials.worker import detach, exit_handlers, output
from labtrials.worker.channel import Channel, flush_output, out_of_the_way
from labtrials.worker.frames import with_room_for_frames
from labtrials.worker.late_imports import LateImports
from labtrials.worker.reporting import RELAY_THREAD, Reporter
from labtrials.worker.resources import CoreShare, assign_gpus
from labtrials.worker.reuse import Reuse, may_be_reused
from labtrials.worker.run import LoadedJob, run_once
from labtrials.worker.stacks import STACKS_FILE, answer_with_stacks

_SHORT_BESIDE_IMPORTS = 10
"""Beside a run that is so many times as long as the imports, a new process costs too little to do without."""


def _lingering_threads() -> list[str]:
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    others = (each for each in others if each.name not in (exit_handlers.THREAD_NAME, RELAY_THREAD))
    return [f"thread {each.name:.200}" for each in others if type(each).__name__ not in ("TMonitor", "_DummyThread")]


def _announce_forks(channel: Channel) -> None:
    """A fork can allocate at once, before the supervisor's next look for new processes."""
    worker = os.getpid()

    def announce() -> None:
        if os.getpid() == worker:
            channel.send(Forked())

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_parent=announce)


def _hook_imports(folder: str) -> None:
    when_imported("_posixshmem", lambda module: shared_memory.note_creations(module, folder))
    for library in registry.ALL:
        library.in_worker()


def prepare(folder: str, channel: Channel) -> None:
    """All that needs no spec, so that a worker made ahead of time has it done."""
    with contextlib.suppress(AttributeError, PermissionError):
        os.setsid()
    processes.adopt_orphans()
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")
    scheduling.take_long_turns()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    stacks = out_of_the_way(os.open(os.path.join(folder, STACKS_FILE), os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    answer_with_stacks(stacks)
    tempfile.tempdir = os.path.join(folder, "tmp")
    os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), tempfile.tempdir))
    _announce_forks(channel)
    output.refuse_input()
    output.relay_displays(channel.display)
    _hook_imports(folder)


def _journal_for(spec: RunSpec, config: JobConfig) -> str:
    """On another machine, the runs of one Dask worker have a journal of their own."""
    return spec.journal if os.path.isdir(os.path.dirname(spec.journal)) else os.path.join(config.scratch, "journal")


def _run(config: JobConfig, load: Callable[[], LoadedJob], spec: RunSpec, channel: Channel) -> BaseException | None:
    """Returns what the run raised."""
    reporter = Reporter(spec, config.metrics, channel.send, channel.ask)
    raised = with_room_for_frames(lambda: run_once(load, config, reporter, _journal_for(spec, config)))
    flush_output()
    return raised


def _ends_well(raised: BaseException | None) -> bool:
    """Whether a run came to a result or was pruned. Any other error is held, with the objects in its frames."""
    if raised is None or isinstance(raised, Pruned):
        return True
    hold(raised)
    return False


def _wait_to_be_killed(channel: Channel, done: Done) -> NoReturn:
    channel.send(done)
    # Staying alive lets the supervisor take a last reading, and tell our descendants from other trials'.
    time.sleep(60)
    os._exit(0)


def work(config: JobConfig, job: LoadedJob | None, spec: RunSpec, channel: Channel, cores: CoreShare) -> NoReturn:
    cores.limit_worker(spec.threads)
    assign_gpus(spec.gpus)

    def load() -> LoadedJob:
        return job or LoadedJob.of(payload.unpack(config.payload or ""))

    # With a GPU, an import may start the driver.
    late_imports = None if config.spawn or spec.gpus else LateImports()
    hold(_run(config, load, spec, channel))
    threads = _lingering_threads()
    imported = late_imports.safe_to_import_ahead() if late_imports and not threads else ()
    _wait_to_be_killed(channel, Done(threads[:100], imported))


def _work_while_clean(
    config: JobConfig, spec: RunSpec, folder: str, channel: Channel, import_seconds: float
) -> NoReturn:
    """Serves one run after another, for as long as each leaves nothing and is short beside the imports."""
    cores, jobs = CoreShare(), list[Job]()
    # These set environment variables, which must not be taken for the trial's.
    cores.limit_worker(spec.threads)
    assign_gpus(spec.gpus)
    reuse, late_imports = Reuse(), LateImports()

    def load() -> LoadedJob:
        jobs.append(payload.unpack(config.payload or ""))
        reuse.before_the_code()
        return LoadedJob.of(jobs[0])

    while True:
        began = time.monotonic()
        has_ended_well = _ends_well(_run(config, load, spec, channel))
        threads, is_short = _lingering_threads(), time.monotonic() - began < _SHORT_BESIDE_IMPORTS * import_seconds
        is_worth_a_look = (
            has_ended_well and spec.to_come and is_short and not (threads or late_imports.is_up_to_the_user)
        )
        if not (is_worth_a_look and reuse.is_as_new(jobs)):
            _wait_to_be_killed(channel, Done(threads[:100]))
        # The end of a run drops the hooks for libraries that are still to be imported.
        _hook_imports(folder)
        cores.limit_worker(spec.threads)
        flush_output()
        channel.send(Done([], serves_again=True, kept=reuse.kept))
        spec = _next_spec(channel)


def _next_spec(channel: Channel) -> RunSpec:
    while True:  # A pruning rule that came too late for its run may stand before it.
        command = pipes.read_message(channel.commands)
        if isinstance(command, RunSpec):
            return command


def spawned(folder: str, reports_path: str, reports: int) -> NoReturn:
    """The start of a worker that is a fresh interpreter. Its commands come as stdin."""
    channel = Channel(take_over(reports), reports_path, os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    detach.replace_streams()
    config = pipes.read_message(channel.commands)
    if config.shell:
        output.start_shell()
    prepare(folder, channel)
    # Only those that start nothing as they are imported, since the run's devices and threads are not known yet.
    began = time.monotonic()
    preload(filter(registry.worth_preloading, config.preload))
    import_seconds, spec = time.monotonic() - began, _next_spec(channel)
    if may_be_reused(config) and spec.to_come and not spec.gpus and not spec.probe:
        _work_while_clean(config, spec, folder, channel, import_seconds)
    work(config, None, spec, channel, CoreShare())
