"""One named sweep on disk. docs/storage.md describes the format."""

import contextlib
import dataclasses
import functools
import gc
import os
import sqlite3
import urllib.parse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from labtrials.core import plain
from labtrials.core.curves import Detail, StoredDetail
from labtrials.core.errors import StoreError, did_you_mean
from labtrials.core.revisions import Revision
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.storage import codec, format_1
from labtrials.storage.database import Database
from labtrials.storage.folders import Folders
from labtrials.storage.lock import ELSEWHERE, WriterLock
from labtrials.system.files import file_name, in_another_case
from labtrials.transfer import artifacts

FORMAT = 2
_APPLICATION_ID = 0x4C545231
_FILE = "sweep.sqlite"
_SCHEMA = (
    "CREATE TABLE revisions (revision INTEGER PRIMARY KEY, created REAL NOT NULL, info TEXT NOT NULL)",
    """CREATE TABLE trials (
    revision INTEGER, number INTEGER, status TEXT NOT NULL, score REAL, live INTEGER NOT NULL,
    record TEXT NOT NULL, PRIMARY KEY (revision, number))""",
    """CREATE TABLE details (
    revision INTEGER, number INTEGER, run INTEGER, info TEXT NOT NULL, curves BLOB NOT NULL,
    PRIMARY KEY (revision, number, run))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

Rows = list[tuple[Any, ...]]


def stored_names(store: str | Path) -> list[str]:
    return sorted(
        urllib.parse.unquote(path.parent.name, errors="surrogatepass") for path in Path(store).glob(f"*/{_FILE}")
    )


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


def _trial_row(revision: int, trial: TrialRecord) -> tuple[Any, ...]:
    if live := trial.status in UNFINISHED:
        # Stored as what it becomes if we die now, so that no row ever needs repair.
        error = f"Trial {trial.number} was running when its kernel died."
        runs = (dataclasses.replace(run, status="cancelled") if run.status in UNFINISHED else run for run in trial.runs)
        trial = dataclasses.replace(trial, runs=tuple(runs), status="cancelled", lost=True, error=error)
    return revision, trial.number, trial.status, trial.score, live, codec.encode_trial(trial)


def _detail_rows(revision: int, trials: Iterable[TrialRecord]) -> Rows:
    """Less those that have only ever been in the store."""
    return [
        (revision, trial.number, index, *codec.encode_detail(run.detail))
        for trial in trials
        for index, run in enumerate(trial.runs)
        if run.status not in UNFINISHED and (isinstance(run.content, Detail) or run.content.is_loaded)
    ]


def _put(connection: sqlite3.Connection, revisions: Iterable[Revision], trials: Rows, details: Rows) -> None:
    rows = ((each.number, each.created, codec.encode_revision(each)) for each in revisions)
    connection.executemany("REPLACE INTO revisions VALUES (?, ?, ?)", rows)
    connection.executemany("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?)", trials)
    connection.executemany("REPLACE INTO details VALUES (?, ?, ?, ?, ?)", details)


class Store:
    """Anyone can read it, in whichever format it is. Only `claim` migrates it."""

    def __init__(self, root: str | Path, name: str) -> None:
        self.name, self.root = name, Path(root)
        self.folder = self.root / file_name(name)
        if other := in_another_case(self.folder):
            raise StoreError(
                f"The store has a sweep {urllib.parse.unquote(other)!r}, and this file system cannot tell that "
                f"from {name!r}. Spell it the same, or choose another name."
            )
        self._database = Database(self.folder / _FILE, name)
        self._lock = WriterLock(self.folder / "lock")
        self._written: Revision | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.root, self.name)

    def folders(self, revision: int) -> Folders:
        return Folders(self.folder / f"revision-{revision}")

    def _format(self, connection: sqlite3.Connection) -> int:
        """0 for a file with nothing in it yet."""
        application, version, tables = (
            connection.execute(query).fetchone()[0]
            for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        if version > FORMAT:
            raise StoreError(
                f"{self._database.path} has store format {version}, and this labtrials reads up to {FORMAT}. "
                "It was written by a newer release: upgrade labtrials. The file is unchanged."
            )
        if tables and application != _APPLICATION_ID:
            raise sqlite3.DatabaseError("not a labtrials store")
        return int(version) if tables else 0

    def _select(self, query: str, *arguments: Any) -> tuple[int, Rows]:
        """The format, and the rows. They are decoded once the file is free again."""

        def select(connection: sqlite3.Connection) -> tuple[int, Rows]:
            version = self._format(connection)
            return version, connection.execute(query, arguments).fetchall() if version else []

        return self._database.transaction(select) if os.path.exists(self._database.path) else (0, [])

    def revisions(self) -> list[Revision]:
        """The one that was run last comes first."""
        version, rows = self._select("SELECT info FROM revisions")
        with self._database.explained():
            found = [format_1.revision(plain.loads(t)) if version == 1 else codec.decode_revision(t) for (t,) in rows]
        return sorted(found, key=lambda each: -each.opened)

    def revision(self, number: int | None) -> Revision:
        revisions = {each.number: each for each in self.revisions()}
        if not revisions:
            names = stored_names(self.root)
            hint = did_you_mean(self.name, names) or (f" It has: {', '.join(names[:20])}." if names else "")
            raise StoreError(f"There is no sweep {self.name!r} in {self.root}.{hint}")
        if number is not None and number not in revisions:
            raise StoreError(f"The sweep {self.name!r} has no revision {number!r}. It has 1 to {max(revisions)}.")
        return next(iter(revisions.values())) if number is None else revisions[number]

    def trials(self, revision: int, after: int = -1) -> list[TrialRecord]:
        running_elsewhere = self._lock.is_held_by_another()
        query = "SELECT record, live FROM trials WHERE revision = ? AND number > ? ORDER BY number"
        version, rows = self._select(query, revision, after)
        with self._database.explained(), _collector_paused():
            trials = self._decode_trials(version, revision, [text for text, _ in rows])
        return [
            dataclasses.replace(trial, status="running", error=None, lost=False)
            if live and running_elsewhere
            else trial
            for trial, (_, live) in zip(trials, rows, strict=True)
        ]

    def _decode_trials(self, version: int, revision: int, texts: Sequence[str]) -> list[TrialRecord]:
        load = functools.partial(self.detail, revision)
        if version != 1:
            return [codec.decode_trial(text, load) for text in texts]
        folders, trials = self.folders(revision), []
        holders = folders.with_artifacts()
        for fields in map(plain.loads, texts):
            names = artifacts.names(folders.artifacts(number)) if (number := fields["number"]) in holders else ()
            trials.append(format_1.trial(fields, StoredDetail(functools.partial(load, number)), names, len(holders)))
        return trials

    def detail(self, revision: int, number: int, run: int | None = None) -> Detail:
        """With no `run`, of the last one."""
        version, rows = self._select("SELECT * FROM details WHERE revision = ? AND number = ?", revision, number)
        rows = [row for row in rows if version == 1 or run in (None, row[2])]
        with self._database.explained():
            return codec.decode_detail(*max(rows)[-2:]) if rows else Detail()

    def claim(self) -> None:
        """Makes this the sweep's only writer, until `release`."""

        def prepare(connection: sqlite3.Connection) -> None:
            self._bring_up_to_date(connection)
            connection.execute("UPDATE trials SET live = 0 WHERE live")

        try:
            self._take_lock()
            self._database.transaction(prepare, write=True)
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
                f"The sweep {self.name!r} is already running in another kernel or process. Stop it there, "
                f"or use another name. lt.load({self.name!r}) reads it meanwhile."
            )

    def release(self) -> None:
        self._lock.release()

    def _bring_up_to_date(self, connection: sqlite3.Connection) -> None:
        version = self._format(connection)
        if version == 1:
            self._migrate(connection)
        for statement in () if version else _SCHEMA:
            connection.execute(statement)

    def _migrate(self, connection: sqlite3.Connection) -> None:
        """All in one transaction, so that a kill leaves format 1 whole."""
        for table in ("revisions", "trials", "details"):
            connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        for statement in _SCHEMA:
            connection.execute(statement)
        for (text,) in connection.execute("SELECT info FROM old_revisions").fetchall():
            number = (revision := format_1.revision(plain.loads(text))).number
            rows = connection.execute("SELECT record FROM old_trials WHERE revision = ?", (number,))
            trials = self._decode_trials(1, number, [text for (text,) in rows])
            _put(connection, [revision], [_trial_row(number, trial) for trial in trials], [])
            connection.executemany(
                "INSERT INTO details SELECT revision, number, ?, info, curves FROM old_details "
                "WHERE revision = ? AND number = ?",
                ((len(trial.runs) - 1, number, trial.number) for trial in trials),
            )
        for table in ("revisions", "trials", "details"):
            connection.execute(f"DROP TABLE old_{table}")

    def write(
        self, revision: Revision, changed: Sequence[TrialRecord], everything: Sequence[TrialRecord], patience: float
    ) -> bool:
        """One commit. If the file lacks the revision, as after a deletion, it gets `everything`. Returns whether so."""

        def put(connection: sqlite3.Connection) -> bool:
            self._bring_up_to_date(connection)
            found = connection.execute("SELECT created FROM revisions WHERE revision = ?", (number,)).fetchone()
            if found and found[0] != revision.created:
                raise self._database.error("it was deleted, and another sweep has its place. Move that aside")
            trials = changed if found else everything
            revisions = [] if found and revision is self._written else [revision]
            _put(connection, revisions, [_trial_row(number, trial) for trial in trials], _detail_rows(number, trials))
            return not found

        number = revision.number
        self._take_lock()  # Its file may have been deleted with the rest.
        anew = self._database.transaction(put, write=True, patience=patience)
        self._written = revision
        return anew
