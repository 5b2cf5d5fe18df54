"""Whether a spawned worker may serve another run, which spares that run the import of a large library.

It may only if the run has left nothing that the next could feel. Any doubt retires it, since that costs only time.
"""

import atexit
import contextlib
import gc
import os
import re
import sys
import tempfile
import traceback
import types
import warnings
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from labtrials.core.jobs import Job, JobConfig
from labtrials.core.requirements import MEASURED
from labtrials.core.units import MB
from labtrials.integrations import registry
from labtrials.system import heap, meter
from labtrials.system.files import remove_folder
from labtrials.system.modules import is_library_file, package_of
from labtrials.system.shell import main_namespace
from labtrials.transfer.settings import Environment, read_settings

_MOST_RUNS = 50
_MOST_KEPT_OF_THE_FIRST, _MOST_KEPT_OF_THE_OTHERS = 300 * MB, 150 * MB
"""The first run also starts the libraries' runtimes, which a new process would have to do too."""
_SETTER = re.compile(
    r"(set|enable|disable|register|install|patch)(_\w+|[A-Z]\w+)?|\w+Config|addHandler|signal|umask|nice"
)
_HARMLESS = re.compile(
    r"set|set_(random_seed|seed|params|weights|index|title|[xy]label|postfix|description)|register_(buffer|parameter)"
    r"|(?!basic|dict|file)\w+Config"
)
"""Code that calls a setter may change a library in a way that cannot be read back. These only change their object."""
_CHANGED_BY_IMPORTS = ("warnings", "logging")


def may_be_reused(config: JobConfig) -> bool:
    """A score or a limit that is measured on the process needs a new one."""
    has_slow_imports = any(map(registry.is_heavy, config.preload))
    return config.spawn and has_slow_imports and not config.profile and set(MEASURED).isdisjoint(config.metrics)


def _memory() -> int:
    reading = meter.read(os.getpid())
    return reading.anonymous if reading else 0


def _users_code() -> list[types.CodeType]:
    """That of each function which is alive and comes from the notebook, or from the user's modules."""
    functions = (each for each in gc.get_objects() if type(each) is types.FunctionType)
    return [function.__code__ for function in functions if _is_the_users(function.__globals__)]


def _is_the_users(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__") == "__main__" or _is_a_users_module(namespace)


def _is_a_users_module(namespace: dict[str, Any]) -> bool:
    file = namespace.get("__file__")
    if namespace.get("__name__") == "__main__" or not isinstance(file, str):
        return False
    # Libraries write the code that they generate to the temporary folder.
    is_generated = os.path.dirname(file) == tempfile.gettempdir()
    return os.path.isabs(file) and not is_library_file(file) and not is_generated


def _names_in(codes: Iterable[types.CodeType]) -> Iterator[str]:
    for code in codes:
        yield from code.co_names
        yield from _names_in(each for each in code.co_consts if isinstance(each, types.CodeType))


def _modules() -> dict[str, dict[str, Any]]:
    return {name: vars(module) for name, module in list(sys.modules.items()) if type(module) is types.ModuleType}


def _has_changed(namespace: dict[str, Any], before: dict[str, Any]) -> bool:
    """What libraries do by themselves does not count: private caches, submodules, and objects made on first use."""
    for name, value in list(namespace.items()):
        earlier = before.get(name, before)
        is_made_on_first_use = earlier is None and package_of(type(value)) != "builtins"
        if earlier is not value and not (name[0] == "_" or isinstance(value, types.ModuleType) or is_made_on_first_use):
            return True
    return False


def _settings() -> dict[str, Any]:
    return {name: each for name, each in read_settings(same_machine=True).items() if name not in _CHANGED_BY_IMPORTS}


class Reuse:
    """It is made once the libraries are imported, and before any of the user's code or data has come."""

    def __init__(self) -> None:
        self.kept = 0
        """The memory that the runs after the first have left, which is not to be charged to the next."""
        self._runs, self._has_exit_handlers = 0, False
        self._variables, self._environment = dict(main_namespace()), Environment.here()
        self._settings: dict[str, Any] = {}
        self._libraries: dict[str, dict[str, Any]] = {}
        self._warning_filters = list(warnings.filters)
        # Else weakref would register its handler in some run, and that would end all finalisers for the next.
        weakref.finalize(self, int)
        self._register, atexit.register = atexit.register, self._note_exit_handler
        gc.freeze()  # Then looking for what a run has left takes a moment, and not a second.
        self._memory = _memory()

    def _note_exit_handler(self, handler: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A framework's own handlers only tidy up, as the worker's end will. Any other must run when the run ends."""
        callers = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe(1))]
        is_from_an_import = "importlib._bootstrap" in callers
        if any(map(registry.has_runtime, callers if is_from_an_import else callers[:1])):
            return handler
        self._has_exit_handlers |= not callers[0].startswith("labtrials.")
        return self._register(handler, *args, **kwargs)

    def before_the_code(self) -> None:
        """Once the job is loaded, with the notebook's settings."""
        self._runs += 1
        self._settings, self._directory = _settings(), os.getcwd()
        self._libraries = {name: dict(each) for name, each in _modules().items() if not _is_the_users(each)}

    def is_as_new(self, jobs: list[Job]) -> bool:
        """Clears up after a run. The job is taken out of the list, so that nothing is left to hold it."""
        try:
            return self._has_changed_nothing(jobs.pop()) and self._clear_up()
        except Exception:  # A run can leave a library in any state.
            return False

    def _has_changed_nothing(self, job: Job) -> bool:
        codes = [*_users_code(), *(each for each in vars(job).values() if isinstance(each, types.CodeType))]
        if any(_SETTER.fullmatch(name) and not _HARMLESS.fullmatch(name) for name in _names_in(codes)):
            return False
        settings, modules = _settings(), _modules()
        own = [name for name in self._libraries if name in modules and not name.startswith("labtrials.")]
        return (
            self._runs < _MOST_RUNS
            and not self._has_exit_handlers
            and os.getcwd() == self._directory
            and all(settings.get(name) == before for name, before in self._settings.items())
            and not any(_has_changed(modules[name], self._libraries[name]) for name in own)
        )

    def _clear_up(self) -> bool:
        """Drops all that is the user's. Returns whether it has gone, and not lived on in some library."""
        files = {name: each["__file__"] for name, each in _modules().items() if _is_a_users_module(each)}
        if not all(file.endswith(".py") for file in files.values()):
            return False  # An extension cannot be imported anew.
        packages = {name.partition(".")[0] for name in files}
        for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
            del sys.modules[name]
        self._libraries, self._settings = {}, {}
        main_namespace().clear()
        main_namespace().update(self._variables)
        sys.path[:], sys.argv[:] = self._environment.path, self._environment.argv
        warnings.resetwarnings()
        warnings.filters[:] = self._warning_filters  # type: ignore[index]
        for library, module in registry.imported():
            library.reset(module)
        gc.collect()
        remove_folder(tempfile.gettempdir())
        os.makedirs(tempfile.gettempdir(), exist_ok=True)
        return not _users_code() and not os.listdir(tempfile.gettempdir()) and self._has_kept_little()

    def _has_kept_little(self) -> bool:
        heap.release_free_pages()
        with contextlib.suppress(OSError):  # On Linux, this makes the next run's peak its own.
            Path("/proc/self/clear_refs").write_text("5")
        growth = _memory() - self._memory
        if self._runs == 1:
            self._memory += growth
            return growth < _MOST_KEPT_OF_THE_FIRST
        self.kept = max(growth, 0)
        return growth < _MOST_KEPT_OF_THE_OTHERS
