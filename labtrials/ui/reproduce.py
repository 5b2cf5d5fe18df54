"""A cell that runs one trial again."""

import math
from pathlib import Path
from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.options import DEFAULT_STORE
from labtrials.core.space import Declared
from labtrials.core.trials import TrialRecord
from labtrials.engine.study import Study
from labtrials.integrations.base import is_instance
from labtrials.results.extensions import lengths_of
from labtrials.sources.nested import holder_of
from labtrials.sources.source import NoSourceError
from labtrials.system.shell import main_namespace
from labtrials.ui import summary


def _literal(value: Any) -> str:
    return f"float({str(value)!r})" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _sweep_in_code(study: Study) -> str:
    """The variable that holds it, or else the call that loads it."""
    revision = study.state.revision
    holders = (
        name
        for name, value in list(main_namespace().items())
        if is_instance(value, "labtrials.api.results", "Sweep") and value._study is study
    )
    if name := next((name for name in holders if not name.startswith("_")), None):
        return name
    if not revision.name:
        return "lt.last()"
    folder = study.folders.root.parents[1]
    store = str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)
    return f"lt.load({revision.name!r}, " + f"{store!r}, " * (store != DEFAULT_STORE) + f"revision={revision.number})"


def _trial_in_code(study: Study, number: int | None) -> str:
    return f"next(each for each in {_sweep_in_code(study)}.trials if each.number == {number})"


def _by_a_rerun(study: Study, record: TrialRecord) -> str:
    """For a trial whose code or values cannot be written out. The sweep has its options and its seed."""
    state, revision = study.state, study.state.revision
    facts = [f"Trial {record.number}", summary.goal(state), f"seed {record.runs[0].seed}"]
    lines = [", ".join(filter(None, facts)), *(f"{name} = {value!r}" for name, value in record.params.items())]
    comments = "".join(f"# {line}\n" for line in "\n".join([*lines, "", record.code or revision.code]).splitlines())
    if record.extends is not None:
        call = f"{_trial_in_code(study, record.refit_of)}.rerun({lengths_of(state, record)!r})"
        return f"{comments}# It is trial {record.refit_of}, trained further. This starts it afresh.\n{call}"
    if record.purpose == "refit":
        return f"{comments}# It is a rerun of trial {record.refit_of}, with values that may not all be stored."
    if record.status == "pending":
        return f"{comments}# These values cannot be written as code. Run them, and copy that trial."
    if not (revision.name or study.source) or not state.belongs(record):
        return f"{comments}# It ran with other code or ranges than the sweep has now."
    return f"{comments}{_trial_in_code(study, record.number)}.rerun()"


def code_for(study: Study, record: TrialRecord) -> str:
    state, source, space = study.state, study.source, study.state.space
    is_of_another_kind = record.purpose == "refit" or not state.has_point(record.point)
    if source is None or is_of_another_kind or record.code not in (None, source.code):
        return _by_a_rerun(study, record)
    values: dict[str, str | int] = {name: _literal(value) for name, value in record.params.items()}
    for name in space.stored(record.point)[1]:
        parameter = space.parameters[name]
        if isinstance(parameter, Declared) and parameter.inside(record.point[name]):
            return _by_a_rerun(study, record)
        if isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
            values[name] = parameter.dimension.index_of(record.point[name])
        else:
            values[name] = record.params[name]
    unused = [name for name in values if name in space.axes and name not in record.point and holder_of(name, values)]
    values = {name: value for name, value in values.items() if name not in unused}  # They lie in other options.
    revision, options = state.revision, dict[str, Any](seed=record.runs[0].seed)
    if metric := revision.objectives[0].metric or (revision.maximize and revision.metric == "score" and "score"):
        options["maximize" if revision.maximize else "minimize"] = metric
    options |= {"score_at": revision.score_at} if revision.score_at != "last" else {}
    options |= {"repeats": len(record.current)} if len(record.current) > 1 else {}
    options |= {
        name: ",".join(names) for name, names in (("keep", record.run.keep), ("parse", revision.parse)) if names
    }
    try:
        return source.reproduce(values, options)
    except NoSourceError:
        return _by_a_rerun(study, record)
