"""The notebook's objects that a worker cannot take as they are: generators, open files, and what threads serve."""

import functools
import gc
import heapq
import io
import itertools
import math
import pathlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from labtrials.core.jobs import Job
from labtrials.integrations import registry
from labtrials.integrations.base import Integration
from labtrials.system.modules import (
    closure_of,
    global_reads,
    home_of,
    imported_by,
    is_library,
    is_library_file,
    package_of,
)
from labtrials.system.shell import main_namespace
from labtrials.system.threads import refuse_endless_waits, served_objects

MOST_OBJECTS, MOST_ITEMS = 20_000, 1000
_LONGEST_TEXT = 2000
_SKIPPED = frozenset({type(None), bool, int, float, str, bytes, types.FrameType, types.CodeType})
_COMPRESSORS = ("gzip", "bz2", "lzma", "zipfile")


@dataclass
class Reachable:
    generators: list[tuple[Integration, Any]] = field(default_factory=list)
    files: list[Any] = field(default_factory=list)
    """Those that are open for writing."""

    served: list[tuple[Integration, Any]] = field(default_factory=list)
    unserved: list[str] = field(default_factory=list)
    """The variables that count on a thread which no integration can stand in for."""
    texts: dict[str, None] = field(default_factory=dict)
    """The strings in its code and in the variables that it reads, which may name files."""

    @property
    def to_flush(self) -> list[Any]:
        return [*self.files, *(value for _, value in self.served)]

    def thread_warnings(self) -> list[str]:
        return [
            f"{name} is served by a thread of the notebook, which a trial does not have, so what a trial gives it is "
            "lost. Create it inside the trial."
            for name in self.unserved
        ]

    def replace_threads(self, own_log: Callable[[str], str]) -> None:
        for library, value in self.served:
            library.serve_here(value, own_log)
        if self.unserved:
            refuse_endless_waits(" ".join(self.thread_warnings()))

    def reseed(self, seed: int) -> None:
        for library, generator in self.generators:
            library.reseed(generator, seed)

    def compressed_files(self) -> list[str]:
        """Their compressor's state is in memory, so two processes cannot take turns to write to one."""
        compressed = (each for each in self.files if package_of(type(each)) in _COMPRESSORS)
        return [str(getattr(each, "name", type(each).__name__)) for each in compressed]


def flush(values: Iterable[Any]) -> list[str]:
    """The files among them. Returns a line for each one that failed."""
    failures = []
    for file in (each for each in values if _is_open_for_writing(each) or _server_of(each)):
        try:
            file.flush()
        except Exception as error:
            failures.append(f"What was written to {getattr(file, 'name', file)!r} may be lost: {error}")
    return failures


def _server_of(value: Any) -> Integration | None:
    return next((each for each in registry.overriding("is_served") if each.is_served(value)), None)


def _is_open_for_writing(value: Any) -> bool:
    with suppress(Exception):  # It is closed, or not a real file.
        return issubclass(type(value), io.IOBase) and not value.closed and value.writable()
    return False


def find_reachable(job: Job) -> Reachable:
    found, libraries_of = Reachable(), functools.cache(registry.of_class)
    served = served_objects(package for library in registry.ALL for package in library.mended_threads)
    for value in itertools.islice(_nearest_first([*job.inputs().values(), job]), MOST_OBJECTS):
        kind: Any = type(value)
        if len(found.texts) < MOST_ITEMS and (kind is types.FunctionType or value is job):
            found.texts |= dict.fromkeys(_texts_of(value, job))
        if _is_open_for_writing(value):
            found.files.append(value)
        found.served += [(each, value) for each in libraries_of(kind) if each.is_served(value)]
        if id(value) in served:
            found.unserved += [name for name in [_name_of(value, job)] if name not in found.unserved]
        found.generators += [(each, value) for each in libraries_of(kind) if each.is_generator(value)]
    return found


def _texts_of(value: Any, job: Job) -> Iterator[str]:
    if value is job:
        values = [*vars(job).values(), *job.inputs().values()]
    elif is_library_file(value.__code__.co_filename):
        return
    else:
        read = map(value.__globals__.get, sorted(global_reads(value.__code__)))
        values = [value.__code__, *read, *closure_of(value), *(value.__defaults__ or ())]
    for each in itertools.islice(values, MOST_OBJECTS):
        if isinstance(each, str | pathlib.PurePath):
            yield str(each)[:_LONGEST_TEXT]
        elif isinstance(each, types.CodeType):
            values += [
                part for constant in each.co_consts for part in (constant if type(constant) is tuple else [constant])
            ]


def leads_to(start: Any, target: Any) -> bool:
    return any(each is target for each in itertools.islice(_nearest_first([start]), MOST_OBJECTS))


def _name_of(target: Any, job: Job) -> str:
    """Of the notebook's variable from which it is nearest."""
    variables = {name: each for name, each in main_namespace().items() if name[0] != "_"} | dict(job.inputs())
    reached = {id(each) for each in itertools.islice(_nearest_first([*job.inputs().values(), job]), MOST_OBJECTS)}

    def distance(name: str) -> float:
        walk = enumerate(itertools.islice(_nearest_first([variables[name]]), MOST_ITEMS))
        return next((steps for steps, each in walk if each is target), math.inf)

    distances = {name: distance(name) for name, each in variables.items() if id(each) in reached}
    name = min(distances, key=distances.__getitem__, default="")
    return repr(name) if distances.get(name, math.inf) < math.inf else "An object that the trial reads"


def _nearest_first(roots: list[Any]) -> Iterator[Any]:
    """A step is as long as the logarithm of how many others there are beside it, so that bulk data comes last."""
    seen: dict[int, Any] = {}
    installed, order = functools.cache(is_library), itertools.count()
    heap = [(0.0, next(order), roots)]
    while heap:
        distance, _, values = heapq.heappop(heap)
        for value in values:
            if type(value) not in _SKIPPED and id(value) not in seen:
                yield seen.setdefault(id(value), value)
                parts = list(itertools.islice(_parts(value, installed), MOST_ITEMS))
                if not _SKIPPED.issuperset(map(type, parts)):
                    step = 0 if type(value) is types.FunctionType else math.log2(len(parts))
                    heapq.heappush(heap, (distance + step + 0.1, next(order), parts))


def _parts(value: Any, installed: Callable[[str | None], bool]) -> Iterable[Any]:
    kind = type(value)
    if kind in (list, tuple, dict):
        return value.values() if kind is dict else value  # type: ignore[no-any-return]
    if kind is types.FunctionType:
        own = [*closure_of(value), value.__defaults__, value.__kwdefaults__, vars(value)]
        if installed(value.__globals__.get("__name__")):
            return own
        read = map(value.__globals__.get, sorted(global_reads(value.__code__)))
        return [*own, *read, *map(sys.modules.get, imported_by(value.__code__))]
    if issubclass(kind, type | types.ModuleType):
        if installed(home_of(value)):
            return ()
        own = [each for name, each in vars(value).items() if name != "__builtins__"]
        return [*own, *getattr(value, "__bases__", ())]
    return () if _server_of(value) else gc.get_referents(value)
