"""The charts that have a dot for each trial: which trials those are, where they lie, and which the line joins."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from labtrials.core.trials import BAD, TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.ui.charts.axes import Axis, metric_axis
from labtrials.ui.charts.clock import Clock

# Each mark is a character for text, and plotly's name for the same shape.
_FAILURE_MARKS = (("✕", "x"), ("▲", "triangle-up"), ("■", "square"), ("▼", "triangle-down"), ("✚", "cross"))


class Dot(NamedTuple):
    trial: TrialRecord
    x: float
    y: float


class Limit(NamedTuple):
    axis: Literal["x", "y"]
    value: float
    text: str


class ScoreChart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    sign: int
    """It is 1 if further left is better, and else -1. `dots` and `line` start at the better end."""
    dots: list[Dot]
    line: list[Dot]
    breaking: list[Dot]
    limits: list[Limit]


def standing(state: Snapshot, trial: TrialRecord) -> Literal["ranked", "breaking", "failed"] | None:
    """How a trial is drawn, if at all. One that breaks a limit has a score, but cannot be the best."""
    if not state.counts(trial):
        return None
    if state.is_scored(trial):
        return "breaking" if state.loss(trial) is None else "ranked"
    return "failed" if trial.status in BAD else None


def failure_mark(rank: int) -> tuple[str, str]:
    """The mark of a cause of failure, by its rank among the causes. The rarer ones share a mark."""
    return _FAILURE_MARKS[rank] if rank < len(_FAILURE_MARKS) else ("●", "circle")


def _chart(
    state: Snapshot, title: str, x: Axis, places: Mapping[TrialRecord, float], metric: str | None = None
) -> ScoreChart:
    """`metric` is the one along x, if any. Less of it is better, unless an objective or a limit says otherwise."""
    revision, score = state.revision, state.revision.metrics[0]
    signs = [goal.sign for goals in (revision.objectives, revision.require) for goal in goals if goal.metric == metric]
    sign = signs[0] if metric and signs else 1
    limits = [Limit("y", limit.bound, str(limit)) for limit in revision.require if limit.metric == score]
    limits += [Limit("x", limit.bound / x.divisor, str(limit)) for limit in revision.require if limit.metric == metric]

    dots, breaking = [], []
    for trial, place in places.items():
        kind = standing(state, trial)
        if kind == "ranked":
            dots.append(Dot(trial, place / x.divisor, trial.scores[0]))
        elif kind == "breaking":
            breaking.append(Dot(trial, place / x.divisor, trial.scores[0]))
    dots.sort(key=lambda dot: (dot.x * sign, dot.y * revision.sign, dot.trial.number))

    # The line joins the dots that beat all before them.
    line, least_loss = [], math.inf
    for dot in dots:
        if dot.y * revision.sign < least_loss:
            line.append(dot)
            least_loss = dot.y * revision.sign
    return ScoreChart(title, x, Axis(score), sign, dots, line, breaking, limits)


def against_time(state: Snapshot, trials: Sequence[TrialRecord], clock: Clock) -> ScoreChart:
    ends = {trial: clock.seconds_at(trial.started) + trial.duration for trial in trials}
    return _chart(state, f"best {state.revision.metrics[0]} so far", Axis("seconds"), ends)


def against_number(state: Snapshot, trials: Sequence[TrialRecord]) -> ScoreChart:
    numbers = {trial: trial.number for trial in trials}
    return _chart(state, f"best {state.revision.metrics[0]} so far, by trial", Axis("trial"), numbers)


def against_metric(state: Snapshot, trials: Sequence[TrialRecord], metric: str) -> ScoreChart:
    values = {trial: state.value(trial, metric) for trial in trials if state.is_scored(trial)}
    known = {trial: value for trial, value in values.items() if value is not None}
    return _chart(state, f"{state.revision.metrics[0]} against {metric}", metric_axis(state, metric), known, metric)
