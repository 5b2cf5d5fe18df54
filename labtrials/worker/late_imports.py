"""The modules that libraries have imported in the course of a trial, and that the next trials could inherit."""

import importlib
import itertools
import os
import sys
import traceback
from typing import Any

from labtrials.integrations import registry
from labtrials.system.modules import is_library_file

_GO_BETWEENS = (os.__file__, importlib.__file__)
_IMPORTING = "<frozen importlib._bootstrap>"
_FOR_SCRIPTS = ("PYTHONPATH", "PYTHONUNBUFFERED")
"""A run sets them for the scripts that it starts. No import reads them."""


def _callers() -> list[str]:
    """The files of those that led to one of the hooks below, the nearest first."""
    return [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2))]


def _is_the_users(callers: list[str]) -> bool:
    files = (file for file in callers if not file.startswith("<frozen") and file not in _GO_BETWEENS)
    return not is_library_file(next(files, ""))


class LateImports:
    """It is made before the trial's code runs, in a process that ends with the trial.

    A library reads the environment as it is imported. So nothing is imported ahead for code that sets a variable, nor
    for code that imports a whole library itself, which another trial may do only after setting one.
    """

    def __init__(self) -> None:
        self._count, self._put = len(sys.modules), os.putenv
        self.is_up_to_the_user = False
        os.putenv = self._note_variable
        sys.meta_path.insert(0, self)

    def _note_variable(self, name: Any, value: Any, /) -> None:
        callers, variable = _callers(), os.fsdecode(name)
        is_for_a_library = variable.startswith(registry.IMPORT_TIME_VARIABLES) and variable not in _FOR_SCRIPTS
        self.is_up_to_the_user |= _is_the_users(callers) or (is_for_a_library and _IMPORTING not in callers)
        self._put(name, value)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if "." not in name and registry.worth_preloading(name):
            self.is_up_to_the_user |= _is_the_users(_callers())

    def safe_to_import_ahead(self) -> tuple[str, ...]:
        """It is empty unless a fork of this process would be safe even now."""
        if len(sys.modules) <= self._count or self.is_up_to_the_user:
            return ()
        # Going through all names would copy the inherited pages that they lie on.
        latest = list(itertools.islice(reversed(sys.modules), len(sys.modules) - self._count))
        new = tuple(filter(registry.worth_preloading, reversed(latest)))
        return () if not new or registry.started_runtime() else new
