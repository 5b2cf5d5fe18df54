"""A sweep as a table, for pandas, CSV and the command line."""

import csv
import io
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from labtrials.core.requirements import MEASURED
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.system.files import write_atomically

_LEADING = ("number", "status", "score")
_TRAILING = ("peak_memory", "duration", "seed", "error")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


ABSENT: Any = object()
"""For a parameter that a trial never reached."""


def _parameter_names(state: Snapshot) -> list[str]:
    return list({**state.revision.space, **{name: None for each in state.trials for name in each.params}})


def parameter_positions(state: Snapshot) -> range:
    return range(len(_LEADING), len(_LEADING) + len(_parameter_names(state)))


def _unique(names: list[str], taken: Collection[str], prefix: str) -> list[str]:
    columns, used = [], {*taken, *names}
    for name in names:
        if name in taken:
            while name in used:
                name = prefix + name
        used.add(name)
        columns.append(name)
    return columns


def _is_news(name: str, state: Snapshot, results: list[dict[str, float]]) -> bool:
    """Else the result is in another column already."""
    if name in MEASURED and name in _TRAILING:
        pairs = zip(state.trials, results, strict=True)
        return any(own[name] != getattr(trial, name) for trial, own in pairs if name in own)
    return name != "score" or state.revision.metric != name


def _standing(state: Snapshot) -> dict[str, set[int]]:
    """The trials for which each of these columns is true."""
    keeping = (trial.number for trial in state.trials if state.loss(trial) is not None)
    feasible = {"feasible": {*keeping}} if state.revision.require else {}
    several = len(state.revision.objectives) > 1
    return feasible | ({"front": {trial.number for trial in state.whole_front}} if several else {})


def table(state: Snapshot) -> tuple[list[str], list[list[Any]]]:
    """A parameter or a result whose name is taken gets the prefix `param_` or `result_`."""
    names, results = _parameter_names(state), [objectives.results(each, state.revision) for each in state.trials]
    measured = [name for name in {name: None for each in results for name in each} if _is_news(name, state, results)]
    trailing = (*_TRAILING, *(standing := _standing(state)))
    columns = [*_LEADING, *_unique(names, (*_LEADING, *trailing), "param_"), *trailing]
    rows = [
        [
            *(each.number, each.status, each.score, *(each.params.get(name, ABSENT) for name in names)),
            *(each.peak_memory, each.duration, each.runs[0].seed, each.error and each.error.partition("\n")[0]),
            *(each.number in numbers for numbers in standing.values()),
            *map(own.get, measured),
        ]
        for each, own in zip(state.trials, results, strict=True)
    ]
    return [*columns, *_unique(measured, set(columns), "result_")], rows


def text_table(state: Snapshot, labelled: bool = False) -> tuple[list[str], list[list[Any]]]:
    """An empty cell is None, and a parameter that is None is the word."""
    (columns, rows), parameters, names = table(state), parameter_positions(state), _parameter_names(state)
    for row, trial in zip(rows, state.trials, strict=True):
        params = shown_params(state, trial) if labelled else trial.params
        values = (params.get(name, ABSENT) for name in names)
        row[parameters.start : parameters.stop] = (None if e is ABSENT else "None" if e is None else e for e in values)
    return columns, rows


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_text(state: Snapshot) -> str:
    columns, rows = text_table(state)
    text = io.StringIO()
    # All text is quoted: where a spreadsheet splits on semicolons, `a;=1+1` would else be two cells.
    cells = (
        [each if isinstance(each, int | float | str | None) else str(each) for each in row] for row in (columns, *rows)
    )
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([*map(_cell, row)] for row in cells)
    return text.getvalue()


def write_text(path: str | os.PathLike[str], text: str) -> None:
    target = Path(path).expanduser()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: there is no folder {target.parent}.")
    write_atomically(target, lambda partial: partial.write_bytes(text.encode(errors="backslashreplace")))


def write_csv(state: Snapshot, path: str | os.PathLike[str]) -> None:
    write_text(path, csv_text(state))
