"""A search space: named parameters, each made from one or more axes that searchers move along."""

import abc
import contextlib
import graphlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from labtrials.core import templates
from labtrials.core.dimensions import Choice, Dimension, make_options
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.labels import Label, shown_as
from labtrials.core.plain import canonical

Point = dict[str, Any]
"""A key for each active axis."""

Condition = dict[str, frozenset[str]]
"""Holds when each named axis has one of these canonical keys."""

MOST_PARAMETERS = 10_000
_MOST_BRANCHES, _MOST_COUNTING = 100_000, 2_000_000


@dataclass(frozen=True)
class Axis:
    dimension: Dimension
    conditions: tuple[Condition, ...] = ()
    suggested: bool = False
    """It is known only from trials that asked for it, and its conditions are a guess."""
    erratic: bool = False
    """No condition tells which trials ask for it."""

    def active(self, point: Point) -> bool:
        return not self.conditions or any(
            all(parent in point and canonical(point[parent]) in keys for parent, keys in condition.items())
            for condition in self.conditions
        )


class Parameter(abc.ABC):
    """One argument of a trial."""

    @abc.abstractmethod
    def axes(self, others: Mapping[str, "Parameter"]) -> dict[str, Axis]: ...

    @abc.abstractmethod
    def real(self, point: Point) -> Any:
        """The value that the trial gets."""

    def as_run(self, point: Point, params: Mapping[str, Any]) -> Any:
        """The same, for a run whose `params` may have been shrunk or replaced."""
        return self.real(point)

    @abc.abstractmethod
    def stored(self, point: Point) -> tuple[Any, bool]:
        """The value as plain data, and whether that is the real value and not a label."""

    @abc.abstractmethod
    def locate(self, value: Any) -> Point:
        """The keys that give this value."""

    @abc.abstractmethod
    def __repr__(self) -> str: ...


@dataclass(frozen=True, repr=False)
class Declared(Parameter):
    """A parameter that is one of our dimensions, or a constant, which is a choice of one."""

    name: str
    dimension: Dimension
    constant: bool = False

    @classmethod
    def fixed(cls, name: str, value: Any) -> "Declared":
        return cls(name, Choice(make_options([value])), constant=True)

    def axes(self, others: Mapping[str, Parameter]) -> dict[str, Axis]:
        when = self.dimension.when or {}
        condition = {parent: self._keys(parent, wanted, others) for parent, wanted in when.items()}
        return {self.name: Axis(self.dimension, (condition,) if condition else ())}

    def _keys(self, parent: str, wanted: Any, others: Mapping[str, Parameter]) -> frozenset[str]:
        other, where = others.get(parent), f"The when= of {self.name!r} names {parent!r}"
        if other is None:
            raise SetupError(f"{where}, which is not a parameter.{did_you_mean(str(parent), others)}")
        if not isinstance(other, Declared) or other.dimension.size is None:
            raise SetupError(f"{where}, which must be an lt.choice, an lt.integer or have a step.")
        try:
            return frozenset([canonical(other.dimension.key_for(wanted))])
        except SetupError as error:
            if not isinstance(wanted, list | tuple | set | range) or not wanted:
                raise SetupError(f"{where}, but {error}") from None
        return frozenset().union(*(self._keys(parent, each, others) for each in wanted))

    def real(self, point: Point) -> Any:
        return self.as_run(point, {})

    def as_run(self, point: Point, params: Mapping[str, Any]) -> Any:
        if not self._is_an_option(point):
            return point.get(self.name)
        value, inside = self.dimension.value_of(point[self.name]), self.inside(point[self.name])
        if not inside or isinstance(value, Label):
            return value
        given = {path: params[inner.name] for path, inner in inside.items() if inner.name in params}
        drawn = {path: inner.as_run(point, params) for path, inner in inside.items()}
        changed = {path: each for path, each in given.items() if each != inside[path].stored(point)[0]}
        return templates.filled(value, drawn | changed)

    def inside(self, key: Any) -> dict[str, "Declared"]:
        """The parameters in one of its options, by their paths. Their `when=` may name each other by those."""
        if not isinstance(self.dimension, Choice):
            return {}
        names, found = self.dimension.names_inside(self.name, key), {}
        for path, dimension in self.dimension.option_of(key).inside.items():
            when = {names.get(parent, parent): wanted for parent, wanted in (dimension.when or {}).items()}
            found[path] = Declared(names[path], replace(dimension, when={self.name: key} | when))
        return found

    def _is_an_option(self, point: Point) -> bool:
        """A baseline may have a plain value that is none."""
        return self.name in point and isinstance(self.dimension, Choice) and self.dimension.contains(point[self.name])

    def stored(self, point: Point) -> tuple[Any, bool]:
        if isinstance(self.dimension, Choice) and self._is_an_option(point):
            return point[self.name], self.dimension.option_of(point[self.name]).plain
        return point.get(self.name), True

    def locate(self, value: Any) -> Point:
        try:
            return {self.name: self.dimension.key_for(value)}
        except SetupError:
            if point := self._locate_in_a_template(value):
                return point
            raise

    def _locate_in_a_template(self, value: Any) -> Point | None:
        """For a whole value, such as `Ridge(alpha=2)`, of an option with dimensions inside."""
        for option in self.dimension.options if isinstance(self.dimension, Choice) else ():
            found = templates.values_in(option.value, value) if option.inside else None
            if found is None:
                continue
            with contextlib.suppress(SetupError):  # It may be in the range of another option.
                point = {self.name: option.key}
                for path, inner in self.inside(option.key).items():
                    point |= inner.locate(found[path])
                return point
        return None

    def __repr__(self) -> str:
        if self.constant:
            return repr(self.dimension.key_at(0))
        when = self.dimension.when
        return f"{repr(self.dimension)[:-1]}, when={dict(when)!r})" if when else repr(self.dimension)


@dataclass(frozen=True, repr=False)
class Setting(Parameter):
    """A constant of the cell that `shrink` may halve. It is part of the code, so it is no axis."""

    value: int

    def axes(self, others: Mapping[str, Parameter]) -> dict[str, Axis]:
        return {}

    def real(self, point: Point) -> int:
        return self.value

    def stored(self, point: Point) -> tuple[Any, bool]:
        return self.value, True

    def locate(self, value: Any) -> Point:
        if value != self.value:
            raise SetupError(f"it is the constant {self.value}, not {value!r}.")
        return {}

    def __repr__(self) -> str:
        return repr(self.value)


def _with_those_inside(parameters: Iterable[tuple[str, Parameter]]) -> Iterator[tuple[str, Parameter]]:
    for name, parameter in parameters:
        yield name, parameter
        if isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
            for option in (option for option in parameter.dimension.options if option.inside):
                yield from _with_those_inside((inner.name, inner) for inner in parameter.inside(option.key).values())


class Space:
    """In an `open` one, trials may ask for more parameters as they run."""

    def __init__(
        self, parameters: Mapping[str, Parameter], axes: Mapping[str, Axis] | None = None, open: bool = False
    ) -> None:
        if len(parameters) > MOST_PARAMETERS:
            raise SetupError(
                f"The space has {len(parameters):,} parameters, and the limit is {MOST_PARAMETERS:,}. "
                "Tune a few, and compute the others from them."
            )
        self.parameters, self.open = dict(_with_those_inside(parameters.items())), open
        self.axes = dict(axes) if axes is not None else _parents_first(self._collect_axes())

    def _collect_axes(self) -> dict[str, Axis]:
        axes: dict[str, Axis] = {}
        for parameter in self.parameters.values():
            for name, axis in parameter.axes(self.parameters).items():
                if name in axes and repr(axes[name]) != repr(axis):
                    raise SetupError(f"Two dimensions have the label {name!r}. Give each a label of its own.")
                axes[name] = axis
        return axes

    def narrowed(self, dimensions: Mapping[str, Dimension]) -> "Space":
        """The same parameters, with some axes held to a part of their values."""
        axes = {name: replace(a, dimension=dimensions.get(name, a.dimension)) for name, a in self.axes.items()}
        return Space(self.parameters, axes, self.open)

    def keys_only(self) -> "Space":
        """Without the user's objects, which a searcher has no use for."""
        return Space({}, {name: replace(a, dimension=a.dimension.keys_only()) for name, a in self.axes.items()})

    @cached_property
    def suggested(self) -> dict[str, Dimension]:
        return {name: axis.dimension for name, axis in self.axes.items() if axis.suggested}

    @cached_property
    def raw(self) -> bool:
        """Whether any parameter is a hyperopt expression."""
        return not all(isinstance(parameter, Declared | Setting) for parameter in self.parameters.values())

    @cached_property
    def parents(self) -> set[str]:
        return {parent for axis in self.axes.values() for each in axis.conditions for parent in each}

    def build(self, pick: Callable[[str, Dimension], Any]) -> Point:
        """A point, asking `pick` for the key of each axis that turns out to be active."""
        point: Point = {}
        for name, axis in self.axes.items():
            if axis.active(point):
                point[name] = pick(name, axis.dimension)
        return point

    def contains(self, point: Point) -> bool:
        return point.keys() <= self.axes.keys() and all(
            axis.dimension.contains(point[name]) and (axis.suggested or axis.active(point))
            if name in point
            else axis.suggested or not axis.active(point)
            for name, axis in self.axes.items()
        )

    def _expand(self, names: list[str]) -> Iterator[Point]:
        """Counts like an odometer, whose wheels are the axes that are active."""
        axes, indices = [self.axes[name] for name in names], [0] * len(names)
        while True:
            point: Point = {}
            for name, axis, index in zip(names, axes, indices, strict=True):
                if axis.active(point):
                    point[name] = axis.dimension.key_at(index)
            yield point
            for at in reversed(range(len(names))):
                indices[at] += 1
                if names[at] in point and indices[at] < (axes[at].dimension.size or 0):
                    break
                indices[at] = 0
            else:
                return

    def points(self) -> Iterator[Point]:
        """Every point of a finite space."""
        return self._expand(list(self.axes))

    @cached_property
    def size(self) -> int | None:
        """How many points there are; None if endless, or too branched to count."""
        if any(axis.dimension.size is None for axis in self.axes.values()):
            return None
        leaves = [axis for name, axis in self.axes.items() if name not in self.parents]
        forks = [name for name in self.axes if name in self.parents]
        most = min(_MOST_BRANCHES, _MOST_COUNTING // max(1, len(self.axes)))
        branches = list(itertools.islice(self._expand(forks), most + 1))
        if len(branches) > most:
            return None
        return sum(math.prod(axis.dimension.size or 1 for axis in leaves if axis.active(branch)) for branch in branches)

    def real(self, point: Point) -> dict[str, Any]:
        return {name: parameter.real(point) for name, parameter in self.parameters.items()}

    def stored(self, point: Point) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The parameters as plain data, and the names of those that are only labels."""
        pairs = {name: parameter.stored(point) for name, parameter in self.parameters.items()}
        labelled = tuple(name for name, (_, exact) in pairs.items() if not exact)
        return {name: value for name, (value, _) in pairs.items()}, labelled

    def objects(self, point: Point, params: Mapping[str, Any]) -> dict[str, Any]:
        """The options for which `params` has only a label, as far as this process has them."""
        if not self.parameters or (self.raw and not self.contains(point)):
            return {}
        drawn, labelled = self.stored(point)
        as_drawn = (name for name in labelled if params.get(name) == drawn[name])
        found = {name: self.parameters[name].as_run(point, params) for name in as_drawn}
        return {name: value for name, value in found.items() if not isinstance(value, Label)}

    def locate(self, params: Mapping[str, Any]) -> Point:
        """The keys for values that a user wrote. Parameters that are left out are still to be drawn.

        In an open space, a name that is not known yet keeps its value, for the trial to check.
        """
        point: Point = {}
        unknown = {name: shown_as(each) for name, each in params.items() if self.open and name not in self.parameters}
        for name, value in (each for each in params.items() if each[0] not in unknown):
            parameter = self.parameters.get(name)
            if parameter is None:
                raise SetupError(f"{name!r} is not a parameter.{did_you_mean(str(name), self.parameters)}")
            try:
                point |= parameter.locate(value)
            except SetupError as error:
                if value is not None or not (name in self.axes and self.axes[name].conditions):
                    raise SetupError(f"{name}: {error}") from None
        for name in reversed(self.axes):  # A value implies the one option that it belongs to.
            conditions = self.axes[name].conditions
            for parent, keys in conditions[0].items() if name in point and len(conditions) == 1 else ():
                dimension = self.axes[parent].dimension
                if parent not in point and len(keys) == 1 and isinstance(dimension, Choice):
                    point[parent] = next(each.key for each in dimension.options if canonical(each.key) in keys)
        for name in point:
            conditions = self.axes[name].conditions
            if all(each.keys() <= point.keys() for each in conditions) and not self.axes[name].active(point):
                raise SetupError(f"{name} has a value, but its when= does not hold. Leave it out.")
        return point | unknown

    @property
    def hint_at_a_list(self) -> str:
        """For a sweep that has gone wrong: other tuners take a list or a pair for a range, and we do not."""
        for name, parameter in self.parameters.items():
            value = parameter.dimension.key_at(0) if isinstance(parameter, Declared) and parameter.constant else None
            if isinstance(value, list | tuple) and len(value) > 1:
                ways = [f"lt.choice({list(value)!r:.200})"]
                if len(value) == 2 and all(type(end) in (int, float) for end in value) and value[0] < value[1]:
                    ways.append(f"lt.{'uniform' if float in map(type, value) else 'integer'}{tuple(value)!r}")
                return f"{name} is a constant, which each trial gets whole. To search it, write {' or '.join(ways)}."
        return ""

    def describe(self) -> dict[str, str]:
        return {name: repr(parameter) for name, parameter in self.parameters.items()}


def identity(point: Point) -> str:
    return canonical(point)


def _parents_first(axes: dict[str, Axis]) -> dict[str, Axis]:
    parents = {name: [parent for each in axis.conditions for parent in each] for name, axis in axes.items()}
    try:
        return {name: axes[name] for name in graphlib.TopologicalSorter(parents).static_order()}
    except graphlib.CycleError as error:
        raise SetupError(f"The when= conditions form a circle: {' → '.join(error.args[1])}.") from None
