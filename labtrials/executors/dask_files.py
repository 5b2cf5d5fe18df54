"""A run's folders on a cluster that shares no disk: the worker's side, and the kernel's.

They go to the worker when a run is resumed. They come back at its end, and from time to time before that, so that a
lost worker costs only what came after the last time.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import psutil

from labtrials.core.messages import RunSpec

CHUNK = 16_000_000
KINDS = ("files", "checkpoints", "artifacts")
_TO_RESUME_FROM = ("files", "checkpoints")

Listing = dict[str, tuple[int, int]]
"""The size and the date of each file, by a name that starts with its kind."""


def _listing(folder: Path, kind: str) -> Listing:
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):  # The run has just removed it.
                status = path.stat()
                if path.is_file() and not (kind == "checkpoints" and ".partial" in path.relative_to(folder).parts[0]):
                    found[f"{kind}/{path.relative_to(folder).as_posix()}"] = status.st_size, status.st_mtime_ns
    return found


def _open_files(pid: int | None) -> set[str]:
    with contextlib.suppress(psutil.Error):
        return {file.path for file in psutil.Process(pid).open_files()} if pid else set()
    return set()


class WorkersFiles:
    """`folder` is the run's own, and has a folder for each kind."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._copies = folder, folder / "copies"
        self.pid: int | None = None
        self._sent: Listing = {}

    def _list(self, kinds: Collection[str]) -> Listing:
        return {name: state for kind in kinds for name, state in _listing(self.folder / kind, kind).items()}

    def append(self, name: str, data: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.folder / name).open("ab") as file:
            file.write(data)

    def begin(self) -> None:
        self._sent = self._list(_TO_RESUME_FROM)

    def so_far(self) -> dict[str, bool] | None:
        """Its files, and whether each is to be fetched. None if there is no news, or the run is saving just now.

        The new ones are copied first, since the run goes on while they travel. One that is open may be half written.
        """
        shutil.rmtree(self._copies, ignore_errors=True)
        listing, in_use = self._list(_TO_RESUME_FROM), _open_files(self.pid)
        is_open = {name: os.path.realpath(self.folder / name) in in_use for name in listing}
        changed = {
            name: state for name, state in listing.items() if self._sent.get(name) != state and not is_open[name]
        }
        if not changed:
            return None
        try:
            for name in changed:
                (self._copies / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / name, self._copies / name)
        except OSError:
            return None
        if not changed.items() <= self._list(_TO_RESUME_FROM).items():
            return None
        self._sent |= changed
        return {name: name in changed for name in listing}

    def at_the_end(self) -> dict[str, bool] | None:
        shutil.rmtree(self._copies, ignore_errors=True)
        self._copies, listing = self.folder, self._list(KINDS)
        return (
            {name: self._sent.get(name) != state for name, state in listing.items()} if listing or self._sent else None
        )

    def read(self, name: str, start: int) -> bytes:
        with (self._copies / name).open("rb") as file:
            file.seek(start)
            return file.read(CHUNK)


class KernelsFiles:
    """`call` reaches a method of the run's `WorkersFiles`, and raises once the worker has been given up."""

    def __init__(self, spec: RunSpec, call: Callable[..., Any]) -> None:
        self._folders, self._call = {kind: Path(getattr(spec, kind)) for kind in KINDS}, call

    def _here(self) -> Iterator[str]:
        return (name for kind in _TO_RESUME_FROM for name in _listing(self._folders[kind], kind))

    def _path(self, name: str) -> Path:
        kind, *parts = PurePosixPath(name).parts
        if ".." in parts:
            raise OSError("it lies outside the trial's folder")
        return self._folders[kind].joinpath(*parts)

    def send(self) -> None:
        for name in self._here():
            with self._path(name).open("rb") as file:
                self._call("append", name, file.read(CHUNK))
                while data := file.read(CHUNK):
                    self._call("append", name, data)

    def _fetch(self, name: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            while file.write(self._call("read", name, file.tell())) == CHUNK:
                pass

    def mirror(self, files: dict[str, bool], is_wanted: Callable[[], bool]) -> dict[str, OSError]:
        """Nothing is replaced until all has arrived, so a checkpoint stays whole. Returns what could not be written."""
        checkpoints = self._folders["checkpoints"]
        incoming, arrived, failures = checkpoints.with_name(f".{checkpoints.name}-{id(self)}"), {}, {}
        try:
            for index, name in enumerate(name for name, is_new in files.items() if is_new):
                try:
                    self._fetch(name, incoming / str(index))
                    arrived[name] = incoming / str(index)
                except ConnectionError:
                    raise
                except OSError as error:
                    failures[name] = error
            for name, path in arrived.items() if is_wanted() else ():
                try:
                    self._path(name).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(path, self._path(name))
                except OSError as error:
                    failures[name] = error
            for name in [name for name in self._here() if name not in files] if is_wanted() and not failures else ():
                with contextlib.suppress(OSError):
                    self._path(name).unlink()
        finally:
            shutil.rmtree(incoming, ignore_errors=True)
        return failures
