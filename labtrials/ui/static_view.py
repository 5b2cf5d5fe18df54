"""The view that is saved with a notebook: a picture and a table that need no script, no trust and no kernel."""

import base64
import html
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from labtrials.core import pareto
from labtrials.core.curves import Curve
from labtrials.core.requirements import format_metric
from labtrials.core.thinning import thin
from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_duration, format_size, format_value
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.ui import summary
from labtrials.ui.columns import metric_order, metric_values, other_metrics, parameter_columns

_ROWS, _CURVES, _POINTS, _COLUMNS = 10, 30, 40, 12
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 400, 190, 58, 24, 52, 24
# Readable on both light and dark pages.
_INK, _BEST = "#848b94", "#e07b00"


def _text(content: object) -> str:
    printable = "".join(each if each.isprintable() else " " for each in str(content)[:600])
    return html.escape(printable)


def _label(x: float, y: float, content: str, anchor: str = "start", colour: str = _INK) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{_text(content)}</text>'


def _panel(title: str, curves: Sequence[tuple[Curve, str]], write: Callable[[float], str], timed: bool) -> str:
    """Each curve comes with a label, which only the one that stands out has. One of a single point is a dot."""
    lines = [
        ([(c.steps[at], c.values[at]) for at in thin(c.values, _POINTS) if abs(c.values[at]) < 1e150], label)
        for c, label in curves
    ]
    xs, ys = ([point[axis] for points, _ in lines for point in points] or [0.0] for axis in (0, 1))
    left, right, low, high = 0.0 if timed else min(xs), max(xs), min(ys), max(ys)
    log = low > 0 and high / low > 50 and not timed
    scale: Callable[[float], float] = math.log if log else float

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = (x - left) / (right - left or 1), (scale(y) - scale(low)) / (scale(high) - scale(low) or 1)
        return _LEFT + across * (_WIDTH - _LEFT - _RIGHT), _HEIGHT - _BOTTOM - up * (_HEIGHT - _TOP - _BOTTOM)

    parts = [_label(_LEFT, 12, title + " (log scale)" * log)]
    for value in (low, math.sqrt(low * high) if log else (low + high) / 2, high):
        y = place(left, value)[1]
        parts.append(f'<path d="M{_LEFT} {y:.0f}H{_WIDTH - _RIGHT}" stroke="{_INK}" opacity=".2"/>')
        parts.append(_label(_LEFT - 6, y + 4, write(value), "end"))
    parts += [
        _label(
            place(x, low)[0],
            _HEIGHT - 8,
            format_duration(x) if timed else f"{x:.0f}" if x % 1 == 0 and abs(x) < 1e7 else f"{x:.3g}",
            "middle",
        )
        for x in {left, right}
    ]
    for points, label in sorted((line for line in lines if line[0]), key=lambda line: line[1]):
        path = " ".join("{:.0f},{:.1f}".format(*place(*point)) for point in [*points, points[-1]])
        style = f'stroke="{_BEST}" stroke-width="2.5"' if label else f'stroke="{_INK}" opacity=".45"'
        style += ' stroke-width="5"' * (len(points) == 1 and not label)
        parts.append(f'<polyline points="{path}" fill="none" stroke-linecap="round" {style}/>')
        if label:
            x, y = place(*points[-1])
            parts.append(_label(x + 5, y + 4, label, colour=_BEST))
    return "".join(parts)


def _front_panel(state: Snapshot) -> str:
    score, other = state.revision.metrics[:2]
    dots = [(Curve([trial.scores[1::-1]]), "") for trial in state.ranked()[: 10 * _CURVES]]  # type: ignore[list-item]
    line = Curve(
        (each.scores[1], each.scores[0]) for each in pareto.undominated(state.front, lambda e: state.losses(e)[:2])
    )
    return _panel(f"{score} against {other}", [*dots, (line, "front")], "{:.3g}".format, timed=False)


def _picture(state: Snapshot) -> str:
    lead = state.trials[-1] if state.revision.single else state.best
    records = list(dict.fromkeys(filter(None, [lead, *state.trials[-_CURVES:]])))
    labels = {lead: "this run" if state.revision.single else "best"}
    memory = [(record.run.detail.memory, labels.get(record, "")) for record in records]
    has_a_front = len(state.revision.objectives) > 1 and state.front and not state.revision.single
    panels = [_front_panel(state) if has_a_front else _panel("memory", memory, format_size, timed=True)]
    if names := metric_order(state, list({name: None for each in records for name in each.run.detail.curves})):
        curves = [(record.run.detail.curves.get(names[0], Curve()), labels.get(record, "")) for record in records]
        panels.insert(0, _panel(names[0], curves, "{:.3g}".format, timed=False))
    elif not state.revision.single:
        trail, best = [], math.inf
        for record in state.trials:
            if (loss := state.loss(record)) is not None and state.counts(record):
                best = min(best, loss)
                trail.append((record.number, best * state.revision.sign))
        panels.insert(
            0,
            _panel(
                f"best {state.revision.metric or 'score'} so far, by trial",
                [(Curve(trail), "best")],
                "{:.3g}".format,
                timed=False,
            ),
        )
    groups = "".join(f'<g transform="translate({index * _WIDTH})">{each}</g>' for index, each in enumerate(panels))
    size = f'width="{_WIDTH * len(panels)}" height="{_HEIGHT}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">{groups}</svg>'
    encoded = base64.b64encode(svg.encode()).decode()
    return f'<img alt="The curves of the trials" src="data:image/svg+xml;base64,{encoded}">'


def _table(state: Snapshot, records: Sequence[TrialRecord]) -> str:
    names = [column["name"] for column in parameter_columns(state) if column["varies"]][:_COLUMNS]
    others = other_metrics(state)
    head = "".join(
        f"<th>{_text(each)}</th>"
        for each in ("trial", "status", *names, state.revision.metric or "score", *others, "peak", "time")
    )
    rows = []
    for record in records:
        params, (score, *values) = shown_params(state, record), metric_values(state, record, others)
        cells = (
            record.number,
            record.status,
            *(format_value(params.get(name, "")) for name in names),
            "" if score is None else format_value(score),
            *("" if each is None else format_metric(name, each) for name, each in zip(others, values, strict=True)),
            format_size(record.peak_memory),
            format_duration(record.duration),
        )
        rows.append("<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in cells) + "</tr>")
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def form_html(values: Mapping[str, Any]) -> str:
    rows = "".join(
        f"<tr><th>{_text(name)}</th><td>{_text(format_value(each))}</td></tr>" for name, each in values.items()
    )
    return f"<p>A form, which needs a running kernel. It is set to:</p><table>{rows}</table>"


def static_html(state: Snapshot, key: str, heading: str = "") -> str:
    first, *rest = summary.report(state).split("\n  ")
    unfinished = " (saved while it was running)" if state.running else ""
    parts = [heading, "<br>".join([f"<p><b>{_text(first)}</b>{unfinished}", *map(_text, rest)]) + "</p>"]
    if state.trials:
        parts.append(_picture(state))
        newest = state.trials[: -_ROWS - 1 : -1]
        shown = (
            newest
            if state.revision.single
            else list(dict.fromkeys([*filter(None, [state.best]), *state.front, *state.ranked()[:_ROWS], *newest]))
        )
        parts.append(_table(state, shown[:_ROWS]))
        if len(state.trials) > _ROWS:
            parts.append(f"<p>and {len(state.trials) - _ROWS:,} more</p>")
    return f'<div class="labtrials-still labtrials-{key} tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
