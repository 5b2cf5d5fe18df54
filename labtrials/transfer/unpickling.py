"""Loading a pickle into a notebook, whichever release wrote it.

A pickle has copies of the notebook's classes and functions. An instance of a copy fails `isinstance`, and plain pickle
refuses it. So the notebook's own are used, but only those whose code, and all that it reads, is as it was in the trial.
"""

import functools
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from labtrials.system.shell import main_namespace
from labtrials.transfer.fingerprint import Fingerprint, Hasher

# cloudpickle rebuilds each definition in two steps.
_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum", "_make_function")
_FILLERS = ("_class_setstate", "_function_setstate")


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], originals: Mapping[int, Any]) -> None:
        super().__init__(file)
        self._originals = originals
        self.definitions: list[Any] = []
        """In the order of the file, by which `originals` names those to replace."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name in (*_MAKERS, *_FILLERS):
            return functools.partial(self._make if name in _MAKERS else self._fill, found)
        return found

    def _make(self, make: Callable[..., Any], *arguments: Any) -> Any:
        if "skeleton" in make.__name__:  # Untracked, or the second reading would get the first one's class.
            arguments = (*arguments[:-2], None, arguments[-1])
        position = len(self.definitions)
        self.definitions.append(self._originals[position] if position in self._originals else make(*arguments))
        return self.definitions[-1]

    def _fill(self, fill: Callable[..., Any], definition: Any, state: Any) -> None:
        if not any(definition is each for each in self._originals.values()):
            fill(definition, state)


def _fingerprint(definition: Any) -> Fingerprint:
    hasher = Hasher(ignore_generators=True)  # The trial had them reseeded.
    hasher.add("", definition)
    return hasher.parts


def _originals(copies: list[Any]) -> dict[int, Any]:
    named = {at: main_namespace().get(each.__name__) for at, each in enumerate(copies) if each.__module__ == "__main__"}
    return {at: each for at, each in named.items() if callable(each) and _fingerprint(each) == _fingerprint(copies[at])}


def load(path: Path) -> Any:
    with path.open("rb") as file:
        value = (first := _Unpickler(file, {})).load()
        if not (originals := _originals(first.definitions)):
            return value
        del value
        first.memo.clear()
        file.seek(0)
        return _Unpickler(file, originals).load()
