"""The bulky part of a run: its curves and its output."""

import dataclasses
from array import array
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

OUTPUT_HEAD = OUTPUT_TAIL = 32_000


class Curve:
    """Points as two arrays of doubles: a seventh of the memory of a list of tuples."""

    __slots__ = ("steps", "values")

    def __init__(self, points: Iterable[tuple[float, float]] = ()) -> None:
        self.steps, self.values = array("d"), array("d")
        for step, value in points:
            self.steps.append(step)
            self.values.append(value)

    @classmethod
    def of(cls, steps: "array[float]", values: "array[float]") -> "Curve":
        curve = cls()
        curve.steps, curve.values = steps, values
        return curve

    def __add__(self, other: "Curve") -> "Curve":
        return Curve.of(self.steps + other.steps, self.values + other.values)

    def before(self, step: float) -> "Curve":
        end = next((position for position, at in enumerate(self.steps) if at >= step), len(self))
        return Curve.of(self.steps[:end], self.values[:end])

    def points(self) -> list[tuple[float, float]]:
        return [(int(x) if x.is_integer() else x, y) for x, y in zip(self.steps, self.values, strict=True)]

    def __len__(self) -> int:
        return len(self.steps)


@dataclass(frozen=True)
class Detail:
    """The bulky part of a run, which the store loads on demand."""

    curves: Mapping[str, Curve] = field(default_factory=dict)
    memory: Curve = field(default_factory=Curve)
    gpu_memory: Curve = field(default_factory=Curve)
    displays: tuple[dict[str, Any], ...] = ()
    head: str = ""
    tail: str = ""
    skipped: int = 0

    def with_output(self, text: str) -> "Detail":
        room = OUTPUT_HEAD - len(self.head)
        tail = self.tail + text[room:]
        skipped = self.skipped + max(0, len(tail) - OUTPUT_TAIL)
        return dataclasses.replace(self, head=self.head + text[:room], tail=tail[-OUTPUT_TAIL:], skipped=skipped)

    @property
    def output(self) -> str:
        return self.head + ("\n[… output omitted …]\n" if self.skipped else "") + self.tail


NO_DETAIL = Detail()


@dataclass(frozen=True)
class StoredDetail:
    load: Callable[[], Detail]

    @property
    def is_loaded(self) -> bool:
        return "detail" in vars(self)

    @property
    def loaded(self) -> Detail:
        # Not cached_property, which until Python 3.12 has one lock for all instances.
        if not self.is_loaded:
            vars(self)["detail"] = self.load()
        detail: Detail = vars(self)["detail"]
        return detail
