"""From the setting that a user would have run anyway to the trial that runs it."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from labtrials.core.dimensions import Choice, Dimension, Prior, Range, Usual
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.labels import shown_as
from labtrials.core.messages import Notice
from labtrials.core.plain import as_number, is_plain, to_plain
from labtrials.core.space import Declared, Parameter, Point, Setting, Space, identity
from labtrials.core.suggestions import Hint, ignored_in_a_baseline
from labtrials.core.units import format_params
from labtrials.search.requests import Submit
from labtrials.sources.nested import leaves_of
from labtrials.sources.source import Source, is_constant


def _key_for(name: str, values: Mapping[str, Any], parameters: Collection[str]) -> str | None:
    """A parameter inside a config may be given without the config's name, and a plain one inside a section."""
    if name in values:
        return name
    alike = [key for key in values if (name.endswith(f".{key}") or key.endswith(f".{name}")) and key not in parameters]
    rivals = [other for other in parameters for key in alike if other.endswith(f".{key}")]
    return alike[0] if len(alike) == 1 and len(rivals) <= 1 else None


def _by_the_library(name: str, space: Space, values: Mapping[str, Any]) -> tuple[str | None, Usual | None]:
    """For a parameter from `lt.space`: the key that has it under another of its names, and its usual value."""
    usual = space.axes[name].dimension.usual if name in space.axes else None
    return next((alias for alias in usual.aliases if alias in values), None) if usual else None, usual


def _gives(parameter: Parameter, keys: Point, value: Any) -> bool:
    wanted, found = as_number(value), as_number(parameter.real(keys))
    return wanted is None or found is None or math.isclose(found, wanted, rel_tol=1e-6)


def _as_its_own_key(name: str, parameter: Parameter, value: Any) -> Point | None:
    """For plain data outside the range. A number gets the range's type, so that 3 and 3.0 are one baseline."""
    if not is_plain(value):
        return None
    value = to_plain(value)
    if not isinstance(parameter, Declared):
        draws = [
            label for label, axis in parameter.axes({name: parameter}).items() if isinstance(axis.dimension, Prior)
        ]
        is_one_draw = len(draws) == len(parameter.axes({name: parameter})) == 1 and as_number(value) is not None
        return {draws[0]: value} if is_one_draw else None
    dimension = parameter.dimension
    if isinstance(dimension, Range) and type(value) in (int, float) and value % 1 == 0:
        value = int(value) if dimension.integer else float(value)
    return {name: value} if _could_be_meant(dimension, value) else None


def _keys_of(name: str, parameter: Parameter, value: Any) -> Point:
    keys: Point | None
    try:
        keys, problem = parameter.locate(value), f"{value!r:.80} lies outside {parameter!r:.200}."
    except SetupError as error:
        keys, problem = _as_its_own_key(name, parameter, value), str(error)
    if keys is not None and _gives(parameter, keys, value):
        return keys
    if not isinstance(parameter, Declared):
        problem += " Any value can be run for an lt.uniform, lt.loguniform, lt.integer or lt.choice."
    elif any(option.inside for option in getattr(parameter.dimension, "options", ())):
        problem += f" Give an option's label, and its own parameters by name, as in {name}.alpha."
    elif not is_plain(value):
        problem += " Make that value one of its options."
    raise SetupError(f"baseline: {name}: {problem}")


def _could_be_meant(dimension: Dimension, value: Any) -> bool:
    """A range may be left for a word such as "scale", or for None. Digits as text, or a misspelt option, are a slip."""
    if isinstance(value, str) and isinstance(dimension, Choice):
        labels = [option.label for option in dimension.options]
        return value.strip().lower() not in map(str.lower, labels) and all(option.plain for option in dimension.options)
    if isinstance(value, str):
        return not any(map(str.isdigit, value))
    return not (isinstance(value, float) and math.isnan(value))


def _hint(value: Any) -> Hint:
    """An object goes by its label, which the trial must find among the options."""
    return "fixed" if is_plain(value) else "start", shown_as(value)


def _is_needed(name: str, space: Space, point: Point) -> bool:
    return name not in space.axes or space.axes[name].active(point)


def submission(given: Any, source: Source, space: Space) -> tuple[Submit, list[Notice]]:
    """`given` is the option's value. The notices name what is ignored of it."""
    if source.single:
        raise SetupError("A baseline is for a search to beat, and this has no dimensions to search. Drop it.")
    usual = source.usual_values()
    written = (usual.get("") or usual) if given is True else given
    values = leaves_of(written)
    order = [*(name for name in space.axes if name in space.parameters), *space.parameters]  # Parents come first.
    point: Point = {}
    used, missing = set(), []
    for name in dict.fromkeys(order):
        parameter, key = space.parameters[name], _key_for(name, values, space.parameters)
        alias, library_default = _by_the_library(name, space, values)
        key = key or alias
        used.add(key)
        if isinstance(parameter, Setting) or (name in point and key is None) or not _is_needed(name, space, point):
            continue
        if key is None and library_default:
            point |= _keys_of(name, parameter, library_default.value)
        elif is_constant(parameter) and (key is None or given is True):
            point[name] = space.axes[name].dimension.key_at(0)
        elif key is None:
            missing.append(name)
        else:
            point |= _keys_of(name, parameter, values[key])
    if missing:
        raise SetupError(_lacking(missing, values, given is True))
    top_level = [key for key in values if key.rpartition(".")[0] not in values]
    others = [key for key in top_level if not any(f"{each}.".startswith(f"{key}.") for each in filter(None, used))]
    hints: dict[str, Hint] = {key: _hint(values[key]) for key in others} if space.open else {}
    is_worth_saying = others and not space.open and given is not True  # In an open space, only the trial can tell.
    notices = [Notice(ignored_in_a_baseline(others))] if is_worth_saying else []
    taken = space.stored(point)[0] | {key: value for key, (_, value) in hints.items()}
    if given is True and taken:  # A variable may hold something else than the user thinks.
        notices.append(Notice(f"The baseline is {format_params(taken):.400}."))
    name = identity(point | {key: value for key, (_, value) in hints.items()})
    return Submit(point, hints=hints, baseline=name), notices


def _lacking(names: list[str], values: Mapping[str, Any], is_from_the_code: bool) -> str:
    listed = ", ".join(names[:20])
    if is_from_the_code:
        return (
            f"The baseline has no value for {listed}. It takes a cell's from the notebook's variables, a function's "
            "from its defaults, and an estimator's from get_params(). "
            f"Set those, or give it a dict, as in {{{names[0]!r}: ...}}."
        )
    hint = next(filter(None, (did_you_mean(name, values) for name in names)), "")
    return (
        f"The baseline has no value for {listed}.{hint} "
        "Add what you would have run with: where you set nothing, that is the library's default."
    )
