"""What gives a metric its scale, so that two trials' values of it may not compare, and a loss that nothing scales."""

import contextlib
import dis
import inspect
import math
import re
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from labtrials.core.measurements import Targets
from labtrials.integrations.rows import as_array, digest, numbers_of
from labtrials.system.modules import closure_of, is_library_file

_MOST_LISTED = 20
"""Of classes, and so of their weights."""
_SMALLEST_PROBABILITY = 1e-15
_LOSS = re.compile("loss|criterion|entropy", re.IGNORECASE)
_FACTOR = re.compile("weight|alpha|beta|gamma|lambda|smoothing|penalty|^(l1|l2|w|reg)$", re.IGNORECASE)
_OF_THE_TRAINING = re.compile("drop|noise|mix|decay|rate|^lr$|^p$", re.IGNORECASE)


def targets_of(labels: Any, weights: Any = None) -> Targets | None:
    """A logarithm or a change of unit keeps the order of the targets, which another split does not."""
    import numpy as np

    values, weighting = numbers_of(labels), numbers_of(weights)
    if values is None:
        return None
    ranks = np.unique(values, return_inverse=True)[1]
    spread = float(np.median(np.abs(values - np.median(values))))
    content = values if weighting is None or (weighting == 1).all() else np.concatenate([values, weighting])
    return digest(ranks), digest(content), spread if ranks.max() >= _MOST_LISTED else 0.0


def weights_in_words(weights: Any) -> str:
    """Of rows that have one of a few weights, as by their class. Other weights show in `targets_of`."""
    import numpy as np

    numbers = numbers_of(weights)
    distinct = np.unique([] if numbers is None else numbers)
    if not 1 < len(distinct) <= _MOST_LISTED:
        return ""
    return f"the weights {', '.join(f'{each / distinct[-1]:.2g}' for each in distinct)}"


def _size_of(value: Any) -> int:
    return math.prod(value.shape) if hasattr(value, "shape") else len(value)


def settings_in_words(settings: Mapping[str, Any]) -> str:
    """Those that are numbers, texts or short lists of numbers."""
    import numpy as np

    words = []
    for name, value in settings.items():
        if isinstance(value, Mapping) and len(value) <= _MOST_LISTED:
            value = list(value.values())
        if isinstance(value, float | np.floating):
            words.append(f"{name}={value:.6g}")
        elif isinstance(value, int | str | np.integer):
            words.append(f"{name}={value}"[:80])
        elif isinstance(value, list | tuple) or hasattr(value, "shape"):
            with contextlib.suppress(Exception):  # It may hold anything.
                numbers = as_array(value).astype(float).ravel() if _size_of(value) <= _MOST_LISTED else []
                words += [f"{name}=[{', '.join(f'{each:.3g}' for each in numbers)}]"] if len(numbers) else []
    return ", ".join(words)


def _captured(function: types.FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, closure_of(function), strict=False))


def _surroundings(function: Any) -> dict[str, Any]:
    """What it may read, besides its arguments."""
    if isinstance(function, types.MethodType):
        return {"self": function.__self__, "method": function.__func__}
    if not isinstance(function, types.FunctionType):
        members = getattr(function, "__dict__", {})
        public = {name: each for name, each in (members | members.get("_buffers", {})).items() if name[0] != "_"}
        return public | getattr(function, "keywords", {}) | {"function": getattr(function, "func", None)}
    code = function.__code__
    if is_library_file(code.co_filename):  # It may wrap one of the user's.
        return {name: each for name, each in _captured(function).items() if callable(each)}
    defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    read = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    return read | dict(defaults) | _captured(function)


def _numbers_around(function: Any, depth: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, each in _surroundings(function).items():
        if (callable(each) or name == "self") and not isinstance(each, type):
            found |= _numbers_around(each, depth - 1) if depth else {}
        elif not isinstance(each, bool | str):
            found[name] = each
    return found


def function_in_words(function: Any) -> str:
    """A loss or a metric of the user's, with the numbers that it reads from outside itself."""
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name}({settings_of(function)})"


def settings_of(function: Any) -> str:
    """Those numbers alone."""
    return settings_in_words(_numbers_around(function, depth=3))


def _is_the_users(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and not is_library_file(function.__code__.co_filename)


def _changing(kind: type) -> set[str]:
    """The attributes that its methods set as it runs, such as a running sum."""
    members = (pair for base in kind.__mro__ for pair in vars(base).items())
    methods = (each for name, each in members if name not in ("__init__", "setup", "build") and _is_the_users(each))
    steps = (step for method in methods for step in dis.get_instructions(method))
    return {step.argval for step in steps if step.opname in ("STORE_ATTR", "STORE_GLOBAL")}


def _settings_among(names: Sequence[str], owners: Sequence[Mapping[str, Any]], depth: int = 2) -> Iterator[str]:
    for name in (name for name in names if not _OF_THE_TRAINING.search(name)):
        for value in [each[name] for each in owners if name in each][:1]:
            is_a_factor = _FACTOR.search(name) and not getattr(value, "requires_grad", False)
            if hasattr(value, "compute") or hasattr(value, "update_state"):  # It is a metric, and holds its sums.
                continue
            if callable(value) and _LOSS.search(f"{name} {getattr(value, '__name__', type(value).__name__)}"):
                yield function_in_words(value)
            elif is_a_factor or isinstance(value, float) or (_LOSS.search(name) and isinstance(value, str)):
                yield settings_in_words({name: value})
            elif depth and not callable(value) and not isinstance(value, types.ModuleType):  # It may be a config.
                fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
                yield from _settings_among(names, [fields], depth - 1)


def settings_read_by(owner: Any, methods: Iterable[str], apart_from: Collection[str] = ()) -> str:
    """In words: the factors and loss functions that the user's own methods read, and the functions that they call.

    A parameter among these changes the loss that they compute, for the same predictions.
    """
    own, skipped = vars(owner), {*apart_from, *_changing(type(owner))}
    attributes = [own, own.get("_modules", {}), own.get("_buffers", {}), own.get("_hparams", {})]
    functions = [inspect.getattr_static(owner, name, None) for name in methods]
    words: list[str] = []
    for each in functions:
        function: Any = inspect.unwrap(each) if callable(each) else None
        if not _is_the_users(function):
            continue
        code, captured = function.__code__, _captured(function)
        read = [name for name in code.co_names if name not in skipped]
        keys = [each for each in code.co_consts if isinstance(each, str) and _FACTOR.search(each)]
        words += _settings_among([*read, *captured, *keys], [*attributes, captured, function.__globals__])
        called = (inspect.getattr_static(type(owner), name, function.__globals__.get(name)) for name in read)
        functions += [each for each in called if isinstance(each, types.FunctionType) and each not in functions]
    return ", ".join(dict.fromkeys(filter(None, words)))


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
