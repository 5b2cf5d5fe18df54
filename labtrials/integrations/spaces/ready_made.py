"""`lt.space`: a ready-made space for a library's name or an estimator."""

import difflib
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

from labtrials.core.dimensions import Choice, Usual
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.integrations.spaces.families import FAMILIES, Family
from labtrials.system.modules import package_of

_LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost")
_OTHER_NAMES = {
    "lgbm": "lightgbm",
    "lgb": "lightgbm",
    "xgb": "xgboost",
    "random_forest": "forest",
    "extra_trees": "forest",
    "linear": "logistic_regression",
    "knn": "neighbors",
    "neighbours": "neighbors",
}
_SURELY_A_SLIP = 0.83
"""`num_leafs` is more like `num_leaves` than this, and `colsample_bynode` is less like `colsample_bytree`."""
_KNOWN = f"There are spaces for {', '.join(family.name for family in FAMILIES)}."


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _family_named(name: str) -> Family:
    by_name = {each: family for family in FAMILIES for each in (family.name, *family.classes)}
    by_name |= {other: by_name[own] for other, own in _OTHER_NAMES.items()}
    for known, family in by_name.items():
        if _letters(known) == _letters(name):
            return family
    raise SetupError(f"lt.space does not know {name!r:.80}.{did_you_mean(name, by_name)} {_KNOWN}")


def _family_of(kind: type) -> Family | None:
    """A user's subclass is of its base's family. A library's is not: `LogisticRegressionCV` has no `C` to tune."""
    libraries_own = next((base for base in kind.__mro__ if package_of(base) in _LIBRARIES), kind)
    return next((family for family in FAMILIES if libraries_own.__name__ in family.classes), None)


def _models_in(estimator: Any, prefix: str = "") -> Iterator[tuple[str, Family, Mapping[str, Any]]]:
    """Yields each model that predicts for the estimator: the prefix of its parameters, its family and its values."""
    values = estimator.get_params() if hasattr(estimator, "get_params") else {}
    family = _family_of(type(estimator))
    if family:
        yield prefix, family, values
        return
    # A model in an earlier step of a pipeline only makes or picks features.
    names = [estimator.steps[-1][0]] if "steps" in values else [name for name in values if "__" not in name]
    for name in names:
        yield from _models_in(values[name], f"{prefix}{name}__")


def _dimensions(family: Family, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` are an estimator's. Where it has a parameter under an alias, the library would refuse a second name."""
    dimensions = {}
    for own_name, tunable in family.parameters.items():
        name = next((alias for alias in tunable.aliases if values.get(alias) is not None), own_name)
        if own_name in values:  # LightGBM's classes always pass their own names on, and let an alias win.
            name = name if values[own_name] == tunable.default else own_name
        usual = tunable.default if values.get(name) is None else values[name]
        is_unknown = usual is ...
        others = (own_name, *tunable.aliases)
        dimensions[name] = tunable.dimension if is_unknown else tunable.dimension.with_usual(Usual(usual, others))
    return dimensions


def _ruled_out(values: Mapping[str, Any]) -> tuple[str, ...]:
    """The parameters that have no effect beside these values, or that the library refuses beside them."""
    words = {name: value for name, value in values.items() if isinstance(value, str)}
    if "goss" in map(words.get, ("boosting_type", "boosting", "data_sample_strategy")):
        return ("subsample", "subsample_freq")
    return ("gamma",) if words.get("kernel") in ("linear", "precomputed") else ()


def _refuse_a_slip(wanted: str, names: Mapping[str, Any]) -> None:
    """Some libraries ignore a parameter that they do not know. One may be the start of another's name, though."""
    for alike in difflib.get_close_matches(wanted, names, 1, _SURELY_A_SLIP):
        if not alike.startswith(f"{wanted}_"):
            raise SetupError(
                f"lt.space has no {wanted}. Did you mean {alike!r}? If not, add it to the dict afterwards."
            )


def _name_for(wanted: str, names: Mapping[str, Any]) -> str:
    """A change may name a parameter by an alias, or without the prefix of its step."""
    if wanted in names:
        return wanted
    aliases = {
        name: (name.rpartition("__")[2], *(each.usual.aliases if each.usual else ())) for name, each in names.items()
    }
    meant = [name for name in names if wanted in aliases[name]]
    if len(meant) > 1:
        raise SetupError(f"lt.space: {wanted} could be any of {', '.join(meant)}. Give its whole name.")
    return meant[0] if meant else wanted


def space(what: Any, /, **changes: Any) -> dict[str, Any]:
    """A ready-made space: a dict of dimensions, under the library's own parameter names.

    `what` is a name such as "lightgbm", or an estimator, which may be a pipeline. Each of `changes` replaces or adds a
    dimension, fixes a parameter to a value, or with None leaves it out:

        lt.space("lightgbm", num_leaves=lt.integer(4, 32), n_estimators=500, reg_alpha=None)
    """
    if isinstance(what, types.ModuleType):
        what = what.__name__
    if isinstance(what, str):
        models: list[tuple[str, Family, Mapping[str, Any]]] = [("", _family_named(what), {})]
    elif isinstance(what, type):
        models = [("", family, {}) for family in filter(None, [_family_of(what)])]
    else:
        models = list(_models_in(what))
    if not models:
        kind = what.steps[-1][1] if hasattr(what, "steps") else what
        name = getattr(kind, "__name__", type(kind).__name__)
        raise SetupError(f"There is no ready-made space for {name}. Write its ranges yourself. {_KNOWN}")
    ready = {
        prefix + name: dimension
        for prefix, family, values in models
        for name, dimension in _dimensions(family, values).items()
        if name not in _ruled_out({**values, **changes}) or name in changes
    }
    changed = dict(ready)
    for wanted, change in changes.items():
        name = _name_for(wanted, ready)
        if name not in ready:
            _refuse_a_slip(wanted, ready)
        if name in ready and isinstance(change, list | tuple) and not isinstance(ready[name], Choice):
            raise SetupError(
                f"{wanted} takes one number, and a list or a pair is no range. Write lt.choice({list(change)!r:.80}), "
                "lt.integer(low, high), lt.uniform(low, high) or lt.loguniform(low, high)."
            )
        if change is None and name not in ready:
            raise SetupError(
                f"lt.space cannot leave out {wanted}, which it lacks.{did_you_mean(wanted, ready)} "
                f"It has {', '.join(ready)}."
            )
        if change is None:
            changed.pop(name, None)
        elif name in ready and ready[name].usual and hasattr(change, "with_usual"):
            changed[name] = change.with_usual(ready[name].usual)
        else:
            changed[name] = change
    return changed
