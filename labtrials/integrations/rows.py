"""Telling sets of rows apart by their content, at a cost that does not grow with their width."""

import contextlib
import itertools
import math
import re
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import xxhash

from labtrials.core.measurements import Targets
from labtrials.scoring.fits import Rows

_ROWS_READ, _VALUES_READ, _ITEMS_READ, _DEEPEST = 64, 20_000, 16, 8
_MOST_CLASS_WEIGHTS = 20
_HOLDS_ROWS = re.compile("Dataset|Subset|Sampler|Loader|Encoding")
_SMALLEST_PROBABILITY = 1e-15


def _spaced(length: int, most: int) -> list[int]:
    return sorted({index * (length - 1) // (most - 1) for index in range(most)}) if length else []


def as_array(value: Any) -> Any:
    """A NumPy array of an array, a table, a sparse matrix or a tensor on any device."""
    import numpy as np

    value = value.detach().cpu() if hasattr(value, "detach") else value
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def _digest(array: Any) -> str:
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


def _parts(value: Any, depth: int = 0) -> Iterator[str]:
    """It never asks a dataset for an item, which could read files or draw random numbers."""
    if getattr(value, "shape", None):
        with contextlib.suppress(Exception):  # Anything can have a shape.
            yield f"{tuple(value.shape)}{_digest(_some_rows(value))}"
    elif isinstance(value, str | int | float | range):
        yield repr(value)[:200]
    elif depth > _DEEPEST:
        return
    elif isinstance(value, Mapping):
        for each in itertools.islice(value.values(), _ITEMS_READ):
            yield from _parts(each, depth + 1)
    elif isinstance(value, list | tuple):
        yield str(len(value))
        for index in _spaced(len(value), _ITEMS_READ):
            yield from _parts(value[index], depth + 1)
    elif any(_HOLDS_ROWS.search(kind.__name__) for kind in type(value).__mro__):
        # A loader's settings, such as its batch size and its order, leave the rows as they are.
        is_loader = hasattr(value, "dataset") and hasattr(value, "sampler")
        members = {"": value.dataset, "indices": getattr(value.sampler, "indices", None)} if is_loader else {}
        for name, each in (members or getattr(value, "__dict__", {})).items():
            if not name.startswith("_") or not isinstance(each, int | float | dict):
                yield from _parts(each, depth + 1)


def _first_table(value: Any) -> Any:
    while isinstance(value, Mapping | list | tuple) and value:
        first = next(iter(value.values() if isinstance(value, Mapping) else value))
        if not hasattr(first, "shape"):
            break
        value = first
    return value


def rows_of(features: Any, labels: Any = None) -> Rows:
    """What cannot be looked into, such as a generator, is only the same as itself."""
    shape = getattr(_first_table(features), "shape", None) or (0,)
    size = shape[0]
    with contextlib.suppress(Exception):  # A stream has no length.
        if not size and (
            hasattr(features, "sampler") or not hasattr(features, "__iter__") or isinstance(features, list)
        ):
            size = len(getattr(features, "sampler", features))
    content = "".join(_parts(features)) or str(id(features))
    return Rows(xxhash.xxh3_64_hexdigest(content.encode()), labels_digest(labels), int(size), tuple(shape[1:]))


def _numbers(values: Any) -> Any:
    """Flat and in single precision, as the libraries hold them. None for what are no numbers."""
    import numpy as np

    try:
        if values is None or not len(values):
            return None
        values = values if hasattr(values, "shape") else np.asarray(values)
        most = max(1, _VALUES_READ // int(np.prod(values.shape[1:])))
        return as_array(values[:most]).astype(np.float32).ravel()
    except (TypeError, ValueError, KeyError):
        return None


def labels_digest(labels: Any) -> str:
    numbers = _numbers(labels)
    return "" if numbers is None else _digest(numbers)


def targets_of(labels: Any, weights: Any = None) -> Targets | None:
    """A logarithm or a change of unit keeps the order of the targets, which another split does not."""
    import numpy as np

    values, weighting = _numbers(labels), _numbers(weights)
    if values is None:
        return None
    ranks = np.unique(values, return_inverse=True)[1]
    spread = float(np.median(np.abs(values - np.median(values))))
    content = values if weighting is None or (weighting == 1).all() else np.concatenate([values, weighting])
    return _digest(ranks), _digest(content), spread if ranks.max() >= _MOST_CLASS_WEIGHTS else 0.0


def weights_in_words(weights: Any) -> str:
    """Of rows that have one of a few weights, as by their class. Other weights show in `targets_of`."""
    import numpy as np

    numbers = _numbers(weights)
    distinct = np.unique([] if numbers is None else numbers)
    if not 1 < len(distinct) <= _MOST_CLASS_WEIGHTS:
        return ""
    return f"the weights {', '.join(f'{each / distinct[-1]:.2g}' for each in distinct)}"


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


def plain_loss(labels: Any, predictions: Any, are_probabilities: bool) -> dict[str, float]:
    """A measure that no setting of a loss changes, by its name. It is empty if the shapes do not suit one."""
    import numpy as np

    predicted = as_array(predictions).astype(float)
    predicted = predicted.reshape(len(predicted), -1)
    true = as_array(labels).astype(float).reshape(len(predicted), -1)
    if true.shape != predicted.shape and are_probabilities and true.shape[1] == 1:
        true = (true == np.arange(predicted.shape[1])).astype(float)
    if true.shape != predicted.shape:
        return {}
    if not are_probabilities:
        return {"holdout_rmse": float(np.sqrt(np.mean((predicted - true) ** 2)))}
    predicted = predicted.clip(_SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
    if predicted.shape[1] > 1 and np.allclose(predicted.sum(axis=1), 1, atol=1e-3):
        return {"holdout_logloss": float(-(true * np.log(predicted)).sum(axis=1).mean())}
    return {"holdout_logloss": float(-(true * np.log(predicted) + (1 - true) * np.log1p(-predicted)).mean())}


def _size_of(value: Any) -> int:
    return math.prod(value.shape) if hasattr(value, "shape") else len(value)


def settings_in_words(settings: Mapping[str, Any]) -> str:
    """Those that are numbers, texts or short lists of numbers."""
    import numpy as np

    words = []
    for name, value in settings.items():
        if isinstance(value, Mapping) and len(value) <= _MOST_CLASS_WEIGHTS:
            value = list(value.values())
        if isinstance(value, float | np.floating):
            words.append(f"{name}={value:.6g}")
        elif isinstance(value, int | str | np.integer):
            words.append(f"{name}={value}"[:80])
        elif isinstance(value, list | tuple) or hasattr(value, "shape"):
            with contextlib.suppress(Exception):  # It may hold anything.
                numbers = as_array(value).astype(float).ravel() if _size_of(value) <= 1000 else []
                words += [f"{name}=[{', '.join(f'{each:.3g}' for each in numbers)}]"] if len(numbers) else []
    return ", ".join(words)


def function_in_words(function: Callable[..., Any]) -> str:
    """A loss or a metric of the user's, with the numbers that it reads from outside itself."""
    bound = dict(getattr(function, "keywords", {}))
    function = getattr(function, "func", function)
    if isinstance(function, types.FunctionType):
        code = function.__code__
        bound |= {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
        bound |= dict(
            zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
        )
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The cell is still empty.
                bound[name] = cell.cell_contents
    else:
        members = getattr(function, "__dict__", {})
        bound |= {name: each for name, each in (members | members.get("_buffers", {})).items() if name[0] != "_"}
    numbers = {name: each for name, each in bound.items() if not isinstance(each, bool | str)}
    return f"{getattr(function, '__name__', type(function).__name__)}({settings_in_words(numbers)})"
