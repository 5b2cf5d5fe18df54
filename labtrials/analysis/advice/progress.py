"""Whether more trials, or more runs of the best ones, would be worth it."""

import itertools
import statistics
from collections.abc import Iterator

from labtrials.core.units import format_value
from labtrials.results import confirmation
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives

_FEWEST_FOR_GAINING, _FEWEST_FOR_LEVEL = 12, 30
_GAINING, _LEVEL = 0.15, 0.005  # as shares of all that was gained on a typical early trial
_GAINING_EARLY, _EARLY = 0.05, 2.4  # The second is in trials for each parameter.
_CLEAR_LEAD = 0.9


def _variable(state: Snapshot) -> str:
    name = state.revision.name
    return name if name and name.isidentifier() and not state.revision.home else "sweep"


def pace(state: Snapshot) -> Iterator[str]:
    losses = [loss for trial in state.trials if state.counts(trial) and (loss := state.loss(trial)) is not None]
    size, count, sign = state.searched.size, len(losses), state.revision.sign
    if len(state.revision.objectives) > 1:  # The front may be growing while the first stands still.
        return
    if count < _FEWEST_FOR_GAINING or (state.searched.axes and size is not None and size <= state.done):
        return
    best = list(itertools.accumulate(losses, min))
    gained, recent, half = statistics.median(losses[:7]) - best[-1], count // 3, count // 2
    metric, now = state.revision.metric, format_value(best[-1] * sign)
    noise = objectives.standard_error([*objectives.repeat_scores(state.ranked()[0], state.revision).values()])
    is_early = count < _EARLY * sum(axis.dimension.size != 1 for axis in state.searched.axes.values())
    if best[-recent - 1] - best[-1] > max((_GAINING_EARLY if is_early else _GAINING) * gained, noise or 0):
        how = "" if state.revision.home.startswith("labtrials:") else f", with {_variable(state)}.more({half})"
        yield (
            f"The search is still gaining: the last {recent} scored trials took {metric} from "
            f"{format_value(best[-recent - 1] * sign)} to {now}. Run about {half} more{how}."
        )
    elif count >= _FEWEST_FOR_LEVEL and best[-half - 1] - best[-1] < _LEVEL * gained:
        yield (
            f"The search has levelled off: {metric} was {format_value(best[-half - 1] * sign)} already {half} scored "
            f"trials ago, and is {now}. More are unlikely to help: change the model, the data or the space."
        )


def lead_within_noise(state: Snapshot) -> Iterator[str]:
    leaders = state.ranked()[:2] if state.revision.repeats > 1 and not confirmation.verdict(state) else []
    if len(leaders) < 2:
        return
    sign = state.revision.sign
    first, second = ([*objectives.repeat_scores(each, state.revision).values()] for each in leaders)
    if (
        first == second
        or confirmation.chance_of_a_lead(*([sign * e for e in each] for each in (first, second))) > _CLEAR_LEAD
    ):
        return
    gaps = [one - other for one, other in zip(first, second, strict=True)]
    lead = confirmation.with_error(abs(statistics.fmean(gaps)), objectives.standard_error(gaps))
    yield (
        f"The lead of trial {leaders[0].number} over trial {leaders[1].number}, {lead}, is within the noise of their "
        f"repeats. {_variable(state)}.confirm() runs the leaders again on fresh seeds."
    )
