"""Telling when a library has failed because it was handed a dimension in place of a value."""

import itertools
import traceback
from collections.abc import Container, Iterator
from typing import Any

from labtrials.core.dimensions import SUGGEST_FORM, Dimension
from labtrials.core.errors import LabtrialsError, SetupError

_DEPTH, _MOST_ITEMS = 3, 200
_FOR_A_SPACE = (
    "Call lt.space in the %%trial cell itself, or give it to the sweep, whose function then takes **params:\n"
    "    lt.sweep(lambda **params: train(params), lt.space(...))"
)


def _dimensions(name: str, value: Any, depth: int) -> Iterator[tuple[str, Dimension]]:
    kind = type(value)
    if issubclass(kind, Dimension):
        yield name, value
    elif depth and kind in (dict, list, tuple):
        items = value.items() if kind is dict else ((name, each) for each in value)
        for key, each in list(itertools.islice(items, _MOST_ITEMS)):
            yield from _dimensions(key if type(key) is str else name, each, depth - 1)
    elif depth and name == "self" and kind.__dictoffset__:
        yield from _dimensions(name, object.__getattribute__(value, "__dict__"), depth)


def explained(error: BaseException, drawn: Container[int]) -> BaseException:
    """Our error, with the library's as its cause. Any other error comes back as it is."""
    if isinstance(error, LabtrialsError) or not isinstance(error, Exception):
        return error
    for frame, _ in traceback.walk_tb(error.__traceback__):
        library = str(frame.f_globals.get("__name__")).partition(".")[0]
        if library == "labtrials" or "-packages" not in frame.f_code.co_filename:
            continue
        for name, dimension in _dimensions("", dict(frame.f_locals), _DEPTH):
            if id(dimension) not in drawn:
                way_out = _FOR_A_SPACE if dimension.usual else SUGGEST_FORM
                ours = SetupError(f"{library} was given {dimension!r:.200} for {name}, and not a value. {way_out}")
                ours.__cause__ = error
                return ours.with_traceback(error.__traceback__)
    return error
