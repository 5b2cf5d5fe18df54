"""Labels for options that are not plain data: the same in every process, and in any order."""

import enum
import functools
import hashlib
import inspect
import re
import types
from typing import Any

from labtrials.core.plain import is_plain, to_plain

_LONGEST = 120
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Label(str):
    """Stands in for an option that the kernel does not have."""

    __repr__ = str.__str__


def label_of(option: Any) -> str:
    text = _describe(option, 0)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 10]}…#{_digest(text.encode())}"


def shown_as(value: Any) -> Any:
    """What is stored of a value: itself if it is plain and small, else its label."""
    return to_plain(value) if is_plain(value, 10_000) else label_of(value)


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()[:8]


def _describe(item: Any, depth: int) -> str:
    if is_plain(item):
        plain = to_plain(item)
        return repr(sorted(plain, key=repr) if type(plain) is set else plain)
    if depth > 4:
        return type(item).__name__
    inner = functools.partial(_describe, depth=depth + 1)
    if type(item) in (list, tuple):
        return f"[{', '.join(map(inner, item))}]"
    if type(item) is dict:
        return "{" + ", ".join(f"{inner(key)}: {inner(each)}" for key, each in item.items()) + "}"
    if isinstance(item, enum.Enum):
        return f"{type(item).__name__}.{item.name}"
    if isinstance(item, functools.partial):
        return _call(inner(item.func), [*map(inner, item.args)], item.keywords, depth)
    if isinstance(item, types.FunctionType) and (item.__name__ == "<lambda>" or item.__closure__):
        return _anonymous_function(item, depth)
    if inspect.isroutine(item) or isinstance(item, type | types.ModuleType) or _is_ufunc(item):
        return str(item.__name__)
    if hasattr(item, "get_config"):
        return _call(type(item).__name__, [], _changed_settings(item), depth)
    if hasattr(item, "__array__") and getattr(item, "shape", ()) != ():
        return f"{type(item).__name__}{tuple(item.shape)}#{_array_digest(item)}"
    text = " ".join(repr(item).split())
    if not _ADDRESS.search(text):
        return text
    public = {name: each for name, each in getattr(item, "__dict__", {}).items() if not name.startswith("_")}
    return _call(type(item).__name__, [], public, depth)


def _is_ufunc(item: Any) -> bool:
    return type(item).__name__ == "ufunc"


def _array_digest(item: Any) -> str:
    try:
        array = item.__array__()
        return _digest(repr(array.tolist()).encode() if array.dtype.hasobject else array.ravel().view("u1"))
    except (TypeError, RuntimeError):  # On a device, or part of a gradient graph.
        return _digest(repr(item).encode())


def _anonymous_function(function: types.FunctionType, depth: int) -> str:
    code = function.__code__
    captured = [*(cell.cell_contents for cell in function.__closure__ or ()), *(function.__defaults__ or ())]
    values = [_describe(each, depth + 1) for each in captured if is_plain(each)]
    if function.__name__ != "<lambda>":
        return _call(function.__name__, values, {}, depth) if values else function.__name__
    constants = [each for each in code.co_consts if not isinstance(each, types.CodeType)]
    return "lambda#" + _digest(code.co_code + repr((constants, code.co_names, values)).encode())


def _changed_settings(item: Any) -> dict[str, Any]:
    """What a Keras-style object was given that differs from its defaults. Names are numbered, so left out."""
    try:
        config, declared = item.get_config(), inspect.signature(type(item).__init__).parameters
    except (NotImplementedError, TypeError, ValueError):
        return {}
    settings = {name: _rounded(value) for name, value in config.items() if name in declared and name != "name"}
    return {
        name: value["class_name"] if isinstance(value, dict) and "name" in value.get("config", ()) else value
        for name, value in settings.items()
        if value != declared[name].default and not name.endswith("_initializer")
    }


def _rounded(value: Any) -> Any:
    # Keras keeps rates as float32, which turns 0.001 into 0.0010000000474974513.
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _call(name: str, arguments: list[str], keywords: dict[str, Any], depth: int) -> str:
    named = [f"{key}={_describe(value, depth + 1)}" for key, value in keywords.items()]
    return f"{name}({', '.join(arguments + named)})"
