"""Where a run's reads and writes go, so that it gets its own bytes back. What cannot be redirected is noted."""

import contextlib
import io
import os
import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from labtrials.core.errors import TrialError
from labtrials.core.messages import RunSpec
from labtrials.system.files import short_path
from labtrials.system.modules import is_library_file
from labtrials.worker.files import changes, copies
from labtrials.worker.files.activity import Activity
from labtrials.worker.files.journal import APPENDED, MIXED

_A_LOCK = re.compile(r"(^|[._-])lock(file)?($|[._-])|\.(lck|pid)$")
_unlink = os.unlink  # As it is before a run wraps it.


def _path_of(file: Any) -> str | None:
    try:
        return os.path.abspath(os.fsdecode(file))
    except (TypeError, ValueError, OSError):  # It is a descriptor, a buffer or nonsense.
        return None


def _is_a_lock(path: str) -> bool:
    return bool(_A_LOCK.search(os.path.basename(path).lower()))


class Redirection:
    def __init__(self, spec: RunSpec, activity: Activity) -> None:
        self._spec, self._activity, self._pid = spec, activity, os.getpid()
        self._journal, self._copies, self._reads = activity.journal, activity.copies, activity.reads
        self._apart = (os.path.join(activity.temporary, ""), os.path.join(activity.store, ""), "/proc/", "/sys/")
        self._names_written: set[str] = set()
        self._begun: set[str] = set()
        self._appended: set[str] = set()
        self._given_up: tuple[str, ...] = ()
        self._loaded_as_models: set[str] = set()

    def shared(self, file: Any) -> str | None:
        """Its full path. None for what is no concern of other runs."""
        path = _path_of(file)
        if path is None or is_library_file(path) or path.startswith(self._apart) or copies.ON_THIS_DISK in path:
            return None
        return path

    def _real(self, file: Any) -> str | None:
        """The same, past links if they may lead to a file of this run. Following them costs more than a small read."""
        if (path := self.shared(file)) is None or not (self._activity.written or self._given_up):
            return path
        may_be_its_own = self._given_up or os.path.basename(path) in self._names_written or os.path.islink(path)
        return os.path.realpath(path) if may_be_its_own else path

    def _note_written(self, path: str) -> None:
        self._activity.written[path] = None
        self._names_written.add(os.path.basename(path))

    def gave_up(self, folder: str) -> None:
        """The run named this folder, which another has. If it reads there by name, it reads that one's files."""
        self._given_up += (os.path.join(folder, ""),)

    def to_read(self, file: Any, is_a_model: bool = False) -> Any:
        """The path to read in its place."""
        if (path := self._real(file)) is None:
            return file
        if path.startswith(self._given_up) or self._was_mixed(path):
            self._activity.unguarded.add(path)
        if copy := self._copies.find(path):
            copy.was_read = True
            return copy.path
        if path not in self._activity.written:
            self._reads.add(path)
            if self._was_picked_for_its_own(path):
                self._activity.exposed[path] = None
        if is_a_model and path not in self._activity.written and os.path.realpath(path) in self._journal.known_paths():
            self._loaded_as_models.add(os.path.realpath(path))
        return file

    def _was_mixed(self, path: str) -> bool:
        """It began the file itself, and then went on in another run's, or another run in its own."""
        if path not in self._begun:
            return False
        has_left = path in self._appended and path not in self._copies.by_path and self._journal.was_taken_over(path)
        return has_left or self._journal.was_taken_over(path + MIXED)

    def _was_picked_for_its_own(self, path: str) -> bool:
        """As the newest checkpoint in a folder where this run saves such files too."""
        folder, ending = os.path.dirname(path), os.path.splitext(path)[1]
        is_listed = not self._reads.listed.isdisjoint((folder, os.path.dirname(folder)))
        return (
            is_listed
            and any(begun.endswith(ending) for begun in self._begun)
            and self._journal.was_taken_by_its_sweep(os.path.realpath(path))
        )

    def to_write(self, file: Any) -> tuple[str, str | None] | None:
        """Its real path and a private one, if it can have that. A fork of the run writes as any child process does."""
        if (path := self.shared(file)) is None or os.getpid() != self._pid:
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
            self._activity.unguarded.add(path)
        return path, private

    def publish(self, private: str, path: str) -> bool:
        if self._reads.is_outdated(path) and self._journal.was_taken_by_its_sweep(path):
            # It would undo what a run beside it has added since it read the file. It runs again instead.
            self._copies.withhold(private, path)
            self._activity.exposed[path] = None
            return True
        try:
            self._copies.publish(private, path)
        except OSError:
            self._activity.unguarded.add(path)
            self._copies.forget(path)
            return False
        self._copies.by_path[path].was_read = self._reads.versions.pop(path, None) is not None
        return True

    @contextlib.contextmanager
    def writing(self, file: Any) -> Iterator[Any]:
        """For a saver that opens its file from C. It writes to the path that this gives."""
        path, private = self.to_write(file) or (None, None)
        if path is None or private is None:
            yield file
            return
        try:
            yield private
        except BaseException:
            copies.discard(private)
            raise
        if os.path.exists(private) and not self.publish(private, path):
            with io.FileIO(private) as source, io.BufferedWriter(io.FileIO(path, "w")) as target:
                shutil.copyfileobj(source, target)  # In place, as the saver would have written it.
            copies.discard(private)

    def to_change(self, file: Any, appends: bool) -> Any:
        """The path to open for changing it in place.

        A run that began the file only because it found none has written the header of a log that all share. Its rows
        go to the file that has the name, as do those of a run that never began it.
        """
        if (path := self.shared(file)) is None:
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
                self._journal.add(path + APPENDED)
            if copy:
                self._journal.add(path + MIXED)
                self._copies.forget(path)
            self._appended.add(path)
        elif os.path.isfile(path) and not _is_a_lock(path):
            self._activity.unguarded.add(path)
        return file

    def to_stat(self, file: Any) -> str | None:
        """The run's own copy, if it has one, since another run may have removed the name."""
        path = _path_of(file) if self._copies.by_path or self._given_up else None
        if path and path.startswith(self._given_up):
            self._activity.unguarded.add(path)
        copy = self._copies.find(path) if path and path in self._copies.by_path else None
        return copy.path if copy else None

    def note_missing(self, file: Any) -> None:
        path = self._real(file)
        if path and path not in self._activity.written:
            self._reads.miss(path)

    def move(self, file: Any, target: Any) -> bool:
        """The last step of an atomic save. It moves this run's own copy, and returns whether it could."""
        source = _path_of(file)
        copy = self._copies.find(os.path.realpath(source)) if source else None
        is_a_file = copy or (source and os.path.isfile(source) and not os.path.islink(source))
        path, private = (self.to_write(target) if is_a_file and not os.path.islink(target) else None) or (None, None)
        if source and path and private and path != os.path.realpath(source):
            with contextlib.suppress(OSError):
                os.link(copy.path if copy else source, private)
            if os.path.exists(private) and self.publish(private, path):
                self.remove(source, _unlink)
                return True
            copies.discard(private)
            self._activity.unguarded.add(path)
        return False

    def remove(self, file: Any, unlink: Callable[[Any], None]) -> None:
        """A name that another run has taken over is left to that one."""
        path = None if os.path.islink(file) else self._real(file)
        if path and self._copies.find(path):
            has_the_name = self._copies.has_the_name(path)
            self._copies.forget(path)
            self._journal.add(path)
            if has_the_name:
                with contextlib.suppress(FileNotFoundError):
                    unlink(path)
            return
        with contextlib.suppress(OSError):  # Then it will not be there to be found at the end.
            is_unseen = path not in self._activity.written and not changes.is_no_clash(path or "")
            if path and is_unseen and os.stat(path).st_mtime_ns >= self._journal.began:
                self._activity.unguarded.add(os.path.realpath(path))
        unlink(file)
