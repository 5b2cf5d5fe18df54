"""Records and spaces as the store holds them: JSON and arrays of doubles, never a pickle."""

import dataclasses
import functools
import sys
from array import array
from collections.abc import Callable
from typing import Any

from labtrials.core import plain
from labtrials.core.dimensions import Choice, Dimension, Option, Prior, Range
from labtrials.core.records import Attempt, Curve, Detail, Leak, Record
from labtrials.core.space import Axis

_RECORD_FIELDS = [each.name for each in dataclasses.fields(Record) if each.name != "bulk"]
_TEXT_FIELDS = ("displays", "head", "tail", "skipped")


def encode_record(record: Record) -> str:
    fields = {name: getattr(record, name) for name in _RECORD_FIELDS}
    fields["leak"] = record.leak and vars(record.leak)
    fields["attempts"] = [vars(attempt) for attempt in record.attempts]
    return plain.dumps(fields)


def decode_record(text: str, load_detail: Callable[[int], Detail]) -> Record:
    fields = plain.loads(text)
    fields["leak"] = fields["leak"] and Leak(**fields["leak"])
    fields["attempts"] = [Attempt(**attempt) for attempt in fields["attempts"]]
    return Record(**fields, bulk=functools.partial(load_detail, fields["number"]))


def _little_endian(numbers: "array[float]") -> "array[float]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def encode_detail(detail: Detail) -> tuple[str, bytes]:
    """An index, and the steps then the values of each curve: memory, GPU memory, then the metrics."""
    numbers, curves = array("d"), [detail.memory, detail.gpu_memory, *detail.curves.values()]
    for curve in curves:
        numbers += curve.steps + curve.values
    index = {"metrics": list(detail.curves), "lengths": [*map(len, curves)]}
    return plain.dumps(index | {name: getattr(detail, name) for name in _TEXT_FIELDS}), _little_endian(
        numbers
    ).tobytes()


def decode_detail(text: str, data: bytes) -> Detail:
    index, numbers = plain.loads(text), _little_endian(array("d", data))
    curves, start = [], 0
    for length in index["lengths"]:
        curves.append(curve := Curve())
        curve.steps, curve.values = numbers[start : start + length], numbers[start + length : start + 2 * length]
        start += 2 * length
    metrics = dict(zip(index["metrics"], curves[2:], strict=True))
    return Detail(metrics, curves[0], curves[1], **{name: index[name] for name in _TEXT_FIELDS})


def _encode_dimension(dimension: Dimension) -> dict[str, Any]:
    if isinstance(dimension, Choice):
        options = [[option.key, option.label, option.plain] for option in dimension.options]
        return {"type": "choice", "options": options, "weights": dimension.weights}
    fields = {each.name: getattr(dimension, each.name) for each in dataclasses.fields(dimension) if each.name != "when"}
    return {"type": "range" if isinstance(dimension, Range) else "prior", **fields}


def _decode_dimension(fields: dict[str, Any]) -> Dimension:
    if fields["type"] == "choice":
        return Choice(tuple(Option(key, label, key, real) for key, label, real in fields["options"]), fields["weights"])
    kind = Range if fields["type"] == "range" else Prior
    return kind(**{name: value for name, value in fields.items() if name != "type"})


def encode_axes(axes: dict[str, Axis]) -> dict[str, Any]:
    return {
        name: {
            "dimension": _encode_dimension(axis.dimension),
            "conditions": [{parent: sorted(keys) for parent, keys in each.items()} for each in axis.conditions],
        }
        for name, axis in axes.items()
    }


def decode_axes(encoded: dict[str, Any]) -> dict[str, Axis]:
    return {
        name: Axis(
            _decode_dimension(axis["dimension"]),
            tuple({parent: frozenset(keys) for parent, keys in each.items()} for each in axis["conditions"]),
        )
        for name, axis in encoded.items()
    }
