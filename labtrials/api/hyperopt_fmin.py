"""`lt.fmin`: hyperopt's `fmin`, with each evaluation in a worker.

It asks `algo` exactly when and how hyperopt does, and hands each point to a sweep that has no search of its own.
"""

import contextlib
import copy
import dataclasses
import inspect
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import hyperopt
import numpy
from hyperopt import base, pyll
from hyperopt.utils import coarse_utcnow

from labtrials.api import functions
from labtrials.api.session import LabtrialsWarning, Session
from labtrials.core.errors import SetupError, TrialError
from labtrials.core.options import Options, read_options
from labtrials.core.trials import BAD, UNFINISHED, TrialRecord
from labtrials.integrations import registry
from labtrials.sources.expressions import suspicious_bounds
from labtrials.sources.objective import ObjectiveSource
from labtrials.sources.outcome import Outcome
from labtrials.system.files import write_atomically

_NOT_FOR_FMIN = {
    "n": "Use max_evals.",
    "search": "Use algo.",
    "start_from": "Use points_to_evaluate.",
    "budget": "Use timeout.",
    "minimize": "fmin minimises the loss that fn returns.",
    "maximize": "fmin minimises the loss that fn returns: negate it.",
    "background": "fmin returns its result, so it has to wait. Use lt.sweep.",
    "repeats": "hyperopt has one result for each point. Use lt.sweep.",
    "require": "fmin goes by the loss alone. Use lt.sweep.",
    "learn_from": "Give it the earlier trials=, or use lt.sweep.",
    "patience": "Use early_stop_fn.",
    "score_at": "fmin minimises the loss that fn returns.",
    "shrink": "It would change a point behind hyperopt's back. Use lt.sweep.",
}


def fmin(
    fn: Callable[..., Any],
    space: Any,
    algo: Any = None,
    max_evals: int | None = None,
    timeout: float | None = None,
    loss_threshold: float | None = None,
    trials: Any = None,
    rstate: Any = None,
    allow_trials_fmin: bool = True,
    pass_expr_memo_ctrl: bool | None = None,
    catch_eval_exceptions: bool = False,
    verbose: bool = True,
    return_argmin: bool = True,
    points_to_evaluate: list[dict[str, Any]] | None = None,
    max_queue_len: int = 1,
    show_progressbar: Any = True,
    early_stop_fn: Callable[..., Any] | None = None,
    trials_save_file: str | os.PathLike[str] = "",
    **options: Any,
) -> Any:
    """`hyperopt.fmin`, with each call of `fn` in a new process. It also takes labtrials' options.

    With the same `rstate` and one worker, which is the default, it makes the same suggestions as hyperopt.
    """
    settings = _read(options)
    _refuse_what_cannot_cross(fn, space, trials, pass_expr_memo_ctrl)
    base.validate_timeout(timeout)
    base.validate_loss_threshold(loss_threshold)
    annotated = isinstance(space, str) and space == "annotated"
    space = _annotated_space(fn) if annotated else space
    for warning in suspicious_bounds(space):
        warnings.warn(warning, LabtrialsWarning, stacklevel=2)
    if rstate is None:
        rstate = numpy.random.default_rng(int(seed) if (seed := os.getenv("HYPEROPT_FMIN_SEED")) else settings.seed)
    if trials is None:
        trials = _initial_trials(trials_save_file, points_to_evaluate)
    domain = base.Domain(fn, space)
    source = ObjectiveSource(fn, space, annotated)
    if settings.seed is None:
        # As under hyperopt, a run repeats if rstate and the generators that the objective uses were seeded.
        source.job.salts = registry.draw_seeds()
        settings = dataclasses.replace(settings, seed=int(copy.deepcopy(rstate).integers(2**31)) + len(trials))
    most = sys.maxsize if max_evals is None else max_evals
    with functions.started(
        source, settings, expected=0 if most == sys.maxsize else max(0, most - len(trials))
    ) as sweep:
        driver = _Driver(sweep._session, source, domain, trials, algo or hyperopt.tpe.suggest, rstate)
        driver.catch, driver.early_stop_fn, driver.save_file = catch_eval_exceptions, early_stop_fn, trials_save_file
        with driver.running(most, verbose and show_progressbar):
            driver.run(most, max_queue_len, timeout, loss_threshold)
    if return_argmin:
        if not trials.trials:
            raise Exception("There are no evaluation tasks, cannot return argmin of task losses.")  # As hyperopt's.
        return trials.argmin
    return hyperopt.space_eval(space, trials.argmin) if len(trials) else None


def _read(options: dict[str, Any]) -> Options:
    for name in _NOT_FOR_FMIN.keys() & options.keys():
        raise SetupError(f"lt.fmin does not take {name}. {_NOT_FOR_FMIN[name]}")
    return read_options({"workers": 1, "minimize": "loss"} | options)


def _refuse_what_cannot_cross(fn: Any, space: Any, trials: Any, pass_expr_memo_ctrl: bool | None) -> None:
    if getattr(fn, "fmin_pass_expr_memo_ctrl", False) if pass_expr_memo_ctrl is None else pass_expr_memo_ctrl:
        raise SetupError(
            "pass_expr_memo_ctrl hands fn the live Trials object, which cannot cross into a worker process. "
            "Return attachments in the result dict, or use hyperopt.fmin."
        )
    if any(getattr(node, "obj", None) is base.Ctrl for node in pyll.dfs(pyll.as_apply(space))):
        raise SetupError("The space uses hyperopt's Ctrl, which cannot cross into a worker process.")
    if getattr(trials, "asynchronous", False):
        raise SetupError(
            f"{type(trials).__name__} runs its own workers. Use hyperopt.Trials, with workers= or client=."
        )


def _annotated_space(fn: Callable[..., Any]) -> dict[str, Any]:
    space = inspect.getfullargspec(fn).annotations
    for name in (name for name, each in space.items() if not isinstance(each, pyll.Apply)):
        raise hyperopt.exceptions.InvalidAnnotatedParameter(
            f"With space='annotated', annotate {name} with an hp.* call."
        )
    return space


def _initial_trials(save_file: str | os.PathLike[str], points: list[dict[str, Any]] | None) -> Any:
    if os.path.exists(save_file):
        return pickle.loads(Path(save_file).read_bytes())
    if points is None:
        return base.Trials()
    if not isinstance(points, list):
        raise SetupError("points_to_evaluate must be a list of dicts.")
    return sys.modules["hyperopt.fmin"].generate_trials_to_calculate(points)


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


class _Driver:
    catch = False
    early_stop_fn: Callable[..., Any] | None = None
    save_file: str | os.PathLike[str] = ""

    def __init__(
        self, session: Session, source: ObjectiveSource, domain: Any, trials: Any, algo: Any, rstate: Any
    ) -> None:
        self._session, self._study, self._source = session, session.study, source
        self._domain, self._trials, self._algo, self._rstate = domain, trials, algo, rstate
        self._running: dict[int, dict[str, Any]] = {}
        self._early_stop_arguments: Any = []
        self._has_a_new_result = False
        self._stop = False
        self._progress: Any = None

    @contextlib.contextmanager
    def running(self, max_evals: int, bar: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self._session.wait)
            stack.callback(self._study.stop)
            self._session.attend(show=bar is True or bar == 1)
            if callable(bar):
                done = self._trials.count_by_state_unsynced(base.JOB_STATE_DONE)
                self._progress = stack.enter_context(bar(initial=done, total=max_evals))
            yield

    def run(self, max_evals: int, queue_length: int, timeout: float | None, threshold: float | None) -> None:
        began, left = time.monotonic(), max_evals - len(self._trials)
        while left > 0 and not self._stop and (timeout is None or time.monotonic() - began < timeout):
            left -= self._ask(queue_length, left)
            for document in [each for each in self._trials._dynamic_trials if each["state"] == base.JOB_STATE_NEW]:
                self._submit(document)
                self._collect_until(self._study.state.workers - 1)
            self._after_round(threshold)
        if self._running:
            self._collect_until(0)
            self._after_round(threshold)
        self._session.raise_error()

    def _ask(self, queue_length: int, left: int) -> int:
        trials, asked = self._trials, 0
        while (queued := trials.count_by_state_unsynced(base.JOB_STATE_NEW)) < queue_length and asked < left:
            ids = trials.new_trial_ids(min(queue_length - queued, left - asked))
            trials.refresh()
            documents = self._algo(ids, self._domain, trials, self._rstate.integers(2**31 - 1))
            if not len(documents):
                self._stop = True
                break
            trials.insert_trial_docs(documents)
            trials.refresh()
            asked += len(documents)
        return asked

    def _submit(self, document: dict[str, Any]) -> None:
        now = coarse_utcnow()
        document.update(state=base.JOB_STATE_RUNNING, book_time=now, refresh_time=now)
        point, params = self._source.describe(base.spec_from_misc(document["misc"]))
        if (number := self._session.runnable().submit(point, params)) is None:
            document["state"], self._stop = base.JOB_STATE_CANCEL, True
            self._session.wait()
            self._session.raise_error()
        else:
            self._running[number] = document

    def _collect_until(self, most_running: int) -> None:
        while len(self._running) > most_running:
            state = self._study.state
            finished = [e for e in map(state.trial, self._running) if e and e.status not in UNFINISHED]
            for record in finished:
                self._collect(record, self._running.pop(record.number))
            if not state.running:
                self._session.raise_error()
            if not finished:
                self._session.wait_a_moment()

    def _collect(self, record: TrialRecord, document: dict[str, Any]) -> None:
        outcome = Outcome.take(self._study.folders.files(record.number))
        self._has_a_new_result |= bool(outcome) or record.status in ("ok", "failed")
        document["refresh_time"] = coarse_utcnow()
        if outcome and outcome.result is not None:
            result = outcome.result
            for key, value in result.pop("attachments", {}).items():
                self._trials.trial_attachments(document)[key] = value
            document.update(state=base.JOB_STATE_DONE, result=result)
        elif record.status == "ok":  # The full result could not be written, or was lost on its way from a cluster.
            result = {**(record.run.value or {}), "status": hyperopt.STATUS_OK, "loss": record.score}
            document.update(state=base.JOB_STATE_DONE, result=result)
        elif record.status in BAD and (outcome or record.status == "failed"):
            error = outcome.error if outcome and outcome.error else TrialError(record.error)
            document["state"], document["misc"]["error"] = base.JOB_STATE_ERROR, (str(type(error)), str(error))
            if not self.catch:
                self._trials.refresh()
                raise error from (None if isinstance(error, TrialError) else TrialError(record.error))
        elif record.status in (*BAD, "pruned"):
            # hyperopt would have died here. As a failed result, TPE keeps away from it.
            failure = {"status": hyperopt.STATUS_FAIL, "failure": record.error or record.status}
            document.update(state=base.JOB_STATE_DONE, result=failure)
        else:
            document["state"] = base.JOB_STATE_CANCEL

    def _after_round(self, threshold: float | None) -> None:
        trials = self._trials
        trials.refresh()
        if self.save_file != "":
            # A later run could do nothing with an unfinished trial.
            settled = _only(trials, lambda each: each["state"] != base.JOB_STATE_RUNNING)
            write_atomically(Path(self.save_file), lambda path: path.write_bytes(cloudpickle.dumps(settled)))
        if self.early_stop_fn and self._has_a_new_result:
            # A stopping rule reads the last trial's loss, which one that is running or has crashed lacks.
            told = _only(trials, lambda each: each["state"] != base.JOB_STATE_RUNNING and not _has_crashed(each))
            stop, self._early_stop_arguments = self.early_stop_fn(told, *self._early_stop_arguments)
            self._stop, self._has_a_new_result = self._stop or bool(stop), False
        losses = [loss for loss in trials.losses() if loss is not None and not numpy.isnan(loss)]
        self._stop = (
            self._stop
            or self._study.state.phase not in ("running", "paused")
            or (threshold is not None and min(losses, default=threshold) < threshold)
        )
        if self._progress:
            self._progress.postfix = f"best loss: {min(losses, default=None)}"
            self._progress.update(1)
