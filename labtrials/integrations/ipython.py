"""IPython. In a notebook, a `%run` or a `!command` that fails only says so. In a trial, it fails the trial."""

import contextlib
import functools
import os
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from labtrials.core.errors import SetupError, TrialError
from labtrials.integrations.base import FitReporter, Integration
from labtrials.system.patching import wrap_method
from labtrials.system.pipelines import with_the_programs_status
from labtrials.system.shell import current_shell

_OUTPUT_SHOWN = 2000
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)
_DIMENSION = re.compile(r"\blt\.(?:uniform|loguniform|integer|choice)\([^()]*\)")


def _reads_the_exit_code() -> bool:
    """Code that looks at `_exit_code` deals with a failure itself."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") != "__main__":
        frame = frame.f_back
    return "_exit_code" in frame.f_code.co_names


def _check(command: str, status: int, output: str) -> None:
    if status and not _reads_the_exit_code():
        # What a pipe passes on can come after the traceback.
        last_line = [output.strip().rpartition("\n")[2], *_EXCEPTION.findall(output)][-1].strip()
        raise TrialError(
            f"The command `{command.strip():.300}` ended with status {status}. {last_line:.300}\n"
            "If it is meant to fail at times, end it with `|| true`, or read `_exit_code` after it."
            + (output and f"\n{output[-_OUTPUT_SHOWN:]}")
        )


def _system(reporter: FitReporter, original: Callable[[str], int], command: str) -> int:
    if undrawn := _DIMENSION.search(command):
        raise SetupError(
            f"A command cannot draw from {undrawn[0]}. Write `x = {undrawn[0]}` above it, and {{x}} in it."
        )
    if reporter.files:
        reporter.files.child_started()
    reporter.child_is_starting()
    output = ""

    def write(original_write: Any, text: str) -> Any:
        nonlocal output
        output = (output + text)[-_OUTPUT_SHOWN:]
        return original_write(text)

    # IPython keeps the shell that its first command found, whatever SHELL says later.
    shell = getattr(getattr(original, "__self__", None), "sh", "sh")
    with contextlib.ExitStack() as undo:
        wrap_method(undo, sys.stdout, "write", write)
        status = original(with_the_programs_status(command, shell))
    _check(command, status, output)
    return status


def _getoutput(original: Any, command: str) -> str:
    """For `lines = !command`. IPython's own does not tell the status."""
    shell = os.environ.get("SHELL") if os.name == "posix" else None
    ended = subprocess.run(
        command, shell=True, executable=shell, input=b"", stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = ended.stdout.decode(errors="replace")
    current_shell().user_ns["_exit_code"] = ended.returncode
    _check(command, ended.returncode, output)
    return output


def _run_file(original: Any, /, *args: Any, exit_ignore: bool = False, **kwargs: Any) -> None:
    try:
        original(*args, **kwargs | {"raise_exceptions": True})
    except SystemExit:
        if not exit_ignore:  # That is `%run -e`.
            raise


def _run_module(original: Any, shell: Any, name: str, namespace: dict[str, Any]) -> None:
    import runpy

    try:
        namespace.update(runpy.run_module(str(name), run_name="__main__", alter_sys=True))
    except SystemExit as ending:
        if ending.code:
            raise


class IPython(Integration):
    name = "IPython.core.interactiveshell"
    is_tracked_in_scripts = False

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        wrap_method(undo, module.InteractiveShell, "safe_execfile", _run_file)
        wrap_method(undo, module.InteractiveShell, "safe_run_module", _run_module)
        wrap_method(undo, module, "getoutput", _getoutput)
        for home in filter(None, (module, sys.modules.get("ipykernel.zmqshell"))):
            wrap_method(undo, home, "system", functools.partial(_system, reporter))
        if reporter.files and hasattr(module, "io_open"):  # A cell's `open` calls this.
            reporter.files.wrap_open(undo, module, "io_open")
        if shell := current_shell():  # Outside a kernel, it would hand commands to os.system.
            undo.callback(setattr, shell, "system", shell.system)
            shell.system = shell.system_piped
