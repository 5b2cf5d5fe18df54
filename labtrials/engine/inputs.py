"""Watches the files that a sweep's trials read. They are part of its data, so a change in one starts a revision.

A worker reports the files that Python opens, and `input_paths` finds those that C code and child processes open.
"""

import collections
import contextlib
import dataclasses
import fnmatch
import glob
import os
from collections.abc import Collection, Iterator, Mapping, Sequence

import xxhash

from labtrials.core.messages import FileUse
from labtrials.core.revisions import Revision
from labtrials.core.trials import TrialRecord
from labtrials.engine.input_paths import NO_DATA, is_a_place_for_data
from labtrials.system.files import short_path

States = Mapping[str, str]
"""Maps paths to states. A file has its size, dates and digest. A folder has a digest, or `small` if it is listed.

A pattern, such as `*.csv`, is listed as a small folder is.
"""

_MOST_LISTED = 2000
_MOST_BYTES_READ = 2**30
_MOST_OF_ONE_FOLDER = 100
_MOST_OUTPUTS = 2000
_SMALL, _GONE = "small", "gone"
_SLACK = 6.0
"""If a run's end was not recorded, a file written within so many seconds of its last update counts as its own.
A quiet run is stored every five."""


def _lies_in(path: str, folders: Collection[str]) -> bool:
    """Returns whether the path is one of the folders, or lies below one."""
    while path not in folders:
        parent = os.path.dirname(path)
        if parent in ("", path):
            return False
        path = parent
    return True


def _with_common_folder(paths: Collection[str]) -> Collection[str]:
    """Replaces the paths under the most used top folder with the deepest folder that they share."""
    top = collections.Counter(path.split(os.sep)[0] for path in paths).most_common(1)[0][0]
    below_top = [path for path in paths if path.split(os.sep)[0] == top and os.path.dirname(path)]
    with contextlib.suppress(ValueError):  # They may share none.
        common = os.path.commonpath(below_top)
        if is_a_place_for_data(common):
            return [common, *(path for path in paths if not _lies_in(path, [common]))]
    return paths


def _grouped(paths: Collection[str]) -> list[str]:
    """Replaces many files of one folder with that folder."""
    if len(paths) >= _MOST_LISTED:  # With so many, others have probably gone unreported.
        paths = _with_common_folder(paths)
    counts = collections.Counter(map(os.path.dirname, paths))
    crowded = {
        folder
        for folder, count in counts.items()
        if count > _MOST_OF_ONE_FOLDER and folder and is_a_place_for_data(folder)
    }
    return [*crowded, *(path for path in paths if os.path.dirname(path) not in crowded)]


def _is_listed_by(path: str, folders: Collection[str]) -> bool:
    """Returns whether the path lies below one of the folders, or matches one that is a pattern."""
    patterns = (folder.replace(f"**{os.sep}", "*") for folder in folders if "*" in folder)
    return _lies_in(os.path.dirname(path), folders) or any(fnmatch.fnmatch(path, pattern) for pattern in patterns)


def _files_in(top: str) -> Iterator[tuple[str, os.stat_result]]:
    folders = [top]
    seen: set[tuple[int, int]] = set()
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:  # A link leads back.
                continue
            seen.add((status.st_dev, status.st_ino))
            for entry in entries:
                if NO_DATA.search(entry.name):
                    continue
                try:
                    if entry.is_dir():
                        folders.append(entry.path)
                    else:
                        yield entry.path, entry.stat()
                except OSError:  # It is a broken link.
                    continue


def _files_matching(pattern: str) -> Iterator[tuple[str, os.stat_result]]:
    for path in glob.iglob(pattern, recursive=True):
        if os.path.isfile(path) and is_a_place_for_data(path):
            yield short_path(os.path.abspath(path)), os.stat(path)


def _file_state(path: str, known: str | None, may_read: bool = True) -> str:
    """Returns a file's state. It reads the file again only if the size or the dates differ from the `known` state."""
    journal = f"{path}-wal"  # SQLite keeps its latest rows beside the file.
    try:
        status = os.stat(path)
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:"
        if known and known.startswith(stamp) and not os.path.exists(journal):
            return known
        if not may_read or status.st_size > _MOST_BYTES_READ or not os.path.isfile(path):
            return f"{stamp}{status.st_size}@{status.st_mtime_ns}"
        digest = xxhash.xxh3_64()
        for name in filter(os.path.exists, (path, journal)):
            with open(name, "rb") as file:
                while chunk := file.read(2**20):
                    digest.update(chunk)
        return stamp + digest.hexdigest()
    except OSError:
        return _GONE


def _digest_of(state: str) -> str:
    return state.rpartition(":")[2]


class Watcher:
    """Reads the states of files, except those that the trials of a revision write."""

    def __init__(self, revision: Revision, trials: Sequence[TrialRecord] = ()) -> None:
        self._known = revision.files
        self._outputs = set(revision.outputs)
        self._opened = set(revision.opened_files)
        runs = (run for trial in trials for run in trial.all_runs if run.started)
        self._times = sorted((run.started, run.finished or run.ended + _SLACK) for run in runs)

    def _folder_states(self, folder: str) -> dict[str, str]:
        """Returns a state for every file of a small folder or pattern, and one for the whole of a large one."""
        files = list(_files_matching(folder) if "*" in folder else _files_in(folder))
        if self._outputs:
            files = [(path, status) for path, status in files if not _lies_in(path, self._outputs)]
        is_small = len(files) <= _MOST_LISTED and sum(status.st_size for _, status in files) <= _MOST_BYTES_READ
        # A known folder keeps its form, or its two states could not be compared.
        is_listed = self._known[folder] == _SMALL if folder in self._known else is_small
        if not is_listed:
            lines = sorted(f"{path}:{status.st_size}:{status.st_mtime_ns}" for path, status in files)
            digest = xxhash.xxh3_64_hexdigest("\0".join(lines).encode(errors="replace"))
            return {folder: f"large:{digest}"}
        states = {folder: _SMALL}
        for path, _ in files:
            states[path] = _file_state(path, self._known.get(path), may_read=is_small or path in self._known)
        return states

    def states(self, paths: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for path in sorted(_grouped(paths), key=len):  # A folder comes first, and covers what lies in it.
            if _lies_in(path, found) or _lies_in(path, self._outputs):
                continue
            if os.path.isdir(path) or "*" in path:
                found |= self._folder_states(path)
            else:
                found[path] = _file_state(path, self._known.get(path))
        return found

    def new_markers(self) -> list[str]:
        """Returns the empty files that trials looked for in vain, and that exist now. Such a file is no data."""
        missing = [path for path, state in self._known.items() if state == _GONE]
        return [path for path in missing if os.path.isfile(path) and not os.path.getsize(path)]

    def changes(self) -> tuple[list[str], States]:
        """Returns what has changed, in words, and the present states."""
        watched = [path for path in self._known if not _lies_in(path, self._outputs)]
        folders = {path for path in watched if self._known[path] == _SMALL}
        now = self.states([path for path in watched if path in folders or not _lies_in(path, folders)])
        output_folders = {os.path.dirname(path) for path in self._outputs}
        changed = []
        for path in dict.fromkeys([*watched, *now]):
            if path in self._known:
                state = now.get(path) or _file_state(path, self._known[path])
                is_changed = self._has_changed(path, state, folders)
            else:
                is_changed = self._is_a_new_input(path, output_folders)
            if is_changed:
                changed.append(f"the {'folder' if os.path.isdir(path) else 'file'} {path}")

        caches = {path: self._known[path] for path in self._opened & self._outputs if path in self._known}
        changed += [f"the file {path}" for path, before in caches.items() if self._was_replaced(path, before)]
        states = caches | now
        if not changed:  # A missing file keeps its state, to be compared with when it is back.
            states |= {path: self._known[path] for path in now if now[path] == _GONE and path in self._known}
        return changed, states

    def _has_changed(self, path: str, state: str, listed_folders: Collection[str]) -> bool:
        before = self._known[path]
        if before == _GONE:
            return state != _GONE and not self._was_written_by_a_trial(path)
        if state == _GONE and path not in self._opened and not _is_listed_by(path, listed_folders):
            return False  # If a trial needs it, that trial fails and says so.
        return _digest_of(before) != _digest_of(state)

    def _is_a_new_input(self, path: str, output_folders: Collection[str]) -> bool:
        if self._was_written_by_a_trial(path):
            return False
        folder = os.path.dirname(path)
        if folder not in output_folders:
            return True
        # A folder without inputs is only a place for results, where other sweeps may put theirs too.
        return any(os.path.dirname(known) == folder and known not in self._outputs for known in self._known)

    def _was_replaced(self, cache: str, before: str) -> bool:
        """Returns whether anything but a trial changed a cache. One that is only removed is filled again."""
        state = _file_state(cache, before)
        return state != _GONE and _digest_of(before) != _digest_of(state) and not self._was_written_by_a_trial(cache)

    def _was_written_by_a_trial(self, path: str) -> bool:
        """Goes by the file's date, since a trial may write from C, or be killed before it reports a file."""
        try:
            written = os.path.getmtime(path)
        except OSError:
            return False
        return any(start <= written <= end for start, end in self._times)


def _with_outputs(revision: Revision, written: Sequence[str]) -> Revision:
    outputs = set(revision.outputs)
    new = [path for path in dict.fromkeys(written) if not _lies_in(path, outputs)]
    if len(outputs) + len(new) > _MOST_OUTPUTS:  # Each trial has names of its own, which no later one reads.
        new = [path for path in new if path in revision.files][:_MOST_OF_ONE_FOLDER]
    return dataclasses.replace(revision, outputs=(*revision.outputs, *new)) if new else revision


def _with_caches(revision: Revision, use: FileUse, outputs: Collection[str], earlier: Collection[str]) -> Revision:
    """Notes the caches, which are outputs that trials read as they find them. They count as opened files too."""
    read, written, opened = set(use.read), set(use.written), set(revision.opened_files)
    overwritten = opened & (written - read)
    room = max(0, _MOST_OF_ONE_FOLDER - len(opened))
    # A run that has ended sooner wrote these without reading them, as it would a checkpoint.
    checkpoints = (written - opened).intersection(earlier)
    candidates = (path for path in use.read if path in outputs and path not in checkpoints)
    caches = [path for path in candidates if path in written or path not in opened][:room]
    if not caches and not overwritten:
        return revision
    return dataclasses.replace(
        revision,
        opened_files=tuple(sorted((opened - overwritten) | set(caches))),
        files={**revision.files, **{path: _file_state(path, revision.files.get(path)) for path in caches}},
    )


def _with_opened_files(revision: Revision, use: FileUse, outputs: Collection[str]) -> Revision:
    opened = set(revision.opened_files)
    if len(opened) >= _MOST_OF_ONE_FOLDER:
        return revision
    new = [path for path in use.read if path not in opened and not _lies_in(path, outputs)][:_MOST_OF_ONE_FOLDER]
    return dataclasses.replace(revision, opened_files=(*revision.opened_files, *new)) if new else revision


def _with_new_states(revision: Revision, use: FileUse, outputs: Collection[str]) -> Revision:
    unknown = [path for path in use.read if not _lies_in(path, revision.files) and not _lies_in(path, outputs)]
    unknown = [path for path in unknown if os.path.isfile(path) and not NO_DATA.search(os.path.basename(path))]
    unknown += [path for path in use.sought if path not in revision.files and not _lies_in(path, outputs)]
    if not unknown or len(revision.files) > 5 * _MOST_LISTED:
        return revision
    return dataclasses.replace(revision, files={**Watcher(revision).states(unknown), **revision.files})


def with_use(revision: Revision, use: FileUse, changed: Collection[str] = ()) -> Revision:
    """Returns the revision with the files that one more run has read and written."""
    earlier, revision = revision.outputs, _with_outputs(revision, (*use.written, *changed))
    outputs = set(revision.outputs)
    revision = _with_caches(revision, use, outputs, earlier)
    revision = _with_opened_files(revision, use, outputs)
    return _with_new_states(revision, use, outputs)
