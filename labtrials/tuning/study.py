"""The state of one revision of a sweep. It is read and changed under the gate."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labtrials.core.errors import SetupError
from labtrials.core.messages import Display, Growth, Machine, Mark, Text
from labtrials.core.options import Options
from labtrials.core.records import Record
from labtrials.core.space import Space
from labtrials.storage.store import Revision, Store

if TYPE_CHECKING:
    from labtrials.sources.source import Source


class Listener:
    """Called on the loop's thread, under the gate: be quick, and wait for nothing."""

    def changed(self, record: Record) -> None: ...

    def output(self, record: Record, item: Text | Display) -> None: ...

    def noted(self, text: str, warning: bool) -> None: ...

    def tick(self) -> None:
        """Several times a second while trials run, and at the start and the end."""


@dataclass
class Live:
    """What matters about a trial only while it runs."""

    progress: tuple[float | None, str] | None = None
    idle: float = 0.0
    memory: int = 0
    marks: list[Mark] = field(default_factory=list)
    growth: Growth | None = None


class Study:
    def __init__(
        self,
        revision: Revision,
        space: Space,
        records: list[Record],
        folder: Path,
        archive: Store | None,
        options: Options,
        source: "Source | None" = None,
    ) -> None:
        self.revision, self.space, self.records = revision, space, records
        self.folder, self.archive, self.options, self.source = folder, archive, options, source
        self.listeners: list[Listener] = []
        self.notes: dict[str, bool] = {}
        """Each line for the user, and whether it is a warning."""
        self.printed: set[str] = set()
        """The notes that are in the cell's output already."""
        self.live: dict[int, Live] = {}
        self.machine: Machine | None = None
        self.running = self.paused = False
        self.workers = 1
        self.error: BaseException | None = None
        self._best: Record | None = None
        self._best_known = False
        self._unsaved: dict[Record, None] = {}
        self._saved_revision = ""
        self._holders: list[Record] | None = None

    @property
    def metric(self) -> str | None:
        return self.revision.metric or self.revision.found_metric

    @property
    def sign(self) -> int:
        return -1 if self.revision.maximize else 1

    def counts(self, record: Record) -> bool:
        """Whether a trial counts towards `n` and `best` with today's space and limits."""
        if record.status == "cancelled":
            return False
        return self.revision.single or (self.space.contains(record.point) and not self._limit_raised(record))

    def _limit_raised(self, record: Record) -> bool:
        limit = {"oom": "memory", "timeout": "trial_timeout", "stalled": "stall"}.get(record.status)
        if limit is None:
            return False
        today, then = self.revision.limits.get(limit), record.limits.get(limit)
        if limit == "memory" and self.revision.limits.get("shrink") and not record.limits.get("shrink"):
            return True
        if today is None:
            return then is not None
        reached = then or record.limits.get("cap" if limit == "memory" else limit)
        return reached is not None and today > reached

    def loss(self, record: Record) -> float | None:
        """The score with its sign turned so that lower is better; None if the trial cannot be the best."""
        if record.status != "ok" or record.score is None or record.metric != self.metric:
            return None
        return record.score * self.sign

    def ranked(self, records: Iterable[Record]) -> list[Record]:
        scored = (record for record in records if self.loss(record) is not None and self.counts(record))
        return sorted(scored, key=lambda record: (self.loss(record), record.number))

    @property
    def best(self) -> Record | None:
        if not self._best_known:
            self._best, self._best_known = next(iter(self.ranked(self.records)), None), True
        return self._best

    def adopt(self, records: list[Record]) -> None:
        """Takes in what was stored by someone else."""
        self.records += records
        self._best_known, self._holders = False, None
        for record in records:
            for listener in self.listeners:
                listener.changed(record)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy can be read, in a worker for one, but not run."""
        options = Options(name=self.options.name, store=self.options.store)
        archive = self.archive and Store(self.archive.store, self.archive.name)
        return Study, (self.revision, self.space, self.records, self.folder, archive, options)

    def refuse_if_from_fmin(self) -> None:
        if not self.space.axes and any(record.point for record in self.records[:1]):
            raise SetupError("This sweep came from lt.fmin, whose space is hyperopt's. Use its trials=, or lt.sweep.")

    def files_of(self, record: Record) -> Path:
        return self.folder / "files" / str(record.number)

    def artifacts_of(self, record: Record) -> Path:
        return self.folder / "artifacts" / str(record.number)

    def note(self, text: str, warning: bool = False) -> None:
        if text and text not in self.notes and len(self.notes) < 100:
            self.notes[text] = warning
            for listener in self.listeners:
                listener.noted(text, warning)

    def touch(self, record: Record) -> None:
        """A record has a new status. Listeners hear of it once it is stored."""
        self._unsaved[record] = None
        self._best = next(iter(self.ranked(filter(None, (self.best, record)))), None)

    def commit(self) -> None:
        records, self._unsaved = list(self._unsaved), {}
        if self.archive:
            mark = f"{self.revision.found_metric}/{self.revision.n}"
            if records or mark != self._saved_revision:
                self.archive.write(self.revision, records, with_revision=mark != self._saved_revision)
            self._saved_revision = mark
        for record in records:
            for listener in self.listeners:
                listener.changed(record)
        self._drop_artifacts([record for record in records if record.status not in ("pending", "running")])

    def _drop_artifacts(self, finished: list[Record]) -> None:
        if self._holders is None:
            numbers = {path.name for path in (self.folder / "artifacts").glob("*")}
            self._holders = [r for r in self.records if str(r.number) in numbers and r.number not in self.live]
        elif not (new := [record for record in finished if self.artifacts_of(record).exists()]):
            return
        else:
            self._holders += new
        holders, count = self._holders, self.options.keep_best
        kept = self.ranked(holders)[:count]
        if self.revision.single and count:
            # The run that was just made is there to be looked at, and runs without a score rank by age.
            unscored = [each for each in reversed(holders) if each.status == "ok" and self.loss(each) is None]
            kept += holders[-1:] + unscored[: count - len(kept)]
        # A good trial outside today's space may be inside tomorrow's.
        kept += [each for each in holders if each.status == "ok" and not self.counts(each)]
        for record in set(holders).difference(kept):
            shutil.rmtree(self.artifacts_of(record), ignore_errors=True)
        self._holders = [each for each in holders if each in kept]
