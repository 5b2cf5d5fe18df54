"""The form's widgets for one axis: its value, the part of it to search, and a pin."""

import dataclasses
import math
from typing import Any

import ipywidgets as widgets

from labtrials.core.dimensions import Choice, Dimension, Prior, Range
from labtrials.core.records import format_value
from labtrials.core.suggestions import Position

_MOST_STOPS = 200
# ipywidgets typesets every label, and has no escape for that. These look the same.
_NOT_LATEX = str.maketrans("$\\", "\N{FULLWIDTH DOLLAR SIGN}\N{REVERSE SOLIDUS OPERATOR}")


def set_tooltip(widget: Any, text: str) -> None:
    """ipywidgets 7 has another name for it."""
    setattr(widget, "tooltip" if widget.has_trait("tooltip") else "description_tooltip", text)


def _stops(dimension: Dimension) -> list[Any]:
    if dimension.size and dimension.size <= _MOST_STOPS:
        return [dimension.key_at(index) for index in range(dimension.size)]
    edge = 0.001 if isinstance(dimension, Prior) and not dimension.bounded else 0
    return sorted({dimension.from_unit(edge + (1 - 2 * edge) * index / 100) for index in range(101)})


def _value_widget(dimension: Dimension, stops: list[Any]) -> Any:
    if isinstance(dimension, Choice):
        return widgets.Dropdown(options=[(format_value(each.label), at) for at, each in enumerate(dimension.options)])
    low, high = stops[0], stops[-1]
    if isinstance(dimension, Range) and dimension.integer and not dimension.log:
        return widgets.IntSlider(min=low, max=high, step=int(dimension.step or 1))
    if getattr(dimension, "log", False) and low > 0:
        low, high = math.log10(low), math.log10(high)
        digits = ".0f" if getattr(dimension, "integer", False) else ".3g"
        return widgets.FloatLogSlider(min=low, max=high, step=(high - low) / 200, readout_format=digits)
    step = getattr(dimension, "step", None) or getattr(dimension, "q", None) or (high - low) / 200
    return widgets.FloatSlider(min=low, max=high, step=step, readout_format=".3g")


class Control:
    def __init__(self, name: str, dimension: Dimension) -> None:
        self.dimension, self._stops = dimension, [] if isinstance(dimension, Choice) else _stops(dimension)
        self.value = _value_widget(dimension, self._stops)
        self.value.description = name.translate(_NOT_LATEX)
        if isinstance(dimension, Choice):
            self.within = widgets.SelectMultiple(options=self.value.options, rows=min(dimension.size, 4))
            self.within.value = tuple(range(dimension.size))
        else:
            options = [
                (f"{stop:.3g}" if isinstance(stop, float) else str(stop), at) for at, stop in enumerate(self._stops)
            ]
            self.within = widgets.SelectionRangeSlider(options=options, index=(0, len(options) - 1))
        self.within.description = "search"
        self.pin = widgets.Checkbox(description="pin", indent=False)
        set_tooltip(self.value, name)
        if isinstance(dimension, Position):
            self.value.description += " (0 to 1)"
            set_tooltip(self.value, f"{name} has several ranges. This is how far along it is in the one that applies")
        set_tooltip(self.within, f"The part of {name} to search")
        set_tooltip(self.pin, f"Search with {name} at this value")
        self.pin.observe(lambda change: setattr(self.within, "disabled", change["new"]), "value")
        self.value.style.description_width, self.within.style.description_width = "8em", "4em"
        self.value.layout.width = self.within.layout.width = "42%"
        self.pin.layout.width = "5em"
        self.row = widgets.HBox([self.value, self.within, self.pin])

    @property
    def key(self) -> Any:
        dimension, value = self.dimension, self.value.value
        if isinstance(dimension, Choice):
            return dimension.key_at(value)
        return (
            value
            if dimension.size is None and dimension.contains(value)
            else dimension.from_unit(dimension.to_unit(value))
        )

    @key.setter
    def key(self, key: Any) -> None:
        self.value.value = self.dimension.index_of(key) if isinstance(self.dimension, Choice) else key

    def narrowed(self) -> Dimension:
        dimension = self.dimension
        if isinstance(dimension, Choice):
            chosen = [self.value.value] if self.pin.value else self.within.value or range(dimension.size)
            return Choice(tuple(dimension.options[index] for index in chosen))
        low, high = (self.key, self.key) if self.pin.value else (self._stops[at] for at in self.within.value)
        if (low, high) == (self._stops[0], self._stops[-1]):
            return dimension
        if isinstance(dimension, Range):
            return dataclasses.replace(dimension, low=low, high=high)
        assert isinstance(dimension, Prior)
        return Range(low, high, dimension.q, log=dimension.log and low > 0)
