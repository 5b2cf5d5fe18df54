"""Turns scikit-learn's `param_distributions` into a space. Its dicts hold lists, SciPy distributions or dimensions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from labtrials.core.dimensions import Dimension, Range, choice, integer, loguniform, uniform
from labtrials.core.errors import SetupError
from labtrials.core.labels import shown_as
from labtrials.core.plain import canonical, is_plain
from labtrials.core.space import Axis, Declared, Parameter, Point, Space

_BRANCH = "param_distributions"
_EDGE = 1e-6


def _as_a_dimension(name: str, values: Any) -> Dimension | None:
    """Returns the dimension that equals a list or a SciPy distribution, or None if we have no such dimension."""
    if isinstance(values, Dimension):
        return values
    if not hasattr(values, "rvs"):
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise SetupError(f"{name} must be a list, a SciPy distribution or a dimension, not {values!r:.80}.")
        made: Dimension = choice(list(values))
        return made
    kind = getattr(getattr(values, "dist", None), "name", None)
    is_shifted = len(getattr(values, "args", ())) > 2 or "loc" in getattr(values, "kwds", ())
    makers: dict[Any, Callable[..., Dimension]] = {"uniform": uniform, "randint": integer}
    if not is_shifted:  # A shifted one is no longer uniform in the logarithm.
        makers |= {"loguniform": loguniform, "reciprocal": loguniform}
    return makers[kind](*values.support()) if kind in makers else None


@dataclass(frozen=True, repr=False)
class Quantile(Parameter):
    """Searches a distribution by its quantile. If it can only be sampled, the quantile gives the seed."""

    name: str
    distribution: Any

    def axes(self, others: Mapping[str, Parameter]) -> dict[str, Axis]:
        return {f"{self.name} (quantile)": Axis(Range(_EDGE, 1 - _EDGE))}

    def real(self, point: Point) -> Any:
        unit, distribution = point[f"{self.name} (quantile)"], self.distribution
        if not hasattr(distribution, "ppf"):
            return distribution.rvs(random_state=int(unit * 2**32))
        value = float(distribution.ppf(unit))
        # Listed floats stay floats, since an estimator may read 1.0 as all and 1 as one.
        listed = getattr(getattr(distribution, "dist", distribution), "xk", None)
        is_whole = hasattr(distribution, "pmf") and value.is_integer() and (listed is None or listed.dtype.kind != "f")
        return int(value) if is_whole else value

    def stored(self, point: Point) -> tuple[Any, bool]:
        value = self.real(point)
        return shown_as(value), is_plain(value)

    def locate(self, value: Any) -> Point:
        if not hasattr(self.distribution, "cdf"):
            raise SetupError("its distribution can only be sampled.")
        unit = self.distribution.cdf(value)
        if hasattr(self.distribution, "pmf"):  # A discrete value has a range of quantiles, and gets its middle.
            unit = unit - self.distribution.pmf(value) / 2
        return {f"{self.name} (quantile)": min(max(float(unit), _EDGE), 1 - _EDGE)}

    def __repr__(self) -> str:
        distribution = self.distribution
        kind = getattr(getattr(distribution, "dist", None), "name", type(distribution).__name__)
        arguments = [repr(value) for value in getattr(distribution, "args", ())]
        arguments += [f"{name}={value!r}" for name, value in getattr(distribution, "kwds", {}).items()]
        return f"{kind}({', '.join(arguments)})"


@dataclass(frozen=True, repr=False)
class Branched(Parameter):
    """Stands for a parameter in a list of dicts. `variants` has its range in every dict that names it."""

    variants: Mapping[int, Parameter]
    count: int

    def axes(self, others: Mapping[str, Parameter]) -> dict[str, Axis]:
        axes = {_BRANCH: Axis(choice(map(str, range(self.count))))}
        for index, variant in self.variants.items():
            condition = {_BRANCH: frozenset([canonical(str(index))])}
            axes |= {name: replace(axis, conditions=(condition,)) for name, axis in variant.axes({}).items()}
        return axes

    def real(self, point: Point) -> Any:
        variant = self.variants.get(int(point[_BRANCH]))
        return variant.real(point) if variant else None

    def stored(self, point: Point) -> tuple[Any, bool]:
        variant = self.variants.get(int(point[_BRANCH]))
        return variant.stored(point) if variant else (None, True)

    def locate(self, value: Any) -> Point:
        raise SetupError("with a list of dicts, a value does not tell which of them is meant. Use one dict.")

    def __repr__(self) -> str:
        return "; ".join(f"{index}: {variant!r}" for index, variant in self.variants.items())


def _parameter(name: str, axis: str, values: Any) -> Parameter:
    dimension = _as_a_dimension(name, values)
    return Quantile(axis, values) if dimension is None else Declared(axis, dimension)


def _with_constants_listed(branch: Mapping[str, Any]) -> Mapping[str, Any]:
    """scikit-learn wants a list for a parameter that is fixed, and `lt.space` gives the bare value."""
    if not any(isinstance(values, Dimension) and values.usual for values in branch.values()):
        return branch
    is_fixed = {name: is_plain(values) and not isinstance(values, list) for name, values in branch.items()}
    return {name: [values] if is_fixed[name] else values for name, values in branch.items()}


class Distributions:
    def __init__(self, given: Any) -> None:
        self._dicts = [given] if isinstance(given, Mapping) else list(given)
        if not self._dicts or not all(isinstance(branch, Mapping) for branch in self._dicts):
            raise SetupError("param_distributions must be a dict of names, or a list of such dicts.")
        self._dicts = [_with_constants_listed(branch) for branch in self._dicts]
        if len(self._dicts) == 1:
            self.space = Space({name: _parameter(name, name, values) for name, values in self._dicts[0].items()})
            return
        variants: dict[str, dict[int, Parameter]] = {}
        for index, branch in enumerate(self._dicts):
            for name, values in branch.items():
                if getattr(values, "when", None):
                    raise SetupError(f"{name} has a when=, which needs one dict. Give its case a dict of its own.")
                variants.setdefault(name, {})[index] = _parameter(name, f"{name} ({index})", values)
        self.space = Space({name: Branched(by_index, len(self._dicts)) for name, by_index in variants.items()})

    def values(self, point: Point) -> dict[str, Any]:
        """Returns the arguments for `set_params`. An inactive parameter is left at the estimator's own value."""
        branch = self._dicts[int(point.get(_BRANCH, 0))]
        active = [name for name in branch if name in point or name not in self.space.axes]
        return {name: self.space.parameters[name].real(point) for name in active}

    def examples(self) -> Iterator[dict[str, Any]]:
        """Yields a setting from the middle of every dict."""

        def example(index: int) -> Point:
            return self.space.build(lambda name, dimension: str(index) if name == _BRANCH else dimension.from_unit(0.5))

        return (self.values(example(index)) for index in range(len(self._dicts)))

    def description(self) -> Any:
        """Returns what the space's own keys do not tell, so that a change to it starts a new revision."""
        is_plain_space = all(isinstance(parameter, Declared) for parameter in self.space.parameters.values())
        return None if is_plain_space else self._dicts
