"""From what a trial's runs returned, assigned and logged to its status and scores. Nothing else makes a score."""

import collections
import dataclasses
import math
import statistics
from collections.abc import Iterable

from labtrials.core.errors import did_you_mean
from labtrials.core.records import Objective, Revision, Run, TrialRecord

NO_SCORE = "no score"
_USUAL = (
    ("score", ("returned", "assigned", "logged")),
    ("loss", ("returned",)),
    ("val_loss", ("logged",)),
    ("loss", ("logged",)),
)
"""Where a score is looked for if no metric is named, in order."""


def possible_metrics(objectives: Iterable[Objective]) -> tuple[str, ...]:
    """Those that a score or pruning may go by."""
    return tuple(dict.fromkeys([*filter(None, (each.metric for each in objectives)), *(name for name, _ in _USUAL)]))


def usual_value(run: Run, metric: str | None = None) -> tuple[str, float] | None:
    """The first usual metric that it has. With `metric`, only that one."""
    validated = [(run.fit_metric, ("returned", "logged"))] * run.fit_metric_is_loss
    # A fit that has been validated is never scored on its training loss.
    for name, places in (*_USUAL[:-1], *validated) if run.fit_metric else _USUAL:
        for values in (getattr(run, place) for place in places):
            if name in values and metric in (None, name):
                return name, values[name]
    return None


class MetricVote:
    """With no metric named, a sweep goes by the one that most of its runs would, whichever of them ends first."""

    def __init__(self, trials: Iterable[TrialRecord]) -> None:
        self._votes: collections.Counter[str] = collections.Counter()
        for trial in trials:
            self._count(trial.run)

    def _count(self, run: Run) -> str | None:
        if run.status != "ok" or not (found := usual_value(run)) or not math.isfinite(found[1]):
            return None
        self._votes[found[0]] += 1
        return found[0]

    def after(self, run: Run, revision: Revision) -> Revision:
        if all(each.metric for each in revision.objectives) or not (own := self._count(run)):
            return revision
        others = sorted(self._votes.keys() - {"loss"})
        # Single runs may differ in their code, so each has its own, and the latest is the one to compare by.
        found = own if revision.single else max(("score", "val_loss", *others, "loss"), key=self._votes.__getitem__)
        return revision if found == revision.found_metric else dataclasses.replace(revision, found_metric=found)


def _value(run: Run, objective: Objective, found_metric: str | None) -> tuple[str, float] | None:
    if (name := objective.metric) is None:
        return usual_value(run, found_metric)
    return next(((name, each[name]) for each in (run.returned, run.assigned, run.logged) if name in each), None)


def what_is_missing(run: Run, metric: str | None) -> str:
    had = list({**run.returned, **run.logged, **run.assigned})
    listing = f" It had: {', '.join(had[:30])}." if had else " It returned, assigned and logged no numbers."
    came_back = f" It returned {run.came_back}, which is not one number." if run.came_back else ""
    if metric:
        return f"has no metric {metric!r}.{did_you_mean(metric, had)}{came_back}{listing}"
    if name := run.fit_metric * (not run.fit_metric_is_loss):
        return (
            f"has no score: it was validated by {name}, which is not known to be a loss. Should that go up or down? "
            f"Say so with maximize or minimize, as in --maximize {name}.{listing}"
        )
    return f"has no score.{came_back}{listing} Return a number, or name the metric with minimize or maximize."


def divergence(number: int, clause: str) -> tuple[str, str]:
    """An error and its cause."""
    return (
        f"Trial {number} diverged: {clause}. Try a lower learning rate, or check the data for NaN.",
        "NaN or infinite",
    )


def judge(trial: TrialRecord, revision: Revision) -> TrialRecord:
    """The last attempt at each repeat counts, and a score is the mean over them."""
    trial = dataclasses.replace(trial, scores=(), metric=None, error=None, cause=None)
    runs, found_metric = list({run.repeat: run for run in trial.runs}.values()), revision.found_metric
    if other := next((run for run in runs if run.status != "ok"), None):
        last = other.logged.get(revision.metric or "") if other.status == "pruned" else None
        scored = {"scores": (last,), "metric": revision.metric} if last is not None and math.isfinite(last) else {}
        return dataclasses.replace(trial, status=other.status, error=other.error, cause=other.cause, **scored)  # type: ignore[arg-type]
    scores = []
    for objective in revision.objectives:
        values = [_value(run, objective, None if revision.single else found_metric) for run in runs]
        if None in values and revision.single:
            return dataclasses.replace(trial, status="ok")
        if None in values:
            error = (
                f"Trial {trial.number} {what_is_missing(runs[values.index(None)], objective.metric or found_metric)}"
            )
            return dataclasses.replace(trial, status="failed", error=error, cause=NO_SCORE)
        names, numbers = zip(*filter(None, values), strict=True)
        if broken := [number for number in numbers if not math.isfinite(number)]:
            error, cause = divergence(trial.number, f"its {names[0]} is {broken[0]}")
            return dataclasses.replace(trial, status="diverged", error=error, cause=cause)
        scores.append((names[0], statistics.fmean(numbers)))
    return dataclasses.replace(trial, status="ok", metric=scores[0][0], scores=tuple(score for _, score in scores))
