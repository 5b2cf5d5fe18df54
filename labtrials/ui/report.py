"""The dashboard as one HTML file."""

import html
import json
import os

from labtrials.engine.study import Study
from labtrials.results import causes
from labtrials.ui import bundle, summary
from labtrials.ui.details import Details, gallery_message, importance_message
from labtrials.ui.feed import Feed
from labtrials.ui.static_view import static_html
from labtrials.ui.tables import write_text

_DETAIL_BUDGET, _MOST_METRICS = 10_000_000, 40

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>{title}</title></head>
<body style="max-width: 1100px; margin: 2em auto; padding: 0 1em; font-family: system-ui, sans-serif">
<main>{static}</main>
<script type="application/json" id="messages">{messages}</script>
<script type="module">{module}
const dashboard = new Dashboard(null);
document.querySelector("main").replaceChildren(dashboard.root);
JSON.parse(document.getElementById("messages").textContent).forEach((message) => dashboard.receive(message));
</script></body></html>
"""


def write_report(study: Study, path: str | os.PathLike[str]) -> None:
    state, details, room = study.state, Details(study), _DETAIL_BUDGET
    messages, static = [Feed(state, metrics_at_first=_MOST_METRICS).everything(state)], static_html(state, "report")
    examples = [group.trials[0] for group in causes.groups_of(state.trials)]
    for record in dict.fromkeys([*examples, *state.ranked(), *state.trials]):
        messages.append(details.of(record))
        if (room := room - len(str(messages[-1]))) < 0:
            break
    messages += [importance_message(state), gallery_message(state)]
    page = _PAGE.format(
        title=html.escape(summary.title(state)),
        static=static,
        messages=json.dumps(messages).replace("<", "\\u003c"),
        module=bundle.module_text().replace("</script", "<\\/script").replace("<!--", "\\x3c!--"),
    )
    write_text(path, page)
