"""The files that a resumed run finds in its folder. If it reads one, it goes on from a checkpoint of its own."""

import contextlib
import os
from pathlib import Path
from typing import Any

from labtrials.core.messages import RunSpec


class LeftBehind:
    def __init__(self, spec: RunSpec) -> None:
        found = Path(spec.files).rglob("*") if spec.resumed else ()
        self._paths = {os.path.realpath(path) for path in found if path.is_file()}
        self._names = set(map(os.path.basename, self._paths))
        self.has_files, self.was_read = bool(self._paths), False

    def note_read(self, file: Any) -> None:
        with contextlib.suppress(TypeError, ValueError):  # It is a descriptor or a buffer.
            path = os.fsdecode(file)
            self.was_read |= os.path.basename(path) in self._names and os.path.realpath(path) in self._paths
