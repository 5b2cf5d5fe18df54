"""The time that a search has spent, for a revision that did not note it."""

from collections.abc import Iterable

from labtrials.core.trials import TrialRecord


def seconds_spent(trials: Iterable[TrialRecord]) -> float:
    """The time during which any of its runs went on."""
    runs = (run for trial in trials for run in trial.runs if run.purpose == "search" and run.started)
    total = covered_until = 0.0
    for start, end in sorted((run.started, run.ended) for run in runs):
        total += max(0.0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return total
