"""Starting a fresh Python that finds the same modules as this one."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

if sys.platform == "win32":
    from labtrials.system import windows

TRIAL_ADDRESS = "LABTRIALS_TRIAL"
"""The environment variable by which a process finds the trial that has started it."""


def python_command(module: str, function: str, *arguments: object) -> list[str]:
    # With -c, `__main__` stays empty for the notebook's variables, and a script is never run a second time.
    code = f"import sys; sys.path[:] = sys.argv[1:]; __import__({module!r}, fromlist='_').{function}(*{arguments!r})"
    return [sys.executable, "-c", code, *map(str, sys.path)]


def start_python(
    module: str,
    function: str,
    *arguments: object,
    passed: Sequence[int] = (),
    environment: Mapping[str, str] | None = None,
    detached: bool = True,
    flags: int = 0,
    **streams: Any,
) -> "subprocess.Popen[bytes]":
    """`passed` descriptors follow the arguments, for `take_over`. A detached process gets no interrupt of ours.

    `flags` are Windows' own, for creating a process.
    """
    variables = {**os.environ, **(environment or {})}
    variables.pop(TRIAL_ADDRESS, None)  # The processes of a sweep inside a trial are not that trial's scripts.
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | streams
    if sys.platform == "win32":
        handles, start = windows.hand_over(list(passed))
        command = python_command(module, function, *arguments, *handles)
        # A venv's python.exe is only a launcher, and its process is not the one to measure.
        if (base := getattr(sys, "_base_executable", sys.executable)) != sys.executable:
            command[0], variables["__PYVENV_LAUNCHER__"] = base, sys.executable
        flags |= subprocess.CREATE_NO_WINDOW if detached else 0
        return subprocess.Popen(command, env=variables, startupinfo=start, creationflags=flags, **streams)
    command = python_command(module, function, *arguments, *passed)
    return subprocess.Popen(command, env=variables, pass_fds=passed, start_new_session=detached, **streams)


def start_apart(module: str, function: str, *arguments: object, log: Path) -> IO[bytes]:
    """Starts a process that is no descendant of this one, so that nothing which clears up after us can find it.

    Returns the reading end of its standard output. Its errors go to the `log`.
    """
    with log.open("wb") as errors:
        launcher = start_python(__name__, "_launch", module, function, arguments, stdout=subprocess.PIPE, stderr=errors)
    launcher.wait()
    assert launcher.stdout
    return launcher.stdout


def _launch(module: str, function: str, arguments: tuple[object, ...]) -> None:
    if sys.platform == "win32":
        with contextlib.suppress(OSError):  # Jupyter may be in a job that lets no process leave.
            start_python(module, function, *arguments, flags=subprocess.CREATE_BREAKAWAY_FROM_JOB, stdout=1, stderr=2)
            os._exit(0)
    start_python(module, function, *arguments, stdout=1, stderr=2)
    os._exit(0)


def take_over(passed: int) -> int:
    if sys.platform == "win32":
        return windows.take_over(passed)
    os.set_inheritable(passed, False)
    return passed
