"""What each trial of an ablation has changed, and what difference that has made."""

import statistics
from typing import NamedTuple

from labtrials.core.trials import BAD, TrialRecord
from labtrials.core.units import format_params, format_value
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives

_MOST_LINES, _ROUNDING = 30, 1e-9
_CLEAR = 2  # standard errors


class Difference(NamedTuple):
    """A trial's score less the baseline's. With repeats it is the mean of their pairs, and has a standard error."""

    mean: float | None = None
    error: float | None = None

    def __str__(self) -> str:
        if self.mean is None:
            return ""
        has_an_error = self.error and self.error > _ROUNDING * abs(self.mean)
        return f"{self.mean:+.3g}" + (f" ± {self.error:.2g}" if has_an_error else "")


def change_in(state: Snapshot, trial: TrialRecord) -> str | None:
    if not state.revision.is_ablation or (baseline := state.baseline) is None or trial.purpose == "refit":
        return None
    usual, own = shown_params(state, baseline), shown_params(state, trial)
    changed = {name: value for name, value in own.items() if name not in usual or usual[name] != value}
    return "baseline" if trial is baseline else format_params(changed) or "nothing"


def difference_of(state: Snapshot, trial: TrialRecord) -> Difference:
    baseline = state.baseline if state.revision.is_ablation else None
    if baseline is None or not all(state.counts(each) and state.is_scored(each) for each in (trial, baseline)):
        return Difference()
    own, usual = (objectives.repeat_scores(each, state.revision) for each in (trial, baseline))
    gaps = [own[repeat] - usual[repeat] for repeat in own if repeat in usual]
    return Difference(statistics.fmean(gaps), objectives.standard_error(gaps)) if gaps else Difference()


def _verdict(state: Snapshot, difference: Difference) -> str:
    if not difference.mean:
        return "" if difference.mean is None else " (no difference)"
    if abs(difference.mean) < _CLEAR * (difference.error or 0):
        return " (within the noise)"
    return " (worse)" if difference.mean * state.revision.sign > 0 else " (better)"


def in_words(state: Snapshot) -> list[str]:
    """The baseline, and then the changes, the most harmful first."""
    baseline = state.baseline
    if baseline is None or not state.is_scored(baseline):
        return []
    rows = [(trial, difference_of(state, trial)) for trial in state.scored if trial is not baseline]
    rows.sort(key=lambda row: -(row[1].mean or 0) * state.revision.sign)
    errors = "" if state.revision.repeats > 1 else " For the errors of the differences, add repeats."
    lines = [
        f"{change_in(state, trial)}: {difference}{_verdict(state, difference)}"
        for trial, difference in rows[:_MOST_LINES]
    ]
    failed = [trial for trial in state.trials if trial.status in BAD and state.counts(trial)]
    lines += [f"{change_in(state, trial)}: no score ({trial.status})" for trial in failed[:_MOST_LINES]]
    return [f"The baseline's {state.revision.metric} is {format_value(baseline.score)}.{errors}", *lines]
