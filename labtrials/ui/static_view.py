"""The view that is saved with a notebook: a picture and a table that need no script, no trust and no kernel."""

import base64
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from labtrials.core.options import DEFAULT_STORE
from labtrials.core.requirements import format_metric
from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_duration, format_size, format_value
from labtrials.results.digits import digits_for
from labtrials.results.labels import shown_params
from labtrials.results.snapshot import Snapshot
from labtrials.ui import summary
from labtrials.ui.charts import curves, scores, svg
from labtrials.ui.charts.svg import plain_text
from labtrials.ui.columns import metric_values, other_metrics, parameter_columns
from labtrials.ui.rows import remark_on

_ROWS, _CURVES, _COLUMNS = 10, 30, 12


def _picture(state: Snapshot) -> str:
    revision = state.revision
    lead, label = (state.trials[-1], "this run") if revision.single else (state.best, "best")
    trials = list(dict.fromkeys(filter(None, [lead, *state.trials[-_CURVES:]])))
    logged = curves.logged_metrics(state, trials)
    panels = []
    if logged:
        panels.append(svg.curve_panel(curves.metric_curves(trials, logged[0]), lead, label))
    elif not revision.single:
        panels.append(svg.score_panel(scores.against_number(state, state.trials), lead))
    if len(revision.objectives) > 1 and state.front and not revision.single:
        panels.append(svg.score_panel(scores.against_metric(state, state.trials, revision.metrics[1]), lead))
    else:
        panels.append(svg.curve_panel(curves.memory_curves(trials), lead, label))
    encoded = base64.b64encode(svg.side_by_side(panels).encode()).decode()
    return f'<img alt="The curves of the trials" src="data:image/svg+xml;base64,{encoded}">'


def _table(state: Snapshot, records: Sequence[TrialRecord]) -> str:
    names = [column["name"] for column in parameter_columns(state) if column["varies"]][:_COLUMNS]
    others = other_metrics(state)
    head = "".join(
        f"<th>{plain_text(name)}</th>"
        for name in ("trial", "status", *names, state.revision.metric or "score", *others, "peak", "time", "note")
    )
    rows, digits = [], digits_for(state)
    for record in records:
        params, (score, *values) = shown_params(state, record), metric_values(state, record, others)
        cells = (
            record.number,
            record.status,
            *(format_value(params.get(name, "")) for name in names),
            "" if score is None else format_value(score, digits),
            *("" if value is None else format_metric(name, value) for name, value in zip(others, values, strict=True)),
            format_size(record.peak_memory),
            format_duration(record.duration),
            "; ".join(filter(None, ["★ best" * (record is state.best and len(records) > 1), remark_on(state, record)])),
        )
        rows.append("<tr>" + "".join(f"<td>{plain_text(cell)}</td>" for cell in cells) + "</tr>")
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def form_html(values: Mapping[str, Any]) -> str:
    rows = "".join(
        f"<tr><th>{plain_text(name)}</th><td>{plain_text(format_value(value))}</td></tr>"
        for name, value in values.items()
    )
    return f"<p>A form, which needs a running kernel. It is set to:</p><table>{rows}</table>"


def _how_to_look(state: Snapshot, store: Path | None) -> str:
    """A kernel that is busy with the sweep looks like a dead one, so the picture says how to find out."""
    said = f"This picture is of {time.strftime('%d %b %H:%M')}, and the sweep may still be running."
    said += " The live view comes back when its kernel can answer."
    if not state.revision.name or store is None:
        return f"<p><i>{said} Under a name, a sweep can be watched from a terminal too.</i></p>"
    elsewhere = [] if store == Path(DEFAULT_STORE).absolute() else ["--store", str(store)]
    command = plain_text(shlex.join(["labtrials", "watch", state.revision.name, *elsewhere]))
    return f"<p><i>{said} To look now, run <code>{command}</code> in a terminal, in this notebook's folder.</i></p>"


def static_html(state: Snapshot, key: str, heading: str = "", store: Path | None = None) -> str:
    first, *rest = summary.report(state).split("\n  ")
    parts = [heading, "<br>".join([f"<p><b>{plain_text(first)}</b>", *map(plain_text, rest)]) + "</p>"]
    if state.running:
        parts.append(_how_to_look(state, store))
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
