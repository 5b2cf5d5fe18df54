"""Failures that all lie in one part of a parameter's values."""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from labtrials.core.plain import canonical, is_plain_number
from labtrials.core.trials import BAD, UNFINISHED, TrialRecord
from labtrials.core.units import format_value
from labtrials.results import causes
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot

_FEWEST, _MOST_TRIALS, _MOST_PARAMETERS = 3, 2000, 100
_BY_CHANCE, _MOST_SHARED = 0.01, 3
_SHARED_BY_CHANCE = 0.05
_WHAT_HAPPENED = {"oom": "ran out of memory", "timeout": "ran out of time"}

_Params = dict[TrialRecord, dict[str, Any]]


class _Region(NamedTuple):
    """A part of one parameter's values, and how many trials lie in it."""

    trials: int
    words: str
    remedy: str
    name: str
    holds: Callable[[Any], bool]
    is_one_value: bool = False


def _regions(name: str, group: Sequence[TrialRecord], params: _Params) -> Iterator[_Region]:
    """Yields the smallest regions that hold the whole group: one value, all from its lowest, all up to its highest."""
    values = [params[trial][name] for trial in group]
    all_values = [own[name] for own in params.values() if name in own]
    if len(set(map(canonical, values))) == 1:
        count = [*map(canonical, all_values)].count(canonical(values[0]))
        remedy = f"Mend that, or take it out of {name}"
        yield _Region(count, f"{name}={format_value(values[0])}", remedy, name, lambda value: value == values[0], True)
    if all(map(is_plain_number, values)):
        numbers, low, high = [*filter(is_plain_number, all_values)], min(values), max(values)
        from_low, up_to_high = sum(number >= low for number in numbers), sum(number <= high for number in numbers)
        yield _Region(
            from_low,
            f"{name} of {format_value(low)} or more",
            f"Keep {name} below {format_value(low)}",
            name,
            lambda value: is_plain_number(value) and value >= low,
        )
        yield _Region(
            up_to_high,
            f"{name} of {format_value(high)} or less",
            f"Keep {name} above {format_value(high)}",
            name,
            lambda value: is_plain_number(value) and value <= high,
        )


def _common_names(group: Sequence[TrialRecord], params: _Params) -> list[str]:
    return [name for name in params[group[0]] if all(name in params[trial] for trial in group)][:_MOST_PARAMETERS]


def _finished(state: Snapshot) -> _Params:
    trials = state.trials[-_MOST_TRIALS:]
    return {
        trial: shown_params(state, trial) for trial in trials if trial.status not in UNFINISHED and state.counts(trial)
    }


def _what_happened(trial: TrialRecord) -> str:
    return f"failed with {trial.cause}" if trial.status == "failed" else _WHAT_HAPPENED.get(trial.status, trial.status)


def _explanation(group: Sequence[TrialRecord], params: _Params) -> str | None:
    first, failed, total = group[0], len(group), len(params)
    regions = [region for name in _common_names(group, params) for region in _regions(name, group, params)]
    regions = [region for region in regions if region.trials < total]
    if not regions:
        return None

    def rank(region: _Region) -> tuple[int, bool, str]:
        """For a number, a threshold is the likelier cause than one value."""
        return region.trials, region.is_one_value and is_plain_number(params[first][region.name]), region.words

    region = min(regions, key=rank)
    # This is Fisher's exact test, with Bonferroni's correction for the regions that were looked at.
    chance = math.comb(region.trials, failed) / math.comb(total, failed) * len(regions)
    if 2 * failed < region.trials or chance > _BY_CHANCE:
        return None
    what = _what_happened(first)
    alike = sum(trial.status in BAD and _what_happened(trial) == what for trial in params)
    which = f"All {failed}" if alike == failed else f"{failed} of the {alike}"
    remedy = region.remedy
    if first.status == "oom" and region.words.endswith("or more") and type(first.params[region.name]) is int:
        remedy += f", or add shrink={region.name!r}"
    others = region.trials - failed or "none"
    return f"{which} trials that {what} had {region.words}, and {others} of the other {total - failed} did. {remedy}."


def shared_causes(state: Snapshot) -> Iterator[str]:
    if sum(trial.status in BAD for trial in state.trials) < _FEWEST:
        return
    params, groups = _finished(state), collections.defaultdict(list)
    for trial in params:
        if trial.status in BAD:
            groups[causes.key_of(trial)].append(trial)
    yield from filter(None, (_explanation(group, params) for group in groups.values() if len(group) >= _FEWEST))


def _guilty(group: Sequence[TrialRecord], params: _Params) -> Iterator[str]:
    """Each value has to clear more of the healthy trials that are left than chance would."""
    members = set(group)
    names = [
        name for name in _common_names(group, params) if len({canonical(own.get(name)) for own in params.values()}) > 1
    ]
    left = {trial: own for trial, own in params.items() if trial in members or trial.status not in BAD}
    for _ in range(_MOST_SHARED):
        region = min((part for name in names for part in _regions(name, group, left)), key=_plainest, default=None)
        if region is None:
            return
        chance = math.comb(region.trials, len(group)) / math.comb(len(left), len(group)) * len(names)
        if chance > _SHARED_BY_CHANCE:
            return
        yield region.words
        left = {trial: own for trial, own in left.items() if region.name in own and region.holds(own[region.name])}


def shared_values(state: Snapshot, groups: Sequence[Sequence[TrialRecord]]) -> Iterator[list[str]]:
    """For each group, yields the fewest values that tell its trials from the healthy ones."""
    params = _finished(state) if any(len(group) > 1 for group in groups) else {}
    for group in groups:
        known = [trial for trial in group if trial in params]
        yield list(_guilty(known, params)) if len(known) > 1 else []


def _plainest(region: _Region) -> tuple[int, bool, str]:
    return region.trials, not region.is_one_value, region.words
