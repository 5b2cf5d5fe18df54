"""A sweep as a table, for pandas, CSV and the command line."""

import csv
import io
import os
import re
from pathlib import Path
from typing import Any

from labtrials.system.files import write_atomically
from labtrials.tuning.snapshot import Snapshot

_LEADING = ("number", "status", "score")
_TRAILING = ("peak_memory", "duration", "seed", "error")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def table(state: Snapshot) -> tuple[list[str], list[list[Any]]]:
    """A parameter whose name is one of our columns' gets the prefix `param_`."""
    names = list({**state.revision.space, **{name: None for each in state.trials for name in each.params}})
    columns = list(names)
    for index, name in enumerate(names):
        while name in (*_LEADING, *_TRAILING) or name in columns[:index] + columns[index + 1 :]:
            name = f"param_{name}"
        columns[index] = name
    rows = [
        [
            *(each.number, each.status, each.score, *map(each.params.get, names)),
            *(each.run.peak_memory, each.run.duration, each.run.seed, each.error and each.error.partition("\n")[0]),
        ]
        for each in state.trials
    ]
    return [*_LEADING, *columns, *_TRAILING], rows


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_text(state: Snapshot) -> str:
    columns, rows = table(state)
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
