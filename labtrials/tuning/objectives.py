"""From what a trial's runs returned, assigned and logged to its status and scores. Nothing else makes a score."""

import bisect
import collections
import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from labtrials.core.errors import did_you_mean
from labtrials.core.records import BAD, Curve, Objective, Revision, Run, TrialRecord
from labtrials.core.requirements import MEASURED, Requirement

NO_SCORE = "no score"
_USUAL = (
    ("score", ("returned", "assigned", "logged")),
    ("loss", ("returned",)),
    ("val_loss", ("logged",)),
    ("loss", ("logged",)),
)
"""Where a score is looked for if no metric is named, in order."""


def named_metrics(objectives: Iterable[Objective], require: Iterable[Requirement]) -> list[str]:
    return [*filter(None, (each.metric for each in objectives)), *(each.metric for each in require)]


def possible_metrics(objectives: Iterable[Objective], require: Iterable[Requirement]) -> tuple[str, ...]:
    """Those that a score, a limit or pruning may go by."""
    return tuple(dict.fromkeys([*named_metrics(objectives, require), *(name for name, _ in _USUAL)]))


def own_value(run: Run, name: str) -> float | None:
    return next((each[name] for each in (run.returned, run.assigned, run.logged) if name in each), None)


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


def usual_value(run: Run, metric: str | None = None) -> tuple[str, float] | None:
    """The first usual metric that it has. With `metric`, only that one."""
    validated = [(run.fit_metric, ("returned", "logged"))] if run.fit_metric_is_loss else []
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
    return None if (value := named_value(run, name)) is None else (name, value)


def value_of(run: Run, revision: Revision) -> tuple[str, float] | None:
    """The first objective's metric and value, for a run that has them."""
    found_metric = None if revision.single else revision.found_metric
    return _value(run, revision.objectives[0], found_metric) if run.status == "ok" else None


def repeat_scores(trial: TrialRecord, revision: Revision) -> dict[int, float]:
    """By repeat, of those that have one."""
    values = {run.repeat: value_of(run, revision) for run in trial.current}
    return {repeat: found[1] for repeat, found in values.items() if found and math.isfinite(found[1])}


def standard_error(values: Sequence[float]) -> float | None:
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def results(trial: TrialRecord, revision: Revision) -> dict[str, float]:
    """Means over the repeats that have them. What was assigned or measured counts only if an option names it."""
    tuned = [*named_metrics(revision.objectives, revision.require), *filter(None, [trial.metric])]
    values = collections.defaultdict(list)
    for run in [run for run in trial.current if run.status == "ok"] or [trial.run]:
        assigned = {name: each for name in tuned if run.status == "ok" and (each := named_value(run, name)) is not None}
        for name, value in {**run.logged, **assigned, **run.returned}.items():
            values[name].append(value)
    return {name: mean(each) for name, each in values.items()}


def mean(values: list[float]) -> float:
    return statistics.fmean(values) if all(map(math.isfinite, values)) else sum(values)


def _position_beside(curve: Curve, other: Curve, at: int) -> int:
    """Two that each count their own steps, as batches and epochs, are taken to have kept pace."""
    step = other.steps[at]
    if all(list(each.steps[:2]) == [0, 1] for each in (curve, other)):
        step = (step + 1) * (curve.steps[-1] + 1) / (other.steps[-1] + 1) - 1
    return bisect.bisect_right(curve.steps, step) - 1


def at_its_best(run: Run, curves: Mapping[str, Curve], revision: Revision) -> Mapping[str, float]:
    """Its logged metrics as they were when the score's was best. One that was logged only later stays as it is."""
    name, _ = value_of(run, revision) or usual_value(run) or ("", 0.0)
    if not (curve := curves.get(name)) or name in {**run.returned, **run.assigned}:
        return run.logged
    finite = (at for at, each in enumerate(curve.values) if math.isfinite(each))
    if (best := min(finite, key=lambda at: curve.values[at] * revision.sign, default=None)) is None:
        return run.logged
    positions = {other: _position_beside(each, curve, best) for other, each in curves.items() if each}
    then = {other: curves[other].values[at] for other, at in positions.items() if at >= 0}
    return {**run.logged, **then, name: curve.values[best]}


def what_is_missing(run: Run, metric: str | None) -> str:
    had = list({**run.returned, **run.logged, **run.assigned})
    listing = f" It had: {', '.join(had[:30])}." if had else " It returned, assigned and logged no numbers."
    came_back = f" It returned {run.came_back}, which is not one number." if run.came_back else ""
    if metric == "peak_gpu_memory":
        return f"has no peak_gpu_memory, since no GPU was measured for it.{listing}"
    if metric:
        hint = " For several, give a list." if "," in metric else did_you_mean(metric, [*had, *MEASURED])
        return f"has no metric {metric!r}.{hint}{came_back}{listing}"
    if (name := run.fit_metric) and not run.fit_metric_is_loss:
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
    runs, found_metric = trial.current, revision.found_metric
    if others := [run for run in runs if run.status != "ok"]:
        other, scored = min(others, key=lambda run: (run.status not in BAD, run.status != "pruned")), {}
        if other.status == "pruned":
            done = list(repeat_scores(trial, revision).values())
            last = statistics.fmean(done) if done else other.logged.get(revision.metric or "")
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
