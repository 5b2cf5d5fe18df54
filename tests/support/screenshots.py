"""Takes the manual's pictures in JupyterLab: python -m support.screenshots, from tests/."""

import re
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from .lab import Lab, button, rows

ROOT = Path(__file__).resolve().parents[2]
TREES = """%%trial forest -n 30 --seed 0 --minimize error,nodes --require "nodes < 6000"
depth, trees, leaf = lt.integer(2, 14), lt.integer(5, 60), lt.integer(1, 20, log=True)
model = ExtraTreesClassifier(trees, max_depth=depth, min_samples_leaf=leaf).fit(X[:1400], y[:1400])
error, nodes = 1 - model.score(X[1400:], y[1400:]), sum(tree.tree_.node_count for tree in model)"""


def take(view, name):
    view.page.wait_for_timeout(1000)  # The plots are drawn a moment after the table.
    view.locator(".labtrials").screenshot(path=ROOT / "docs" / f"{name}.png")


def main(lab):
    setup, sweep = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
    sweep = sweep.replace("-n 8", "-n 12 --workers 2").replace("epochs=5", "epochs=25")
    tab = lab.open(f"{setup}from sklearn.ensemble import ExtraTreesClassifier", TREES, sweep, height=1800)
    tab.run(1)
    button(view := tab.run(2), "Front").click()
    take(view, "front")
    button(view, "Parallel").click()
    box = view.locator(".lt-plot").bounding_box()
    tab.page.mouse.move(box["x"] + 90, box["y"] + 4)
    tab.page.mouse.down()
    tab.page.mouse.move(box["x"] + 90, box["y"] + 120, steps=4)
    tab.page.mouse.up()
    view.locator(".lt-best button").click()
    take(view, "parallel")
    expect(rows(view := tab.start(3), "ok").nth(6)).to_be_attached(timeout=300_000)
    take(view, "dashboard")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            main(lab)
        finally:
            lab.end_kernels()
            lab.close()
