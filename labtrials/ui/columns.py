"""Which parameters and metrics the views show, and in what order."""

from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.trials import TrialRecord
from labtrials.results.labels import dimension_of
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives

_MOST_EARLIER_METRICS = 4


def metric_order(state: Snapshot, names: list[str]) -> list[str]:
    first = [name for name in dict.fromkeys((state.revision.metric, "val_loss", "loss")) if name in names]
    return [*filter(None, first), *(name for name in names if name not in first)]


def parameter_columns(state: Snapshot) -> list[dict[str, Any]]:
    names = {
        **state.revision.space,
        **state.revision.suggested,
        **{name: None for record in state.trials[-200:] for name in record.params},
    }
    columns = []
    for name in names:
        dimension = dimension_of(state, name)
        varies = state.revision.single or name not in state.space.axes or getattr(dimension, "size", None) != 1
        log = getattr(dimension, "log", False)
        columns.append({"name": name, "varies": varies, "log": log, "choice": isinstance(dimension, Choice)})
    return columns


def other_metrics(state: Snapshot) -> list[str]:
    """Beside the score's. Single runs may each have had a score of another metric."""
    revision = state.revision
    earlier = {each.metric: None for each in reversed(state.trials if revision.single else ())}
    new = (name for name in earlier if name and name not in (revision.metric, *revision.other_metrics))
    return [*revision.other_metrics, *[*new][:_MOST_EARLIER_METRICS]]


def metric_values(state: Snapshot, trial: TrialRecord, others: list[str]) -> list[float | None]:
    """Under the score's metric, and then under the others."""
    if state.is_scored(trial):
        return [trial.score, *(state.value(trial, name) for name in others)]
    if trial.status == "ok":
        results = objectives.results(trial, state.revision)
        return [results.get(name or "") for name in (state.revision.metric, *others)]
    return [trial.score if trial.metric == name else None for name in (state.revision.metric, *others)]
