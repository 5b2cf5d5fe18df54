"""The process in which `gp` fits its models, with one BLAS thread.

At these sizes more threads cost more than they save, and take cores from the trials. In the kernel they can be limited
only for the user's code too, and a fork in the middle of a threaded call can deadlock.
"""

import importlib
import operator
import os
import subprocess
import sys
import threading
import traceback
from typing import Any, NoReturn

from labtrials.core.errors import TrialError
from labtrials.integrations.openmp import OpenMp
from labtrials.system import pipes, processes
from labtrials.system.interpreter import start_python

_SUSPECT_SILENCE = 1.0
# Else glibc maps and unmaps each temporary array.
_KEEP_FREED_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(32 << 20))


def serve() -> NoReturn:
    answers = os.dup(1)
    os.dup2(2, 1)
    importlib.import_module(f"{__package__}.ranking")  # By name, since the kernel needs no SciPy.
    try:
        while True:
            function, *arguments = pipes.read_message(0)
            try:
                answer = operator.attrgetter(function)(sys.modules[__package__])(*arguments)
            except Exception:
                answer = TrialError(
                    f"The search failed. Another one, such as 'tpe', may not.\n{traceback.format_exc()}"
                )
            pipes.write_all(answers, pipes.frame(answer))
    finally:
        os._exit(0)  # The kernel has gone.


class ModelProcess:
    """All of a kernel's sweeps share it. It ends when the last of them leaves."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users: set[object] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._requests = self._answers = -1

    def join(self, user: object) -> None:
        with self._lock:
            self._users.add(user)
            if self._process is None:
                self._start()

    def leave(self, user: object) -> None:
        with self._lock:
            self._users.discard(user)
            if not self._users:
                self._end()

    def _start(self) -> None:
        (far_requests, self._requests), (self._answers, far_answers) = pipes.pipe(), pipes.pipe()
        processes.keep_from_forks(far_requests, self._requests, self._answers, far_answers)
        try:
            environment = dict.fromkeys(OpenMp.thread_variables, "1") | _KEEP_FREED_MEMORY
            self._process = start_python(
                __name__, "serve", environment=environment, stdin=far_requests, stdout=far_answers
            )
        finally:
            processes.close(far_requests, far_answers)
        pipes.unblock(self._requests, self._answers)

    def _end(self) -> None:
        process, self._process = self._process, None
        processes.close(*(each for each in (self._requests, self._answers) if each >= 0))
        self._requests = self._answers = -1
        if process:
            process.kill()
            process.wait()

    def call(self, user: object, *arguments: Any) -> Any:
        """A function of this package, by name, and its arguments. If the process has died, a new one is asked."""
        with self._lock:
            for _ in range(2):
                self.join(user)
                if isinstance(answer := self._exchange(arguments), TrialError):
                    raise answer
                if answer is not None:
                    return answer
                self._end()
        raise TrialError("The process that fits the search's model keeps dying. Try search='tpe', which needs none.")

    def _exchange(self, arguments: tuple[Any, ...]) -> Any:
        assert self._process
        writer, reader = pipes.FrameWriter(self._requests), pipes.FrameReader()
        writer.add(arguments)
        while True:
            writer.flush()
            if not pipes.wait_for([self._answers], _SUSPECT_SILENCE, writer.waiting):
                processes.resume([self._process.pid])
            if (data := pipes.read_available(self._answers)) is None:
                return None
            for answer in reader.feed(data):
                return answer


_shared: dict[int, ModelProcess] = {}


def shared() -> ModelProcess:
    """By process, since a trial can run sweeps of its own."""
    return _shared.setdefault(os.getpid(), ModelProcess())
