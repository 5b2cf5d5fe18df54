"""What a sweep can learn from another of ours, such as its own earlier revision."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from labtrials.core.errors import SetupError
from labtrials.core.messages import Notice
from labtrials.core.revisions import Revision
from labtrials.core.space import Point, Space
from labtrials.core.trials import TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.search.history import WarmStart
from labtrials.search.proposer import Proposer
from labtrials.sources.expressions import Expression
from labtrials.storage.store import Store

MOST_REVISIONS, MOST_SOURCES = 3, 10

WarmStartSource = Callable[[Snapshot], WarmStart]
"""Gives its lesson for the sweep that is to learn."""


class _Unbounded(Snapshot):
    """Its trials have their values for points, and count whatever space they were drawn from."""

    def _learning(self, space: Space, new: Iterable[TrialRecord], trials: Iterable[TrialRecord]) -> None:
        return None

    def point_that_ran(self, trial: TrialRecord) -> Point:
        drawn = trial.runs[0].params
        return trial.point | {name: each for name, each in trial.params.items() if each != drawn.get(name, each)}


def located(values: Point, space: Space, draws: Point) -> Point:
    """On the axes of `space`, where a hyperopt expression has its draws and not its value. Some may be known."""
    point = draws | values
    for name, expression in ((n, each) for n, each in space.parameters.items() if isinstance(each, Expression)):
        if own := {label: draws[label] for label in expression.axes({}) if label in draws}:
            point |= own
        elif name in values:
            if expression.formula() != f"<{name}>":
                del point[name]
            with contextlib.suppress(SetupError):  # Arithmetic cannot be undone, so such a value teaches nothing.
                point |= expression.locate(values[name])
    return point


def _with_its_values(earlier: Snapshot, trial: TrialRecord, space: Space) -> TrialRecord:
    drawn = {name: each for name, each in trial.runs[0].params.items() if each is not None or name in trial.point}
    keys = trial.point if earlier.space.axes else {}  # lt.fmin's have a choice by its index.
    draws = {name: key for name, key in keys.items() if name not in drawn or key != drawn[name]}
    return dataclasses.replace(trial, point=located(drawn | earlier.first_suggested(trial), space, draws))


def _by_todays_goals(earlier: Snapshot, today: Revision) -> Snapshot:
    """As far as its trials have the metrics. What hit a cap that has been raised since says nothing."""
    limits = {name: value for name, value in today.limits.items() if name != "shrink"} or earlier.revision.limits
    own = dataclasses.replace(earlier.revision, limits=limits, require=(), single=False)
    named = objectives.named_metrics(today.objectives, ())
    goals = [{"objectives": today.objectives, "require": today.require}, {"objectives": today.objectives}]
    goals = goals if named else []
    for changes in (*goals, {"objectives": own.objectives[:1]}):
        revision = dataclasses.replace(own, **changes)  # type: ignore[arg-type]
        trials = (objectives.judge(each, revision) for each in earlier.trials)
        if (state := _Unbounded(revision, Space({})).with_trials(trials)).best:
            break
    return state


def warm_start_of(earlier: Snapshot, today: Snapshot, source: str) -> WarmStart:
    """If nothing worked, the cause was hardly the parameters, unless it was their size."""
    trials = tuple(
        _with_its_values(earlier, each, today.space) for each in earlier.trials if each not in earlier.unfinished
    )
    state = _by_todays_goals(dataclasses.replace(earlier, trials=trials), today.revision)
    results = Proposer(state, prune=bool(state.tally.get("pruned"))).history.observations
    # One that was stopped before it had a value for today's metric has not failed.
    results = [each for each in results if each.loss is not None or each.outcome not in ("pruned", "screened")]
    if not state.best and state.tally.keys().isdisjoint(("oom", "timeout")):
        results = []
    return WarmStart(source, results)


def _earlier(store: Store, today: Snapshot, shared: Sequence[str]) -> Iterator[tuple[Snapshot, str]]:
    """An edit of the space alone keeps the revision, and leaves some of its trials outside."""
    outside = tuple(each for each in today.trials if not today.space.contains(each.point))
    yield dataclasses.replace(today, trials=outside), "the earlier ranges"
    for revision in (each for each in store.revisions() if each.number < today.revision.number and not each.single):
        if any(revision.fingerprint.get(part) != today.revision.fingerprint.get(part) for part in shared):
            continue
        state = Snapshot(revision, Space({}, revision.axes)).with_trials(store.trials(revision.number))
        yield state, f"revision {revision.number}"


def from_earlier_runs(store: Store, today: Snapshot, shared: Sequence[str]) -> list[WarmStart]:
    """The latest first, of those that have the `shared` parts of its fingerprint."""
    found = (warm_start_of(state, today, source) for state, source in _earlier(store, today, shared))
    return [*itertools.islice((each for each in found if applies(each, today.searched)), MOST_REVISIONS)]


def _names(warm_start: WarmStart) -> list[str]:
    return list({name: None for each in warm_start.sample for name in each.point})


def applies(warm_start: WarmStart, space: Space) -> bool:
    return bool(warm_start.results) and (
        space.open or not space.axes or not space.axes.keys().isdisjoint(_names(warm_start))
    )


def from_sources(sources: Sequence[WarmStartSource], state: Snapshot) -> tuple[list[WarmStart], list[Notice]]:
    if len(sources) > MOST_SOURCES:
        raise SetupError(f"learn_from takes up to {MOST_SOURCES} sources. Join tables with pandas.concat.")
    if sources and state.revision.single:
        raise SetupError("learn_from guides a search, and this has no dimensions to search. Drop it.")
    warm_starts = [source(state) for source in sources]
    for warm_start in (each for each in warm_starts if each.results and not applies(each, state.searched)):
        raise SetupError(
            f"learn_from: {warm_start.source} has none of this sweep's parameters "
            f"({', '.join([*state.searched.axes][:20])}). "
            f"It has: {', '.join(_names(warm_start)[:20])}. Give them the same names."
        )
    empty = [
        Notice(f"There is nothing to learn from {e.source}: no trial has a score.", True)
        for e in warm_starts
        if not e.results
    ]
    return [each for each in warm_starts if each.results], empty
