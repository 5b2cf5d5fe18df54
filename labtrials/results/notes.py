"""Why a trial stands where it does, in a few words. The table, the dashboard and the command all show these."""

from labtrials.core.trials import TrialRecord
from labtrials.core.units import count_of, format_value
from labtrials.results import extensions
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints


def shown_score(state: Snapshot, trial: TrialRecord) -> float | None:
    """Its score in a table. One that does not compare with the others is left out, or it could top the table."""
    is_comparable = state.counts(trial) and trial.metric == state.revision.metric
    return trial.score if is_comparable else None


def why_not_ranked(state: Snapshot, trial: TrialRecord) -> str:
    """It is empty for a trial that is ranked, and for one whose status says it all."""
    if trial.extends is not None:
        return extensions.in_words(state, trial)
    if trial.purpose == "refit":
        return f"refit of trial {trial.refit_of}; not ranked"
    if trial.status == "cancelled":
        return ""
    if not state.counts(trial):
        is_outside = not state.belongs(trial)
        return "outside today's space; not ranked" if is_outside else "ended by a limit that has been loosened since"
    if trial.status == "pruned":
        return trial.run.cause or next((run.pruned_because for run in trial.current if run.pruned_because), "")
    if trial.status != "ok":
        return ""
    if trial.run.infeasible:
        return "breaks a constraint"
    if trial.scores and trial.metric != state.revision.metric:
        return f"scored by {trial.metric}; not ranked"
    return constraints.in_words(trial, state.revision)


def note_on(state: Snapshot, trial: TrialRecord) -> str:
    if reason := why_not_ranked(state, trial):
        return reason
    if trial.failed_confirmation:
        return "failed on a fresh seed"
    if trial.confirmed_scores and trial.confirmed_repeats in state.missed_seeds:
        return f"ranked by the {count_of(trial.confirmed_repeats, 'fresh seed')} that it shares with the others"
    return ""


def confirmation_in_words(trial: TrialRecord) -> str:
    if trial.busy_with == "confirm":
        return "running on fresh seeds"
    return f"{format_value(trial.confirmed_scores[0])} on fresh seeds" if trial.confirmed_scores else ""
