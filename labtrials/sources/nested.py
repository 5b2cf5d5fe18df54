"""A space whose dimensions lie inside dicts, lists, tuples and dataclasses. Each is a parameter with a dotted name."""

import argparse
import contextlib
import copy
import dataclasses
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.space import Parameter
from labtrials.sources.expressions import as_parameter, is_expression
from labtrials.system.shell import main_namespace

_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_DEEPEST, _LONGEST = 20, 20_000


def is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type | Dimension)


def is_a_config(value: Any) -> bool:
    """Whether a space is handed to its trial whole."""
    return is_record(value) or isinstance(value, _NAMESPACES)


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, _NAMESPACES):
        return dict(vars(value))
    if is_record(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
    if isinstance(value, dict | list | tuple) and len(value) <= _LONGEST:
        return (
            dict(value)
            if isinstance(value, dict)
            else dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
        )
    return {}


def _dotted(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _leaves(path: str, value: Any, above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Dimension) or is_expression(value):
        yield path, value
    elif len(above) < _DEEPEST and id(value) not in above:
        for key, child in _children(value).items():
            yield from _leaves(_dotted(path, key), child, (*above, id(value)))


def leaves_of(value: Any, path: str = "", depth: int = 0) -> dict[str, Any]:
    """All that lies in a dict or a config at any depth, by its dotted name."""
    children = _children(value) or (dict(value) if isinstance(value, Mapping) else {})
    if not children and depth == 0:
        children = {key: each for key, each in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
    found: dict[str, Any] = {}
    for key, child in children.items() if depth < _DEEPEST else ():
        found |= {_dotted(path, key): child} | leaves_of(child, _dotted(path, key), depth + 1)
    return found


def _rebuilt(value: Any, children: dict[Any, Any]) -> Any:
    if is_record(value):
        return dataclasses.replace(value, **children)
    if isinstance(value, _NAMESPACES):
        return type(value)(**children)
    if isinstance(value, dict):
        (other := copy.copy(value)).update(children)
        return other
    return getattr(value, "_make", type(value))(children.values())


def _written(value: Any, children: dict[Any, str]) -> str:
    if is_record(value) or hasattr(value, "_fields") or isinstance(value, _NAMESPACES):
        return f"{type(value).__name__}({', '.join(f'{key}={each}' for key, each in children.items())})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {each}" for key, each in children.items()) + "}"
    items = ", ".join(children.values())
    return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(children) == 1 else ''})"


@dataclasses.dataclass(frozen=True)
class Arguments:
    """The parameters of a space, and the `structures` that some of them go into. One with no name is all the space."""

    parameters: Mapping[str, Parameter] = dataclasses.field(default_factory=dict)
    structures: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    inside: frozenset[str] = frozenset()
    """The names of the parameters in them."""

    def _assembled(
        self, values: Mapping[str, Any], constant: Callable[[Any], Any], join: Callable[[Any, dict[Any, Any]], Any]
    ) -> dict[str, Any]:
        above = {name[:at] for name in self.inside for at, each in enumerate(name) if each == "."} | {""}

        def assemble(path: str, value: Any) -> Any:
            if path in self.inside:
                return values.get(path)  # It is missing if a refit replaces the whole.
            if path not in above or not (children := _children(value)):
                return constant(value)
            return join(value, {key: assemble(_dotted(path, key), each) for key, each in children.items()})

        flat = {name: values[name] for name in self.parameters if name not in self.inside}
        return flat | {name: assemble(name, each) for name, each in self.structures.items()}

    def filled(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What the trial gets, from the value of each parameter."""
        return self._assembled(values, lambda constant: constant, _rebuilt)

    def written(self, sources: Mapping[str, str]) -> dict[str, str]:
        """The same as Python source, from that of each parameter."""
        return self._assembled(sources, repr, _written)

    def passed_as_they_are(self, names: Collection[str]) -> list[str]:
        """Those of these names that lie neither in a structure nor in an option."""
        return [name for name in names if name not in self.inside and not holder_of(name, self.parameters)]

    def fields_of(self, structure: str) -> dict[str, str]:
        """The names of the parameters that lie directly in it, by their keys there."""
        keys = (key for key in _children(self.structures[structure]) if isinstance(key, str))
        return {key: _dotted(structure, key) for key in keys if _dotted(structure, key) in self.inside}

    def skeletons(self) -> dict[str, Any]:
        """The structures less their dimensions, for comparing."""
        whole = self._assembled(dict.fromkeys(self.parameters), lambda each: each, lambda e, parts: (type(e), parts))
        return {name: whole[name] for name in self.structures}

    @property
    def names(self) -> list[str]:
        return [*(name for name in self.parameters if name not in self.inside), *self.structures]


def _among_siblings(name: str, leaf: Any, names: Mapping[str, Any]) -> Any:
    """Its `when=` may name one without the path that they share."""
    if not isinstance(leaf, Dimension) or not leaf.when:
        return leaf
    siblings = {parent: _dotted(name.rpartition(".")[0], parent) for parent in leaf.when}
    when = {siblings[parent] if siblings[parent] in names else parent: each for parent, each in leaf.when.items()}
    return dataclasses.replace(leaf, when=when)


def read_arguments(space: Any) -> Arguments:
    if not is_a_config(space) and (not isinstance(space, Mapping) or not all(isinstance(name, str) for name in space)):
        hint = " For a space that is one hyperopt expression, use lt.fmin." if is_expression(space) else ""
        raise SetupError(f"The space must be a dict of names, as in {{'lr': lt.loguniform(1e-4, 1e-1)}}.{hint}")
    parameters: dict[str, Parameter] = {}
    structures, inside = {}, set[str]()
    for name, value in ({"": space} if is_a_config(space) else space).items():
        leaves = list(_leaves(name, value))
        # hyperopt fills in a structure that has only its own expressions.
        if value is space or any(isinstance(leaf, Dimension) and leaf is not value for _, leaf in leaves):
            structures[name] = value
            inside.update(named := dict(leaves))
            leaves = [(path, _among_siblings(path, leaf, named)) for path, leaf in leaves]
        else:
            leaves = [(name, value)]
        for path, leaf in leaves:
            if path in parameters:
                raise SetupError(f"Two parameters have the name {path!r}. Rename one.")
            parameters[path] = as_parameter(path, leaf)
    return Arguments(parameters, structures, frozenset(inside))


def holder_of(path: str, names: Collection[str]) -> str | None:
    """The longest of these names that a dotted path begins with."""
    return max((name for name in names if path.startswith(f"{name}.")), key=len, default=None)


def _with_field(holder: Any, name: str, path: str, value: Any) -> Any:
    """A copy of the holder, so that the notebook's own stays as it is."""
    children = _children(holder) or (dict(holder) if isinstance(holder, Mapping) else _attributes(holder))
    keys = {str(key): key for key in children}
    first = path if path in keys else holder_of(path, keys)
    if first is None:
        missing = path.partition(".")[0]
        has = f" It has: {', '.join(list(keys)[:30])}." if keys else ""
        raise SetupError(f"{name} has no key or field {missing!r}.{did_you_mean(missing, keys)}{has}")
    if first != path:
        value = _with_field(children[keys[first]], f"{name}.{first}", path.removeprefix(f"{first}."), value)
    if _children(holder):
        return _rebuilt(holder, children | {keys[first]: value})
    if isinstance(holder, Mapping):
        other: Any = copy.deepcopy(holder)  # A mapping of a library's own may keep its entries in an attribute.
        other[keys[first]] = value
    else:
        other = type(holder.__name__, (holder,), {}) if isinstance(holder, type) else copy.copy(holder)
        setattr(other, first, value)
    return other


def _attributes(holder: Any) -> dict[str, Any]:
    """Of a config that is a plain class or an instance of one."""
    if isinstance(holder, types.ModuleType) or not hasattr(holder, "__dict__"):
        return {}
    owners = [*reversed((holder if isinstance(holder, type) else type(holder)).__mro__), holder]
    return {name: value for owner in owners for name, value in vars(owner).items() if not name.startswith("_")}


def with_fields(name: str, holder: Any, fields: Mapping[str, Any], must_have: bool = True) -> Any:
    """The holder with those of the fields replaced that lie inside it."""
    for path, value in fields.items():
        if path.startswith(f"{name}."):
            with contextlib.nullcontext() if must_have else contextlib.suppress(SetupError):
                holder = _with_field(holder, name, path.removeprefix(f"{name}."), value)
    return holder


def with_fields_of_globals(
    fields: Mapping[str, Any], names: Collection[str], replaced: Mapping[str, Any]
) -> dict[str, Any]:
    """Copies of the globals that hold these fields. That of a module has the module's name before its own."""
    holders = {}
    for name in filter(None, {holder_of(path, names) for path in fields}):
        module, _, own_name = name.rpartition(".")
        namespace = vars(sys.modules[module]) if module else main_namespace()
        holders[name] = with_fields(name, replaced[name] if name in replaced else namespace.get(own_name), fields)
    return holders
