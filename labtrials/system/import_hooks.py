"""Acting on a library when it is imported, without being the one to import it."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Hook = Callable[[Any], object]


class _Finder:
    def __init__(self) -> None:
        self.hooks: dict[str, list[Hook]] = {}
        self._depth = 0
        self._imported: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.hooks:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        # A loader that is a class serves many modules, and must not be changed.
        if spec and hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, type):
            self._wrap(spec.loader, name)
        return spec

    def _wrap(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            self._depth += 1
            try:
                execute(module)
                self._imported.append(name)
            finally:
                self._depth -= 1
            # Keras and TensorFlow import each other, so hooks wait for the outermost import to end.
            while not self._depth and self._imported:
                done = self._imported.pop(0)
                for hook in self.hooks.pop(done, ()):
                    hook(sys.modules[done])

        loader.exec_module = exec_module


_finder = _Finder()


def when_imported(name: str, hook: Hook) -> None:
    if name in sys.modules:
        hook(sys.modules[name])
        return
    _finder.hooks.setdefault(name, []).append(hook)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def forget_hooks() -> None:
    _finder.hooks.clear()
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)


def preload(names: Iterable[str]) -> None:
    for name in names:
        if name not in sys.modules:
            # If it fails, the trial that needs it fails with a proper traceback.
            with contextlib.suppress(Exception):
                importlib.import_module(name)
