"""pandas."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import Integration


def _values(column: Any) -> tuple[Any, ...]:
    """Of a Series or an Index. A plain `to_numpy` would round large nullable integers, and drop the categories."""
    pandas, dtype = sys.modules["pandas"], column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return column.array.codes, dtype.categories, dtype.ordered
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return str(dtype), column.values
    return str(dtype), column.to_numpy(object if pandas.api.types.is_extension_array_dtype(dtype) else None)


def _metadata(frame: Any) -> dict[str, Any]:
    return {"attrs": dict(frame.attrs)} | {name: getattr(frame, name, None) for name in frame._metadata}


class Pandas(Integration):
    name = "pandas"
    distributions = ("pandas",)
    preload = True

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        config = sys.modules["pandas._config.config"]
        values = {
            name: functools.reduce(operator.getitem, name.split("."), config._global_config)
            for name in config._registered_options
        }
        changed = {name: each for name, each in values.items() if each != config._registered_options[name].defval}
        return {name: each for name, each in changed.items() if can_send(each)}

    def write_settings(self, module: Any, settings: Any) -> None:
        for name, value in settings.items():
            module.set_option(name, value)

    def is_array(self, value: Any) -> bool:
        return hasattr(value, "shape")

    def content(self, value: Any) -> tuple[Any, ...] | None:
        pandas = sys.modules["pandas"]
        if isinstance(value, pandas.DataFrame):
            columns = (part for _, each in value.items() for part in _values(each))
            return value.index, value.columns, _metadata(value), *columns
        if isinstance(value, pandas.Series):
            return value.name, value.index, _metadata(value), *_values(value)
        if isinstance(value, pandas.MultiIndex):
            return tuple(map(value.get_level_values, range(value.nlevels)))
        if isinstance(value, pandas.Index) and not isinstance(value, pandas.RangeIndex):
            return value.name, *_values(value)
        return None
