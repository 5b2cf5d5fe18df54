"""The `labtrials` command: list, show, export, watch, stop and remove stored sweeps."""

import argparse
import functools
import re
import sys
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

import labtrials
from labtrials.api.exporting import as_json
from labtrials.api.functions import load
from labtrials.api.results import Sweep
from labtrials.core.errors import LabtrialsError, SetupError, did_you_mean
from labtrials.core.options import DEFAULT_STORE, read_option
from labtrials.core.units import count_of, format_duration, format_size, format_value
from labtrials.engine.following import read_state
from labtrials.results.digits import digits_for
from labtrials.results.labels import shown_params
from labtrials.storage.store import Store, stored_names
from labtrials.system.files import size_of
from labtrials.ui import console, summary, tables
from labtrials.ui.text import printable

_WORDS = ("list", "show", "export", "watch", "stop", "delete", "clean", "--revision", "--store", "--help", "--version")
_COMMANDS_FOR_A_SWEEP = {
    "show": "a sweep's summary and trials",
    "export": "a sweep as CSV or as an HTML report, or its best parameters as JSON",
    "watch": "follow a running sweep until it ends; Ctrl-C leaves it running",
    "stop": "stop a running sweep, and keep its finished trials",
    "delete": "remove a sweep, with all its revisions and artifacts",
    "clean": "remove the artifacts and files of a sweep's earlier revisions, and keep their results",
}
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        mistyped = re.search(r"(?:invalid choice: '|unrecognized arguments: )([\w-]+)", message)
        super().error(message + (f".{did_you_mean(mistyped[1], _WORDS)}" if mistyped else ""))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("labtrials", description="Read, follow and remove the sweeps that labtrials has stored.")
    parser.add_argument("--version", action="version", version=f"labtrials {labtrials.__version__}")
    commands = parser.add_subparsers(dest="command")
    listing = commands.add_parser("list", help="one line for each sweep")
    named = {name: commands.add_parser(name, help=text) for name, text in _COMMANDS_FOR_A_SWEEP.items()}
    for command in named.values():
        command.add_argument("name")
    for command in (named["show"], named["export"]):
        command.add_argument("--revision", type=int, help="default: the one that was run last")
    named["export"].add_argument("file", nargs="?", help="a .csv, .html or .json file; default: CSV on standard output")
    for command in (parser, listing, *named.values()):
        command.add_argument("--store", default=argparse.SUPPRESS, help=f"default: {DEFAULT_STORE}")
    return parser


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    rows = [[*map(printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _row(store: Store) -> list[str]:
    state = read_state(store, None)
    runs = (run for trial in state.trials for run in trial.all_runs)
    ran = max((run.finished or run.ended for run in runs if run.started), default=state.revision.created)
    return [
        state.revision.name or store.name,
        str(state.revision.number),
        summary.state_in_a_word(state),
        str(state.done),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(ran)),
        format_size(size_of(store.folder)),
        summary.best_line(state),
    ]


def _list(store: str) -> int:
    rows, unreadable = [], 0
    for name in stored_names(store):
        try:
            rows.append(_row(Store(store, name)))
        except LabtrialsError as error:
            print(printable(str(error)), file=sys.stderr)
            unreadable = 1
    if rows:
        _print_table([["name", "revision", "state", "trials", "last run", "size", "result"], *rows])
    elif not unreadable:
        print(f"There are no sweeps in {store}. Name one to store it, or give --store.")
    return unreadable


def _show(store: Store, revision: int | None) -> None:
    state = read_state(store, revision)
    print("\n".join(map(printable, summary.report(state).split("\n"))), end="\n\n")
    columns, rows = tables.text_table(state, for_reading=True)
    writers: dict[str, Callable[[float], str]] = {"peak_memory": format_size, "duration": format_duration}
    writers |= dict.fromkeys(("score", "confirmed"), functools.partial(format_value, digits=digits_for(state)))
    cells = [
        [
            "" if value is None else writers.get(column, format_value)(value)
            for column, value in zip(columns, row, strict=True)
        ]
        for row in rows
    ]
    _print_table([columns, *cells])


def _export(sweep: Sweep, file: str | None) -> None:
    if file is None:
        sys.stdout.write(tables.csv_text(sweep._state))
    elif file.lower().endswith((".html", ".htm")):
        sweep.to_html(file)
    elif file.lower().endswith(".csv"):
        sweep.to_csv(file)
    elif not file.lower().endswith(".json"):
        raise SetupError(f"export cannot write {file}. Use .csv, which spreadsheets open, .html or .json.")
    elif best := sweep._state.best:
        tables.write_text(file, as_json(shown_params(sweep._state, best)))
    else:
        raise SetupError(f"{sweep.name} has no best trial to export. See why with: labtrials show {sweep.name}")


def _watch(sweep: Sweep) -> None:
    console.show_view(sweep._study)
    sweep.wait()


def _stop(sweep: Sweep) -> str:
    if not sweep.running:
        return f"{sweep.name} is not running."
    sweep.stop()
    finished = count_of(sweep._state.done, "trial")
    return f"{sweep.name} has stopped, with {finished} finished. Run its cell again, and any that were cut off go on."


def _delete(store: Store) -> str:
    """It does not read the sweep, so that a damaged one can be removed too."""
    if not store.exists:
        store.revision(None)  # This says which names there are.
    size = size_of(store.folder)
    store.delete()
    return f"Deleted {store.name} ({format_size(size)})."


def _clean(store: Store) -> str:
    latest, size = store.revision(None).number, size_of(store.folder)
    earlier = [revision.number for revision in store.revisions() if revision.number != latest]
    if not earlier:
        return f"{store.name} has no earlier revisions."
    store.remove_files_of(earlier)
    freed = format_size(max(0, size - size_of(store.folder)))
    return f"Removed {freed} from {count_of(len(earlier), 'earlier revision')} of {store.name}. Their results are kept."


def _run(given: argparse.Namespace, root: str) -> int:
    if given.command in (None, "list"):
        return _list(root)
    store = Store(root, read_option("name", given.name))
    match given.command:
        case "show":
            _show(store, given.revision)
        case "export":
            _export(load(given.name, root, given.revision), given.file)
        case "watch":
            _watch(load(given.name, root))
        case "stop":
            print(printable(_stop(load(given.name, root))))
        case "delete":
            print(printable(_delete(store)))
        case "clean":
            print(printable(_clean(store)))
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    try:
        return _run(given, read_option("store", getattr(given, "store", DEFAULT_STORE)))
    except BrokenPipeError:
        return 0
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (LabtrialsError, OSError) as error:
        print(f"labtrials: {printable(str(error))}", file=sys.stderr)
        return 1
