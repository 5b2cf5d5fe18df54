"""The state of the kernel that a fork would inherit, carried to a fresh interpreter."""

import contextlib
import functools
import os
import pickle
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from labtrials.core.plain import is_plain
from labtrials.integrations import registry
from labtrials.system.import_hooks import when_imported
from labtrials.system.modules import is_users_module, package_of
from labtrials.transfer.pickling import can_pickle


@dataclass(frozen=True)
class Environment:
    cwd: str
    path: list[str]
    argv: list[str]
    environ: dict[str, str]

    @classmethod
    def here(cls) -> "Environment":
        return cls(os.getcwd(), list(sys.path), list(sys.argv), dict(os.environ))

    def enter(self) -> None:
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv
        sys.path_importer_cache.clear()
        os.environ.clear()
        os.environ.update(self.environ)


def read_settings(same_machine: bool) -> dict[str, Any]:
    settings = {}
    for each, module in registry.imported():
        with (
            contextlib.suppress(AttributeError, KeyError, pickle.PicklingError, Warning),
            warnings.catch_warnings(record=True),
        ):
            settings[each.name] = each.read_settings(module, functools.partial(can_pickle, same_machine=same_machine))
    return settings


def apply_settings(settings: dict[str, Any]) -> None:
    # From the bottom up: importing a library can change the settings of those beneath it.
    for each in reversed(registry.ALL):
        if settings.get(each.name) is not None:
            when_imported(each.name, functools.partial(each.write_settings, settings=settings[each.name]))


def is_module_data(name: str, value: Any) -> bool:
    array = any(each.is_array(value) for each in registry.of_package(package_of(type(value))))
    return not name.startswith("__") and (array or is_plain(value))


def read_module_data(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The data in the user's own modules, which the notebook may have changed since it imported them."""
    return {
        name: {key: value for key, value in vars(sys.modules[name]).items() if is_module_data(key, value)}
        for name in names
        if is_users_module(name)
    }


def apply_module_data(data: dict[str, dict[str, Any]]) -> None:
    for name, values in data.items():
        when_imported(name, functools.partial(_update, values))


def _update(values: dict[str, Any], module: Any) -> None:
    vars(module).update(values)
