"""One named sweep on disk."""

import contextlib
import functools
import gc
import itertools
import os
import sqlite3
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from labtrials.core.curves import NO_DETAIL, Detail, StoredDetail
from labtrials.core.errors import StoreError, did_you_mean
from labtrials.core.revisions import Revision
from labtrials.core.trials import UNFINISHED, Run, TrialRecord
from labtrials.storage import codec
from labtrials.storage.database import Database
from labtrials.storage.folders import Folders
from labtrials.storage.legacy.databases import OldTables
from labtrials.storage.lock import ELSEWHERE, WriterLock
from labtrials.storage.mailbox import Mailbox
from labtrials.storage.tables import APPLICATION_ID, FORMAT, Seen, StoredTrial, Tables
from labtrials.system.files import file_name, in_another_case, is_whole, remove_folder

T = TypeVar("T")

DATABASE = "sweep.sqlite"


def _name_in(folder: Path) -> str:
    """A long name is cut in its folder's, so then only the database has it."""
    name = urllib.parse.unquote(folder.name, errors="surrogatepass" if is_whole(folder.name) else "ignore")
    if not is_whole(folder.name):
        with contextlib.suppress(StoreError, IndexError):
            return Store(folder.parent, name, folder).revisions()[0].name or name
    return name


def stored_names(store: str | Path) -> list[str]:
    return sorted(_name_in(path.parent) for path in Path(store).glob(f"*/{DATABASE}"))


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Making many records would have it go through all of the kernel's objects, several times."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _encoded_trial(trial: TrialRecord) -> codec.Json:
    """What has not finished is stored as what it becomes if the kernel dies now, so that no row ever needs repair."""
    encoded = codec.TRIAL.encode(trial)
    if trial.status in UNFINISHED:
        error = f"Trial {trial.number} was running when its kernel died."
        encoded |= {"status": "cancelled", "lost": True, "error": error}
    return encoded


def _encoded_run(run: Run) -> codec.Json:
    return codec.RUN.encode(run) | ({"status": "cancelled"} if run.status in UNFINISHED else {})


def _as_it_runs(trial: codec.Json, runs: list[codec.Json]) -> None:
    """Undoes the two above, for a trial whose writer is alive."""
    last_attempts = {run.get("repeat", 0): run for run in runs}.values()
    unfinished = [run for run in last_attempts if run["status"] == "cancelled" and not run.get("finished")]
    for run in unfinished:
        run["status"] = "running" if run.get("started") else "pending"
    if trial.get("lost"):
        status = "running" if any(run["status"] == "running" for run in unfinished) else "pending"
        trial |= {"status": status, "error": None, "lost": False}


def _put_trial(tables: Tables, revision: int, trial: TrialRecord, written: Sequence[Run]) -> None:
    """Of its runs, it writes only those that are not among the `written` ones, so a run costs the same in any trial."""
    runs = trial.all_runs
    pairs = enumerate(itertools.zip_longest(runs, written[: len(runs)]))
    changed = {position: run for position, (run, before) in pairs if run is not before}
    tables.put_trial(revision, _encoded_trial(trial), is_live=trial.busy_with is not None)
    tables.put_runs(revision, trial.number, {position: _encoded_run(run) for position, run in changed.items()})
    if not written:
        tables.drop_runs_from(revision, trial.number, len(runs))
    for position, run in changed.items():
        if run.has_its_detail_in_memory and (run.status not in UNFINISHED or run.content is not NO_DETAIL):
            tables.put_detail(revision, trial.number, position, codec.encode_detail(run.detail))


class Store:
    """Anyone can read it, in whichever format it is. Only `claim` migrates it."""

    def __init__(self, root: str | Path, name: str, folder: Path | None = None) -> None:
        self.name, self.root = name, Path(root)
        self.folder = folder or self.root / file_name(name)
        if other := in_another_case(self.folder):
            raise StoreError(
                f"The store has a sweep {urllib.parse.unquote(other)!r}, and this file system cannot tell that "
                f"from {name!r}. Spell it the same, or choose another name."
            )
        self._database = Database(self.folder / DATABASE, name)
        self._lock = WriterLock(self.folder / "lock")
        self.mailbox = Mailbox(self.folder)
        self._written_revision: Revision | None = None
        self._written_runs: dict[int, tuple[Run, ...]] = {}
        """By trial, as they were last written."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.root, self.name)

    def folders(self, revision: int) -> Folders:
        return Folders(self.folder / f"revision-{revision}")

    def _tables(self, connection: sqlite3.Connection) -> Tables:
        application, version = (
            connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if version > FORMAT:
            raise StoreError(
                f"{self._database.path} has store format {version}, and this labtrials reads up to {FORMAT}. "
                "It was written by a newer release: upgrade labtrials. The file is unchanged."
            )
        if application != APPLICATION_ID:
            raise sqlite3.DatabaseError("not a labtrials store")
        return Tables(connection) if version == FORMAT else OldTables(connection, version, self.folders)

    def _read(self, read: Callable[[Tables], T]) -> T | None:
        if not self.exists:
            return None
        return self._database.transaction(lambda connection: read(self._tables(connection)))

    def _write(self, write: Callable[[Tables], T], patience: float = 20) -> T:
        def on_todays_tables(connection: sqlite3.Connection) -> T:
            tables = self._tables(connection)
            if isinstance(tables, OldTables):
                tables.migrate()
            return write(Tables(connection))

        self._take_lock()  # Its file may have been deleted with the rest.
        if not self.exists:
            self._database.create(lambda connection: Tables(connection).create())
        return self._database.transaction(on_todays_tables, write=True, patience=patience)

    def revisions(self) -> list[Revision]:
        """The one that was run last comes first."""
        rows = self._read(lambda tables: tables.revisions()) or []
        with self._database.explained():
            return sorted(map(codec.REVISION.decode, rows), key=lambda revision: -revision.opened)

    def revision(self, number: int | None) -> Revision:
        revisions = {revision.number: revision for revision in self.revisions()}
        if not revisions:
            names = [name for name in stored_names(self.root) if name != self.name]
            hint = did_you_mean(self.name, names) or (f" It has: {', '.join(names[:20])}." if names else "")
            raise StoreError(f"There is no sweep {self.name!r} in {self.root}.{hint}")
        if number is not None and number not in revisions:
            raise StoreError(f"The sweep {self.name!r} has no revision {number!r}. It has 1 to {max(revisions)}.")
        return next(iter(revisions.values())) if number is None else revisions[number]

    @property
    def exists(self) -> bool:
        return os.path.exists(self._database.path)

    @property
    def is_claimed_by_another(self) -> bool:
        return self._lock.is_held_by_another()

    def trials(self, revision: int, seen: Seen | None = None) -> list[TrialRecord]:
        """With `seen`, which it brings up to date, only those that may have changed since it was last given."""
        running_elsewhere, trials = self.is_claimed_by_another, []

        def read(tables: Tables) -> tuple[list[StoredTrial], Seen]:
            return (tables.trials(revision), {}) if seen is None else tables.changed_trials(revision, seen)

        with _collector_paused():
            rows, now_seen = self._read(read) or ([], {})
            with self._database.explained():
                for trial, runs, is_live in rows:
                    if is_live and running_elsewhere:
                        _as_it_runs(trial, runs)
                    contents = [self.lazy_detail(revision, trial["number"], at) for at in range(len(runs))]
                    trials.append(codec.decode_trial(trial, runs, contents))
        if seen is not None:
            seen |= now_seen
        return trials

    def lazy_detail(self, revision: int, number: int, position: int) -> StoredDetail:
        return StoredDetail(functools.partial(self.detail, revision, number, position))

    def detail(self, revision: int, number: int, position: int | None = None) -> Detail:
        """The curves and the output of a trial's run, by default of its last one."""
        row = self._read(lambda tables: tables.detail(revision, number, position))
        with self._database.explained():
            return codec.decode_detail(*row) if row else Detail()

    def claim(self) -> None:
        """Makes this the sweep's only writer, until `release`."""
        self._written_revision, self._written_runs = None, {}
        try:
            self._write(Tables.mark_none_as_live)
            self.mailbox.clear()
        except BaseException:
            self.release()
            raise

    @property
    def warning(self) -> str | None:
        """Once it has been claimed."""
        if not self._lock.is_void:
            return None
        return (
            f"The file system of {self.root} has no file locks, so nothing stops a second kernel from running "
            f"{self.name!r} too. {ELSEWHERE}."
        )

    def _take_lock(self) -> None:
        with self._database.explained():
            taken = self._lock.acquire()
        if not taken:
            raise StoreError(
                f"The sweep {self.name!r} is already running in another kernel or process. Stop it, "
                f"or use another name. lt.load({self.name!r}) shows it, and its stop() ends it."
            )

    def release(self) -> None:
        self._lock.release()

    @contextlib.contextmanager
    def _to_remove(self) -> Iterator[None]:
        self._take_lock()
        try:
            with self._database.explained():
                yield
        finally:
            self.release()

    def delete(self) -> None:
        """The database goes last, so that a sweep which is only half removed can still be found and deleted."""
        with self._to_remove():
            for folder in self.folder.glob("revision-*"):
                remove_folder(str(folder))
            self._database.path.unlink(missing_ok=True)
        remove_folder(str(self.folder))

    def remove_files_of(self, revisions: Sequence[int]) -> None:
        """Their results stay."""
        with self._to_remove():
            for revision in revisions:
                remove_folder(str(self.folders(revision).root))

    def write(
        self, revision: Revision, changed: Sequence[TrialRecord], everything: Sequence[TrialRecord], patience: float
    ) -> bool:
        """One commit. If the file lacks the revision, as after a deletion, it gets `everything`. Returns whether so."""

        def put(tables: Tables) -> bool:
            created = tables.created(revision.number)
            is_anew = created is None
            if not is_anew and created != revision.created:
                raise self._database.error("it was deleted, and another sweep has its place. Move that aside")
            if is_anew or revision is not self._written_revision:
                tables.put_revision(codec.REVISION.encode(revision))
            for trial in everything if is_anew else changed:
                _put_trial(tables, revision.number, trial, () if is_anew else self._written_runs.get(trial.number, ()))
            return is_anew

        is_anew = self._write(put, patience)
        self._written_revision = revision
        self._written_runs |= {trial.number: trial.all_runs for trial in changed}
        return is_anew
