"""The files through which other processes see how a sweep is getting on, and steer it.

They need no port and no server, and they work wherever the store does, so from a cluster's login node too.
"""

import contextlib
import json
import os
import shutil
import time
import uuid
from pathlib import Path

from labtrials.storage.codec import Json
from labtrials.system.files import is_ours, write_atomically


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self._status, self._commands = folder / "status.json", folder / "commands"
        self.log = folder / "detached.log"
        """What a detached sweep's own process prints."""

    def clear(self) -> None:
        """For a new writer, which must not follow a command that was meant for the last."""
        with contextlib.suppress(OSError):
            self._status.unlink(missing_ok=True)
        shutil.rmtree(self._commands, ignore_errors=True)

    def publish(self, status: Json) -> None:
        """A failure costs only its watchers some news, and the store's own writes report the cause."""
        with contextlib.suppress(OSError):
            self._commands.mkdir(0o700, exist_ok=True)
            write_atomically(self._status, lambda path: path.write_text(json.dumps(status)))

    def status(self) -> Json | None:
        try:
            status: Json = json.loads(self._status.read_text())
        except (OSError, ValueError):
            return None
        return status

    @property
    def takes_our_commands(self) -> bool:
        return is_ours(self._commands)

    def post(self, command: Json) -> None:
        name = f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}.json"
        write_atomically(self._commands / name, lambda path: path.write_text(json.dumps(command)))

    def take_commands(self) -> list[Json]:
        """The owner of each file is checked too, since some file systems ignore a folder's permissions."""
        commands = []
        with contextlib.suppress(OSError):
            for path in (self._commands / name for name in sorted(os.listdir(self._commands)) if name[0] != "."):
                with contextlib.suppress(ValueError):
                    commands += [json.loads(path.read_text())] if is_ours(path) else []
                path.unlink()
        return commands
