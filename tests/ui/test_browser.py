"""The dashboard and the form in a real browser, with real clicks."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect
from support.lab import ENDLESS, button, points_drawn, rows, traces
from support.waiting import wait_until

import labtrials as lt

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
both_apps = pytest.mark.parametrize("app", ["lab", "notebook"])

QUICK = (
    "%%trial s -n 6 --seed 0\nx = lt.uniform(0, 1)\nk = lt.choice(['a', 'b'])\nlt.log(loss=2)\nlt.log(loss=x, other=1)"
)
DROP_MESSAGES_TO_WIDGETS = """() => {
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (data) {
        const text = typeof data === 'string' ? data : new TextDecoder().decode(data);
        if (!text.includes('"comm_msg"')) send.call(this, data);
    };
}"""
HOSTILE = "<img src=x onerror=window.hacked=1><b>$a$</b></script>"


def test_a_keras_sweep_draws_its_curves_while_it_runs(open_tab):
    tab = open_tab(
        "import keras\nfrom sklearn.datasets import load_digits\nX, y = load_digits(return_X_y=True)\n"
        "def build(units):\n"
        "    model = keras.Sequential([keras.layers.Dense(units, 'relu'), keras.layers.Dense(10, 'softmax')])\n"
        "    model.compile('adam', 'sparse_categorical_crossentropy')\n    return model\n"
        "build(512).fit(X, y, verbose=0);",
        "%%trial mlp -n 2 --search tpe --workers 2\nunits = lt.choice([256, 512])\n"
        "build(units).fit(X, y, validation_split=0.2, epochs=25)",
        "mlp.best.params['units'] + 0",
    )
    tab.run(1)
    view = tab.start(2)
    expect(view.get_by_role("img", name="Plot: val_loss")).to_be_visible()
    before = points_drawn(view, 0), points_drawn(view, 1)
    wait_until(lambda: points_drawn(view, 0) > before[0] and points_drawn(view, 1) > before[1])
    assert rows(view, "running").count()
    tab.finish()
    expect(rows(view, "ok")).to_have_count(2)
    assert tab.number(3) in (256, 512)


@both_apps
def test_the_controls_work_while_the_cell_blocks(open_tab, app):
    tab = open_tab(f"%%trial s -n 5 --workers 1{ENDLESS}", "print([t.status for t in s.trials])", app=app)
    view = tab.start(1)
    button(view, "Stop trial 1").click()
    expect(button(view, "Stop trial 2")).to_be_visible()
    view.get_by_label("Workers").fill("2")
    view.get_by_label("Workers").press("Enter")
    expect(rows(view, "running")).to_have_count(2)
    button(view, "Pause").click()
    expect(button(view, "Resume")).to_be_visible()
    button(view, "Stop trial 2").click()
    expect(rows(view, "cancelled")).to_have_count(2)
    assert rows(view, "running").count() == 1
    button(view, "Resume").press("Enter")
    expect(rows(view, "running")).to_have_count(2)
    button(view, "Run more").click()
    expect(view).to_contain_text("1 of 15 trials")
    button(view, "Stop sweep").click()
    tab.finish()
    assert "Error" not in view.inner_text()
    expect(tab.run(2)).to_have_text(str(["ok"] + ["cancelled"] * 4))


def test_under_a_blocking_call_the_buttons_say_that_they_cannot_work_and_an_interrupt_does(open_tab):
    call = "get_ipython().run_cell_magic('trial', '-n 3 --workers 2', CELL)"
    tab = open_tab(f"%autoawait False\nCELL = {ENDLESS!r}", call, "print(lt.last().running)")
    tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.commsOverSubshells = 'disabled'")
    tab.run(1)
    view = tab.start(2)
    expect(rows(view, "ok")).to_have_count(1)
    expect(view).to_contain_text("interrupt it; for these controls, use --background")
    expect(button(view, "Stop sweep")).to_be_disabled()
    tab.interrupt()
    tab.finish()
    expect(rows(view, "cancelled")).to_have_count(2)
    assert "KeyboardInterrupt" in view.inner_text()
    expect(tab.run(3)).to_have_text("False")


def test_a_page_that_the_kernel_cannot_hear_still_draws_and_disables_its_buttons(open_tab):
    tab = open_tab("%%trial -n 3" + ENDLESS)
    tab.page.evaluate(DROP_MESSAGES_TO_WIDGETS)
    view = tab.start(1)
    expect(view).to_contain_text("interrupt it; for these controls, use --background")
    expect(button(view, "Stop sweep")).to_be_disabled()
    wait_until(lambda: points_drawn(view, 0) > 20)
    tab.interrupt()
    expect(rows(view, "running")).to_have_count(0)


def test_a_long_sweep_draws_its_newest_curves_and_gpu_memory_then_all(open_tab):
    tab = open_tab(
        f"import sys, time, pathlib\nsys.path.append({str(Path(__file__).parents[1])!r})\n"
        "from support.fake_nvml import FakeNvml\n"
        "sys.path.insert(0, str((nvml := FakeNvml('nvml', devices=1)).folder))",
        "%%trial -n 230 --search random\nx = lt.uniform(0, 1)\nnumber = lt.current().number\n"
        "lt.log(loss=999)\nlt.log(loss=number)\nif number == 229: nvml.allocate(2 * 10**9); time.sleep(600)",
    )
    tab.run(1)
    view = tab.start(2)

    def trials_drawn():
        return {trial for trace in traces(view, 0) for trial in trace["customdata"]}

    wait_until(
        lambda: any(2000 in trace["y"] and trace.get("line", {}).get("dash") == "dot" for trace in traces(view, 1)), 90
    )
    assert trials_drawn() == {0, *range(30, 230)}
    expect(view).to_contain_text("the newest 200 trials")
    button(view, "Stop sweep").click()
    wait_until(lambda: trials_drawn() == set(range(230)))


def test_selecting_sorting_and_every_plot(open_tab):
    tab = open_tab(
        QUICK + "\nprint('x is', x)\nif lt.current().number in (1, 2): raise ValueError('on purpose')\n"
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"
    )
    view = tab.run(1)
    view.get_by_role("list", name="Failures by cause").get_by_text("2 failed: ValueError").click()
    detail = view.get_by_role("region", name="Selected trial")
    expect(detail).to_contain_text("ValueError: on purpose")
    button(view, "Select trial 3").press("Enter")
    expect(detail).to_contain_text("x is 0.")
    expect(detail.locator("img")).to_be_visible()
    assert all(" #3" in traces(view, index)[at]["text"] for index, at in ((0, -1), (1, 3)))
    view.locator("th").get_by_text("loss").click()
    expect(view.locator(".lt-trials tbody tr").first).to_contain_text("★ best")
    view.get_by_label("Metric").select_option("other")
    view.get_by_label("log scale").check()
    plot = view.get_by_role("img", name="Plot: other")
    wait_until(lambda: plot.evaluate("plot => plot.layout.yaxis.type") == "log")
    for name, title in (
        ("Best so far", "loss against memory"),
        ("Parameters", "k"),
        ("Parallel", "parallel coordinates"),
    ):
        button(view, name).click()
        expect(view.get_by_role("img", name=f"Plot: {title}", exact=True).locator("path.point").first).to_be_attached()
    button(view, "Importance").click()
    wait_until(lambda: len(traces(view, 0)[0]["x"]) == 2 and sum(traces(view, 0)[0]["x"]) == pytest.approx(1))
    tab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(view.locator(".labtrials.lt-dark")).to_be_visible()


def test_a_single_run_shows_its_output_live_and_earlier_runs_behind(open_tab, lab):
    cell = "%%trial run\nimport os, time\nprint('begun')\nlt.log(loss=2)\nlt.log(loss=1)\n"
    tab = open_tab(cell + "while not os.path.exists('go'): time.sleep(0.02)")
    view = tab.start(1)
    expect(view).to_contain_text("begun")
    (lab.folder / "go").touch()
    tab.finish()
    tab.run(1)
    expect(rows(view, "ok")).to_have_count(2)
    assert [(trace["name"], trace["y"][:2]) for trace in traces(view, 0)[:2]] == [
        ("others", [2, 1]),
        ("trial 1", [2, 1]),
    ]


@both_apps
def test_a_reload_brings_a_background_sweep_back(open_tab, app):
    tab = open_tab(f"%%trial s -n 3 --workers 1 --background{ENDLESS}", app=app)
    view = tab.run(1)
    expect(button(view, "Stop trial 1")).to_be_enabled()
    tab.save()
    tab.page.reload()
    expect(rows(view, "ok")).to_have_count(1)
    wait_until(lambda: any(trace.get("name") == "trial 1" and trace["x"][0] == 0 for trace in traces(view, 0)))
    button(view, "Stop sweep").click()
    expect(rows(view, "cancelled")).to_have_count(1)


def test_a_saved_notebook_needs_no_kernel_and_no_trust(open_tab, lab):
    tab = open_tab(QUICK, "s.explore()", "import ipywidgets.widgets.widget as w\nlen(w._instances)")
    expect(rows(tab.run(1), "ok")).to_have_count(6)
    expect(button(tab.run(2), "Run these values")).to_be_visible()
    widgets = tab.number(3)
    expect(rows(tab.run(1), "ok")).to_have_count(6)
    expect(button(tab.run(2), "Run these values")).to_be_visible()
    assert tab.number(3) == widgets
    notebook = tab.save()
    assert len(json.dumps(notebook)) < 50_000 and "widget-view" not in json.dumps(notebook)
    lab.end_kernels()
    notebook.metadata["signed by"] = "nobody"
    nbformat.write(notebook, lab.folder / "copy.ipynb")
    tab.page.goto(f"{lab.address}/notebooks/copy.ipynb?token={lab.token}")
    still = tab.output(1)
    expect(still.locator("tbody tr")).to_have_count(6)
    wait_until(lambda: still.locator("img").evaluate("image => image.naturalWidth") > 300)
    assert "model not found" not in tab.page.inner_text("body")
    command = [sys.executable, "-m", "nbconvert", "--to", "html", "--stdout", lab.folder / "copy.ipynb"]
    assert 'alt="The curves of the trials"' in subprocess.run(command, capture_output=True, text=True).stdout


@both_apps
def test_the_form(open_tab, app):
    tab = open_tab(
        "%%trial s --explore\nkind = lt.choice(['adam', 'sgd'])\nrate = lt.loguniform(1e-4, 1)\n"
        "momentum = lt.uniform(0, 1, when={'kind': 'sgd'})\nrate + (momentum or 0)",
        "print(sorted({(t.params['kind'], t.params['rate'] == s.trials[0].params['rate']) for t in s.trials}))",
        "import ipywidgets\nipywidgets.VBox([ipywidgets.Label('mine'), s.explore()])",
        app=app,
    )
    view = tab.run(1)
    momentum = view.get_by_text("momentum", exact=True).first
    expect(button(view, "Run these values")).to_be_visible()
    expect(momentum).to_be_hidden()
    view.locator(".widget-dropdown select").select_option("sgd")
    expect(momentum).to_be_visible()
    button(view, "Run these values").click()
    expect(rows(view, "ok")).to_have_count(1)
    for index in (0, 1):
        view.get_by_role("checkbox", name="pin").nth(index).check()
    button(view, "Search 10 more").click()
    expect(rows(view, "ok")).to_have_count(11)
    expect(tab.run(2)).to_have_text("[('sgd', True)]")
    button(view, "Copy as code").click()
    wait_until(lambda: "kind = 'sgd'\nrate = 0.01" in view.locator("textarea").input_value())
    nested = tab.run(3)
    button(nested, "Run these values").click()
    expect(rows(nested, "ok")).to_have_count(12)
    expect(nested).to_contain_text("mine")
    wait_until(lambda: "12 trials" in json.dumps(tab.save().cells[3]))
    assert "widget-view" not in json.dumps(tab.save())


def check_text_stays_text(page, view):
    button(view, "Select trial 0").click()
    expect(view.get_by_role("region", name="Selected trial")).to_contain_text(f"ValueError: {HOSTILE}")
    expect(view.locator(".lt-trials th").filter(has_text=HOSTILE)).to_have_count(2)
    for name in ("Best so far", "Parameters", "Importance", "Parallel"):
        button(view, name).click()
    expect(view.locator(".xtick text").first).to_have_text(HOSTILE)
    assert page.evaluate("window.hacked") is None and view.locator("img, mjx-container").count() == 0


TUNE_HOSTILE = f"""
def train(**params):
    print(TEXT)
    lt.log(**{{TEXT: lt.current().number}})
    if not lt.current().number:
        raise ValueError(TEXT)
TEXT = {HOSTILE!r}
s = lt.sweep(train, {{TEXT: lt.choice([TEXT + each for each in "abcde"])}}, name=TEXT, minimize=TEXT)
"""


def test_users_text_stays_text_in_the_view_and_the_form(open_tab):
    tab = open_tab(TUNE_HOSTILE, "s.explore()")
    check_text_stays_text(tab.page, tab.run(1))
    expect(tab.run(2).locator(".widget-label").first).to_have_text(HOSTILE.replace("$", "\uff04"))
    assert tab.page.evaluate("window.hacked") is None


def test_the_report_is_one_offline_interactive_file(lab, tmp_path):
    exec(TUNE_HOSTILE, {"lt": lt})
    lt.last().to_html("report.html")
    page, requests = lab.browser.new_page(offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    check_text_stays_text(page, page.locator("main"))
    assert page.title() == HOSTILE and len(requests) == 1
    page.close()
