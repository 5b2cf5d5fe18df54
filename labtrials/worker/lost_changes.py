"""Noticing what an objective for another tuner changes outside itself, which is lost with its worker."""

import contextlib
import dis
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

from labtrials.system.modules import closure_of, global_reads, home_of, is_library, is_library_file

_MOST_FUNCTIONS, _MOST_ITEMS = 200, 200
_ABSENT = object()

_Reader = Callable[[], Any]


def _state(value: Any, depth: int = 2) -> list[Any]:
    """The objects that it holds, as far as can be seen at a glance."""
    if isinstance(value, dict | list | set):
        items = value.values() if isinstance(value, dict) else value
        size, parts = len(value), [*itertools.islice(items, _MOST_ITEMS)]
    elif not isinstance(value, type | types.ModuleType | types.FunctionType) and not is_library(home_of(value)):
        size, parts = 0, [*getattr(value, "__dict__", {}).values()]
    else:
        return [value]
    return [value, size, *(part for each in parts for part in (_state(each, depth - 1) if depth > 1 else [each]))]


def _differs(before: list[Any], after: list[Any]) -> bool:
    def same(one: Any, other: Any) -> bool:
        return one is other or (type(one) is type(other) and type(one) in (int, float, str) and one == other)

    return len(before) != len(after) or not all(map(same, before, after))


def _variables(objective: Any) -> Iterator[tuple[str, _Reader]]:
    """Those that it, and the user's functions that it calls, read or set outside themselves."""
    functions, seen = [getattr(objective, "func", objective)], set[int]()
    for value in functions:
        if id(value) in seen or len(seen) > _MOST_FUNCTIONS:
            continue
        seen.add(id(value))
        if not isinstance(value, types.FunctionType):  # It is a method, or an object that can be called.
            owner = getattr(value, "__self__", value)
            functions.append(getattr(value, "__func__", None) or getattr(type(value), "__call__", None))  # noqa: B004
            if not is_library(home_of(owner)):
                for name in list(getattr(owner, "__dict__", ())):
                    yield f"self.{name}", lambda owner=owner, name=name: vars(owner).get(name)  # type: ignore[misc]
            continue
        if is_library_file(value.__code__.co_filename):
            continue
        namespace, steps = value.__globals__, dis.get_instructions(value.__code__)
        for name in sorted(global_reads(value.__code__).union(e.argval for e in steps if e.opname == "STORE_GLOBAL")):
            yield name, lambda namespace=namespace, name=name: namespace.get(name, _ABSENT)  # type: ignore[misc]
            functions += [each for each in [namespace.get(name)] if isinstance(each, types.FunctionType)]
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is empty.
                cell.cell_contents  # noqa: B018
                yield name, lambda cell=cell: cell.cell_contents  # type: ignore[misc]
        functions += [each for each in closure_of(value) if isinstance(each, types.FunctionType)]


@contextlib.contextmanager
def noticed(objective: Any, advice: str, warn: Callable[[str], None]) -> Iterator[None]:
    before = [(name, read, _state(read())) for name, read in _variables(objective)]
    yield
    changed = dict.fromkeys(name for name, read, state in before if _differs(state, _state(read())))
    if changed:
        warn(
            f"The objective changes {', '.join(map(repr, changed))}. Each trial runs in a process of its own, so the "
            f"notebook and later trials do not see that. {advice}"
        )
