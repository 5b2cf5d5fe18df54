"""The plotly figure, the SVG and the dashboard's JavaScript, held against each other on made-up trials."""

import base64
import dataclasses
import json
import re
import subprocess
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import playwright
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.core.requirements import Requirement
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Space
from labtrials.core.trials import Run, TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.sources.nested import read_arguments
from labtrials.ui import bundle
from labtrials.ui.charts import scores
from labtrials.ui.charts.clock import Clock
from labtrials.ui.feed import Feed
from labtrials.ui.figures import plotly_figure
from labtrials.ui.static_view import static_html

pytestmark = pytest.mark.quick

KINDS = ["net10", "Wide", 3, "net9"]
SPACE = Space(read_arguments({"kind": lt.choice(KINDS)}).parameters)
OBJECTIVES = (Objective("accuracy", maximize=True), Objective("cost"))
REVISION = Revision(None, 1, 0, OBJECTIVES, space={"kind": ""}, require=(Requirement("cost", "<", 8),))
EMPTY = Snapshot(REVISION, SPACE)
NODE = Path(playwright.__file__).with_name("driver") / "node"
DRAW = """
const view = { store: new Store(), colours: {} };
messages.forEach((message) => view.store.apply(message));
if (only) view.store.brushes.set(0, { holds: (row) => only.includes(row.trial) });
const charts = { best: bestChart(view), pareto: frontCharts(view)[0], parameters: parameterCharts(view)[0] };
console.log(JSON.stringify(charts));
"""


def trial(number, accuracy, cost, started=None, kind=None, status="ok"):
    params = {"kind": kind or KINDS[number % len(KINDS)]}
    values = {"accuracy": accuracy, "cost": cost} if status == "ok" else {}
    run = Run(params, 0, status=status, started=started or 100 + number, duration=1, returned=values)
    return TrialRecord(number, params, (run,), status, tuple(values.values()), metric="accuracy", cause=status)


TRIALS = [
    trial(0, 0.5, 2),
    trial(1, 0.4, 3),
    trial(2, 0.95, 9),  # It breaks the limit.
    trial(3, 0.7, 4),
    trial(4, 0.99, 1, kind="gone"),  # It would beat all, but does not count.
    trial(5, None, None, status="failed"),
    trial(6, 0.8, 6, started=5000),
    trial(7, None, None, started=5001, kind="gone", status="failed"),
]
# As after a confirmation, the best is not the trial with the best score.
STATE = dataclasses.replace(EMPTY.with_trials(TRIALS), best=TRIALS[3])


def streamed(states):
    feed = Feed(EMPTY)
    messages = [feed.everything(EMPTY), *map(feed.news, states)]
    return [message for message in messages if message]


def one_by_one(trials):
    return [EMPTY.with_trials(trials[: count + 1]) for count in range(len(trials))]


def dashboard(messages, only=None):
    scripts = [bundle.read_static(f"{name}.js") for name in ("dom", "store", "charts", "insight", "front")]
    program = "\n".join([*scripts, f"const [messages, only] = {json.dumps([messages, only])};", DRAW])
    return json.loads(subprocess.run([NODE], input=program.encode(), stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture(scope="module")
def page():
    return dashboard(streamed([*one_by_one(TRIALS), STATE]))


def points(*traces):
    return sorted((x, y) for trace in traces for x, y in zip(trace["x"], trace["y"], strict=True))


def starred(*traces):
    marks = (mark for trace in traces for mark in zip(trace["marker"]["symbol"], trace["y"], strict=True))
    return [y for symbol, y in marks if symbol == "star"]


@pytest.mark.parametrize(
    ("kind", "dots", "breaking"),
    [
        ("best", [(1, 0.5), (2, 0.4), (4, 0.7), (7, 0.8)], [(3, 0.95)]),
        ("pareto", [(2, 0.5), (3, 0.4), (4, 0.7), (6, 0.8)], [(9, 0.95)]),
    ],
)
def test_the_figure_and_the_dashboard_have_the_same_dots_line_and_star(page, kind, dots, breaking):
    figure = plotly_figure(STATE, kind, None)
    line, crosses, others, front = page[kind]["data"]
    assert points(figure.data[0]) == points(others, front) == dots
    assert points(figure.data[1]) == sorted(set(points(line))) == [dots[0], *dots[2:]]
    assert points(figure.data[2]) == points(crosses) == breaking
    assert starred(figure.data[0]) == starred(others, front) == [0.7]
    limits = [8] if kind == "pareto" else []
    assert [shape.x0 for shape in figure.layout.shapes] == [s["x0"] for s in page[kind]["layout"]["shapes"]] == limits


def test_the_saved_picture_has_them_too():
    picture = ElementTree.fromstring(base64.b64decode(re.search('base64,(.*?)"', static_html(STATE, "key"))[1]))
    panel = picture[1]
    *_, limit, dots, breaking, line = (
        [(float(x), float(y)) for x, y in re.findall(r"([\d.]+),([\d.]+)", path.get("d"))]
        for path in panel.findall("{*}path")
    )

    def pixels(places):
        """The axes span costs from 2 to 9, and accuracies from 0.4 to 0.95."""
        return [(round(58 + (x - 2) / 7 * 290), round(166 - (y - 0.4) / 0.55 * 142, 1)) for x, y in places]

    figure = plotly_figure(STATE, "pareto", None)
    assert [dots, line[:-1:2], breaking] == [pixels(points(trace)) for trace in figure.data]
    assert limit == pixels([(8, 0.4), (8, 0.95)])
    stars = [[int(text.get("x")) for text in part.findall(".//{*}text") if text.text == "★"] for part in picture]
    assert stars == [[58 + 290 // 2], [dots[2][0]]]


def test_categories_and_failures_are_the_same_in_the_figure_and_the_dashboard(page):
    figure, chart = plotly_figure(STATE, "parameters", None), page["parameters"]
    order = ["3", "net9", "net10", "Wide"]
    assert list(figure.layout.xaxis.categoryarray) == chart["layout"]["xaxis"]["ticktext"] == order
    (scored, failed), (ranked, marks, breaking) = figure.data, chart["data"]
    assert points(scored) == sorted((order[x], y) for x, y in points(ranked, breaking)) and len(scored.x) == 5
    assert list(failed.x) == [order[x] for x in marks["x"]] == ["Wide"]
    assert (failed.name, failed.marker.symbol) == (marks["name"], marks["marker"]["symbol"]) == ("failed", "x")
    assert starred(scored) == starred(ranked) == [0.7]


def test_under_a_filter_the_line_is_that_of_the_trials_left():
    line = dashboard(streamed([STATE]), only=[1, 2, 3, 4])["pareto"]["data"][0]
    figure = plotly_figure(EMPTY.with_trials(TRIALS[1:5]), "pareto", None)
    assert sorted(set(points(line))) == points(figure.data[1]) == [(3, 0.4), (4, 0.7)]


def held_by_the_page(messages):
    rows, categories = {}, []
    for message in messages:
        for row in message.get("rows", ()):
            rows[row["trial"]] = rows.get(row["trial"], {}) | row
        for _, at, value in message.get("categories", ()):
            categories.insert(at, value)
    return rows, categories


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3), st.integers(5, 9)), max_size=12))
def test_news_adds_up_to_everything_in_whatever_order_trials_end(endings):
    """A trial that ends twice has been run again. The pending ones leave breaks, which later ones fill."""
    trials = [TrialRecord(number, {"kind": 3}, (Run({"kind": 3}, 0),)) for number in range(6)]
    states = [EMPTY.with_trials(trials)]
    for number, accuracy, cost in endings:
        trials[number] = trial(number, accuracy, cost, kind=3)
        states.append(EMPTY.with_trials(trials))
    assert held_by_the_page(streamed(states)) == held_by_the_page([Feed(states[-1]).everything(states[-1])])


def test_the_news_of_a_trial_is_as_long_after_many_trials_as_after_few():
    """Each trial stays on the front. Their memory is equal, so on that line each takes the place of the last."""
    states = one_by_one([trial(number, number, number / 100) for number in range(200)])
    messages = streamed(states)
    assert all(len(message["rows"]) == 2 for message in messages[2:])
    assert len(json.dumps(messages[-1])) < 1.1 * len(json.dumps(messages[20]))


def test_a_new_trial_is_held_only_against_the_leaders():
    """The engine makes a new revision object as trials end, which is no reason to go through them all."""
    before, after = one_by_one([trial(number, -number, 1) for number in range(50)])[-2:]
    feed = Feed(before)
    feed.everything(before)
    with mock.patch.object(scores, "standing", wraps=scores.standing) as standing:
        feed.news(dataclasses.replace(after, revision=dataclasses.replace(REVISION)))
    assert {call.args[1].number for call in standing.call_args_list} == {0, 49}


def test_the_clock_leaves_out_breaks_but_not_the_moments_between_trials():
    clock = Clock([trial(0, 0, 0, started=100), trial(1, 0, 0, started=101.5), trial(2, 0, 0, started=900)])
    assert [clock.seconds_at(time) for time in (50, 100, 101.5, 900, 901)] == [0, 0, 1.5, 2.5, 3.5]
