"""scikit-learn's `param_distributions` as a space: lists, SciPy distributions and dimensions, in one dict or more."""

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
    """None for a distribution that is not one of ours by another name."""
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
    makers |= {} if is_shifted else {"loguniform": loguniform, "reciprocal": loguniform}
    return makers[kind](*values.support()) if kind in makers else None


@dataclass(frozen=True, repr=False)
class Quantile(Parameter):
    """Searched by how far along the distribution it is. For one that can only be sampled, that is the seed."""

    name: str
    distribution: Any

    def axes(self, others: Mapping[str, Parameter]) -> dict[str, Axis]:
        return {f"{self.name} (quantile)": Axis(Range(_EDGE, 1 - _EDGE))}

    def real(self, point: Point) -> Any:
        unit, distribution = point[f"{self.name} (quantile)"], self.distribution
        if not hasattr(distribution, "ppf"):
            return distribution.rvs(random_state=int(unit * 2**32))
        value = float(distribution.ppf(unit))
        # One that lists its values gives them as they were listed, and there 1.0 may mean all where 1 means one.
        listed = getattr(getattr(distribution, "dist", distribution), "xk", None)
        is_whole = hasattr(distribution, "pmf") and value.is_integer() and (listed is None or listed.dtype.kind != "f")
        return int(value) if is_whole else value

    def stored(self, point: Point) -> tuple[Any, bool]:
        return shown_as(value := self.real(point)), is_plain(value)

    def locate(self, value: Any) -> Point:
        if not hasattr(self.distribution, "cdf"):
            raise SetupError("its distribution can only be sampled.")
        unit = self.distribution.cdf(value) - getattr(self.distribution, "pmf", lambda _: 0)(value) / 2
        return {f"{self.name} (quantile)": min(max(float(unit), _EDGE), 1 - _EDGE)}

    def __repr__(self) -> str:
        each = self.distribution
        arguments = [
            *map(repr, getattr(each, "args", ())),
            *(f"{k}={v!r}" for k, v in getattr(each, "kwds", {}).items()),
        ]
        return f"{getattr(getattr(each, 'dist', None), 'name', type(each).__name__)}({', '.join(arguments)})"


@dataclass(frozen=True, repr=False)
class Branched(Parameter):
    """One that some of several dicts have, each with a range of its own."""

    variants: Mapping[int, Parameter]
    count: int

    def axes(self, others: Mapping[str, Parameter]) -> dict[str, Axis]:
        axes = {_BRANCH: Axis(choice(map(str, range(self.count))))}
        for index, variant in self.variants.items():
            condition = {_BRANCH: frozenset([canonical(str(index))])}
            axes |= {name: replace(axis, conditions=(condition,)) for name, axis in variant.axes({}).items()}
        return axes

    def real(self, point: Point) -> Any:
        return variant.real(point) if (variant := self.variants.get(int(point[_BRANCH]))) else None

    def stored(self, point: Point) -> tuple[Any, bool]:
        return variant.stored(point) if (variant := self.variants.get(int(point[_BRANCH]))) else (None, True)

    def locate(self, value: Any) -> Point:
        raise SetupError("with a list of dicts, a value does not tell which of them is meant. Use one dict.")

    def __repr__(self) -> str:
        return "; ".join(f"{index}: {variant!r}" for index, variant in self.variants.items())


def _parameter(name: str, axis: str, values: Any) -> Parameter:
    return Quantile(axis, values) if (found := _as_a_dimension(name, values)) is None else Declared(axis, found)


class Distributions:
    def __init__(self, given: Any) -> None:
        self._dicts = [given] if isinstance(given, Mapping) else list(given)
        if not self._dicts or not all(isinstance(each, Mapping) for each in self._dicts):
            raise SetupError("param_distributions must be a dict of names, or a list of such dicts.")
        if len(self._dicts) == 1:
            self.space = Space({name: _parameter(name, name, each) for name, each in self._dicts[0].items()})
            return
        variants: dict[str, dict[int, Parameter]] = {}
        for index, one in enumerate(self._dicts):
            for name, each in one.items():
                if getattr(each, "when", None):
                    raise SetupError(f"{name} has a when=, which needs one dict. Give its case a dict of its own.")
                variants.setdefault(name, {})[index] = _parameter(name, f"{name} ({index})", each)
        self.space = Space({name: Branched(each, len(self._dicts)) for name, each in variants.items()})

    def values(self, point: Point) -> dict[str, Any]:
        """For `set_params`. One that is inactive keeps the estimator's own value."""
        parameters = self.space.parameters
        names = (
            name for name in self._dicts[int(point.get(_BRANCH, 0))] if name in point or name not in self.space.axes
        )
        return {name: parameters[name].real(point) for name in names}

    def examples(self) -> Iterator[dict[str, Any]]:
        """One for each dict."""

        def example(index: int) -> Point:
            return self.space.build(lambda name, each: str(index) if name == _BRANCH else each.from_unit(0.5))

        return (self.values(example(index)) for index in range(len(self._dicts)))

    def description(self) -> Any:
        """What the space's own keys do not tell, so that a change to it starts a new revision."""
        plain = all(isinstance(each, Declared) for each in self.space.parameters.values())
        return None if plain else self._dicts
