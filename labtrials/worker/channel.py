"""A worker's pipes to and from its supervisor."""

import contextlib
import math
import os
import pickle
import sys
import threading
import time
import typing
from typing import Any

from labtrials.core.messages import (
    Answer,
    Ask,
    AskRule,
    Display,
    NewRule,
    Question,
    Report,
    Response,
    Spoiled,
    Suspects,
)
from labtrials.system import libc, pipes

# A report travels as its number here and its fields, since pickling its class would double the cost of `lt.log`.
_REPORTS: tuple[Any, ...] = typing.get_args(Report)
_NUMBERS = {kind: number for number, kind in enumerate(_REPORTS)}
_PATIENCE = 2.0
_ANSWERS: dict[type, Any] = {Ask: Answer, Suspects: Spoiled, AskRule: NewRule}


def decode(message: tuple[Any, ...]) -> Report:
    report: Report = _REPORTS[message[0]]._make(message[1:])
    return report


def out_of_the_way(descriptor: int) -> int:
    """If the trial closes all descriptors, a low number would soon be one of its own files."""
    if sys.platform == "win32":
        return descriptor
    import fcntl

    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, min(900, os.sysconf("SC_OPEN_MAX") // 2))
    except OSError:  # All the high ones are taken.
        return descriptor
    os.close(descriptor)
    return moved


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):  # The trial may have closed or replaced it.
            stream.flush()  # type: ignore[union-attr]
    libc.flush_streams()


def wait_until_read(descriptor: int) -> None:
    if sys.platform == "win32":
        return
    import fcntl
    import termios

    deadline = time.monotonic() + 0.1
    with contextlib.suppress(OSError):
        while any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.0002)


class Channel:
    """`path` opens the pipe for reports again."""

    def __init__(self, reports: int, path: str, commands: int) -> None:
        self._reports, self._path = out_of_the_way(reports), path
        self.commands = out_of_the_way(commands)
        self._reader, self._asking = pipes.FrameReader(), threading.Lock()

    def send(self, report: Report) -> None:
        body = pickle.dumps((_NUMBERS[type(report)], *report), pickle.HIGHEST_PROTOCOL)
        try:
            pipes.write_chunked(self._reports, body)
        except BrokenPipeError:
            os._exit(1)
        except OSError:
            self._reports = out_of_the_way(os.open(self._path, os.O_WRONLY))
            pipes.write_chunked(self._reports, body)

    def ask(self, question: Question) -> Response | None:
        """None if the kernel has gone, or is too busy to give a rule that the trial can do without."""
        wanted = _ANSWERS[type(question)]
        patience = _PATIENCE if isinstance(question, AskRule) and not question.must_be_answered else math.inf
        with self._asking:
            self.send(question)
            deadline = time.monotonic() + patience
            while (left := deadline - time.monotonic()) > 0:
                if not pipes.wait_for([self.commands], min(left, _PATIENCE)):
                    continue
                if (data := pipes.read_available(self.commands)) is None:
                    break
                # A rule that came too late for its own question may be among them.
                if answers := [each for each in self._reader.feed(data) if isinstance(each, wanted)]:
                    answer: Response = answers[-1]
                    return answer
        return None

    def display(self, display: Display) -> None:
        # Text and displays take different pipes. Letting each run dry keeps them in order.
        flush_output()
        wait_until_read(1)
        wait_until_read(2)
        self.send(display)
        wait_until_read(self._reports)
