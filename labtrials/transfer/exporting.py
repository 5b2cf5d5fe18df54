"""A trial's artifacts as files that load without labtrials or the notebook."""

import contextlib
import importlib.metadata
import operator
import platform
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from labtrials.integrations import registry
from labtrials.system.modules import is_library, package_of
from labtrials.transfer.pickling import Pickler

_OURS = __name__.partition(".")[0]
_FOR_TRIALS = ("log", "save", "current")


def _as_outside_a_trial() -> Any:
    """A model's own code may call these, and outside a trial they do nothing."""
    return types.SimpleNamespace(**dict.fromkeys(_FOR_TRIALS, lambda *args, **kwargs: None))


class _StandalonePickler(Pickler):
    """The user's own modules go along, as the notebook's classes do. So do the helpers of ours that a model needs."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.carried: dict[str, types.ModuleType] = {}
        self._seen = {"__main__"}

    def _carry(self, name: str) -> None:
        top = name.partition(".")[0]
        if top in self._seen or top not in sys.modules:
            return
        self._seen.add(top)
        if top == _OURS or not is_library(top):
            self.carried[top] = sys.modules[top]
            cloudpickle.register_pickle_by_value(sys.modules[top])

    def reducer_override(self, obj: Any) -> Any:
        if obj is sys.modules[_OURS]:
            return _as_outside_a_trial, ()
        if isinstance(obj, types.FunctionType) and obj.__name__ in _FOR_TRIALS and package_of(obj) == _OURS:
            return operator.attrgetter(obj.__name__), (sys.modules[_OURS],)
        if isinstance(obj, types.ModuleType):
            self._carry(obj.__name__)
            if obj.__name__.partition(".")[0] in self.carried:
                return self.dispatch_table[types.ModuleType](obj)
        elif isinstance(obj, type | types.FunctionType):
            self._carry(obj.__module__ or "")
        return super().reducer_override(obj)


@contextlib.contextmanager
def _pickler_for(path: Path) -> Iterator[_StandalonePickler]:
    already = cloudpickle.list_registry_pickle_by_value()
    with path.open("wb") as file:
        pickler = _StandalonePickler(file)
        try:
            yield pickler
        finally:
            for name in pickler.carried.keys() - already:
                cloudpickle.unregister_pickle_by_value(pickler.carried[name])


def write(stem: Path, value: Any) -> tuple[str, set[str]]:
    """Returns the code that loads it, and the packages which that needs."""
    for library in registry.of_class(type(value)):
        if code := library.export(value, stem):
            return code, {library.name.partition(".")[0]}
    path = stem.with_name(f"{stem.name}.pkl")
    with _pickler_for(path) as pickler:
        pickler.dump(value)
    # Whatever goes along by value is rebuilt by cloudpickle.
    packages = {name.partition(".")[0] for name in pickler.modules} - pickler.carried.keys()
    return f"pickle.load(open({path.name!r}, 'rb'))", packages | {"cloudpickle"}


def requirements(packages: Iterable[str]) -> str:
    """As a requirements.txt, with the versions that are installed here."""
    packages = set(packages)
    libraries = [library for package in packages for library in registry.of_package(package)]
    packages.update(*(library.runs_on() for library in libraries))
    owners = importlib.metadata.packages_distributions() if packages else {}
    names = {name for package in packages - {_OURS} for name in owners.get(package, ())}
    lines = sorted(f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in names)
    return "".join(f"{line}\n" for line in [f"# Python {platform.python_version()}", *lines])
