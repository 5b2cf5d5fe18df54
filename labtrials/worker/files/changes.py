"""Finding the files that changed while a run went on, whoever wrote them: C code and child processes too."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Collection, Iterator

_MOST_ENTRIES, _MOST_OF_ONE_FOLDER, _LONGEST_LOOK = 1000, 300, 0.02
_MADE_FOR_SHARING = re.compile(
    r"\.(db|sqlite3?|log|lock|out|err|ipynb|pyc|wandb)$|-(wal|shm|journal)$|^events\.out\.tfevents|^\."
)
"""Databases and logs are safe to write together, and the notebook saves itself."""
_LOGS = (".log", ".out", ".err")
_FROM_TEMPFILE = re.compile(r"tmp[a-z0-9_]{8}(\.|$)")
_NOT_THE_TRIALS = ("__pycache__", "node_modules", "site-packages", "mlruns", "wandb")
_scandir = os.scandir  # As it is before a run wraps it.


def is_no_clash(path: str) -> bool:
    name = os.path.basename(path)
    return bool(_MADE_FOR_SHARING.search(name) or _FROM_TEMPFILE.match(name))


def _nearby(root: str, skipped: Collection[str]) -> Iterator[str]:
    """The files nearest to it, as many as can be looked at in a moment."""
    folders, seen, deadline = [root], 0, time.monotonic() + _LONGEST_LOOK
    for folder in folders:
        with contextlib.suppress(OSError), _scandir(folder) as listing:
            entries = list(itertools.islice(listing, _MOST_OF_ONE_FOLDER))
            if folder != root and (len(entries) == _MOST_OF_ONE_FOLDER or any(e.name == "pyvenv.cfg" for e in entries)):
                continue  # It holds data or libraries.
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry.path
                elif entry.name[0] != "." and entry.name not in _NOT_THE_TRIALS and entry.path not in skipped:
                    folders.append(entry.path)
            seen += len(entries)
        if seen > _MOST_ENTRIES or time.monotonic() > deadline:
            return


def changed_since(
    began: int, root: str, named: Collection[str], skipped: Collection[str], read: Collection[str]
) -> list[str]:
    """Under `root`, or among the `named` paths. A log counts only if the run has `read` it, as for its score.

    An empty file has no bytes that a run could mistake for its own. Files' dates move in ticks of some milliseconds, so
    one that equals `began` may be later.
    """
    logs = [path for path in read if path.endswith(_LOGS)]
    found, soon = [], time.time_ns() + 10**9  # A network disk's clock may be ahead.
    for path in dict.fromkeys([*logs, *named, *_nearby(root, skipped)]):
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            is_changed = began <= status.st_mtime_ns < soon and status.st_size and os.path.isfile(path)
            if is_changed and (path in logs or not is_no_clash(path)):
                found.append(os.path.realpath(path))
    return [path for path in found if not path.startswith(tuple(os.path.join(each, "") for each in skipped))]
