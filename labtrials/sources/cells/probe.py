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
from labtrials.core.labels import Label, label_of
from labtrials.core.plain import is_plain
from labtrials.core.space import Declared, Parameter
from labtrials.integrations.registry import has_runtime
from labtrials.sources.expressions import Expression
from labtrials.sources.source import add_options
from labtrials.storage.legacy.fingerprints import Format1Hasher
from labtrials.system.modules import package_of
from labtrials.transfer.fingerprint import Fingerprint, Hasher

_LARGEST_OPTION = 100_000


OptionDigests = dict[type[Hasher], tuple[Fingerprint, dict[str, list[str]]]]
"""For each kind of hasher, its parts and what it could not read."""


def labels_by_identity(parameters: Mapping[str, Parameter]) -> dict[int, str]:
    """The label of each option that is an object."""
    labels: dict[int, str] = {}
    for parameter in parameters.values():
        if isinstance(parameter, Expression):
            labels |= {id(each): label_of(each) for each in parameter.literals() if not is_plain(each)}
        elif isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
            labels |= {id(each.value): each.label for each in parameter.dimension.options if not each.plain}
    return labels


def dump_parameters(parameters: Mapping[str, Parameter]) -> bytes:
    labels = labels_by_identity(parameters)

    class LabellingPickler(pickle.Pickler):
        def persistent_id(self, obj: Any) -> Any:
            return (labels[id(obj)], _pickled(obj)) if id(obj) in labels else None

    hashers = [Hasher(), Format1Hasher()]
    for hasher in hashers:
        add_options(hasher, parameters)
    buffer = io.BytesIO()
    LabellingPickler(buffer).dump((dict(parameters), {type(each): (each.parts, each.unreadable) for each in hashers}))
    return buffer.getvalue()


def _pickled(option: Any) -> bytes:
    if has_runtime(package_of(type(option))):
        return b""
    try:
        data = pickle.dumps(option)
    except Exception:
        return b""
    return data if len(data) <= _LARGEST_OPTION else b""


class _CautiousUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module not in sys.modules or has_runtime(module):
            raise pickle.UnpicklingError(module)
        return super().find_class(module, name)


class _LabelledUnpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        label, data = pid
        try:
            return _CautiousUnpickler(io.BytesIO(data)).load()
        except Exception:
            return Label(label)


def load_parameters(data: bytes) -> tuple[dict[str, Parameter], OptionDigests]:
    parameters, fingerprint = _LabelledUnpickler(io.BytesIO(data)).load()
    return parameters, fingerprint
