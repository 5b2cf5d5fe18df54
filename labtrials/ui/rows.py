"""A trial as a row of the dashboard's table."""

import math
from collections.abc import Sequence
from typing import Any

from labtrials.core.trials import BAD, UNFINISHED, TrialRecord
from labtrials.core.units import format_duration, format_params, format_value
from labtrials.results import ablation, causes, notes
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import objectives
from labtrials.ui import columns

_LONGEST_CELL = 200


def rounded(value: float | None, digits: int = 5) -> float | None:
    return float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None


def cell(value: Any, longest: int = _LONGEST_CELL) -> float | str:
    """Numbers stay numbers, so that they sort and plot."""
    if type(value) in (int, float) and abs(value) < 2**53:
        return float(value)
    return text if len(text := str(value)) <= longest else text[: longest - 1] + "…"


def _step_reached(state: Snapshot, record: TrialRecord) -> str:
    curves = record.run.detail.curves
    curve = curves.get(state.revision.metric or "") or next(iter(curves.values()), None)
    is_said = "at step" in notes.note_on(state, record) or len(record.current) > 1
    return "" if is_said or not curve else f"stopped at step {curve.steps[-1]:g}"


def _replaced(state: Snapshot, record: TrialRecord) -> str:
    """What a refit was given besides parameters, which has no column."""
    with_a_column = columns.parameters_of(state, record)
    own = {name: value for name, value in record.params.items() if name not in with_a_column}
    return f"with {format_params(own):.{_LONGEST_CELL}}" if own else ""


def remark_on(state: Snapshot, record: TrialRecord) -> str:
    run, stall = record.run, state.revision.limits.get("stall")
    if stall and run.live.idle > max(1, min(stall / 4, 30)):
        return f"⚠ no progress for {format_duration(round(run.live.idle))}; ends at {format_duration(stall)}"
    ran = sum(each.status == "ok" for each in record.current)
    shrunk = sum(each.status == "oom" for each in record.attempts[:-1])
    is_hidden = record.score is not None and not state.counts(record)
    difference = str(ablation.difference_of(state, record))
    weight = state.blend.weights.get(record.number)
    remarks = [
        state.is_baseline(record) and "baseline",
        weight and f"in the blend, with weight {weight:.2f}",
        (record.status not in UNFINISHED or record.purpose == "refit") and notes.note_on(state, record),
        record.status == "pruned" and _step_reached(state, record),
        record.purpose == "refit" and _replaced(state, record),
        difference and not state.is_baseline(record) and f"{difference} against the baseline",
        is_hidden and f"{record.metric} {format_value(record.score)}",
        notes.confirmation_in_words(record),
        record.status != "pruned" and record.cause,
        run.leak and f"⚠ leak: {str(run.leak).splitlines()[0]}",
        record.screening_run and not run.is_screened and "promoted after screening",
        run.resumed and record.extends is None and "resumed",
        shrunk and f"shrunk; {shrunk + 1} attempts",
        run.leftovers and f"{len(run.leftovers)} left over, and ended",
        ran < len(record.current) > 1 and f"{ran} of {len(record.current)} repeats",
        run.live.progress and run.live.progress.text,
    ]
    return "; ".join(each for each in remarks if each and isinstance(each, str))


def row(state: Snapshot, record: TrialRecord, parameters: Sequence[str], others: list[str]) -> dict[str, Any]:
    """A parameter that it lacks is None. What most sweeps have no use for is left out."""
    params, counts = shown_params(state, record), state.counts(record)
    score, *values = (rounded(each, 12) for each in columns.metric_values(state, record, others))
    found: dict[str, Any] = {
        "trial": record.number,
        "status": record.status,
        "params": [cell(params[name]) if name in params else None for name in parameters],
        "score": score if counts or record.status in UNFINISHED else None,
        "peak": rounded(record.peak_memory, 4),
        "gpu": rounded(record.peak_gpu_memory, 4),
        "started": round(record.started, 2),
        "time": round(record.duration, 3 if record.status not in UNFINISHED else None),
        "remark": remark_on(state, record),
    }
    if others or state.revision.require:
        found["others"] = values
    if len(record.current) > 1 and state.is_scored(record) and counts:
        found["error"] = rounded(
            objectives.standard_error([*objectives.repeat_scores(record, state.revision).values()])
        )
    return found | ({"failure": causes.key_of(record)} if record.status in BAD else {})
