"""Reading what `learn_from` was given: a sweep or its name, an Optuna study, hyperopt's trials, or a table."""

import math
from collections.abc import Iterator
from typing import Any

from labtrials.api.results import Sweep
from labtrials.core.dimensions import Choice
from labtrials.core.errors import SetupError, StoreError
from labtrials.core.labels import shown_as
from labtrials.core.plain import as_number
from labtrials.core.space import Point
from labtrials.core.trials import BAD
from labtrials.engine.launcher import read_study
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.names import direction_of
from labtrials.search.history import Observation, WarmStart
from labtrials.search.warm_start import located, warm_start_of

_PREFIXES = ("param_", "params_", "")
_SCORES = {"score": None, "value": None, "loss": 1, "val_loss": 1, "mean_test_score": -1}
"""The usual columns, with their signs. None is for the sweep's own."""
_NOT_PARAMETERS = ("number", "status", "state", "duration", "peak_memory", "seed", "error")


def _result(values: Point, loss: Any, sign: int = 1) -> Observation:
    point, number = {name: shown_as(value) for name, value in values.items()}, as_number(loss)
    return (
        Observation(point, "ok", number * sign)
        if number is not None and math.isfinite(number)
        else Observation(point, "bad")
    )


def _of_a_study(study: Any, today: Snapshot) -> Iterator[Observation]:
    from labtrials.sources.optuna_study import is_feasible

    sign = -1 if study.directions[0].name == "MAXIMIZE" else 1
    for trial in study.get_trials(deepcopy=False):
        if trial.state.name in ("COMPLETE", "FAIL"):
            result = _result(located(trial.params, today.space, {}), trial.values and trial.values[0], sign)
            result.keeps_limits = is_feasible(trial)
            yield result


def _choices(today: Snapshot) -> dict[str, Choice]:
    return {name: axis.dimension for name, axis in today.searched.axes.items() if isinstance(axis.dimension, Choice)}


def _of_hyperopt(trials: Any, today: Snapshot) -> Iterator[Observation]:
    """It has a choice by its index, which is taken to be one among today's options."""
    choices = _choices(today)

    def value(name: str, drawn: Any) -> Any:
        is_index = name in choices and type(shown_as(drawn)) is int and drawn in range(choices[name].size)
        return choices[name].key_at(drawn) if is_index else drawn

    for trial in (each for each in trials.trials if each["result"].get("status") in ("ok", "fail")):
        values = {name: value(name, drawn[0]) for name, drawn in trial["misc"]["vals"].items() if len(drawn)}
        yield _result(values, trial["result"].get("loss") if trial["result"]["status"] == "ok" else None)


def _of_a_table(frame: Any, today: Snapshot) -> Iterator[Observation]:
    revision, columns = today.revision, [*map(str, frame.columns)]
    own = dict.fromkeys(filter(None, [revision.metric]))
    scores = own | {name: sign for name, sign in _SCORES.items() if name not in own}
    tuned = today.searched.axes.keys() | today.space.parameters.keys()
    if (score := min((name for name in scores if name in columns), key=tuned.__contains__, default=None)) is None:
        raise SetupError(
            f"learn_from: the table needs a column of scores, one of {', '.join(scores)}. "
            f"It has: {', '.join(columns[:30])}."
        )
    rows = frame.set_axis(columns, axis=1).to_dict("records")
    if rows and all(as_number(row[score]) is None for row in rows):
        raise SetupError(f"learn_from: the column {score!r} has no numbers. Convert it, as with pandas.to_numeric.")
    sign = scores[score] or revision.sign
    if revision.objectives[0].metric is None and scores[score] is None:  # The trials have yet to show the direction.
        scored = [row for row in rows if math.isfinite(as_number(row[score]) or math.nan)]
        twins = (name for name in columns if all(as_number(row[name]) == row[score] for row in scored))
        sign = -1 if scored and any(map(direction_of, twins)) else sign
    names = {
        column.removeprefix(prefix): column
        for prefix in reversed(_PREFIXES)
        for column in columns
        if column.startswith(prefix) and column not in (score, *_NOT_PARAMETERS, *_SCORES.keys() - tuned)
    }
    # From a file an option comes back as its text, and None as NaN.
    options = {
        (name, text): each.key
        for name, choice in _choices(today).items()
        for each in choice.options
        for text in (str(each.key), *["nan"] * (each.key is None))
    }
    for row in rows:
        status = str(row.get("status", row.get("state", "ok"))).lower().rpartition(".")[2]
        if status not in ("pruned", "cancelled", "running", "pending", "waiting"):
            cells = ((name, options.get((name, str(row[column])), row[column])) for name, column in names.items())
            values = {name: cell for name, cell in cells if not (isinstance(cell, float) and math.isnan(cell))}
            loss = None if status in (*BAD, "fail") else row[score]
            result = _result(located(values, today.space, {}), loss, sign)
            result.keeps_limits = all(e.holds(as_number(row[e.metric])) for e in revision.require if e.metric in row)
            yield result


def read_warm_start(source: Any, today: Snapshot, store: str) -> WarmStart:
    if isinstance(source, str):
        try:
            state = read_study(source, store, None).state
        except StoreError as error:
            hint = " For a file, give pandas.read_csv(path)." * source.lower().endswith(".csv")
            raise SetupError(f"learn_from: {error}{hint}") from None
        return warm_start_of(state, today, f"{source}, revision {state.revision.number}")
    if isinstance(source, Sweep):
        name = f"{source.name}, revision {source.revision}" if source.name else "an unnamed sweep"
        return warm_start_of(source._state, today, name)
    if hasattr(source, "enqueue_trial"):
        return WarmStart(f"the Optuna study {source.study_name}", [*_of_a_study(source, today)])
    if hasattr(source, "new_trial_docs"):
        return WarmStart("hyperopt's trials", [*_of_hyperopt(source, today)])
    if hasattr(source, "set_axis") and hasattr(source, "columns"):
        return WarmStart("a table", [*_of_a_table(source, today)])
    raise SetupError(
        "learn_from takes a Sweep, a stored sweep's name, an Optuna Study, hyperopt Trials, a pandas DataFrame, "
        f"or a list of these, and not {type(source).__name__}. For settings to try first, use start_from."
    )
