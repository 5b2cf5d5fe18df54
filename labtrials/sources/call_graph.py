"""Whether code can come to `lt.suggest`, told without running it."""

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
"""A global's name and attributes. After an empty name come a module's name and attributes."""

_MOST_VALUES = 20_000


def functions_in(value: Any, depth: int = 0) -> Iterator[types.FunctionType]:
    """The functions that using this value may run."""
    parts: Iterable[Any] = ()
    if isinstance(value, types.FunctionType):
        yield value
        parts = closure_of(value)
    elif isinstance(value, type):
        parts = [each for kind in value.__mro__ if _may_use_us(home_of(kind)) for each in vars(kind).values()]
    elif type(value) in (list, tuple, dict):
        parts = (value.values() if type(value) is dict else value) if len(value) < 200 else ()
    elif isinstance(value, functools.partial):
        parts = [value.func]
    elif isinstance(value, staticmethod | classmethod | types.MethodType):
        parts = [value.__func__, getattr(value, "__self__", None)]
    elif isinstance(value, property):
        parts = [value.fget]
    elif not isinstance(value, types.ModuleType):
        with contextlib.suppress(Exception):
            parts = [type(value)]
            parts = [type(value), vars(value).get("__wrapped__")]
    for part in parts if depth < 4 else ():
        yield from functions_in(part, depth + 1) if part is not None else ()


@functools.lru_cache(maxsize=4096)
def _may_use_us(module: Any) -> bool:
    members = getattr(sys.modules.get(module), "__dict__", {})
    ours = (sys.modules["labtrials"], suggest)
    return not is_library(module) or any(each is one for each in list(members.values()) for one in ours)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        yield from _codes(each) if isinstance(each, types.CodeType) else ()


@functools.lru_cache(maxsize=4096)
def _dotted_reads(code: types.CodeType) -> frozenset[Dotted]:
    """Its own, and those of the functions inside it. A name that it imports is replaced by what was imported."""
    imported: dict[str, Dotted] = {}
    reads: list[tuple[bool, list[str]]] = []
    module, bound, chain = "", Dotted(), list[str]()
    steps = (step for each in _codes(code) for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG")
    for before, step in itertools.pairwise(steps):
        # Since Python 3.13, one instruction can take two locals.
        kind, names = step.opname, step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if kind in ("LOAD_ATTR", "LOAD_METHOD"):
            chain += names
            continue
        chain = []
        if kind == "IMPORT_NAME":
            module = names[0] if before.argval else names[0].partition(".")[0]
            bound = ("", module)
        elif kind == "IMPORT_FROM":
            bound = ("", module, names[0])
        elif kind.startswith("STORE_") and before.opname.startswith("IMPORT_"):
            imported[names[0]] = bound
        if kind in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF") or "LOAD_FAST" in kind:
            reads.append(("LOAD_FAST" in kind, chain := [names[-1]]))
    known = (chain for local, chain in reads if not local or chain[0] in imported)
    return frozenset((*imported.get(first, (first,)), *rest) for first, *rest in known)


def _members(value: Any, names: Iterable[str]) -> Any:
    """As far as it goes through modules. No attribute hook is run."""
    for name in names:
        if not isinstance(value, types.ModuleType):
            break
        value = vars(value).get(name)
    return value


def _is_in_its_files(module: str) -> bool:
    """For a module of the user's that has not been imported. Any use of `suggest` in it counts."""
    tops = [module.partition(".")[0]]
    for top in tops:
        for text in source_files([top] if top and not is_library(top) else []).values():
            with contextlib.suppress(SyntaxError, ValueError):
                paths = [path for path in _dotted_reads(compile(text, top, "exec")) if not path[0]]
                if ("", "labtrials", "suggest") in paths:
                    return True
                tops += sorted({path[1].partition(".")[0] for path in paths}.difference(tops))
    return False


def reaches_suggest(start: Any, namespace: Mapping[str, Any] | None = None) -> bool:
    """`start` is a callable, or code with its `namespace`."""
    values, seen, unimported = [start], set[int](), set[str]()

    def follow(code: types.CodeType, variables: Mapping[str, Any]) -> None:
        for first, *rest in _dotted_reads(code):
            if first:
                values.append(_members(variables.get(first), rest))
            elif (member := _members(sys.modules.get(rest[0]), rest[1:])) is not None:
                values.append(member)
            else:
                unimported.add(rest[0])

    if namespace is not None:
        follow(start, namespace)
    for value in values:
        if id(value) not in seen and len(seen) < _MOST_VALUES:
            seen.add(id(value))
            for function in functions_in(value):
                if function is suggest:
                    return True
                if _may_use_us(function.__globals__.get("__name__")):
                    captured = dict(zip(function.__code__.co_freevars, closure_of(function), strict=False))
                    follow(function.__code__, function.__globals__ | captured)
    return any(map(_is_in_its_files, unimported))
