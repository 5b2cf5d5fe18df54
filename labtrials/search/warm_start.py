"""What a sweep can learn from another of ours, such as its own earlier revision."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from labtrials.core.dimensions import Choice
from labtrials.core.errors import SetupError
from labtrials.core.labels import shown_as
from labtrials.core.messages import Notice
from labtrials.core.plain import as_number
from labtrials.core.revisions import Revision
from labtrials.core.space import Point, Space
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.pruning.pruner import Pruner
from labtrials.results.snapshot import Snapshot, snapshot_of_stored
from labtrials.scoring import objectives
from labtrials.scoring.names import direction_of
from labtrials.search.history import Observation, WarmStart
from labtrials.search.observing import Observer
from labtrials.sources.expressions import Expression
from labtrials.storage.store import Store

_MOST_REVISIONS, _MOST_SOURCES = 3, 10

WarmStartSource = Callable[[Snapshot], WarmStart]
"""Gives its prior observations, for the sweep that is to learn from them."""


class _Unbounded(Snapshot):
    """Its trials have their values for points, and count whatever space they were drawn from."""

    def has_point(self, point: Point) -> bool:
        return True

    def _learning(self, space: Space, new: Iterable[TrialRecord], trials: Iterable[TrialRecord]) -> None:
        return None

    def point_that_ran(self, trial: TrialRecord) -> Point:
        drawn = trial.runs[0].params
        return trial.point | {name: value for name, value in trial.params.items() if value != drawn.get(name, value)}


def prior_observation(values: Point, score: object, sign: int = 1) -> Observation:
    """A result from elsewhere. One without a finite score has failed."""
    point, number = {name: shown_as(value) for name, value in values.items()}, as_number(score)
    if number is None or not math.isfinite(number):
        return Observation(point, "bad")
    return Observation(point, "ok", number * sign)


def choices_of(state: Snapshot) -> dict[str, Choice]:
    return {name: axis.dimension for name, axis in state.searched.axes.items() if isinstance(axis.dimension, Choice)}


def located(values: Point, space: Space, draws: Point) -> Point:
    """The values on the axes of `space`, where a hyperopt expression has its draws. Some of those may be known."""
    point = draws | values
    for name, parameter in space.parameters.items():
        if not isinstance(parameter, Expression):
            continue
        own_draws = {label: draws[label] for label in parameter.axes({}) if label in draws}
        if own_draws:
            point |= own_draws
        elif name in values:
            if parameter.formula() != f"<{name}>":
                del point[name]
            with contextlib.suppress(SetupError):  # Arithmetic cannot be undone, so such a value says nothing.
                point |= parameter.locate(values[name])
    return point


def _with_its_values(earlier: Snapshot, trial: TrialRecord, space: Space) -> TrialRecord:
    drawn = {name: value for name, value in trial.runs[0].params.items() if value is not None or name in trial.point}
    keys = {} if earlier.revision.tuner == "hyperopt" else trial.point  # hyperopt has a choice by its index.
    draws = {name: key for name, key in keys.items() if name not in drawn or key != drawn[name]}
    point = located(drawn | earlier.first_suggested(trial), space, draws)
    runs = tuple(dataclasses.replace(run, purpose="search") for run in trial.runs)
    return dataclasses.replace(trial, point=point, runs=runs if trial.purpose == "single" else trial.runs)


def _measures_the_opposite(earlier: Revision, today: Revision) -> bool:
    """Whether an edit has turned the score round under its old name, as from an error to an accuracy.

    With the code as it was, or a name that tells the direction, it is the earlier direction that was a mistake.
    """
    is_turned = (earlier.metric, earlier.maximize) == (today.metric, not today.maximize)
    digests = [revision.fingerprint.get("the code") for revision in (earlier, today)]
    is_edited = digests[0] != digests[1] if all(digests) else earlier.code != today.code
    return is_turned and is_edited and direction_of(today.metric or "") is None


def _by_todays_goals(trials: Sequence[TrialRecord], earlier: Revision, today: Revision) -> Snapshot:
    """As far as the trials have today's metrics. One that hit a cap which has been raised since says nothing."""
    limits = {name: value for name, value in today.limits.items() if name != "shrink"} or earlier.limits
    own = dataclasses.replace(earlier, limits=limits, require=(), single=False)
    goals = [dataclasses.replace(own, objectives=own.objectives[:1])]
    if objectives.named_metrics(today.objectives, ()) and not _measures_the_opposite(earlier, today):
        todays = dataclasses.replace(own, objectives=today.objectives)
        goals = [dataclasses.replace(todays, require=today.require), todays, *goals]
    for revision in goals:
        state = _Unbounded(revision, Space({})).with_trials(objectives.judge(trial, revision) for trial in trials)
        if state.best:
            break
    return state


def warm_start_of(earlier: Snapshot, today: Snapshot, source: str) -> WarmStart:
    finished = [trial for trial in earlier.trials if trial.status not in UNFINISHED]
    trials = [_with_its_values(earlier, trial, today.space) for trial in finished]
    state = _by_todays_goals(trials, earlier.revision, today.revision)
    if not state.best and state.tally.keys().isdisjoint(("oom", "timeout")):
        return WarmStart(source, [])  # If nothing worked, the cause was hardly the parameters.
    results = Observer(state, Pruner(state) if state.tally.get("pruned") else None).history.observations
    # One that was stopped before it had a value for today's metric has not failed.
    return WarmStart(source, [r for r in results if r.loss is not None or r.outcome not in ("pruned", "screened")])


def _earlier(store: Store, today: Snapshot, shared: Sequence[str]) -> Iterator[tuple[Snapshot, str]]:
    """An edit of the space alone keeps the revision, and leaves some of its trials outside."""
    outside = tuple(trial for trial in today.trials if not today.belongs(trial))
    yield dataclasses.replace(today, trials=outside), "the earlier ranges"
    for revision in store.revisions():
        has_the_same = all(revision.fingerprint.get(part) == today.revision.fingerprint.get(part) for part in shared)
        if revision.number < today.revision.number and not revision.single and has_the_same:
            yield snapshot_of_stored(revision, store.trials(revision.number)), f"revision {revision.number}"


def from_earlier_runs(store: Store, today: Snapshot, shared: Sequence[str]) -> list[WarmStart]:
    """The latest first, of the revisions that have the `shared` parts of its fingerprint."""
    found = (warm_start_of(state, today, source) for state, source in _earlier(store, today, shared))
    return list(itertools.islice((one for one in found if _applies(one, today.searched)), _MOST_REVISIONS))


def _names(warm_start: WarmStart) -> list[str]:
    return list({name: None for observation in warm_start.sample for name in observation.point})


def _applies(warm_start: WarmStart, space: Space) -> bool:
    shares_a_name = space.open or not space.axes or not space.axes.keys().isdisjoint(_names(warm_start))
    return bool(warm_start.results) and shares_a_name


def from_sources(sources: Sequence[WarmStartSource], state: Snapshot) -> tuple[list[WarmStart], list[Notice]]:
    if len(sources) > _MOST_SOURCES:
        raise SetupError(f"learn_from takes up to {_MOST_SOURCES} sources. Join tables with pandas.concat.")
    if sources and state.revision.single:
        raise SetupError("learn_from guides a search, and this has no dimensions to search. Drop it.")
    warm_starts, notices = [], []
    for source in sources:
        warm_start = source(state)
        if not warm_start.results:
            notices.append(Notice(f"There is nothing to learn from {warm_start.source}: no trial has a score.", True))
        elif _applies(warm_start, state.searched):
            warm_starts.append(warm_start)
        else:
            raise SetupError(
                f"learn_from: {warm_start.source} has none of this sweep's parameters "
                f"({', '.join([*state.searched.axes][:20])}). "
                f"It has: {', '.join(_names(warm_start)[:20])}. Give them the same names."
            )
    return warm_starts, notices
