"""What tuning has gained over the baseline, in words."""

import statistics

from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.core.units import format_params, format_value
from labtrials.results import confirmation
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives
from labtrials.scoring.confirmation import chance_of_a_lead, paired_samples, repeats_itself


def _pairs(state: Snapshot, best: TrialRecord, baseline: TrialRecord) -> tuple[list[tuple[float, float]], str]:
    """Their scores on the same seeds or folds, and what those are. Fresh ones go first, since the best's were lucky."""
    revision = state.revision
    if best.confirmed_scores and baseline.confirmed_scores and not repeats_itself(best, revision):
        return paired_samples(best, baseline, revision), "on fresh seeds"
    ours, theirs = (objectives.repeat_scores(trial, revision) for trial in (best, baseline))
    return [(ours[repeat], theirs[repeat]) for repeat in ours if repeat in theirs], "in the search"


def _how_sure(state: Snapshot, best: TrialRecord, pairs: list[tuple[float, float]], where: str) -> str:
    if len(pairs) < 2:
        if repeats_itself(best, state.revision):
            return "Fresh seeds change nothing, so only held-out data can tell how much of that is luck."
        return "One run of each cannot tell that from noise: confirm() can."
    losses = [[score * state.revision.sign for score in scores] for scores in zip(*pairs, strict=True)]
    if chance_of_a_lead(*losses) < confirmation.SURE_ENOUGH:
        return "That is within the noise."
    flattered = ", though picking the best of many flatters it" if where == "in the search" else ""
    return f"That is more than the noise{flattered}."


def over_the_baseline(state: Snapshot) -> str:
    """It is empty if there is no baseline, or none that has finished."""
    baseline, best, revision = state.baseline, state.best, state.revision
    if baseline is None or baseline.status in UNFINISHED:
        return ""
    who = f"the baseline (trial {baseline.number}"
    shrunk = {
        name: value for name, value in baseline.params.items() if value != baseline.runs[0].params.get(name, value)
    }
    who += f", shrunk to {format_params(shrunk)})" if shrunk else ")"
    if not state.is_scored(baseline):
        return f"No gain can be told, since {who} has no score: it is {baseline.status}."
    broken = constraints.in_words(baseline, revision)
    if best is None or best is baseline:
        return f"The baseline (trial {baseline.number}) {broken}." if broken else f"No trial has beaten {who}."
    pairs, where = _pairs(state, best, baseline)
    gains = [(theirs - ours) * revision.sign for ours, theirs in pairs]
    gain, start = statistics.fmean(gains), statistics.fmean(theirs for _, theirs in pairs)
    amount = confirmation.with_error(abs(gain), objectives.standard_error(gains))
    amount += f" ({abs(gain / start):.1%})" if start else ""
    change = f"gained {amount} {where} over" if gain >= 0 else f"lost {amount} {where} against"
    text = f"Tuning has {change} {who}, whose {revision.metric} is {format_value(start)}"
    names = zip(revision.metrics[1:], state.losses(baseline)[1:], state.losses(best)[1:], strict=True)
    better_in = [name for name, its_loss, loss_of_the_best in names if its_loss < loss_of_the_best]
    text += (
        f", but whose {' and '.join(better_in)} {'is' if len(better_in) == 1 else 'are'} better" if better_in else ""
    )
    if broken or gain < 0:
        return f"{text}, and which {broken or 'cannot be the best'}."
    return f"{text}. {_how_sure(state, best, pairs, where)}"
