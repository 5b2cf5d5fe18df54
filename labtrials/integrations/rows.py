"""Telling sets of rows apart by their content, at a cost that does not grow with their width."""

import contextlib
import itertools
import os
import re
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import xxhash

from labtrials.core.plain import as_number
from labtrials.scoring.fits import Rows

_ROWS_READ, _VALUES_READ, _ITEMS_READ, _MEMBERS_READ, _DEEPEST = 64, 20_000, 16, 64, 40
_HOLDS_ROWS = re.compile("Dataset|Subset|Sampler|Loader|Encoding")
_PLAIN_SAMPLERS = ("SequentialSampler", "RandomSampler", "BatchSampler")

_datasets: dict[int, str] = {}


def _spaced(length: int, most: int) -> list[int]:
    return sorted({index * (length - 1) // (most - 1) for index in range(most)}) if length else []


def as_array(value: Any) -> Any:
    """A NumPy array of an array, a table, a sparse matrix or a tensor on any device."""
    import numpy as np

    value = value.detach().cpu() if hasattr(value, "detach") else value
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def digest(array: Any) -> str:
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return xxhash.xxh3_64_hexdigest(content)


def _some_rows(table: Any) -> Any:
    """Rows from all over it. Of a wide table, or of images, it reads fewer."""
    import numpy as np

    length, width = table.shape[0], int(np.prod(table.shape[1:]))
    chosen = _spaced(length, max(2, min(_ROWS_READ, _VALUES_READ * 10 // max(width, 1))))
    if hasattr(table, "iloc"):
        return table.iloc[chosen].to_numpy()
    try:
        return as_array(table[chosen])
    except Exception:  # Some tensors take no list as an index.
        return np.concatenate([as_array(table[index : index + 1]) for index in chosen])


def _members(dataset: Any) -> Mapping[str, Any]:
    """A loader's batch size and order leave the rows as they are. A sampler of another kind picks some of them."""
    if not hasattr(dataset, "dataset") or not hasattr(dataset, "sampler"):
        return {"": type(dataset).__name__, **getattr(dataset, "__dict__", {})}
    samplers = {name: getattr(dataset, name, None) for name in ("sampler", "batch_sampler")}
    return {"": dataset.dataset} | {
        name: each for name, each in samplers.items() if type(each).__name__ not in _PLAIN_SAMPLERS
    }


def _parts(value: Any, depth: int = 0, lasting: bool = False) -> Iterator[str]:
    """It never asks a dataset for an item, which could read files or draw random numbers.

    What it cannot look into, such as a generator or a filter, is only the same as itself. With `lasting`, it
    leaves out all that another process may see otherwise.
    """
    if value is None or depth > _DEEPEST:
        return
    if isinstance(value, str | range | os.PathLike):
        yield str(value)[:200]
    elif isinstance(value, Mapping):
        for each in itertools.islice(value.values(), _MEMBERS_READ):
            yield from _parts(each, depth + 1, lasting)
    elif isinstance(value, list | tuple):
        yield str(len(value))
        for index in _spaced(len(value), _ITEMS_READ):
            yield from _parts(value[index], depth + _DEEPEST // 4, lasting)  # Or long nested lists would take ages.
    elif any(_HOLDS_ROWS.search(kind.__name__) for kind in type(value).__mro__):
        yield _lasting_of_a_dataset(value, depth) if lasting else _of_a_dataset(value, depth)
    elif isinstance(value, bool) or as_number(value) is not None:
        yield str(as_number(value) if not isinstance(value, bool) else value)
    else:
        try:
            yield f"{tuple(value.shape)}{digest(_some_rows(value))}"
        except Exception:  # It is no array.
            yield "" if lasting else str(id(value))


def _of_a_dataset(dataset: Any, depth: int) -> str:
    """As it was first seen, since one may shuffle itself or count its batches."""
    if id(dataset) not in _datasets:
        content = ",".join(_parts(_members(dataset), depth))
        try:
            weakref.finalize(dataset, _datasets.pop, id(dataset), None).atexit = False
        except TypeError:
            return content
        _datasets[id(dataset)] = xxhash.xxh3_64_hexdigest(content.encode(errors="replace"))
    return _datasets[id(dataset)]


def _lasting_of_a_dataset(dataset: Any, depth: int) -> str:
    """Its names and paths may be a process's own, and TensorFlow's datasets change their form when they are pickled."""
    members = {} if hasattr(dataset, "element_spec") else _members(dataset)
    rows = {name: member for name, member in members.items() if not isinstance(member, str | os.PathLike)}
    return "".join(_parts(rows, depth, lasting=True))


def lasting_digest(data: Any) -> str:
    """Tells whether a later process has been given the same rows, as far as they can be looked into."""
    return xxhash.xxh3_64_hexdigest("".join(_parts(data, lasting=True)).encode(errors="replace"))


def _first_table(value: Any) -> Any:
    while isinstance(value, Mapping | list | tuple) and value:
        first = next(iter(value.values() if isinstance(value, Mapping) else value))
        if not hasattr(first, "shape"):
            break
        value = first
    return value


def rows_of(features: Any, labels: Any = None) -> Rows:
    shape = getattr(_first_table(features), "shape", None) or (0,)
    size = shape[0]
    with contextlib.suppress(Exception):  # A stream has no length.
        if not size and (
            hasattr(features, "sampler") or not hasattr(features, "__iter__") or isinstance(features, list)
        ):
            size = len(getattr(features, "sampler", features))
    content = ",".join(_parts(features))
    return Rows(
        xxhash.xxh3_64_hexdigest(content.encode(errors="replace")), labels_digest(labels), int(size), tuple(shape[1:])
    )


def numbers_of(values: Any) -> Any:
    """Flat and in single precision, as the libraries hold them. None for what are no numbers."""
    import numpy as np

    try:
        values = _first_table(values)  # Of several outputs.
        if values is None or not len(values):
            return None
        values = values if hasattr(values, "shape") else np.asarray(values[:_VALUES_READ])
        most = max(1, _VALUES_READ // int(np.prod(values.shape[1:])))
        return as_array(values[:most]).astype(np.float32).ravel()
    except Exception:  # Labels can be anything that a library takes.
        return None


def labels_digest(labels: Any) -> str:
    numbers = numbers_of(labels)
    return "" if numbers is None else digest(numbers)


def is_part_of(labels: Any, predictions: Any, all_labels: Any, all_predictions: Any) -> bool:
    """Whether these rows are among those others, in any order: a model then says the same of both."""
    import numpy as np

    def signatures(true: Any, predicted: Any) -> Any:
        table = np.column_stack([np.reshape(each, (len(predicted), -1)) for each in (true, predicted)]).astype(float)
        return np.sort((table * np.sqrt(np.arange(2, 2 + table.shape[1]))).sum(axis=1))

    own, others = signatures(labels, predictions), signatures(all_labels, all_predictions)
    if len(own) == len(others):
        return bool(np.array_equal(own, others))
    # A model that gives few different answers gives them for new rows too.
    return 2 * len(np.unique(own)) > len(own) and bool(np.isin(own, others).all())
