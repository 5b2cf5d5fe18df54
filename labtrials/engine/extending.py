"""Training a sweep's leaders further from where they ended: `Sweep.extend`. It works after `lt.load` too."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.errors import SetupError, TrialError
from labtrials.core.plain import as_number
from labtrials.core.trials import TrialRecord
from labtrials.engine import refits
from labtrials.engine.commands import CatchUp
from labtrials.engine.end_states import has_its_state
from labtrials.engine.revisions import Say
from labtrials.engine.study import Study
from labtrials.results.extensions import best_first, extensions_of, waits_to_be_taken_up
from labtrials.results.snapshot import Snapshot


def _leaders(state: Snapshot, top: int) -> list[TrialRecord]:
    if state.running:
        raise SetupError("The sweep is still running, and its leaders may change. Call its wait() or stop() first.")
    if not state.best:
        raise SetupError("No trial has a score and keeps the limits, so there is nothing to train further.")
    return state.ranked()[:top]


def _check_lengths(leaders: Sequence[TrialRecord], values: Mapping[str, Any]) -> None:
    if not values:
        raise SetupError("extend needs the new length of the training, as in extend({'epochs': 60}).")
    for name, value in values.items():
        if as_number(value) is None:
            raise SetupError(f"extend takes lengths, such as epochs, and {name} is no number. For that, use rerun.")
        for trial in leaders:
            had = as_number(trial.params.get(name))
            if had is not None and value <= had:
                raise SetupError(f"Trial {trial.number} has {name}={had:g} already. Give extend the new number in all.")


def _furthest_so_far(study: Study, leader: TrialRecord, values: Mapping[str, Any]) -> TrialRecord:
    """The leader, or an earlier extension of it that is no longer than this one is to be, or that was cut off."""

    def is_on_the_way(trial: TrialRecord) -> bool:
        lengths = {name: trial.params.get(name) for name in values}
        if trial.params != leader.params | lengths or None in map(as_number, lengths.values()):
            return False
        is_shorter = all(lengths[name] <= value for name, value in values.items())
        return lengths == values or (is_shorter and has_its_state(study.folders, trial))

    earlier = extensions_of(study.state, leader)
    for trial in (trial for trial in reversed(earlier) if waits_to_be_taken_up(study.state, trial)):
        is_the_same = trial.params == leader.params | dict(values)
        was_ended = any(other.status == "ok" and other.params == trial.params for other in earlier)
        if is_the_same and not was_ended and has_its_state(study.folders, trial):
            return trial
    whole = [trial for trial in earlier if trial.status == "ok" and is_on_the_way(trial)]
    return max(whole, key=lambda trial: [trial.params[name] for name in values], default=leader)


def _why_it_has_no_state(state: Snapshot, trial: TrialRecord, top: int) -> str:
    rank, run = state.ranked().index(trial) + 1, trial.run
    if rank > run.keep_best:
        advice = (
            f"Only the best {run.keep_best} trials keep theirs: next time, write keep_best={top} (--keep-best {top})."
        )
    elif any(measurement.tracked for measurement in run.measurements.values()):
        advice = (
            "Next time, keep the model that is fitted: write keep='model' (--keep model), with its variable's name."
        )
    else:
        advice = (
            "Next time, keep the model that a tracked library has fitted, with keep='model' "
            "(--keep model). A loop of your own has to save its checkpoint in lt.current().dir, and load it from there."
        )
    problem = f"Trial {trial.number} cannot be trained further, since its state is gone."
    return f"{problem} {advice} Its rerun() trains it from the start."


def begin(
    study: Study, values: Mapping[str, Any], top: int, given: Mapping[str, Any], say: Say
) -> tuple[list[int], bool]:
    """Returns the numbers of the extended trials, and whether any is running. One that has been made stays as it is."""
    if not study.running:
        study.controller.call(CatchUp())
    leaders = _leaders(study.state, top)
    _check_lengths(leaders, values)
    starts = {leader: _furthest_so_far(study, leader, values) for leader in leaders}
    whole = [start for leader, start in starts.items() if start is not leader and start.status == "ok"]
    done = [start for start in whole if start.params == start.params | dict(values)]
    starts = {leader: start for leader, start in starts.items() if start not in done}
    numbers = [trial.number for trial in done]
    if not starts:
        return numbers, False
    for leader, start in starts.items():
        if not has_its_state(study.folders, start):
            raise SetupError(_why_it_has_no_state(study.state, leader, top))
    refit = refits.prepare(study, list(starts), values, given, say)
    pairs = zip(refit.submissions, starts.values(), strict=True)
    submissions = [dataclasses.replace(submit, extends=start.number) for submit, start in pairs]
    first = refits.begin_in(study, study, refit._replace(submissions=submissions))
    return [*numbers, *range(first, first + len(submissions))], True


def outcome(study: Study, numbers: Sequence[int], has_run: bool) -> tuple[list[TrialRecord], list[str]]:
    """The trials, the best first, and the errors of those that failed. It raises if none has succeeded."""
    trials = best_first(study.state, filter(None, map(study.state.trial, numbers)))
    errors = [trial.error or f"Trial {trial.number} was stopped." for trial in trials if trial.status != "ok"]
    if has_run:
        study.raise_error("refit", TrialError(errors[0]) if len(errors) == len(trials) else None)
    return trials, [error.partition("\n")[0] for error in errors]
