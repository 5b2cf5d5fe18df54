"""The clean template: an interpreter that has imported the libraries but never used them, so it can be forked.

The kernel keeps it between sweeps, because importing Keras takes seconds.
"""

import atexit
import contextlib
import dataclasses
import gc
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from labtrials.core.gate import GATE
from labtrials.core.jobs import JobConfig
from labtrials.supervisor import guardian
from labtrials.system import pipes, processes
from labtrials.system.import_hooks import preload
from labtrials.system.interpreter import python_command
from labtrials.transfer.settings import Place
from labtrials.worker import output

# Libraries read these as they are imported, so a change needs a new template.
_IMPORT_TIME_VARIABLES = ("KERAS_", "TF_", "JAX_", "XLA_", "CUDA_", "TORCH_", "OMP_", "MKL_", "OPENBLAS_", "PYTHON")


def serve(requests: int, lifeline: int) -> NoReturn:
    _die_when_closed(lifeline)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    connection = socket.socket(fileno=requests)
    while True:
        received, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
        if not received:
            os._exit(0)
        place, plan = pipes.read_message(requests)
        place.enter()
        _import_with_children_reaped(plan)
        gc.freeze()
        if descriptors and not os.fork():
            processes.close(connection.detach(), lifeline)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            commands, events, *parcel = descriptors
            plan = dataclasses.replace(plan, parcel=f"/proc/self/fd/{parcel[0]}") if parcel else plan
            place.enter()
            guardian.keep(plan, None, commands, events)
        processes.close(*descriptors)


def _import_with_children_reaped(plan: JobConfig) -> None:
    # An import may run a command, whose exit status would be lost while SIGCHLD is ignored.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if plan.shell:
        output.start_shell()
    preload(("threadpoolctl", *plan.preload))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for child in processes.children(os.getpid()):
        processes.reap(child)


def _die_when_closed(lifeline: int) -> None:
    """The system sends SIGIO when the kernel's end closes, which ends us even in the middle of an import."""
    import fcntl

    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if pipes.wait_for([lifeline], 0):
        os._exit(0)


def _import_time_environment(place: Place) -> dict[str, str]:
    return {name: value for name, value in place.environ.items() if name.startswith(_IMPORT_TIME_VARIABLES)}


def _version_of(name: str) -> tuple[Any, float] | None:
    """Changes when the module is reloaded, which gives it a new spec, or when its file is rewritten."""
    try:
        spec = vars(sys.modules[name])["__spec__"]
        return spec, os.stat(spec.origin).st_mtime
    except (AttributeError, KeyError, OSError, TypeError):
        return None


class Template:
    """The kernel's hold on its template."""

    def __init__(self, place: Place) -> None:
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        with ours, theirs:
            self._process = subprocess.Popen(
                python_command(__name__, "serve", theirs.fileno(), lifeline),
                pass_fds=(theirs.fileno(), lifeline),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._requests = ours.detach()
        os.close(lifeline)
        processes.keep_from_forks(self._requests, self._lifeline)
        self.owner = os.getpid()
        self._environment = _import_time_environment(place)
        self._versions: dict[str, tuple[Any, float]] = {}

    def usable(self, place: Place) -> bool:
        if self._process.poll() is not None or self._environment != _import_time_environment(place):
            return False
        pairs = ((then, _version_of(name)) for name, then in self._versions.items())
        return all(now is not None and now[0] is then[0] and now[1] == then[1] for then, now in pairs)

    def request(self, place: Place, plan: JobConfig, descriptors: Sequence[int]) -> None:
        """With no descriptors, it only imports."""
        self._versions |= {name: version for name in plan.preload if (version := _version_of(name))}
        connection = socket.socket(fileno=self._requests)
        try:
            socket.send_fds(connection, [b"!"], descriptors)
            connection.sendall(pipes.frame((place, plan)))
        finally:
            connection.detach()

    def close(self) -> None:
        if self.owner == os.getpid():
            processes.close(self._requests, self._lifeline)
            self._process.kill()
            self._process.wait()


_kept: Template | None = None


def request(plan: JobConfig, descriptors: Sequence[int] = ()) -> None:
    global _kept
    place = Place.here()
    place.environ.update(plan.environment)
    with GATE:
        if _kept is None or _kept.owner != os.getpid() or not _kept.usable(place):
            close()
            _kept = Template(place)
        _kept.request(place, plan, descriptors)


def is_running() -> bool:
    return _kept is not None


@atexit.register
def close() -> None:
    global _kept
    kept, _kept = _kept, None
    if kept:
        with contextlib.suppress(OSError):
            kept.close()
