"""Records as the store holds them: JSON and arrays of doubles, never a pickle.

The keys below are the format, and stay when an attribute is renamed. A key at its default is left out. So a later
release can add keys, and this one refuses only the rows that use them.
"""

import dataclasses
import functools
import sys
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from labtrials.core import plain
from labtrials.core.curves import Curve, Detail, StoredDetail
from labtrials.core.dimensions import Choice, Dimension, Option, Prior, Range
from labtrials.core.measurements import Measurement
from labtrials.core.requirements import Requirement
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Axis
from labtrials.core.trials import Leak, Run, TrialRecord

Json = dict[str, Any]


class UnknownFieldError(Exception):
    """A later release wrote this."""


class _Conversion(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


class Form:
    """How one kind of record is stored.

    `keys` are stored under the names of their attributes, and `renamed` maps any other key to its attribute.
    """

    def __init__(self, kind: Any, keys: str, renamed: Mapping[str, str] = {}, /, **conversions: _Conversion) -> None:
        self.kind, self._conversions = kind, conversions
        self.attributes = {key: key for key in (*keys.split(), *conversions)} | dict(renamed)
        self._renamed = renamed
        self._defaults = {
            field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            for field in dataclasses.fields(kind)
        }
        self._required = [name for name, default in self._defaults.items() if default is dataclasses.MISSING]

    def encode(self, record: Any) -> Json:
        encoded, values = {}, vars(record)
        for key, attribute in self.attributes.items():
            value, default = values[attribute], self._defaults[attribute]
            if type(value) is not type(default) or value != default:
                encoded[key] = self._conversions[key].encode(value) if key in self._conversions else value
        return encoded

    def decode(self, encoded: Json, **more: Any) -> Any:
        if not encoded.keys() <= self.attributes.keys():
            raise UnknownFieldError(", ".join(sorted(encoded.keys() - self.attributes.keys())))
        values = self._defaults | encoded | more
        for key in self._conversions.keys() & encoded.keys():
            values[key] = self._conversions[key].decode(encoded[key])
        for key in self._renamed.keys() & encoded.keys():
            values[self._renamed[key]] = values.pop(key)
        if any(values[name] is dataclasses.MISSING for name in self._required):
            raise ValueError(f"a {self.kind.__name__} lacks one of {', '.join(self._required)}")
        record = object.__new__(self.kind)  # A frozen dataclass's own __init__ would double the time to open a store.
        object.__setattr__(record, "__dict__", values)
        return record


_TUPLE = _Conversion(list, tuple)


def _list_of(form: Form) -> _Conversion:
    return _Conversion(lambda records: list(map(form.encode, records)), lambda rows: tuple(map(form.decode, rows)))


def _dict_of(encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> _Conversion:
    def convert(function: Callable[[Any], Any], values: Mapping[str, Any]) -> Json:
        return {name: function(value) for name, value in values.items()}

    return _Conversion(functools.partial(convert, encode), functools.partial(convert, decode))


_RANGE = Form(Range, "low high step log integer")
_PRIOR = Form(Prior, "kind first second q")


def encode_dimension(dimension: Dimension) -> Json:
    if isinstance(dimension, Choice):
        options = [[option.key, option.label, option.plain] for option in dimension.options]
        return {"type": "choice", "options": options, "weights": dimension.weights}
    if isinstance(dimension, Range):
        return {"type": "range"} | _RANGE.encode(dimension)
    return {"type": "prior"} | _PRIOR.encode(dimension)


def _decode_dimension(encoded: Json) -> Any:
    if encoded["type"] == "choice":
        options = tuple(Option(key, label, key, is_plain) for key, label, is_plain in encoded["options"])
        return Choice(options, encoded["weights"])
    form = _RANGE if encoded["type"] == "range" else _PRIOR
    return form.decode({key: value for key, value in encoded.items() if key != "type"})


def encode_axis(axis: Axis) -> Json:
    conditions = [{parent: sorted(keys) for parent, keys in condition.items()} for condition in axis.conditions]
    return {"dimension": encode_dimension(axis.dimension), "conditions": conditions}


def decode_axis(encoded: Json) -> Axis:
    conditions = ({parent: frozenset(keys) for parent, keys in one.items()} for one in encoded["conditions"])
    return Axis(_decode_dimension(encoded["dimension"]), tuple(conditions))


_DIMENSIONS = _dict_of(encode_dimension, _decode_dimension)
_LEAK = Form(Leak, "bytes_per_step unit phase steps_to_cap growing lines native")
_MEASUREMENT = Form(Measurement, "value data role maximize monitored tracked scale targets origin doubt", spans=_TUPLE)

RUN = Form(
    Run,
    """params seed repeat fold purpose fidelity resumed status started duration finished pid peak_memory peak_gpu_memory
    value came_back returned assigned logged question stopped_early first_fit read_repeat infeasible error cause
    pruned_because displaced beside limits keep_best""",
    ranges=_DIMENSIONS,
    measurements=_dict_of(_MEASUREMENT.encode, _MEASUREMENT.decode),
    leak=_Conversion(_LEAK.encode, _LEAK.decode),
    **dict.fromkeys(("suggested", "candidates", "warnings", "leftovers", "keep", "unsaved"), _TUPLE),
)
TRIAL = Form(
    TrialRecord,
    """number point status metric error cause code reseed lost resumed_after_loss declined hints centred refit_of
    extends baseline imported confirmed_repeats""",
    scores=_TUPLE,
    confirmed_scores=_TUPLE,
)
REVISION = Form(
    Revision,
    """name number seed single code fingerprint fingerprint_format found_metric metric_reason question scoring_rules
    space tuner baseline is_ablation repeats score_at limits n spent files versions created opened""",
    {"function": "qualified_name"},
    objectives=_list_of(Form(Objective, "metric maximize")),
    require=_list_of(Form(Requirement, "metric operator bound")),
    axes=_dict_of(encode_axis, decode_axis),
    suggested=_DIMENSIONS,
    **dict.fromkeys(("unread", "parse", "learnt_from", "opened_files", "outputs", "shared_files"), _TUPLE),
)


def decode_trial(encoded: Json, runs: Sequence[Json], contents: Sequence[Detail | StoredDetail]) -> TrialRecord:
    """`contents` has the curves and the output of each run."""
    decoded = [RUN.decode(run, content=content) for run, content in zip(runs, contents, strict=True)]
    own = tuple(run for run in decoded if run.purpose != "confirm")
    if not own:
        raise ValueError(f"trial {encoded['number']} has no runs")
    trial: TrialRecord = TRIAL.decode(encoded, runs=own, confirm_runs=tuple(decoded[len(own) :]))
    return trial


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
    if len(numbers) != 2 * sum(index["lengths"]):
        raise ValueError("a curve has been cut")
    curves, start = [], 0
    for length in index["lengths"]:
        curves.append(Curve.of(numbers[start : start + length], numbers[start + length : start + 2 * length]))
        start += 2 * length
    metrics = dict(zip(index["metrics"], curves[2:], strict=True))
    return Detail(
        metrics, curves[0], curves[1], tuple(index["displays"]), index["head"], index["tail"], index["skipped"]
    )
