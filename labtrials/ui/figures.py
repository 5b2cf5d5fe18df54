"""A sweep as plotly figures, for users to restyle and save."""

import html
import math
from collections.abc import Callable, Sequence
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from labtrials.analysis.importance import importance
from labtrials.core.curves import Curve
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.requirements import MEASURED
from labtrials.core.thinning import thin
from labtrials.core.trials import TrialRecord
from labtrials.core.units import MB, format_params
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives
from labtrials.ui import summary
from labtrials.ui.columns import metric_order, parameter_columns

_BEST, _OTHERS, _BAD = "#e07b00", "#848b94", "#c62f35"
_MARKS = ("x", "triangle-up", "square", "triangle-down", "cross")
_UNITS = {
    "duration": (1, "duration (s)"),
    "peak_memory": (MB, "peak memory (MB)"),
    "peak_gpu_memory": (MB, "peak GPU memory (MB)"),
}


def _text(content: object) -> str:
    return html.escape(str(content), quote=False)  # plotly reads tags, but not &quot;.


def _hover(state: Snapshot, records: Sequence[TrialRecord]) -> list[str]:
    return [_text(f"trial {each.number}: {format_params(shown_params(state, each))}") for each in records]


def _dots(state: Snapshot, records: Sequence[TrialRecord], xs: Sequence[Any], metric: str, **style: Any) -> Any:
    ys, style = [state.value(record, metric) for record in records], {"marker_color": _OTHERS, "name": "trials"} | style
    return go.Scatter(x=list(xs), y=ys, hovertext=_hover(state, records), mode="markers", **style)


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


def _with_front(state: Snapshot, position: dict[TrialRecord, float], name: str, sign: int = 1) -> Any:
    """Lower positions are better, times `sign`."""
    records = sorted(filter(position.__contains__, state.ranked()), key=lambda each: position[each] * sign)
    front, metric = _improving(state, records), state.revision.metrics[0]
    figure = go.Figure([_dots(state, records, [position[record] for record in records], metric)])
    line = {"color": _BEST, "shape": "hv"}
    figure.add_scatter(x=[position[each] for each in front], y=[each.score for each in front], line=line, name=name)
    if breaking := [each for each in state.scored if each in position and state.loss(each) is None]:
        style = {"marker_color": _BAD, "marker_symbol": "x", "name": "break a limit"}
        figure.add_trace(_dots(state, breaking, [position[record] for record in breaking], metric, **style))
    for limit in (each for each in state.revision.require if each.metric == metric):
        figure.add_hline(limit.bound, annotation_text=_text(limit), line={"color": _BAD, "dash": "dash"})
    return figure.update_layout(yaxis_title=_text(metric))


def _best(state: Snapshot) -> Any:
    """Time in which no trial ran, as between two runs of the cell, is left out."""
    ends, clock, covered = {}, 0.0, -math.inf
    for record in sorted(state.trials, key=lambda record: record.started):
        end = record.started + record.duration
        clock += max(0.0, end - max(covered, record.started))
        covered = max(covered, end)
        ends[record] = clock - (covered - end)
    return _with_front(state, ends, "best so far").update_layout(xaxis_title="seconds")


def _pareto(state: Snapshot, metric: str | None) -> Any:
    """Of a metric that is no objective and has no limit, less is taken to be better."""
    revision, records = state.revision, state.scored
    name = metric or next(iter(revision.other_metrics), "peak_memory")
    is_measured = all(objectives.is_measured(each.run, name) for each in records[:1]) and name in MEASURED
    divisor, title = _UNITS[name] if is_measured else (1, name)
    values = {each: value / divisor for each in records if (value := state.value(each, name)) is not None}
    signs = [each.sign for goals in (revision.objectives, revision.require) for each in goals if each.metric == name]
    figure = _with_front(state, values, "Pareto front", next(iter(signs), 1))
    for limit in (each for each in revision.require if each.metric == name):
        figure.add_vline(limit.bound / divisor, annotation_text=_text(limit), line={"color": _BAD, "dash": "dash"})
    return figure.update_layout(xaxis_title=_text(title))


def _values(params: Sequence[dict[str, Any]], column: dict[str, Any]) -> tuple[list[Any], list[str]]:
    """Each trial's, or None if it has none. For a parameter that is no range, also the order of its categories."""
    found = [each[column["name"]] for each in params if column["name"] in each]
    if not column["choice"] and all(type(value) in (int, float) for value in found):
        return [each.get(column["name"]) for each in params], []
    found.sort(key=lambda value: (0, value) if type(value) in (int, float) else (1, str(value)))
    labels = [_text(each[column["name"]]) if column["name"] in each else None for each in params]
    return labels, [*dict.fromkeys(map(_text, found))]


def _parameters(state: Snapshot, metric: str) -> Any:
    """A trial that failed has no score, so it is marked along the top."""
    columns, failures = [each for each in parameter_columns(state) if each["varies"]], summary.failures(state.trials)
    groups = [("", state.scored), *failures[: len(_MARKS)]]
    params, across = [shown_params(state, each) for _, group in groups for each in group], min(4, len(columns)) or 1
    down = math.ceil(len(columns) / across) or 1
    figure = make_subplots(down, across, shared_yaxes=True, specs=[[{"secondary_y": True}] * across] * down)
    for index, column in enumerate(columns):
        place, (values, order) = {"row": index // across + 1, "col": index % across + 1}, _values(params, column)
        for mark, (cause, group) in zip(("", *_MARKS), groups, strict=False):
            own, values = values[: len(group)], values[len(group) :]
            if not cause:
                figure.add_trace(_dots(state, group, own, metric, showlegend=False), **place)
                continue
            style = {"marker": {"color": _BAD, "symbol": mark}, "mode": "markers", "showlegend": not index}
            marks = go.Scatter(x=own, y=[1] * len(own), hovertext=_hover(state, group), name=_text(cause), **style)
            figure.add_trace(marks.update(legendgroup=mark, cliponaxis=False), secondary_y=True, **place)
        scale = {"type": "log" if column["log"] else "linear", "tickformat": ".6~g"}
        listed = {"type": "category", "categoryarray": order}
        figure.update_xaxes(listed if order else scale, title=_text(column["name"]), **place)
    figure.update_yaxes(range=[0, 1], visible=False, secondary_y=True)
    return figure.update_yaxes(title=_text(metric), col=1, secondary_y=False)


def _parallel(state: Snapshot, metric: str) -> Any:
    records, axes = sorted(state.scored, key=state.losses, reverse=True), []
    params = [shown_params(state, each) for each in records]
    for column in (each for each in parameter_columns(state) if each["varies"]):
        (values, order), label = _values(params, column), _text(column["name"])
        if order:
            places = {None: -1} | {each: at for at, each in enumerate(order)}
            ticks = {"tickvals": [*places.values()], "ticktext": ["(unused)", *order]}
            axes.append({"label": label, "values": [*map(places.get, values)], **ticks})
        elif column["log"]:
            axes.append({"label": f"log10 {label}", "values": [math.log10(each) if each else None for each in values]})
        else:
            axes.append({"label": label, "values": values})
    scores = [state.value(record, metric) for record in records]
    line = {"color": scores, "colorscale": "Viridis", "reversescale": not state.revision.maximize}
    return go.Figure([go.Parcoords(dimensions=[*axes, {"label": _text(metric), "values": scores}], line=line)])


def _importance(state: Snapshot, metric: str) -> Any:
    shares = importance(state, metric)
    bars = go.Bar(x=list(shares.values()), y=[*map(_text, shares)], orientation="h", marker_color=_BEST)
    return go.Figure([bars]).update_layout(
        xaxis_title="importance", yaxis={"autorange": "reversed", "type": "category"}
    )


def plotly_figure(state: Snapshot, kind: str, metric: str | None) -> Any:
    shown = metric or state.revision.metrics[0]
    makers: dict[str, Callable[[], Any]] = {
        "curves": lambda: _curves(state, metric),
        "memory": lambda: _memory(state),
        "best": lambda: _best(state),
        "parameters": lambda: _parameters(state, shown),
        "parallel": lambda: _parallel(state, shown),
        "importance": lambda: _importance(state, shown),
        "pareto": lambda: _pareto(state, metric),
    }
    if kind not in makers:
        raise SetupError(f"There is no plot {kind!r}.{did_you_mean(kind, makers)} There are: {', '.join(makers)}.")
    if metric and kind != "curves" and metric != state.revision.metrics[0]:
        if kind in ("memory", "best"):
            raise SetupError(
                f"The plot {kind!r} takes no metric. For {metric}, use 'curves', 'parameters' or 'pareto'."
            )
        constraints.refuse_unknown(metric, state.scored)
    return makers[kind]().update_layout(template="plotly_white")
