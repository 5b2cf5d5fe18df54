"""A study as messages for the dashboard: all of it, or only what is new."""

import bisect
import math
import time
from typing import Any

import psutil

from labtrials.core.dimensions import Choice
from labtrials.core.records import UNFINISHED, Curve, Detail, Record, format_params, format_value
from labtrials.core.thinning import thin
from labtrials.core.units import format_duration, format_size
from labtrials.tuning.study import Listener, Study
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


def metric_order(study: Study, names: list[str]) -> list[str]:
    first = [name for name in dict.fromkeys((study.metric, "val_loss", "loss")) if name in names]
    return [*filter(None, first), *(name for name in names if name not in first)]


def parameter_columns(study: Study) -> list[Message]:
    names = {**study.revision.space, **{name: None for record in study.records[-200:] for name in record.params}}
    columns = []
    for name in names:
        dimension = study.space.axes[name].dimension if name in study.space.axes else None
        varies = study.revision.single or dimension is None or dimension.size != 1
        log = getattr(dimension, "log", False)
        columns.append({"name": name, "varies": varies, "log": log, "choice": isinstance(dimension, Choice)})
    return columns


class Feed(Listener):
    def __init__(self, study: Study) -> None:
        self._study = study
        self.progress = summary.Progress(study)
        self._dirty: dict[Record, None] = {}
        self._sent_up_to: dict[int, tuple[Detail, dict[str, float]]] = {}
        self._sent_rows: dict[int, Message] = {}
        self._sent_head: Message = {}
        self._metrics: list[str] = []
        self._columns = parameter_columns(study)
        self._failed = [record for record in study.records if record.cause]
        self._failures: list[Message] | None = None
        self._process = psutil.Process()
        self.kernel: list[tuple[float, int]] = []
        self._kernel_sent = 0

    def changed(self, record: Record) -> None:
        self._dirty[record] = None
        self.progress.changed(record)
        if record.cause:
            self._failed.append(record)
            self._failures = None

    def _sample_kernel(self) -> None:
        interval = 1 + len(self.kernel) / 50
        if self._study.running and (not self.kernel or time.time() - self.kernel[-1][0] > interval):
            self.kernel.append((round(time.time(), 2), self._process.memory_info().rss))

    def _head(self) -> Message:
        study, progress, machine = self._study, self.progress, self._study.machine
        if self._failures is None:
            groups = summary.failures(self._failed)[:20]
            self._failures = [
                {"cause": cause, "count": len(group), "trial": group[0].number} for cause, group in groups
            ]
        best, failure = (
            study.best,
            [str(study.error).partition("\n")[0]] if study.error and not study.revision.single else [],
        )
        return {
            "title": summary.title(study),
            "goal": summary.goal(study),
            "metric": study.metric,
            "maximize": study.revision.maximize,
            "single": study.revision.single,
            "state": "idle" if not study.running else "paused" if study.paused else "running",
            "runnable": study.source is not None and study.options.isolation != "none",
            "done": progress.done,
            "total": progress.total,
            "share": round(progress.partly_done() / max(1, progress.total), 3),
            "left": progress.time_left(),
            "workers": study.workers,
            "best": best
            and {"trial": best.number, "score": format_value(best.score), "params": format_params(best.params)},
            "columns": self._columns,
            "metrics": metric_order(study, self._metrics),
            "cap": _rounded(
                machine.cap if machine else study.records[-1].limits.get("cap") if study.records else None, 3
            ),
            "free": format_size(_rounded(max(0, machine.free), 2) or 0) if machine and study.running else "",
            "notes": [note for note in study.notes if note not in study.printed][-5:] + failure,
            "failures": self._failures,
        }

    def _remark(self, record: Record) -> str:
        live, stall = self._study.live.get(record.number), self._study.options.stall
        if live and stall and live.idle > max(1, min(stall / 4, 30)):
            return f"⚠ no progress for {format_duration(round(live.idle))}; ends at {format_duration(stall)}"
        if record.leak:
            return f"⚠ leak: {str(record.leak).splitlines()[0]}"
        if live:
            return live.progress[1] if live.progress else ""
        if record.status not in ("cancelled", *UNFINISHED) and not self._study.counts(record):
            return "does not count with today's space and limits"
        shrunk = len(record.attempts) > 1 and f"shrunk; {len(record.attempts)} attempts"
        leftovers = record.leftovers and f"{len(record.leftovers)} left over, and ended"
        return record.cause or shrunk or leftovers or ""

    def _row(self, record: Record) -> Message:
        values = [record.params.get(column["name"]) for column in self._columns]
        return {
            "trial": record.number,
            "status": record.status,
            "params": list(map(_cell, values)),
            "score": _rounded(record.score, 12),
            "ranked": self._study.loss(record) is not None and self._study.counts(record),
            "peak": _rounded(record.peak_memory, 3),
            "gpu": _rounded(record.peak_gpu_memory, 3),
            "started": round(record.started, 2),
            "time": round(record.duration, 2 if record.status not in UNFINISHED else None),
            "remark": self._remark(record),
        }

    def _named_curves(self, detail: Detail) -> dict[str, Curve]:
        for name in metric_order(self._study, list(detail.curves)):
            if name not in self._metrics and len(self._metrics) < _MOST_METRICS:
                self._metrics.append(name)
        logged = {f"metric:{name}": detail.curves[name] for name in self._metrics if name in detail.curves}
        return {"memory": detail.memory, "gpu": detail.gpu_memory, **logged}

    def _new_points(self, record: Record) -> list[Any]:
        """Entries of [trial, curve, whether it starts afresh, steps, values]."""
        detail, cursors = self._sent_up_to.pop(record.number, (None, {}))
        cursors = cursors if detail is record.detail else {}
        share = _POINT_BUDGET // max(1, self.progress.total, len(self._study.records))
        most = _MOST_POINTS if record is self._study.best else min(max(share, _FEWEST_POINTS), _MOST_POINTS)
        entries = []
        for key, curve in self._named_curves(record.detail).items():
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
            self._sent_up_to[record.number] = (record.detail, cursors)
        return entries

    def news(self) -> Message | None:
        self._sample_kernel()
        records, self._dirty = list(self._dirty), {}
        curves = [entry for record in records for entry in self._new_points(record)]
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

    def everything(self) -> Message:
        study = self._study
        self._dirty, self._sent_up_to = {}, {}
        self._columns = parameter_columns(study)
        drawn = dict.fromkeys(filter(None, [study.best, *study.records[-_MOST_CURVES:]]))
        curves = [entry for record in drawn for entry in self._new_points(record)]
        self._sent_head, self._kernel_sent = self._head(), len(self.kernel)
        rows = list(map(self._row, study.records))
        self._sent_rows = {row["trial"]: row for row in rows if row["status"] in UNFINISHED}
        return {
            "type": "everything",
            "head": dict(self._sent_head),
            "rows": rows,
            "curves": curves,
            "kernel": list(self.kernel),
        }

    def detail(self, record: Record, with_curves: bool = True) -> Message:
        curves = self._named_curves(record.detail) if with_curves and record.status not in UNFINISHED else {}
        attempts = [f"{each.status} with {format_params(each.params)}" for each in record.attempts]
        return {
            "type": "detail",
            "trial": record.number,
            "error": record.error or "",
            "leak": str(record.leak or ""),
            "leftovers": "\n".join(record.leftovers),
            "attempts": "\n".join(attempts) if len(attempts) > 1 else "",
            "output": record.detail.output,
            "displays": [each["data"] for each in record.detail.displays],
            "code": code_for(self._study, record),
            "curves": [[record.number, key, True, *_series(curve, 2000)] for key, curve in curves.items() if curve],
        }
