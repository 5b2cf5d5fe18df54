"""Reading the cells of a table that has been through a file, a spreadsheet or a person's hands."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any

from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.errors import SetupError
from labtrials.core.plain import as_number

EMPTY, UNREADABLE = object(), object()

_BLANKS = ("", "nan", "none", "null", "<na>")
_SEPARATORS = (";", "\t", "|", ",")
_NO_HEADING = re.compile(r"Unnamed: \d+|[-+.\d]+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?")


def folded(cell: object) -> str:
    """Without letter case, outer spaces, or the apostrophe that keeps a spreadsheet from seeing a formula."""
    return str(cell).strip().removeprefix("'").strip().casefold().replace("\N{MINUS SIGN}", "-")


def how_to_read_it_again(headings: Sequence[str]) -> str:
    """A sentence to add to an error, if the headings show that pandas was not told how the file is laid out."""
    separators = [mark for mark in _SEPARATORS if len(headings) == 1 and mark in headings[0]]
    if separators:
        return f" Its columns have run together. Read the file with pandas.read_csv(path, sep={separators[0]!r})."
    if len(headings) == 1 or 2 * sum(map(bool, map(_NO_HEADING.fullmatch, headings))) >= len(headings) > 0:
        return " If its headings are not on the file's first line, give pandas.read_csv the lines above as skiprows."
    return ""


def _is_blank(cell: object) -> bool:
    return folded(cell) in _BLANKS


def _has_decimal_commas(name: str, texts: Sequence[str], dimension: Dimension | None) -> bool:
    """1,200 is a thousand times more in some countries than in others, so the column or its range has to tell."""
    doubtful = [text for text in texts if _DECIMAL_COMMA.fullmatch(text)]
    if not doubtful or not all(map(_GROUPED.fullmatch, doubtful)):
        return bool(doubtful)
    if any("." in text or text.count(",") > 1 for text in texts) or getattr(dimension, "integer", False):
        return False
    as_thousands, as_decimals = (
        dimension is not None and any(_is_among(float(text.replace(",", mark)), dimension) for text in doubtful)
        for mark in ("", ".")
    )
    if as_thousands == as_decimals:
        raise SetupError(
            f"the column {name!r} has {doubtful[0]}, whose comma may mark thousands or decimals. "
            "Read the file with pandas.read_csv(path, thousands=',') or with decimal=','."
        )
    return as_decimals


def _is_among(value: Any, dimension: Dimension) -> bool:
    with contextlib.suppress(SetupError):
        dimension.key_for(value)
        return True
    return False


def numbers_in(name: str, cells: Sequence[Any], dimension: Dimension | None = None) -> list[Any]:
    """For each cell its number, `EMPTY` or `UNREADABLE`."""
    texts = {cell: re.sub(r"(?<=\d)\s(?=\d{3})", "", folded(cell)) for cell in cells if isinstance(cell, str)}
    has_decimal_commas = _has_decimal_commas(name, list(texts.values()), dimension)

    def number(cell: Any) -> Any:
        if _is_blank(cell):
            return EMPTY
        if not isinstance(cell, str):
            return UNREADABLE if as_number(cell) is None else cell if type(cell) is int else as_number(cell)
        text = texts[cell]
        if has_decimal_commas:
            text = text.replace(",", ".")
        elif _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(text)
        return UNREADABLE

    return [number(cell) for cell in cells]


def _options_in(name: str, cells: Sequence[Any], choice: Choice) -> list[Any]:
    """A cell that is none of today's options may be an earlier one, and stays as it is."""
    exact = {text: option.key for option in choice.options for text in (option.label, str(option.key))}
    alike: dict[str, list[Any]] = {}
    for option in choice.options:
        for text in {folded(option.label), folded(option.key)}:
            alike.setdefault(text, []).append(option.key)
    has_numbers = any(type(option.key) in (int, float) for option in choice.options)
    numbers = numbers_in(name, cells, choice) if has_numbers else [UNREADABLE] * len(cells)

    def key(cell: Any, number: Any) -> Any:
        if not isinstance(cell, str) and _is_among(cell, choice):
            return choice.key_for(cell)
        if str(cell) in exact:
            return exact[str(cell)]
        if len(alike.get(folded(cell), ())) == 1:
            return alike[folded(cell)][0]
        if number is not UNREADABLE and number is not EMPTY:
            nearby = (o.key for o in choice.options if type(o.key) in (int, float) and math.isclose(o.key, number))
            return next(nearby, number)
        if _is_blank(cell):  # pandas reads the word None as NaN.
            return next((keys[0] for text, keys in alike.items() if text in _BLANKS), EMPTY)
        return cell

    return [key(cell, number) for cell, number in zip(cells, numbers, strict=True)]


def values_in(name: str, cells: Sequence[Any], dimension: Dimension | None) -> list[Any]:
    """For each cell of a parameter's column, the value that was meant, `EMPTY` or `UNREADABLE`."""
    if isinstance(dimension, Choice):
        return _options_in(name, cells, dimension)
    if dimension is not None:
        return numbers_in(name, cells, dimension)
    return [EMPTY if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
