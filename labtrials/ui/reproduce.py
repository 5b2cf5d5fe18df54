"""A cell that runs one trial again."""

import math
from pathlib import Path
from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.options import DEFAULT_STORE
from labtrials.core.space import Declared
from labtrials.core.trials import TrialRecord
from labtrials.engine.study import Study
from labtrials.ui import summary


def _literal(value: Any) -> str:
    return f"float({str(value)!r})" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _from_the_store(study: Study, record: TrialRecord) -> str:
    """For a trial whose cell or function is not at hand. The store has its options and its seed."""
    state, revision = study.state, study.state.revision
    facts = [f"Trial {record.number}", summary.goal(state), f"seed {record.runs[0].seed}"]
    lines = [", ".join(filter(None, facts)), *(f"{name} = {value!r}" for name, value in record.params.items())]
    comments = "".join(f"# {line}\n" for line in "\n".join([*lines, "", record.code or revision.code]).splitlines())
    if record.purpose == "refit":
        return f"{comments}# It is a rerun of trial {record.refit_of}, with values that may not all be stored."
    if not revision.name or not state.has_point(record.point):
        return f"{comments}# It ran with other code or ranges than the sweep has now."
    folder = study.folders.root.parents[1]
    store = str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)
    where = f"{revision.name!r}, " + f"{store!r}, " * (store != DEFAULT_STORE) + f"revision={revision.number}"
    trial = f"next(each for each in lt.load({where}).trials if each.number == {record.number})"
    return f"{comments}{trial}.rerun()"


def code_for(study: Study, record: TrialRecord) -> str:
    state, source, space = study.state, study.source, study.state.space
    is_of_another_kind = record.purpose == "refit" or not state.has_point(record.point)
    if source is None or is_of_another_kind or record.code not in (None, source.code):
        return _from_the_store(study, record)
    values: dict[str, str | int] = {name: _literal(value) for name, value in record.params.items()}
    for name in space.stored(record.point)[1]:
        parameter = space.parameters[name]
        if isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
            values[name] = parameter.dimension.index_of(record.point[name])
        else:
            values[name] = record.params[name]
    revision, options = state.revision, dict[str, Any](seed=record.runs[0].seed)
    if metric := revision.objectives[0].metric or (revision.maximize and revision.metric == "score" and "score"):
        options["maximize" if revision.maximize else "minimize"] = metric
    options |= {"score_at": revision.score_at} if revision.score_at != "last" else {}
    return source.reproduce(values, options | ({"repeats": len(record.current)} if len(record.current) > 1 else {}))
