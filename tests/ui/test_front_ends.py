"""The views outside JupyterLab: a frame for each output, the classic notebook, and Voilà."""

import importlib.metadata
import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support.frames import FramedPage, scripts
from support.lab import ENDLESS, Lab, button, launch_browser, points_drawn, rows
from support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.oldest, pytest.mark.timeout(300)]
expect.set_options(timeout=60_000)

HEARS_CLICKS_IN_A_CELL = not importlib.metadata.version("ipykernel").startswith("6.")
CLASSIC = "notebook" if importlib.metadata.version("notebook").startswith("6.") else "nbclassic"
BLOCKED = "interrupt it; for these controls, use --background"
BUSY = "will act on your click when that ends"
FORM = "%%trial f --explore\nkind = lt.choice(['adam', 'sgd'])\nrate = lt.loguniform(1e-4, 1)\nrate"
HOLD_THE_KERNEL = "import os, time\nopen('held', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.02)"


@pytest.fixture
def framed(new_kernel, request):
    with sync_playwright() as playwright:
        browser = launch_browser(playwright)
        yield FramedPage(browser, new_kernel(), scripts(request.config.cache.mkdir("html-manager")))
        browser.close()


@pytest.fixture
def serve(tmp_path, no_process_is_left):
    labs = []
    yield lambda server: labs.append(Lab(tmp_path, server)) or labs[-1]
    for each in labs:
        each.close()


def test_each_of_ten_frames_draws_while_its_cell_blocks_and_little_is_saved(framed, tmp_path):
    framed.run("import os, time\ndef train(x):\n    lt.log(loss=x)\n    while not os.path.exists(go): time.sleep(0.02)")
    for index in range(10):
        framed.start(f"go = 'go{index}'; lt.sweep(train, {{'x': lt.uniform(0, {index + 1})}}, n=1, search='random');")
        view = framed.view(index)
        framed.until(
            lambda view=view: (
                view.locator(".lt-plot .point, .lt-plot .js-line").count() and BLOCKED in view.inner_text()
            )
        )
        (tmp_path / f"go{index}").touch()
        framed.finish()
    assert len(json.dumps([framed.outputs, framed.models])) < 10 * 25_000
    assert all("<table>" in each["text/html"] for each in framed.outputs.values())


def test_in_frames_a_finished_view_and_the_form_are_interactive(framed):
    framed.run("%%trial s -n 3 --search random\nx = lt.uniform(0, 1)\nprint('x is', x)\nx")
    framed.run("s")
    for view in map(framed.view, (0, 1)):
        framed.until(lambda view=view: button(view, "Run more").count() and button(view, "Run more").is_enabled())
        button(view, "Select trial 1").click()
        framed.until(lambda view=view: "x is 0." in view.inner_text())
    button(view, "Run more").click()
    framed.until(lambda: rows(view, "ok").count() == 13)
    framed.run(FORM)
    button(form := framed.view(2), "Run these values").click()
    framed.until(lambda: rows(form, "ok").count() == 1)


def test_in_frames_the_buttons_work_in_a_cell_or_say_that_they_cannot(framed):
    framed.start(f"%%trial -n 3 --workers 1{ENDLESS}")
    view = framed.view(0)
    framed.until(lambda: button(view, "Stop trial 1").count() and points_drawn(view, 0) > 20)
    if HEARS_CLICKS_IN_A_CELL:
        assert BLOCKED not in view.inner_text()
        button(view, "Stop sweep").click()
    else:
        framed.until(lambda: BLOCKED in view.inner_text())
        assert button(view, "Stop sweep").is_disabled()
        framed.interrupt()
    framed.finish()
    framed.until(lambda: rows(view, "cancelled").count() == 1)


def test_the_readmes_example_in_the_classic_notebook(serve):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    setup, sweep = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
    tab = serve(CLASSIC).open(setup, sweep, "mlp.best.load('model').predict(X / 16, verbose=0).shape[1]", app="classic")
    tab.page.set_default_timeout(200_000)
    tab.run(1)
    view = tab.start(2)
    expect(view.get_by_role("img", name="Plot: val_loss")).to_be_visible()
    assert rows(view, "running").count()
    tab.finish()
    expect(rows(view, "ok")).to_have_count(8)
    button(view, "Select trial 1").click()
    expect(view).to_contain_text("Epoch 5/5")
    assert tab.number(3) == 10
    assert len(saved := json.dumps(tab.save())) < 50_000 and "widget-view" not in saved


def test_in_the_classic_notebook_the_buttons_work_or_say_why_not(serve, tmp_path):
    tab = serve(CLASSIC).open(f"%%trial -n 3 --workers 1{ENDLESS}", FORM, HOLD_THE_KERNEL, app="classic")
    view = tab.start(1)
    expect(button(view, "Stop trial 1")).to_be_visible()
    if HEARS_CLICKS_IN_A_CELL:
        button(view, "Stop sweep").click()
    else:
        expect(view).to_contain_text(BLOCKED)
        expect(button(view, "Stop sweep")).to_be_disabled()
        tab.interrupt()
    expect(rows(view, "cancelled")).to_have_count(1)
    button(form := tab.run(2), "Run these values").click()
    expect(rows(form, "ok")).to_have_count(1)
    tab.start(3)
    wait_until((tmp_path / "held").exists)
    button(form, "Run these values").click()
    expect(form).to_contain_text(BUSY)
    (tmp_path / "go").touch()
    expect(rows(form, "ok")).to_have_count(2)
    expect(form).not_to_contain_text(BUSY)


def test_voila_has_a_live_dashboard_and_a_form(serve):
    pytest.importorskip("voila")
    lab = serve("voila")
    name = lab.write("%%trial -n 3\nx = lt.uniform(0, 1)\nx", f"%%trial -n 3 --workers 1 --background{ENDLESS}", FORM)
    page = lab.browser.new_page(viewport={"width": 1200, "height": 2000})
    page.route(lambda url: url.startswith("http") and not url.startswith(lab.address), lambda route: route.abort())
    page.goto(f"{lab.address}/voila/render/{name}")
    finished, running, form = (page.locator(".jp-CodeCell").nth(index) for index in (1, 2, 3))
    button(finished, "Run more").click()
    expect(rows(finished, "ok")).to_have_count(13)
    button(running, "Stop sweep").click()
    expect(rows(running, "cancelled")).to_have_count(1)
    button(form, "Run these values").click()
    expect(rows(form, "ok")).to_have_count(1)


@pytest.mark.parametrize("app", ["lab", "classic"])
def test_a_view_follows_later_cells_and_takes_keys_and_double_clicks(serve, app):
    if app == "lab":  # The environment of the lower bounds has only Colab's front end.
        pytest.importorskip("jupyterlab")
    lucky = "%%trial s\nx = lt.choice([0, 1, 2])\n-x if os.access('later', os.F_OK) else x"
    waiting = "%%trial w -n 6 --workers 1 --background\nx = lt.uniform(0, 1)\n"
    waiting += "while not os.access('go', 0): time.sleep(0.05)\nx"
    cells = (
        "import os, time",
        lucky,
        "open('later', 'w').close()\ns.confirm(repeats=2);",
        waiting,
        "w.wait(); len(w.trials)",
    )
    tab = serve(CLASSIC if app == "classic" else "jupyterlab").open(*cells, app=app)
    tab.run(1)
    expect((view := tab.run(2)).locator(".lt-best")).to_contain_text("x=0")
    tab.run(3)
    expect(view.locator(".lt-best")).to_contain_text("x=2")
    wait_until(lambda: "(trial 2: x=2)" in str(tab.save().cells[2].outputs))
    expect(workers := (view := tab.run(4)).get_by_label("Workers")).to_be_enabled()
    workers.click(click_count=3, position={"x": 8, "y": 8})
    tab.page.keyboard.press("5")
    tab.page.keyboard.press("Enter")
    expect(rows(view, "running")).to_have_count(5)
    button(view, "Run more").dblclick()
    expect(view).to_contain_text("of 16 trials")
    (tab.path.parent / "go").touch()
    expect(rows(view, "ok")).to_have_count(16)
    assert tab.number(5) == 16
