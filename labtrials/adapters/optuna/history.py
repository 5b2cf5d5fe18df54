"""Converts the trials of an Optuna study into our records and observations."""

from collections.abc import Iterator, Sequence
from typing import Any

from optuna.trial import TrialState

from labtrials.adapters.optuna.job import dimension_of
from labtrials.core import branches
from labtrials.core.curves import Curve, Detail
from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.labels import shown_as
from labtrials.core.trials import Run, Status, TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.search.history import Observation
from labtrials.search.warm_start import located, prior_observation

_STATUSES: dict[Any, Status] = {TrialState.COMPLETE: "ok", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}


def is_feasible(trial: Any) -> bool:
    """Returns whether a trial keeps its constraints. Optuna 4 has a list of them, and 5 also has named ones."""
    values: list[float] = []
    for key, stored in trial.system_attrs.items():
        if key.partition(":")[0] == "constraints":
            values += stored if isinstance(stored, list | tuple) else [stored or 0]
    return all(value <= 0 for value in values)


def path_of(trial: Any) -> branches.Path:
    dimensions = {name: dimension_of(distribution) for name, distribution in trial.distributions.items()}
    point = {
        name: dimension.key_for(trial.params[name]) if isinstance(dimension, Choice) else shown_as(trial.params[name])
        for name, dimension in dimensions.items()
    }
    keys_only = {name: dimension.keys_only() for name, dimension in dimensions.items()}
    return branches.Path(point, keys_only, trial.state == TrialState.COMPLETE)


def _record(trial: Any, metrics: Sequence[str], suggested: dict[str, Dimension]) -> TrialRecord:
    """Converts a finished trial, and adds to `suggested` the dimensions that it is the first to ask for."""
    params, dimensions, _ = path_of(trial)
    status = _STATUSES[trial.state]
    values = dict(zip(metrics, trial.values or (), strict=False))
    curves = {metrics[0]: Curve(sorted(trial.intermediate_values.items()))} if trial.intermediate_values else {}
    for name, dimension in dimensions.items():
        suggested.setdefault(name, dimension)
    reason = trial.system_attrs.get("fail_reason", "The study does not say why.")
    run = Run(
        params,
        seed=0,
        suggested=tuple(dimensions),
        ranges={name: own for name, own in dimensions.items() if repr(own) != repr(suggested[name])},
        status=status,
        started=trial.datetime_start.timestamp() if trial.datetime_start else 0.0,
        duration=trial.duration.total_seconds() if trial.duration else 0.0,
        returned=values if status == "ok" else {},
        logged=values if status == "pruned" else {},
        infeasible=not is_feasible(trial),
        error=f"Trial {trial.number} failed outside this sweep. {reason}" if status == "failed" else None,
        cause="outside this sweep" if status == "failed" else None,
        content=Detail(curves),
    )
    return TrialRecord(trial.number, {}, (run,), imported=True)


def missing_from(
    state: Snapshot, study: Any, metrics: Sequence[str]
) -> tuple[tuple[TrialRecord, ...], dict[str, Dimension]]:
    """Returns the study's finished trials that the sweep lacks, and the dimensions of all its parameters."""
    records, suggested = [], dict(state.revision.suggested)
    for trial in study.get_trials(deepcopy=False):
        ours = state.trial(trial.number)
        # A run may be cancelled after it has told the study its result, and before it has told us.
        is_result_lost = ours and ours.status == "cancelled" and trial.state == TrialState.COMPLETE
        if trial.state.is_finished() and (ours is None or is_result_lost):
            records.append(_record(trial, metrics, suggested))
    return tuple(records), suggested


def observations_in(study: Any, today: Snapshot) -> Iterator[Observation]:
    """Yields a study's trials as prior observations in today's space, for a warm start."""
    sign = -1 if study.directions[0].name == "MAXIMIZE" else 1
    for trial in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.FAIL)):
        score = trial.values[0] if trial.values else None
        observation = prior_observation(located(trial.params, today.space, {}), score, sign)
        observation.keeps_limits = is_feasible(trial)
        yield observation
