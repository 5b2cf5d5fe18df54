"""The files that a sweep's trials read. They are part of its data, so a change in one starts a revision.

They are found in two ways: a worker reports what Python opens, and the strings in the code and its variables name
those that C code and child processes open.
"""

import collections
import contextlib
import dataclasses
import fnmatch
import glob
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import xxhash

from labtrials.core.messages import FileUse
from labtrials.core.revisions import Revision
from labtrials.core.trials import TrialRecord
from labtrials.system.files import paths_in, short_path
from labtrials.system.modules import is_library_file

States = Mapping[str, str]
"""By path. A file has its size, dates and digest. A folder has one digest, or `small` if its files are listed.

A pattern, such as `*.csv`, is listed as a small folder is.
"""

_MOST_LISTED, _MOST_BYTES_READ, _MOST_OF_ONE_FOLDER = 2000, 2**30, 100
_MOST_OUTPUTS, _LONGEST_SCRIPT = 2000, 1_000_000
_SCRIPTS = (".py", ".sh", ".R", ".jl", ".yaml", ".yml", ".toml")
_NO_DATA = re.compile(r"\.(ipynb|pyc|log|lock)$|-(shm|journal)$|^\.|^__pycache__$|^events\.out\.tfevents")
_SMALL, _GONE = "small", "gone"
_SLACK = 1.0
"""Seconds after the last news of a run whose end was not recorded, in which a new file is taken for its own."""


def _is_a_place_for_data(path: str) -> bool:
    """A string such as "." or "/tmp" names a folder without meaning all that is in it."""
    full = os.path.join(os.path.realpath(path), "")
    everything = (
        (os.getcwd(), tempfile.gettempdir(), os.path.expanduser("~"), sys.prefix) if os.path.isdir(path) else ()
    )
    is_around_us = any(os.path.join(os.path.realpath(each), "").startswith(full) for each in everything)
    is_the_systems = re.match(r"/(dev|proc|sys|etc|bin|usr/(bin|lib|local|share))/", full)
    is_a_library = is_library_file(full) or full.startswith(os.path.join(sys.prefix, "bin", ""))
    return not (
        is_around_us
        or is_the_systems
        or is_a_library
        or _NO_DATA.search(os.path.basename(path))
        or ".labtrials" in full
    )


def _in_a_script(path: str) -> list[str]:
    """Its strings, and the modules beside it that it imports."""
    with contextlib.suppress(OSError):
        if path.endswith(_SCRIPTS) and os.path.getsize(path) < _LONGEST_SCRIPT:
            with open(path, errors="replace") as file:
                text = file.read()
            modules = re.findall(r"^\s*(?:from|import)\s+(\w+)", text, re.MULTILINE)
            quoted = [each[1] for each in re.findall(r"([\"'])(.{1,300}?)\1", text)]
            return [
                *quoted,
                *paths_in([text]),
                *(os.path.join(os.path.dirname(path), f"{name}.py") for name in modules),
            ]
    return []


def _pieced_together(texts: Collection[str]) -> Iterator[str]:
    """The files that an f-string such as f"fold_{k}.parquet" may name."""
    endings = tuple(text for text in texts if re.fullmatch(r"[\w-]*\.[A-Za-z]\w{1,9}", text) and text[0] in "._-")
    for start in (text for text in texts if endings and 2 < len(text) < 200 and not re.search(r"\s", text)):
        yield from (path for path in glob.glob(f"{glob.escape(start)}*") if path.endswith(endings))


def named_paths(texts: Iterable[str]) -> list[str]:
    """The files and folders that these strings name."""
    given = [text for text in dict.fromkeys(texts) if text.strip() and "\0" not in text]
    few = given[: _MOST_OF_ONE_FOLDER * 5]
    queue = [*(text for text in given if len(text) < 1000), *paths_in(few), *_pieced_together(few)]
    queue += [f"{name.replace('.', os.sep)}.py" for text in few for name in re.findall(r"-m\s+([\w.]+)", text)]
    found: dict[str, None] = {}
    for text in queue:
        path = os.path.expanduser(text.removeprefix("sqlite:///").removeprefix("file:"))
        is_a_pattern = (
            "*" in path and bool(re.search(r"\w", path)) and not re.search(r"\s", path) and not path.startswith("/*")
        )
        matches = list(itertools.islice(glob.iglob(path, recursive=True), _MOST_LISTED)) if is_a_pattern else [path]
        if is_a_pattern and 0 < len(matches) < _MOST_LISTED and re.search(r"\.\w+$", path):
            found[short_path(os.path.abspath(path))] = None
        elif is_a_pattern and matches and "*" not in os.path.dirname(path):
            matches.append(os.path.dirname(path))
        for each in (each for each in matches if os.path.exists(each) and _is_a_place_for_data(each)):
            if (short := short_path(os.path.abspath(each))) not in found:
                found[short] = None
                queue += _in_a_script(short)
    return list(found)


def _grouped(paths: Collection[str]) -> list[str]:
    """Many files of one folder stand for it. So many that some went unreported stand for the folder above them all."""
    if len(paths) >= _MOST_LISTED:
        with contextlib.suppress(ValueError):
            crowd = collections.Counter(path.split(os.sep)[0] for path in paths).most_common(1)[0][0]
            above = os.path.commonpath(
                [path for path in paths if path.split(os.sep)[0] == crowd and os.path.dirname(path)]
            )
            paths = (
                [above, *(each for each in paths if not _lies_in(each, [above]))]
                if _is_a_place_for_data(above)
                else paths
            )
    counts = collections.Counter(map(os.path.dirname, paths))
    crowded = {
        folder
        for folder, count in counts.items()
        if count > _MOST_OF_ONE_FOLDER and folder and _is_a_place_for_data(folder)
    }
    return [*crowded, *(path for path in paths if os.path.dirname(path) not in crowded)]


def _lies_in(path: str, folders: Collection[str]) -> bool:
    """Or is one of them."""
    while path not in folders:
        path, below = os.path.dirname(path), path
        if path in ("", below):
            return False
    return True


def _is_listed_by(path: str, folders: Collection[str]) -> bool:
    patterns = (each.replace(f"**{os.sep}", "*") for each in folders if "*" in each)
    return _lies_in(os.path.dirname(path), folders) or any(fnmatch.fnmatch(path, each) for each in patterns)


def _files_in(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    folders, seen = [folder], set[tuple[int, int]]()
    for each in folders:
        with contextlib.suppress(OSError), os.scandir(each) as entries:
            status = os.stat(each)
            if (status.st_dev, status.st_ino) in seen:  # A link leads back.
                continue
            seen.add((status.st_dev, status.st_ino))
            for entry in (entry for entry in entries if not _NO_DATA.search(entry.name)):
                try:
                    if entry.is_dir():
                        folders.append(entry.path)
                    else:
                        yield entry.path, entry.stat()
                except OSError:  # It is a broken link.
                    continue


def _matches(pattern: str) -> Iterator[tuple[str, os.stat_result]]:
    for path in glob.iglob(pattern, recursive=True):
        if os.path.isfile(path) and _is_a_place_for_data(path):
            yield short_path(os.path.abspath(path)), os.stat(path)


def _file_state(path: str, known: str | None, may_read: bool = True) -> str:
    """It is read again only if its size or its dates have changed."""
    try:
        status = os.stat(path)
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:"
        if known and known.startswith(stamp) and not os.path.exists(f"{path}-wal"):
            return known
        if not may_read or status.st_size > _MOST_BYTES_READ or not os.path.isfile(path):
            return f"{stamp}{status.st_size}@{status.st_mtime_ns}"
        digest = xxhash.xxh3_64()
        for name in filter(os.path.exists, (path, f"{path}-wal")):  # SQLite keeps its latest rows beside the file.
            with open(name, "rb") as file:
                while chunk := file.read(2**20):
                    digest.update(chunk)
        return stamp + digest.hexdigest()
    except OSError:
        return _GONE


class Watcher:
    """Reads the states of files, less those that the trials of a revision write."""

    def __init__(self, revision: Revision, trials: Sequence[TrialRecord] = ()) -> None:
        self._known, self._outputs = revision.files, set(revision.outputs)
        self._opened = set(revision.opened_files)
        runs = (run for trial in trials for run in trial.runs if run.started)
        self._times = sorted((run.started, run.finished or run.started + run.duration + _SLACK) for run in runs)

    def _folder_states(self, folder: str) -> dict[str, str]:
        files = [
            (path, status)
            for path, status in (_matches if "*" in folder else _files_in)(folder)
            if not self._outputs or not _lies_in(path, self._outputs)
        ]
        is_small = len(files) <= _MOST_LISTED and sum(status.st_size for _, status in files) <= _MOST_BYTES_READ
        if self._known.get(folder, _SMALL if is_small else "") == _SMALL:
            return {folder: _SMALL} | {
                path: _file_state(path, self._known.get(path), is_small or path in self._known) for path, _ in files
            }
        lines = sorted(f"{path}:{status.st_size}:{status.st_mtime_ns}" for path, status in files)
        return {folder: f"large:{xxhash.xxh3_64_hexdigest(chr(0).join(lines).encode(errors='replace'))}"}

    def states(self, paths: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for path in sorted(_grouped(paths), key=len):
            if not _lies_in(path, found) and not _lies_in(path, self._outputs):
                found |= (
                    self._folder_states(path)
                    if os.path.isdir(path) or "*" in path
                    else {path: _file_state(path, self._known.get(path))}
                )
        return found

    def _is_a_trials(self, state: str) -> bool:
        """Of a file that is new. A trial may have written it from C, or been killed before it could say so."""
        written = int(state.split(":")[1]) / 1e9 if ":" in state else 0
        return any(start <= written <= end for start, end in self._times)

    def changes(self) -> tuple[list[str], States]:
        """What has changed, in words, and the states now."""
        watched = [path for path in self._known if not _lies_in(path, self._outputs)]
        caches = {path: self._known[path] for path in self._opened & self._outputs if path in self._known}
        folders = {path for path in watched if self._known[path] == _SMALL}
        now = self.states([path for path in watched if path in folders or not _lies_in(path, folders)])
        written_in = {os.path.dirname(path) for path in self._outputs}
        changed = []
        for path in dict.fromkeys([*watched, *now]):
            before, state = self._known.get(path), now.get(path) or _file_state(path, self._known.get(path))
            if before is None:
                is_changed = not self._is_a_trials(state) and (
                    os.path.dirname(path) not in written_in or self._has_inputs(os.path.dirname(path))
                )
            elif before == _GONE:
                is_changed = state != _GONE and not self._is_a_trials(state)
            elif state == _GONE and path not in self._opened and not _is_listed_by(path, folders):
                is_changed = False  # If a trial needs it, that fails and says so.
            else:
                is_changed = before.rpartition(":")[2] != state.rpartition(":")[2]
            changed += [f"the {'folder' if os.path.isdir(path) else 'file'} {path}"] if is_changed else []
        changed += [f"the file {path}" for path, before in caches.items() if self._was_replaced(path, before)]
        return changed, caches | now | {path: self._known[path] for path in now if now[path] == _GONE and not changed}

    def _was_replaced(self, cache: str, before: str) -> bool:
        """By something else than a trial. If it has only been removed, the next trial fills it again."""
        state = _file_state(cache, before)
        return state != _GONE and before.rpartition(":")[2] != state.rpartition(":")[2] and not self._is_a_trials(state)

    def _has_inputs(self, folder: str) -> bool:
        """Else it is only a place for results, where other sweeps may put theirs too."""
        return any(os.path.dirname(path) == folder and path not in self._outputs for path in self._known)


def _with_caches(revision: Revision, use: FileUse, outputs: Collection[str]) -> Revision:
    """A cache is an output that trials read as they find it. It stands among the opened files too."""
    read, written, opened = set(use.read), set(use.written), set(revision.opened_files)
    overwritten = opened & (written - read)
    caches = [path for path in use.read if path in outputs and (path in written or path not in opened)]
    caches = caches[: max(0, _MOST_OF_ONE_FOLDER - len(opened))]
    if not caches and not overwritten:
        return revision
    return dataclasses.replace(
        revision,
        opened_files=tuple(sorted((opened - overwritten) | set(caches))),
        files={**revision.files, **{path: _file_state(path, revision.files.get(path)) for path in caches}},
    )


def with_use(revision: Revision, use: FileUse, changed: Collection[str] = ()) -> Revision:
    """With what one more run has read and written."""
    outputs = set(revision.outputs)
    new_outputs = [path for path in dict.fromkeys((*use.written, *changed)) if not _lies_in(path, outputs)]
    if len(outputs) + len(new_outputs) > _MOST_OUTPUTS:  # Each trial has names of its own, which no later one reads.
        new_outputs = [path for path in new_outputs if path in revision.files][:_MOST_OF_ONE_FOLDER]
    if new_outputs:
        revision = dataclasses.replace(revision, outputs=(*revision.outputs, *new_outputs))
    outputs.update(new_outputs)
    revision = _with_caches(revision, use, outputs)
    opened = set(revision.opened_files)
    if len(opened) < _MOST_OF_ONE_FOLDER and (
        new := [path for path in use.read if path not in opened and not _lies_in(path, outputs)]
    ):
        revision = dataclasses.replace(revision, opened_files=(*revision.opened_files, *new[:_MOST_OF_ONE_FOLDER]))
    unknown = [path for path in use.read if not _lies_in(path, revision.files) and not _lies_in(path, outputs)]
    unknown = [path for path in unknown if os.path.isfile(path) and not _NO_DATA.search(os.path.basename(path))]
    unknown += [path for path in use.sought if path not in revision.files and not _lies_in(path, outputs)]
    if not unknown or len(revision.files) > 5 * _MOST_LISTED:
        return revision
    return dataclasses.replace(revision, files={**Watcher(revision).states(unknown), **revision.files})
