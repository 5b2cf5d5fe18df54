"""A cell that runs one trial again."""

import math
from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.records import TrialRecord
from labtrials.core.space import Declared
from labtrials.sources.source import Source
from labtrials.tuning.snapshot import Snapshot


def _literal(value: Any) -> str:
    return f"float({str(value)!r})" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def code_for(state: Snapshot, source: Source | None, record: TrialRecord) -> str:
    space = state.space
    if (
        source is None
        or record.origin is not None
        or record.code not in (None, source.code)
        or not space.contains(record.point)
    ):
        settings = "".join(f"# {name} = {value!r}\n" for name, value in record.params.items())
        return f"# seed {record.runs[0].seed}\n{settings}{record.code or state.revision.code}"
    values: dict[str, str | int] = {name: _literal(value) for name, value in record.params.items()}
    for name in space.stored(record.point)[1]:
        parameter = space.parameters[name]
        if isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
            values[name] = parameter.dimension.index_of(record.point[name])
        else:
            values[name] = record.params[name]
    revision, options = state.revision, dict[str, Any](seed=record.runs[0].seed)
    if metric := revision.objectives[0].metric:
        options["maximize" if revision.maximize else "minimize"] = metric
    options |= {"score_at": revision.score_at} if revision.score_at != "last" else {}
    return source.reproduce(values, options | ({"repeats": len(record.current)} if len(record.current) > 1 else {}))
