"""From what a trial's runs returned, assigned and logged to its status and scores. Nothing else makes a score."""

import collections
import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence

from labtrials.core.errors import did_you_mean
from labtrials.core.requirements import MEASURED, Requirement
from labtrials.core.revisions import Objective, Revision
from labtrials.core.trials import BAD, Run, TrialRecord
from labtrials.scoring import rules
from labtrials.scoring.names import data_of, direction_of

NO_SCORE = "no score"
UNSETTLED = "the score is not settled"
"""The cause of a failure that only the user can mend, so that the sweep stops and asks."""
_USUAL = ("score", "loss", "val_loss")


def named_metrics(objectives: Iterable[Objective], require: Iterable[Requirement]) -> list[str]:
    return [*filter(None, (each.metric for each in objectives)), *(each.metric for each in require)]


def possible_metrics(objectives: Iterable[Objective], require: Iterable[Requirement]) -> tuple[str, ...]:
    """Those that a score, a limit or pruning may go by."""
    return tuple(dict.fromkeys([*named_metrics(objectives, require), *_USUAL]))


def own_value(run: Run, name: str) -> float | None:
    stand_ins = {name: run.measurements[name].value} if name in run.candidates else {}
    return next((each[name] for each in (run.returned, run.assigned, run.logged, stand_ins) if name in each), None)


def is_measured(run: Run, name: str) -> bool:
    return name in MEASURED and own_value(run, name) is None


def named_value(run: Run, name: str) -> float | None:
    return getattr(run, name) if is_measured(run, name) else own_value(run, name)


def leading(revision: Revision) -> int:
    """The position of the objective that has a curve, if any has: the first that is not measured."""
    return next((at for at, each in enumerate(revision.objectives) if each.metric not in MEASURED), 0)


def with_only(revision: Revision, position: int) -> Revision:
    """As if that were its one objective."""
    return dataclasses.replace(revision, objectives=revision.objectives[position : position + 1])


def inferred_value(run: Run, metric: str | None = None) -> tuple[str, float] | None:
    """Its first candidate for the score. With `metric`, only that one."""
    name = next((name for name in run.candidates if metric in (None, name)), None)
    return None if name is None else (name, run.measurements[name].value)


def _found_metric(run: Run, revision: Revision) -> str | None:
    """Single runs each have their own metric, and a refit has its sweep's if it can."""
    if run.purpose == "single" or (run.purpose == "refit" and revision.found_metric not in run.candidates):
        return None
    return revision.found_metric


def _value(run: Run, objective: Objective, found_metric: str | None) -> tuple[str, float] | None:
    if (name := objective.metric) is None:
        # A run that validates has no training loss among its candidates, though most of its sweep may go by that.
        if found_metric == "loss" and run.candidates and "loss" not in run.candidates and "loss" in run.logged:
            return "loss", run.logged["loss"]
        return inferred_value(run, found_metric)
    return None if (value := named_value(run, name)) is None else (name, value)


def value_of(run: Run, revision: Revision) -> tuple[str, float] | None:
    """The first objective's metric and value, for a run that has them."""
    return _value(run, revision.objectives[0], _found_metric(run, revision)) if run.status == "ok" else None


def repeat_scores(trial: TrialRecord, revision: Revision) -> dict[int, float]:
    """By repeat, of those that have one."""
    values = {run.repeat: value_of(run, revision) for run in trial.current}
    return {repeat: found[1] for repeat, found in values.items() if found and math.isfinite(found[1])}


def standard_error(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def run_results(run: Run, revision: Revision) -> dict[str, float]:
    """Its numbers by name. What was measured, such as its duration, is among them only if an option names it."""
    assigned = {name: value for name, value in run.assigned.items() if run.params.get(name) != value}
    tuned = {}
    if run.status == "ok":
        named = {name: named_value(run, name) for name in named_metrics(revision.objectives, revision.require)}
        tuned = {name: value for name, value in named.items() if value is not None}
        tuned |= dict(filter(None, [value_of(run, revision)]))
    return {**run.logged, **assigned, **tuned, **run.returned}


def results(trial: TrialRecord, revision: Revision) -> dict[str, float]:
    """The mean of each number, over the repeats that have it."""
    values = collections.defaultdict(list)
    for run in [run for run in trial.current if run.status == "ok"] or [trial.run]:
        for name, value in run_results(run, revision).items():
            values[name].append(value)
    return {name: mean(numbers) for name, numbers in values.items()}


def mean(values: list[float]) -> float:
    return statistics.fmean(values) if all(map(math.isfinite, values)) else sum(values)


def likely_metrics(run: Run) -> list[str]:
    """Those of its numbers whose names are a metric's, the validation measures first."""
    found = [name for name in {**run.returned, **run.logged, **run.assigned} if direction_of(name) is not None]
    return sorted(found, key=lambda name: data_of(name) != "validation")


def what_is_missing(run: Run, metric: str | None) -> str:
    had = list({**run.returned, **run.logged, **run.assigned})
    listing = f" It had: {', '.join(had[:30])}." if had else " It returned, assigned and logged no numbers."
    came_back = f" It returned {run.came_back}, which is not one number." if run.came_back else ""
    if metric == "peak_gpu_memory":
        return f"has no peak_gpu_memory, since no GPU was measured for it.{listing}"
    if metric:
        hint = " For several, give a list." if "," in metric else did_you_mean(metric, [*had, *MEASURED])
        return f"has no metric {metric!r}.{hint}{came_back}{listing}"
    if likely := likely_metrics(run):
        return f"has no score.{came_back}{listing} {rules.line_for(likely)}"
    advice = "Return a number, or name the metric with minimize or maximize."
    printed = "" if had else " If it only prints its score, name that with parse, as in --parse val_loss."
    return f"has no score.{came_back}{listing} {advice}{printed}"


def divergence(number: int, clause: str) -> tuple[str, str]:
    """An error and its cause."""
    return (
        f"Trial {number} diverged: {clause}. Try a lower learning rate, or check the data for NaN.",
        "NaN or infinite",
    )


def _with_the_status_of(run: Run, trial: TrialRecord, revision: Revision) -> TrialRecord:
    """For a trial that this run has ended. A pruned one has the score that it had come to."""
    trial = dataclasses.replace(trial, status=run.status, error=run.error, cause=run.cause)
    if run.status != "pruned":
        return trial
    done = list(repeat_scores(trial, revision).values())
    last = statistics.fmean(done) if done else run.logged.get(revision.metric or "")
    if last is None or not math.isfinite(last):
        return trial
    return dataclasses.replace(trial, scores=(last,), metric=revision.metric)


def _with_own_scores(trial: TrialRecord, revision: Revision) -> TrialRecord:
    trial = dataclasses.replace(trial, scores=(), metric=None, error=None, cause=None)
    runs = trial.current
    unsuccessful = [run for run in runs if run.status != "ok"]
    if unsuccessful:
        decisive = min(unsuccessful, key=lambda run: (run.status not in BAD, run.status != "pruned"))
        return _with_the_status_of(decisive, trial, revision)
    needs_a_score = trial.purpose in ("search", "confirm")
    question = revision.question or next((run.question for run in runs if run.question), "")
    if question and needs_a_score:
        error = f"Trial {trial.number} has no score: {question}"
        return dataclasses.replace(trial, status="failed", error=error, cause=UNSETTLED)
    metrics, scores = [], []
    for objective in revision.objectives:
        values = [_value(run, objective, _found_metric(run, revision)) for run in runs]
        if None in values and not needs_a_score:
            return dataclasses.replace(trial, status="ok")
        if None in values:
            missing = what_is_missing(runs[values.index(None)], objective.metric or revision.found_metric)
            return dataclasses.replace(trial, status="failed", error=f"Trial {trial.number} {missing}", cause=NO_SCORE)
        names, numbers = zip(*filter(None, values), strict=True)
        broken = [number for number in numbers if not math.isfinite(number)]
        if broken:
            error, cause = divergence(trial.number, f"its {names[0]} is {broken[0]}")
            return dataclasses.replace(trial, status="diverged", error=error, cause=cause)
        metrics.append(names[0])
        scores.append(statistics.fmean(numbers))
    return dataclasses.replace(trial, status="ok", metric=metrics[0], scores=tuple(scores))


def judge(trial: TrialRecord, revision: Revision) -> TrialRecord:
    """Gives a trial its status and scores. The last attempt at each repeat counts, and a score is their mean."""
    judged = _with_own_scores(trial, revision)
    if trial.confirmed is None:
        return judged
    confirmed = _with_own_scores(trial.confirmed, revision)
    return dataclasses.replace(judged, confirmed_scores=confirmed.scores if confirmed.status == "ok" else ())
