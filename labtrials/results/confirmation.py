"""A sweep's confirmations as a table, and in words."""

from collections.abc import Collection
from typing import NamedTuple

from labtrials.core.trials import TrialRecord
from labtrials.core.units import count_of, format_value
from labtrials.results.digits import digits_for
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.confirmation import chance_of_a_lead, error_of, paired_samples, repeats_itself

SURE_ENOUGH, _SUREST_STATED = 0.95, 0.99


class Row(NamedTuple):
    number: int
    score: float | None
    confirmed: float | None
    error: float | None


def confirmed_score(trial: TrialRecord) -> float | None:
    return trial.confirmed_scores[0] if trial.confirmed_scores else None


def rows(state: Snapshot, leaders: Collection[int]) -> list[Row]:
    """The winner comes first, even if an earlier confirmation made it that. Those that break a limit come last."""
    trials = [trial for trial in state.trials if trial.number in leaders or trial is state.best]
    return [
        Row(trial.number, trial.score, confirmed_score(trial), error_of(trial, state.revision))
        for trial in dict.fromkeys([*state.ranked(trials), *trials])
    ]


def with_error(mean: float | None, error: float | None, digits: int = 4) -> str:
    return format_value(mean, digits) + (f" ± {error:.2g}" if error else "")


def _chance_of_beating(state: Snapshot, winner: TrialRecord, other: TrialRecord) -> float:
    pairs, sign = paired_samples(winner, other, state.revision), state.revision.sign
    return chance_of_a_lead([ours * sign for ours, _ in pairs], [theirs * sign for _, theirs in pairs])


def verdict(state: Snapshot) -> str:
    """Says who won and how surely. It is empty unless the sweep's best has been confirmed."""
    winner, revision = state.best, state.revision
    if winner is None or not winner.confirmed_scores:
        return ""
    confirmed = [trial for trial in state.trials if trial.confirmed and state.counts(trial)]
    if all(repeats_itself(trial, revision) and state.loss(trial) is not None for trial in confirmed):
        return (
            "Fresh seeds gave the same scores as the search. The trials have no randomness, so confirming tells "
            "nothing new. For an unbiased score, draw the split or the folds inside the trial, or use held-out data."
        )
    digits = digits_for(state)
    text = (
        f"Trial {winner.number} scored {with_error(confirmed_score(winner), error_of(winner, revision), digits)} on "
        f"{count_of(winner.confirmed_repeats, 'fresh run')}, and {format_value(winner.score, digits)} in the search."
    )
    others = [trial for trial in state.ranked(confirmed)[1:] if trial.confirmed_scores]
    chances = {trial.number: _chance_of_beating(state, winner, trial) for trial in others}
    if not chances:
        return text
    close = [str(number) for number, chance in chances.items() if chance < SURE_ENOUGH]
    sure = f"{min(_SUREST_STATED, *chances.values()):.0%} sure that it is better"
    if not close:
        return f"{text} It is ahead of the other leaders ({sure})."
    names = f"trial {close[0]}" if len(close) == 1 else f"trials {', '.join(close)}"
    advice = "take any of them, or confirm again to add runs"
    return f"{text} It cannot be told apart from {names} ({sure}): {advice}."
