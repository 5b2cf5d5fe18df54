"""One named sweep on disk. docs/storage.md describes the format."""

import contextlib
import dataclasses
import errno
import functools
import os
import sqlite3
import urllib.parse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labtrials.core import plain
from labtrials.core.errors import StoreError, did_you_mean
from labtrials.core.gate import GATE
from labtrials.core.records import UNFINISHED, Detail, Record
from labtrials.storage import codec, lock
from labtrials.system import processes
from labtrials.transfer.artifacts import file_name

FORMAT = 1
_APPLICATION_ID = 0x4C545231
_FILE = "sweep.sqlite"
_SCHEMA = (
    "CREATE TABLE revisions (revision INTEGER PRIMARY KEY, info TEXT NOT NULL)",
    """CREATE TABLE trials (
        revision INTEGER, number INTEGER, status TEXT NOT NULL, score REAL, live INTEGER NOT NULL,
        record TEXT NOT NULL, PRIMARY KEY (revision, number))""",
    """CREATE TABLE details (
        revision INTEGER, number INTEGER, info TEXT NOT NULL, curves BLOB NOT NULL,
        PRIMARY KEY (revision, number))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass
class Revision:
    """What a run of trials had in common."""

    name: str | None
    number: int
    single: bool
    code: str
    fingerprint: dict[str, str]
    seed: int
    metric: str | None
    """The metric that was asked for."""
    maximize: bool
    found_metric: str | None = None
    space: dict[str, str] = field(default_factory=dict)
    axes: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, float | None] = field(default_factory=dict)
    n: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    created: float = 0.0


def stored_names(store: str | Path) -> list[str]:
    return sorted(
        urllib.parse.unquote(path.parent.name, errors="surrogatepass") for path in Path(store).glob(f"*/{_FILE}")
    )


class Store:
    """No connection outlasts a call, so none is open at a fork."""

    def __init__(self, store: str | Path, name: str) -> None:
        self.name, self.store = name, Path(store)
        self.folder = self.store / file_name(name)
        self._path = self.folder / _FILE
        self._lock: int | None = None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, KeyError, TypeError) as error:
            raise StoreError(self._explain(error)) from error

    def _explain(self, error: Exception) -> str:
        code, number = getattr(error, "sqlite_errorname", ""), getattr(error, "errno", None)
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")) or number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            problem = "the disk is full, or failing. Free some space, then run the sweep again"
        elif code.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            problem = "another program has it locked. Close that, then try again"
        elif code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")) or isinstance(error, OSError):
            problem = "it is read-only, or not a folder that you can write to. Choose another with store="
        else:
            problem = "the file is damaged. Restore it from a copy, or move it aside or use another name"
        return f"The sweep {self.name!r} at {self._path}: {problem}. What was stored is unchanged. ({error})"

    @contextlib.contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        # A reader opens for writing too where it may, to roll back what a killed writer left half done.
        address = f"{self._path.absolute().as_uri()}?mode={'rwc' if write else 'rw'}"
        with GATE, self._explained(), contextlib.closing(sqlite3.connect(address, timeout=20, uri=True)) as connection:
            # Not WAL, which fails on the network file systems that clusters keep homes on.
            connection.execute("PRAGMA journal_mode = PERSIST" if write else "SELECT 1")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.commit()

    def _has_tables(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = (
            connection.execute(query).fetchone()[0]
            for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        )
        if version > FORMAT:
            raise StoreError(
                f"{self._path} has store format {version}, and this labtrials reads up to {FORMAT}. "
                "It was written by a newer release: upgrade labtrials. The file is unchanged."
            )
        if tables and application != _APPLICATION_ID:
            raise sqlite3.DatabaseError("not a labtrials store")
        return bool(tables)

    def claim(self) -> None:
        """Makes this process the sweep's only writer, until `release`."""
        with self._explained():
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = lock.acquire(self.folder / "lock")
        if self._lock is None:
            raise StoreError(
                f"The sweep {self.name!r} is already running in another kernel or process. Stop it there, "
                f"or use another name. lt.load({self.name!r}) reads it meanwhile."
            )
        try:
            with self._transaction(write=True) as connection:
                for statement in () if self._has_tables(connection) else _SCHEMA:
                    connection.execute(statement)
                connection.execute("UPDATE trials SET live = 0 WHERE live")
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        processes.close(self._lock)
        self._lock = None

    def revisions(self) -> list[Revision]:
        if not os.path.exists(self._path):
            return []
        with self._transaction() as connection:
            rows = (
                connection.execute("SELECT info FROM revisions ORDER BY revision")
                if self._has_tables(connection)
                else ()
            )
            return [Revision(**plain.loads(info)) for (info,) in rows]

    def revision(self, number: int | None) -> Revision:
        revisions = {each.number: each for each in self.revisions()}
        if not revisions:
            names = stored_names(self.store)
            hint = did_you_mean(self.name, names) or (f" It has: {', '.join(names[:20])}." if names else "")
            raise StoreError(f"There is no sweep {self.name!r} in {self.store}.{hint}")
        if number is not None and number not in revisions:
            raise StoreError(f"The sweep {self.name!r} has no revision {number!r}. It has 1 to {max(revisions)}.")
        return revisions[max(revisions) if number is None else number]

    def records(self, revision: int) -> list[Record]:
        elsewhere = self._lock is None and lock.is_held(self.folder / "lock")
        records, load_detail = [], functools.partial(self._detail, revision)
        with self._transaction() as connection:
            query = "SELECT record, live FROM trials WHERE revision = ? ORDER BY number"
            for text, live in connection.execute(query, (revision,)):
                records.append(record := codec.decode_record(text, load_detail))
                if live and elsewhere:
                    record.status, record.error, record.lost = "running", None, False
        return records

    def _detail(self, revision: int, number: int) -> Detail:
        with self._transaction() as connection:
            query = "SELECT info, curves FROM details WHERE revision = ? AND number = ?"
            row = connection.execute(query, (revision, number)).fetchone()
            return codec.decode_detail(*row) if row else Detail()

    def write(self, revision: Revision, records: Iterable[Record], with_revision: bool) -> None:
        """One commit."""
        with self._transaction(write=True) as connection:
            if with_revision:
                connection.execute(
                    "REPLACE INTO revisions VALUES (?, ?)", (revision.number, plain.dumps(vars(revision)))
                )
            for record in records:
                key, live = (revision.number, record.number), record.status in UNFINISHED
                if live:
                    # Stored as what it becomes if we die now, so that no row ever needs repair.
                    error = f"Trial {record.number} was running when its kernel died."
                    record = dataclasses.replace(record, status="cancelled", lost=True, error=error)
                else:
                    connection.execute(
                        "REPLACE INTO details VALUES (?, ?, ?, ?)", key + codec.encode_detail(record.detail)
                    )
                row = (*key, record.status, record.score, live, codec.encode_record(record))
                connection.execute("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?)", row)
