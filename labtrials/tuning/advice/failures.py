"""Failures that all lie in one part of a parameter's values."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import Any

from labtrials.core.plain import canonical
from labtrials.core.records import BAD, UNFINISHED, TrialRecord, format_value
from labtrials.tuning.snapshot import Snapshot

_FEWEST, _MOST_TRIALS, _MOST_PARAMETERS = 3, 2000, 100
_BY_CHANCE = 0.01
_WHAT_HAPPENED = {"oom": "ran out of memory", "timeout": "ran out of time"}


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


def _explained(group: Sequence[TrialRecord], trials: Sequence[TrialRecord]) -> str | None:
    names = [name for name in group[0].params if all(name in each.params for each in group)][:_MOST_PARAMETERS]
    regions = [
        (count, "=" in where and type(group[0].params[name]) in (int, float), where, remedy, name)
        for name in names
        for everyone in [[each.params[name] for each in trials if name in each.params]]
        for count, where, remedy in _regions(name, [each.params[name] for each in group], everyone)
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


def shared_causes(state: Snapshot) -> Iterator[str]:
    trials = [each for each in state.trials[-_MOST_TRIALS:] if each.status not in UNFINISHED and state.counts(each)]
    groups = collections.defaultdict(list)
    for trial in (trial for trial in trials if trial.status in BAD):
        groups[trial.status, trial.cause].append(trial)
    yield from filter(None, (_explained(group, trials) for group in groups.values() if len(group) >= _FEWEST))
