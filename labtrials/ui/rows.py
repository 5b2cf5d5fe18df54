"""A trial as a row of the dashboard's table."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from labtrials.core.trials import BAD, UNFINISHED, TrialRecord
from labtrials.core.units import format_duration, format_value
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives
from labtrials.ui import columns, summary

_LONGEST_CELL = 200


def rounded(value: float | None, digits: int = 5) -> float | None:
    return float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None


def cell(value: Any, longest: int = _LONGEST_CELL) -> float | str:
    """Numbers stay numbers, so that they sort and plot."""
    if type(value) in (int, float) and abs(value) < 2**53:
        return float(value)
    return text if len(text := str(value)) <= longest else text[: longest - 1] + "…"


def _standing(state: Snapshot, record: TrialRecord) -> str:
    if record.origin is not None:
        return f"trial {record.origin} again; not ranked"
    if record.status != "cancelled" and not state.counts(record):
        return "does not count with today's space and limits"
    if record.run.infeasible:
        return "breaks a constraint"
    if record.status == "ok" and (broken := constraints.in_words(record, state.revision)):
        return broken
    if (found := state.confirmation) and record.number in found.scores:
        fresh = found.scores[record.number]
        return f"{format_value(statistics.fmean(fresh))} on fresh seeds" if fresh else "failed on a fresh seed"
    return ""


def _remark(state: Snapshot, record: TrialRecord) -> str:
    run, stall = record.run, state.revision.limits.get("stall")
    if stall and run.live.idle > max(1, min(stall / 4, 30)):
        return f"⚠ no progress for {format_duration(round(run.live.idle))}; ends at {format_duration(stall)}"
    ran = sum(each.status == "ok" for each in record.current)
    shrunk = sum(each.status == "oom" for each in record.attempts[:-1])
    remarks = [
        record.status not in UNFINISHED and _standing(state, record),
        record.cause,
        run.leak and f"⚠ leak: {str(run.leak).splitlines()[0]}",
        record.screening_run and ("screened" if run.screened_at else "taken up again"),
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
        "score": score,
        "ranked": state.loss(record) is not None and counts,
        "peak": rounded(record.peak_memory, 4),
        "gpu": rounded(record.peak_gpu_memory, 4),
        "started": round(record.started, 2),
        "time": round(record.duration, 3 if record.status not in UNFINISHED else None),
        "remark": _remark(state, record),
    }
    if others or state.revision.require:
        found |= {"others": values, "scored": state.is_scored(record) and counts}
    if len(record.current) > 1 and state.is_scored(record):
        found["error"] = rounded(
            objectives.standard_error([*objectives.repeat_scores(record, state.revision).values()])
        )
    return found | ({"failure": summary.failure_of(record)} if record.status in BAD else {})
