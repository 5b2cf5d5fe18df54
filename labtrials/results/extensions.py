"""Trials that were trained further. They have had more time than the others, so they rank only among themselves."""

import math
from collections.abc import Iterable
from typing import Any

from labtrials.core.resuming import is_a_cut_off_extension
from labtrials.core.trials import TrialRecord
from labtrials.core.units import count_of
from labtrials.results.snapshot import Snapshot


def best_first(state: Snapshot, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
    def standing(trial: TrialRecord) -> tuple[float, int]:
        loss = state.loss(trial)
        return math.inf if loss is None else loss, trial.number

    return sorted(trials, key=standing)


def ranked(state: Snapshot) -> list[TrialRecord]:
    """Those that have a loss, however far each was trained."""
    extended = (trial for trial in state.trials if trial.extends is not None)
    return best_first(state, (trial for trial in extended if state.loss(trial) is not None))


def extensions_of(state: Snapshot, leader: TrialRecord) -> list[TrialRecord]:
    return [trial for trial in state.trials if trial.extends is not None and trial.refit_of == leader.number]


def waits_to_be_taken_up(state: Snapshot, trial: TrialRecord) -> bool:
    """Whether it was cut off, and no other trial has gone on from it yet."""
    return is_a_cut_off_extension(trial) and not any(other.extends == trial.number for other in state.trials)


def lengths_of(state: Snapshot, trial: TrialRecord) -> dict[str, Any]:
    leader = None if trial.refit_of is None else state.trial(trial.refit_of)
    return {name: value for name, value in trial.params.items() if not leader or leader.params.get(name) != value}


def in_words(state: Snapshot, trial: TrialRecord) -> str:
    """Its place among those that were trained as far."""
    text = f"trial {trial.refit_of}, trained further"
    if state.loss(trial) is None:
        return text
    alike = [other for other in ranked(state) if lengths_of(state, other) == lengths_of(state, trial)]
    return f"{text}; rank {alike.index(trial) + 1} of {count_of(len(alike), 'such trial')}"
