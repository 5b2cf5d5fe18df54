"""The `labtrials` command: list, show and export stored sweeps."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from labtrials.api.functions import load
from labtrials.core.errors import LabtrialsError, SetupError, did_you_mean
from labtrials.core.options import DEFAULT_STORE
from labtrials.core.units import format_duration, format_size, format_value
from labtrials.storage.store import stored_names
from labtrials.ui import summary, tables

_WORDS = ("list", "show", "export", "--revision", "--store", "--help")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        mistyped = re.search(r"(?:invalid choice: '|unrecognized arguments: )([\w-]+)", message)
        super().error(message + (f".{did_you_mean(mistyped[1], _WORDS)}" if mistyped else ""))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("labtrials", description="Read the sweeps that labtrials has stored.")
    commands = parser.add_subparsers(dest="command")
    listing = commands.add_parser("list", help="one line for each sweep")
    show = commands.add_parser("show", help="a sweep's summary and trials")
    export = commands.add_parser("export", help="a sweep as CSV, or as an HTML report")
    for command in (show, export):
        command.add_argument("name")
        command.add_argument("--revision", type=int, help="default: the one that was run last")
    export.add_argument("file", nargs="?", help="a .csv or .html file; default: CSV on standard output")
    for command in (parser, listing, show, export):
        command.add_argument("--store", default=argparse.SUPPRESS, help=f"default: {DEFAULT_STORE}")
    return parser


def _printable(text: str) -> str:
    """Users' text must not become a terminal's escape codes."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [[*map(_printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _list(store: str) -> int:
    rows, unreadable = [], 0
    for name in stored_names(store):
        try:
            state = load(name, store)._state
        except LabtrialsError as error:
            print(_printable(str(error)), file=sys.stderr)
            unreadable = 1
            continue
        rows.append(
            [state.revision.name or name, str(state.revision.number), str(len(state.trials)), summary.best_line(state)]
        )
    if rows:
        _print_table([["name", "revision", "trials", "result"], *rows])
    elif not unreadable:
        print(f"There are no sweeps in {store}. Name one to store it, or give --store.")
    return unreadable


def _show(name: str, store: str, revision: int | None) -> None:
    state = load(name, store, revision)._state
    print("\n".join(map(_printable, summary.report(state).split("\n"))), end="\n\n")
    columns, rows = tables.text_table(state, for_reading=True)
    writers: dict[str, Callable[[float], str]] = {"peak_memory": format_size, "duration": format_duration}
    cells = [
        [
            "" if value is None else writers.get(column, format_value)(value)
            for column, value in zip(columns, row, strict=True)
        ]
        for row in rows
    ]
    _print_table([columns, *cells])


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    store = getattr(given, "store", DEFAULT_STORE)
    try:
        if given.command in (None, "list"):
            return _list(store)
        if given.command == "show":
            _show(given.name, store, given.revision)
            return 0
        sweep = load(given.name, store, given.revision)
        if given.file is None:
            sys.stdout.write(tables.csv_text(sweep._state))
        elif given.file.lower().endswith((".html", ".htm")):
            sweep.to_html(given.file)
        elif given.file.lower().endswith(".csv"):
            sweep.to_csv(given.file)
        else:
            raise SetupError(f"export cannot write {given.file}. Use .csv, which spreadsheets open, or .html.")
    except BrokenPipeError:
        return 0
    except (LabtrialsError, OSError) as error:
        print(f"labtrials: {_printable(str(error))}", file=sys.stderr)
        return 1
    return 0
