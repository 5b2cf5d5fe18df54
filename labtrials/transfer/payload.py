"""A job and its inputs as one file: the buffers of its arrays, then its pickles, then an index.

Each worker maps the file privately, so all of them share one copy of every array, and a write stays in the
worker that made it. Nothing is unpickled outside a worker: that alone can start TensorFlow.
"""

import contextlib
import io
import linecache
import mmap
import pickle
import struct
import types
import warnings
from typing import IO, Any

from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job
from labtrials.system.modules import (
    files_in_memory,
    global_reads,
    import_as_they_were,
    install_files,
    is_library,
    source_files,
    with_users_imports,
)
from labtrials.system.shell import main_namespace
from labtrials.transfer import settings
from labtrials.transfer.pickling import Pickler, can_pickle

_ALIGNMENT = 64
_INDEX_START = struct.Struct("<Q")


def pack(job: Job, file: IO[bytes], why: str, same_machine: bool = True) -> list[str]:
    """Writes the payload, and returns the libraries that it needs. `why` says why it has to be pickled."""
    spans: list[tuple[int, int]] = []

    def write_buffer(buffer: pickle.PickleBuffer) -> None:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        spans.append((file.tell(), file.tell() + buffer.raw().nbytes))
        file.write(buffer.raw())

    stream = io.BytesIO()
    pickler = Pickler(stream, write_buffer)
    pickler.share_main(job.own_names())
    pickler.same_machine = same_machine
    kernels_settings = settings.read_settings(same_machine)  # Before the filter below, which would be among them.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = {name: each for name, each in job.inputs().items() if name not in job.optional or can_pickle(each)}
        pickler.dump(kernels_settings)
        pickler.modules.clear()
        for name, value in (*inputs.items(), (None, job)):
            try:
                pickler.dump(value)
            except OSError:
                raise
            except Exception as error:  # __reduce__ can raise anything.
                raise SetupError(_cannot_cross(name, value, error, why)) from None
        modules = with_users_imports([*pickler.modules, *job.imports()])
        pickler.dump(settings.read_module_data(modules))
    start = file.tell()
    own = [name for name in modules if not is_library(name)]
    files = (files_in_memory(own), {}) if same_machine else ({}, source_files(own))
    pickle.dump((spans, list(inputs), pickler.sources, files, stream.getvalue()), file)
    file.write(_INDEX_START.pack(start))
    file.flush()
    return [name for name in modules if is_library(name)]


def unpack(path: str) -> Job:
    with open(path, "rb") as file:
        view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    (start,) = _INDEX_START.unpack(view[-_INDEX_START.size :])
    spans, names, sources, files, pickles = pickle.loads(view[start:])
    import_as_they_were(files[0])
    install_files(files[1])
    linecache.cache.update(sources)
    unpickler = pickle.Unpickler(io.BytesIO(pickles), buffers=[view[start:end] for start, end in spans])
    settings.apply_settings(unpickler.load())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in names:
            try:
                main_namespace()[name] = unpickler.load()
            except Exception as error:
                raise SetupError(
                    f"The variable {name!r} could not be rebuilt in the worker ({type(error).__name__}: "
                    f"{error!s:.600}). Create it inside the trial instead."
                ) from None
        job: Job = unpickler.load()
    settings.apply_module_data(unpickler.load())
    return job


def _parts(value: Any) -> dict[str, Any]:
    """The named things that pickling `value` takes along."""
    if isinstance(value, Job):
        return {getattr(each, "__name__", name): each for name, each in vars(value).items()}
    if isinstance(value, type):
        methods = [each for each in vars(value).values() if isinstance(each, types.FunctionType)]
        return {name: part for method in methods for name, part in _parts(method).items()}
    if not isinstance(value, types.FunctionType):
        return {}
    parts = {name: value.__globals__[name] for name in global_reads(value.__code__) & value.__globals__.keys()}
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            parts[name] = cell.cell_contents
    return parts


def _cannot_cross(name: str | None, value: Any, error: Exception, why: str) -> str:
    trail, seen = [name] if name else [], {id(value)}
    while part := next((p for p in _parts(value).items() if id(p[1]) not in seen and not can_pickle(p[1])), None):
        trail.append(part[0])
        value = part[1]
        seen.add(id(value))
    reader = f", which {trail[-2]!r} reads," if len(trail) > 1 else ""
    return (
        f"The variable {(trail or ['fn'])[-1]!r} ({type(value).__name__}){reader} cannot be sent to a worker: "
        f"{error!s:.300}. Trials get copies of their variables here, because {why}. Create it inside the trial, "
        "or in a function that the trial calls."
    )
