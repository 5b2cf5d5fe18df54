"""What the screen says, read in a real browser and held against what ran."""

import ast
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect
from support.cluster import Cluster
from support.lab import ENDLESS, button, column, rows, traces
from support.waiting import wait_until

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

TREES = """%%trial s -n 24
depth = lt.choice([None, 10, 3, "auto"])
size = lt.choice({"small": 1, "large": 90})
rate = lt.choice([0.5, 0.25, 0.125, 2], when={"depth": 3})
if depth == "auto": raise ValueError("no")
(depth or 0) + size + (rate or 0)"""
GATE = "import os, time\nwhile not os.path.exists({!r}): time.sleep(0.02)\n"


def printed(tab, index):
    return ast.literal_eval(tab.run(index).locator("pre").inner_text())


def plot(view, title):
    return view.get_by_role("img", name=f"Plot: {title}", exact=True)


def test_options_failures_log_labels_and_brushing(open_tab):
    view = (tab := open_tab(TREES)).run(1)
    expect(view).to_contain_text("depth=None, size=small")
    expect(view.get_by_role("list", name="Failures by cause")).to_have_text(
        "✕ 2 failed: ValueError in Cell In[2], line 5: no all with depth=auto"
    )
    button(view, "depth").click()
    wait_until(lambda: column(view, "depth") == ["3"] * 8 + ["10"] * 2 + ["auto"] * 2 + ["None"] * 2)
    button(view, "Parameters").click()
    expect(plot(view, "depth").locator(".xtick")).to_have_text(["3", "10", "auto", "None"])
    assert [(sorted(each["x"]), each.get("name")) for each in traces(view, 0)] == [
        ([0] * 8 + [1, 1, 3, 3], None),
        ([2, 2], "failed: ValueError in Cell In[2], line 5: no"),
    ]
    expect(view).to_contain_text("unused in 6")
    view.get_by_label("log scale").check()
    expect(plot(view, "depth").locator(".ytick")).to_contain_text(["1", "2", "5", "10", "20", "50", "100"])
    button(view, "Parallel").click()
    labels = plot(view, "parallel coordinates").locator(".annotation-text")
    expect(labels).to_contain_text(["None", "(unused)", "10", "30"])
    box = labels.get_by_text("None").bounding_box()
    tab.page.mouse.move(box["x"] + box["width"], box["y"] - 5)
    tab.page.mouse.down()
    tab.page.mouse.move(box["x"] + box["width"], box["y"] + 40, steps=4)
    tab.page.mouse.up()
    wait_until(lambda: column(view, "depth") == ["None"] * 2)
    button(view, "Parameters").click()
    wait_until(lambda: sorted(traces(view, 1)[0]["y"]) == [1, 90])
    button(view, "depth: None ✕").click()
    expect(rows(view, "ok")).to_have_count(12)
    button(view, "Run more").click()
    expect(view).to_contain_text("14 of 14 trials · no setting is left")


def test_runs_stand_under_their_own_metrics_and_compare_side_by_side(open_tab):
    tab = open_tab("%%trial k\nrate = 1\nlt.log(loss=0.2)", "%%trial k\nrate = 1\nlt.log(loss=0.1, val_loss=0.4)")
    tab.run(1)
    expect(rows(view := tab.run(2), "ok")).to_have_count(2)
    assert (column(view, "val_loss"), column(view, "loss")) == (["0.4", ""], ["0.1", "0.2"])
    button(view, "Select trial 0").click()
    button(view, "Select trial 1").click(modifiers=["Shift"])
    expect(view.get_by_role("table", name="Differences")).to_contain_text("loss0.20.1val_loss–0.4")  # noqa: RUF001
    expect(view.locator("mark")).to_have_text(["lt.log(loss=0.2)", "lt.log(loss=0.1, val_loss=0.4)"])
    assert [each["y"] for each in traces(view, 1) if "trial" in each["name"]] == [[0.2], [0.1]]


def test_the_selected_trial_has_its_rank_results_and_code_that_repeats_it(open_tab):
    tab = open_tab(
        "%%trial s -n 3 --maximize accuracy --repeats 2\nimport random\nx = lt.uniform(0, 1)\n"
        "lt.log(accuracy=x + random.random(), loss=5)",
        "print((t := s.top(2)[1]).number, t.params['x'], t.score, t.score_error, sep=',')",
        "get_ipython().run_cell(open('pasted').read())\nprint(lt.last().best.score)",
    )
    view = tab.run(1)
    number, x, score, error = printed(tab, 2)
    shown = view.locator(f'tr[data-trial="{number}"] [data-column="score"]').inner_text()
    assert [*map(float, shown.split(" ± "))] == [float(f"{score:.4g}"), float(f"{error:.2g}")]
    button(view, f"Select trial {number}").click()
    expect(view).to_contain_text("rank 2 of 3")
    expect(view.get_by_role("table", name="Parameters")).to_contain_text(str(x))
    expect(view.get_by_role("table", name="Results")).to_contain_text(f"accuracy{score:.6g}loss5")
    button(view, "Copy trial as code").click()
    (tab.path.parent / "pasted").write_text(view.get_by_label("Code", exact=True).inner_text())
    expect(tab.run(3)).to_contain_text(str(score))


def test_the_form_runs_exactly_what_it_shows_and_closes_when_its_sweep_is_run_again(open_tab):
    tab = open_tab(
        "%%trial s -n 3\nunits = lt.integer(16, 128, step=16)\nwidth = lt.integer(8, 4096, log=True)\n"
        "rate = lt.loguniform(1e-4, 0.12345)\nrate",
        "s.explore()",
        "print([[*each.params.values()] for each in (s.best, s.trials[-1])])",
    )
    tab.page.set_viewport_size({"width": 700, "height": 1800})
    tab.run(1)
    boxes = (view := tab.run(2)).locator(".widget-text input[type=text]")
    expect(view).to_contain_text("0.0001 to 0.12345")
    assert [float(each.input_value()) for each in boxes.all()] == printed(tab, 3)[0]
    edge = view.bounding_box()["x"] + view.bounding_box()["width"]
    assert all(
        (box := each.bounding_box())["x"] + box["width"] <= edge
        for each in view.locator(".widget-checkbox, .widget-button, fieldset").all()
    )
    boxes.nth(0).fill("49")
    expect(view.get_by_role("alert")).to_contain_text("The nearest is 48")
    boxes.nth(0).fill("48")
    expect(view.get_by_role("alert")).to_have_count(0)
    before = boxes.nth(1).input_value()
    view.locator(".noUi-handle").nth(3).press("ArrowLeft" if int(before) > 100 else "ArrowRight")
    expect(boxes.nth(1)).not_to_have_value(before)
    boxes.nth(2).fill("0.05")
    button(view, "Run these values").click()
    expect(rows(view, "ok")).to_have_count(4)
    assert printed(tab, 3)[1] == [48, int(boxes.nth(1).input_value()), 0.05]
    tab.run(1)
    expect(view).to_contain_text("this form is closed")
    expect(button(view, "Run these values")).to_be_disabled()
    expect(button(view, "Run more")).to_be_disabled()


def test_each_request_keeps_its_own_ranges(open_tab, lab):
    cell = "%%trial s --explore --workers 2\nk = lt.choice(['a', 'b', 'c'])\nx = lt.uniform(0, 1)\n"
    view = open_tab(cell + GATE.format("requests") + "x").run(1)
    for option, total in (("a", 10), ("b", 20)):
        view.locator("select[multiple]").select_option(option)
        button(view, "Search 10 more").click()
        expect(view).to_contain_text(f"0 of {total} trials")
    button(view, "Run more").click()
    expect(view).to_contain_text("0 of 30 trials")
    (lab.folder / "requests").touch()
    expect(rows(view, "ok")).to_have_count(30)
    options = column(view, "k")[::-1]
    assert options[:20] == ["a"] * 10 + ["b"] * 10 and "c" in options[20:]


def test_a_second_click_stops_no_other_trial_and_output_stays_where_it_is_read(open_tab):
    tab = open_tab(f"%%trial s -n 9 --workers 2{ENDLESS}    print(*range(step + 40), sep='\\n')")
    view = tab.start(1)
    expect(stop := button(view, "Stop trial 2")).to_be_enabled()
    stop.evaluate(
        """async (stop) => {
            const { x, y } = stop.getBoundingClientRect();
            const at = { bubbles: true, detail: 1, clientX: x + 5, clientY: y + 5 };
            const clicks = [new MouseEvent("click", at), new MouseEvent("click", at)];
            const under = () => document.elementFromPoint(at.clientX, at.clientY);
            under().dispatchEvent(clicks[0]);
            while (under().ariaLabel !== "Stop trial 3") await new Promise(requestAnimationFrame);
            under().dispatchEvent(clicks[1]);
        }"""
    )
    button(view, "Select trial 1").click()
    expect(output := view.get_by_label("Output", exact=True)).to_contain_text("39")
    length = output.evaluate("pre => (pre.scrollTop = 100, pre.textContent.length)")
    wait_until(lambda: len(output.text_content()) != length)
    assert output.evaluate("pre => pre.scrollTop") == 100
    assert column(view, "status") == ["running", "cancelled", "running", "ok"]
    button(view, "Stop sweep").click()
    expect(view).to_contain_text("1 of 9 trials · stopped")


@pytest.mark.parametrize("how", ["kill", "restart", "suspend"])
def test_a_view_says_that_its_kernel_is_gone(open_tab, lab, how):
    tab = open_tab("__import__('os').getpid()", f"%%trial s -n 3 --background{ENDLESS}", "s.explore()")
    kernel = psutil.Process(tab.number(1))
    tab.run(2)
    expect(button(view := tab.run(3), "Stop sweep")).to_be_enabled()
    if how == "restart":
        tab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    else:
        getattr(kernel, how)()
    expect(view).to_contain_text("stopped answering" if how == "suspend" else "died or been restarted")
    assert view.locator("fieldset button:enabled, .lt-cancel:enabled").count() == 0
    if how == "suspend":
        kernel.resume()
        expect(view).not_to_contain_text("stopped answering")
    else:
        assert not rows(view, "running").count() and view.locator(".widget-button:enabled").count() == 0


def test_the_front_with_its_limits_and_what_was_learnt_from(open_tab):
    tab = open_tab(
        "old = __import__('pandas').DataFrame({'size': [1.0, 2, 3], 'score': [0.1, 0.2, 0.3]})",
        "%%trial s -n 8 --maximize accuracy --minimize latency --require latency <= 3 --learn-from old "
        "--start-from \"[{{'size': 3.5}}]\"\nsize = lt.uniform(1, 4)\naccuracy, latency = size / 5, size",
        "print([[each.number for each in s.front], s.df.number[~s.df.feasible].tolist()])",
    )
    tab.run(1)
    button(view := tab.run(2), "Front").click()
    front, breaking = map(sorted, printed(tab, 3))
    expect(chart := plot(view, "accuracy against latency")).to_contain_text("latency <= 3")
    expect(view.get_by_role("status")).to_contain_text("learnt from a table (3 trials)")
    drawn = {each.get("name"): sorted(each.get("customdata", ())) for each in traces(view, 0)}
    assert (drawn["front"], drawn["breaking"]) == (front, breaking) and 0 in breaking
    chart.scroll_into_view_if_needed()
    box = chart.locator(".trace").last.locator(".point").last.bounding_box()
    tab.page.mouse.move(box["x"] + box["width"] / 2 - 1, box["y"] + box["height"] / 2)
    expect(chart.locator(".hovertext")).to_be_visible()
    tab.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(view.get_by_role("region", name="Selected trial")).to_contain_text("rank 1 of")
    for name, title in (("Parameters", "size"), ("Parallel", "parallel coordinates")):
        button(view, name).click()
        expect(plot(view, title)).to_be_visible()
        (marks,) = (each for each in traces(view, 0) if each.get("name") == "breaking")
        assert sorted({*marks["customdata"]}) == breaking


def test_a_sweep_on_a_cluster_and_one_on_a_gpu(open_tab, tmp_path):
    with Cluster(tmp_path / "cluster", workers=1) as cluster:
        tab = open_tab(
            f"from distributed import Client\nclient = Client({cluster.address!r})",
            f"%%trial s -n 3 --client client{ENDLESS}    print('on the cluster')",
            f"import sys\nsys.path.append({str(Path(__file__).parents[1])!r})\nfrom support.fake_nvml import FakeNvml\n"
            "client.close()\nsys.modules.pop('pynvml', None)\n"
            "sys.path.insert(0, str((nvml := FakeNvml('devices', devices=2)).folder))",
            "%%trial\nsize = lt.choice([1, 2])\nnvml.allocate(size * 10**9)\nsize",
        )
        tab.run(1)
        button(view := tab.start(2), "Select trial 1").click()
        expect(view).to_contain_text("on the cluster")
        wait_until(lambda: any(each.get("name") == "trial 1" and len(each["y"]) > 3 for each in traces(view, 0)))
        button(view, "Stop trial 1").click()
        expect(button(view, "Stop trial 2")).to_be_visible()
        button(view, "Stop sweep").click()
        tab.finish()
        wait_until(lambda: column(view, "status") == ["cancelled", "cancelled", "ok"])
        tab.run(3)
    expect(rows(view := tab.run(4), "ok")).to_have_count(2)
    assert column(view, "GPU peak") == ["2 GB", "1 GB"]
