"""NumPy."""

import contextlib
import functools
import gc
import inspect
import mmap
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from labtrials.integrations.base import FitReporter, Integration, is_instance

_SMALL = 4096
_CHUNK_BYTES = 1 << 24
_LARGEST_FILE_READ = 1 << 30
_FLAGS = ("_sharedmask", "_fill_value")
"""A masked array sets these when it is only read."""


def memmap_root(array: Any) -> Any:
    """The `numpy.memmap` that an array is a view of, if its file is the truth about it."""
    while array is not None and not isinstance(getattr(array, "base", None), mmap.mmap):
        array = getattr(array, "base", None)
    return array if getattr(array, "filename", None) and array.mode != "c" else None


def _remapped(path: str, mode: Any, start: int, length: int, layout: tuple[Any, ...]) -> Any:
    import numpy

    shape, dtype, offset, strides = layout
    return numpy.ndarray(shape, dtype, numpy.memmap(path, "u1", mode, start, length), offset, strides)


@functools.lru_cache(maxsize=64)
def _plain_dtype(dtype: Any) -> str:
    """Its name, if an array's bytes are all that there is to it."""
    return "" if dtype.hasobject or dtype.names else str(dtype)


def array_content(array: Any) -> tuple[Any, ...]:
    """Stored fingerprints were made of this, so it must not change."""
    if array.dtype.hasobject:
        return array.shape, array.tolist()
    if (root := memmap_root(array)) is not None and root.nbytes > _LARGEST_FILE_READ:
        stat = os.stat(root.filename)  # It may be larger than memory.
        return stat.st_size, stat.st_mtime, array.shape, array.strides, array.ctypes.data - root.ctypes.data
    turned = array.ndim > 1 and abs(array.strides[0]) < abs(array.strides[-1])
    rows = (array.T if turned else array).reshape(array.shape[::-1] if turned else array.shape or (1,))
    digest, step = xxhash.xxh3_128(), max(1, _CHUNK_BYTES * len(rows) // max(1, rows.nbytes))
    for start in range(0, len(rows) if rows.nbytes else 0, step):
        digest.update(rows[start : start + step].ravel().view("u1"))
    return array.shape, str(array.dtype), turned, digest.digest()


class NumPy(Integration):
    name = "numpy"
    distributions = ("numpy",)
    preload = True
    thread_variables = ("NUMEXPR_NUM_THREADS",)

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        """`loadtxt` and `savetxt` use the `open` that there was when NumPy was imported."""
        if reporter.files and (source := sys.modules.get("numpy.lib._datasource")):
            openers = source._file_openers._file_openers
            undo.callback(openers.__setitem__, None, inspect.unwrap(openers[None]))
            openers[None] = open

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        printing = {k: v for k, v in module.get_printoptions().items() if isinstance(v, int | str)}
        return module.geterr(), printing

    def write_settings(self, module: Any, settings: Any) -> None:
        module.seterr(**settings[0])
        module.set_printoptions(**settings[1])

    def is_array(self, value: Any) -> bool:
        return hasattr(value, "shape")

    def export(self, value: Any, stem: Path) -> str | None:
        numpy = sys.modules["numpy"]
        if type(value) is not numpy.ndarray or value.dtype.hasobject:
            return None
        numpy.save(f"{stem}.npy", value)
        return f"numpy.load({stem.name + '.npy'!r})"

    def reduce(self, value: Any, same_machine: bool) -> Any:
        """Only contiguous arrays go out of band by themselves, where workers can share them."""
        numpy = sys.modules["numpy"]
        if type(value) not in (numpy.ndarray, numpy.memmap):
            return NotImplemented
        if same_machine and (root := memmap_root(value)) is not None:
            layout = (value.shape, value.dtype, value.ctypes.data - root.ctypes.data, value.strides)
            mode = "r" if root.mode == "r" else "r+"
            return _remapped, (str(root.filename), mode, root.offset, root.nbytes, layout)
        if type(value) is numpy.memmap or not (value.flags.c_contiguous or value.flags.f_contiguous):
            return numpy.ascontiguousarray(value).__reduce_ex__(5)
        return NotImplemented

    def content(self, value: Any) -> tuple[Any, ...] | None:
        numpy = sys.modules["numpy"]
        if type(value) is numpy.ndarray and value.nbytes < _SMALL and (dtype := _plain_dtype(value.dtype)):
            return dtype, value.tobytes(), *value.shape
        if isinstance(value, numpy.lib.npyio.NpzFile):
            return tuple((each.filename, each.CRC) for each in value.zip.infolist())
        if isinstance(value, numpy.ufunc):  # That of frompyfunc holds its function out of sight.
            return value.__name__, *filter(callable, gc.get_referents(value))
        if not isinstance(value, numpy.ndarray):
            return None
        if type(value) not in (numpy.ndarray, numpy.memmap):  # Its attributes hold the mask, or a unit.
            return numpy.asarray(value), {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in _FLAGS}
        if value.dtype.names and not value.dtype.hasobject:  # The padding between fields holds anything.
            return value.dtype.names, *(value[name] for name in value.dtype.names)
        return array_content(value)


class NumPyRandom(Integration):
    name = "numpy.random"

    def draw_seed(self, module: Any) -> int:
        return int(module.randint(2**31))

    def seed(self, module: Any, seed: int) -> None:
        module.seed(seed)

    def random_state(self, module: Any) -> Any:
        return module.get_state()

    def set_random_state(self, module: Any, state: Any) -> None:
        module.set_state(state)

    def is_generator(self, value: Any) -> bool:
        ours = any(is_instance(value, self.name, kind) for kind in ("Generator", "RandomState", "SeedSequence"))
        return ours and value is not sys.modules[self.name].mtrand._rand

    def reseed(self, generator: Any, seed: int) -> None:
        if hasattr(generator, "generate_state"):
            generator.__init__([*generator.generate_state(4), generator.n_children_spawned, seed])
            return
        entropy = [*generator.bytes(16), seed]
        if hasattr(generator, "bit_generator"):
            # Anew, so that the generators which it spawns are other ones too.
            generator.bit_generator.__init__(entropy)
        else:
            generator.set_state(type(generator._bit_generator)(entropy).state)

    def content(self, value: Any) -> tuple[Any, ...] | None:
        """Each trial seeds the global one, so its state is nothing that a trial reads."""
        return () if is_instance(value, self.name, "RandomState") and not self.is_generator(value) else None
