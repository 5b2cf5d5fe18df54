"""A running sweep's side of its mailbox: it says how it is getting on, and takes the commands of its owner."""

import contextlib
import dataclasses
import time
import typing

from labtrials.core.trials import Run
from labtrials.engine.commands import Steering, Watch
from labtrials.results.snapshot import Batch, Snapshot
from labtrials.storage.codec import Json
from labtrials.storage.mailbox import Mailbox

WATCHED_FOR = 10.0
"""The seconds for which a `Watch` holds."""
_STEERING = {kind.__name__: kind for kind in typing.get_args(Steering)}
_LOOK_INTERVAL = 0.1
_WATCHED_INTERVAL, _UNWATCHED_INTERVAL, _QUIET_INTERVAL = 0.25, 1.0, 5.0
_WATCHED_SHARE_OF_TIME, _UNWATCHED_SHARE_OF_TIME = 0.1, 0.01
_BYTES_PER_SECOND = 100_000
"""Of the curves and the output of running trials. More would wear a disk for nobody, night after night."""


def encode_command(command: Steering) -> Json:
    return {"command": type(command).__name__, "fields": dataclasses.asdict(command)}


def _encode_batch(batch: Batch) -> Json:
    return vars(batch) | {"error": batch.error and str(batch.error)}


def _running_runs(state: Snapshot) -> list[tuple[int, Run]]:
    return [(trial.number, run) for trial in state.busy for run in trial.running_runs]


def _points(state: Snapshot) -> int:
    return sum(len(curve) for _, run in _running_runs(state) for curve in run.detail.curves.values())


def _bytes(state: Snapshot) -> int:
    details = [run.detail for _, run in _running_runs(state)]
    return 16 * _points(state) + sum(16 * len(d.memory) + len(d.output) + len(str(d.displays)) for d in details)


class Publisher:
    def __init__(self, mailbox: Mailbox, is_detached: bool) -> None:
        self._mailbox, self._is_detached = mailbox, is_detached
        self._looked_at = self._watched_until = self._cost = 0.0
        self._stored_at, self._stored_points, self._stored_bytes = time.monotonic(), 0, 0
        self._published: object = None

    def take_commands(self) -> list[Steering]:
        now = time.monotonic()
        if now - self._looked_at < _LOOK_INTERVAL:
            return []
        self._looked_at, commands = now, []
        for encoded in self._mailbox.take_commands():
            with contextlib.suppress(KeyError, TypeError):  # It comes from a later release.
                commands.append(_STEERING[encoded["command"]](**encoded["fields"]))
        if Watch() in commands:
            self._watched_until = now + WATCHED_FOR
        return commands

    def is_due(self, state: Snapshot) -> bool:
        """Whether to store the running trials now, so that watchers see their curves, and a kill does not cost them."""
        now = time.monotonic()
        if now < self._watched_until:
            return now - self._stored_at > max(_WATCHED_INTERVAL, self._cost / _WATCHED_SHARE_OF_TIME)
        usual = _QUIET_INTERVAL if _points(state) == self._stored_points else _UNWATCHED_INTERVAL
        affordable = max(self._cost / _UNWATCHED_SHARE_OF_TIME, self._stored_bytes / _BYTES_PER_SECOND)
        return now - self._stored_at > max(usual, affordable)

    def progress_was_stored(self, state: Snapshot, cpu_seconds: float) -> None:
        self._stored_at, self._cost = time.monotonic(), cpu_seconds
        self._stored_points, self._stored_bytes = _points(state), _bytes(state)
        self._published = None

    def publish(self, state: Snapshot) -> None:
        """What the store does not hold. Between the times that progress is stored, only a change of course is news."""
        course = [(batch.phase, batch.workers) for batch in state.batches.values()], len(state.notes), state.unsaved
        if course == self._published:
            return
        self._published = course
        self._mailbox.publish(
            {
                "revision": state.revision.number,
                "detached": self._is_detached,
                "batches": {purpose: _encode_batch(batch) for purpose, batch in state.batches.items()},
                "machine": state.machine and dataclasses.asdict(state.machine),
                "notes": [dataclasses.asdict(note) for note in state.notes],
                "unsaved": state.unsaved,
                "runs": [
                    [number, run.repeat, run.live.progress, run.live.idle] for number, run in _running_runs(state)
                ],
            }
        )
