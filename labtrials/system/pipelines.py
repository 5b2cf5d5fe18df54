"""A shell gives `train | tee log` and `train; echo done` the last command's status, which hides a failed training."""

import os
import re
import shlex
import shutil

_COMMANDS_START = r"(?:^|[;&(])\s*(?:(?:\w+=\S*|do|then|env|time|nohup|\w+ run)\s+)*"
_PROGRAM = r"""["']?(?:\S*/)?(?:python[\d.]*|\w+run|accelerate|Rscript|julia|bash|sh|[\w-]+\.(?:py|sh))\b"""
"""Interpreters, scripts, and launchers such as mpirun."""
_RUNS_A_PROGRAM = re.compile(_COMMANDS_START + _PROGRAM)
_PIPES_A_PROGRAM = re.compile(rf"\|&? *tee\b|{_COMMANDS_START}{_PROGRAM}[^|]*\|(?!\|)", re.MULTILINE)
"""Other pipelines keep their status: `grep error log | wc -l` has not failed when there are no errors."""
_STOPS_READING = re.compile(r"\|&? *(?:head\b|grep\b[^|]* -\w*[qm])")
"""These break the pipe on purpose, so that a sound program before them fails."""
_UP_TO_A_SEMICOLON = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^;'"\\])+""")
_DEALS_WITH_STATUSES = re.compile(r"\$\?|\n|\bset -\w*e|(?<![\w-])(?:if|while|until)\s")
"""These lines act on a failure themselves. Several lines may hold a here-document, which is no shell code."""
_SHELLS_WITH_PIPEFAIL = ("bash", "zsh")


def _remembering_a_failure(command: str) -> str:
    """The commands after a program that has failed still run, since they may show its log or clear up."""

    def marked(part: re.Match[str]) -> str:
        is_followed = command[part.end() :].strip("; ")
        return f"{part[0]} || _failed=$?" if is_followed and _RUNS_A_PROGRAM.search(part[0]) else part[0]

    new = command if _DEALS_WITH_STATUSES.search(command) else _UP_TO_A_SEMICOLON.sub(marked, command)
    return command if new == command else f"{new}\nexit ${{_failed:-$?}}"


def with_the_programs_status(command: str, shell: str) -> str:
    """The command for `shell`, changed so that it fails if a program in it does."""
    if os.name != "posix" or _STOPS_READING.search(command):
        return command
    new = _remembering_a_failure(command)
    if _PIPES_A_PROGRAM.search(command):
        new = "(set -o pipefail) 2>/dev/null && set -o pipefail; " + new
    if new == command:
        return command
    if os.path.basename(shell) not in _SHELLS_WITH_PIPEFAIL and (bash := shutil.which("bash")):
        # Debian's sh has no pipefail, and a kernel in a container often has no other shell set.
        # With xpg_echo, bash's echo reads backslashes as sh's does.
        return "exec " + shlex.join([bash, "-O", "xpg_echo", "-c", new])
    return new
