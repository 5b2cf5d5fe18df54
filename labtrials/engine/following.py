"""A sweep that another process is running: reading its state from the store, and passing commands on to it."""

import dataclasses
import time

from labtrials.core.errors import SetupError, TrialError
from labtrials.core.messages import Machine, Notice, Progress
from labtrials.core.trials import Live
from labtrials.engine.commands import Steering, Watch
from labtrials.engine.publishing import WATCHED_FOR, encode_command
from labtrials.results.snapshot import Batch, Runner, Snapshot, snapshot_of_stored
from labtrials.storage.codec import Json
from labtrials.storage.store import Store
from labtrials.storage.tables import Seen

_INTERVAL, _SHARE_OF_TIME = 0.2, 0.1
_FEW_TRIALS = 20


def _says_it_runs(status: Json) -> bool:
    return any(batch["phase"] != "idle" for batch in status["batches"].values())


def running_revision(store: Store) -> int | None:
    """The revision that another process is running. The lock tells whether its status is still true."""
    status = store.mailbox.status()
    return status["revision"] if status and _says_it_runs(status) and store.is_claimed_by_another else None


def _with_live_runs(state: Snapshot, rows: list[list[object]]) -> Snapshot:
    by_run = {(number, repeat): (progress, idle) for number, repeat, progress, idle in rows}
    for trial in state.busy:
        for run in trial.running_runs:
            progress, idle = by_run.get((trial.number, run.repeat), (None, 0.0))
            live = Live(progress and Progress(*progress), idle)  # type: ignore[arg-type, misc]
            trial = trial.with_run(dataclasses.replace(run, live=live))
        state = state.with_trial(trial)
    return state


def _with_status(state: Snapshot, store: Store, status: Json, is_running: bool) -> Snapshot:
    batches = {}
    for purpose, fields in status["batches"].items():
        error = fields["error"] and TrialError(fields["error"])
        batches[purpose] = Batch(**fields | {"error": error, "phase": fields["phase"] if is_running else "idle"})
    return dataclasses.replace(
        _with_live_runs(state, status["runs"]),
        batches=batches,
        machine=status["machine"] and Machine(**status["machine"]),
        notes=tuple(dict.fromkeys((*state.notes, *(Notice(**note) for note in status["notes"])))),
        unsaved=status["unsaved"] if is_running else "",
        runner=Runner(status["detached"], store.mailbox.takes_our_commands) if is_running else None,
    )


def read_state(store: Store, number: int | None, with_status: bool = True) -> Snapshot:
    """A stored sweep as it is now. A detached one still has its error and notes, which nobody may have seen."""
    status, running = store.mailbox.status(), running_revision(store)
    number = store.revision(number).number
    trials = store.trials(number)
    state = snapshot_of_stored(store.revision(number), trials)  # Its trials may have asked for more meanwhile.
    if with_status and status and status["revision"] == number and (running == number or status["detached"]):
        return _with_status(state, store, status, is_running=running == number)
    return state


class Follower:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: Seen = {}
        self._due = self._watch_due = 0.0

    def post(self, command: Steering) -> None:
        mailbox = self._store.mailbox
        if not mailbox.takes_our_commands:
            raise SetupError(f"{self._store.name!r} is being run by another user, and only they can steer it.")
        mailbox.post(encode_command(command))

    def latest(self, state: Snapshot) -> Snapshot:
        """The state that it is given, if no read is due. Its `runner` is None once the other process has finished."""
        began = time.monotonic()
        if began < self._due:
            return state
        state = self._read(state)
        self._due = time.monotonic() + max(_INTERVAL, (time.monotonic() - began) / _SHARE_OF_TIME)
        if state.runner and state.runner.obeys_us and began > self._watch_due:
            self._watch_due = began + WATCHED_FOR / 2
            self.post(Watch())
        return state

    def _read(self, state: Snapshot) -> Snapshot:
        # A writer stores, then publishes, then lets go of the lock. Reading in the other order misses nothing.
        store, number = self._store, state.revision.number
        is_claimed, status = store.is_claimed_by_another, store.mailbox.status()
        changed = store.trials(number, self._seen)
        state = dataclasses.replace(state, revision=store.revision(number))
        if len(changed) > _FEW_TRIALS:
            trials = {trial.number: trial for trial in (*state.trials, *changed)}
            state = state.with_trials(trials[number] for number in sorted(trials))
        else:
            for trial in changed:
                state = state.with_trial(trial)
        if not status or status["revision"] != number:  # It has ended, and something else has begun.
            return without_a_runner(state)
        if is_claimed or not _says_it_runs(status):
            return _with_status(state, store, status, is_running=_says_it_runs(status))
        killed = f"The process that ran {store.name!r} has died. Finished trials are kept: run its cell again to go on."
        return without_a_runner(state, TrialError(killed))


def without_a_runner(state: Snapshot, error: Exception | None = None) -> Snapshot:
    batches = {state.revision.purpose: Batch(error=error)}
    return dataclasses.replace(state, batches=batches, runner=None, unsaved="")
