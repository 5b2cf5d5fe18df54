"""What a run does with files: it gets its own bytes back, and what cannot be guarded is noticed."""

import builtins
import contextlib
import inspect
import io
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from typing import Any

from labtrials.core.errors import TrialError
from labtrials.core.messages import FileUse, RunSpec, Suspects
from labtrials.integrations import registry
from labtrials.system.files import paths_in, short_path
from labtrials.system.modules import is_library_file
from labtrials.system.patching import wrap_method
from labtrials.worker.files import changes, copies
from labtrials.worker.files.journal import Journal
from labtrials.worker.files.reads import MOST_REPORTED, Reads

_MOST_NAMED = 200
_APPENDED = " (appended)"
"""In the journal, where an append explains a change but takes no name over."""
_MIXED = " (mixed)"
"""In the journal, where a run that began a file has gone on in another's copy of it."""
_A_LOCK = re.compile(r"(^|[._-])lock(file)?($|[._-])|\.(lck|pid)$")
_READ_THROUGH_PYTHON = (
    *(".pt", ".pth", ".ckpt", ".h5", ".hdf5", ".pkl", ".pickle", ".joblib", ".npy", ".npz"),
    *(".png", ".jpg", ".svg", ".pdf", ".html", ".yaml", ".yml"),
    *(library.model_suffix for library in registry.ALL if library.model_suffix),
)
"""No C library opens these behind our back. Of other kinds one may, if Python has not read them."""
_unlink = os.unlink  # As it is before a run wraps it.


def _path_of(file: Any) -> str | None:
    try:
        return os.path.abspath(os.fsdecode(file))
    except (TypeError, ValueError, OSError):  # It is a descriptor, a buffer or nonsense.
        return None


def _is_a_lock(path: str) -> bool:
    return bool(_A_LOCK.search(os.path.basename(path).lower()))


def _is_spelt_out(path: str, words: Collection[str]) -> bool:
    """Whether the code has its name as a constant. A folder above it that has digits may still be a trial's own."""
    folder, name = os.path.split(path)
    return path in map(os.path.normpath, words) or (
        name in map(os.path.basename, words) and not re.search(r"\d", folder)
    )


class FileGuard:
    def __init__(self, spec: RunSpec, journal: str, texts: Collection[str]) -> None:
        """`texts` are the strings in the run's code and variables."""
        self._spec, self._texts, self._pid = spec, texts, os.getpid()
        self._root, self._temporary = os.path.realpath(os.getcwd()), os.path.realpath(tempfile.gettempdir())
        self._journal = Journal(journal, os.path.dirname(spec.files), f"{self._pid}")
        self._copies = copies.Copies(self._journal, self._temporary, self._root)
        self._store = os.path.realpath(os.path.join(spec.files, os.pardir, os.pardir))
        self._apart = (*(os.path.join(each, "") for each in (self._temporary, self._store)), "/proc/", "/sys/")
        self._reads = Reads(self._root)
        self._written: dict[str, None] = {}
        self._names_written: set[str] = set()
        self._begun: set[str] = set()
        self._appended: set[str] = set()
        self._unguarded: set[str] = set()
        """Those that it has written in place, or may have read from another run."""
        self._exposed: dict[str, None] = {}
        """Those that it had from a run beside it, and would not have had in a loop."""
        self._given_up: tuple[str, ...] = ()
        self._loaded_as_models: set[str] = set()
        self.open_in_the_notebook: Collection[str] = ()
        self.own_folders: set[str] = set()
        """A library writes there for this run or for another, and each has been given one of its own."""

    def _shared(self, file: Any) -> str | None:
        """Its full path. None for what is no concern of other runs."""
        path = _path_of(file)
        if path is None or is_library_file(path) or path.startswith(self._apart) or copies.ON_THIS_DISK in path:
            return None
        return path

    def _real(self, file: Any) -> str | None:
        """The same, past links if they may lead to a file of this run. Following them costs more than a small read."""
        if (path := self._shared(file)) is None or not (self._written or self._given_up):
            return path
        may_be_its_own = self._given_up or os.path.basename(path) in self._names_written or os.path.islink(path)
        return os.path.realpath(path) if may_be_its_own else path

    def _note_written(self, path: str) -> None:
        self._written[path] = None
        self._names_written.add(os.path.basename(path))

    def gave_up(self, folder: str) -> None:
        """The run named this folder, which another has. If it reads there by name, it reads that one's files."""
        self._given_up += (os.path.join(folder, ""),)

    def child_started(self) -> None:
        for copy in self._copies.by_path.values():
            copy.met_a_child = True

    def to_read(self, file: Any, is_a_model: bool = False) -> Any:
        """The path to read in its place."""
        if (path := self._real(file)) is None:
            return file
        if path.startswith(self._given_up) or self._was_mixed(path):
            self._unguarded.add(path)
        if copy := self._copies.find(path):
            copy.was_read = True
            return copy.path
        if path not in self._written:
            self._reads.add(path)
            if self._was_picked_for_its_own(path):
                self._exposed[path] = None
        if is_a_model and path not in self._written and os.path.realpath(path) in self._journal.known_paths():
            self._loaded_as_models.add(os.path.realpath(path))
        return file

    def _was_mixed(self, path: str) -> bool:
        """It began the file itself, and then went on in another run's, or another run in its own."""
        if path not in self._begun:
            return False
        has_left = path in self._appended and path not in self._copies.by_path and self._journal.was_taken_over(path)
        return has_left or self._journal.was_taken_over(path + _MIXED)

    def _was_picked_for_its_own(self, path: str) -> bool:
        """As the newest checkpoint in a folder where this run saves such files too."""
        folder, ending = os.path.dirname(path), os.path.splitext(path)[1]
        is_listed = not self._reads.listed.isdisjoint((folder, os.path.dirname(folder)))
        return (
            is_listed
            and any(each.endswith(ending) for each in self._begun)
            and self._journal.was_taken_by_its_sweep(os.path.realpath(path))
        )

    def _to_write(self, file: Any) -> tuple[str, str | None] | None:
        """Its real path and a private one, if it can have that. A fork of the run writes as any child process does."""
        if (path := self._shared(file)) is None or os.getpid() != self._pid:
            return None
        path = os.path.realpath(path)
        if path.startswith(self._apart) or (os.path.lexists(path) and not os.path.isfile(path)):  # A device or a pipe.
            return None
        if path in self._loaded_as_models and self._spec.is_one_of_many:
            raise TrialError(
                f"This trial has loaded {short_path(path)}, which another trial saved, and now saves over it. It has "
                "resumed from that one's checkpoint. Put the file under lt.current().dir, which is the trial's own."
            )
        self._note_written(path)
        if _is_a_lock(path):  # All who lock it must have the same file.
            self._journal.add(path)
            return None
        self._begun.add(path)
        private = self._copies.new_name(path)
        if private is None:
            self._unguarded.add(path)
        return path, private

    def _publish(self, private: str, path: str) -> bool:
        if self._reads.is_outdated(path) and self._journal.was_taken_by_its_sweep(path):
            # It would undo what a run beside it has added since it read the file. It runs again instead.
            self._copies.withhold(private, path)
            self._exposed[path] = None
            return True
        try:
            self._copies.publish(private, path)
        except OSError:
            self._unguarded.add(path)
            self._copies.forget(path)
            return False
        self._copies.by_path[path].was_read = self._reads.versions.pop(path, None) is not None
        return True

    @contextlib.contextmanager
    def writing(self, file: Any) -> Iterator[Any]:
        """For a saver that opens its file from C. It writes to the path that this gives."""
        path, private = self._to_write(file) or (None, None)
        if path is None or private is None:
            yield file
            return
        try:
            yield private
        except BaseException:
            copies.discard(private)
            raise
        if os.path.exists(private) and not self._publish(private, path):
            with io.FileIO(private) as source, io.BufferedWriter(io.FileIO(path, "w")) as target:
                shutil.copyfileobj(source, target)  # In place, as the saver would have written it.
            copies.discard(private)

    def to_change(self, file: Any, appends: bool) -> Any:
        """The path to open for changing it in place.

        A run that began the file only because it found none has written the header of a log that all share. Its rows
        go to the file that has the name, as do those of a run that never began it.
        """
        if (path := self._shared(file)) is None:
            return file
        if (path := os.path.realpath(path)).startswith(self._apart):
            return file
        self._note_written(path)
        copy = self._copies.find(path)
        if copy and (not appends or path not in self._reads.missed):
            return copy.path
        if copy and self._copies.has_the_name(path):
            copy.is_a_shared_log = True
            return copy.path
        if appends:
            if path not in self._appended:
                self._journal.add(path + _APPENDED)
            if copy:
                self._journal.add(path + _MIXED)
                self._copies.forget(path)
            self._appended.add(path)
        elif os.path.isfile(path) and not _is_a_lock(path):
            self._unguarded.add(path)
        return file

    def _opener(self, file: Any, mode: str) -> Callable[[Any, int], int]:
        def create(name: Any, flags: int) -> int:
            path, private = self._to_write(file) or (None, None)
            if path is None or private is None:
                return os.open(name, flags, 0o666)
            descriptor = os.open(private, flags, 0o666)
            if sys.platform == "win32":  # There an open file's link cannot be moved.
                os.close(descriptor)
            else:
                copies.hold_while_open(descriptor)
            if self._publish(private, path):
                return os.open(private, flags, 0o666) if sys.platform == "win32" else descriptor
            if sys.platform != "win32":
                os.close(descriptor)
            copies.discard(private)
            return os.open(name, flags, 0o666)

        def read(name: Any, flags: int) -> int:
            descriptor = os.open(path := self.to_read(name), flags, 0o666)
            if path is name:
                copies.wait_until_whole(descriptor)
            return descriptor

        def change(name: Any, flags: int) -> int:
            return os.open(self.to_change(name, appends="r" not in mode), flags, 0o666)

        return create if "w" in mode else read if "r" in mode and "+" not in mode else change

    def _open(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        file = args[0] if args else kwargs.get("file")
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        if len(args) > 7 or kwargs.get("opener") or not isinstance(mode, str) or self._shared(file) is None:
            return original(*args, **kwargs)
        return original(*args, **kwargs | {"opener": self._opener(file, mode)})

    def _stat(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Another run may have removed the name."""
        is_plain = len(args) == 1 and not kwargs.get("dir_fd")
        path = _path_of(args[0]) if is_plain and (self._copies.by_path or self._given_up) else None
        if path and path.startswith(self._given_up):
            self._unguarded.add(path)
        copy = self._copies.find(path) if path in self._copies.by_path and path else None
        found = False
        try:
            found = original(copy.path, **kwargs) if copy else original(*args, **kwargs)
            return found
        finally:
            if found is False and is_plain and (missed := self._real(args[0])) and missed not in self._written:
                self._reads.miss(missed)

    def _list(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if folder := self._shared(args[0] if args else kwargs.get("path", os.curdir)):
            self._reads.listed.add(folder)
            if original.__name__ == "listdir":
                self._reads.listed_by_name.add(folder)
        return original(*args, **kwargs)

    def _move(self, original: Any, /, *args: Any, **kwargs: Any) -> None:
        """The last step of an atomic save. It moves this run's own copy."""
        source = _path_of(args[0]) if len(args) == 2 and not kwargs else None
        copy = self._copies.find(os.path.realpath(source)) if source else None
        is_a_file = copy or (source and os.path.isfile(source) and not os.path.islink(source))
        path, private = (self._to_write(args[1]) if is_a_file and not os.path.islink(args[1]) else None) or (None, None)
        if source and path and private and path != os.path.realpath(source):
            with contextlib.suppress(OSError):
                os.link(copy.path if copy else source, private)
            if os.path.exists(private) and self._publish(private, path):
                self._remove(_unlink, source)
                return
            copies.discard(private)
            self._unguarded.add(path)
        original(*args, **kwargs)

    def _remove(self, original: Any, /, *args: Any, **kwargs: Any) -> None:
        """A name that another run has taken over is left to that one."""
        path = self._real(args[0]) if len(args) == 1 and not kwargs and not os.path.islink(args[0]) else None
        if path and self._copies.find(path):
            has_the_name = self._copies.has_the_name(path)
            self._copies.forget(path)
            self._journal.add(path)
            if has_the_name:
                with contextlib.suppress(FileNotFoundError):
                    original(path)
            return
        with contextlib.suppress(OSError):  # Then it will not be there to be found at the end.
            is_unseen = path not in self._written and not changes.is_no_clash(path or "")
            if path and is_unseen and os.stat(path).st_mtime_ns >= self._journal.began:
                self._unguarded.add(os.path.realpath(path))
        original(*args, **kwargs)

    def _start_child(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.child_started()
        return original(*args, **kwargs)

    def install(self, undo: contextlib.ExitStack) -> None:
        for owner in (builtins, io):
            self.wrap_open(undo, owner, "open")
        wrappers = {"stat": self._stat, "replace": self._move, "rename": self._move, "system": self._start_child}
        wrappers |= {"remove": self._remove, "unlink": self._remove, "listdir": self._list, "scandir": self._list}
        for name, wrapper in wrappers.items():
            original = getattr(os, name)
            wrap_method(undo, os, name, wrapper)
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):  # shutil asks these.
                able.update([getattr(os, name)] if original in able else [])
        for name in (name for name in ("exists", "isfile") if inspect.isbuiltin(getattr(os.path, name))):
            wrap_method(undo, os.path, name, self._stat)  # On Windows they do without `os.stat`.
        wrap_method(undo, subprocess.Popen, "__init__", self._start_child)

    def wrap_open(self, undo: contextlib.ExitStack, owner: Any, name: str) -> None:
        """For a module that holds `open` under a name of its own."""
        wrap_method(undo, owner, name, self._open)

    def suspects(self, read_its_number: bool) -> Suspects:
        """The files through which another run may have spoiled this one, or this one another."""
        words = list(itertools.islice(paths_in(self._texts), _MOST_NAMED))
        named = [os.path.join(self._root, word) for word in words]
        skipped = {self._temporary, self._store, *self.own_folders} - {self._root}
        changed = changes.changed_since(self._journal.began, self._root, named, skipped, self._reads.versions)
        known = self._journal.known_paths() if changed else set()
        appended = {word for text in self._texts for word in re.findall(r">>\s*[\"']?([^\s\"';&|]+)", text)}
        written = {
            path
            for path in (*(each for each in changed if known.isdisjoint((each, each + _APPENDED))), *self._unguarded)
            if os.path.basename(path) not in map(os.path.basename, appended) and path not in self.open_in_the_notebook
        }
        exposed = [*self._exposed] + [
            path
            for path, copy in self._copies.contested()
            if copy.met_a_child or not (copy.was_read or path.endswith(_READ_THROUGH_PYTHON))
        ]
        written_here = [*map(short_path, sorted(written)[:_MOST_NAMED])]
        return Suspects(
            self._spec.run,
            tuple(written_here),
            tuple(map(short_path, exposed[:_MOST_NAMED])),
            tuple(path for path in written_here if _is_spelt_out(path, words)),
            read_its_number,
        )

    def use(self) -> FileUse:
        read = [path for path in self._reads.versions if path not in self._written]
        caches = [path for path, copy in self._copies.by_path.items() if copy.was_read and path in self._reads.missed]
        written = itertools.islice([*self.own_folders, *self._written], MOST_REPORTED)
        sought = (*map(short_path, self._reads.still_missing(self._texts)), *self._reads.patterns(read))
        return FileUse(tuple(map(short_path, read + caches)), tuple(map(short_path, written)), sought)

    def close(self) -> list[str]:
        return self._copies.close() if os.getpid() == self._pid else []
