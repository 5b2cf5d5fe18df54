"""Optuna's side of `lt.optimize`. It asks and tells the study when Optuna's own loop would."""

import contextlib
import copy
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.storages._heartbeat import get_heartbeat_thread, is_heartbeat_enabled
from optuna.trial import TrialState

from labtrials.adapters.driver import Adapter
from labtrials.adapters.optuna import history
from labtrials.adapters.optuna.sampler import SearchSampler
from labtrials.adapters.optuna.source import OptunaSource
from labtrials.core.errors import TrialError
from labtrials.core.messages import Notice
from labtrials.core.space import Space
from labtrials.core.trials import TrialRecord
from labtrials.engine.commands import Add, Import
from labtrials.engine.study import Study
from labtrials.search import observing
from labtrials.search.history import Observation
from labtrials.search.requests import Request, Submit
from labtrials.search.selection import GP_MOST_TRIALS, Search
from labtrials.sources.outcome import Outcome
from labtrials.system import files, interrupts

_RUNNING_IN = "labtrials:running:"
"""With a process's name after it, this attribute of a stored study has the ids of the trials that run there."""


@contextlib.contextmanager
def optimizing(study: Any, search: Any, count: int | None, seed: int) -> Iterator[SearchSampler | None]:
    """Marks the study as Optuna's own loop does. It gives our sampler, if `search` names one of our searches."""
    if study._thread_local.in_optimize_loop:
        raise RuntimeError("Nested invocation of `Study.optimize` method isn't allowed.")  # As Optuna's.
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, study._thread_local, "in_optimize_loop", False)
        undo.callback(study._storage.remove_session)
        undo.callback(setattr, study, "sampler", study.sampler)
        study._thread_local.in_optimize_loop, study._stop_flag = True, False
        if isinstance(search, str):
            n = len(study.get_trials(deepcopy=False)) + (count or 10 * GP_MOST_TRIALS)
            ours = undo.enter_context(contextlib.closing(Search(search, Space({}, open=True), n, seed)))
            search = SearchSampler(ours, seed, study.sampler)
        study.sampler = search or study.sampler
        yield search if isinstance(search, SearchSampler) else None


def fail_the_trials_of_dead_kernels(study: Any) -> None:
    """Only those of processes on this machine that have ended, since others may share the study."""
    storage = study._storage
    for key, trial_ids in dict(storage.get_study_system_attrs(study._study_id)).items():
        if key.startswith(_RUNNING_IN) and trial_ids and files.has_ended(key.removeprefix(_RUNNING_IN)):
            for trial_id in trial_ids:
                if storage.get_trial(trial_id).state == TrialState.RUNNING:
                    storage.set_trial_system_attr(trial_id, "fail_reason", "It was running when its kernel died.")
                    storage.set_trial_state_values(trial_id, TrialState.FAIL)
            storage.set_study_system_attr(study._study_id, key, [])


def import_trials(sweep: Study, study: Any, source: OptunaSource) -> None:
    """The sweep gets the study's other trials, so that the two have the same best."""
    trials, suggested = history.missing_from(sweep.state, study, source.metrics)
    if trials:
        sweep.controller.call(Import(trials, suggested))


@dataclass(frozen=True)
class Loop:
    """The arguments of `Study.optimize` that steer its loop."""

    study: Any
    n_trials: int | None
    timeout: float | None
    catch: tuple[type[BaseException], ...]
    callbacks: Sequence[Callable[..., Any]]


class OptunaAdapter(Adapter):
    def __init__(self, loop: Loop, source: OptunaSource, sweep: Study, sampler: SearchSampler | None) -> None:
        self._loop, self._study, self._source, self._sweep, self._sampler = loop, loop.study, source, sweep, sampler
        self._left = math.inf if loop.n_trials is None else loop.n_trials
        self._deadline = time.monotonic() + (math.inf if loop.timeout is None else loop.timeout)
        self._heartbeats: dict[int, contextlib.ExitStack] = {}
        if sampler:
            sampler.limits = observing.empty_history(sweep.state)
            sampler.search.learn_from(sweep.warm_starts)
            sweep.send(Add((Request(0, sampler.search),)))  # The sweep then says what it learns from.

    def ask(self, number: int) -> Submit | None:
        study = self._study
        if not self._left or study._stop_flag or time.monotonic() >= self._deadline:
            return None
        if is_heartbeat_enabled(study._storage):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                optuna.storages.fail_stale_trials(study)
        with interrupts.deferred():
            trial = study.ask()
            self._left -= 1
            self._source.trials[trial.number] = trial
            self._heartbeats[trial.number] = contextlib.ExitStack()
            self._heartbeats[trial.number].enter_context(get_heartbeat_thread(trial._trial_id, study._storage))
        if not isinstance(study._storage, optuna.storages.InMemoryStorage):
            trial_ids = [running._trial_id for running in self._source.trials.values()]
            study._storage.set_study_system_attr(study._study_id, _RUNNING_IN + files.owner_name(), trial_ids)
        if self._sampler:
            self._sampler.propose(study, trial.number)
            for warning in self._sampler.search.warnings:
                self._sweep.send(Notice(warning, warning=True))
        return Submit({}, {}, number=trial.number, context=(trial._trial_id, trial.number))

    def _settle(self, number: int, state: Any, reason: str | None) -> tuple[Any, bool]:
        """Tells the study, unless the trial's worker has. Returns the study's trial, and whether the worker had."""
        storage = self._study._storage
        with interrupts.deferred():
            trial = self._source.trials.pop(number)
            self._heartbeats.pop(number).close()
            was_told = storage.get_trial(trial._trial_id).state.is_finished()
            if not was_told:
                if reason:
                    storage.set_trial_system_attr(trial._trial_id, "fail_reason", reason)
                self._study.tell(trial, state=state)
        return storage.get_trial(trial._trial_id), was_told

    def tell(self, trial: TrialRecord) -> None:
        outcome = Outcome.take(self._sweep.folders.files(trial.number))
        state = TrialState.PRUNED if trial.status == "pruned" else TrialState.FAIL
        # Optuna notes nothing for an exception, and has no word for the rest.
        reason = None if trial.status in ("pruned", "failed") else trial.error or "It was stopped."
        frozen, was_told = self._settle(trial.number, state, reason)
        if self._sampler:
            measured = Observation({})
            observing.note_limits(self._sampler.limits, measured, self._sweep.state, trial)
            self._sampler.tell(trial.number, measured)
        if trial.number in self._source.failed_to_tell:
            raise self._source.failed_to_tell.pop(trial.number)
        if trial.status == "failed" and (outcome or not was_told):
            error = outcome.error if outcome and outcome.error else TrialError(trial.error)
            if not isinstance(error, self._loop.catch):
                raise error from (None if isinstance(error, TrialError) else TrialError(trial.error))
        for callback in self._loop.callbacks:
            callback(self._study, copy.deepcopy(frozen))

    def close(self, has_failed: bool) -> None:
        for number in list(self._source.trials):
            self._settle(number, TrialState.FAIL, "It was stopped.")
        import_trials(self._sweep, self._study, self._source)  # Other processes may have added to the study.
