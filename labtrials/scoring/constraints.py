"""Whether a trial keeps the limits of `require`. It is worked out when asked, so other limits need no other runs."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from labtrials.core.errors import SetupError
from labtrials.core.requirements import MEASURED, Requirement, format_metric
from labtrials.core.revisions import Revision
from labtrials.core.trials import Run, TrialRecord
from labtrials.scoring import objectives


def _values(trial: TrialRecord, metric: str) -> list[float]:
    """One for each repeat, or none at all."""
    values = [value for run in trial.current if (value := objectives.named_value(run, metric)) is not None]
    return [] if len(values) < len(trial.current) or any(map(math.isnan, values)) else values


def mean_value(trial: TrialRecord, metric: str) -> float | None:
    return objectives.mean(values) if (values := _values(trial, metric)) else None


def value_for(trial: TrialRecord, limit: Requirement) -> float | None:
    """The mean over its repeats. But what is measured must fit every time, so of that it is the worst."""
    if objectives.is_measured(trial.run, limit.metric):
        return max(_values(trial, limit.metric), key=lambda each: each * limit.sign, default=None)
    return mean_value(trial, limit.metric)


def _fresh(trial: TrialRecord, revision: Revision) -> Mapping[str, float | None]:
    return revision.confirmation.limited.get(trial.number, {}) if revision.confirmation else {}


def broken(trial: TrialRecord, revision: Revision) -> dict[Requirement, float | None]:
    """With the trial's value for each. One that has been confirmed must have kept them on its fresh seeds too."""
    fresh = _fresh(trial, revision)
    values = [(limit, fresh[limit.metric]) for limit in revision.require if limit.metric in fresh]
    values += [(limit, value_for(trial, limit)) for limit in revision.require]
    return {limit: value for limit, value in values if not limit.holds(value)}


def distance(trial: TrialRecord, revision: Revision) -> float:
    """By how much it misses, as shares of the bounds."""
    return sum(
        math.inf if value is None else abs(value - limit.bound) / (abs(limit.bound) or 1)
        for limit, value in broken(trial, revision).items()
    )


def in_words(trial: TrialRecord, revision: Revision) -> str:
    """Empty if it keeps them."""
    return "; ".join(
        f"breaks {limit}, with {'no value' if value is None else format_metric(limit.metric, value)}"
        + " on fresh seeds" * limit.holds(value_for(trial, limit))
        for limit, value in broken(trial, revision).items()
    )


def already_broken(run: Run, revision: Revision, example: Run | None) -> Requirement | None:
    """By a run that goes on. `example` has finished, and shows whether trials have a metric of such a name."""
    for limit in (each for each in revision.require if each.metric in MEASURED and each.sign > 0):
        name = limit.metric
        mention = rf"\b{name}\b(?!\s*<)"  # A lambda's line may hold the limit itself.
        is_own = not objectives.is_measured(example, name) if example else re.search(mention, revision.code)
        if not is_own and name not in run.detail.curves and not limit.holds(getattr(run, name) or 0):
            return limit
    return None


def unknown_metric(revision: Revision, trials: Sequence[TrialRecord], is_sure: bool) -> str:
    """A message, if none of these scored trials has a limited metric. Unless `is_sure`, only for a misspelt one."""
    for limit in revision.require if trials else ():
        run, name = trials[0].run, limit.metric
        lacking = all(objectives.named_value(each.run, name) is None for each in trials)
        if lacking and (is_sure or name in MEASURED or is_misspelt([name], run)):
            missing = objectives.what_is_missing(run, name)
            return (
                f"The limit {limit} cannot be kept: trial {trials[0].number} {missing} Measured: {', '.join(MEASURED)}."
            )
    return ""


def refuse_unknown(metric: str, trials: Sequence[TrialRecord]) -> None:
    """For a metric that is asked about, of these scored trials."""
    if trials and all(mean_value(each, metric) is None for each in trials):
        raise SetupError(f"Trial {trials[0].number} {objectives.what_is_missing(trials[0].run, metric)}")


def is_misspelt(metrics: Iterable[str], run: Run) -> bool:
    had = [*run.returned, *run.assigned, *run.logged, *MEASURED]
    return any(name not in had and difflib.get_close_matches(name, had, cutoff=0.85) for name in metrics)
