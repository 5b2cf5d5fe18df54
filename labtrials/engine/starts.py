"""From the settings of `start_from`, as users have them, to points of the space."""

from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.options import TableRow
from labtrials.core.plain import is_plain
from labtrials.core.space import Declared, Point, Space
from labtrials.core.table_cells import EMPTY, UNREADABLE, folded, how_to_read_it_again, values_in
from labtrials.sources.nested import leaves_of


def _from_a_table(row: TableRow, space: Space) -> dict[str, Any]:
    """A column such as `param_rank` goes before `rank`, which is then a result."""
    if space.open:
        raise SetupError("a table does not tell parameters from results here. Give table[names].to_dict('records').")
    by_fold = {folded(column): column for column in row}
    found = {}
    for name in space.parameters:
        for column in (name, f"params_{name}", f"param_{name}"):
            if folded(column) in by_fold:
                found[name] = row[column if column in row else by_fold[folded(column)]]
    if not found:
        names, advice = ", ".join([*space.parameters][:20]), how_to_read_it_again([*map(str, row)])
        raise SetupError(f"the table has none of this sweep's parameters ({names}).{advice}")
    return found


def _by_name(setting: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """A setting may have the shape of a nested space, with its constants."""
    if isinstance(setting, TableRow):
        return _from_a_table(setting, space)
    values: dict[str, Any] = {}
    for name, value in setting.items():
        inside = {} if name in space.parameters else leaves_of(value, str(name), depth=1)
        values |= {path: leaf for path, leaf in inside.items() if path in space.parameters} or {name: value}
    return values


def points_of(settings: Sequence[Mapping[str, Any]], space: Space) -> list[Point]:
    """An empty cell is left to be drawn."""
    try:
        rows = [_by_name(setting, space) for setting in settings]
        for name, parameter in space.parameters.items():
            having = [row for row in rows if name in row and row[name] is not None and is_plain(row[name])]
            if not having or not isinstance(parameter, Declared):
                continue
            for row, value in zip(having, values_in(name, [r[name] for r in having], parameter.dimension), strict=True):
                if value is EMPTY:
                    del row[name]
                elif value is not UNREADABLE:  # Else the space says what is wrong with it.
                    row[name] = value
        return [space.locate(row) for row in rows]
    except SetupError as error:
        raise SetupError(f"start_from: {error}") from None
