"""Bringing parameters from the worker that evaluated them to the kernel, without changing the kernel.

An option comes along if the kernel can rebuild it from libraries that it has loaded already, and that start
no runtime. In place of any other, the kernel gets its label.
"""

import io
import pickle
import sys
from collections.abc import Mapping
from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.labels import label_of
from labtrials.core.plain import is_plain
from labtrials.core.space import Declared, Parameter
from labtrials.sources.expressions import Expression
from labtrials.sources.fingerprint import Fingerprint, Hasher
from labtrials.system.modules import package_of

_RUNTIMES = ("tensorflow", "keras", "tf_keras", "jax", "jaxlib", "polars", "torch")
_LARGEST_OPTION = 100_000


class Label(str):
    """Stands in for an option."""

    __repr__ = str.__str__


def seal(parameters: Mapping[str, Parameter]) -> bytes:
    labels: dict[int, str] = {}
    for parameter in parameters.values():
        if isinstance(parameter, Expression):
            labels |= {id(each): label_of(each) for each in parameter.literals() if not is_plain(each)}
        elif isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
            labels |= {id(each.value): each.label for each in parameter.dimension.options if not each.plain}

    class Sealer(pickle.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            return (labels[id(obj)], _pickled(obj)) if id(obj) in labels else None

    hasher = Hasher()
    hasher.add_options(parameters)
    buffer = io.BytesIO()
    Sealer(buffer).dump((dict(parameters), hasher.parts))
    return buffer.getvalue()


def _pickled(option: Any) -> bytes:
    if package_of(type(option)) in _RUNTIMES:
        return b""
    try:
        data = pickle.dumps(option)
    except Exception:
        return b""
    return data if len(data) <= _LARGEST_OPTION else b""


class _Cautious(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules or module.partition(".")[0] in _RUNTIMES:
            raise pickle.UnpicklingError(module)
        return super().find_class(module, name)


class _Unsealer(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        label, data = pid
        try:
            return _Cautious(io.BytesIO(data)).load()
        except Exception:
            return Label(label)


def unseal(data: bytes) -> tuple[dict[str, Parameter], Fingerprint]:
    parameters, fingerprint = _Unsealer(io.BytesIO(data)).load()
    return parameters, fingerprint
