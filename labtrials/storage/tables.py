"""The tables of a sweep's database, within one transaction. docs/storage.md describes the format."""

import collections
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from labtrials.core import plain
from labtrials.storage.codec import Json

FORMAT = 3
APPLICATION_ID = 0x4C545231
_TABLES = (
    "revisions (revision INTEGER PRIMARY KEY, created REAL NOT NULL, info TEXT NOT NULL)",
    """trials (revision INTEGER, number INTEGER, status TEXT NOT NULL, score REAL, live INTEGER NOT NULL,
    record TEXT NOT NULL, PRIMARY KEY (revision, number))""",
    "runs (revision INTEGER, number INTEGER, run INTEGER, record TEXT NOT NULL, PRIMARY KEY (revision, number, run))",
    """details (revision INTEGER, number INTEGER, run INTEGER, info TEXT NOT NULL, curves BLOB NOT NULL,
    PRIMARY KEY (revision, number, run))""",
)


Seen = dict[int, int | None]
"""A hash of each trial's row as a reader last saw it. It is None for a live one, whose runs change by themselves."""


class StoredTrial(NamedTuple):
    trial: Json
    runs: list[Json]
    is_live: bool


class Tables:
    """A run is known by its position among all the runs of its trial."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def create(self) -> None:
        for table in _TABLES:
            self._connection.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        self._connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self._connection.execute(f"PRAGMA user_version = {FORMAT}")

    def revisions(self) -> list[Json]:
        return [plain.loads(text) for (text,) in self._connection.execute("SELECT info FROM revisions")]

    def created(self, revision: int) -> float | None:
        row = self._connection.execute("SELECT created FROM revisions WHERE revision = ?", (revision,)).fetchone()
        return row[0] if row else None

    def trials(self, revision: int) -> list[StoredTrial]:
        return self._trials("revision = ?", revision)

    def changed_trials(self, revision: int, seen: Seen) -> tuple[list[StoredTrial], Seen]:
        rows = self._connection.execute("SELECT number, record, live FROM trials WHERE revision = ?", (revision,))
        now = {number: None if live else hash(record) for number, record, live in rows}
        changed = [number for number, mark in now.items() if mark is None or seen.get(number) != mark]
        among = "revision = ? AND number IN (SELECT value FROM json_each(?))"
        return self._trials(among, revision, plain.dumps(changed)), now

    def _trials(self, condition: str, *values: Any) -> list[StoredTrial]:
        runs = collections.defaultdict(list)
        query = f"SELECT record, number FROM runs WHERE {condition} ORDER BY number, run"
        for run, (_, number) in self._decoded(query, values):
            runs[number].append(run)
        query = f"SELECT record, number, live FROM trials WHERE {condition} ORDER BY number"
        return [StoredTrial(trial, runs[number], live) for trial, (_, number, live) in self._decoded(query, values)]

    def _decoded(self, query: str, values: tuple[Any, ...]) -> Iterable[tuple[Json, tuple[Any, ...]]]:
        """Each row's first column, with the row. Read as one text they take less time, and share their keys."""
        rows = self._connection.execute(query, values).fetchall()
        return zip(plain.loads(f"[{','.join(row[0] for row in rows)}]"), rows, strict=True)

    def detail(self, revision: int, number: int, position: int | None) -> tuple[str, bytes] | None:
        """With no position, that of the trial's last run."""
        query = "SELECT info, curves FROM details WHERE revision = ? AND number = ?"
        if position is None:
            rows = self._connection.execute(query, (revision, number)).fetchall()
        else:
            rows = self._connection.execute(f"{query} AND run = ?", (revision, number, position)).fetchall()
        return rows[-1] if rows else None

    def put_revision(self, revision: Json) -> None:
        row = (revision["number"], revision.get("created", 0.0), plain.dumps(revision))
        self._connection.execute("REPLACE INTO revisions VALUES (?, ?, ?)", row)

    def put_trial(self, revision: int, trial: Json, is_live: bool) -> None:
        score = next(iter(trial.get("scores", ())), None)
        row = (revision, trial["number"], trial["status"], score, is_live, plain.dumps(trial))
        # An update leaves the index alone, and SQLite writes no page for a row that is as it was.
        changes = ", ".join(f"{column} = excluded.{column}" for column in ("status", "score", "live", "record"))
        update = f"ON CONFLICT (revision, number) DO UPDATE SET {changes}"
        self._connection.execute(f"INSERT INTO trials VALUES (?, ?, ?, ?, ?, ?) {update}", row)

    def put_runs(self, revision: int, number: int, runs: Mapping[int, Json]) -> None:
        rows = ((revision, number, position, plain.dumps(run)) for position, run in runs.items())
        update = "ON CONFLICT (revision, number, run) DO UPDATE SET record = excluded.record"
        self._connection.executemany(f"INSERT INTO runs VALUES (?, ?, ?, ?) {update}", rows)

    def drop_runs_from(self, revision: int, number: int, position: int) -> None:
        query = "DELETE FROM runs WHERE revision = ? AND number = ? AND run >= ?"
        self._connection.execute(query, (revision, number, position))

    def put_detail(self, revision: int, number: int, position: int, detail: tuple[str, bytes]) -> None:
        self._connection.execute("REPLACE INTO details VALUES (?, ?, ?, ?, ?)", (revision, number, position, *detail))

    def mark_none_as_live(self) -> None:
        self._connection.execute("UPDATE trials SET live = 0 WHERE live")
