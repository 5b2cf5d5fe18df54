"""A sweep as messages for the dashboard: all of it, or only what is new."""

import bisect
import itertools
import math
import statistics
import time
from collections.abc import Collection
from typing import Any

import psutil

from labtrials.core.dimensions import Choice
from labtrials.core.records import UNFINISHED, Curve, Detail, TrialRecord, format_params, format_value
from labtrials.core.requirements import MEASURED
from labtrials.core.thinning import thin
from labtrials.core.units import format_duration, format_size
from labtrials.sources.source import Source
from labtrials.tuning import feasibility, objectives
from labtrials.tuning.snapshot import Snapshot
from labtrials.ui import summary
from labtrials.ui.reproduce import code_for

Message = dict[str, Any]

_POINT_BUDGET = 30_000
_FEWEST_POINTS, _MOST_POINTS = 24, 600
_MOST_METRICS = 8
_MOST_CURVES = 1000


def _rounded(value: float | None, digits: int = 5) -> float | None:
    return float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None


def _cell(value: Any) -> float | str | None:
    """Numbers stay numbers, so that they sort and plot."""
    if type(value) in (int, float) and abs(value) < 2**53:
        return float(value)
    return None if value is None else format_value(value)


def _series(curve: Curve, most: int, start: int = 0) -> tuple[list[Any], list[Any]]:
    kept = thin(curve.values, most, start)
    return [round(curve.steps[at], 2) for at in kept], [_rounded(curve.values[at]) for at in kept]


def metric_order(state: Snapshot, names: list[str]) -> list[str]:
    first = [name for name in dict.fromkeys((state.revision.metric, "val_loss", "loss")) if name in names]
    return [*filter(None, first), *(name for name in names if name not in first)]


def parameter_columns(state: Snapshot) -> list[Message]:
    names = {
        **state.revision.space,
        **state.revision.suggested,
        **{name: None for record in state.trials[-200:] for name in record.params},
    }
    columns = []
    for name in names:
        dimension = state.space.axes[name].dimension if name in state.space.axes else state.revision.suggested.get(name)
        varies = state.revision.single or name not in state.space.axes or getattr(dimension, "size", None) != 1
        log = getattr(dimension, "log", False)
        columns.append({"name": name, "varies": varies, "log": log, "choice": isinstance(dimension, Choice)})
    return columns


def _goal(state: Snapshot, name: str) -> Message:
    goal = next((each for each in state.revision.objectives if each.metric == name), None)
    is_measured = name in MEASURED and all(objectives.is_measured(each.run, name) for each in state.front[:1])
    return {"name": name, "maximize": goal and goal.maximize, "measured": is_measured}


def _front(state: Snapshot) -> list[int]:
    return [trial.number for trial in state.whole_front] if len(state.revision.objectives) > 1 else []


class Feed:
    """It remembers what it has sent. `printed` has the notes that are in the cell's output already."""

    def __init__(
        self, state: Snapshot, source: Source | None, printed: Collection[str] = (), runnable: bool = False
    ) -> None:
        self._state, self._source, self._printed, self._runnable = state, source, printed, runnable
        self._sent_up_to: dict[int, tuple[int, dict[str, float]]] = {}
        self._sent_rows: dict[int, Message] = {}
        self._sent_head: Message = {}
        self._metrics: list[str] = []
        self._columns = parameter_columns(state)
        self._failures: list[Message] | None = None
        self._front = _front(state)
        self.kernel: list[tuple[float, int]] = []
        self._kernel_sent = 0

    def _move_to(self, state: Snapshot) -> list[TrialRecord]:
        """Returns the trials that have changed."""
        before, self._state = self._state, state
        changed = [new for new, old in itertools.zip_longest(state.trials, before.trials) if new is not old]
        known = {column["name"] for column in self._columns}
        if any(trial.params.keys() - known for trial in changed):  # New ones go last, so that the rows stay right.
            self._columns = [*self._columns, *(each for each in parameter_columns(state) if each["name"] not in known)]
        if any(trial.cause for trial in changed) or state.revision.metric != before.revision.metric:
            self._failures = None
        if any(map(state.is_scored, changed)):
            self._front = _front(state)
        same = (state.revision.metric, state.confirmation) == (before.revision.metric, before.confirmation)
        return changed if same else list(state.trials)

    def _sample_kernel(self) -> None:
        interval = 1 + len(self.kernel) / 50
        if self._state.running and (not self.kernel or time.time() - self.kernel[-1][0] > interval):
            self.kernel.append((round(time.time(), 2), psutil.Process().memory_info().rss))

    def _head(self) -> Message:
        state = self._state
        if self._failures is None:
            groups = summary.failures(state.trials)[:20]
            self._failures = [
                {"cause": cause, "count": len(group), "trial": group[0].number} for cause, group in groups
            ]
        best, machine = state.best, state.machine
        cap = machine.cap if machine else state.trials[-1].run.limits.get("cap") if state.trials else None
        failure = "" if state.error is None or state.revision.single else str(state.error).partition("\n")[0]
        notes = [note.text for note in state.notes if note.text not in self._printed][-5:]
        return {
            "title": summary.title(state),
            "goal": "; ".join(filter(None, [summary.goal(state), summary.learnt_line(state)])),
            "metric": state.revision.metric,
            "maximize": state.revision.maximize,
            "others": [_goal(state, name) for name in state.revision.other_metrics],
            "limits": [[each.metric, each.bound, str(each)] for each in state.revision.require],
            "front": self._front,
            "nobest": summary.no_best(state),
            "single": state.revision.single,
            "aside": state.revision.aside,
            "state": "running" if state.phase == "stopping" else state.phase,
            "runnable": self._runnable,
            "done": state.done,
            "total": summary.total(state),
            "share": round(summary.partly_done(state) / max(1, summary.total(state)), 3),
            "left": summary.time_left(state),
            "workers": state.workers,
            "best": best
            and {
                "trial": best.number,
                "score": summary.best_score(state, best),
                "params": format_params(best.params),
                "others": summary.other_values(state, best),
            },
            "columns": self._columns,
            "metrics": metric_order(state, self._metrics),
            "cap": _rounded(cap, 3),
            "free": format_size(_rounded(max(0, machine.free), 2) or 0) if machine and state.running else "",
            "notes": [*filter(None, [*notes, state.unsaved, failure])],
            "failures": self._failures,
            "advice": summary.findings(state),
        }

    def _remark(self, record: TrialRecord) -> str:
        live, stall = record.run.live, self._state.revision.limits.get("stall")
        if stall and live.idle > max(1, min(stall / 4, 30)):
            return f"⚠ no progress for {format_duration(round(live.idle))}; ends at {format_duration(stall)}"
        if record.run.leak:
            return f"⚠ leak: {str(record.run.leak).splitlines()[0]}"
        ran = sum(run.status == "ok" for run in record.current)
        repeats = f"{ran} of {len(record.current)} repeats" if ran < len(record.current) > 1 else ""
        if record.status in UNFINISHED:
            return "; ".join(
                filter(None, [repeats, "taken up again" * bool(record.screening_run), live.progress and live.progress.text])
            )
        if record.origin is not None:
            return record.cause or f"trial {record.origin} again; not ranked"
        if (found := self._state.confirmation) and record.number in found.scores:
            fresh = found.scores[record.number]
            return f"{format_value(statistics.fmean(fresh))} on fresh seeds" if fresh else "failed on a fresh seed"
        if record.run.infeasible:
            return "breaks a constraint"
        if record.status == "ok" and (broken := feasibility.in_words(record, self._state.revision)):
            return broken
        if record.status != "cancelled" and not self._state.counts(record):
            return "does not count with today's space and limits"
        if record.screening_run and not record.cause:
            return "screened" if record.run.screened_at else "screened, and taken up again"
        shrunk = len(record.attempts) > 1 and f"shrunk; {len(record.attempts)} attempts"
        leftovers = record.run.leftovers and f"{len(record.run.leftovers)} left over, and ended"
        return record.cause or shrunk or leftovers or repeats

    def _row(self, record: TrialRecord) -> Message:
        state, values = self._state, [record.params.get(column["name"]) for column in self._columns]
        is_scored = state.is_scored(record)
        others = [
            _rounded(state.value(record, name), 12) if is_scored else None for name in state.revision.other_metrics
        ]
        return {
            **(
                {"others": others, "scored": is_scored and state.counts(record)}
                if others or state.revision.require
                else {}
            ),
            "trial": record.number,
            "status": record.status,
            "params": list(map(_cell, values)),
            "score": _rounded(record.score, 12),
            "ranked": self._state.loss(record) is not None and self._state.counts(record),
            "peak": _rounded(record.peak_memory, 3),
            "gpu": _rounded(record.peak_gpu_memory, 3),
            "started": round(record.started, 2),
            "time": round(record.duration, 2 if record.status not in UNFINISHED else None),
            "remark": self._remark(record),
        }

    def _named_curves(self, detail: Detail) -> dict[str, Curve]:
        for name in metric_order(self._state, list(detail.curves)):
            if name not in self._metrics and (
                len(self._metrics) < _MOST_METRICS or name == self._state.revision.metric
            ):
                self._metrics.append(name)
        logged = {f"metric:{name}": detail.curves[name] for name in self._metrics if name in detail.curves}
        return {"memory": detail.memory, "gpu": detail.gpu_memory, **logged}

    def _new_points(self, record: TrialRecord) -> list[Any]:
        """Entries of [trial, curve, whether it starts afresh, steps, values]."""
        shown, cursors = self._sent_up_to.pop(record.number, (0, {}))
        cursors = cursors if shown == record.runs.index(record.run) else {}
        share = _POINT_BUDGET // max(1, summary.total(self._state), len(self._state.trials))
        most = _MOST_POINTS if record is self._state.best else min(max(share, _FEWEST_POINTS), _MOST_POINTS)
        entries = []
        for key, curve in self._named_curves(record.run.detail).items():
            timed = not key.startswith("metric:")  # These are thinned in place, so their cursor is a time.
            start = (
                0
                if key not in cursors
                else bisect.bisect_right(curve.steps, cursors[key])
                if timed
                else int(cursors[key])
            )
            if start < len(curve):
                entries.append(
                    [record.number, key, key not in cursors, *_series(curve, min(most, 60) if start else most, start)]
                )
                cursors[key] = curve.steps[-1] if timed else len(curve)
        if record.status in UNFINISHED:
            self._sent_up_to[record.number] = (record.runs.index(record.run), cursors)
        return entries

    def news(self, state: Snapshot) -> Message | None:
        records = self._move_to(state)
        self._sample_kernel()
        curves = [entry for record in records[-_MOST_CURVES:] for entry in self._new_points(record)]
        rows = []
        for record in records:
            row, before = self._row(record), self._sent_rows.pop(record.number, {})
            if differing := {key: value for key, value in row.items() if before.get(key, row) != value}:
                rows.append({"trial": record.number} | differing)
            if record.status in UNFINISHED:
                self._sent_rows[record.number] = row
        head = {key: value for key, value in self._head().items() if self._sent_head.get(key, self) != value}
        self._sent_head |= head
        kernel, self._kernel_sent = self.kernel[self._kernel_sent :], len(self.kernel)
        parts = {"head": head, "rows": rows, "curves": curves, "kernel": kernel}
        return {"type": "news"} | {key: part for key, part in parts.items() if part} if any(parts.values()) else None

    def everything(self, state: Snapshot) -> Message:
        self._move_to(state)
        self._sent_up_to = {}
        self._columns = parameter_columns(state)
        drawn = dict.fromkeys(filter(None, [state.best, *state.trials[-_MOST_CURVES:]]))
        curves = [entry for record in drawn for entry in self._new_points(record)]
        self._sent_head, self._kernel_sent = self._head(), len(self.kernel)
        rows = list(map(self._row, state.trials))
        self._sent_rows = {row["trial"]: row for row in rows if row["status"] in UNFINISHED}
        return {
            "type": "everything",
            "head": dict(self._sent_head),
            "rows": rows,
            "curves": curves,
            "kernel": list(self.kernel),
        }

    def detail(self, record: TrialRecord, with_curves: bool = True) -> Message:
        curves = self._named_curves(record.run.detail) if with_curves and record.status not in UNFINISHED else {}
        attempts = [f"{each.status} with {format_params(each.params)}" for each in record.attempts]
        scores = objectives.repeat_scores(record, self._state.revision)
        repeats = [f"{run.repeat}: {format_value(scores.get(run.repeat, run.status))}" for run in record.current]
        return {
            "type": "detail",
            "repeats": "\n".join(repeats) if len(repeats) > 1 else "",
            "trial": record.number,
            "error": record.error or "",
            "leak": str(record.run.leak or ""),
            "leftovers": "\n".join(record.run.leftovers),
            "attempts": "\n".join(attempts) if len(attempts) > 1 else "",
            "output": record.run.detail.output,
            "displays": [each["data"] for each in record.run.detail.displays],
            "code": code_for(self._state, self._source, record),
            "curves": [[record.number, key, True, *_series(curve, 2000)] for key, curve in curves.items() if curve],
        }
