"""The clean template: an interpreter that has imported the libraries but never used them, so it can be forked.

The kernel keeps it between sweeps, because importing Keras takes seconds.
"""

import atexit
import contextlib
import dataclasses
import gc
import os
import pickle
import signal
import socket
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from labtrials.core.jobs import JobConfig
from labtrials.integrations import registry
from labtrials.supervisor import guardian
from labtrials.system import interrupts, pipes, processes
from labtrials.system.forking import process_lock
from labtrials.system.import_hooks import preload
from labtrials.system.interpreter import python_command, start_python
from labtrials.transfer.settings import Environment
from labtrials.worker import output


def serve(avoided: list[str], unanswered: tuple[str, list[int]] | None, requests: int, lifeline: int) -> NoReturn:
    """`avoided` are the modules that start a runtime as they are imported. Each worker imports them for itself."""
    _die_when_closed(lifeline)
    connection = socket.socket(fileno=requests)
    while True:
        if unanswered:
            (path, descriptors), unanswered = unanswered, None
            place, config = pickle.loads(Path(path).read_bytes())
            os.unlink(path)
        else:
            received, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
            if not received:
                os._exit(0)
            place, config = pipes.read_message(requests)
        place.enter()
        config = dataclasses.replace(config, preload=tuple(name for name in config.preload if name not in avoided))
        if culprit := _import_with_children_reaped(config):
            _start_again([*avoided, culprit], (place, config), descriptors, requests, lifeline)
        gc.freeze()
        if descriptors and not os.fork():
            processes.close(connection.detach(), lifeline)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            commands, events, *payload = descriptors
            config = dataclasses.replace(config, payload=f"/proc/self/fd/{payload[0]}") if payload else config
            place.enter()
            guardian.guard(config, None, commands, events)
        processes.close(*descriptors)


def _import_with_children_reaped(config: JobConfig) -> str | None:
    """Returns the module that has made this process unsafe to fork, if one has."""
    # An import may run a command, whose exit status would be lost while SIGCHLD is ignored.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if config.shell:
        output.start_shell()
    for name in (name for name in ("threadpoolctl", *config.preload) if name not in sys.modules):
        preload([name])
        if registry.started_runtime():
            return name
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for child in processes.children(os.getpid()):
        processes.reap(child)
    return None


def _start_again(avoided: list[str], request: object, descriptors: list[int], requests: int, lifeline: int) -> NoReturn:
    with tempfile.NamedTemporaryFile(prefix="labtrials-", delete=False) as file:
        pickle.dump(request, file)
    for descriptor in (*descriptors, requests, lifeline):
        os.set_inheritable(descriptor, True)
    os.execv(sys.executable, python_command(__name__, "serve", avoided, (file.name, descriptors), requests, lifeline))


def _die_when_closed(lifeline: int) -> None:
    """The system sends SIGIO when the kernel's end closes, which ends us even in the middle of an import."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    processes.end_when_closed(lifeline, os.getpid())
    if pipes.wait_for([lifeline], 0):
        os._exit(0)


def _import_time_environment(place: Environment) -> dict[str, str]:
    """A change in it needs a new template."""
    return {name: value for name, value in place.environ.items() if name.startswith(registry.IMPORT_TIME_VARIABLES)}


def _version_of(name: str) -> tuple[Any, float] | None:
    """Changes when the module is reloaded, which gives it a new spec, or when its file is rewritten."""
    try:
        spec = vars(sys.modules[name])["__spec__"]
        return spec, os.stat(spec.origin).st_mtime
    except (AttributeError, KeyError, OSError, TypeError):
        return None


class Template:
    """The kernel's hold on its template."""

    def __init__(self, place: Environment) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        with ours, theirs:
            self._process = start_python(__name__, "serve", [], None, passed=(theirs.fileno(), lifeline))
            self._requests = ours.detach()
        os.close(lifeline)
        processes.keep_from_forks(self._requests, self._lifeline)
        self.owner, self.pid = os.getpid(), self._process.pid
        self._environment = _import_time_environment(place)
        self._versions: dict[str, tuple[Any, float]] = {}

    def usable(self, place: Environment) -> bool:
        if self._process.poll() is not None or self._environment != _import_time_environment(place):
            return False
        pairs = ((then, _version_of(name)) for name, then in self._versions.items())
        return all(now is not None and now[0] is then[0] and now[1] == then[1] for then, now in pairs)

    def request(self, place: Environment, config: JobConfig, descriptors: Sequence[int]) -> None:
        """With no descriptors, it only imports."""
        self._versions |= {name: version for name in config.preload if (version := _version_of(name))}
        processes.resume([self.pid])
        connection = socket.socket(fileno=self._requests)
        try:
            socket.send_fds(connection, [b"!"], descriptors)
            connection.sendall(pipes.frame((place, config)))
        finally:
            connection.detach()

    def close(self) -> None:
        if self.owner == os.getpid():
            processes.close(self._requests, self._lifeline)
            self._process.kill()
            self._process.wait()


_kept: Template | None = None
_keeping = process_lock()


def request(config: JobConfig, descriptors: Sequence[int] = ()) -> int:
    """Returns the template's process id."""
    global _kept
    place = Environment.here()
    place.environ.update(config.environment)
    with interrupts.deferred(), _keeping:
        if _kept is None or _kept.owner != os.getpid() or not _kept.usable(place):
            close()
            _kept = Template(place)
        _kept.request(place, config, descriptors)
        return _kept.pid


def is_running() -> bool:
    return _kept is not None


@atexit.register
def close() -> None:
    global _kept
    kept, _kept = _kept, None
    if kept:
        with contextlib.suppress(OSError):
            kept.close()
