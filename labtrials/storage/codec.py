"""Records as the store holds them: JSON and arrays of doubles, never a pickle.

A field at its default is left out. So a later release can add fields, and this one refuses only the rows that use them.
"""

import dataclasses
import functools
import sys
from array import array
from collections.abc import Callable, Mapping
from typing import Any

from labtrials.core import plain
from labtrials.core.curves import Curve, Detail, StoredDetail
from labtrials.core.dimensions import Choice, Dimension, Option, Prior, Range
from labtrials.core.measurements import Measurement
from labtrials.core.released_scores import with_candidates
from labtrials.core.requirements import Requirement
from labtrials.core.revisions import Confirmation, Objective, Revision
from labtrials.core.space import Axis
from labtrials.core.trials import Leak, Run, TrialRecord

_ONLY_IN_MEMORY = ("live", "content")


class UnknownFieldError(Exception):
    """A later release wrote this."""


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    fields = (each for each in dataclasses.fields(kind) if each.name not in _ONLY_IN_MEMORY)
    return {e.name: e.default if e.default_factory is dataclasses.MISSING else e.default_factory() for e in fields}


@functools.cache
def _tuple_fields(kind: Any) -> set[str]:
    return {name for name, default in _defaults(kind).items() if default == ()}


def _encode(record: Any) -> dict[str, Any]:
    kind, values = record.__class__, vars(record)
    return {
        name: list(values[name]) if name in _tuple_fields(kind) else values[name]
        for name, default in _defaults(kind).items()
        if type(values[name]) is not type(default) or values[name] != default
    }


def _decode(kind: Any, fields: dict[str, Any], **more: Any) -> Any:
    for name in _tuple_fields(kind).intersection(fields):
        fields[name] = tuple(fields[name])
    fields.update(more)
    try:
        return kind(**fields)
    except TypeError:
        if unknown := fields.keys() - _defaults(kind).keys() - more.keys():
            raise UnknownFieldError(", ".join(sorted(unknown))) from None
        raise


def _encode_run(run: Run) -> dict[str, Any]:
    fields = _encode(run) | ({"leak": _encode(run.leak)} if run.leak else {})
    # A run that has no such key was scored by the first rules.
    fields |= {"candidates": list(run.candidates), "measurements": _each(_encode, run.measurements)}
    return fields | ({"ranges": _each(_encode_dimension, run.ranges)} if run.ranges else {})


def _each(convert: Callable[[Any], Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: convert(value) for name, value in values.items()}


def encode_trial(trial: TrialRecord) -> str:
    return plain.dumps(_encode(trial) | {"runs": [*map(_encode_run, trial.runs)]})


def decode_trial(text: str, load_detail: Callable[[int, int], Detail]) -> TrialRecord:
    """`load_detail` takes the numbers of a trial and of its run."""
    fields, runs = plain.loads(text), list[Run]()
    for run in fields["runs"]:
        content = StoredDetail(functools.partial(load_detail, fields["number"], len(runs)))
        if "measurements" in run:
            run["measurements"] = _each(functools.partial(_decode, Measurement), run["measurements"])
        run = with_candidates(run)
        if "ranges" in run:
            run["ranges"] = _each(_decode_dimension, run["ranges"])
        runs.append(_decode(Run, run, content=content, leak=_decode(Leak, run["leak"]) if "leak" in run else None))
    trial: TrialRecord = _decode(TrialRecord, fields, runs=tuple(runs))
    return trial


def encode_revision(revision: Revision) -> str:
    nested = {"objectives": [*map(_encode, revision.objectives)], "axes": encode_axes(revision.axes)}
    nested |= {"suggested": _each(_encode_dimension, revision.suggested)} if revision.suggested else {}
    nested |= {"confirmation": _encode(revision.confirmation)} if revision.confirmation else {}
    nested |= {"require": [*map(_encode, revision.require)]} if revision.require else {}
    return plain.dumps(_encode(revision) | nested)


def decode_revision(text: str) -> Revision:
    fields = plain.loads(text)
    objectives = tuple(_decode(Objective, each) for each in fields["objectives"])
    fields["suggested"] = _each(_decode_dimension, fields.get("suggested", {}))
    fields["require"] = [_decode(Requirement, each) for each in fields.get("require", ())]
    fields.get("confirmation", {}).pop("after", None)  # Older rows have it, and nothing needs it.
    fields["confirmation"] = _decode(Confirmation, fields["confirmation"]) if "confirmation" in fields else None
    revision: Revision = _decode(Revision, fields, objectives=objectives, axes=decode_axes(fields["axes"]))
    return revision


def _little_endian(numbers: "array[float]") -> "array[float]":
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def encode_detail(detail: Detail) -> tuple[str, bytes]:
    """An index, and the steps then the values of each curve: memory, GPU memory, then the metrics."""
    numbers, curves = array("d"), [detail.memory, detail.gpu_memory, *detail.curves.values()]
    for curve in curves:
        numbers += curve.steps + curve.values
    index = {"metrics": list(detail.curves), "lengths": [*map(len, curves)], "displays": list(detail.displays)}
    output = {"head": detail.head, "tail": detail.tail, "skipped": detail.skipped}
    return plain.dumps(index | output), _little_endian(numbers).tobytes()


def decode_detail(text: str, data: bytes) -> Detail:
    index, numbers = plain.loads(text), _little_endian(array("d", data))
    curves, start = [], 0
    for length in index["lengths"]:
        curves.append(Curve.of(numbers[start : start + length], numbers[start + length : start + 2 * length]))
        start += 2 * length
    metrics = dict(zip(index["metrics"], curves[2:], strict=True))
    return Detail(
        metrics, curves[0], curves[1], tuple(index["displays"]), index["head"], index["tail"], index["skipped"]
    )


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


def encode_axes(axes: Mapping[str, Axis]) -> dict[str, Any]:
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
