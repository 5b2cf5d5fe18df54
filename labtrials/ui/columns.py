"""Which parameters and metrics the views show, and in what order."""

from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.trials import TrialRecord
from labtrials.results.labels import dimension_of
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives

_MOST_EARLIER_METRICS, _LATEST_RUNS = 4, 1000


def metric_order(state: Snapshot, names: list[str]) -> list[str]:
    first = [name for name in dict.fromkeys((state.revision.metric, "val_loss", "loss")) if name in names]
    return [*filter(None, first), *(name for name in names if name not in first)]


def parameters_of(state: Snapshot, record: TrialRecord) -> list[str]:
    """A refit's `params` also have whatever else it replaces, such as its data."""
    original = None if record.refit_of is None else state.trial(record.refit_of)
    return [
        name for name in record.params if original is None or name in original.params or name in record.run.suggested
    ]


def parameter_columns(state: Snapshot) -> list[dict[str, Any]]:
    names = {
        **state.revision.space,
        **state.revision.suggested,
        **{name: None for record in state.trials[-200:] for name in parameters_of(state, record)},
    }
    columns = []
    for name in names:
        dimension = dimension_of(state, name)
        varies = state.revision.single or name not in state.space.axes or getattr(dimension, "size", None) != 1
        log = getattr(dimension, "log", False)
        columns.append({"name": name, "varies": varies, "log": log, "choice": isinstance(dimension, Choice)})
    return columns


def other_metrics(state: Snapshot) -> list[str]:
    """Beside the score's. Single runs may each have had a score of another metric, or only logs."""
    revision = state.revision
    runs = state.trials[: -_LATEST_RUNS - 1 : -1] if revision.single else ()
    earlier = {name: None for trial in runs for name in ([trial.metric] if trial.metric else trial.run.logged)}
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
