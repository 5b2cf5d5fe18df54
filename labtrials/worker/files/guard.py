"""Wrapping the functions by which a run reaches files.

`redirection.py` decides where each call goes, and `activity.py` reports what the run has done.
"""

import builtins
import contextlib
import inspect
import io
import os
import subprocess
import sys
from collections.abc import Callable, Collection
from typing import Any

from labtrials.core.messages import FileUse, RunSpec, Suspects
from labtrials.system.patching import wrap_method
from labtrials.worker.files import copies
from labtrials.worker.files.activity import Activity
from labtrials.worker.files.redirection import Redirection


class FileGuard:
    def __init__(self, spec: RunSpec, journal: str, texts: Collection[str]) -> None:
        """`texts` are the strings in the run's code and variables."""
        self._pid = os.getpid()
        self._activity = Activity(spec, journal, texts)
        self._redirection = Redirection(spec, self._activity)
        self.open_in_the_notebook: Collection[str] = ()
        self.own_folders: set[str] = set()
        """A library writes there for this run or for another, and each has been given one of its own."""
        self.on_read: Callable[[Any], None] | None = None

    def written(self) -> list[str]:
        """The shared paths of which it has its own copies."""
        return list(self._activity.copies.by_path)

    def own_path(self, path: str) -> str:
        """Where the run's own version of a file is. Unlike `to_read`, this does not count as the trial's read."""
        copy = self._activity.copies.find(os.path.realpath(path))
        return copy.path if copy else path

    def to_read(self, file: Any, is_a_model: bool = False) -> Any:
        if self.on_read:
            self.on_read(file)
        return self._redirection.to_read(file, is_a_model)

    def to_change(self, file: Any, appends: bool) -> Any:
        return self._redirection.to_change(file, appends)

    def writing(self, file: Any) -> contextlib.AbstractContextManager[Any]:
        return self._redirection.writing(file)

    def gave_up(self, folder: str) -> None:
        self._redirection.gave_up(folder)

    def script_has_imported(self, paths: Collection[str]) -> None:
        for path in paths:
            self._activity.reads.add_code(path)

    def child_started(self) -> None:
        for copy in self._activity.copies.by_path.values():
            copy.met_a_child = True

    def suspects(self, read_its_number: bool) -> Suspects:
        return self._activity.suspects(self.own_folders, self.open_in_the_notebook, read_its_number)

    def use(self) -> FileUse:
        return self._activity.use(self.own_folders)

    def close(self) -> list[str]:
        return self._activity.copies.close() if os.getpid() == self._pid else []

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

    def _opener(self, file: Any, mode: str) -> Callable[[Any, int], int]:
        def create(name: Any, flags: int) -> int:
            path, private = self._redirection.to_write(file) or (None, None)
            if path is None or private is None:
                return os.open(name, flags, 0o666)
            descriptor = os.open(private, flags, 0o666)
            if sys.platform == "win32":  # There an open file's link cannot be moved.
                os.close(descriptor)
            else:
                copies.hold_while_open(descriptor)
            if self._redirection.publish(private, path):
                return os.open(private, flags, 0o666) if sys.platform == "win32" else descriptor
            if sys.platform != "win32":
                os.close(descriptor)
            copies.discard(private)
            return os.open(name, flags, 0o666)

        def read(name: Any, flags: int) -> int:
            descriptor = os.open(path := self._redirection.to_read(name), flags, 0o666)
            if path is name:
                copies.wait_until_whole(descriptor)
            return descriptor

        def change(name: Any, flags: int) -> int:
            return os.open(self._redirection.to_change(name, appends="r" not in mode), flags, 0o666)

        return create if "w" in mode else read if "r" in mode and "+" not in mode else change

    def _open(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        file = args[0] if args else kwargs.get("file")
        mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
        if self.on_read and isinstance(mode, str) and "r" in mode:
            self.on_read(file)
        if len(args) > 7 or kwargs.get("opener") or not isinstance(mode, str) or self._redirection.shared(file) is None:
            return original(*args, **kwargs)
        return original(*args, **kwargs | {"opener": self._opener(file, mode)})

    def _stat(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = len(args) == 1 and not kwargs.get("dir_fd")
        own_copy = self._redirection.to_stat(args[0]) if is_plain else None
        found = False
        try:
            found = original(own_copy, **kwargs) if own_copy else original(*args, **kwargs)
            return found
        finally:
            if found is False and is_plain:
                self._redirection.note_missing(args[0])

    def _list(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if folder := self._redirection.shared(args[0] if args else kwargs.get("path", os.curdir)):
            self._activity.reads.listed.add(folder)
            if original.__name__ == "listdir":
                self._activity.reads.listed_by_name.add(folder)
        return original(*args, **kwargs)

    def _move(self, original: Any, /, *args: Any, **kwargs: Any) -> None:
        is_plain = len(args) == 2 and not kwargs
        if not (is_plain and self._redirection.move(args[0], args[1])):
            original(*args, **kwargs)

    def _remove(self, original: Any, /, *args: Any, **kwargs: Any) -> None:
        if len(args) == 1 and not kwargs:
            self._redirection.remove(args[0], original)
        else:
            original(*args, **kwargs)

    def _start_child(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.child_started()
        return original(*args, **kwargs)
