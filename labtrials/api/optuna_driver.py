"""The loop of `lt.optimize`. It asks and tells the study when Optuna's own would, and no trial stays RUNNING."""

import contextlib
import copy
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import optuna
from optuna.storages._heartbeat import get_heartbeat_thread, is_heartbeat_enabled
from optuna.trial import TrialState

from labtrials.api.session import Session
from labtrials.core.errors import TrialError
from labtrials.core.space import Space
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.search import observing
from labtrials.search.history import Observation
from labtrials.search.optuna_sampler import SearchSampler
from labtrials.search.selection import GP_MOST_TRIALS, Search
from labtrials.sources.optuna_study import OptunaSource, is_feasible
from labtrials.sources.optuna_trial import dimension_of
from labtrials.sources.outcome import Outcome
from labtrials.system import interrupts


@contextlib.contextmanager
def sampled_by(study: Any, search: Any, count: int | None, seed: int) -> Iterator[SearchSampler | None]:
    """With no search, by its own sampler. Gives ours, if that is in use."""
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, study, "sampler", study.sampler)
        if isinstance(search, str):
            n = len(study.get_trials(deepcopy=False)) + (count or 10 * GP_MOST_TRIALS)
            undo.callback((ours := Search(search, Space({}, open=True), n, seed)).close)
            search = SearchSampler(ours, seed, study.sampler, dimension_of, is_feasible)
        study.sampler = search or study.sampler
        yield search if isinstance(search, SearchSampler) else None


class Driver:
    def __init__(
        self,
        session: Session,
        source: OptunaSource,
        study: Any,
        catch: tuple[type[BaseException], ...],
        callbacks: Sequence[Callable[..., Any]],
        sampler: SearchSampler | None,
    ) -> None:
        self._sampler = sampler
        if sampler:
            sampler.limits = observing.empty_history(session.study.state)
            session.runnable().teach(sampler.search)
        self._session, self._trials, self._study = session, source.trials, study
        self._catch, self._callbacks, self._failed_to_tell = catch, callbacks, source.failed_to_tell
        self._heartbeats: dict[int, contextlib.ExitStack] = {}

    def run(self, count: int | None, timeout: float | None) -> None:
        session, study = self._session, self._study
        if study._thread_local.in_optimize_loop:
            raise RuntimeError("Nested invocation of `Study.optimize` method isn't allowed.")  # As Optuna's.
        left = math.inf if count is None else count
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, study._thread_local, "in_optimize_loop", False)
            for step in (study._storage.remove_session, session.wait, self._fail_the_rest, session.study.stop):
                stack.callback(step)
            study._thread_local.in_optimize_loop, study._stop_flag = True, False
            session.attend()
            while True:
                state = session.study.state
                self._collect(
                    [each for each in map(state.trial, self._trials) if each and each.status not in UNFINISHED]
                )
                wanted = left and not study._stop_flag and time.monotonic() < deadline
                if state.phase not in ("running", "paused") or not (wanted or self._trials):
                    break
                if wanted and len(self._trials) < state.workers:
                    self._begin()
                    left -= 1
                else:
                    session.wait_a_moment()
        session.raise_error()

    def _begin(self) -> None:
        study, number = self._study, self._session.study.state.next_number
        if is_heartbeat_enabled(study._storage):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
                optuna.storages.fail_stale_trials(study)
        with interrupts.deferred():
            trial = study.ask()
            self._trials[number := max(number, trial.number)] = trial
            self._heartbeats[number] = contextlib.ExitStack()
            self._heartbeats[number].enter_context(get_heartbeat_thread(trial._trial_id, study._storage))
        self._session.runnable().submit({}, {}, number, context=(trial._trial_id, trial.number))

    def _settle(self, number: int, state: Any, reason: str | None) -> Any:
        """Unless its worker has told the study already."""
        storage = self._study._storage
        with interrupts.deferred():
            trial = self._trials.pop(number)
            self._heartbeats.pop(number).close()
            if storage.get_trial(trial._trial_id).state == TrialState.RUNNING:
                if reason:
                    storage.set_trial_system_attr(trial._trial_id, "fail_reason", reason)
                self._study.tell(trial, state=state)
        return storage.get_trial(trial._trial_id)

    def _collect(self, finished: list[TrialRecord]) -> None:
        for record in finished:
            outcome = Outcome.take(self._session.study.folders.files(record.number))
            state = TrialState.PRUNED if record.status == "pruned" else TrialState.FAIL
            was_told = self._study._storage.get_trial(self._trials[record.number]._trial_id).state.is_finished()
            # Optuna notes nothing for an exception, and has no word for the rest.
            reason = None if record.status in ("pruned", "failed") else record.error or "It was stopped."
            frozen = self._settle(record.number, state, reason)
            if self._sampler:
                seen = self._sampler.measured[frozen.number] = Observation({})
                observing.note_limits(self._sampler.limits, seen, self._session.study.state, record)
            if record.number in self._failed_to_tell:
                raise self._failed_to_tell.pop(record.number)
            if record.status == "failed" and (outcome or not was_told):
                error = outcome.error if outcome and outcome.error else TrialError(record.error)
                if not isinstance(error, self._catch):
                    raise error from (None if isinstance(error, TrialError) else TrialError(record.error))
            for callback in self._callbacks:
                callback(self._study, copy.deepcopy(frozen))

    def _fail_the_rest(self) -> None:
        for number in list(self._trials):
            self._settle(number, TrialState.FAIL, "It was stopped.")
