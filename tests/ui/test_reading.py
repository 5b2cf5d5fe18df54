"""The screen tells trials apart: by their causes of failure, their digits, their notes and their figures."""

import re

import pytest
from playwright.sync_api import expect
from support.lab import button, column, rows, traces
from support.waiting import wait_until

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

CAUSES = """%%trial s --trial-timeout 1.5 --search grid -n 100
import time
kind, size, idle = lt.choice(["a", "b", "c", "d", "e", "f", "g", "h"]), lt.choice([1, 2]), lt.choice([0])
def fit(): raise ValueError(f"{size} rows are too few" if kind == "a" else "no labels")
if kind in "ab": fit()
if kind == "c": time.sleep(9)
if kind == "d": time.sleep(9)
size"""
LEAKS = """%%trial s --memory 200MB --search grid -n 100
import numpy as np
cache, batch, idle = lt.choice(["no", "some", "all"]), lt.choice([1, 2, 1024]), lt.choice([0, 1])
rows, kept = np.ones(batch * 40_000), []
for step in range(30):
    kept.append(np.ones({"no": 1, "some": 400_000, "all": 1_500_000}[cache]))
    lt.log(loss=1.0)"""


def failures(view):
    return view.get_by_role("list", name="Failures by cause").get_by_role("listitem")


def test_each_cause_has_its_group_its_message_and_its_guilty_values(open_tab):
    view = (tab := open_tab(CAUSES, LEAKS)).run(1)
    expect(failures(view)).to_have_count(4)
    assert sorted(re.sub(r"Cell In\[2\], |\d rows", "", text[2:]) for text in failures(view).all_inner_texts()) == [
        "2 failed: ValueError in line 4:  are too few all with kind=a",
        "2 failed: ValueError in line 4: no labels all with kind=b",
        "2 timeout in line 6 all with kind=c",
        "2 timeout in line 7 all with kind=d",
    ]
    expect(failures(view := tab.run(2))).to_have_text(
        ["✕ 6 oom: out of memory all with batch=1024", "▲ 4 oom: its memory grew with each step all with cache=all"]
    )
    expect(view.locator(".lt-notes")).to_contain_text(re.compile(r"leak in trial \d+ and 7 more"))


def test_close_scores_get_their_digits_on_the_screen_and_in_the_picture(open_tab):
    groups = (["0.99995", "0.99997", "0.99999"], ["123457", "123470", "123482"])
    tab = open_tab(*(f"%%trial --maximize\nk = lt.integer(0, 2)\n[{', '.join(each)}][k] + 1e-9" for each in groups))
    for index, scores in enumerate(groups, 1):
        expect((view := tab.run(index)).locator(".lt-best b")).to_have_text(f"★ {scores[-1]}")
        assert sorted(column(view, "score")) == scores
        assert all(f"<td>{score}</td>" in str(tab.save().cells[index].outputs) for score in scores)


def test_single_runs_show_what_they_logged_and_why_one_is_not_ranked(open_tab):
    logs = ("loss=3", "loss=1, val_loss=5", "accuracy=0.75", "loss=2")
    tab = open_tab(*(f"%%trial s\nlt.log({each})" for each in logs))
    view = [tab.run(index) for index in range(1, 5)][-1]
    expect(rows(view, "ok")).to_have_count(4)
    assert column(view, "accuracy") == ["", "0.75", "", ""]
    assert column(view, "note")[::2] == ["★ best", "scored by val_loss; not ranked"]


def test_every_metric_can_be_chosen_and_a_diverged_curve_flattens_nothing(open_tab):
    logs = "for step in range(3): lt.log(loss=(1e6 if x == 3 else 1) * (x + step), **{f'm{k}': k for k in range(30)})"
    view = open_tab(f"%%trial\nx = lt.choice([1, 2, 3])\n{logs}").run(1)
    expect(view).to_contain_text("1 off the scale")
    assert view.locator(".lt-plot").first.evaluate("plot => plot.layout.yaxis.range[1]") < 5
    view.get_by_label("Metric").select_option("m29")
    wait_until(lambda: 29 in traces(view, 0)[0]["y"])


def test_the_gallery_has_each_trials_last_figure_and_the_baseline_and_a_blend_are_drawn(open_tab):
    plots = "for title in 'ab': plt.figure(figsize=(x + 2, 2 + (title == 'b'))); plt.plot([0, x]); plt.show()"
    cell = f"%%trial s --baseline {{'x': 2}} --keep p\nx = lt.choice([3, 1, 2])\n{plots}\n"
    cell += "p = np.full(40, x / 2)\nlt.log(loss=x)"
    tab = open_tab("import matplotlib.pyplot as plt, numpy as np", cell, "s.ensemble('p', lambda p: p.mean())")
    tab.run(1)
    expect((view := tab.run(2)).locator(".lt-plot").first).to_contain_text("baseline")
    button(view, "Gallery").click()
    gallery = view.get_by_role("group", name="Gallery")
    expect(gallery.locator("span")).to_have_text(["★ trial 2: 1", "trial 0: 2", "trial 1: 3"])
    assert gallery.locator("img").evaluate_all("all => all.map(each => each.naturalHeight > 250)") == [True] * 3
    gallery.get_by_text("trial 1").click()
    expect(view.get_by_role("region", name="Selected trial")).to_contain_text("Trial 1: ok")
    tab.run(3)
    expect(view).to_contain_text("Blend of 1 trial")
    expect(view.locator(".lt-trials tr", has_text="in the blend, with weight 1.00")).to_contain_text("★")


def test_an_ablation_shows_every_difference_at_once(open_tab):
    tab = open_tab("%%trial s --search ablation --baseline {'x': 0}\nx = lt.choice([0, 1, 2, 3, 4])\nx")
    findings = tab.run(1).get_by_role("list", name="Advice").get_by_role("listitem")
    expect(findings).to_contain_text(["The baseline", *(f"x={x}: +{x} (worse)" for x in (4, 3, 2, 1))])


def test_a_refit_is_one_row_and_the_picture_marks_what_cannot_be_best(open_tab):
    cell = "%%trial s --require 'size < 2'\nsize = lt.choice([1, 2])\nlt.log(loss=sum(X) - size, size=size)"
    tab = open_tab("X = [5]", cell, "s.best.rerun({'X': [1, 2]});")
    tab.run(1)
    first, view = tab.run(2), tab.run(3)
    expect(rows(first, "ok")).to_have_count(3)
    assert "X" not in first.locator(".lt-trials th").all_text_contents()
    assert "with X=[1, 2]" in column(first, "note")[0]
    expect(rows(view, "ok")).to_have_count(3)
    assert re.search(r"<td>[^<]*size &lt; 2", str(tab.save().cells[2].outputs))


def test_a_brush_past_an_end_stays_open_and_takes_in_failed_trials(open_tab):
    cell = "%%trial s -n 4 --start-from [{'x': 1}, {'x': 2}, {'x': 3}, {'x': 4}]\nx = lt.uniform(0, 9)\n"
    tab = open_tab(cell + "assert x != 4\nx", "lt.engine.launch.more(s._study, 0, {'x': 9.0})")
    button(view := tab.run(1), "Parallel").click()
    box = view.locator(".annotation-text").get_by_text("4 –").bounding_box()  # noqa: RUF001
    plot = view.locator(".lt-plot").bounding_box()
    tab.page.mouse.move(box["x"] + box["width"], box["y"] + plot["height"] * 0.35)
    tab.page.mouse.down()
    tab.page.mouse.move(box["x"] + box["width"], plot["y"], steps=4)
    tab.page.mouse.up()
    expect(view.get_by_role("group", name="Filters")).to_contain_text("x: 3 or more")
    tab.run(2)
    wait_until(lambda: column(view, "x") == ["9", "4", "3"])


def test_two_forms_in_a_box_are_saved_as_pictures_and_a_restart_leaves_no_icons(open_tab):
    forms = "[lt.explore(lambda x: x, {'x': lt.integer(0, top)}) for top in (4, 8)]"
    view = (tab := open_tab(f"import ipywidgets\nipywidgets.VBox({forms})")).run(1)
    button(view, "Run these values").nth(1).click()
    expect(rows(view, "ok")).to_have_count(1)
    wait_until(lambda: "1 trial (1 ok)" in str(tab.save().cells[1].outputs))
    saved = str(tab.save().cells[1].outputs)
    assert "widget-view" not in saved and saved.count("A form, which needs") == 2
    tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(view).to_contain_text(re.compile("has died or been restarted|A form, which needs"))
    icons = "all => all.filter(each => !['none', 'normal'].includes(getComputedStyle(each, '::before').content)).length"
    assert view.locator(".jupyter-widgets-disconnected").evaluate_all(icons) == 0
