"""A sweep as messages for the dashboard: all of it, or only what is new."""

import bisect
import itertools
import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import psutil

from labtrials.analysis.advice.failures import shared_values
from labtrials.core.curves import Curve, Detail
from labtrials.core.thinning import thin
from labtrials.core.trials import BAD, UNFINISHED, TrialRecord
from labtrials.core.units import format_params, format_size
from labtrials.results import causes
from labtrials.results.digits import digits_for
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.ui import summary
from labtrials.ui.charts.axes import metric_axis
from labtrials.ui.charts.live import LiveCharts
from labtrials.ui.charts.scores import failure_mark
from labtrials.ui.columns import metric_order, other_metrics, parameter_columns, parameters_of
from labtrials.ui.details import last_figure
from labtrials.ui.rows import rounded, row

Message = dict[str, Any]

_POINT_BUDGET = 30_000
_FEWEST_POINTS, _MOST_POINTS = 24, 600
_METRICS_AT_FIRST = 16
"""The curves of any others are sent once they are chosen."""
_MOST_CURVES = 1000


def _series(curve: Curve, most: int, start: int = 0) -> tuple[list[Any], list[Any]]:
    kept = thin(curve.values, most, start)
    return [round(curve.steps[at], 2) for at in kept], [rounded(curve.values[at], 7) for at in kept]


class _Cursor(NamedTuple):
    length: int
    step: float


def _first_unsent(curve: Curve, sent: _Cursor | None, is_timed: bool) -> int:
    """Curves of memory are thinned in place, so they go by time. A resumed trial may have cut a metric's."""
    if sent is None:
        return 0
    if is_timed:
        return bisect.bisect_right(curve.steps, sent.step)
    return sent.length if len(curve) >= sent.length and curve.steps[sent.length - 1] == sent.step else 0


def _failures(state: Snapshot) -> list[Message]:
    groups = causes.groups_of(state.trials)[:20]
    shared = list(shared_values(state, [group.trials for group in groups]))
    return [
        {
            "key": causes.key_of(trials[0]),
            "cause": cause,
            "count": len(trials),
            "trial": trials[0].number,
            "shared": shared[at],
            "mark": failure_mark(at),
        }
        for at, (cause, trials) in enumerate(groups)
    ]


class Feed:
    """It remembers what it has sent. `printed` has the notes that are in the cell's output already."""

    def __init__(
        self,
        state: Snapshot,
        printed: Collection[str] = (),
        runnable: bool = False,
        metrics_at_first: int = _METRICS_AT_FIRST,
    ) -> None:
        self._state, self._printed, self._runnable = state, printed, runnable
        self._sent_up_to: dict[int, tuple[int, dict[str, _Cursor]]] = {}
        self._sent_rows: dict[int, Message] = {}
        self._sent_head: Message = {}
        self._metrics: dict[str, bool] = {}
        """Each that has been logged, and whether its curves are sent."""
        self._metrics_at_first, self._has_figures, self._leak = metrics_at_first, False, ""
        self._columns, self._others = parameter_columns(state), other_metrics(state)
        self._failures: list[Message] = []
        self._baseline: int | None = None
        self._extension = summary.best_extension_line(state)
        self._failures_at: tuple[object, ...] = ()
        self._charts = LiveCharts()
        self.kernel: list[tuple[float, int]] = []
        self._kernel_sent = 0

    def _move_to(self, state: Snapshot) -> list[TrialRecord]:
        """Returns the trials that have changed."""
        before, self._state = self._state, state
        pairs = [(new, old) for new, old in itertools.zip_longest(state.trials, before.trials) if new is not old]
        changed = [new for new, _ in pairs]
        known = {column["name"] for column in self._columns}
        if any(set(parameters_of(state, trial)) - known for trial in changed):
            # New ones go last, so that the rows stay right.
            self._columns = [*self._columns, *(each for each in parameter_columns(state) if each["name"] not in known)]
        others, self._others = self._others, other_metrics(state)
        has_other_columns = state.revision.metric != before.revision.metric or others != self._others
        was_confirmed = any(new.confirmed_repeats != old.confirmed_repeats for new, old in pairs if old)
        if any(trial.extends is not None for trial in changed):  # Each says its rank among the others.
            changed = list(dict.fromkeys([*changed, *(trial for trial in state.trials if trial.extends is not None)]))
            self._extension = summary.best_extension_line(state)
        has_a_new_baseline = state.revision.is_ablation and state.baseline in changed
        touches_any_row = has_other_columns or was_confirmed or has_a_new_baseline or state.blend is not before.blend
        return list(state.trials) if touches_any_row else changed

    def _sample_kernel(self) -> None:
        interval = 1 + len(self.kernel) / 50
        if (
            self._state.running
            and not self._state.runner
            and (not self.kernel or time.time() - self.kernel[-1][0] > interval)
        ):
            self.kernel.append((round(time.time(), 2), psutil.Process().memory_info().rss))

    def _head(self) -> Message:
        state = self._state
        bad = sum(state.tally.get(status, 0) for status in BAD)
        # What a group shares changes with every trial, but less and less.
        if self._failures_at != (
            now := (bad, state.running, state.revision.metric, round(20 * math.log1p(state.done)))
        ):
            self._failures, self._failures_at = _failures(state), now
            self._leak = summary.leak_line(state).partition("\n")[0]
            self._baseline = state.baseline.number if state.baseline else None
        best, machine = state.best, state.machine
        cap = machine.cap if machine else state.trials[-1].run.limits.get("cap") if state.trials else None
        failure = "" if state.error is None or state.revision.single else str(state.error).partition("\n")[0]
        notes = [note.text for note in state.notes if note.text not in self._printed][-5:]
        return {
            "title": summary.title(state),
            "goal": summary.goal(state),
            "origin": summary.score_line(state),
            "learnt": summary.learnt_line(state),
            "metric": state.revision.metric,
            "maximize": state.revision.maximize,
            "others": [{"name": name, "unit": metric_axis(state, name).unit} for name in self._others],
            "charts": self._charts.frames,
            "nobest": summary.no_best(state),
            "single": state.revision.single,
            "state": "running" if state.phase == "stopping" else state.phase,
            "runnable": state.runner.obeys_us if state.runner else self._runnable,
            "elsewhere": summary.where_it_runs(state),
            "done": state.done,
            "total": None if summary.has_no_total(state) else summary.total(state),
            "share": round(summary.share_done(state), 3),
            "left": summary.time_left(state) or summary.ending(state),
            "workers": state.workers,
            "best": best
            and {
                "trial": best.number,
                "score": summary.best_score(state, best),
                "params": format_params(shown_params(state, best)),
                "others": summary.other_values(state, best),
            },
            "columns": self._columns,
            "metrics": metric_order(state, list(self._metrics)),
            "unsent": [name for name, is_sent in self._metrics.items() if not is_sent],
            "figures": self._has_figures,
            "digits": digits_for(state),
            "baseline": self._baseline,
            "cap": rounded(cap, 3),
            "free": format_size(rounded(max(0, machine.free), 2) or 0) if machine and state.running else "",
            "notes": [*filter(None, [*notes, self._leak, state.unsaved, failure])],
            "failures": self._failures,
            "advice": [*filter(None, [self._extension]), *summary.findings(state)],
            "ablation": state.revision.is_ablation,
        }

    def _rows(self, records: Collection[TrialRecord]) -> list[Message]:
        names = [column["name"] for column in self._columns]
        return [row(self._state, record, names, self._others) for record in records]

    def _named_curves(self, detail: Detail) -> dict[str, Curve]:
        for name in metric_order(self._state, list(detail.curves)):
            self._metrics.setdefault(name, len(self._metrics) < self._metrics_at_first)
            self._metrics[name] |= name == self._state.revision.metric
        self._has_figures = self._has_figures or last_figure(detail) is not None
        logged = {f"metric:{name}": curve for name, curve in detail.curves.items() if self._metrics[name]}
        return {"memory": detail.memory, "gpu": detail.gpu_memory, **logged}

    def _new_points(self, record: TrialRecord) -> list[Any]:
        """Entries of [trial, curve, whether it starts afresh, steps, values]."""
        shown, cursors = self._sent_up_to.pop(record.number, (0, {}))
        cursors = cursors if shown == record.runs.index(record.run) else {}
        share = _POINT_BUDGET // max(1, summary.total(self._state), len(self._state.trials))
        most = _MOST_POINTS if record is self._state.best else min(max(share, _FEWEST_POINTS), _MOST_POINTS)
        entries = []
        for key, curve in self._named_curves(record.run.detail).items():
            start = _first_unsent(curve, cursors.get(key), is_timed=not key.startswith("metric:"))
            if start < len(curve):
                entries.append(
                    [record.number, key, not start, *_series(curve, min(most, 60) if start else most, start)]
                )
                cursors[key] = _Cursor(len(curve), curve.steps[-1])
        if record.status in UNFINISHED:
            self._sent_up_to[record.number] = (record.runs.index(record.run), cursors)
        return entries

    def _kernel_points(self) -> list[tuple[float, int]]:
        """The samples of the kernel's memory that have not been sent, in seconds of the sweep."""
        unsent, self._kernel_sent = self.kernel[self._kernel_sent :], len(self.kernel)
        return [(round(self._charts.clock.seconds_at(taken), 2), size) for taken, size in unsent]

    def news(self, state: Snapshot) -> Message | None:
        records = self._move_to(state)
        self._sample_kernel()
        curves = [entry for record in records[-_MOST_CURVES:] for entry in self._new_points(record)]
        rows = self._charts.new_marks(state, records)
        for new in self._rows(records):
            before = self._sent_rows.pop(new["trial"], {})
            if differing := {key: value for key, value in new.items() if before.get(key, new) != value}:
                rows[new["trial"]] = differing | rows.get(new["trial"], {})
            if new["status"] in UNFINISHED:
                self._sent_rows[new["trial"]] = new
        head = {key: value for key, value in self._head().items() if self._sent_head.get(key, self) != value}
        self._sent_head |= head
        parts = {
            "head": head,
            "rows": [{"trial": number} | rows[number] for number in sorted(rows)],
            "categories": self._charts.new_categories(state, records, self._columns),
            "curves": curves,
            "kernel": self._kernel_points(),
        }
        return {"type": "news"} | {key: part for key, part in parts.items() if part} if any(parts.values()) else None

    def everything(self, state: Snapshot) -> Message:
        self._move_to(state)
        self._sent_up_to, self._kernel_sent, self._charts = {}, 0, LiveCharts()
        self._columns = parameter_columns(state)
        drawn = dict.fromkeys(filter(None, [state.best, *state.trials[-_MOST_CURVES:]]))
        curves = [entry for record in drawn for entry in self._new_points(record)]
        rows, marks = self._rows(state.trials), self._charts.new_marks(state, state.trials)
        self._sent_head = self._head()
        self._sent_rows = {sent["trial"]: sent for sent in rows if sent["status"] in UNFINISHED}
        return {
            "type": "everything",
            "head": dict(self._sent_head),
            "rows": [fields | marks[fields["trial"]] for fields in rows],
            "categories": self._charts.new_categories(state, state.trials, self._columns),
            "curves": curves,
            "kernel": self._kernel_points(),
        }

    def send_too(self, metric: str) -> None:
        self._metrics[metric] = True

    def whole_curves(self, record: TrialRecord) -> list[Any]:
        """For one that has been selected."""
        curves = self._named_curves(record.run.detail) if record.status not in UNFINISHED else {}
        return [[record.number, key, True, *_series(curve, 2000)] for key, curve in curves.items() if curve]
