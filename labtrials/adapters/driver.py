"""The one loop for a tuner that chooses trials itself: ask it while a worker is free, and tell it each result."""

import abc
import contextlib

from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.engine.commands import Add
from labtrials.engine.study import Study
from labtrials.search.order import lag_for
from labtrials.search.requests import Submit
from labtrials.ui import console


class Adapter(abc.ABC):
    """The driver calls it on the user's thread, which alone may touch the tuner's objects."""

    @abc.abstractmethod
    def ask(self, number: int) -> Submit | None:
        """The next trial, with this number or a higher one. None if the tuner wants no more for now."""

    @abc.abstractmethod
    def tell(self, trial: TrialRecord) -> None:
        """A trial has finished. This raises what the tuner's own loop would have."""

    @abc.abstractmethod
    def close(self, has_failed: bool) -> None:
        """No more trials will run or be told."""


def _to_tell(study: Study, untold: list[int], is_due: bool, fixed_order: bool) -> list[TrialRecord]:
    """In a fixed order it is only the earliest trial, and only once nothing can be asked without its result."""
    if fixed_order:
        untold = untold[:1] if is_due else []
    return [trial for trial in map(study.state.trial, untold) if trial and trial.status not in UNFINISHED]


def _ask_and_tell(study: Study, adapter: Adapter, fixed_order: bool) -> None:
    untold: list[int] = []
    wants_more = True
    while wants_more or untold:
        state = study.state
        is_too_far_ahead = fixed_order and len(untold) >= lag_for(state.workers)
        finished = _to_tell(study, untold, is_too_far_ahead or not wants_more, fixed_order)
        for trial in finished:
            untold.remove(trial.number)
            adapter.tell(trial)
        has_a_free_worker = len(state.unfinished if fixed_order else untold) < state.workers
        if state.batch().phase not in ("running", "paused"):
            wants_more = False
        if wants_more and not finished and has_a_free_worker and not is_too_far_ahead:
            submit = adapter.ask(state.next_number)
            wants_more = submit is not None and study.controller.call(Add((submit,))) is not None
            if submit and submit.number is not None and wants_more:
                untold.append(submit.number)
        elif untold and not finished:
            console.wait_a_moment(study)


def drive(study: Study, adapter: Adapter, fixed_order: bool, show: bool = True) -> None:
    """With `fixed_order` the tuner hears results in the order that it asked for them, so that a seed repeats it."""
    with contextlib.ExitStack() as stack:
        stack.callback(console.wait, study)
        stack.push(lambda kind, *_: adapter.close(has_failed=kind is not None))
        stack.callback(study.stop, "search")
        console.attend(study, show)
        _ask_and_tell(study, adapter, fixed_order)
    study.raise_error()
