"""A trial's repeats, as functions of the records: their seeds, and which are still to run."""

import dataclasses
import random
from collections.abc import Iterable

from labtrials.core.trials import Run, Status, TrialRecord


def seeds(first: int, count: int) -> list[int]:
    return [first, *(random.Random(f"{first}/repeat/{repeat}").randrange(2**31) for repeat in range(1, count))]


def afresh(run: Run, **changes: object) -> Run:
    """Another attempt at the same repeat."""
    fields = {"params": run.params, "keep": run.keep, "keep_best": run.keep_best} | changes
    return Run(seed=run.seed, repeat=run.repeat, **fields)  # type: ignore[arg-type]


def with_attempts(trial: TrialRecord, attempts: Iterable[Run]) -> TrialRecord:
    return dataclasses.replace(trial, runs=(*trial.runs, *attempts))


def shrunk_alike(trial: TrialRecord, name: str | None) -> TrialRecord:
    """Once one repeat has been shrunk they all are, or the score would be the mean of different settings."""
    values = {run.params[name] for run in trial.runs if name and type(run.params.get(name)) in (int, float)}
    if name is None or len(values) < 2:
        return trial
    for run in (run for run in trial.current if run.params.get(name) != min(values)):
        params = run.params | {name: min(values)}
        if run.status == "pending":
            trial = trial.with_run(dataclasses.replace(run, params=params))
        elif run.status == "ok" and name in run.params:
            trial = with_attempts(trial, [afresh(run, params=params)])
    return trial


def without_the_rest(trial: TrialRecord, status: Status) -> TrialRecord:
    """The repeats that have not begun get this status."""
    runs = (dataclasses.replace(run, status=status) if run.status == "pending" else run for run in trial.runs)
    return dataclasses.replace(trial, runs=tuple(runs))


def can_resume(trial: TrialRecord) -> bool:
    """It was interrupted with some repeats done, or after screening. One lost twice may be what kills the kernel."""
    if trial.status != "cancelled" or trial.declined or trial.origin is not None:
        return False
    if trial.screening_run:  # It starts from nothing each time, so one that is too long would never end.
        return sum(run.status == "cancelled" for run in trial.runs) == 1
    return {run.status for run in trial.current} == {"ok", "cancelled"} and not (
        trial.lost and trial.resumed_after_loss
    )


def resumed(trial: TrialRecord) -> TrialRecord:
    missing = [afresh(run) for run in trial.current if run.status == "cancelled"]
    after_loss = trial.lost or trial.resumed_after_loss
    return dataclasses.replace(
        with_attempts(trial, missing), status="pending", error=None, lost=False, resumed_after_loss=after_loss
    )
