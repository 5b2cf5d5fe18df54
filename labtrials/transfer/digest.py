"""A digest of any object and all that it holds, the same in every process.

It uses no recursion, so neither depth nor cycles matter. Objects are taken in batches of one class, so that a million
small ones cost about what pickling them would.
"""

import collections
import contextlib
import copyreg
import functools
import io
import itertools
import pathlib
import pickle
import re
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import xxhash

from labtrials.integrations import registry
from labtrials.integrations.base import Integration
from labtrials.system.modules import home_of, is_library, package_of

Content = tuple[Any, ...]
Reader = Callable[[Any], Content | None]

MOST_LEVELS = 3_000_000
_BATCH = 20_000
_SORTING_BATCHES, _SORTING_WIDTH = 20, 30
_MANY = 100
_SLOW_READING = 0.001
_MOST_TEXTS, _LONGEST_TEXT = 10_000, 2000
_ENDS_LIKE_A_FILE = re.compile(r"\w\.[A-Za-z]\w{1,9}$")
_before_use: dict[int, str] = {}
"""By the identity of objects that their library empties when it uses them."""
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, complex, bytearray})
_CLASS_BOOKKEEPING = (
    *("__firstlineno__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"),
    "__annotations__",  # Python adds it to any class that is asked for it.
)
HOLD_NO_DATA = (
    *(type(threading.Lock()), type(threading.RLock()), threading.Thread, threading.Condition),
    *(types.MemberDescriptorType, types.GetSetDescriptorType),
)


def _constant(value: Any) -> Any:
    """By value: the compiler shares equal tuples between functions, and a pickled copy of them does not."""
    if isinstance(value, tuple | frozenset):
        items = [*map(_constant, value)]
        return [type(value).__name__, *(items if isinstance(value, tuple) else sorted(items, key=repr))]
    return value


def _file(file: Any) -> Content:
    name = getattr(file, "name", None)
    return (name if isinstance(name, str) else getattr(file, "buffer", getattr(file, "raw", None)),)


_BUILT_IN_READERS: dict[Any, Reader] = {
    HOLD_NO_DATA: lambda _: (),
    (staticmethod, classmethod, types.MethodType): lambda each: (each.__func__, getattr(each, "__self__", None)),
    property: lambda each: (each.fget, each.fset),
    functools.cached_property: lambda each: (each.func,),
    type(functools.cache(len)): lambda each: (each.__wrapped__,),
    weakref.ref: lambda each: (each(),),
    types.MappingProxyType: lambda each: (dict(each),),
    (type({}.keys()), type({}.values()), type({}.items())): tuple,
    memoryview: lambda each: (each.format, each.tobytes(), *each.shape),
    (io.BytesIO, io.StringIO): lambda each: (each.getvalue(),),
    io.IOBase: _file,
    types.CodeType: lambda each: (
        *(each.co_code, each.co_exceptiontable, each.co_argcount),
        *(repr(each.co_names), repr(each.co_varnames), *map(_constant, each.co_consts)),
    ),
}


def _columns(rows: list[Any], most: int | None) -> Iterator[list[Any]]:
    yield [*map(len, rows)]
    yield [*itertools.islice(itertools.chain.from_iterable(rows), most)]


def _dict_columns(rows: list[dict[Any, Any]], most: int | None) -> Iterator[list[Any]]:
    yield from _columns(rows, most)
    yield [*itertools.islice(itertools.chain.from_iterable(map(dict.values, rows)), most)]


def _stateless(library: Integration, value: Any) -> Content | None:
    return () if library.is_generator(value) else None


def _is_simple(value: Any) -> bool:
    return type(value) in _ATOMS or (type(value) is tuple and _ATOMS.issuperset(map(type, value)))


class Digester:
    """`read_code` gives the content of a function or a module. `on_progress` gets how many objects have been read."""

    def __init__(self, read_code: Reader, on_progress: Callable[[int], None]) -> None:
        self._read_code, self._on_progress = read_code, on_progress
        self.unreadable: dict[str, None] = {}
        """The classes that it could not look into."""
        self._count = 0
        self._class_digests: dict[type, str] = {}
        self._readers: dict[type, list[Reader]] = {}
        self._slow: dict[int, tuple[Any, Content]] = {}
        self._sort_keys: dict[int, tuple[Any, str]] = {}
        self.ignores_generators = False
        self._is_library = functools.cache(is_library)
        self._libraries_of: Callable[[type], list[Integration]] = functools.cache(registry.of_class)
        self.texts: dict[str, None] = {}
        """Short strings that it has met, and paths. They may name files."""

    def digest(self, root: Any, sorting: bool = False) -> str:
        """With `sorting`, only as much as it takes to put the members of a set in order."""
        digest = xxhash.xxh3_128()
        pickler = pickle.Pickler(types.SimpleNamespace(write=digest.update), protocol=4)
        pickler.fast = True  # No memo, which would tell equal strings from identical ones.
        places: dict[int, int] = {}
        met: list[list[Any]] = []  # Kept, so that no id is used twice.
        counter, stack = itertools.count(), [([root], 0)]
        for _ in range(_SORTING_BATCHES) if sorting else itertools.count():
            if not stack:
                break
            batch, level = stack.pop(0 if sorting else -1)
            if len(batch) > _BATCH:
                stack += [(batch[start : start + _BATCH], level) for start in range(0, len(batch), _BATCH)]
                continue
            if len(self.texts) < _MOST_TEXTS:
                self._note_texts(batch)
            if _ATOMS.issuperset(map(type, batch)):
                pickler.dump(batch)
                continue
            if level > MOST_LEVELS:
                self.unreadable[f"data more than {MOST_LEVELS:,} levels deep"] = None
                continue
            self._count += len(batch)
            self._on_progress(self._count)
            order, groups = _grouped(batch)
            pickler.dump([order, [*map(self._class_digest, groups)]])
            for kind, group in groups.items():
                if kind not in _ATOMS and not issubclass(kind, type):
                    known, first = len(places), next(counter) * _BATCH
                    found = [*map(places.setdefault, map(id, group), itertools.count(first))]
                    if len(places) - known < len(group):  # Those that were met before count by where that was.
                        pickler.dump(found)
                        group = [each for at, each in enumerate(group) if found[at] == first + at]
                    met.append(group)
                pickler.dump(len(group))
                stack += [(column, level + 1) for column in self._opened(kind, group, sorting) if column]
        return digest.hexdigest()

    def _note_texts(self, batch: list[Any]) -> None:
        """Of bulk data, only what looks like a path, and only if its first strings do."""
        is_bulk = len(batch) > _MANY * 10
        if (
            is_bulk
            and not any(type(each) is str and _ENDS_LIKE_A_FILE.search(each) for each in batch[:_MANY])
            and not isinstance(batch[0], pathlib.PurePath)
        ):
            return
        found = (
            str(each) for each in batch[:_MOST_TEXTS] if type(each) is str or issubclass(type(each), pathlib.PurePath)
        )
        self.texts |= dict.fromkeys(text for text in found if len(text) < _LONGEST_TEXT)

    def _opened(self, kind: type, group: list[Any], sorting: bool) -> Iterable[list[Any]]:
        """What the objects hold, as batches."""
        most = _SORTING_WIDTH if sorting else None
        if kind in _ATOMS or not group:
            return [group]
        if issubclass(kind, type):
            return [[*map(self._class_digest, group)]]
        if kind in (list, tuple):
            return _columns(group, most)
        if kind is dict:
            return _dict_columns(group, most)
        if issubclass(kind, set | frozenset):
            members = [[len(each)] if sorting else self._sorted(each) for each in group]
            return [*_columns(members, most), [getattr(each, "__dict__", None) for each in group]]
        if not self._readers_of(kind) and _is_plain_instance(group[0]):
            return _dict_columns([each.__dict__ for each in group], most)
        readers = self._readers_of(kind)
        if len(group) > _MANY:
            return _columns([self._content(each, readers) for each in group], most)
        return _columns([self._remembered(each, readers) for each in group], most)

    def _sorted(self, members: set[Any] | frozenset[Any]) -> list[Any]:
        """Their order in the set differs from process to process."""
        return sorted(members, key=self._sort_key)

    def _sort_key(self, value: Any) -> str:
        if _is_simple(value):
            return repr(value)
        if (fields := getattr(value, "__dict__", None)) and all(map(_is_simple, fields.values())):
            return f"{type(value).__name__}{fields}"
        if id(value) not in self._sort_keys:
            self._sort_keys[id(value)] = (value, self.digest(value, sorting=True))
        return self._sort_keys[id(value)][1]

    def _class_digest(self, kind: type) -> str:
        if kind not in self._class_digests:
            home = "labtrials" if package_of(kind) == "labtrials" else home_of(kind)
            self._class_digests[kind] = f"{home}.{kind.__name__}"
            if not self._is_library(home) or "<locals>" in kind.__qualname__:
                own = {name: each for name, each in vars(kind).items() if name not in _CLASS_BOOKKEEPING}
                names = sorted(name for name in own if not isinstance(own[name], types.MemberDescriptorType))
                members = [part for name in names for part in (name, own[name])]
                self._class_digests[kind] += self.digest([type(kind), *kind.__bases__, *members])
        return self._class_digests[kind]

    def _readers_of(self, kind: type) -> list[Reader]:
        if kind not in self._readers:
            self._readers[kind] = [
                *([self._read_code] if issubclass(kind, types.FunctionType | types.ModuleType) else []),
                *([lambda each: (each._fingerprint_(),)] if hasattr(kind, "_fingerprint_") else []),
                *(functools.partial(_stateless, e) for e in registry.of_class(kind) if self.ignores_generators),
                *(each.content for each in registry.of_class(kind)),
                *(read for kinds, read in _BUILT_IN_READERS.items() if issubclass(kind, kinds)),
            ]
        return self._readers[kind]

    def _remembered(self, value: Any, readers: list[Reader]) -> Content:
        """Many options can share one large array."""
        if id(value) in self._slow:
            return self._slow[id(value)][1]
        began = time.monotonic()
        content = self._content(value, readers)
        if time.monotonic() - began > _SLOW_READING and content and all(map(_is_simple, content)):
            self._slow[id(value)] = (value, content)
        return content

    def _content(self, value: Any, readers: list[Reader]) -> Content:
        try:
            libraries = self._libraries_of(type(value))
            for library in libraries:
                value = library.at_rest(value)
            for read in readers:
                if (content := read(value)) is not None:
                    return *content, *(
                        self._before_use(value, each) for each in libraries if each.is_used_up(value) is not None
                    )
            return self._as_pickle_sees_it(value)
        except MemoryError:
            raise
        except Exception:  # Any object can get here, and raise anything.
            self.unreadable[type(value).__name__] = None
            with contextlib.suppress(TypeError):
                return (dict(vars(value)),)
            return ()

    def _before_use(self, value: Any, library: Integration) -> str:
        """The digest that it had when it could last be read whole."""
        if not library.is_used_up(value):
            if id(value) not in _before_use:
                weakref.finalize(value, _before_use.pop, id(value), None)
            _before_use[id(value)] = self.digest(vars(value))
        if id(value) not in _before_use:
            self.unreadable[f"a {type(value).__name__} that has been used"] = None
        return _before_use.get(id(value), "")

    def _as_pickle_sees_it(self, value: Any) -> Content:
        kind = type(value)
        reducer = copyreg.dispatch_table.get(kind)
        recipe = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return (recipe,)
        items = [part for each in recipe[3:5] for part in (None, *(each or ()))]
        # A fork sees what the user's own __getstate__ or __reduce__ leaves out.
        own = not self._is_library(home_of(kind)) and any(map(_is_overridden(kind), _PICKLING_METHODS))
        return len(recipe[1]), *recipe[1], *recipe[2:3], *items, object.__getstate__(value) if own else None


_PICKLING_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__")


def _is_overridden(kind: type) -> Callable[[str], bool]:
    return lambda method: getattr(kind, method, None) is not getattr(object, method, None)


def _is_plain_instance(value: Any) -> bool:
    """Whether its `__dict__` is all that there is to it."""
    kind = type(value)
    if kind in copyreg.dispatch_table or any(map(_is_overridden(kind), _PICKLING_METHODS)):
        return False
    if not hasattr(value, "__dict__") or any(vars(base).get("__slots__") for base in kind.__mro__):
        return False
    try:
        return bool(value.__reduce_ex__(4)[3:] == (None, None))
    except TypeError:  # It has a part that is written in C.
        return False


def _grouped(batch: list[Any]) -> tuple[list[int], dict[type, list[Any]]]:
    """By class, with the number of each object's group."""
    kinds = [*map(type, batch)]
    numbers = dict(zip(dict.fromkeys(kinds), itertools.count()))
    if len(numbers) == 1:
        return [], {kinds[0]: batch}
    groups = collections.defaultdict(list)
    for kind, each in zip(kinds, batch, strict=True):
        groups[kind].append(each)
    return [*map(numbers.__getitem__, kinds)], groups
