"""A trial's repeats, as functions of the records: their seeds, and which are still to run."""

import dataclasses
import random
from typing import Any

from labtrials.core.trials import Run, Status, TrialRecord


def seeds(first: int, count: int) -> list[int]:
    return [first, *(random.Random(f"{first}/repeat/{repeat}").randrange(2**31) for repeat in range(1, count))]


def new_attempt(run: Run, **changes: Any) -> Run:
    """Another attempt at the same repeat."""
    attempt = Run(run.params, run.seed, run.repeat, run.fold, run.purpose, keep=run.keep, keep_best=run.keep_best)
    return dataclasses.replace(attempt, **changes)


def shrunk_alike(trial: TrialRecord, name: str) -> TrialRecord:
    """Once one repeat has been shrunk they all are, or the score would be the mean of different settings."""
    if len(trial.runs) == len(trial.current):
        return trial
    values = {run.params[name] for run in trial.runs if type(run.params.get(name)) in (int, float)}
    if len(values) < 2:
        return trial
    smallest = min(values)
    for run in [run for run in trial.current if run.params.get(name) != smallest]:
        params = run.params | {name: smallest}
        if run.status == "pending":
            trial = trial.with_run(dataclasses.replace(run, params=params))
        elif run.status == "ok" and name in run.params:
            trial = trial.with_attempt(new_attempt(run, params=params))
    return trial


def without_the_rest(trial: TrialRecord, status: Status, pruned_because: str = "") -> TrialRecord:
    """Gives this status to the runs that have not begun."""
    for run in trial.waiting_runs:
        trial = trial.with_run(dataclasses.replace(run, status=status, pruned_because=pruned_because))
    return trial
