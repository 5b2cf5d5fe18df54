"""Where a revision's files are."""

import atexit
import functools
import os
import re
import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

from labtrials.system.files import owner_name, remove_those_of_the_dead

_PREFIX = "labtrials-unnamed-"


def _name(number: int, repeat: int) -> str:
    return f"{number}.{repeat}" if repeat else str(number)


def _number(path: Path) -> int:
    """Of the trial whose folder it is; -1 for any other."""
    return int(found[1]) if (found := re.fullmatch(r"(\d+)(\.\d+)?", path.name)) else -1


@dataclass(frozen=True)
class Folders:
    root: Path

    def files(self, number: int, repeat: int = 0) -> Path:
        return self.root / "files" / _name(number, repeat)

    def artifacts(self, number: int, repeat: int = 0) -> Path:
        return self.root / "artifacts" / _name(number, repeat)

    @property
    def callback_log(self) -> Path:
        return self.root / "heard-by-callback"

    def set_aside_from(self, number: int) -> None:
        """A kernel that died with results unstored has left files that new trials would take for their own."""
        for path in (*self.root.glob("files/*"), *self.root.glob("artifacts/*")):
            if _number(path) >= number:
                path.rename(path.with_name(f"{path.name}-unstored-{uuid.uuid4().hex[:8]}"))

    def with_artifacts(self) -> set[int]:
        """The numbers of those trials."""
        return set(map(_number, (self.root / "artifacts").glob("*"))) - {-1}


@functools.cache
def _scratch(pid: int) -> Path:
    """Where this process's unnamed sweeps keep files. Only its user can read them."""
    remove_those_of_the_dead(tempfile.gettempdir(), _PREFIX)
    folder = Path(tempfile.gettempdir(), f"{_PREFIX}{owner_name()}-{uuid.uuid4().hex}")
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == pid else None)
    return folder


def _private_scratch() -> Path:
    """It is made again if a cleaner of old files has removed it."""
    (folder := _scratch(os.getpid())).mkdir(0o700, exist_ok=True)
    return folder


def temporary_folders() -> Folders:
    return Folders(_private_scratch() / uuid.uuid4().hex[:12])


def journal_path() -> Path:
    return _private_scratch() / "journal"
