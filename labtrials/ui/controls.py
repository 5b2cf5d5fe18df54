"""The form's widgets for one axis: its value, the part of it to search, and a pin.

What is written on the screen is the value. A slider only picks among round ones.
"""

import contextlib
import dataclasses
from typing import Any

import ipywidgets as widgets

from labtrials.core.dimensions import Choice, Dimension, Prior, Range
from labtrials.core.errors import SetupError
from labtrials.core.nearest import nearest_key
from labtrials.core.suggestions import Position
from labtrials.results.labels import label_in

_MOST_STOPS = 200
# ipywidgets typesets every label, and has no escape for that. These look the same.
_NOT_LATEX = str.maketrans("$\\", "\N{FULLWIDTH DOLLAR SIGN}\N{REVERSE SOLIDUS OPERATOR}")


def set_tooltip(widget: Any, text: str) -> None:
    """ipywidgets 7 has another name for it."""
    setattr(widget, "tooltip" if widget.has_trait("tooltip") else "description_tooltip", text)


def _round_near(dimension: Dimension, unit: float) -> Any:
    """With as few digits as keep it there."""
    value, slack = dimension.from_unit(unit), 1e-9 if unit in (0, 1) else 0.002
    shorter = () if dimension.size else (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 17)))
    return next((e for e in shorter if dimension.contains(e) and abs(dimension.to_unit(e) - unit) < slack), value)


def _stops(dimension: Dimension) -> list[Any]:
    if dimension.size and dimension.size <= _MOST_STOPS:
        return [dimension.key_at(index) for index in range(dimension.size)]
    edge = 0.001 if isinstance(dimension, Prior) and not dimension.bounded else 0
    return sorted({_round_near(dimension, edge + (1 - 2 * edge) * index / 100) for index in range(101)})


class Control:
    """`value` is a drop-down, or a box of text with a slider beside it."""

    def __init__(self, name: str, dimension: Dimension) -> None:
        self._name, self.dimension = name, dimension
        width = {"flex": "0 0 auto", "min_width": "9em", "max_width": "50%"}
        label = widgets.Label(name.translate(_NOT_LATEX), layout=width)
        set_tooltip(label, name)
        if isinstance(dimension, Position):
            label.value += " (0 to 1)"
            set_tooltip(label, f"{name} has several ranges. This is how far along it is in the one that applies")
        left = widgets.HBox([label, *self._build()], layout={"flex": "1 1 24em", "align_items": "flex-start"})
        self.within.description, self.within.style.description_width = "search", "4em"
        self.within.layout.flex, self.within.layout.width = "1 1 10em", "auto"
        self.pin = widgets.Checkbox(description="pin", indent=False, layout={"flex": "0 0 4em", "width": "auto"})
        set_tooltip(self.value, name)
        set_tooltip(self.within, f"The part of {name} to search")
        set_tooltip(self.pin, f"Search with {name} at this value")
        self.pin.observe(lambda change: setattr(self.within, "disabled", change["new"]), "value")
        right = widgets.HBox([self.within, *self._ends, self.pin], layout={"flex": "1 1 24em"})
        self.row = widgets.HBox([left, right], layout={"flex_flow": "row wrap"})

    def _build(self) -> list[Any]:
        dimension, wide = self.dimension, {"flex": "1 1 6em", "width": "auto"}
        if isinstance(dimension, Choice):
            options = [(label_in(dimension, each.key)[:200], at) for at, each in enumerate(dimension.options)]
            self.value, self._ends = widgets.Dropdown(options=options, layout=wide), []
            self.within = widgets.SelectMultiple(options=options, rows=min(dimension.size, 4))
            self.within.value = tuple(range(dimension.size))
            return [self.value]
        self._stops = _stops(dimension)
        last = len(self._stops) - 1
        self.value = widgets.Text(layout={"flex": "0 0 12.5em", "width": "auto"})
        self._slider = widgets.IntSlider(max=last, readout=False, layout=wide)
        self.within = widgets.IntRangeSlider(value=(0, last), max=last, readout=False)
        self._ends = [widgets.Label(layout={"flex": "0 0 auto", "min_width": "9em"})]
        self._slider.observe(self._slid, "value")
        self.value.observe(self._typed, "value")
        self.within.observe(self._write_ends, "value")
        self._write_ends()
        return [self._slider, self.value]

    def _write_ends(self, *_: object) -> None:
        self._ends[0].value = " to ".join(str(self._stops[at]) for at in self.within.value)

    def _slid(self, change: dict[str, Any]) -> None:
        self.key = self._stops[change["new"]]

    def _typed(self, _: object) -> None:
        with contextlib.suppress(SetupError):  # The form says why.
            key = self.key
            self._slider.unobserve(self._slid, "value")
            self._slider.value = min(range(len(self._stops)), key=lambda at: abs(self._stops[at] - key))
            self._slider.observe(self._slid, "value")

    @property
    def key(self) -> Any:
        dimension, typed = self.dimension, self.value.value
        if isinstance(dimension, Choice):
            return dimension.key_at(typed)
        try:
            number = int(typed) if typed.strip().lstrip("-").isdecimal() else float(typed)
        except ValueError:
            raise SetupError(f"{self._name}: {typed!r:.40} is not a number. Write it like {self._stops[-1]}.") from None
        try:
            return dimension.key_for(number)
        except SetupError as error:
            nearest = "".join(f" The nearest is {each}." for each in nearest_key(dimension, number))
            raise SetupError(f"{self._name}: {error}{nearest}") from None

    @key.setter
    def key(self, key: Any) -> None:
        self.value.value = self.dimension.index_of(key) if isinstance(self.dimension, Choice) else str(key)

    def to_the_middle(self) -> None:
        is_listed = isinstance(self.dimension, Choice)
        self.key = self.dimension.from_unit(0.49) if is_listed else self._stops[(len(self._stops) - 1) // 2]

    def narrowed(self) -> Dimension:
        dimension = self.dimension
        if isinstance(dimension, Choice):
            if not (chosen := [self.value.value] if self.pin.value else self.within.value):
                raise SetupError(f"{self._name}: choose at least one option to search.")
            return Choice(tuple(dimension.options[index] for index in chosen))
        low, high = (self.key, self.key) if self.pin.value else (self._stops[at] for at in self.within.value)
        if (low, high) == (self._stops[0], self._stops[-1]):
            return dimension
        if isinstance(dimension, Range):
            return dataclasses.replace(dimension, low=low, high=high)
        assert isinstance(dimension, Prior)
        return Range(low, high, dimension.q, log=dimension.log and low > 0)
