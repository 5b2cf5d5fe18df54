"""Fingerprints as format 1 has them, by which an unchanged sweep keeps its revision. No digest here may ever change."""

import contextlib
import copyreg
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import xxhash

from labtrials.core.revisions import Revision
from labtrials.integrations import tensorflow
from labtrials.integrations.keras import saving as keras
from labtrials.integrations.numpy import array_content
from labtrials.storage.legacy.modules import name_in_format_1
from labtrials.system.modules import home_of, is_library
from labtrials.transfer.digest import HOLD_NO_DATA
from labtrials.transfer.fingerprint import Hasher, users_own
from labtrials.transfer.settings import is_module_data

_PICKLED_AS_IS = frozenset({type(None), bool, int, float, str, bytes, list, tuple, dict})
_DEEPEST = 40
_CLASS_BOOKKEEPING = ("__firstlineno__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl")


class _HashingPickler(pickle.Pickler):
    """Runs through built-in containers at C speed, and asks `digest` about all else."""

    def __init__(self, digest: Any) -> None:
        self.hash = xxhash.xxh3_128()
        super().__init__(types.SimpleNamespace(write=self.hash.update), protocol=4)
        self.fast = True  # No memo, which would tell equal strings from identical ones.
        self._digest = digest

    def persistent_id(self, obj: Any) -> Any:
        return None if type(obj) in _PICKLED_AS_IS else self._digest(obj)


class Format1Hasher(Hasher):
    """It is blind to cycles, to great depth and to what pickle refuses, and lists such parts as unreadable."""

    def __init__(self, report: Callable[[str], object] | None = None) -> None:
        super().__init__(report)
        self._known: dict[int, tuple[Any, str]] = {}
        self._depth = 0

    def _hash(self, value: Any) -> str:
        pickler = _HashingPickler(self._digest)
        try:
            pickler.dump(value)
        except (RecursionError, ValueError):
            self._digester.unreadable["container that holds itself"] = None
        return pickler.hash.hexdigest()

    def _digest(self, value: Any) -> str:
        if id(value) not in self._known:
            kind, read = type(value).__qualname__, False
            self._known[id(value)] = (value, kind)
            self._progressed(len(self._known))
            self._depth += 1
            with contextlib.suppress(Exception):
                if self._depth < _DEEPEST:
                    self._known[id(value)], read = (value, self._hash((kind, self._essence(value)))), True
            self._depth -= 1
            if not read and not isinstance(value, (*HOLD_NO_DATA, types.MappingProxyType)):
                self._digester.unreadable[kind] = None
        return self._known[id(value)][1]

    def _captured(self, function: types.FunctionType) -> list[Any]:
        return [cell.cell_contents for cell in function.__closure__ or ()]

    def _essence(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(self._hash, value))
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_argcount
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            return self._definition(value)
        if isinstance(value, staticmethod | classmethod | types.MethodType):
            return value.__func__, getattr(value, "__self__", None)
        if isinstance(value, property):
            return value.fget
        if isinstance(value, io.IOBase) and not isinstance(value, io.BytesIO | io.StringIO):
            return str(getattr(value, "name", ""))
        if hasattr(type(value), "_fingerprint_"):
            return value._fingerprint_()
        if tensorflow.is_tf_function(value):
            return value.python_function
        if hasattr(value, "cache_info") or (callable(value) and hasattr(value, "__wrapped__")):
            return value.__wrapped__
        return self._data(value)

    def _definition(self, value: Any) -> Any:
        if is_library(home_of(value)) and "<locals>" not in getattr(value, "__qualname__", ""):
            return name_in_format_1(home_of(value)), value.__name__, users_own(getattr(value, "__wrapped__", None))
        if isinstance(value, types.ModuleType):
            own = {name: each for name, each in vars(value).items() if not name.startswith("__")}
            return {
                name: each
                for name, each in sorted(own.items())
                if callable(each)
                or isinstance(each, types.ModuleType)
                or (name[0] != "_" and is_module_data(name, each))
            }
        if isinstance(value, type):
            members = {name: each for name, each in vars(value).items() if name not in _CLASS_BOOKKEEPING}
            return value.__name__, value.__bases__, members
        return self._follow(value)

    def _data(self, value: Any) -> Any:
        numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
        if numpy and type(value) in (numpy.ndarray, numpy.memmap):
            return array_content(value)
        if pandas and isinstance(value, pandas.DataFrame):
            uniform = value.dtypes.nunique() == 1 and isinstance(value.dtypes.iloc[0], numpy.dtype)  # type: ignore[union-attr]
            return value.index, value.columns, value.to_numpy() if uniform else [each for _, each in value.items()]
        if pandas and isinstance(value, pandas.Series | pandas.Index) and not isinstance(value, pandas.RangeIndex):
            return str(value.dtype), value.name, value.to_numpy(), getattr(value, "index", None)
        if keras.is_saveable(value):
            weights = [numpy.asarray(each) for each in getattr(value, "weights", ())]  # type: ignore[union-attr]
            return keras.unnamed(value.get_config()), weights, keras.custom_objects(value)
        if tensorflow.is_dataset(value):
            return tensorflow.format_1_dataset_content(value)
        if hasattr(type(value), "numpy") and hasattr(value, "shape"):
            return (value.detach().cpu() if hasattr(value, "detach") else value).numpy()
        if hasattr(type(value), "_model_name"):  # A widget.
            return getattr(value, "value", None)
        reducer = copyreg.dispatch_table.get(type(value))
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return recipe
        return type(value), recipe[1:3], [list(each or ()) for each in recipe[3:5]]


def hasher_for(revision: Revision) -> type[Hasher]:
    """The kind whose digests compare with those that it has stored."""
    return Format1Hasher if revision.fingerprint_format == 1 else Hasher
