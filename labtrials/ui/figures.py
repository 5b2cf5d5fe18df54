"""A sweep as plotly figures, for users to restyle and save."""

import html
import math
from collections.abc import Callable, Sequence
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from labtrials.analysis.importance import importance
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.thinning import thin
from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_params
from labtrials.results import causes
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.ui.charts import curves, scores
from labtrials.ui.charts.axes import Axis, categories
from labtrials.ui.charts.clock import Clock
from labtrials.ui.columns import parameter_columns

_BEST, _OTHERS, _BAD = "#e07b00", "#848b94", "#c62f35"
_STYLES: dict[str | None, dict[str, Any]] = {
    "best": {"color": _BEST, "symbol": "star", "size": 14},
    "ranked": {"color": _OTHERS, "symbol": "circle", "size": 6},
    "breaking": {"color": _BAD, "symbol": "circle-open", "size": 6},
}


def _text(content: object) -> str:
    return html.escape(str(content), quote=False)  # plotly reads tags, but not &quot;.


def _titled(figure: Any, x: Axis, y: Axis) -> Any:
    x_title, y_title = (_text(f"{axis.title} ({axis.unit})" if axis.unit else axis.title) for axis in (x, y))
    return figure.update_layout(xaxis_title=x_title, yaxis_title=y_title)


def _markers(state: Snapshot, trials: Sequence[TrialRecord], **trace: Any) -> Any:
    hover = [_text(f"trial {trial.number}: {format_params(shown_params(state, trial))}") for trial in trials]
    return go.Scatter(hovertext=hover, mode="markers", **trace)


def _score_style(state: Snapshot, trials: Sequence[TrialRecord]) -> dict[str, Any]:
    """Each point has its own style, so that the best trial needs no trace of its own."""
    kinds = ["best" if trial is state.best else scores.standing(state, trial) for trial in trials]
    style = {part: [_STYLES[kind][part] for kind in kinds] for part in ("color", "symbol", "size")}
    return style | {"opacity": 1, "line": {"width": 0}}  # plotly would take points of several sizes for bubbles.


def _curve_figure(state: Snapshot, chart: curves.CurveChart) -> Any:
    figure = go.Figure()
    for trial in sorted(chart.curves, key=lambda trial: trial is state.best):
        curve, is_best = chart.curves[trial], trial is state.best
        if curve:
            kept = thin(curve.values, 2000)
            figure.add_scatter(
                x=[curve.steps[at] for at in kept],
                y=[curve.values[at] / chart.y.divisor for at in kept],
                name=f"trial {trial.number} (best)" if is_best else f"trial {trial.number}",
                line={"color": _BEST if is_best else _OTHERS, "width": 3 if is_best else 1},
                mode="lines" if len(kept) > 1 else "markers",
                showlegend=is_best,
            )
    return _titled(figure, chart.x, chart.y)


def _curves(state: Snapshot, metric: str | None) -> Any:
    names = curves.logged_metrics(state, state.trials)
    if metric is not None and metric not in names:
        raise SetupError(
            f"No trial logged {metric!r}.{did_you_mean(metric, names)} Logged: {', '.join(names) or 'nothing'}."
        )
    return _curve_figure(state, curves.metric_curves(state.trials, metric or next(iter(names), "")))


def _memory(state: Snapshot) -> Any:
    figure = _curve_figure(state, curves.memory_curves(state.trials))
    for trace in _curve_figure(state, curves.memory_curves(state.trials, gpu=True)).data:
        figure.add_trace(trace.update(name=f"{trace.name}, GPU", line_dash="dot"))
    return figure


def _score_figure(state: Snapshot, chart: scores.ScoreChart, line_name: str) -> Any:
    def placed(dots: list[scores.Dot]) -> dict[str, list[float]]:
        return {"x": [dot.x for dot in dots], "y": [dot.y for dot in dots]}

    ranked, breaking = [dot.trial for dot in chart.dots], [dot.trial for dot in chart.breaking]
    figure = go.Figure(_markers(state, ranked, name="trials", marker=_score_style(state, ranked), **placed(chart.dots)))
    figure.add_scatter(name=line_name, line={"color": _BEST, "shape": "hv"}, **placed(chart.line))
    if breaking:
        cross = {"color": _BAD, "symbol": "x"}
        figure.add_trace(_markers(state, breaking, name="break a limit", marker=cross, **placed(chart.breaking)))
    for limit in chart.limits:
        add_line = figure.add_vline if limit.axis == "x" else figure.add_hline
        add_line(limit.value, annotation_text=_text(limit.text), line={"color": _BAD, "dash": "dash"})
    return _titled(figure, chart.x, chart.y)


def _values(params: Sequence[dict[str, Any]], column: dict[str, Any]) -> tuple[list[Any], list[str]]:
    """Each trial's value, or None if it has none, and the labels of the parameter's categories."""
    name = column["name"]
    order = categories(column, [values[name] for values in params if name in values])
    if not order:
        return [values.get(name) for values in params], []
    return [_text(values[name]) if name in values else None for values in params], [*dict.fromkeys(map(_text, order))]


def _parameters(state: Snapshot, metric: str) -> Any:
    """A trial that failed has no score, so it is marked along the top."""
    scored = state.scored
    ys = [state.value(trial, metric) for trial in scored]
    groups = [(scored, _markers(state, scored, y=ys, name="trials", marker=_score_style(state, scored)))]
    for rank, (cause, trials) in enumerate(causes.groups_of(state.trials)):
        failed = [trial for trial in trials if scores.standing(state, trial) == "failed"]
        marker = {"color": _BAD, "symbol": scores.failure_mark(rank)[1]}
        if failed:
            trace = _markers(state, failed, y=[1] * len(failed), name=_text(cause), marker=marker, cliponaxis=False)
            groups.append((failed, trace.update(legendgroup=marker["symbol"])))
    params = [shown_params(state, trial) for trials, _ in groups for trial in trials]

    columns = [column for column in parameter_columns(state) if column["varies"]]
    across = min(4, len(columns)) or 1
    down = math.ceil(len(columns) / across) or 1
    figure = make_subplots(down, across, shared_yaxes=True, specs=[[{"secondary_y": True}] * across] * down)
    for index, column in enumerate(columns):
        place = {"row": index // across + 1, "col": index % across + 1}
        values, order = _values(params, column)
        for trials, trace in groups:
            is_failure = trials is not scored
            trace.update(x=values[: len(trials)], showlegend=is_failure and index == 0)
            figure.add_trace(trace, secondary_y=is_failure, **place)
            values = values[len(trials) :]
        scale = {"type": "log" if column["log"] else "linear", "tickformat": ".6~g"}
        listed = {"type": "category", "categoryarray": order}
        figure.update_xaxes(listed if order else scale, title=_text(column["name"]), **place)
    figure.update_yaxes(range=[0, 1], visible=False, secondary_y=True)
    return figure.update_yaxes(title=_text(metric), col=1, secondary_y=False)


def _parallel(state: Snapshot, metric: str) -> Any:
    trials, axes = sorted(state.scored, key=state.losses, reverse=True), []
    params = [shown_params(state, trial) for trial in trials]
    for column in (column for column in parameter_columns(state) if column["varies"]):
        (values, order), label = _values(params, column), _text(column["name"])
        if order:
            places = {None: -1} | {category: at for at, category in enumerate(order)}
            ticks = {"tickvals": [*places.values()], "ticktext": ["(unused)", *order]}
            axes.append({"label": label, "values": [*map(places.get, values)], **ticks})
        elif column["log"]:
            axes.append({"label": f"log10 {label}", "values": [math.log10(x) if x else None for x in values]})
        else:
            axes.append({"label": label, "values": values})
    ys = [state.value(trial, metric) for trial in trials]
    line = {"color": ys, "colorscale": "Viridis", "reversescale": not state.revision.maximize}
    return go.Figure([go.Parcoords(dimensions=[*axes, {"label": _text(metric), "values": ys}], line=line)])


def _importance(state: Snapshot, metric: str) -> Any:
    shares = importance(state, metric)
    bars = go.Bar(x=list(shares.values()), y=[*map(_text, shares)], orientation="h", marker_color=_BEST)
    return go.Figure([bars]).update_layout(
        xaxis_title="importance", yaxis={"autorange": "reversed", "type": "category"}
    )


def plotly_figure(state: Snapshot, kind: str, metric: str | None) -> Any:
    trials, shown = state.trials, metric or state.revision.metrics[0]
    against = metric or next(iter(state.revision.other_metrics), "peak_memory")
    makers: dict[str, Callable[[], Any]] = {
        "curves": lambda: _curves(state, metric),
        "memory": lambda: _memory(state),
        "best": lambda: _score_figure(state, scores.against_time(state, trials, Clock(trials)), "best so far"),
        "parameters": lambda: _parameters(state, shown),
        "parallel": lambda: _parallel(state, shown),
        "importance": lambda: _importance(state, shown),
        "pareto": lambda: _score_figure(state, scores.against_metric(state, trials, against), "Pareto front"),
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
