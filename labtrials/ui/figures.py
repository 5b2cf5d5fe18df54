"""A sweep as plotly figures, for users to restyle and save."""

import html
import math
from collections.abc import Callable, Sequence
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.records import Curve, TrialRecord, format_params, format_value
from labtrials.core.thinning import thin
from labtrials.core.units import MB
from labtrials.tuning.importance import importance
from labtrials.tuning.snapshot import Snapshot
from labtrials.ui.feed import metric_order, parameter_columns

_BEST, _OTHERS = "#e07b00", "#848b94"


def _text(content: object) -> str:
    return html.escape(str(content), quote=False)  # plotly reads tags, but not &quot;.


def _score(state: Snapshot) -> str:
    return _text(state.revision.metric or "score")


def _dots(records: Sequence[TrialRecord], xs: Sequence[Any]) -> Any:
    texts = [_text(f"trial {record.number}: {format_params(record.params)}") for record in records]
    scores = [record.score for record in records]
    return go.Scatter(x=list(xs), y=scores, hovertext=texts, mode="markers", marker_color=_OTHERS, name="trials")


def _lines(state: Snapshot, pick: Callable[[TrialRecord], Curve | None], divisor: float = 1) -> Any:
    figure = go.Figure()
    for record in sorted(state.trials, key=lambda record: record is state.best):
        if curve := pick(record):
            kept, best = thin(curve.values, 2000), record is state.best
            figure.add_scatter(
                x=[curve.steps[at] for at in kept],
                y=[curve.values[at] / divisor for at in kept],
                name=f"trial {record.number}" + " (best)" * best,
                line={"color": _BEST if best else _OTHERS, "width": 3 if best else 1},
                mode="lines" if len(kept) > 1 else "markers",
                showlegend=best,
            )
    return figure


def _curves(state: Snapshot, metric: str | None) -> Any:
    names = metric_order(state, list({name: None for record in state.trials for name in record.run.detail.curves}))
    if metric is not None and metric not in names:
        raise SetupError(
            f"No trial logged {metric!r}.{did_you_mean(metric, names)} Logged: {', '.join(names) or 'nothing'}."
        )
    name = metric or next(iter(names), "")
    figure = _lines(state, lambda record: record.run.detail.curves.get(name))
    return figure.update_layout(xaxis_title="step", yaxis_title=_text(name))


def _memory(state: Snapshot) -> Any:
    figure = _lines(state, lambda record: record.run.detail.memory, MB)
    for trace in _lines(state, lambda record: record.run.detail.gpu_memory, MB).data:
        figure.add_trace(trace.update(name=f"{trace.name}, GPU", line_dash="dot"))
    return figure.update_layout(xaxis_title="seconds into the trial", yaxis_title="memory (MB)")


def _improving(state: Snapshot, records: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Those that beat all before them."""
    found, best = [], math.inf
    for record in records:
        if (loss := state.loss(record)) is not None and loss < best:
            found.append(record)
            best = loss
    return found


def _with_front(state: Snapshot, position: dict[TrialRecord, float], name: str) -> Any:
    records = sorted(state.ranked(), key=position.__getitem__)
    front = _improving(state, records)
    figure = go.Figure([_dots(records, [position[record] for record in records])])
    line = {"color": _BEST, "shape": "hv"}
    figure.add_scatter(x=[position[each] for each in front], y=[each.score for each in front], line=line, name=name)
    return figure.update_layout(yaxis_title=_score(state))


def _best(state: Snapshot) -> Any:
    """Time in which no trial ran, as between two runs of the cell, is left out."""
    ends, clock, covered = {}, 0.0, -math.inf
    for record in sorted(state.trials, key=lambda record: record.started):
        end = record.started + record.duration
        clock += max(0.0, end - max(covered, record.started))
        covered = max(covered, end)
        ends[record] = clock - (covered - end)
    return _with_front(state, ends, "best so far").update_layout(xaxis_title="seconds")


def _pareto(state: Snapshot) -> Any:
    peaks = {record: record.peak_memory / MB for record in state.trials}
    return _with_front(state, peaks, "Pareto front").update_layout(xaxis_title="peak memory (MB)")


def _values(records: Sequence[TrialRecord], name: str) -> tuple[list[Any], bool]:
    values = [record.params.get(name) for record in records]
    numeric = all(type(value) in (int, float) or value is None for value in values)
    return values if numeric else [_text(format_value(value)) for value in values], numeric


def _parameters(state: Snapshot) -> Any:
    columns, records = [each for each in parameter_columns(state) if each["varies"]], state.ranked()
    across = min(4, len(columns)) or 1
    figure = make_subplots(math.ceil(len(columns) / across) or 1, across, shared_yaxes=True)
    for index, column in enumerate(columns):
        place, (values, numeric) = (
            {"row": index // across + 1, "col": index % across + 1},
            _values(records, column["name"]),
        )
        figure.add_trace(_dots(records, values), **place)
        kind = "category" if not numeric else "log" if column["log"] else "linear"
        figure.update_xaxes(title=_text(column["name"]), type=kind, **place)
    return figure.update_yaxes(title=_score(state), col=1).update_layout(showlegend=False)


def _parallel(state: Snapshot) -> Any:
    records, axes = state.ranked()[::-1], []
    for column in (each for each in parameter_columns(state) if each["varies"]):
        (values, numeric), label = _values(records, column["name"]), _text(column["name"])
        if not numeric or column["choice"]:
            ticks = sorted(set(values), key=lambda value: (value is None, value))
            named = {"tickvals": list(range(len(ticks))), "ticktext": [*map(str, ticks)]}
            axes.append({"label": label, "values": [*map(ticks.index, values)], **named})
        elif column["log"]:
            axes.append({"label": f"log10 {label}", "values": [math.log10(each) if each else None for each in values]})
        else:
            axes.append({"label": label, "values": values})
    scores = [record.score for record in records]
    line = {"color": scores, "colorscale": "Viridis", "reversescale": not state.revision.maximize}
    return go.Figure([go.Parcoords(dimensions=[*axes, {"label": _score(state), "values": scores}], line=line)])


def _importance(state: Snapshot) -> Any:
    shares = importance(state)
    bars = go.Bar(x=list(shares.values()), y=[*map(_text, shares)], orientation="h", marker_color=_BEST)
    return go.Figure([bars]).update_layout(
        xaxis_title="importance", yaxis={"autorange": "reversed", "type": "category"}
    )


def plotly_figure(state: Snapshot, kind: str, metric: str | None) -> Any:
    makers: dict[str, Callable[[Snapshot], Any]] = {
        "curves": lambda study: _curves(state, metric),
        "memory": _memory,
        "best": _best,
        "parameters": _parameters,
        "parallel": _parallel,
        "importance": _importance,
        "pareto": _pareto,
    }
    if kind not in makers:
        raise SetupError(f"There is no plot {kind!r}.{did_you_mean(kind, makers)} There are: {', '.join(makers)}.")
    return makers[kind](state).update_layout(template="plotly_white")
