"""Checks trials against the limits of `require`. The answer is never stored, so other limits need no other runs."""

import difflib
import math
import re
from collections.abc import Iterable, Sequence

from labtrials.core.errors import SetupError
from labtrials.core.requirements import MEASURED, Requirement, format_metric
from labtrials.core.revisions import Revision
from labtrials.core.trials import Run, TrialRecord
from labtrials.scoring import objectives


def _values(trial: TrialRecord, metric: str) -> list[float]:
    """Returns the metric's value in every repeat, or an empty list if any repeat lacks it."""
    values = []
    for run in trial.current:
        value = objectives.named_value(run, metric)
        if value is None or math.isnan(value):
            return []
        values.append(value)
    return values


def mean_value(trial: TrialRecord, metric: str) -> float | None:
    values = _values(trial, metric)
    return objectives.mean(values) if values else None


def value_for(trial: TrialRecord, limit: Requirement) -> float | None:
    """Returns the mean over the repeats. Time and memory must fit every time, so for them it returns the worst."""
    if not objectives.is_measured(trial.run, limit.metric):
        return mean_value(trial, limit.metric)
    if trial.imported and limit.metric != "duration":  # Nobody measured its memory.
        return None
    return max(_values(trial, limit.metric), key=lambda value: value * limit.sign, default=None)


def broken(trial: TrialRecord, revision: Revision) -> dict[Requirement, float | None]:
    """Returns the limits that a trial breaks, with its values. A confirmed one must keep them on fresh seeds too."""
    found = {}
    for limit in revision.require:
        value = value_for(trial, limit)
        fresh = value_for(trial.confirmed, limit) if trial.confirmed and not trial.failed_confirmation else None
        if limit.holds(value) and fresh is not None:
            value = fresh
        if not limit.holds(value):
            found[limit] = value
    return found


def _measured_upper_limits(revision: Revision) -> list[Requirement]:
    """Returns the limits that can stop a run, since time and peak memory only grow."""
    return [limit for limit in revision.require if limit.metric in MEASURED and limit.sign > 0]


def still_breaks_a_limit(run: Run, revision: Revision) -> bool:
    """Returns whether today's limits would also have stopped a run that earlier ones did."""
    return any(not limit.holds(getattr(run, limit.metric) or 0) for limit in _measured_upper_limits(revision))


def distance(trial: TrialRecord, revision: Revision) -> float:
    """Returns by how much a trial misses its limits, summed as shares of their bounds."""
    return sum(
        math.inf if value is None else abs(value - limit.bound) / (abs(limit.bound) or 1)
        for limit, value in broken(trial, revision).items()
    )


def in_words(trial: TrialRecord, revision: Revision) -> str:
    """Says which limits a trial breaks. The text is empty if it keeps them all."""
    clauses = []
    for limit, value in broken(trial, revision).items():
        shown = "no value" if value is None else format_metric(limit.metric, value)
        where = " on fresh seeds" if limit.holds(value_for(trial, limit)) else ""
        clauses.append(f"breaks {limit}, with {shown}{where}")
    return "; ".join(clauses)


def already_broken(run: Run, revision: Revision, example: Run | None) -> Requirement | None:
    """Returns a limit on time or memory that a run has broken before its end.

    The user's own metric may have the same name. `example` is a finished run, which shows whether it does.
    """
    for limit in _measured_upper_limits(revision):
        name = limit.metric
        if example:
            is_the_users = not objectives.is_measured(example, name)
        else:  # A mention before `<` does not count, since a lambda's line may hold the limit itself.
            is_the_users = bool(re.search(rf"\b{name}\b(?!\s*<)", revision.code))
        if not is_the_users and name not in run.detail.curves and not limit.holds(getattr(run, name) or 0):
            return limit
    return None


def unknown_metric(revision: Revision, trials: Sequence[TrialRecord], is_sure: bool) -> str:
    """Returns a message if no scored trial has a limit's metric. Unless `is_sure`, it must look like a mistake."""
    if not trials:
        return ""
    first = trials[0]
    for limit in revision.require:
        name = limit.metric
        is_lacking = all(objectives.named_value(trial.run, name) is None for trial in trials)
        if is_lacking and (is_sure or name in MEASURED or is_misspelt([name], first.run)):
            missing = objectives.what_is_missing(first.run, name)
            return f"The limit {limit} cannot be kept: trial {first.number} {missing} Measured: {', '.join(MEASURED)}."
    return ""


def refuse_unknown(metric: str, trials: Sequence[TrialRecord]) -> None:
    """Raises if none of these scored trials has the metric that the user asks about."""
    if trials and all(mean_value(trial, metric) is None for trial in trials):
        raise SetupError(f"Trial {trials[0].number} {objectives.what_is_missing(trials[0].run, metric)}")


def is_misspelt(metrics: Iterable[str], run: Run) -> bool:
    """Returns whether the run lacks one of these metrics, and has one with nearly its name."""
    known = [*run.returned, *run.assigned, *run.logged, *MEASURED]
    return any(name not in known and difflib.get_close_matches(name, known, cutoff=0.85) for name in metrics)
