"""What a sweep can learn from another of ours, such as its own earlier revision."""

import dataclasses
from collections.abc import Callable, Sequence

from labtrials.core.errors import SetupError
from labtrials.core.messages import Notice
from labtrials.core.records import Revision
from labtrials.core.space import Space
from labtrials.search.history import Lesson, Observation
from labtrials.storage.store import Store
from labtrials.tuning import objectives
from labtrials.tuning.proposer import Proposer
from labtrials.tuning.snapshot import Snapshot

MOST_REVISIONS, MOST_TEACHERS = 3, 10

Teacher = Callable[[Snapshot], Lesson]
"""Gives its lesson for the sweep that is to learn."""


def _by_todays_goals(earlier: Snapshot, today: Revision) -> Snapshot:
    """As far as its trials have the metrics. What hit a cap that has been raised since says nothing."""
    limits = {name: value for name, value in today.limits.items() if name != "shrink"} or earlier.revision.limits
    own = dataclasses.replace(earlier.revision, limits=limits, require=(), single=False)
    named = objectives.named_metrics(today.objectives, ())
    goals = [{"objectives": today.objectives, "require": today.require}, {"objectives": today.objectives}]
    goals = goals if named or not own.objectives[0].metric else []
    for changes in (*goals, {"objectives": own.objectives[:1]}):
        revision = dataclasses.replace(own, **changes)  # type: ignore[arg-type]
        trials = (objectives.judge(each, revision) for each in earlier.trials if each not in earlier.unfinished)
        if (state := Snapshot(revision, earlier.space).with_trials(trials)).best:
            break
    return state


def lesson_of(earlier: Snapshot, today: Revision, source: str) -> Lesson:
    """If nothing worked, the cause was hardly the parameters, unless it was their size."""
    state = _by_todays_goals(earlier, today)
    results = Proposer(state, prune=bool(state.tally.get("pruned"))).history.observations
    # One that was stopped before it had a value for today's metric has not failed.
    results = [each for each in results if each.loss is not None or each.outcome not in ("pruned", "screened")]
    if not state.best and state.tally.keys().isdisjoint(("oom", "timeout")):
        results = []
    if not state.searched.axes:  # Then the parameters are all that is known of its points.
        trials = filter(state.counts, state.trials)
        results = [Observation(e.params, "ok", state.loss(e)) for e in trials if e.params and e.status != "pruned"]
    return Lesson(source, results)


def from_earlier_revisions(store: Store, today: Revision, space: Space) -> list[Lesson]:
    """The latest first."""
    found: list[Lesson] = []
    for revision in (each for each in store.revisions() if each.number < today.number and not each.single):
        state = Snapshot(revision, Space({}, revision.axes)).with_trials(store.trials(revision.number))
        if applies(lesson := lesson_of(state, today, f"revision {revision.number}"), space):
            found.append(lesson)
        if len(found) == MOST_REVISIONS:
            break
    return found


def _names(lesson: Lesson) -> list[str]:
    return list({name: None for each in lesson.sample for name in each.point})


def applies(lesson: Lesson, space: Space) -> bool:
    return bool(lesson.results) and (space.open or not space.axes or not space.axes.keys().isdisjoint(_names(lesson)))


def from_teachers(teachers: Sequence[Teacher], state: Snapshot) -> tuple[list[Lesson], list[Notice]]:
    if len(teachers) > MOST_TEACHERS:
        raise SetupError(f"learn_from takes up to {MOST_TEACHERS} sources. Join tables with pandas.concat.")
    if teachers and state.revision.single:
        raise SetupError("learn_from guides a search, and this has no dimensions to search. Drop it.")
    lessons = [teacher(state) for teacher in teachers]
    for lesson in (each for each in lessons if each.results and not applies(each, state.searched)):
        raise SetupError(
            f"learn_from: {lesson.source} has none of this sweep's parameters "
            f"({', '.join([*state.searched.axes][:20])}). "
            f"It has: {', '.join(_names(lesson)[:20])}. Give them the same names."
        )
    empty = [
        Notice(f"There is nothing to learn from {e.source}: no trial has a score.", True)
        for e in lessons
        if not e.results
    ]
    return [each for each in lessons if each.results], empty
