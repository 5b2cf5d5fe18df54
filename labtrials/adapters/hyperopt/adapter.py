"""hyperopt's side of `lt.fmin`. It asks `algo` exactly when and how hyperopt's own loop does."""

import collections
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import hyperopt
import numpy
from hyperopt import base
from hyperopt.utils import coarse_utcnow

from labtrials.adapters.driver import Adapter
from labtrials.adapters.hyperopt.source import ObjectiveSource
from labtrials.core.errors import TrialError
from labtrials.core.trials import BAD, TrialRecord
from labtrials.search.requests import Submit
from labtrials.sources.outcome import Outcome
from labtrials.storage.folders import Folders
from labtrials.system.files import write_atomically

Document = dict[str, Any]


@dataclass(frozen=True)
class Loop:
    """The arguments of `fmin` that steer its loop."""

    domain: Any
    trials: Any
    algo: Any
    rstate: Any
    max_evals: int
    max_queue_len: int
    timeout: float | None
    loss_threshold: float | None
    catch_eval_exceptions: bool
    early_stop_fn: Callable[..., Any] | None
    trials_save_file: str | os.PathLike[str]


def _has_crashed(document: dict[str, Any]) -> bool:
    return bool(document["result"].keys() == {"status", "failure"})


def _only(trials: Any, wanted: Callable[[dict[str, Any]], bool]) -> Any:
    """The very same `Trials` if all are wanted."""
    if all(map(wanted, trials._dynamic_trials)):
        return trials
    part = base.Trials()
    part._dynamic_trials = [*filter(wanted, trials._dynamic_trials)]
    part._ids, part.attachments = set(trials._ids), trials.attachments
    part.refresh()
    return part


class HyperoptAdapter(Adapter):
    """A round fills hyperopt's queue, and runs all of that. `progress` is the user's own bar, if there is one."""

    def __init__(self, loop: Loop, source: ObjectiveSource, folders: Folders, progress: Any) -> None:
        self._loop, self._trials, self._source = loop, loop.trials, source
        self._folders, self._progress = folders, progress
        self._left = loop.max_evals - len(loop.trials)
        self._deadline = time.monotonic() + (math.inf if loop.timeout is None else loop.timeout)
        self._queue: collections.deque[Document] = collections.deque()
        self._running: dict[int, Document] = {}
        self._early_stop_arguments: Any = []
        self._is_in_a_round = self._has_a_new_result = self._is_stopped = False

    def ask(self, number: int) -> Submit | None:
        if not self._queue:
            self._end_the_round()
            if self._left > 0 and not self._is_stopped and time.monotonic() < self._deadline:
                self._begin_a_round()
        if not self._queue:
            return None
        document = self._running[number] = self._queue.popleft()
        now = coarse_utcnow()
        document.update(state=base.JOB_STATE_RUNNING, book_time=now, refresh_time=now)
        point, params = self._source.describe(base.spec_from_misc(document["misc"]))
        return Submit(point, params, number=number)

    def _begin_a_round(self) -> None:
        loop, trials, self._is_in_a_round = self._loop, self._trials, True
        while self._left > 0 and not self._is_stopped:
            room = loop.max_queue_len - trials.count_by_state_unsynced(base.JOB_STATE_NEW)
            if room <= 0:
                break
            ids = trials.new_trial_ids(min(room, self._left))
            trials.refresh()
            documents = loop.algo(ids, loop.domain, trials, loop.rstate.integers(2**31 - 1))
            self._left, self._is_stopped = self._left - len(documents), not len(documents)
            trials.insert_trial_docs(documents)
            trials.refresh()
        self._queue.extend(document for document in trials._dynamic_trials if document["state"] == base.JOB_STATE_NEW)

    def tell(self, trial: TrialRecord) -> None:
        document, outcome = self._running.pop(trial.number), Outcome.take(self._folders.files(trial.number))
        self._is_in_a_round = True
        self._has_a_new_result |= bool(outcome) or trial.status in ("ok", "failed")
        document["refresh_time"] = coarse_utcnow()
        if outcome and outcome.result is not None:
            result = outcome.result
            for key, value in result.pop("attachments", {}).items():
                self._trials.trial_attachments(document)[key] = value
            document.update(state=base.JOB_STATE_DONE, result=result)
        elif trial.status == "ok":  # The full result could not be written, or was lost on its way from a cluster.
            result = {**(trial.run.value or {}), "status": hyperopt.STATUS_OK, "loss": trial.score}
            document.update(state=base.JOB_STATE_DONE, result=result)
        elif trial.status in BAD and (outcome or trial.status == "failed"):
            error = outcome.error if outcome and outcome.error else TrialError(trial.error)
            document["state"], document["misc"]["error"] = base.JOB_STATE_ERROR, (str(type(error)), str(error))
            if not self._loop.catch_eval_exceptions:
                self._trials.refresh()
                raise error from (None if isinstance(error, TrialError) else TrialError(trial.error))
        elif trial.status in (*BAD, "pruned"):
            # hyperopt would have died here. As a failed result, TPE keeps away from it.
            failure = {"status": hyperopt.STATUS_FAIL, "failure": trial.error or trial.status}
            document.update(state=base.JOB_STATE_DONE, result=failure)
        else:
            document["state"] = base.JOB_STATE_CANCEL

    def _end_the_round(self) -> None:
        if not self._is_in_a_round:
            return
        loop, trials, self._is_in_a_round = self._loop, self._trials, False
        trials.refresh()
        if loop.trials_save_file != "":
            # A later run could do nothing with an unfinished trial.
            settled = _only(trials, lambda document: document["state"] != base.JOB_STATE_RUNNING)
            write_atomically(Path(loop.trials_save_file), lambda path: path.write_bytes(cloudpickle.dumps(settled)))
        if loop.early_stop_fn and self._has_a_new_result:
            # A stopping rule reads the last trial's loss, which one that is running or has crashed lacks.
            told = _only(trials, lambda one: one["state"] != base.JOB_STATE_RUNNING and not _has_crashed(one))
            stop, self._early_stop_arguments = loop.early_stop_fn(told, *self._early_stop_arguments)
            self._is_stopped, self._has_a_new_result = self._is_stopped or bool(stop), False
        least = min((loss for loss in trials.losses() if loss is not None and not numpy.isnan(loss)), default=None)
        if least is not None and loop.loss_threshold is not None and least < loop.loss_threshold:
            self._is_stopped = True
        if self._progress:
            self._progress.postfix = f"best loss: {least}"
            self._progress.update(1)

    def close(self, has_failed: bool) -> None:
        for document in self._running.values():
            document["state"] = base.JOB_STATE_CANCEL
        if not has_failed:
            self._end_the_round()
