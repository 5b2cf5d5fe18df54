"""Digests of a trial's code and data that are the same in a new kernel, and ignore comments and layout."""

import ast
import builtins
import collections
import contextlib
import sys
import time
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import xxhash

from labtrials.system.modules import (
    closure_of,
    global_reads,
    home_of,
    imported_by,
    imports_in,
    is_as_in_its_file,
    is_library,
    is_users_module,
    named_in_strings,
    package_of,
    source_files,
)
from labtrials.system.shell import main_namespace
from labtrials.transfer.digest import Content, Digester

Fingerprint = dict[str, str]
"""A digest for each part, under a name that a message can use."""

_UNDEFINED = "undefined"
NOT_WHAT_RUNS = "edited since it was imported"
_SHADOWED_BY_IPYTHON = ("open", "exit", "quit", "get_ipython")
_FIRST_REPORT, _REPORT_INTERVAL = 2.0, 5.0


class Hasher:
    """`report` gets a line now and then, if this takes long."""

    def __init__(self, report: Callable[[str], object] | None = None, ignore_generators: bool = False) -> None:
        self.parts: Fingerprint = {}
        self.ignored: set[str] = set()
        """Globals that the trial sets before it reads them."""
        self.unreadable: dict[str, list[str]] = {}
        """The parts that hold something which cannot be compared, and what that is."""
        self.forks = True
        """Whether trials inherit the user's modules. Else they import them from their files."""
        self._in_the_code: list[str] = []
        self._queue: collections.deque[tuple[str, Any]] = collections.deque()
        self._digester = Digester(self._read_code, self._progressed)
        self._digester.ignores_generators = ignore_generators
        self._report, self._report_at, self._part = report, time.monotonic() + _FIRST_REPORT, ""

    @property
    def texts(self) -> list[str]:
        """The strings in the code, and then those in the data. They may name files."""
        return [*self._in_the_code, *self._digester.texts]

    def add_texts(self, code: types.CodeType) -> None:
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self.add_texts(constant)
            self._in_the_code += [
                each for each in (constant if type(constant) is tuple else [constant]) if type(each) is str
            ]

    def add(self, part: str, value: Any) -> None:
        """Adds a part, and one for each global that its functions read."""
        self._queue.append((part, value))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            while self._queue:
                self._part, value = self._queue.popleft()
                if self._part not in self.parts:
                    self.parts[self._part] = self._hash(value)
                    if found := self._digester.unreadable:
                        self.unreadable[self._part], self._digester.unreadable = list(found), {}

    def add_variables(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            self.add(repr(name), value)

    def add_undefined(self, names: Iterable[str], prefix: str = "") -> None:
        for name in names:
            if prefix + name not in self.ignored and name not in _SHADOWED_BY_IPYTHON:
                self.parts.setdefault(repr(prefix + name), "built in" if hasattr(builtins, name) else _UNDEFINED)

    def add_imports(self, names: Iterable[str]) -> None:
        """The user's own modules, as they are on disk and, for those that a fork would inherit, in memory."""
        tops = list(dict.fromkeys(name.partition(".")[0] for name in names))
        for top in tops:
            if top == "__main__" or is_library(top) or f"the module {top}" in self.parts:
                continue
            codes = {name: _parsed(text) for name, text in sorted(source_files([top]).items())}
            noted = dict(self._digester.texts)  # The names of its own files are no clue to its data.
            self.parts[f"the module {top}"] = self._hash({name: ast.dump(each) for name, each in codes.items()})
            self._digester.texts = noted
            constants = (
                node.value for each in codes.values() for node in ast.walk(each) if isinstance(node, ast.Constant)
            )
            self._in_the_code += [each for each in constants if type(each) is str]
            tops += sorted({name.partition(".")[0] for each in codes.values() for name in imports_in(each)})
            if top in sys.modules:
                self._queue.append((repr(top), sys.modules[top]))

    def _hash(self, value: Any) -> str:
        return self._digester.digest(value)

    def _progressed(self, count: int) -> None:
        if self._report and time.monotonic() > self._report_at:
            self._report(f"Reading {self._part}, to tell later whether it has changed: {count:,} objects so far.")
            self._report_at = time.monotonic() + _REPORT_INTERVAL

    def _read_code(self, value: Any) -> Content:
        home = "labtrials" if package_of(value) == "labtrials" else home_of(value)
        # functools.wraps gives a function another's module and name.
        made_by_library = is_library(getattr(value, "__globals__", {}).get("__name__", home))
        if is_library(home) and made_by_library and "<locals>" not in getattr(value, "__qualname__", ""):
            return home, value.__name__, users_own(vars(value).get("__wrapped__"))
        self._add_file_of(getattr(value, "__globals__", {}).get("__name__", home))
        if isinstance(value, types.ModuleType):
            # Its private data counts as far as its functions read it.
            own = {name: each for name, each in vars(value).items() if name[0] != "_" or callable(each)}
            return (dict(sorted(own.items())),)
        return *self._follow(value), dict(vars(value))

    def _add_file_of(self, name: str | None) -> None:
        """A module that has been edited and not reloaded is one thing in a fork, and another in a new Python."""
        path = getattr(sys.modules.get(name or ""), "__file__", None) or ""
        if (
            not path.endswith(".py")
            or not is_users_module(name)
            or (part := f"the file of the module {name}") in self.parts
        ):
            return
        with contextlib.suppress(OSError):
            tree = _parsed(Path(path).read_bytes())
            is_unused = self.forks and not is_as_in_its_file(sys.modules[name or ""], tree)
            self.parts[part] = NOT_WHAT_RUNS if is_unused else xxhash.xxh3_128_hexdigest(ast.dump(tree).encode())

    def _follow(self, function: types.FunctionType) -> Content:
        """Queues the globals and the modules that it reads, and returns the rest of it."""
        code, namespace = function.__code__, function.__globals__
        if not is_library(home := namespace.get("__name__")):
            prefix = "" if namespace is main_namespace() or home == "__main__" else f"{home}."
            for name in sorted((global_reads(code) | named_in_strings(code)) & namespace.keys()):
                if prefix + name not in self.ignored:
                    self._queue.append((repr(prefix + name), namespace[name]))
            self.add_undefined(global_reads(code) - namespace.keys(), prefix)
            self.add_imports(imported_by(code))
            self.add_texts(code)
        if function.__doc__ is not None and code.co_consts[:1] == (function.__doc__,):
            code = code.replace(co_consts=(None, *code.co_consts[1:]))
        return code, function.__defaults__, function.__kwdefaults__, self._captured(function)

    def _captured(self, function: types.FunctionType) -> list[Any]:
        return closure_of(function)


def _parsed(source: bytes) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Constant(source)


def users_own(function: Any) -> Any:
    return function if function is not None and not is_library(home_of(function)) else None


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A part that only one side has is an option that came or went, or follows from a change that is listed."""
    return [part for part in now if part in before and now[part] not in (before[part], NOT_WHAT_RUNS)]


def vanished(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The variables that were there and are not now, as after a restart."""
    return [part for part in changes(before, now) if now[part] == _UNDEFINED]
