"""Where a revision's files are."""

import atexit
import functools
import os
import shutil
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Folders:
    root: Path

    def files(self, number: int) -> Path:
        return self.root / "files" / str(number)

    def artifacts(self, number: int) -> Path:
        return self.root / "artifacts" / str(number)

    def set_aside_from(self, number: int) -> None:
        """A kernel that died with results unstored has left files that new trials would take for their own."""
        for path in (*self.root.glob("files/*"), *self.root.glob("artifacts/*")):
            if path.name.isdecimal() and int(path.name) >= number:
                path.rename(path.with_name(f"{path.name}-unstored-{uuid.uuid4().hex[:8]}"))

    def with_artifacts(self) -> set[int]:
        """The numbers of those trials."""
        return {int(path.name) for path in (self.root / "artifacts").glob("*") if path.name.isdecimal()}


@functools.cache
def _scratch(pid: int) -> Path:
    """Where this process's unnamed sweeps keep files. It is made only if a trial has one to keep."""
    folder = Path(tempfile.gettempdir(), f"labtrials-unnamed-{uuid.uuid4().hex}")
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == pid else None)
    return folder


def temporary_folders() -> Folders:
    return Folders(_scratch(os.getpid()) / uuid.uuid4().hex[:12])
