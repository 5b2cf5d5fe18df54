"""Digests of a trial's code and data that are the same in a new kernel, and ignore comments and layout."""

import ast
import builtins
import collections
import contextlib
import copyreg
import io
import os
import pickle
import sys
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

from labtrials.core.dimensions import Choice
from labtrials.core.labels import label_of
from labtrials.core.plain import is_plain
from labtrials.core.space import Declared, Parameter
from labtrials.sources.expressions import Expression
from labtrials.system.modules import global_reads, home_of, imported_by, is_library, source_files
from labtrials.transfer import keras_objects
from labtrials.transfer.pickling import main_namespace, memmap_root
from labtrials.transfer.settings import is_module_data

Fingerprint = dict[str, str]
"""A digest for each part, under a name that a message can use."""

_UNDEFINED = "undefined"
_PICKLED_AS_IS = frozenset({type(None), bool, int, float, str, bytes, list, tuple, dict})
_DEEPEST = 40
_CHUNK_BYTES = 1 << 24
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


class Hasher:
    def __init__(self, ignored: Iterable[str] = ()) -> None:
        self.parts: Fingerprint = {}
        self._ignored = set(ignored)
        self._queue: collections.deque[tuple[str, Any]] = collections.deque()
        self._known: dict[int, tuple[Any, str]] = {}
        self._depth = 0

    def add(self, part: str, value: Any) -> None:
        """Adds a part, and one for each global that its functions read."""
        self._queue.append((part, value))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            while self._queue:
                part, value = self._queue.popleft()
                if part not in self.parts:
                    self.parts[part] = self._hash(value)

    def add_variables(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            self.add(repr(name), value)

    def add_undefined(self, names: Iterable[str], prefix: str = "") -> None:
        for name in names:
            if not hasattr(builtins, name) and prefix + name not in self._ignored:
                self.parts.setdefault(repr(prefix + name), _UNDEFINED)

    def add_imports(self, names: Iterable[str]) -> None:
        """The user's own modules, as they are on disk and, for those that a fork would inherit, in memory."""
        tops = list(dict.fromkeys(name.partition(".")[0] for name in names))
        for top in tops:
            if top == "__main__" or is_library(top) or f"the module {top}" in self.parts:
                continue
            codes = {name: _parsed(text) for name, text in sorted(source_files([top]).items())}
            self.parts[f"the module {top}"] = self._hash({name: ast.dump(each) for name, each in codes.items()})
            tops += sorted({name.partition(".")[0] for each in codes.values() for name in imports_in(each)})
            if top in sys.modules:
                self._queue.append((repr(top), sys.modules[top]))

    def add_options(self, parameters: Mapping[str, Parameter]) -> None:
        """The options that are matched by label: what is behind the label must not change unnoticed."""
        for name, parameter in parameters.items():
            if isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
                for option in (each for each in parameter.dimension.options if not each.plain):
                    part = f"the constant {name}" if parameter.constant else f"the option {option.label} of {name}"
                    self.add(part, option.value)
            elif isinstance(parameter, Expression):
                self.add(f"the expression for {name}", parameter.formula())
                for literal in (each for each in parameter.literals() if not is_plain(each)):
                    self.add(f"the option {label_of(literal)} of {name}", literal)

    def _hash(self, value: Any) -> str:
        pickler = _HashingPickler(self._digest)
        with contextlib.suppress(RecursionError, ValueError):  # A container that holds itself.
            pickler.dump(value)
        return pickler.hash.hexdigest()

    def _digest(self, value: Any) -> str:
        if id(value) not in self._known:
            kind = type(value).__qualname__
            self._known[id(value)] = (value, kind)
            self._depth += 1
            # What cannot be looked into, such as a lock or a connection, counts by its type alone.
            with contextlib.suppress(Exception):
                if self._depth < _DEEPEST:
                    self._known[id(value)] = (value, self._hash((kind, self._essence(value))))
            self._depth -= 1
        return self._known[id(value)][1]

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
        if keras_objects.is_tf_function(value):
            return value.python_function
        if hasattr(value, "cache_info") or (callable(value) and hasattr(value, "__wrapped__")):
            return value.__wrapped__
        return self._data(value)

    def _definition(self, value: Any) -> Any:
        if is_library(home_of(value)) and "<locals>" not in getattr(value, "__qualname__", ""):
            return home_of(value), value.__name__, _users_own(getattr(value, "__wrapped__", None))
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
        code = value.__code__
        if not is_library(value.__globals__.get("__name__")):
            prefix = "" if value.__globals__ is main_namespace() else f"{value.__globals__.get('__name__')}."
            for name in sorted(global_reads(code) & value.__globals__.keys()):
                if prefix + name not in self._ignored:
                    self._queue.append((repr(prefix + name), value.__globals__[name]))
            self.add_undefined(global_reads(code) - value.__globals__.keys(), prefix)
            self.add_imports(imported_by(code))
        if value.__doc__ is not None and code.co_consts[:1] == (value.__doc__,):
            code = code.replace(co_consts=(None, *code.co_consts[1:]))
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return code, value.__defaults__, value.__kwdefaults__, captured

    def _data(self, value: Any) -> Any:
        numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
        if numpy and type(value) in (numpy.ndarray, numpy.memmap):
            return _array(value)
        if pandas and isinstance(value, pandas.DataFrame):
            uniform = value.dtypes.nunique() == 1 and isinstance(value.dtypes.iloc[0], numpy.dtype)  # type: ignore[union-attr]
            return value.index, value.columns, value.to_numpy() if uniform else [each for _, each in value.items()]
        if pandas and isinstance(value, pandas.Series | pandas.Index) and not isinstance(value, pandas.RangeIndex):
            return str(value.dtype), value.name, value.to_numpy(), getattr(value, "index", None)
        if keras_objects.is_saveable(value):
            weights = [numpy.asarray(each) for each in getattr(value, "weights", ())]  # type: ignore[union-attr]
            return _unnamed(value.get_config()), weights, keras_objects.custom_objects(value)
        if keras_objects.is_dataset(value):
            return _dataset(value)
        if hasattr(type(value), "numpy") and hasattr(value, "shape"):
            return (value.detach().cpu() if hasattr(value, "detach") else value).numpy()
        if hasattr(type(value), "_model_name"):  # A widget.
            return getattr(value, "value", None)
        reducer = copyreg.dispatch_table.get(type(value))
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return recipe
        return type(value), recipe[1:3], [list(each or ()) for each in recipe[3:5]]


def _parsed(source: bytes) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Constant(source)


def imports_in(module: ast.AST) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _users_own(function: Any) -> Any:
    return function if function is not None and not is_library(home_of(function)) else None


def _array(array: Any) -> Any:
    if array.dtype.hasobject:
        return array.shape, array.tolist()
    if (root := memmap_root(array)) is not None and root.nbytes > 64 * _CHUNK_BYTES:
        stat = os.stat(root.filename)  # It may be larger than memory.
        return stat.st_size, stat.st_mtime, array.shape, array.strides, array.ctypes.data - root.ctypes.data
    turned = array.ndim > 1 and abs(array.strides[0]) < abs(array.strides[-1])
    rows = (array.T if turned else array).reshape(array.shape[::-1] if turned else array.shape or (1,))
    digest, step = xxhash.xxh3_128(), max(1, _CHUNK_BYTES * len(rows) // max(1, rows.nbytes))
    for start in range(0, len(rows) if rows.nbytes else 0, step):
        digest.update(rows[start : start + step].ravel().view("u1"))
    return array.shape, str(array.dtype), turned, digest.digest()


def _dataset(dataset: Any) -> Any:
    """Its steps and their constants, less the handles and the shuffle seeds, which are new each time it is made."""
    nodes = keras_objects.graph_nodes(keras_objects.dataset_graph(dataset))
    seeds = {name for node in nodes if node.op.startswith("ShuffleDataset") for name in node.input[2:]}
    tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const" and node.name not in seeds)
    constants = (each.SerializeToString() for each in tensors if not each.resource_handle_val)
    return sorted(node.op for node in nodes), sorted(map(xxhash.xxh3_128_digest, constants))


def _unnamed(config: Any) -> Any:
    """Keras numbers its layers' names as it makes them, so they differ from one run of a cell to the next."""
    if isinstance(config, dict):
        skipped = ("name", "keras_history", "shared_object_id", "input_layers", "output_layers")
        return {key: _unnamed(each) for key, each in config.items() if key not in skipped}
    return [_unnamed(each) for each in config] if isinstance(config, list | tuple) else config


def changes(before: Fingerprint, now: Fingerprint) -> list[str]:
    """A part that only one side has is an option that came or went, or follows from a change that is listed."""
    return [part for part in now if part in before and before[part] != now[part]]


def vanished(before: Fingerprint, now: Fingerprint) -> list[str]:
    """The variables that were there and are not now, as after a restart."""
    return [part for part in changes(before, now) if now[part] == _UNDEFINED]
