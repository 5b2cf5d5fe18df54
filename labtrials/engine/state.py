"""A controller's working copy of the state, and what follows from changing it: the store, the artifacts, the notes."""

import collections
import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Iterator
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.messages import Ask, Display, Notice, Text
from labtrials.core.repeats import can_resume
from labtrials.core.revisions import Confirmation, Revision
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.engine.retention import Retention
from labtrials.engine.write_buffer import WriteBuffer
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.storage.folders import Folders
from labtrials.storage.store import Store
from labtrials.transfer.fingerprint import changes

_MOST_NOTES = 100


class SweepState:
    """`is_fresh` if the store has been claimed since the state was read from it."""

    def __init__(
        self, state: Snapshot, folders: Folders, store: Store | None, keep_best: int, is_fresh: bool = True
    ) -> None:
        self.state, self.folders, self._store, self._keep_best = state, folders, store, keep_best
        self.outbox: collections.deque[Text | Display | Notice] = collections.deque(maxlen=5000)
        """For the user's thread to print."""
        self.questions: collections.deque[tuple[int, Ask]] = collections.deque()
        """For the user's thread to answer, each with its trial's number."""
        self._write_buffer = WriteBuffer(store, self.note, self.outbox.append)
        self._retention: Retention | None = None
        self._has_run = not is_fresh

    def change(self, **fields: Any) -> None:
        self.state = dataclasses.replace(self.state, **fields)

    def note(self, notice: Notice) -> None:
        """Once."""
        if notice.text and notice not in self.state.notes and len(self.state.notes) < _MOST_NOTES:
            self.change(notes=(*self.state.notes, notice))
            self.outbox.append(notice)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """The first error is the sweep's. Later ones may only follow from it, and are warnings."""
        try:
            yield
        except BaseException as error:  # A sampler can raise anything, and the thread must live on.
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if self.state.error is None:
            self.change(error=error)
        else:
            self.note(Notice(f"After the sweep's error came another: {type(error).__name__}: {error}", warning=True))

    def put(self, trial: TrialRecord, store: bool = True) -> None:
        """`store` unless only its curves, output and the like have grown."""
        self.state = self.state.with_trial(trial)
        if store:
            self._write_buffer.add(trial.number)

    def revise(self, revision: Revision) -> bool:
        """Returns whether the finished trials were scored again, because the metric has changed."""
        before = self.state.revision
        self.change(revision=revision)
        if (revision.metric, revision.maximize, revision.question) == (before.metric, before.maximize, before.question):
            return False
        trials, state = self.state.trials, self.state
        if not revision.single:
            again = {
                each.number
                for each in trials
                if each.run.status in ("ok", "pruned") and each.status not in UNFINISHED and each.origin is None
            }
            trials = tuple(objectives.judge(each, revision) if each.number in again else each for each in trials)
            self._write_buffer.add(*again)
        self.state = state.with_trials(trials)
        if revision.metric_reason and revision.metric != before.metric:
            self.note(Notice(f"The score is {revision.metric}, since {revision.metric_reason}."))
        elif before.metric not in (None, revision.metric) and not revision.single:
            text = f"The score is {revision.metric}, which most trials have, and no longer {before.metric}."
            self.note(Notice(f"{text} To choose, name the metric with minimize or maximize.", warning=True))
        return True

    def learn_from(self, sources: list[str]) -> None:
        revision = self.state.revision
        if sources:
            self.change(
                revision=dataclasses.replace(revision, learnt_from=(*dict.fromkeys((*revision.learnt_from, *sources)),))
            )
            text = f"Learning from {', '.join(sources)}. To start cold, use learn_from=False, or --learn-from off."
            self.outbox.extend([Notice(text)] * (self.state.revision.learnt_from != revision.learnt_from))

    def claim(self) -> None:
        """Before it runs. Another kernel, or another run of the cell, may have added to the store meanwhile."""
        if self._store and not self.state.unsaved:
            self._store.claim()
            if self._has_run:
                self._catch_up(self._store)
        self.folders.set_aside_from(self.state.next_number)
        self._retention, self._has_run = Retention(self.state, self.folders, self._keep_best), True

    def _catch_up(self, store: Store) -> None:
        ours, revisions = self.state.revision, store.revisions()
        if (stored := next((each for each in revisions if each.number == ours.number), None)) is None:
            return
        if stored.created != ours.created or changes(stored.fingerprint, ours.fingerprint):
            raise SetupError(f"{ours.name!r} has been run with other code or data since. Run its cell again.")
        theirs = {trial.number: trial for trial in store.trials(ours.number)}
        # Ours are as stored, unless the metric has changed there, or the file was put back from an older copy.
        trials = {trial.number: trial for trial in self.state.trials}
        self._write_buffer.add(*trials.keys() - theirs.keys())
        resumable = {
            number: theirs[number]
            for number in theirs
            if number in trials and (can_resume(trials[number]) or trials[number].run.screened_at)
        }
        trials = theirs | trials | resumable if stored.found_metric == ours.found_metric else trials | theirs
        opened = stored.opened if stored is revisions[0] else revisions[0].opened + 1
        found = stored if stored.found_metric else ours
        known: dict[str, Any] = {
            "suggested": {**stored.suggested, **ours.suggested},
            "confirmation": stored.confirmation,
        }
        known |= {
            "files": {**stored.files, **ours.files},
            "outputs": (*dict.fromkeys((*ours.outputs, *stored.outputs)),),
        }
        known |= {"found_metric": found.found_metric, "metric_reason": found.metric_reason}
        known |= {} if ours.objectives[0].metric else {"objectives": found.objectives}
        self.change(revision=dataclasses.replace(ours, opened=opened, **known))
        self.state = self.state.with_trials(trial for _, trial in sorted(trials.items()))

    def commit(self, now: bool = False) -> None:
        if self._retention is None:  # The store is not ours to write.
            return
        stored = self._write_buffer.flush(self.state, now)
        if self._write_buffer.problem != self.state.unsaved:
            self.change(unsaved=self._write_buffer.problem)
        self._retention.after_storing(self.state, stored)

    def drop_artifacts(self, number: int, repeat: int) -> None:
        shutil.rmtree(self.folders.artifacts(number, repeat), ignore_errors=True)

    def drop_files(self, number: int, repeat: int) -> None:
        shutil.rmtree(self.folders.files(number, repeat), ignore_errors=True)

    def adopt(self, trial: TrialRecord, folders: Folders) -> int:
        if not self.state.running:
            self.claim()
        number = self.state.next_number
        for run, where in itertools.product(trial.current, (Folders.files, Folders.artifacts)):
            if (source := where(folders, trial.number, run.repeat)).exists():
                (target := where(self.folders, number, run.repeat)).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, target)
        runs = tuple(dataclasses.replace(run, suggested=(), ranges={}) for run in trial.runs)
        self.put(dataclasses.replace(trial, number=number, runs=runs, origin=trial.number))
        return number

    def confirm(self, confirmation: Confirmation) -> None:
        if not self.state.running:
            self.claim()
        self.change(revision=dataclasses.replace(self.state.revision, confirmation=confirmation))
        self.state = self.state.with_trials(self.state.trials)

    def release(self) -> None:
        self._retention = None
        if self._store:
            self._store.release()
