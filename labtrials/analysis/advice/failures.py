"""Failures that all lie in one part of a parameter's values."""

import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from labtrials.core.plain import canonical
from labtrials.core.trials import BAD, UNFINISHED, TrialRecord
from labtrials.core.units import format_value
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot

_FEWEST, _MOST_TRIALS, _MOST_PARAMETERS = 3, 2000, 100
_BY_CHANCE, _MOST_SHARED = 0.01, 4
_WHAT_HAPPENED = {"oom": "ran out of memory", "timeout": "ran out of time"}

_Params = Callable[[Any], dict[str, Any]]


def _regions(name: str, values: list[Any], everyone: list[Any]) -> Iterator[tuple[int, str, str]]:
    """The smallest that hold all these values: how many trials lie in each, its words, and how to keep out of it."""
    if len(set(map(canonical, values))) == 1:
        same = sum(canonical(each) == canonical(values[0]) for each in everyone)
        yield same, f"{name}={format_value(values[0])}", f"Mend that, or take it out of {name}"
    if all(type(each) in (int, float) for each in values):
        numbers, low, high = [each for each in everyone if type(each) in (int, float)], min(values), max(values)
        for edge, count, side, keep in (
            (low, sum(each >= low for each in numbers), "more", "below"),
            (high, sum(each <= high for each in numbers), "less", "above"),
        ):
            yield count, f"{name} of {format_value(edge)} or {side}", f"Keep {name} {keep} {format_value(edge)}"


def _columns(
    group: Sequence[TrialRecord], trials: Sequence[TrialRecord], params: _Params
) -> Iterator[tuple[str, list[Any], list[Any]]]:
    """Each parameter that the whole group has, with its values there and in all the trials."""
    for name in [name for name in params(group[0]) if all(name in params(each) for each in group)][:_MOST_PARAMETERS]:
        yield name, [params(e)[name] for e in group], [params(e)[name] for e in trials if name in params(e)]


def _explained(group: Sequence[TrialRecord], trials: Sequence[TrialRecord], params: _Params) -> str | None:
    regions = [
        (count, "=" in where and type(values[0]) in (int, float), where, remedy, name)
        for name, values, everyone in _columns(group, trials, params)
        for count, where, remedy in _regions(name, values, everyone)
        if count < len(trials)
    ]
    if not regions:
        return None
    (count, _, where, remedy, name), failed, status = min(regions), len(group), group[0].status
    # Fisher's exact test, for each region that was looked at.
    if 2 * failed < count or math.comb(count, failed) / math.comb(len(trials), failed) * len(regions) > _BY_CHANCE:
        return None
    what = f"failed with {group[0].cause}" if status == "failed" else _WHAT_HAPPENED.get(status, status)
    if status == "oom":
        remedy += f", or add shrink={name!r}" if where.endswith("more") and type(group[0].params[name]) is int else ""
    others = f"{count - failed} of the other" if count > failed else "none of the other"
    return f"All {failed} trials that {what} had {where}, and {others} {len(trials) - failed} did. {remedy}."


def _finished(state: Snapshot) -> tuple[list[TrialRecord], _Params]:
    trials = [each for each in state.trials[-_MOST_TRIALS:] if each.status not in UNFINISHED and state.counts(each)]
    return trials, functools.cache(functools.partial(shown_params, state))


def shared_causes(state: Snapshot) -> Iterator[str]:
    (trials, params), groups = _finished(state), collections.defaultdict(list)
    for trial in (trial for trial in trials if trial.status in BAD):
        groups[trial.status, trial.cause].append(trial)
    yield from filter(None, (_explained(each, trials, params) for each in groups.values() if len(each) >= _FEWEST))


def shared_values(state: Snapshot, groups: Sequence[Sequence[TrialRecord]]) -> Iterator[list[str]]:
    """For each group, the values that all of it has and most other trials lack. These are facts, and not yet causes."""
    trials, params = _finished(state) if groups else ([], dict)
    for whole in groups:
        group, found = [*{*whole}.intersection(trials)], []
        for name, values, everyone in _columns(group, trials, params) if len(group) == len(whole) > 1 else ():
            own = [(count, "=" not in where, where) for count, where, _ in _regions(name, values, everyone)]
            found += [min(own)] if own and 2 * (min(own)[0] - len(group)) < len(trials) - len(group) else []
        yield [where for *_, where in sorted(found)[:_MOST_SHARED]]
