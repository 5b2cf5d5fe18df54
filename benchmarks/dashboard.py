"""The dashboard in JupyterLab and Chromium, beside plotly's FigureWidget."""

import contextlib
import statistics
import time
from pathlib import Path

import harness
import psutil
from support.lab import Lab
from support.waiting import wait_until

SMALL = "%%trial -n 3\nx = lt.uniform(0, 1)\nlt.log(loss=x)"
FIGURE = "import plotly.graph_objects as go\ngo.FigureWidget([go.Scatter(y=[1, 2, 3])])"
# Each point's value is the time at which it was logged, less a start that the page knows too.
STREAM = """%%trial -n {trials} --workers 2 --search random
x = lt.uniform(0, 1)
last = lt.current().number >= {trials} - 2
for step in range(150 if last else 1000):
    lt.log(loss=time.time() - START if last else -x - step % 7 - 99 * (step == 567))
    time.sleep(0.1 * last)
    last and open(f'{{START}}-{{step}}', 'w')
"""
STREAM_TO_FIGURE = """import plotly.graph_objects as go
figure = go.FigureWidget([go.Scatter(y=[-step % 7 - 7 for step in range(1000)]) for _ in range(48)])
figure.add_traces([go.Scatter(y=[])] * 2)
display(figure)
for step in range(150):
    with figure.batch_update():
        for trace in figure.data[-2:]:
            trace.y += (time.time() - START,)
    time.sleep(0.1)
    open(f'{START}-{step}', 'w')
"""
WATCH = """(start) => {
    const seen = new Set();
    Object.assign(window, {delays: [], pauses: [], lowest: 0});
    let before = performance.now();
    const look = () => {
        const traces = document.querySelector('.js-plotly-plot')?._fullData ?? [];
        const values = traces.flatMap((trace) => [...(trace.y ?? [])]);
        for (const y of values) {
            lowest = Math.min(lowest, y);
            if (y > 0 && !seen.has(y) && seen.add(y)) delays.push([y, Date.now() / 1000 - start - y]);
        }
        pauses.push([Date.now() / 1000 - start, performance.now() - before]);
        before = performance.now();
        setTimeout(() => requestAnimationFrame(look), 25);
    };
    look();
}"""


def bytes_sent():
    figures = {}
    with contextlib.closing(Lab(Path.cwd())) as lab:
        for name, cell in (("FigureWidget", FIGURE), ("labtrials", SMALL)):
            tab = lab.open(cell, cell + "\n# again")
            for index, which in ((1, "first"), (2, "later")):
                before = sum(tab.frames)
                tab.run(index).locator(".js-plotly-plot").first.wait_for()
                figures[f"{name}, {which} view"] = (sum(tab.frames) - before) / 1000
            tab.page.close()
    harness.report("Sent to the page", figures, "kB", "FigureWidget, first view")


def stream(lab, cell):
    start = time.time()
    tab = lab.open(f"import os, time\nSTART = {start}\nos.getpid()", cell)
    kernel = psutil.Process(tab.number(1))
    tab.page.evaluate(WATCH, start)
    view = tab.start(2)

    def reading(step):
        wait_until(lambda: tab.page.wait_for_timeout(50) or Path(f"{start}-{step}").exists(), 600)
        return time.time() - start, sum(kernel.cpu_times()[:2]), sum(tab.frames)

    before, after = reading(30), reading(140)
    tab.finish()
    tab.page.wait_for_function(f"delays.some(([logged]) => logged > {before[0] + 10})", timeout=300_000)
    seconds, cpu, sent = (b - a for a, b in zip(before, after, strict=True))
    delays = [delay for logged, delay in tab.page.evaluate("delays") if before[0] < logged < after[0]]
    pauses = [pause for at, pause in tab.page.evaluate("pauses") if at > before[0] and at - pause / 1000 < after[0]]
    assert "rate exceeded" not in view.inner_text() + lab.log.read_text()
    assert "FigureWidget" in cell or tab.page.evaluate("lowest") < -99, "the spike was thinned away"
    tab.page.close()
    lab.end_kernels()
    return {
        ("From lt.log to the screen, median", "s"): statistics.median(delays),
        ("From lt.log to the screen, 95th percentile", "s"): statistics.quantiles(delays, n=20)[-1],
        ("The kernel's CPU", "% of a core"): 100 * cpu / seconds,
        ("Sent", "kB a second"): sent / seconds / 1000,
        ("The page's longest pause", "ms"): max(pauses),
    }


def streaming():
    """Two trials log ten points a second each, after the others have logged 1,000 points each."""
    cells = {"FigureWidget, 50 traces": STREAM_TO_FIGURE}
    cells |= {f"labtrials, {trials} trials": STREAM.format(trials=trials) for trials in (50, 1000)}
    with contextlib.closing(Lab(Path.cwd())) as lab:
        rounds = [{name: stream(lab, cell) for name, cell in cells.items()} for _ in range(3)]
    for title, unit in rounds[0]["FigureWidget, 50 traces"]:
        figures = {name: statistics.median(each[name][title, unit] for each in rounds) for name in cells}
        harness.report(title, figures, unit, "FigureWidget, 50 traces")


if __name__ == "__main__":
    harness.main(__doc__, bytes_sent, streaming)
