"""Plain data: what can cross to the kernel and be stored without pickling."""

import itertools
import json
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

_VALUE_LIMIT = 1_000_000
_MOST_ENTRIES, _DEEPEST_PART, _LARGEST_ARRAY = 1000, 2, 1000


class NotPlainError(Exception):
    """The value holds something other than built-in data, or is too large."""


def _unmasked(value: Any) -> Any:
    """A masked value gives whatever lies under its mask, often 0."""
    return value.astype(float).filled(math.nan) if hasattr(value, "filled") else value


def is_plain_number(value: Any) -> bool:
    """A bool is none, and NaN is one."""
    return type(value) in (int, float)


def as_number(value: Any) -> float | None:
    """A Python, NumPy or framework scalar as a float; None for anything else, booleans included."""
    if type(value) is float:
        return value
    try:
        if isinstance(value, bool | str | bytes | type | complex):
            return None
        if not isinstance(value, numbers.Number):
            if not hasattr(type(value), "__float__") or math.prod(value.shape) != 1:
                return None
            if any(kind in str(value.dtype) for kind in ("bool", "str", "U", "S", "complex")):
                return None
            value = _unmasked(value)
            value = value.item() if hasattr(value, "item") else value.numpy().item()
        return float(value)
    except Exception:  # Any object can get here, and its attributes can raise anything.
        return None


def to_plain(value: Any, limit: int = _VALUE_LIMIT) -> Any:
    """A copy made of built-in types alone, of about `limit` bytes at most."""
    room = limit

    def convert(item: Any, depth: int) -> Any:
        nonlocal room
        kind = type(item)
        room -= 8 + (len(item) if kind in (str, bytes) else 0)
        if room < 0 or depth > 32 or (kind is int and item.bit_length() > 4096):
            raise NotPlainError
        if item is None or kind in (bool, int, float, str, bytes):
            return item
        if kind in (list, tuple, set):
            return kind(convert(each, depth + 1) for each in item)
        if kind is dict:
            return {convert(key, depth + 1): convert(each, depth + 1) for key, each in item.items()}
        if kind.__module__ == "numpy" and getattr(item, "shape", None) == ():
            if item.dtype.kind in "mM":  # A time would become a bare number.
                raise NotPlainError
            return convert(item.item(), depth + 1)
        number = as_number(item) if getattr(item, "shape", None) == () else None
        if number is None:
            raise NotPlainError
        return number

    return convert(value, 0)


def _with_arrays_as_lists(value: Any) -> Any:
    if type(value) in (list, tuple) and len(value) <= _MOST_ENTRIES:
        return type(value)(map(_with_arrays_as_lists, value))
    is_a_small_array = hasattr(value, "tolist") and len(value.shape) > 0 and math.prod(value.shape) <= _LARGEST_ARRAY
    return value.tolist() if is_a_small_array else value


def plain_part(mapping: Mapping[Any, Any], limit: int = _VALUE_LIMIT, depth: int = 0) -> dict[Any, Any]:
    """The entries that are plain data, with small arrays as lists. One model among them does not lose the rest."""
    kept: dict[Any, Any] = {}
    for key, value in itertools.islice(mapping.items(), _MOST_ENTRIES):
        try:
            if isinstance(value, Mapping) and depth < _DEEPEST_PART:
                value = plain_part(value, limit, depth + 1)
            entry = to_plain({key: _with_arrays_as_lists(value)}, limit)
        except Exception:  # Any object can get here, and its attributes can raise anything.
            continue
        kept |= entry
        limit -= len(dumps(entry))
    return kept


def is_plain(value: Any, limit: int = _VALUE_LIMIT) -> bool:
    """Whether `value` is built-in data, NumPy scalars included but no framework's tensors."""
    try:
        to_plain(value, limit)
    except NotPlainError:
        return False
    return type(value).__module__ in ("builtins", "numpy")


def holds(value: Any, wanted: Callable[[Any], bool], depth: int = 0) -> bool:
    """Whether the value, or anything in its lists and dicts, is wanted."""
    if depth < 8 and type(value) in (dict, list, tuple) and len(value) < 1000:
        return any(holds(each, wanted, depth + 1) for each in (value.values() if type(value) is dict else value))
    return wanted(value)


def _tagged(value: Any, ordered: bool) -> Any:
    kind = type(value)
    if kind is list:
        return [_tagged(each, ordered) for each in value]
    if kind is tuple:
        return {"$tuple": _tagged(list(value), ordered)}
    if kind is set:
        return {"$set": _tagged(sorted(value, key=repr), ordered)}
    if kind is bytes:
        return {"$bytes": value.hex()}
    if kind is dict:
        items = sorted(value.items(), key=lambda item: repr(item[0])) if ordered else value.items()
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _tagged(each, ordered) for key, each in items}
        return {"$dict": [[_tagged(key, ordered), _tagged(each, ordered)] for key, each in items]}
    return value


_UNTAG: dict[str, Any] = {"$tuple": tuple, "$set": set, "$bytes": bytes.fromhex, "$dict": dict}


def _untagged(mapping: dict[str, Any]) -> Any:
    if len(mapping) == 1:
        ((tag, content),) = mapping.items()
        if tag in _UNTAG:
            return _UNTAG[tag](content)
    return mapping


def dumps(value: Any) -> str:
    """JSON that gives back tuples, sets, bytes and keys of any plain type."""
    return json.dumps(_tagged(value, ordered=False), separators=(",", ":"))


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untagged) if '"$' in text else json.loads(text)


def canonical(value: Any) -> str:
    """Equal for equal plain data, but telling 1 from 1.0 from True."""
    if value is None or type(value) in (int, float, str, bool):
        return repr(value)
    return json.dumps(_tagged(value, ordered=True))
