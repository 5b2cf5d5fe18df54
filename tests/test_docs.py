"""Each page's examples run in order, in a new kernel."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from labtrials.api.magic import TrialMagics
from labtrials.api.magic_line import spell
from labtrials.core.options import NAMES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run(page, new_kernel):
    kernel = new_kernel(load=False)
    for code in blocks(page, "python"):
        kernel.run(code)
    assert kernel.value("{t.status for t in lt.last().trials}") - {"pruned"} == {"ok"}
    if page.name == "README.md":
        kept = "each.load('model').evaluate(X[1437:] / 16, y[1437:], verbose=0)"
        for score, loss in kernel.value(f"[(each.score, {kept}) for each in mlp.top(3)]"):
            assert score == pytest.approx(loss, rel=1e-4)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for commands in (each for each in blocks(page, "sh") if each.startswith("labtrials ")):
        subprocess.run(["sh", "-ec", commands], check=True, env=os.environ | path, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)(?:#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).exists()
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_option_is_described():
    manual = (ROOT / "docs" / "magic.md").read_text()
    assert [name for name in NAMES if f"`{name}`" not in manual] == []
    assert [name for name in NAMES if spell(name) not in TrialMagics.trial.__doc__] == ["name"]


def test_ci_runs_the_readmes_test_command():
    (command,) = (line for block in blocks(PAGES[0], "sh") for line in block.splitlines() if "pytest" in line)
    assert command in (ROOT / ".ci" / "run").read_text()


def test_the_site_builds_with_a_reference_from_the_docstrings(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path / "site"], cwd=ROOT, check=True
    )
    reference = (tmp_path / "site/reference/index.html").read_text()
    assert all(word in reference for word in ("Trial.export", "--start-from", "the number after each"))
