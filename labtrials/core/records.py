"""What is known about one trial."""

import math
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from labtrials.core.space import Point
from labtrials.core.units import count_of, format_size

Status = Literal[
    "pending", "running", "ok", "pruned", "failed", "diverged", "crashed", "oom", "timeout", "stalled", "cancelled"
]
UNFINISHED = frozenset({"pending", "running"})
BAD = frozenset({"failed", "diverged", "crashed", "oom", "timeout", "stalled"})

OUTPUT_HEAD = OUTPUT_TAIL = 32_000


class Curve:
    """Points as two arrays of doubles: a seventh of the memory of a list of tuples."""

    __slots__ = ("steps", "values")

    def __init__(self, points: Iterable[tuple[float, float]] = ()) -> None:
        self.steps, self.values = array("d"), array("d")
        self.extend(points)

    def extend(self, points: Iterable[tuple[float, float]]) -> None:
        for step, value in points:
            self.steps.append(step)
            self.values.append(value)

    def points(self) -> list[tuple[float, float]]:
        return [(int(x) if x.is_integer() else x, y) for x, y in zip(self.steps, self.values, strict=True)]

    def __len__(self) -> int:
        return len(self.steps)


@dataclass
class Detail:
    """The bulky part of a record, which the store loads on demand."""

    curves: dict[str, Curve] = field(default_factory=dict)
    memory: Curve = field(default_factory=Curve)
    gpu_memory: Curve = field(default_factory=Curve)
    displays: list[dict[str, Any]] = field(default_factory=list)
    head: str = ""
    tail: str = ""
    skipped: int = 0

    def write(self, text: str) -> None:
        room = OUTPUT_HEAD - len(self.head)
        self.head += text[:room]
        self.tail += text[room:]
        self.skipped += max(0, len(self.tail) - OUTPUT_TAIL)
        self.tail = self.tail[-OUTPUT_TAIL:]

    @property
    def output(self) -> str:
        return self.head + ("\n[… output omitted …]\n" if self.skipped else "") + self.tail


@dataclass(frozen=True)
class Attempt:
    """One process that ran for a trial. With `shrink` there can be several."""

    params: dict[str, Any]
    status: Status
    peak_memory: int
    duration: float


@dataclass(frozen=True, repr=False)
class Leak:
    """Steady growth in a trial."""

    bytes_per_step: float
    unit: str = "step"
    phase: str = ""
    steps_to_cap: float | None = None
    growing: dict[str, float] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    native: bool = False

    def __repr__(self) -> str:
        per = "an epoch" if self.unit == "epoch" else "a step"
        parts = []
        if self.bytes_per_step:
            parts.append(f"+{format_size(self.bytes_per_step)} {per}" + (self.phase and f", {self.phase}"))
        if self.steps_to_cap is not None:
            parts.append(f"reaches the cap in about {count_of(math.ceil(self.steps_to_cap), self.unit)}")
        parts += [f"+{rate:.2g} {kind} {per}" for kind, rate in self.growing.items()]
        if self.native:
            parts.append("the growth is native: it is outside Python's allocator, so no source line shows it")
        return "; ".join(parts) + "".join(f"\n  {line}" for line in self.lines)


@dataclass(eq=False)
class Record:
    number: int
    point: Point
    params: dict[str, Any]
    seed: int
    status: Status = "pending"
    score: float | None = None
    metric: str | None = None
    value: Any = None
    peak_memory: int = 0
    peak_gpu_memory: int | None = None
    started: float = 0.0
    duration: float = 0.0
    pid: int | None = None
    error: str | None = None
    cause: str | None = None
    """The failure without its particulars, equal for trials that failed the same way."""
    warnings: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    leak: Leak | None = None
    attempts: list[Attempt] = field(default_factory=list)
    limits: dict[str, float | None] = field(default_factory=dict)
    code: str | None = None
    lost: bool = False
    """It was running when its kernel died."""
    bulk: Detail | Callable[[], Detail] = field(default_factory=Detail)

    @property
    def detail(self) -> Detail:
        if not isinstance(self.bulk, Detail):
            self.bulk = self.bulk()
        return self.bulk


def format_value(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 60 else text[:59] + "…"


def format_params(params: dict[str, Any]) -> str:
    return ", ".join(f"{name}={format_value(value)}" for name, value in params.items())
