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
from typing import Any, NoReturn

from labtrials.core.errors import TrialError
from labtrials.integrations.openmp import OpenMp
from labtrials.system import pipes, processes
from labtrials.system.interpreter import start_python

_SUSPECT_SILENCE = 1.0  # seconds
_ATTEMPTS = 2
_READY = b"!"
"""It comes before the first answer, once the imports are done."""
# Without these, glibc maps and unmaps each temporary array.
_KEEP_FREED_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(32 << 20))


class ModelError(TrialError):
    """The model process gave no answer. The message is the cause, as a phrase to put in a sentence."""


def describe(error: Exception) -> str:
    """Returns the error's type and the start of its message, on one line."""
    message = " ".join(str(error).split())[:200].rstrip(".")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def serve(lifeline: int) -> NoReturn:
    """Answers the calls that come on standard input, until the kernel's end closes the `lifeline`."""
    answers = os.dup(1)
    os.dup2(2, 1)  # Whatever a library prints must not get among the answers.
    importlib.import_module(f"{__package__}.ranking")  # The kernel imports this file too, and needs no SciPy.
    try:
        pipes.write_all(answers, _READY)
        while True:
            function, *arguments = pipes.read_message(0)
            try:
                answer = operator.attrgetter(function)(sys.modules[__package__])(*arguments)
            except Exception as error:
                answer = ModelError(describe(error))
            pipes.write_all(answers, pipes.frame(answer))
    finally:
        os._exit(0)  # The kernel has gone.


class ModelProcess:
    """All of a kernel's sweeps share it. It ends when the last of them leaves."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users: set[object] = set()
        self._process: subprocess.Popen[bytes] | None = None
        self._requests = self._answers = self._lifeline = -1
        self._has_spoken = False

    @property
    def is_starting(self) -> bool:
        """A call would have to wait for its imports."""
        with self._lock:
            return self._process is not None and not self._has_spoken and not pipes.wait_for([self._answers], 0)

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
        self._has_spoken = False
        far_requests, self._requests = pipes.pipe()
        self._answers, far_answers = pipes.pipe()
        far_lifeline, self._lifeline = pipes.pipe()
        far_ends = (far_requests, far_answers, far_lifeline)
        processes.keep_from_forks(*far_ends, self._requests, self._answers, self._lifeline)
        try:
            environment = dict.fromkeys(OpenMp.thread_variables, "1") | _KEEP_FREED_MEMORY
            self._process = start_python(
                __name__,
                "serve",
                passed=[far_lifeline],
                environment=environment,
                stdin=far_requests,
                stdout=far_answers,
            )
            # It looks at its requests only between imports and fits, which can take seconds on a busy machine.
            processes.end_when_closed(far_lifeline, self._process.pid)
        finally:
            processes.close(*far_ends)
        pipes.unblock(self._requests, self._answers)

    def _end(self) -> None:
        process, self._process = self._process, None
        ends = (self._requests, self._answers, self._lifeline)
        processes.close(*(descriptor for descriptor in ends if descriptor >= 0))
        self._requests = self._answers = self._lifeline = -1
        if process:
            process.kill()
            process.wait()

    def call(self, user: object, *arguments: Any) -> Any:
        """Calls a function of this package, such as "ranking.rank", with the arguments that follow its name.

        A process that has died is replaced once. Raises ModelError if that does not help, or if the function raises.
        """
        with self._lock:
            for _ in range(_ATTEMPTS):
                try:
                    self.join(user)
                    answer = self._exchange(arguments)
                except OSError as error:
                    self._end()
                    raise ModelError(describe(error)) from error
                if isinstance(answer, ModelError):
                    raise answer
                if answer is not None:
                    return answer
                self._end()
        raise ModelError("the process that fits the model keeps dying")

    def _exchange(self, arguments: tuple[Any, ...]) -> Any:
        """Returns the answer, or None if the process has died."""
        assert self._process
        writer, reader = pipes.FrameWriter(self._requests), pipes.FrameReader()
        writer.add(arguments)
        while True:
            writer.flush()
            if not pipes.wait_for([self._answers], _SUSPECT_SILENCE, writer.waiting):
                processes.resume([self._process.pid])  # A signal may have suspended it.
            data = pipes.read_available(self._answers)
            if data is None:
                return None
            if data and not self._has_spoken:
                self._has_spoken, data = True, data.removeprefix(_READY)
            for answer in reader.feed(data):
                return answer


_shared: dict[int, ModelProcess] = {}


def shared() -> ModelProcess:
    """Each process has its own, since a trial can run sweeps of its own."""
    return _shared.setdefault(os.getpid(), ModelProcess())
