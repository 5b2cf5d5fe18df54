"""Dimensions: the values that one parameter can take."""

import abc
import bisect
import collections
import copy
import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, NoReturn

from labtrials.core import templates
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.labels import label_of
from labtrials.core.plain import as_number, canonical, holds, is_plain, to_plain

SUGGEST_FORM = (
    "Give each parameter a name of its own with lt.suggest, which works anywhere in a trial:\n"
    "    units = lt.suggest('units', lt.choice([32, 64]))\n"
    "In a %%trial cell, a variable, key or keyword names it too:\n"
    "    units = lt.choice([32, 64])"
)
MOST_OPTIONS = 1_000_000
_PYLL = "hyperopt.pyll.base"
_NORMAL = statistics.NormalDist()
_PLAIN_OPTION_LIMIT = 10_000


class Usual(NamedTuple):
    """The value that a parameter has if it is not tuned, and the names by which a baseline may give another."""

    value: Any
    aliases: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Dimension(abc.ABC):
    """Deals in keys: a number, a plain option, or the label of any other option."""

    when: Mapping[str, Any] | None = field(default=None, kw_only=True, repr=False)
    in_a_trial: ClassVar[bool] = False
    usual: ClassVar[Usual | None] = None
    """Only a dimension from `lt.space` has one. It is no field, since it is neither stored nor compared."""

    def with_usual(self, usual: Usual) -> "Dimension":
        other = copy.copy(self)
        object.__setattr__(other, "usual", usual)
        return other

    @property
    @abc.abstractmethod
    def size(self) -> int | None:
        """How many values there are; None if endless."""

    @abc.abstractmethod
    def key_at(self, index: int) -> Any:
        """One of the `size` values."""

    @abc.abstractmethod
    def contains(self, key: Any) -> bool: ...

    @abc.abstractmethod
    def from_unit(self, unit: float) -> Any:
        """Turns a uniform draw from [0, 1] into a draw from this dimension."""

    @abc.abstractmethod
    def to_unit(self, key: Any) -> float: ...

    def key_for(self, value: Any) -> Any:
        """The key of a value as a user would write it."""
        number = as_number(value)
        if number is not None and math.isfinite(number) and self.contains(number):
            return self.from_unit(self.to_unit(number)) if self.size else number
        raise SetupError(f"{value!r} is not in {self!r}.")

    def value_of(self, key: Any) -> Any:
        return key

    def keys_only(self) -> "Dimension":
        return replace(self, when=None)

    def _refuse(self, *_: object) -> NoReturn:
        raise SetupError(f"{self!r} is a dimension, not a value. {SUGGEST_FORM}")

    def __bool__(self) -> bool:
        """In a trial, `if use_bias:` would else hold for every one, with no error."""
        return self._refuse() if self.in_a_trial else True

    def __eq__(self, other: object) -> bool:
        return self._refuse() if self.in_a_trial and isinstance(other, str | int | float) else self is other

    __hash__ = object.__hash__
    __float__ = __int__ = __index__ = __iter__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __pow__ = __rpow__ = _refuse


@dataclass(frozen=True, eq=False, repr=False)
class Range(Dimension):
    low: float
    high: float
    step: float | None = None
    log: bool = False
    integer: bool = False

    @cached_property
    def size(self) -> int | None:
        if self.step is None:
            return 1 if self.low == self.high else None
        if self.integer:
            return (int(self.high) - int(self.low)) // int(self.step) + 1
        return round(self._steps) + 1 if self._ends_on_a_step else int(self._steps) + 1

    @cached_property
    def _steps(self) -> Decimal:
        return (Decimal(repr(self.high)) - Decimal(repr(self.low))) / Decimal(repr(self.step))

    @cached_property
    def _ends_on_a_step(self) -> bool:
        """As meant: a step of a third, or one that was a float32, is a little off."""
        rounding = math.ulp(max(abs(self.low), abs(self.high))) / (self.step or 1)
        slack = min(0.01, max(2e-7 * float(self._steps), 4 * rounding))
        return abs(self._steps - round(self._steps)) <= slack

    def key_at(self, index: int) -> float:
        if self.integer:
            return int(self.low) + index * int(self.step or 1)
        if index and self._ends_on_a_step and index + 1 == self.size:
            return self.high
        # Decimal, so that three steps of 0.1 are 0.3.
        return min(self.high, float(Decimal(repr(self.low)) + index * Decimal(repr(self.step or 0))))

    def contains(self, key: Any) -> bool:
        if type(key) not in (int, float) or not self.low <= key <= self.high:
            return False
        if not self.step:
            return True
        return bool(abs(key - self._nearest(key)) < 1e-6 * self.step)

    def _nearest(self, value: float) -> float:
        assert self.step and self.size
        whole = self.integer and type(value) is int  # Exactly, beyond what a float holds too.
        index = (value - self.low) // self.step if whole else round((value - self.low) / self.step)
        return self.key_at(min(max(int(index), 0), self.size - 1))

    def key_for(self, value: Any) -> Any:
        number = value if type(value) is int else as_number(value)
        if self.step and number is not None and math.isfinite(number):
            nearest = self._nearest(number)
            if abs(number - nearest) < 1e-6 * max(self.step, abs(nearest) * (not self.integer)):
                return nearest
        return super().key_for(value)

    @cached_property
    def span(self) -> tuple[float, float]:
        """The ends on the search scale, widened so that each step, the first and last too, has its share."""
        low, high = self.low, self.high
        if self.step and self.size:
            low, high = max(low - self.step / 2, low / 2 if self.log else -math.inf), self.key_at(self.size - 1)
            high += self.step / 2
        return (math.log(low), math.log(high)) if self.log else (low, high)

    def from_unit(self, unit: float) -> float:
        start, end = self.span
        value = start + (end - start) * float(unit)
        value = math.exp(value) if self.log else value
        if self.step and self.size:
            return self._nearest(value)
        # The ends exactly, which exp(log(high)) is not.
        return self.low if unit < 1e-12 else self.high if unit > 1 - 1e-12 else min(max(value, self.low), self.high)

    def to_unit(self, key: Any) -> float:
        start, end = self.span
        return ((math.log(key) if self.log else key) - start) / (end - start) if end > start else 0.5

    def __repr__(self) -> str:
        name = "integer" if self.integer else "loguniform" if self.log else "uniform"
        step = f", step={self.step}" if self.step not in (None, 1 if self.integer else None) else ""
        return f"lt.{name}({self.low}, {self.high}{step}{', log=True' if self.log and self.integer else ''})"


@dataclass(frozen=True, eq=False)
class Option:
    key: Any
    label: str
    value: Any
    plain: bool
    inside: Mapping[str, Dimension] = field(default_factory=dict)
    """The dimensions for the slots in `value`, which is then a template. They are drawn when this option is."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An option in an artifact of format 1 or 2 has nothing inside."""
        vars(self).update({"inside": {}} | state)


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Dimension):
    options: tuple[Option, ...]
    weights: tuple[float, ...] | None = None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {canonical(option.key): index for index, option in enumerate(self.options)}

    @cached_property
    def _edges(self) -> list[float]:
        weights = self.weights or [1.0] * len(self.options)
        total = sum(weights)
        return [edge / total for edge in itertools.accumulate(weights, initial=0.0)]

    @property
    def size(self) -> int:
        return len(self.options)

    def index_of(self, key: Any) -> int:
        return self._positions[canonical(key)]

    def option_of(self, key: Any) -> Option:
        return self.options[self.index_of(key)]

    def key_at(self, index: int) -> Any:
        return self.options[index].key

    def contains(self, key: Any) -> bool:
        return canonical(key) in self._positions

    def from_unit(self, unit: float) -> Any:
        return self.key_at(min(max(bisect.bisect_right(self._edges, unit) - 1, 0), self.size - 1))

    def to_unit(self, key: Any) -> float:
        index = self.index_of(key)
        return (self._edges[index] + self._edges[index + 1]) / 2

    def key_for(self, value: Any) -> Any:
        plain = is_plain(value, _PLAIN_OPTION_LIMIT)
        for option in () if plain else (option for option in self.options if option.value is value):
            return option.key
        if self.contains(wanted := to_plain(value) if plain else label_of(value)):
            return self.option_of(wanted).key
        for option in (option for option in self.options if wanted in (option.key, option.label)):
            return option.key
        labels = [option.label for option in self.options]
        raise SetupError(f"{wanted!r} is not in {self!r}.{did_you_mean(str(wanted), labels)}")

    def names_inside(self, name: str, key: Any) -> dict[str, str]:
        """What the dimensions in one option are called, by their paths. Those that others have too get its label."""
        option = self.option_of(key)
        return {
            path: f"{name}.{option.label}.{path}" if self._paths_inside[path] > 1 else f"{name}.{path}"
            for path in option.inside
        }

    @cached_property
    def _paths_inside(self) -> collections.Counter[str]:
        return collections.Counter(path for option in self.options for path in option.inside)

    def keys_only(self) -> "Choice":
        return Choice(tuple(replace(option, value=option.key, inside={}) for option in self.options), self.weights)

    def value_of(self, key: Any) -> Any:
        option = self.option_of(key)
        return to_plain(option.key) if option.plain else option.value

    def __repr__(self) -> str:
        shown = (repr(option.key) if option.plain else option.label for option in self.options)
        return f"lt.choice([{', '.join(shown)}])"


@dataclass(frozen=True, eq=False, repr=False)
class Prior(Dimension):
    """One of hyperopt's numeric distributions. `first` and `second` are its bounds, or its mu and sigma."""

    kind: str
    first: float
    second: float
    q: float | None = None

    @property
    def log(self) -> bool:
        return "log" in self.kind

    @property
    def bounded(self) -> bool:
        return "uniform" in self.kind

    @cached_property
    def size(self) -> int | None:
        return round((self.from_unit(1) - self.from_unit(0)) / self.q) + 1 if self.q and self.bounded else None

    def key_at(self, index: int) -> float:
        step = self.q or 1.0
        return (round(self.from_unit(0) / step) + index) * step

    def contains(self, key: Any) -> bool:
        if type(key) not in (int, float) or (self.q and abs(key / self.q - round(key / self.q)) > 1e-6):
            return False
        if self.bounded:
            return bool(self.from_unit(0) <= key <= self.from_unit(1))
        return not self.log or bool(key >= 0)

    def from_unit(self, unit: float) -> float:
        if self.bounded:
            value = self.first + (self.second - self.first) * float(unit)
        else:
            value = self.first + self.second * _NORMAL.inv_cdf(min(max(unit, 1e-9), 1 - 1e-9))
        value = math.exp(min(value, 700)) if self.log else value
        return round(value / self.q) * self.q if self.q else value

    def to_unit(self, key: Any) -> float:
        value = math.log(max(key, 1e-300)) if self.log else key
        if self.bounded:
            return min(max((value - self.first) / ((self.second - self.first) or 1), 0.0), 1.0)
        return _NORMAL.cdf((value - self.first) / (self.second or 1))

    def __repr__(self) -> str:
        return f"hp.{self.kind}({self.first}, {self.second}{f', {self.q}' if self.q else ''})"


def _bounds(name: str, low: Any, high: Any, log: bool) -> tuple[float, float]:
    call = f"lt.{name}({low!r}, {high!r})"
    start, end = as_number(low), as_number(high)
    if start is None or end is None or not math.isfinite(end - start):
        hint = " Unlike hp.*, it takes no label." if isinstance(low, str) else ""
        raise SetupError(f"{call}: both bounds must be finite numbers.{hint}")
    if log and min(start, end) <= 0:
        raise SetupError(f"{call}: bounds on a log scale must be positive. Give the real bounds, not their logarithms.")
    if start > end:
        raise SetupError(f"{call}: the bounds are reversed. Put the low one first: lt.{name}({high}, {low}).")
    return start, end


def _step(name: str, step: Any) -> float:
    size = as_number(step)
    if size is None or not 0 < size < math.inf:
        raise SetupError(f"lt.{name}: step={step!r} must be a positive number.")
    return size


def _condition(when: Any) -> Mapping[str, Any] | None:
    if when is not None and not isinstance(when, Mapping):
        raise SetupError(f"when={when!r} must be a dict, as in when={{'optimizer': 'sgd'}}.")
    return when


def uniform(low: float, high: float, step: float | None = None, *, when: Mapping[str, Any] | None = None) -> Any:
    """A float from `low` to `high`, in steps from `low` if `step` is given."""
    size = None if step is None else _step("uniform", step)
    return Range(*_bounds("uniform", low, high, log=False), size, when=_condition(when))


def loguniform(low: float, high: float, *, when: Mapping[str, Any] | None = None) -> Any:
    """A float from `low` to `high` on a log scale. Give the real bounds, not their logarithms."""
    return Range(*_bounds("loguniform", low, high, log=True), log=True, when=_condition(when))


def integer(low: int, high: int, step: int = 1, log: bool = False, *, when: Mapping[str, Any] | None = None) -> Any:
    """An int from `low` to `high`, both included."""
    if not all(each.is_integer() for each in (*_bounds("integer", low, high, log), _step("integer", step))):
        raise SetupError(f"lt.integer({low}, {high}, step={step}) needs whole numbers. Else use lt.uniform.")
    return Range(int(low), int(high), int(step), bool(log), integer=True, when=_condition(when))


def choice(options: Iterable[Any] | Mapping[str, Any], *_others: Any, when: Mapping[str, Any] | None = None) -> Any:
    """One of `options`, which can be of any type. A dict gives them labels: `{label: option}`.

    A dimension inside an option is drawn when that option is: `lt.choice([Ridge(lt.uniform(0, 1)), Lasso()])`.
    """
    if _others:
        listed = ", ".join(map(label_of, (options, *_others)))
        raise SetupError(f"lt.choice takes its options in one list. Write lt.choice([{listed:.200}]).")
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise SetupError(f"lt.choice({options!r}) needs a list of options, as in lt.choice(['relu', 'tanh']).")
    if isinstance(options, Mapping):
        made = make_options(list(options.values()), [str(label) for label in options])
    else:
        values = list(itertools.islice(options, MOST_OPTIONS + 1))
        made = make_options(sorted(values, key=label_of) if isinstance(options, set) else values)
    if not made:
        raise SetupError("lt.choice([]) has nothing to choose from. Give it at least one option.")
    return Choice(made, when=_condition(when))


def make_options(values: Sequence[Any], labels: Sequence[str] | None = None) -> tuple[Option, ...]:
    """Options with distinct keys. Repeated plain values count once."""
    if len(values) > MOST_OPTIONS:
        raise SetupError(f"A choice can have {MOST_OPTIONS:,} options. For more, look one up by an lt.integer.")
    options: dict[str, Option] = {}
    repeats: collections.Counter[str] = collections.Counter()
    for index, value in enumerate(values):
        if is_plain(value, _PLAIN_OPTION_LIMIT):
            key = to_plain(value)
            options.setdefault(canonical(key), Option(key, labels[index] if labels else str(key), key, True))
            continue
        settings = getattr(value, "__dict__", None) if hasattr(type(value), "get_params") else None
        if holds([value, settings], lambda each: type(each).__module__ == _PYLL):
            raise SetupError("hyperopt's hp.* cannot stand inside an option of lt.choice. Use lt.uniform and the like.")
        value, inside = templates.with_slots(value, lambda part: isinstance(part, Dimension))
        describe = templates.label_of_a_template if inside else label_of
        label = stem = labels[index] if labels else describe(value)
        while canonical(label) in options:
            repeats[stem] += 1
            label = f"{stem} #{repeats[stem] + 1}"
        options[canonical(label)] = Option(label, label, value, False, inside)
    return tuple(options.values())


CONSTRUCTORS = (uniform, loguniform, integer, choice)
