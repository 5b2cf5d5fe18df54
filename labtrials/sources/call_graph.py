"""Finds out whether code can come to call `lt.suggest`, without running it."""

import contextlib
import dis
import functools
import itertools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from labtrials.system.modules import closure_of, home_of, is_library, source_files
from labtrials.worker.suggestions import suggest

Dotted = tuple[str, ...]
"""Holds a global's name and its attributes. For an import it holds "", the module's name and the attributes."""

_MOST_VALUES = 20_000
_MOST_ITEMS = 200
_DEEPEST = 4


def _parts_of(value: Any) -> Iterable[Any]:
    """Returns the values inside this one that may be, or hold, functions."""
    if isinstance(value, types.FunctionType):
        return closure_of(value)
    if isinstance(value, type):
        return [member for base in value.__mro__ if _may_use_us(home_of(base)) for member in vars(base).values()]
    if type(value) in (list, tuple, dict):
        items: Iterable[Any] = value.values() if type(value) is dict else value
        return items if len(value) < _MOST_ITEMS else ()
    if isinstance(value, functools.partial):
        return [value.func]
    if isinstance(value, staticmethod | classmethod | types.MethodType):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, types.ModuleType):
        return ()
    try:
        return [type(value), vars(value).get("__wrapped__")]
    except Exception:  # It has no `__dict__`, or one that runs code of its own.
        return [type(value)]


def functions_in(value: Any, depth: int = 0) -> Iterator[types.FunctionType]:
    """Yields the functions that using this value may run."""
    if isinstance(value, types.FunctionType):
        yield value
    if depth < _DEEPEST:
        for part in _parts_of(value):
            if part is not None:
                yield from functions_in(part, depth + 1)


@functools.lru_cache(maxsize=4096)
def _may_use_us(module: Any) -> bool:
    """Returns whether the module of this name is the user's, or a library that has imported labtrials."""
    if not is_library(module):
        return True
    package = sys.modules["labtrials"]
    members = list(getattr(sys.modules.get(module), "__dict__", {}).values())
    return any(member is package or member is suggest for member in members)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yields the instructions of the code, and then those of the functions inside it."""
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


@functools.lru_cache(maxsize=4096)
def _dotted_reads(code: types.CodeType) -> frozenset[Dotted]:
    """Returns the dotted names that the code reads. A name that it imports is replaced by what was imported."""
    imported: dict[str, Dotted] = {}
    reads: list[tuple[bool, list[str]]] = []
    chain: list[str] = []  # The latest read, which grows while attribute loads follow it.
    module = ""
    last_import: Dotted = ()
    for before, step in itertools.pairwise(_instructions(code)):
        kind = step.opname
        # Since Python 3.13, one instruction can take two locals.
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if kind in ("LOAD_ATTR", "LOAD_METHOD"):
            chain += names
            continue
        chain = []
        if kind == "IMPORT_NAME":
            is_from_import = bool(before.argval)  # A plain `import a.b` binds only `a`.
            module = names[0] if is_from_import else names[0].partition(".")[0]
            last_import = ("", module)
        elif kind == "IMPORT_FROM":
            last_import = ("", module, names[0])
        elif kind.startswith("STORE_") and before.opname.startswith("IMPORT_"):
            imported[names[0]] = last_import
        is_local = "LOAD_FAST" in kind
        if is_local or kind in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            chain = [names[-1]]
            reads.append((is_local, chain))
    known = (read for is_local, read in reads if not is_local or read[0] in imported)
    return frozenset((*imported.get(first, (first,)), *rest) for first, *rest in known)


def _members(value: Any, names: Iterable[str]) -> Any:
    """Follows attribute names for as long as they lead through modules, without running any attribute hook."""
    for name in names:
        if not isinstance(value, types.ModuleType):
            break
        value = vars(value).get(name)
    return value


def _is_in_its_files(module: str) -> bool:
    """Returns whether the files of a user's module that is not imported yet, or of its imports, use `suggest`."""
    packages = [module.partition(".")[0]]
    for package in packages:
        if not package or is_library(package):
            continue
        for text in source_files([package]).values():
            with contextlib.suppress(SyntaxError, ValueError):
                imports = [read for read in _dotted_reads(compile(text, package, "exec")) if not read[0]]
                if ("", "labtrials", "suggest") in imports:
                    return True
                packages += sorted({read[1].partition(".")[0] for read in imports}.difference(packages))
    return False


def reaches_suggest(start: Any, namespace: Mapping[str, Any] | None = None) -> bool:
    """Returns whether `start` may call `lt.suggest`. It is a callable, or code with its `namespace`."""
    queue = [start]
    seen: set[int] = set()
    unimported: set[str] = set()

    def follow(code: types.CodeType, variables: Mapping[str, Any]) -> None:
        for first, *rest in _dotted_reads(code):
            if first:
                queue.append(_members(variables.get(first), rest))
                continue
            module, *attributes = rest
            member = _members(sys.modules.get(module), attributes)
            if member is None:
                unimported.add(module)
            else:
                queue.append(member)

    if namespace is not None:
        follow(start, namespace)
    for value in queue:
        if id(value) in seen or len(seen) >= _MOST_VALUES:
            continue
        seen.add(id(value))
        if isinstance(value, functools.partial):
            queue += [*value.args, *value.keywords.values()]
        for function in functions_in(value):
            if function is suggest:
                return True
            if _may_use_us(function.__globals__.get("__name__")):
                captured = dict(zip(function.__code__.co_freevars, closure_of(function), strict=False))
                follow(function.__code__, function.__globals__ | captured)
                # A default was read when the function was defined, so its code does not name it.
                queue += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return any(map(_is_in_its_files, unimported))
