"""Where unnamed sweeps keep their files. A long one is stored there too, and a few of those outlast their kernels."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import time
import uuid
from pathlib import Path

from labtrials.storage.folders import Folders
from labtrials.storage.store import DATABASE, Store
from labtrials.system.files import has_ended, is_ours, owner_name

STORED_AFTER = 60.0  # seconds
MOST_KEPT, KEPT_FOR = 5, 7 * 24 * 3600.0
_PREFIX = "labtrials-unnamed-"
_ORIGIN = "notebook"


def _scratches() -> list[Path]:
    """Those of all this user's processes. Anyone can make a folder of such a name."""
    return [folder for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*") if is_ours(folder)]


def _has_lost_its_process(scratch: Path) -> bool:
    return has_ended(scratch.name.removeprefix(_PREFIX))


def _kept() -> list[Path]:
    """The folders of the stored sweeps that are to stay, the one that ran last first."""
    written = {}
    for database in (path for scratch in _scratches() for path in scratch.glob(f"*/{DATABASE}")):
        with contextlib.suppress(OSError):  # Another kernel has just removed it.
            written[database.parent] = database.stat().st_mtime
    recent = [folder for folder in written if time.time() - written[folder] < KEPT_FOR]
    return sorted(recent, key=lambda folder: -written[folder])[:MOST_KEPT]


def _clear(scratch: Path, kept: list[Path]) -> None:
    if not any(folder.parent == scratch for folder in kept):
        shutil.rmtree(scratch, ignore_errors=True)
    for folder in scratch.glob("*"):
        if folder not in kept:
            shutil.rmtree(folder, ignore_errors=True)


def _clear_those_of_the_dead() -> None:
    kept = _kept()
    for scratch in filter(_has_lost_its_process, _scratches()):
        _clear(scratch, kept)


@functools.cache
def _scratch(pid: int) -> Path:
    _clear_those_of_the_dead()
    folder = Path(tempfile.gettempdir(), f"{_PREFIX}{owner_name()}-{uuid.uuid4().hex}")
    atexit.register(lambda: clear_own() if os.getpid() == pid else None)
    return folder


def clear_own() -> None:
    """For the end of this process."""
    _clear(_scratch(os.getpid()), _kept())
    _clear_those_of_the_dead()


def _private_scratch() -> Path:
    """This process's folder, which only its user can read. It is made again if a cleaner has removed it."""
    folder = _scratch(os.getpid())
    folder.mkdir(0o700, exist_ok=True)
    return folder


def temporary_folders() -> Folders:
    """They are laid out as a stored sweep's, so that nothing has to move if the sweep turns out to be long."""
    return Store(_private_scratch(), uuid.uuid4().hex[:12]).folders(1)


def journal_path() -> Path:
    return _private_scratch() / "journal"


def this_notebook() -> bytes:
    """Jupyter tells a kernel its notebook. Elsewhere the working directory has to stand for it."""
    return os.fsencode(os.environ.get("JPY_SESSION_NAME") or os.getcwd())


def new_store(folders: Folders, notebook: bytes) -> Store:
    """A claimed store for the unnamed sweep that has these folders."""
    store = Store(_private_scratch(), folders.root.parent.name)
    store.claim()
    (store.folder / _ORIGIN).write_bytes(notebook)
    return store


def latest_store() -> Store | None:
    """Of the sweeps that this notebook has left in earlier kernels."""
    for folder in _kept():
        with contextlib.suppress(OSError):
            if _has_lost_its_process(folder.parent) and (folder / _ORIGIN).read_bytes() == this_notebook():
                return Store(folder.parent, folder.name)
    return None
