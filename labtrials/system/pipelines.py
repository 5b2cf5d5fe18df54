"""A shell gives `train | tee log` the status of tee, which would hide that the training has failed."""

import os
import re
import shlex
import shutil

_COMMANDS_START = r"(?:^|[;&(])\s*(?:(?:\w+=\S*|env|time|nohup|\w+ run)\s+)*"
_PROGRAM = r"""["']?(?:\S*/)?(?:python[\d.]*|torchrun|accelerate|Rscript|julia|bash|sh|[\w-]+\.(?:py|sh))\b"""
_PIPES_A_PROGRAM = re.compile(rf"\|&? *tee\b|{_COMMANDS_START}{_PROGRAM}[^|]*\|(?!\|)", re.MULTILINE)
"""Other pipelines keep their status: `grep error log | wc -l` has not failed when there are no errors."""
_STOPS_READING = re.compile(r"\|&? *(?:head\b|grep\b[^|]* -\w*[qm])")
"""These break the pipe on purpose, so that a sound program before them fails."""
_SHELLS_WITH_PIPEFAIL = ("bash", "zsh")


def with_the_programs_status(command: str, shell: str) -> str:
    """The command for `shell`, changed so that it fails if a program whose output it pipes does."""
    if os.name != "posix" or not _PIPES_A_PROGRAM.search(command) or _STOPS_READING.search(command):
        return command
    if os.path.basename(shell) not in _SHELLS_WITH_PIPEFAIL and (bash := shutil.which("bash")):
        # Debian's sh lacks the option, and a kernel in a container often has no other shell set.
        # With xpg_echo, bash's echo reads backslashes as sh's does.
        return "exec " + shlex.join([bash, "-O", "xpg_echo", "-o", "pipefail", "-c", command])
    return "(set -o pipefail) 2>/dev/null && set -o pipefail; " + command
