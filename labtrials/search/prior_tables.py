"""Prior observations from a table, such as `Sweep.df`, Optuna's `trials_dataframe()` or `cv_results_`."""

import math
from collections.abc import Collection
from typing import Any

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.errors import SetupError
from labtrials.core.space import Declared
from labtrials.core.suggestions import Position
from labtrials.core.table_cells import EMPTY, UNREADABLE, folded, how_to_read_it_again, numbers_in, values_in
from labtrials.core.trials import BAD
from labtrials.core.units import count_of
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.names import direction_of
from labtrials.search.history import WarmStart
from labtrials.search.warm_start import located, prior_observation

_PREFIXES = ("param_", "params_", "")
_SCORES = {"score": None, "value": None, "loss": 1, "val_loss": 1, "mean_test_score": -1}
"""The usual columns, with their signs. None is for the sweep's own."""
_NOT_PARAMETERS = ("number", "status", "state", "duration", "peak_memory", "seed", "error")
_OURS_UNLESS_TUNED = ("rank", "purpose", "score_error", "confirmed", "note", *_SCORES)
_FINISHED = ("ok", "complete", "completed", "finished", "done", "success", "succeeded", "terminated", "nan", "")
_FAILED = (*BAD, "fail", "error")
_UNFINISHED = ("pruned", "cancelled", "running", "pending", "waiting", "killed", "stopped")

Columns = dict[str, list[Any]]


def _columns_of(frame: Any, tuned: Collection[str], metrics: Collection[str]) -> Columns:
    """A heading that differs from a name that we know only in letter case or spaces gets that name."""
    known = [*_NOT_PARAMETERS, *_OURS_UNLESS_TUNED, *metrics, *(start + name for start in _PREFIXES for name in tuned)]
    headings, by_fold = list(map(str, frame.columns)), {folded(name): name for name in known}
    columns: Columns = {}
    for position, heading in enumerate(headings):
        name = by_fold.get(folded(heading), heading)
        columns[heading if heading in known or name in headings else name] = frame.iloc[:, position].tolist()
    return columns


def _refuse_if_unreadable(name: str, cells: list[Any], values: list[Any]) -> None:
    unreadable = [cell for cell, value in zip(cells, values, strict=True) if value is UNREADABLE]
    if 2 * len(unreadable) > sum(value is not EMPTY for value in values):
        raise SetupError(
            f"the column {name!r} has {unreadable[0]!r:.60} where a number belongs. Convert it, or drop it."
        )


def _score_column(columns: Columns, today: Snapshot, tuned: Collection[str]) -> tuple[str, int]:
    """Its name, and the sign that makes a loss of it."""
    revision = today.revision
    signs = dict.fromkeys(filter(None, [revision.metric])) | {n: s for n, s in _SCORES.items() if n != revision.metric}
    score = min((name for name in signs if name in columns), key=tuned.__contains__, default=None)
    if score is None:
        raise SetupError(
            f"the table needs a column of scores, one of {', '.join(signs)}. It has: {', '.join([*columns][:30])}."
            + how_to_read_it_again([*columns])
        )
    if revision.objectives[0].metric is None and signs[score] is None:
        # Today's trials have yet to show the direction, but a column with the same numbers may have a telling name.
        scored = [row for row, cell in enumerate(columns[score]) if type(cell) in (int, float) and math.isfinite(cell)]
        twins = (name for name in columns if all(str(columns[name][r]) == str(columns[score][r]) for r in scored))
        if scored and any(map(direction_of, twins)):
            return score, -1
    return score, signs[score] or revision.sign


def _statuses(columns: Columns, count: int) -> list[str]:
    name = next((name for name in ("status", "state") if name in columns), None)
    statuses = [folded(cell).rpartition(".")[2] for cell in columns[name]] if name else ["ok"] * count
    if statuses and set(statuses).isdisjoint((*_FINISHED, *_FAILED, *_UNFINISHED)):
        raise SetupError(
            f"the column {name!r} has {statuses[0]!r:.60}, which does not tell whether a run finished. "
            "Keep the rows that did, and drop the column."
        )
    return statuses


def _dimension_of(name: str, today: Snapshot) -> Dimension | None:
    """None where the values that trials get are not those of one axis."""
    axis, parameter = today.searched.axes.get(name), today.space.parameters.get(name)
    if axis is None or isinstance(axis.dimension, Position):
        return None
    is_as_drawn = parameter is None or isinstance(parameter, Declared) or isinstance(axis.dimension, Choice)
    return axis.dimension if is_as_drawn else None


def _parameters(columns: Columns, today: Snapshot, others: Collection[str]) -> Columns:
    column_of = {
        column.removeprefix(prefix): column
        for prefix in reversed(_PREFIXES)
        for column in columns
        if column.startswith(prefix) and column not in others
    }
    parameters = {}
    for name, column in column_of.items():
        parameters[name] = values_in(column, columns[column], _dimension_of(name, today))
        _refuse_if_unreadable(column, columns[column], parameters[name])
    return parameters


def _warm_start(frame: Any, today: Snapshot) -> WarmStart:
    tuned, limits = today.searched.axes.keys() | today.space.parameters.keys(), today.revision.require
    columns = _columns_of(frame, tuned, [*filter(None, [today.revision.metric]), *(limit.metric for limit in limits)])
    score, sign = _score_column(columns, today, tuned)
    scores = numbers_in(score, columns[score])
    _refuse_if_unreadable(score, columns[score], scores)
    others = {score, *_NOT_PARAMETERS, *(name for name in _OURS_UNLESS_TUNED if name not in tuned)}
    parameters = _parameters(columns, today, others)
    limited = {limit: numbers_in(limit.metric, columns[limit.metric]) for limit in limits if limit.metric in columns}
    observations, unread = [], []
    for row, status in enumerate(_statuses(columns, len(scores))):
        has_failed, is_unranked = status in _FAILED, "note" in columns and scores[row] is EMPTY
        is_a_refit = "purpose" in columns and columns["purpose"][row] in ("refit", "extend")
        if is_a_refit or not (has_failed or (status in _FINISHED and not is_unranked)):
            continue
        values = {name: cells[row] for name, cells in parameters.items() if cells[row] is not EMPTY}
        bad = [
            name
            for name, value in {score: None if has_failed else scores[row], **values}.items()
            if value is UNREADABLE
        ]
        if bad:
            unread.append(bad[0])
            continue
        observation = prior_observation(located(values, today.space, {}), None if has_failed else scores[row], sign)
        measured = {
            limit: None if cells[row] in (EMPTY, UNREADABLE) else cells[row] for limit, cells in limited.items()
        }
        observation.keeps_limits = all(limit.holds(value) for limit, value in measured.items())
        observations.append(observation)
    less = f", less {count_of(len(unread), 'row')} with no number in {', '.join(dict.fromkeys(unread))}"
    return WarmStart(f"a table{less if unread else ''}", observations)


def warm_start_from(frame: Any, today: Snapshot) -> WarmStart:
    """A row with a cell that cannot be read is left out. A column of such cells is refused."""
    try:
        return _warm_start(frame, today)
    except SetupError as error:
        raise SetupError(f"learn_from: {error}") from None
