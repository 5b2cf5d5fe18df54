"""What the leaders' runs on fresh seeds say: who won, and how surely."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from labtrials.core.units import count_of, format_value
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.objectives import standard_error

SURE_ENOUGH = 0.95


class Row(NamedTuple):
    number: int
    score: float | None
    confirmed: float | None
    error: float | None


def rows(state: Snapshot) -> list[Row]:
    """The winner first, and last those that break a limit."""
    scores = state.confirmation.scores if state.confirmation else {}
    trials = [trial for trial in map(state.trial, scores) if trial and state.counts(trial)]
    return [
        Row(trial.number, trial.score, statistics.fmean(fresh) if fresh else None, standard_error(fresh))
        for trial in dict.fromkeys([*state.ranked(trials), *trials])
        for fresh in [scores[trial.number]]
    ]


def chance_of_a_lead(losses: Sequence[float], others: Sequence[float]) -> float:
    """That the first has the lower mean, by a paired t test. Wallace's formula (1959) turns t into a normal score."""
    gaps = [other - loss for loss, other in zip(losses, others, strict=True)]
    lead, error, freedom = statistics.fmean(gaps), standard_error(gaps), len(gaps) - 1
    if error is None or not lead:
        return 0.5
    t = lead / error if error else math.copysign(math.inf, lead)
    z = math.sqrt(freedom * math.log1p(t * t / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return statistics.NormalDist().cdf(math.copysign(z, t))


def with_error(mean: float | None, error: float | None) -> str:
    return format_value(mean) + (f" ± {error:.2g}" if error else "")


def verdict(state: Snapshot) -> str:
    """Empty unless the sweep's best is the winner of a confirmation."""
    found = state.confirmation
    keeping = (row for row in rows(state) if (trial := state.trial(row.number)) and state.loss(trial) is not None)
    table = [row for row in keeping if row.confirmed is not None]
    if not found or not table or not state.best or state.best.number != table[0].number:
        return ""
    winner, *others = table
    if found.nothing_new:
        return (
            "Fresh seeds gave the same scores as the search. The trials have no randomness, so confirming tells "
            "nothing new. For an unbiased score, draw the split or the folds inside the trial, or use held-out data."
        )
    losses = {row.number: [score * state.revision.sign for score in found.scores[row.number]] for row in table}
    text = (
        f"Trial {winner.number} scored {with_error(winner.confirmed, winner.error)} on "
        f"{count_of(len(losses[winner.number]), 'fresh run')}, and {format_value(winner.score)} in the search."
    )
    chances = {row.number: chance_of_a_lead(losses[winner.number], losses[row.number]) for row in others}
    if close := [str(number) for number, chance in chances.items() if chance < SURE_ENOUGH]:
        rivals = f"trial{'s' if len(close) > 1 else ''} {', '.join(close)}"
        sure = f"{min(chances.values()):.0%} sure"
        return f"{text} It cannot be told apart from {rivals} ({sure}): take any of them, or confirm with more repeats."
    sure = f" It is ahead of the other leaders ({min(0.99, *chances.values()):.0%} sure)." if chances else ""
    return text + sure
