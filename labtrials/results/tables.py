"""A sweep's trials, and its runs, as tables."""

import collections
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from labtrials.core.dimensions import Choice
from labtrials.core.requirements import MEASURED
from labtrials.core.trials import Run, TrialRecord
from labtrials.results import ablation, notes
from labtrials.results.confirmation import confirmed_score
from labtrials.results.labels import dimension_of
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives

ABSENT: Any = object()
"""For a parameter that a trial never reached."""

Columns = dict[str, list[Any]]
_MEASURED = ("peak_memory", "duration")
_WHERE_THEY_SAY_SOMETHING = ("rank", "purpose", "score_error", "confirmed", "note")


class Table(NamedTuple):
    columns: Columns
    parameters: dict[str, str]
    """The name of each parameter's column."""


def _unique(names: Collection[str], taken: Collection[str], prefix: str) -> dict[str, str]:
    """A name that is taken gets the prefix, as often as it needs."""
    columns, used = {}, {*taken, *names}
    for name in names:
        column = name
        while name in taken and column in used:
            column = prefix + column
        used.add(column)
        columns[name] = column
    return columns


def _parameter(state: Snapshot, run: Run, name: str) -> Any:
    """An option that was given a label is that label."""
    value, dimension = run.params.get(name, ABSENT), run.ranges.get(name, dimension_of(state, name))
    if value is ABSENT or not isinstance(dimension, Choice) or not dimension.contains(value):
        return value
    label = dimension.option_of(value).label
    is_unused = value is None and name in state.space.axes and bool(state.space.axes[name].conditions)
    return label if label and label != str(value) and not is_unused else value


def _table(
    state: Snapshot,
    runs: Sequence[Run],
    leading: Columns,
    trailing: Columns,
    results: Sequence[dict[str, float]],
    reserved: Collection[str] = (),
) -> Table:
    """Parameters stand between the leading and the trailing columns, and results last."""
    names = {**state.revision.space, **{name: None for run in runs for name in run.params}}
    parameters = _unique(names, {*leading, *trailing, *reserved}, "param_")
    columns = leading | {column: [_parameter(state, run, name) for run in runs] for name, column in parameters.items()}
    columns |= trailing
    found = {name: [row.get(name) for row in results] for name in {name: None for row in results for name in row}}
    for name in [name for name in (*MEASURED, "score") if name in found and name in columns]:
        if all(value is None or value == shown for value, shown in zip(found[name], columns[name], strict=True)):
            del found[name]  # It is in that column already.
    result_columns = _unique(found, {*columns, *reserved}, "result_")
    return Table(columns | {column: found[name] for name, column in result_columns.items()}, parameters)


def _purpose(state: Snapshot, trial: TrialRecord) -> str:
    return "baseline" if state.is_baseline(trial) else trial.purpose if trial.extends is None else "extend"


def _score_error(state: Snapshot, trial: TrialRecord) -> float | None:
    if notes.shown_score(state, trial) is None:
        return None
    return objectives.standard_error(list(objectives.repeat_scores(trial, state.revision).values()))


def of_trials(state: Snapshot) -> Table:
    trials, revision = state.trials, state.revision

    def column(read: Callable[[TrialRecord], Any]) -> list[Any]:
        return list(map(read, trials))

    ranks = {trial.number: rank for rank, trial in enumerate(state.ranked(), 1)}
    purposes = [_purpose(state, trial) for trial in trials]
    leading = {
        "number": column(lambda trial: trial.number),
        "status": column(lambda trial: trial.status),
        "score": column(lambda trial: notes.shown_score(state, trial)),
    }
    trailing = {
        "peak_memory": column(lambda trial: trial.peak_memory),
        "duration": column(lambda trial: trial.duration),
        "seed": column(lambda trial: trial.runs[0].seed),
        "error": column(lambda trial: trial.error and trial.error.partition("\n")[0]),
    }
    optional = {
        "rank": column(lambda trial: ranks.get(trial.number)),
        "purpose": list(purposes) if {*purposes} - {revision.purpose} else [],
        "score_error": column(lambda trial: _score_error(state, trial)),
        "confirmed": column(lambda trial: confirmed_score(trial) if state.counts(trial) else None),
        "change": column(lambda trial: ablation.change_in(state, trial)),
        "difference": column(lambda trial: ablation.difference_of(state, trial).mean),
        "difference_error": column(lambda trial: ablation.difference_of(state, trial).error),
        "note": column(lambda trial: notes.note_on(state, trial) or None),
    }
    trailing |= {name: values for name, values in optional.items() if any(value is not None for value in values)}
    if revision.require:
        trailing["feasible"] = column(lambda trial: trial.number in ranks)
    if len(revision.objectives) > 1:
        trailing["front"] = column(set(state.whole_front).__contains__)
    results = column(lambda trial: objectives.results(trial, revision))
    return _table(state, column(lambda trial: trial.run), leading, trailing, results, _WHERE_THEY_SAY_SOMETHING)


def of_runs(state: Snapshot) -> Table:
    """The last attempt at each repeat, of those that have run. An earlier attempt would spoil a mean."""
    leading: Columns = collections.defaultdict(list, {name: [] for name in ("trial", "purpose", "repeat", "seed")})
    runs = []
    for trial in state.trials:
        for repeat, run in [*enumerate(trial.current), *enumerate(trial.confirmations)]:
            if run.status not in ("pending", "cancelled") and (run.started or run.status != "pruned"):
                score = objectives.value_of(run, state.revision) if state.counts(trial) else None
                facts: dict[str, Any] = {
                    "trial": trial.number,
                    "purpose": run.purpose if run.purpose == "confirm" else _purpose(state, trial),
                    "repeat": repeat,
                    "seed": run.seed,
                }
                facts |= {"fold": run.fold, "status": run.status, "score": score[1] if score else None}
                for name, value in facts.items():
                    leading[name].append(value)
                runs.append(run)
    if not any(run.read_repeat for run in runs) or leading["fold"] == leading["repeat"]:
        leading.pop("fold", None)
    # Format 2 kept only the scores of a confirmation, so those runs have no start.
    trailing = {name: [getattr(run, name) if run.started else None for run in runs] for name in _MEASURED}
    return _table(state, runs, dict(leading), trailing, [objectives.run_results(run, state.revision) for run in runs])
