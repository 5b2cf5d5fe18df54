"""cloudpickle, taught about notebooks and about the objects that people have in them."""

import functools
import importlib
import io
import linecache
import marshal
import os
import sys
import types
from collections.abc import Callable, Iterable
from typing import IO, Any

import cloudpickle

from labtrials.integrations import registry
from labtrials.integrations.base import Integration
from labtrials.system.modules import home_of
from labtrials.system.shell import main_namespace

_LRU_CACHE = type(functools.lru_cache(len))


class _MainNamespace:
    def __reduce__(self) -> tuple[Any, ...]:
        return main_namespace, ()


def _standard_stream(name: str) -> Any:
    return getattr(sys, name)


def _main_attribute(name: str) -> Any:
    return main_namespace()[name]


def _cached(function: Callable[..., Any], settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)


def _reopened(path: str, position: int) -> IO[bytes]:
    file = open(path, "rb")  # noqa: SIM115
    file.seek(position)
    return file


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules and the cell sources that it comes across."""

    def __init__(self, file: Any, buffer_callback: Callable[[Any], Any] | None = None) -> None:
        super().__init__(file, protocol=5, buffer_callback=buffer_callback)
        self.modules: dict[str, None] = {}
        self.sources: dict[str, Any] = {}
        self._left_out: frozenset[str] = frozenset()
        self._by_name: frozenset[str] = frozenset()
        self._integrations: dict[type, list[Integration]] = {}
        self.same_machine = False

    def share_main(self, left_out: Iterable[str]) -> None:
        """The notebook's functions get the loader's `__main__` as their globals, as they have here."""
        self.globals_ref[id(main_namespace())] = _MainNamespace()
        self._left_out = frozenset(left_out)

    def refer_to_main(self, names: Iterable[str]) -> None:
        """The loader has these classes itself, and `except` and `isinstance` need the very same ones."""
        self._by_name = frozenset(names)

    def reducer_override(self, obj: Any) -> Any:
        if home := home_of(obj):
            self.modules[home] = None
        if isinstance(obj, types.FunctionType):
            return self._reduce_function(obj)
        if isinstance(obj, types.CodeType):  # cloudpickle would drop its file name, and so its source lines.
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, type):
            name = obj.__name__
            if name in self._by_name and main_namespace().get(name) is obj:
                return _main_attribute, (name,)
            return super().reducer_override(obj)
        if isinstance(obj, types.ModuleType) and obj.__name__ in sys.modules and obj.__name__ != "__main__":
            return importlib.import_module, (obj.__name__,)
        if obj is sys.stdout or obj is sys.stderr:
            return _standard_stream, ("stdout" if obj is sys.stdout else "stderr",)
        if type(obj) is _LRU_CACHE and obj.__module__ == "__main__":
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if type(obj) is io.BufferedReader and isinstance(obj.name, str) and not obj.closed:
            return _reopened, (obj.name, obj.tell())
        if type(obj) not in self._integrations:
            self._integrations[type(obj)] = registry.of_class(type(obj))
        recipes = (each.reduce(obj, self.same_machine) for each in self._integrations[type(obj)])
        return next((recipe for recipe in recipes if recipe is not NotImplemented), NotImplemented)

    def _reduce_function(self, function: types.FunctionType) -> Any:
        recipe = super().reducer_override(function)
        if recipe is NotImplemented:
            return recipe
        filename = function.__code__.co_filename
        if len(source := linecache.cache.get(filename, ())) == 4:
            self.sources[filename] = (0, None, *source[2:])  # With a date, linecache would look for the file.
        if function.__globals__ is main_namespace():
            for name in self._left_out:
                recipe[2][1]["__globals__"].pop(name, None)
        return recipe


def can_pickle(value: Any, same_machine: bool = False) -> bool:
    try:
        with open(os.devnull, "wb") as nowhere:
            pickler = Pickler(nowhere)
            pickler.same_machine = same_machine
            pickler.dump(value)
    except Exception:  # __reduce__ can raise anything.
        return False
    return True
