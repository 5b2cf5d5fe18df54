"""Reading a database of format 1 or 2 as if it were of today's format, and migrating it."""

import sqlite3
from collections.abc import Callable, Iterable

from labtrials.core import plain
from labtrials.storage import tables
from labtrials.storage.codec import Json
from labtrials.storage.folders import Folders
from labtrials.storage.legacy import format_1, format_2
from labtrials.transfer import artifacts


class OldTables(tables.Tables):
    """`folders` gives those of a revision."""

    def __init__(self, connection: sqlite3.Connection, version: int, folders: Callable[[int], Folders]) -> None:
        super().__init__(connection)
        self._version, self._folders = version, folders

    def _revisions_in_format_2(self) -> list[Json]:
        stored = [plain.loads(text) for (text,) in self._connection.execute("SELECT info FROM revisions")]
        return list(map(format_1.revision, stored)) if self._version == 1 else stored

    def revisions(self) -> list[Json]:
        return list(map(format_2.revision, self._revisions_in_format_2()))

    def _from_format_1(self, revision: int, trials: Iterable[Json]) -> list[Json]:
        folders = self._folders(revision)
        holders = folders.with_artifacts()
        names = {number: artifacts.names(folders.artifacts(number)) for number in holders}
        return [format_1.trial(trial, names.get(trial["number"], []), len(holders)) for trial in trials]

    def trials(self, revision: int) -> list[tables.StoredTrial]:
        query = "SELECT record, live FROM trials WHERE revision = ? ORDER BY number"
        rows = self._connection.execute(query, (revision,)).fetchall()
        trials = [plain.loads(text) for text, _ in rows]
        if self._version == 1:
            trials = self._from_format_1(revision, trials)
        old_revision = next((found for found in self._revisions_in_format_2() if found["number"] == revision), {})
        return [
            tables.StoredTrial(*format_2.trial(trial, old_revision), is_live)
            for trial, (_, is_live) in zip(trials, rows, strict=True)
        ]

    def detail(self, revision: int, number: int, position: int | None) -> tuple[str, bytes] | None:
        """Format 1 kept only that of a trial's last attempt, which then stands for each."""
        return super().detail(revision, number, None if self._version == 1 else position)

    def migrate(self) -> None:
        """The caller's transaction makes it all or nothing, so a kill leaves the old format whole."""
        revisions = self.revisions()
        trials = {revision["number"]: self.trials(revision["number"]) for revision in revisions}
        self._connection.execute("DROP TABLE revisions")
        self._connection.execute("DROP TABLE trials")
        if self._version == 1:
            self._connection.execute("ALTER TABLE details RENAME TO old_details")
        today = tables.Tables(self._connection)
        today.create()
        for revision in revisions:
            today.put_revision(revision)
            for trial, runs, _ in trials[revision["number"]]:
                today.put_trial(revision["number"], trial, is_live=False)
                today.put_runs(revision["number"], trial["number"], dict(enumerate(runs)))
        if self._version == 1:
            last_run = "SELECT max(run) FROM runs WHERE revision = old.revision AND number = old.number"
            columns = f"revision, number, ({last_run}), info, curves"
            self._connection.execute(f"INSERT INTO details SELECT {columns} FROM old_details AS old")
            self._connection.execute("DROP TABLE old_details")
