"""A script that has reported numbers and then fails must not leave its trial a score."""

import contextlib
import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from labtrials.core.errors import TrialError
from labtrials.system.modules import is_library_file
from labtrials.system.patching import wrap_method
from labtrials.system.pipelines import with_the_programs_status

_DEALS_WITH_FAILURE = {"returncode", "CalledProcessError", "TimeoutExpired", "terminate", "kill"}


class _Ending(NamedTuple):
    command: Any
    status: int
    returned: int
    """`os.system` gives the status in a code of its own, as 256 for 1."""


def _is_dealt_with() -> bool:
    """Whether the user's code that waits for the process looks at how it has ended."""
    frame = sys._getframe()
    while frame.f_back and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return not _DEALS_WITH_FAILURE.isdisjoint(frame.f_code.co_names)


class Statuses:
    """`heard` counts the numbers that have come from child processes or from the output."""

    def __init__(self, heard: Callable[[], int], undo: contextlib.ExitStack) -> None:
        self._heard = heard
        self._heard_before: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._latest: _Ending | None = None
        self._failed: _Ending | None = None
        wrap_method(undo, subprocess.Popen, "__init__", self._start)
        wrap_method(undo, subprocess.Popen, "wait", self._wait)
        wrap_method(undo, os, "system", self._system)

    def _start(self, original: Any, process: Any, /, *args: Any, **kwargs: Any) -> None:
        self._heard_before[process] = self._heard()
        if kwargs.get("shell") and args and isinstance(args[0], str):
            shell = os.fspath(kwargs.get("executable") or "sh")
            original(process, with_the_programs_status(args[0], shell), *args[1:], **kwargs)
            process.args = args[0]
        else:
            original(process, *args, **kwargs)

    def _wait(self, original: Any, process: Any, /, *args: Any, **kwargs: Any) -> int:
        status: int = original(process, *args, **kwargs)
        if process in self._heard_before:
            self._ended(_Ending(process.args, status, status), self._heard_before.pop(process))
        return status

    def _system(self, original: Any, command: str) -> int:
        before, returned = self._heard(), int(original(with_the_programs_status(os.fsdecode(command), "sh")))
        is_coded = os.name == "posix" and returned > 0
        self._ended(_Ending(command, os.waitstatus_to_exitcode(returned) if is_coded else returned, returned), before)
        return returned

    def _ended(self, ending: _Ending, heard_before: int) -> None:
        if self._heard() > heard_before:
            self._latest = ending
            if ending.status and not _is_dealt_with():
                self._failed = self._failed or ending

    def checked(self, value: Any) -> Any:
        """What the trial has returned. A script's exit status, which `os.system` gives, is no score."""
        is_a_status = self._latest is not None and type(value) is int and value == self._latest.returned
        if failed := self._failed or (self._latest if is_a_status and value else None):
            raise TrialError(
                f"The command {failed.command!r:.300} ended with status {failed.status}, so its numbers do not count. "
                "The trial's output may say why. If it is meant to fail at times, read subprocess.run's returncode."
            )
        return None if is_a_status else value
