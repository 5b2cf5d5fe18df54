"""A controller's working copy of the state, and what follows from changing it: the store, the artifacts, the notes."""

import collections
import contextlib
import dataclasses
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError, StoreError
from labtrials.core.messages import Ask, Display, Notice, Text
from labtrials.core.revisions import Revision
from labtrials.core.trials import UNFINISHED, Purpose, TrialRecord
from labtrials.engine.commands import Steering
from labtrials.engine.publishing import Publisher
from labtrials.engine.retention import Retention
from labtrials.engine.write_buffer import WriteBuffer
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.storage import unnamed
from labtrials.storage.folders import Folders
from labtrials.storage.store import Store
from labtrials.transfer.fingerprint import changes
from labtrials.worker.checkpoints import WEIGHT_NOTES

_MOST_NOTES = 100


class StaleSweepError(SetupError):
    """Its store has moved on, so it can no longer add to that."""


def _with_what_was_stored(ours: Revision, stored: Revision, opened: int) -> Revision:
    scored_by = stored if stored.found_metric else ours
    return dataclasses.replace(
        ours,
        opened=opened,
        spent=max(ours.spent, stored.spent),
        suggested={**stored.suggested, **ours.suggested},
        files={**stored.files, **ours.files},
        outputs=tuple(dict.fromkeys((*ours.outputs, *stored.outputs))),
        found_metric=scored_by.found_metric,
        metric_reason=scored_by.metric_reason,
        objectives=ours.objectives if ours.objectives[0].metric else scored_by.objectives,
    )


def later_edits(ours: Revision, theirs: Revision) -> dict[str, Any]:
    """Their space and limits, if those are not ours. An edit of these starts no new revision."""
    if all(getattr(ours, name) == getattr(theirs, name) for name in ("space", "require", "limits", "baseline")):
        return {}
    edited = ("space", "axes", "unread", "require", "limits", "baseline", "n", "code")
    return {name: getattr(theirs, name) for name in edited}


def _has_gone_further(stored: TrialRecord, ours: TrialRecord) -> bool:
    """Whether it has been resumed, promoted or confirmed elsewhere, or has ended there since it was read."""
    has_more_runs = len(stored.all_runs) > len(ours.all_runs) or stored.confirmed_repeats > ours.confirmed_repeats
    return has_more_runs or ours.status in UNFINISHED or any(run.status == "cancelled" for run in ours.confirm_runs)


class SweepState:
    """`is_claimed` says that the store has been ours ever since the state was read from it."""

    def __init__(
        self, state: Snapshot, folders: Folders, store: Store | None, is_claimed: bool = True, is_detached: bool = False
    ) -> None:
        self.state, self.folders, self.store = state, folders, store
        self._is_detached = is_detached
        self._publisher: Publisher | None = None
        self._notebook = None if store else unnamed.this_notebook()
        """Where an unnamed sweep comes from, until it has been given a store."""
        self._seconds_run, self._clock = 0.0, time.monotonic()
        self.outbox: collections.deque[Text | Display | Notice] = collections.deque(maxlen=5000)
        """For the user's thread to print."""
        self.questions: collections.deque[tuple[int, Ask]] = collections.deque()
        """For the user's thread to answer, each with its trial's number."""
        self._write_buffer = WriteBuffer(store, self.note, self.outbox.append)
        self._retention: Retention | None = None
        self._may_be_behind = not is_claimed

    def change(self, **fields: Any) -> None:
        self.state = dataclasses.replace(self.state, **fields)

    def change_batch(self, purpose: Purpose | None, **fields: Any) -> None:
        purpose = purpose or self.state.revision.purpose
        batch = self.state.batch(purpose)
        if any(getattr(batch, name) != value for name, value in fields.items()):
            self.change(batches={**self.state.batches, purpose: dataclasses.replace(batch, **fields)})

    def note(self, notice: Notice) -> None:
        """Each notice is given only once."""
        if notice.text and notice not in self.state.notes and len(self.state.notes) < _MOST_NOTES:
            self.change(notes=(*self.state.notes, notice))
            self.outbox.append(notice)

    @contextlib.contextmanager
    def guarded(self, purpose: Purpose | None = None) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # A sampler can raise anything, and the thread must live on.
            self.fail(error, purpose)

    def fail(self, error: BaseException, purpose: Purpose | None = None) -> None:
        """The first error is the batch's. Later ones may only follow from it, and are warnings."""
        if self.state.batch(purpose).error is None:
            self.change_batch(purpose, error=error)
        else:
            self.note(Notice(f"After the sweep's error came another: {type(error).__name__}: {error}", warning=True))

    def put(self, trial: TrialRecord, store: bool = True) -> None:
        """Without `store` if only its curves, its output and the like have grown."""
        self.state = self.state.with_trial(trial)
        if store:
            self._write_buffer.add(trial.number)

    def import_trials(self, trials: Sequence[TrialRecord], suggested: Mapping[str, Dimension]) -> None:
        revision = self.state.revision
        self.change(revision=dataclasses.replace(revision, suggested={**suggested, **revision.suggested}))
        by_number = {trial.number: trial for trial in self.state.trials}
        by_number |= {trial.number: objectives.judge(trial, revision) for trial in trials}
        self.state = self.state.with_trials(by_number[number] for number in sorted(by_number))
        self._write_buffer.add(*(trial.number for trial in trials))

    def revise(self, revision: Revision) -> bool:
        """Returns whether the finished trials were scored again, because the metric has changed."""
        before, trials = self.state.revision, self.state.trials
        if revision is not before:
            self.change(revision=revision)
        if (revision.metric, revision.maximize, revision.question) == (before.metric, before.maximize, before.question):
            return False
        finished = [trial for trial in trials if trial.purpose == "search" and trial.status not in UNFINISHED]
        again = {trial.number for trial in finished if trial.run.status in ("ok", "pruned")}
        self._write_buffer.add(*again)
        self.state = self.state.with_trials(objectives.judge(t, revision) if t.number in again else t for t in trials)
        if revision.metric_reason and revision.metric != before.metric:
            self.note(Notice(f"The score is {revision.metric}, since {revision.metric_reason}."))
        elif before.metric not in (None, revision.metric) and not revision.single:
            text = f"The score is {revision.metric}, which most trials have, and no longer {before.metric}."
            self.note(Notice(f"{text} To choose, name the metric with minimize or maximize.", warning=True))
        return True

    def learn_from(self, sources: list[str]) -> None:
        revision = self.state.revision
        learnt_from = tuple(dict.fromkeys((*revision.learnt_from, *sources)))
        if learnt_from != revision.learnt_from:
            self.change(revision=dataclasses.replace(revision, learnt_from=learnt_from))
            text = f"Learning from {', '.join(sources)}. To start cold, use learn_from=False, or --learn-from off."
            self.outbox.append(Notice(text))

    def claim(self, keep_best: int, to_search: bool) -> None:
        """Before it runs. Another kernel, or another run of the cell, may have added to the store meanwhile."""
        if self.store and not self.state.unsaved:
            self.store.claim()
            if self._may_be_behind and self.state.revision.name:
                self._catch_up(self.store)
        if self.store and self.state.revision.name:
            self._publisher = Publisher(self.store.mailbox, self._is_detached)
        self._clock = time.monotonic()
        self.folders.set_aside_from(self.state.next_number)
        if self._write_buffer.later_edits and not to_search:  # Which trials are the best is no longer for us to say.
            keep_best = sys.maxsize
        self._retention, self._may_be_behind = Retention(self.state, self.folders, keep_best), True

    def falls_behind(self) -> None:
        """Another process has the store now."""
        self._may_be_behind = True

    def take_commands(self) -> list[Steering]:
        """Those of other processes."""
        return self._publisher.take_commands() if self._publisher else []

    def store_own_space(self) -> None:
        """The store has the space and the limits of the latest search. A refit or a confirmation leaves them alone."""
        self._write_buffer.later_edits = {}

    def _catch_up(self, store: Store) -> None:
        ours, revisions = self.state.revision, store.revisions()
        stored = next((revision for revision in revisions if revision.number == ours.number), None)
        if stored is None:
            return
        if stored.created != ours.created or changes(stored.fingerprint, ours.fingerprint):
            raise StaleSweepError(f"{ours.name!r} has been run with other code or data since. Run its cell again.")
        self._write_buffer.later_edits = later_edits(ours, stored)
        trials = {trial.number: trial for trial in self.state.trials}
        theirs = {trial.number: trial for trial in store.trials(ours.number)}
        self._write_buffer.add(*trials.keys() - theirs.keys())  # The file was put back from an older copy.
        has_another_metric = stored.found_metric != ours.found_metric
        for number, trial in theirs.items():
            if number not in trials or has_another_metric or _has_gone_further(trial, trials[number]):
                trials[number] = trial
        opened = stored.opened if stored is revisions[0] else revisions[0].opened + 1
        self.change(revision=_with_what_was_stored(ours, stored, opened))
        self.state = self.state.with_trials(trials[number] for number in sorted(trials))

    def commit(self, now: bool = False) -> None:
        if self._retention is None:  # The store is not ours to write.
            return
        stored = self._write_buffer.flush(self.state, now)
        if self._write_buffer.problem != self.state.unsaved:
            self.change(unsaved=self._write_buffer.problem)
        self._retention.after_storing(self.state, stored)

    def store_progress(self) -> None:
        """Stores what has changed, and from time to time the trials that are still running."""
        if self._retention is None:
            return
        self._store_if_it_is_long()
        publisher, began = self._publisher, time.thread_time()
        is_due = publisher is not None and publisher.is_due(self.state)
        if is_due:
            self._write_buffer.add(*(trial.number for trial in self.state.busy if trial.running_runs))
        self.commit()
        if publisher and is_due:
            publisher.progress_was_stored(self.state, time.thread_time() - began)
        if publisher:
            publisher.publish(self.state)

    def _store_if_it_is_long(self) -> None:
        now = time.monotonic()
        self._seconds_run, self._clock = self._seconds_run + now - self._clock, now
        if self._notebook is None or self._seconds_run < unnamed.STORED_AFTER:
            return
        notebook, self._notebook = self._notebook, None
        with contextlib.suppress(StoreError, OSError):  # Nobody asked for it, so the sweep goes on without.
            self.store = self._write_buffer.store = unnamed.new_store(self.folders, notebook)
            self._write_buffer.start_afresh(self.state)

    def drop_artifacts(self, number: int, repeat: int) -> None:
        shutil.rmtree(self.folders.artifacts(number, repeat), ignore_errors=True)

    def drop_files(self, number: int, repeat: int) -> None:
        shutil.rmtree(self.folders.files(number, repeat), ignore_errors=True)
        self.drop_checkpoints(number, repeat)

    def drop_checkpoints(self, number: int, repeat: int, keeps_notes: bool = False) -> None:
        """The notes say what a plain loop measured on which weights, which `extend` needs."""
        folder = self.folders.checkpoints(number, repeat)
        if folder.exists():
            for path in list(folder.glob("*/")) if keeps_notes and (folder / WEIGHT_NOTES).exists() else [folder]:
                shutil.rmtree(path, ignore_errors=True)

    def release(self) -> None:
        self._retention = self._publisher = None
        if self.store:
            self.store.release()
