"""Runs that go on from an earlier one, as functions of the records."""

import dataclasses
import math

from labtrials.core.curves import Detail
from labtrials.core.repeats import new_attempt
from labtrials.core.trials import Live, Run, TrialRecord


def going_on_from(earlier: Run, run: Run, words: str) -> Run:
    """Gives a run that has yet to start the curves, the output and the time of the `earlier` one."""
    had = earlier.detail
    detail = Detail(had.curves, displays=had.displays, head=had.head, tail=had.tail, skipped=had.skipped)
    return dataclasses.replace(
        run,
        resumed=True,
        duration=earlier.duration,
        peak_memory=earlier.peak_memory,
        live=Live(inherited=frozenset(had.curves), earlier_seconds=earlier.duration),
        content=detail.with_output(f"labtrials: {words}\n"),
    )


def attempt_after(cut_off: Run) -> Run:
    """A confirmation keeps no files, so it starts afresh."""
    has_begun = cut_off.resumed or (cut_off.started and cut_off.displaced != "refused")
    if not has_begun or cut_off.purpose == "confirm":
        return new_attempt(cut_off)
    return going_on_from(cut_off, new_attempt(cut_off), "the trial was cut off here, and is resumed.")


def _latest_step(run: Run) -> float:
    return max((curve.steps[-1] for curve in run.detail.curves.values() if curve), default=-math.inf)


def got_further(attempts: tuple[Run, ...]) -> bool:
    """Whether the last of a repeat's attempts has logged a later step than the one before it."""
    return len(attempts) > 1 and _latest_step(attempts[-1]) > _latest_step(attempts[-2])


def can_resume(trial: TrialRecord) -> bool:
    """Whether it was cut off. One whose kernel died twice at the same point may be what kills it."""
    if trial.status != "cancelled" or trial.declined or trial.purpose != "search" or trial.imported:
        return False
    cut_off = [run for run in trial.current if run.status == "cancelled"]
    # A promoted trial that is too long for each budget, and that keeps no checkpoint, would never end.
    was_cut_off_again = trial.screening_run and sum(run.status == "cancelled" for run in trial.runs) > 1
    if was_cut_off_again or (trial.lost and trial.resumed_after_loss):
        return any(got_further(trial.only(run.repeat).runs) for run in cut_off)
    return bool(cut_off)


def is_a_cut_off_extension(trial: TrialRecord) -> bool:
    """The same `extend` goes on from it, in a new trial."""
    is_cut_off = trial.status == "cancelled" and all(run.status == "cancelled" for run in trial.current)
    return trial.extends is not None and is_cut_off


def resumed(trial: TrialRecord) -> TrialRecord:
    attempts = [attempt_after(run) for run in trial.current if run.status == "cancelled"]
    runs = (*trial.runs, *attempts)
    return dataclasses.replace(
        trial, runs=runs, status="pending", error=None, lost=False, resumed_after_loss=trial.lost
    )
