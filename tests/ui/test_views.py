"""What the views are made from, without a browser."""

import io
import json
import re
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import nbclient
import nbformat
import plotly.graph_objects as go
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.waiting import wait_until

import labtrials as lt
from labtrials.api.cli import main
from labtrials.core.thinning import thin
from labtrials.ui.controls import Control
from labtrials.ui.feed import Feed
from labtrials.ui.reproduce import code_for


@pytest.fixture(scope="module")
def sweep():
    def train(size, **params):
        held = b"1" * (size * 10**6)
        lt.log(loss=1 / size, other=len(held))

    return lt.sweep(train, {"size": lt.choice([60, 20, 100, 180, 140])}, workers=1)


@pytest.fixture(scope="module")
def tagged():
    def train(**params):
        lt.log(**{"<b>metric": lt.current().number})

    return lt.sweep(train, {"<b>name": lt.choice([f"<i>{each}" for each in "abcd"])}, minimize="<b>metric")


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("curves", ["b&gt;metric"]),
        ("memory", []),
        ("importance", ["b&gt;name"]),
        *((kind, ["b&gt;metric", "b&gt;name", "i&gt;a"]) for kind in ("best", "parameters", "parallel", "pareto")),
    ],
)
def test_each_plot_is_a_plotly_figure_in_which_text_stays_text(tagged, kind, shown):
    figure = tagged.plot(kind)
    assert isinstance(figure, go.Figure) and figure.data
    text = json.dumps(json.loads(figure.to_json()))
    assert "<i>" not in text and "<b>" not in text and all(f"&lt;{each}" in text for each in shown)


def test_the_plots_show_the_right_numbers(sweep):
    assert list(sweep.plot("best").data[1].y) == [1 / 60, 1 / 100, 1 / 180]
    assert list(sweep.plot("pareto").data[1].y) == [1 / size for size in (20, 60, 100, 140, 180)]
    assert sweep.plot("curves", "other").data[-1].y == (180e6,)
    with pytest.raises(lt.SetupError, match="Did you mean 'pareto'"):
        sweep.plot("paretto")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1), st.integers(2, 30))
def test_thinning_keeps_the_ends_and_the_extremes(values, most):
    kept = thin(values, most)
    assert kept == sorted(set(kept)) and len(kept) <= most + 2 and (kept[0], kept[-1]) == (0, len(values) - 1)
    assert {min(values), max(values)} <= {values[at] for at in kept}


def test_a_tick_sends_only_what_is_new(tmp_path):
    def train():
        for step in range(300):
            lt.log(loss=step)
        wait_until((tmp_path / "go").exists)
        lt.log(loss=-1)

    trial = lt.run(train, background=True)
    wait_until(lambda: len(trial.metrics.get("loss", ())) == 300)
    (feed := Feed(lt.last()._state)).everything(lt.last()._state)
    (tmp_path / "go").touch()
    lt.last().wait()
    news = feed.news(lt.last()._state)
    assert [curve for curve in news["curves"] if curve[1] != "memory"] == [[0, "metric:loss", False, [300], [-1]]]
    assert "params" not in news["rows"][0] and feed.news(lt.last()._state) is None


def test_copied_code_reproduces_the_trial(kernel):
    kernel.run("import math, random\ndef train(f, x): return f(x) + random.random()")
    for cell in (
        "%%trial -n 3\nf = lt.choice([math.sin, lambda v: -v])\nx = lt.uniform(0,\n  1)\ntrain(f, x)",
        "lt.sweep(train, {'f': lt.choice([math.sin, math.cos]), 'x': lt.uniform(0, 1)}, n=3)",
    ):
        kernel.run(cell)
        kernel.run(f"from {code_for.__module__} import code_for\nstudy = lt.last()._study")
        assert kernel.value("len(study.state.trials)") == 3
        for code, score in kernel.value("[(code_for(study, e), e.score) for e in study.state.trials]"):
            kernel.run(code)
            assert kernel.value("lt.last().best.score") == score


def test_the_form_narrows_the_search_and_feeds_it(kernel):
    kernel.run(
        "import optuna\nclass Spy(optuna.samplers.RandomSampler):\n"
        "    def before_trial(self, study, trial): self.known = [t.value for t in study.trials]\n"
        "panel = lt.explore(lambda x, k: x, {'x': lt.uniform(0, 1), 'k': lt.integer(1, 9)}, search=(spy := Spy()))\n"
        "s = panel.sweep"
    )
    assert kernel.value("s.trials") == []
    kernel.run("panel._controls['x'].within.value = (20, 30)\npanel._controls['k'].pin.value = True")
    kernel.run("panel._run()\npanel._search()\ns.wait()")
    first, *rest = kernel.value("[t.params for t in s.trials]")
    assert first == {"x": 0.5, "k": 5} and len(rest) == 10
    assert all(0.2 <= each["x"] <= 0.3 and each["k"] == 5 for each in rest)
    kernel.run("s.more(1)")
    assert 0.5 in kernel.value("spy.known")


CELLS = ["%load_ext labtrials\nimport labtrials as lt", "%%trial s -n 3\nx = lt.uniform(0, 1)\nx", "len(s.trials)"]


def executed(*first):
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, [*first, *CELLS])])
    return nbclient.execute(notebook, kernel_name="python3")


def test_a_notebook_run_without_a_browser_keeps_a_small_still():
    notebook = executed()
    (view,), (count,) = notebook.cells[1].outputs, notebook.cells[2].outputs
    assert set(view.data) == {"text/html", "text/plain"} and count.data["text/plain"] == "3"
    assert len(json.dumps(notebook)) < 200_000


@pytest.mark.oldest
@pytest.mark.parametrize("runner", ["nbconvert", "papermill"])
def test_every_output_is_readable_without_a_browser(runner, tmp_path):
    pytest.importorskip(runner)
    cells = [*CELLS[:2], "s", "s.explore()", "%%trial --explore\nkind = lt.choice(['adam', 'sgd'])\n0", "%%trial\n1"]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(notebook, "in.ipynb")
    arguments = {
        "nbconvert": ["--execute", "--to=notebook", "--output=out", "in.ipynb"],
        "papermill": ["in.ipynb", "out.ipynb"],
    }
    subprocess.run([sys.executable, "-m", runner, *arguments[runner]], check=True, capture_output=True)
    shown = [cell.outputs[0].data for cell in nbformat.read("out.ipynb", 4).cells[1:]]
    assert [set(each) for each in shown] == [{"text/html", "text/plain"}] * 5
    assert all("3 trials (3 ok)" in each["text/html"] for each in shown[:3])
    assert "<th>kind</th><td>adam</td>" in shown[3]["text/html"] and "ok" in shown[4]["text/plain"]


def test_a_finished_view_stays_a_widget_with_a_still_beside_it(kernel):
    run = kernel.run(CELLS[1])
    for data in (run.contents("update_display_data")[-1]["data"], *kernel.run("s").displays):
        assert "application/vnd.jupyter.widget-view+json" in data and "3 trials (3 ok)" in data["text/html"]


def test_under_papermill_and_in_a_terminal_there_is_a_bar_and_a_summary():
    printed = "".join(each.text for each in executed("PAPERMILL_OUTPUT_PATH = 'out.ipynb'").cells[2].outputs)
    code = "; ".join(f"get_ipython().run_cell({cell!r})" for cell in CELLS)
    terminal = subprocess.run([sys.executable, "-m", "IPython", "-c", code], capture_output=True, text=True).stderr
    assert all("[####################] 3/3" in text and "3 trials (3 ok)" in text for text in (printed, terminal))


@pytest.mark.parametrize("broken", ["dashboard.View.display", "feed.Feed.news", "dashboard.static_html"])
def test_an_error_in_a_view_is_a_warning_and_costs_no_trial(kernel, broken):
    kernel.run(f"from unittest import mock\npatch = mock.patch('labtrials.ui.{broken}', side_effect=KeyError('oops'))")
    kernel.run("patch.start();")
    try:
        said = kernel.run("%%trial s --workers 1\nk = lt.integer(1, 3)\n__import__('time').sleep(0.1)\nk").stderr
    finally:
        kernel.run("patch.stop();")
    assert "A view of the sweep failed" in said and "oops" in said
    assert kernel.value("[t.status for t in lt.load('s').trials]") == ["ok"] * 3


def test_a_view_that_hangs_holds_up_no_trial(tmp_path):
    release = threading.Event()
    sweep = lt.sweep(lambda k: k * wait_until((tmp_path / "go").exists), {"k": lt.integer(1, 3)}, background=True)
    sweep._study.observers.add(lambda: (tmp_path / "go").touch() or release.wait(60))
    wait_until(lambda: not sweep.running and len(sweep.trials) == 3)
    release.set()
    assert sweep.wait() and list(sweep.df.score) == [1, 2, 3]


def test_a_closed_stream_does_not_end_a_sweep(monkeypatch):
    monkeypatch.setattr(sys, "stderr", closed := io.StringIO())
    closed.close()
    with pytest.warns(UserWarning, match="A view of the sweep failed"):
        assert lt.sweep(lambda k: k, {"k": lt.integer(1, 3)}).best.score == 1


@pytest.mark.parametrize("action", ["ignore", "always"])
def test_the_dashboard_has_the_warnings_that_the_notebook_filters_out(action):
    with warnings.catch_warnings(record=True):
        warnings.simplefilter(action)
        study = lt.run(int, keep="model")._study
    notes = Feed(study.state, study.printed).everything(study.state)["head"]["notes"]
    assert ["'model' was not kept" in note for note in notes] == [True] * (action == "ignore")


def test_none_is_an_option_a_label_is_shown_and_an_inactive_parameter_is_left_out(capsys):
    def train(depth, size, rate):
        return 1 / (depth != 3) + (size or 0)

    space = {"depth": lt.choice([None, 3, 8]), "size": lt.choice({"small": 1, "large": 9})}
    sweep = lt.sweep(train, space | {"rate": lt.choice([0.5], when={"depth": 8})}, name="s")
    scored, failed = sweep.plot("parameters").data[:2]
    assert (sorted(scored.x), failed.x, failed.name[:25]) == (
        ["8", "8", "None", "None"],
        ("3", "3"),
        "failed: ZeroDivisionError",
    )
    assert sweep.plot("parallel").data[0].dimensions[1].ticktext == ("(unused)", "large", "small")
    assert "depth=None, size=small)" in repr(sweep) and "size=small" in repr(sweep.best)
    assert "size=small" in sweep.trials[2].error and set(sweep.df["size"]) == {"small", "large"}
    assert main(["show", "s"]) == 0 and capsys.readouterr().out.count("large") == 4


def test_options_that_look_alike_are_written_apart():
    sweep = lt.sweep(lambda k: 0, {"k": lt.choice([1, 1.0, "1", 2.0, None, "None", "a"])})
    written = [1, "1.0", "'1'", 2, "None", "'None'", "a"]
    assert [row["params"][0] for row in Feed(sweep._state).everything(sweep._state)["rows"]] == written
    assert [label for label, _ in sweep.explore()._controls["k"].value.options][-3:] == written[-3:]


def test_the_forms_code_is_for_the_values_shown(kernel):
    kernel.run("%%trial s -n 6 --seed 0\nn = lt.integer(2, 50)\nlt.suggest('u', lt.integer(1, 10 * n))")
    kernel.run("s.best.rerun(keep=[])\nform = s.explore()\nform._write_code()")
    assert kernel.value("form._code.value").startswith("%%trial")
    kernel.run("form._controls['n'].key, form._controls['u'].key = 5, 0.905")
    assert "Press Run these values first" in kernel.fails("form._write_code()")
    kernel.run("form._run()\ns.wait()\nform._write_code()")
    kernel.run(kernel.value("form._code.value"))
    assert kernel.value("lt.last().best.score, s.trials[-1].score") == (46, 46)


def test_a_sweep_says_that_it_was_stopped_or_has_no_setting_left():
    sweep = lt.sweep(lambda k: threading.Event().wait(), {"k": lt.integer(1, 9)}, name="s", background=True)
    sweep.stop()
    assert "stopped, short of 9" in repr(sweep) and "stopped" in repr(lt.load("s"))
    whole = lt.sweep(lambda k: k, {"k": lt.integer(1, 2)})
    assert "left" not in repr(whole) and "stopped" not in repr(whole)
    assert "no setting is left" in repr(whole.more(5)) and len(whole.trials) == 2


def test_the_code_in_the_commands_report_gives_the_same_score(kernel):
    kernel.run(
        "%%trial s -n 2 --maximize accuracy --score-at best --store kept\nimport random\nx = lt.uniform(0, 1)\n"
        "for each in (random.random() + x, 0): lt.log(accuracy=each, loss=7)"
    )
    assert main(["export", "s", "report.html", "--store", "kept"]) == 0
    messages = json.loads(re.search('id="messages">(.*)</script>', Path("report.html").read_text())[1])
    for detail in (each for each in messages if each["type"] == "detail"):
        *comments, call = detail["code"].splitlines()
        assert "maximising accuracy" in comments[0] and all(each[0] == "#" for each in comments)
        assert kernel.value(f"{call}.score") == lt.load("s", "kept").trials[detail["trial"]].score


def test_the_command_refuses_other_formats_and_offers_the_nearest_word(capsys):
    lt.run(int, name="s")
    assert main(["export", "s", "out.XLSX"]) == 1 and not Path("out.XLSX").exists()
    for words in (["shwo", "s"], ["show", "s", "--revison=1"]):
        with pytest.raises(SystemExit):
            main(words)
    said = capsys.readouterr().err
    assert all(each in said for each in ("Use .csv", "Did you mean 'show'?", "Did you mean '--revision'?"))
    with pytest.raises(lt.SetupError, match="Did you mean 'rate'"):
        lt.run(lambda rate: 0, {"rat": 1})


@pytest.mark.parametrize("above", ["# tune it", "import math"])
def test_the_magic_below_another_line_says_to_move_it_up(kernel, above):
    assert "Move it up" in kernel.fails(f"{above}\n%%trial s -n 2 --require 'a < 1'\nx = lt.uniform(0, 1)")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("batch_norm = True", "use a smaller model or less data"),
        ("BATCH = 64", "add --shrink BATCH"),
        ("dict(batch_size=64)", "lower batch_size"),
    ],
)
def test_advice_on_memory_fits_the_cell(kernel, line, advice):
    assert advice in kernel.fails(f"%%trial\n{line}\nraise MemoryError")


@pytest.mark.quick
@given(
    st.sampled_from([lt.uniform, lt.loguniform, lt.integer, lambda *ends: lt.integer(*ends, log=True)]),
    st.integers(1, 10**7),
    st.integers(1, 10**4),
    st.floats(0, 1),
)
def test_a_control_has_exactly_what_it_shows(make, low, width, unit):
    control = Control("x", dimension := make(low, low + width))
    control.key = dimension.from_unit(unit)
    assert control.key == dimension.from_unit(unit) == float(control.value.value)
    control._slider.value = control._slider.max - control._slider.value
    assert dimension.contains(control.key) and control.key == float(control.value.value)
    control.within.value = (int(unit * control.within.max), control.within.max)
    assert [*map(float, control._ends[0].value.split(" to "))] == [control.narrowed().low, low + width]
