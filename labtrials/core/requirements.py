"""The limits of `require`, read as people type them. They are parsed, and never evaluated."""

import contextlib
import math
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.units import format_size, parse_duration, parse_size

MEASURED = ("duration", "peak_memory", "peak_gpu_memory")
_LONGEST = 1000
_HOLDS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SPELLINGS = {"≤": "<=", "≥": ">=", "=<": "<=", "=>": ">=", "\N{MINUS SIGN}": "-"}
_THOUSANDS = re.compile(r"(?<![\w.])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")
_BETWEEN = re.compile(r"[,;&\n]|\band\b")
_LIKE_A_NUMBER = re.compile(r"[-+]?\.?\d")
_EXAMPLE = "Write it like 'latency <= 0.02', 'peak_memory < 500MB' or 'duration < 2m'."


@dataclass(frozen=True)
class Requirement:
    metric: str
    operator: str
    bound: float

    @property
    def sign(self) -> int:
        """Times this, lower is safer."""
        return 1 if self.operator[0] == "<" else -1

    def holds(self, value: float | None) -> bool:
        return value is not None and _HOLDS[self.operator](value, self.bound)

    def __str__(self) -> str:
        return f"{self.metric} {self.operator} {format_metric(self.metric, self.bound, digits=12)}"


def format_metric(metric: str, value: float, digits: int = 4) -> str:
    if metric == "duration":
        return f"{value:.{digits}g} s"
    if metric in MEASURED:
        return format_size(value, digits)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def _bound(metric: str, text: str) -> float:
    if metric == "duration":
        return parse_duration(text, metric)
    if metric in MEASURED:
        return parse_size(text, metric)
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise SetupError(
        f"{text!r} is not a number. Give it in the unit that the trial has {metric} in, "
        f"since only {', '.join(MEASURED)} take units."
    )


def _comparisons(clause: str) -> Iterator[Requirement]:
    """One, either way round, or two in a chain."""
    parts = [each.strip(" \t'\"") for each in re.split("(<=|>=|<|>)", clause)]
    if len(parts) not in (3, 5) or not all(parts):
        raise SetupError(f"it needs a metric, one of <, <=, > and >=, and a number. {_EXAMPLE}")
    for left, sign, right in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
        if _LIKE_A_NUMBER.match(left) and not _LIKE_A_NUMBER.match(right):
            left, sign, right = right, sign.translate(str.maketrans("<>", "><")), left
        if re.fullmatch(r"[-+.\de]*\d", left) and _LIKE_A_NUMBER.match(left):
            raise SetupError(f"it names no metric. {_EXAMPLE}")
        yield Requirement(left, sign, _bound(left, right))


def read_requirements(given: Any, option: str) -> tuple[Requirement, ...]:
    texts, found = [given] if isinstance(given, str) else given, []
    if not isinstance(texts, list | tuple | set) or not all(isinstance(each, str) for each in texts):
        raise SetupError(f"{option} takes limits as text, one or a list, and not {given!r:.80}. {_EXAMPLE}")
    for text in texts:
        if len(text) > _LONGEST:
            raise SetupError(f"A limit in {option} can have {_LONGEST:,} characters. Give several as a list.")
        plain = re.sub("|".join(_SPELLINGS), lambda each: _SPELLINGS[each[0]], text.strip())
        plain = _THOUSANDS.sub(lambda each: each[0].replace(",", ""), plain)
        plain = plain[1:-1] if plain[:1] + plain[-1:] in ("[]", "()") else plain  # A list, expanded on the magic line.
        try:
            found += [each for clause in _BETWEEN.split(plain) if clause.strip() for each in _comparisons(clause)]
        except SetupError as error:
            raise SetupError(f"{option}={text!r} cannot be read: {error}") from None
    return tuple(dict.fromkeys(found))
