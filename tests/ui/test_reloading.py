"""What the page shows, and saves, when it is reloaded or its kernel restarts while a sweep runs."""

import pytest
from playwright.sync_api import expect
from support.lab import button, rows
from support.waiting import wait_until

import labtrials as lt

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

TRAIN = """
import os, time
def train(x):
    lt.log(loss=x)
    while lt.current().number and not os.access('go', os.F_OK): time.sleep(0.05)
"""
MAGIC = "%%trial s -n 3 --workers 1 {}\ntrain(x=lt.uniform(0, 1))"
FUNCTION = "s = lt.sweep(train, {'x': lt.uniform(0, 1)}, name='s', n=3, workers=1)"


@pytest.fixture(autouse=True)
def trials_wait_again(lab):
    (lab.folder / "go").unlink(missing_ok=True)


def reloaded_in_the_second_trial(tab):
    tab.run(1)
    expect(rows(view := tab.start(2), "ok")).to_have_count(1)
    wait_until(lambda: "widget-view" not in str(tab.save().cells[2].outputs))
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.page.reload()
    return view


def ends_and_is_saved_as_ended(tab, view):
    (tab.path.parent / "go").touch()
    expect(rows(view, "ok")).to_have_count(3)
    wait_until(lambda: "3 trials (3 ok)" in str(tab.save().cells[2].outputs))
    assert "may still be running" not in str(tab.save().cells[2].outputs)


def test_a_sweep_that_blocks_its_cell_comes_back(open_tab):
    view = reloaded_in_the_second_trial(tab := open_tab(TRAIN, MAGIC.format("")))
    expect(button(view, "Stop trial 1")).to_be_enabled()
    ends_and_is_saved_as_ended(tab, view)


def test_where_the_kernel_cannot_answer_the_picture_says_how_to_look(open_tab):
    view = reloaded_in_the_second_trial(tab := open_tab(TRAIN, FUNCTION))
    expect(view).to_contain_text("may still be running")
    expect(view.locator("code")).to_have_text("labtrials watch s")
    ends_and_is_saved_as_ended(tab, view)


def test_a_detached_sweep_is_shown_again_after_a_restart(open_tab, lab):
    tab = open_tab(TRAIN, MAGIC.format("--detach"), "import labtrials as lt\nlt.load('s')")
    tab.run(1)
    try:
        expect(rows(view := tab.run(2), "ok")).to_have_count(1)
        expect(view.locator(".lt-count")).to_contain_text("detached")
        tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(view).to_contain_text("The sweep runs without it")
        assert not rows(view, "cancelled").count()
        tab.wait_for_kernel()
        button(view := tab.run(3), "Stop trial 1").click()
        expect(rows(view, "cancelled")).to_have_count(1)
        button(view, "Stop sweep").click()
        expect(view).to_contain_text("1 of 3 trials · stopped")
    finally:
        lt.load("s", lab.folder / ".labtrials").stop()
