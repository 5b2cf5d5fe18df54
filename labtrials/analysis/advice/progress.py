"""Whether more trials, or more runs of the best ones, would be worth it."""

import itertools
import statistics
from collections.abc import Iterator

from labtrials.core.space import identity
from labtrials.core.units import format_value
from labtrials.results import confirmation
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.scoring.confirmation import chance_of_a_lead

_FEWEST_FOR_GAINING, _FEWEST_FOR_LEVEL = 12, 30
# These are shares of all that the search has gained over a typical early trial.
_GAINING, _GAINING_EARLY, _LEVEL = 0.15, 0.05, 0.005
_EARLY = 2.4  # trials for each parameter
_CLEAR_LEAD = 0.9
_MOST_SETTINGS, _LEAST_SHARE_TRIED = 500, 0.2
"""A space that is larger, or less explored, was meant to be searched and not to be run in full."""


def _variable(state: Snapshot) -> str:
    name = state.revision.name
    is_a_cell = not state.revision.qualified_name and state.revision.tuner == "labtrials"
    return name if name and name.isidentifier() and is_a_cell else "sweep"


def _with_more(state: Snapshot, count: int) -> str:
    """The stand-ins for other tuners refuse `more`. So does a loaded sweep, which has only its parameters' keys."""
    if state.revision.tuner != "labtrials":
        return ""
    is_loaded = not (state.space.parameters or state.space.open)
    return ", by raising n in the cell that made it" if is_loaded else f", with {_variable(state)}.more({count})"


def more_trials(state: Snapshot) -> Iterator[str]:
    """Says at most one thing, since untried settings and the pace of the search may point different ways."""
    sentence = _untried_settings(state) or _pace(state)
    if sentence:
        yield sentence


def _untried_settings(state: Snapshot) -> str | None:
    space = state.searched
    is_short_of_n = state.unfinished or state.done < state.revision.n
    if is_short_of_n or space.open or not space.axes or space.size is None or space.size > _MOST_SETTINGS:
        return None
    tried = len({identity(trial.point) for trial in state.trials if state.counts(trial)})
    untried = space.size - tried
    if untried <= 0 or tried < _LEAST_SHARE_TRIED * space.size or not state.scored:
        return None
    return (
        f"The space has {space.size} settings, and {untried} of them {'is' if untried == 1 else 'are'} untried. "
        f"Run {untried} more to try them all{_with_more(state, untried)}."
    )


def _pace(state: Snapshot) -> str | None:
    if len(state.revision.objectives) > 1:  # The front may be growing while the first objective stands still.
        return None
    losses = [loss for loss in map(state.loss, filter(state.counts, state.trials)) if loss is not None]
    space, count = state.searched, len(losses)
    third, half = count // 3, count // 2
    more = min(half, space.size - state.done) if space.axes and space.size is not None else half
    if count < _FEWEST_FOR_GAINING or more <= 0:
        return None
    best = list(itertools.accumulate(losses, min))
    now, a_third_ago, half_ago = best[-1], best[-third - 1], best[-half - 1]
    gained = statistics.median(losses[:7]) - now
    noise = objectives.standard_error([*objectives.repeat_scores(state.ranked()[0], state.revision).values()])
    is_early = count < _EARLY * sum(axis.dimension.size != 1 for axis in space.axes.values())
    metric, sign = state.revision.metric, state.revision.sign
    if a_third_ago - now > max((_GAINING_EARLY if is_early else _GAINING) * gained, noise or 0):
        return (
            f"The search is still gaining: the last {third} scored trials took {metric} from "
            f"{format_value(a_third_ago * sign)} to {format_value(now * sign)}. "
            f"Run about {more} more{_with_more(state, more)}."
        )
    if count >= _FEWEST_FOR_LEVEL and half_ago - now < _LEVEL * gained:
        return (
            f"The search has levelled off: {metric} was {format_value(half_ago * sign)} already {half} scored "
            f"trials ago, and is {format_value(now * sign)}. "
            "More are unlikely to help: change the model, the data or the space."
        )
    return None


def lead_within_noise(state: Snapshot) -> Iterator[str]:
    leaders = state.ranked()[:2] if state.revision.repeats > 1 and not confirmation.verdict(state) else []
    if len(leaders) < 2:
        return
    first, second = (
        [state.revision.sign * score for score in objectives.repeat_scores(trial, state.revision).values()]
        for trial in leaders
    )
    if first == second or chance_of_a_lead(first, second) > _CLEAR_LEAD:
        return
    gaps = [one - other for one, other in zip(first, second, strict=True)]
    lead = confirmation.with_error(abs(statistics.fmean(gaps)), objectives.standard_error(gaps))
    if state.revision.tuner != "labtrials":
        remedy = "A cv with more splits, such as RepeatedKFold, would tell them apart better."
    else:
        remedy = f"{_variable(state)}.confirm() runs the leaders again on fresh seeds."
    yield (
        f"The lead of trial {leaders[0].number} over trial {leaders[1].number}, {lead}, is within the noise of their "
        f"repeats. {remedy}"
    )
