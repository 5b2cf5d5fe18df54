"""Runs the demos in JupyterLab, and holds each table on the screen against `df`: python -m support.walk, from tests/.

It leaves a screenshot of each view in the folder that it names.
"""

import ast
import json
import math
import sys
import tempfile
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from .lab import Lab
from .notebooks import FOLDER

EVALUATE = """async (code) => {
    const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
    const reply = await kernel.requestExecute({ code: "", silent: true, user_expressions: { code } }).done;
    return reply.content.user_expressions.code.data["text/plain"];
}"""
READ_THE_TABLE = """(table) => {
    const [names, ...rows] = [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent));
    const ids = [...table.rows[0].cells].map((cell) => cell.dataset.column ?? "");
    return rows.map((row) => row.map((text, at) => [ids[at], names[at], text]));
}"""
COLUMNS = {"trial": "number", "status": "status", "score": "score", "peak": "peak_memory", "time": "duration"}
UNITS = {"MB": (1e6, 6e4), "GB": (1e9, 0), "s": (1, 0.51)}


def agrees(text, value):
    if value is None or isinstance(value, str | bool | list):
        return text in (str(value), "" if value is None else None)
    number, _, unit = text.partition(" ± ")[0].partition(" ")
    size, slack = UNITS.get(unit, (1, 0))
    return math.isclose(float(number) * size, value, rel_tol=6e-3 if unit else 6e-4, abs_tol=slack)


def check(tab, view):
    """Returns how many cells it has read."""
    records = json.loads(ast.literal_eval(tab.page.evaluate(EVALUATE, "lt.last().df.to_json(orient='records')")))
    by_number, count = {str(each["number"]): each for each in records}, 0
    for row in view.locator(".lt-trials").last.evaluate(READ_THE_TABLE):
        for key, name, text in (each for each in row if each[0] not in ("", "remark")):
            record, count = by_number[row[0][2]], count + 1
            value = record[COLUMNS.get(key, name)]
            is_blank = key.startswith("other") and record["status"] != "ok"
            assert agrees(text, None if is_blank else value), (name, text, record)
    return count


if __name__ == "__main__":
    print(folder := Path(tempfile.mkdtemp()))
    lab = Lab(folder)
    try:
        for name in sys.argv[1:] or sorted(path.stem for path in FOLDER.glob("*.ipynb")):
            cells = [
                each.source for each in nbformat.read(FOLDER / f"{name}.ipynb", 4).cells if each.cell_type == "code"
            ]
            tab, read, seen = lab.open(*cells, height=4000), 0, None
            for index in range(1, len(cells) + 1):
                view = tab.run(index)
                if seen != (seen := tab.page.evaluate(EVALUATE, "id(lt.last() or None)")) and index > 1:
                    expect(view.locator(".labtrials").last).to_have_attribute("data-state", "idle", timeout=60_000)
                    read += check(tab, view)
                    view.screenshot(path=folder / f"{name}-{index}.png")
            print(f"{name}: {read} cells agree with df; errors on the page: {tab.errors}", flush=True)
            lab.end_kernels()
            tab.page.close()
    finally:
        lab.end_kernels()
        lab.close()
