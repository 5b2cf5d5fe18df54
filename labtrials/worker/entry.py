"""The life of a worker: wire itself up, run one attempt, say so, and wait to be killed."""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from labtrials.core.jobs import Job, JobConfig
from labtrials.core.messages import Display, RunSpec
from labtrials.system import libc, pipes, processes, scheduling, shared_memory
from labtrials.system.import_hooks import when_imported
from labtrials.transfer import payload
from labtrials.worker import detach, output
from labtrials.worker.resources import CoreShare, assign_gpus
from labtrials.worker.run import attempt, flush_output
from labtrials.worker.stacks import STACKS_FILE, STACKS_SIGNAL

ORDER_FILE = "order"

_fflush = libc.function("fflush", ctypes.c_int, ctypes.c_void_p)


def _out_of_the_way(descriptor: int) -> int:
    """If the trial closes all descriptors, a low number would soon be one of its own files."""
    if sys.platform == "win32":
        return descriptor
    import fcntl

    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, min(900, os.sysconf("SC_OPEN_MAX") // 2))
    os.close(descriptor)
    return moved


def _flush_all() -> None:
    flush_output()
    if _fflush:
        _fflush(None)


def _wait_until_read(descriptor: int) -> None:
    if sys.platform == "win32":
        return
    import fcntl
    import termios

    deadline = time.monotonic() + 0.1
    with contextlib.suppress(OSError):
        while any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.0002)


class Line:
    """The pipe to the supervisor. `path` opens it again."""

    def __init__(self, descriptor: int, path: str) -> None:
        self._descriptor, self._path = _out_of_the_way(descriptor), path

    def send(self, message: tuple[Any, ...]) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            pipes.write_chunked(self._descriptor, body)
        except BrokenPipeError:
            os._exit(1)
        except OSError:
            self._descriptor = _out_of_the_way(os.open(self._path, os.O_WRONLY))
            pipes.write_chunked(self._descriptor, body)

    def display(self, display: Display) -> None:
        # Text and displays take different pipes. Letting each run dry keeps them in order.
        _flush_all()
        _wait_until_read(1)
        _wait_until_read(2)
        self.send(("display", display))
        _wait_until_read(self._descriptor)


def _lingering_threads() -> list[str]:
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    return [f"thread {each.name:.200}" for each in others if type(each).__name__ not in ("TMonitor", "_DummyThread")]


def _announce_forks(line: Line) -> None:
    """A fork can allocate at once, before the supervisor's next look for new processes."""
    worker = os.getpid()

    def announce() -> None:
        if os.getpid() == worker:
            line.send(("forked", None))

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_parent=announce)


def prepare(folder: str, events: int, events_path: str) -> Line:
    """All that needs no order, so that a worker made ahead of time has it done."""
    with contextlib.suppress(AttributeError, PermissionError):
        os.setsid()
    processes.adopt_orphans()
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")
    scheduling.take_long_turns()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    stacks = _out_of_the_way(os.open(os.path.join(folder, STACKS_FILE), os.O_WRONLY | os.O_CREAT | os.O_APPEND))
    faulthandler.enable(stacks)
    if STACKS_SIGNAL:
        faulthandler.register(STACKS_SIGNAL, stacks)
    tempfile.tempdir = os.path.join(folder, "tmp")
    os.environ.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), tempfile.tempdir))
    when_imported("_posixshmem", lambda module: shared_memory.note_creations(module, folder))
    line = Line(events, events_path)
    _announce_forks(line)
    output.refuse_input()
    output.relay_displays(line.display)
    return line


def work(plan: JobConfig, job: Job | None, order: RunSpec, line: Line, cores: CoreShare) -> NoReturn:
    cores.limit_worker(order.threads)
    assign_gpus(order.gpus)
    load: Callable[[], Job] = (lambda: job) if job else (lambda: payload.unpack(plan.parcel or ""))
    detach.hold(attempt(load, order, plan, line.send))
    _flush_all()
    line.send(("done", _lingering_threads()[:100]))
    # Staying alive lets the supervisor take a last reading, and tell our descendants from other trials'.
    time.sleep(60)
    os._exit(0)


def spawned(folder: str) -> NoReturn:
    """The start of a worker that is a fresh interpreter. Its line to the supervisor comes as stdin."""
    with open(os.path.join(folder, ORDER_FILE), "rb") as file:
        plan, order, events_path = pickle.load(file)
    events = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    detach.replace_streams()
    if plan.shell:
        output.start_shell()
    work(plan, None, order, prepare(folder, events, events_path), CoreShare())
