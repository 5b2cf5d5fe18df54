"""Prior observations from a table, such as `Sweep.df`, Optuna's `trials_dataframe()` or `cv_results_`."""

import math
from collections.abc import Iterator
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.plain import as_number
from labtrials.core.trials import BAD
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.names import direction_of
from labtrials.search.history import Observation
from labtrials.search.warm_start import choices_of, located, prior_observation

_PREFIXES = ("param_", "params_", "")
_SCORES = {"score": None, "value": None, "loss": 1, "val_loss": 1, "mean_test_score": -1}
"""The usual columns, with their signs. None is for the sweep's own."""
_NOT_PARAMETERS = ("number", "status", "state", "duration", "peak_memory", "seed", "error")
_OURS_UNLESS_TUNED = ("rank", "purpose", "score_error", "confirmed", "note", *_SCORES)
_UNFINISHED = ("pruned", "cancelled", "running", "pending", "waiting")

Row = dict[str, Any]


def _is_missing(cell: object) -> bool:
    return isinstance(cell, float) and math.isnan(cell)


def _score_column(columns: list[str], rows: list[Row], today: Snapshot, tuned: set[str]) -> tuple[str, int]:
    """Its name, and the sign that makes a loss of it."""
    revision = today.revision
    signs = dict.fromkeys(filter(None, [revision.metric])) | {n: s for n, s in _SCORES.items() if n != revision.metric}
    score = min((name for name in signs if name in columns), key=tuned.__contains__, default=None)
    if score is None:
        raise SetupError(
            f"learn_from: the table needs a column of scores, one of {', '.join(signs)}. "
            f"It has: {', '.join(columns[:30])}."
        )
    if rows and all(as_number(row[score]) is None for row in rows):
        raise SetupError(f"learn_from: the column {score!r} has no numbers. Convert it, as with pandas.to_numeric.")
    if revision.objectives[0].metric is None and signs[score] is None:
        # Today's trials have yet to show the direction, but a column with the same numbers may have a telling name.
        scored = [row for row in rows if math.isfinite(as_number(row[score]) or math.nan)]
        twins = (name for name in columns if all(as_number(row[name]) == row[score] for row in scored))
        if scored and any(map(direction_of, twins)):
            return score, -1
    return score, signs[score] or revision.sign


def _options_by_text(today: Snapshot) -> dict[tuple[str, str], Any]:
    """An option may be given by its label. From a file it comes back as its text, and None as NaN."""
    options: dict[tuple[str, str], Any] = {}
    for name, choice in choices_of(today).items():
        options |= {(name, option.label): option.key for option in choice.options}
        options |= {(name, str(option.key)): option.key for option in choice.options}
        if choice.contains(None):
            options[name, "nan"] = None
    return options


def observations_in(frame: Any, today: Snapshot) -> Iterator[Observation]:
    columns, tuned = list(map(str, frame.columns)), today.searched.axes.keys() | today.space.parameters.keys()
    rows = frame.set_axis(columns, axis=1).to_dict("records")
    score, sign = _score_column(columns, rows, today, tuned)
    not_parameters = {score, *_NOT_PARAMETERS, *(name for name in _OURS_UNLESS_TUNED if name not in tuned)}
    column_of = {
        column.removeprefix(prefix): column
        for prefix in reversed(_PREFIXES)
        for column in columns
        if column.startswith(prefix) and column not in not_parameters
    }
    options = _options_by_text(today)
    for row in rows:
        status = str(row.get("status", row.get("state", "ok"))).lower().rpartition(".")[2]
        is_left_out = "note" in row and status == "ok" and (row[score] is None or _is_missing(row[score]))
        if status in _UNFINISHED or row.get("purpose") == "refit" or is_left_out:
            continue
        cells = {name: options.get((name, str(row[column])), row[column]) for name, column in column_of.items()}
        values = {name: cell for name, cell in cells.items() if not _is_missing(cell)}
        has_failed = status in (*BAD, "fail")
        observation = prior_observation(located(values, today.space, {}), None if has_failed else row[score], sign)
        limits = [limit for limit in today.revision.require if limit.metric in row]
        observation.keeps_limits = all(limit.holds(as_number(row[limit.metric])) for limit in limits)
        yield observation
