"""A sweep's table as text, for CSV and the command line."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

from labtrials.results import tables
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.system.files import write_atomically

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def text_table(state: Snapshot, for_reading: bool = False) -> tuple[list[str], list[list[Any]]]:
    """An empty cell is None, and a parameter that is None is the word. `for_reading` leaves out what went unused."""
    columns, parameters = tables.of_trials(state)
    shown = [shown_params(state, trial) for trial in state.trials] if for_reading else []
    for name, column in parameters.items():
        values = [params.get(name, tables.ABSENT) for params in shown] if for_reading else columns[column]
        columns[column] = [None if value is tables.ABSENT else "None" if value is None else value for value in values]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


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
