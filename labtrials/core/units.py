"""Sizes and durations, read as people type them and written as people read them."""

import datetime
import math
import numbers
import re
from typing import Any

from labtrials.core.errors import SetupError

MB = 10**6
GB = 10**9

_NUMBER = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e\+?\d+)?"
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base ** (power + 1)
    for power, prefix in enumerate("kmgt")
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}


def parse_size(given: object, option: str) -> int:
    """Bytes. GB is 10**9 and GiB is 2**30."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", str(given).strip().lower())
    if not match or match[2] not in _BYTES or not math.isfinite(float(match[1])):
        raise SetupError(f"{option}={given!r} is not a size. Write it like '2GB', '1.5GiB' or '512MB'.")
    size = round(float(match[1]) * _BYTES[match[2]])
    if size < MB and not match[2] and size:
        raise SetupError(
            f"{option}={given} is ambiguous: a bare number is bytes, and no trial fits in that. "
            f"Give a unit, as in '{match[1]}GB' or '{match[1]}MB'."
        )
    if size < MB:
        raise SetupError(f"{option}={given!r} is too small for any trial. Give at least '1MB'.")
    return size


def parse_duration(given: object, option: str) -> float:
    """Seconds."""
    text = str(given).strip().lower()
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    if isinstance(given, datetime.timedelta):
        seconds = given.total_seconds()
    elif (isinstance(given, numbers.Real) and not isinstance(given, bool)) or re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{part})+", text) and all(unit in _SECONDS for _, unit in re.findall(part, text)):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))
    else:
        raise SetupError(
            f"{option}={given!r} is not a duration. Give seconds, or write it like '90s', '5 min' or '1h30m'."
        )
    if not 0 < seconds < math.inf:
        raise SetupError(f"{option}={given!r} must be a positive, finite time. For no limit, give None.")
    return seconds


def format_size(size: float, digits: int = 3) -> str:
    for unit, factor in (("TB", 10**12), ("GB", GB), ("MB", MB), ("kB", 1000)):
        if abs(size) >= factor * 0.9995:
            return f"{size / factor:.{digits}g} {unit}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.2g} s" if seconds >= 0.01 else "0 s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if rest else f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60} min"


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_value(value: Any, digits: int = 4) -> str:
    text = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 60 else text[:59] + "…"


def format_params(params: dict[str, Any]) -> str:
    return ", ".join(f"{name}={format_value(value)}" for name, value in params.items())
