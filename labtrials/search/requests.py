"""The work that a sweep can be given."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from labtrials.core.resuming import can_resume
from labtrials.core.space import Point, identity
from labtrials.core.suggestions import Hint
from labtrials.core.trials import TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.search.selection import Search


@dataclass(frozen=True, eq=False)
class Request:
    """Asks for `count` more trials: first at `starts`, whose missing keys are drawn, and then as `search` says."""

    count: float
    """It is infinite if a budget or patience is to end the search."""
    search: Search
    starts: tuple[Point, ...] = ()


@dataclass(frozen=True)
class Submit:
    """One trial at a given point. A field that is None is filled in as for a trial that the search proposes."""

    point: Point
    """Its keys for suggested parameters are proposals."""
    params: dict[str, Any] | None = None
    seed: int | None = None
    reseed: bool = True
    number: int | None = None
    code: str | None = None
    hints: Mapping[str, Hint] = field(default_factory=dict)
    """For suggested parameters whose values do not come from the search."""
    context: Any = None
    centred: bool = False
    """The parameters that nothing is known of are drawn near the middle."""
    refit_of: int | None = None
    extends: int | None = None
    baseline: str = ""
    unused: frozenset[str] = frozenset()
    """The parameters that lie inside what a refit replaces whole. Its record does not show them."""


def _as_started(state: Snapshot, trial: TrialRecord) -> Point:
    given = {name: value for name, (kind, value) in trial.hints.items() if kind == "start"}
    return trial.point | state.first_suggested(trial) | given


def resumable(state: Snapshot) -> list[TrialRecord]:
    """The trials that were cut off and that the search is to go on with. The baseline is not the search's to resume."""
    found = [t for t in state.trials if can_resume(t) and not t.baseline and state.has_point(t.point)]
    taken = {identity(state.point_drawn(trial)) for trial in state.trials if state.counts(trial)} if found else set()
    return [trial for trial in found if identity(state.point_drawn(trial)) not in taken]


def starts_to_come(state: Snapshot, starts: Sequence[Point]) -> tuple[Point, ...]:
    """The points of `start_from` that have not run. Each trial so far can stand for one of them."""
    if not starts:
        return ()
    tried = {*resumable(state), *(trial for trial in state.trials if trial.lost or state.counts(trial))}
    key_sets = {frozenset(start) for start in starts}
    matches: dict[tuple[frozenset[str], str], list[int]] = collections.defaultdict(list)
    for trial in sorted(tried, key=lambda trial: trial.number):
        point = _as_started(state, trial)
        for keys in key_sets:
            if keys <= point.keys():
                matches[keys, identity({name: point[name] for name in keys})].append(trial.number)
    left, used = [], set[int]()
    for start in starts:
        match = next((number for number in matches[frozenset(start), identity(start)] if number not in used), None)
        if match is None:
            left.append(start)
        else:
            used.add(match)
    return tuple(left)


def trials_to_come(state: Snapshot, n: float, starts: Sequence[Point], baseline: Submit | None = None) -> float:
    """How many make `n` in all, besides the baseline, which is one of them if it lies in the space.

    A finite space may have fewer, and points that the user gave always run.
    """
    inside = [baseline.point] if baseline and state.has_point(baseline.point) else []
    wanted, size = n - state.counted + bool(state.baseline) - len(inside), state.space.size
    if not state.space.open and not state.learnt and size is not None and size < n:
        taken = {
            identity(trial.point) for trial in state.trials if state.counts(trial) and state.has_point(trial.point)
        }
        taken.update(map(identity, inside))
        repeated = len(starts) - len(set(map(identity, starts)) - taken)
        wanted = min(wanted, size - len(taken) + repeated)
    return max(wanted, len(starts))
