"""Runs the demo notebooks. As a command, it also saves their outputs: python -m support.notebooks, from tests/."""

import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import nbclient
import nbformat
import psutil
from traitlets.config import Config

FOLDER = Path(__file__).resolve().parents[2] / "notebooks"


def _in_use(kernel):
    """Shared pages count once, as they do against a container's limit."""
    total = 0
    for process in (kernel, *kernel.children(recursive=True)):
        try:
            total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total


def execute(name, check="True", cpu=None):
    """As Binder would: on one CPU, with 2 GB. Returns the notebook, the seconds and the peak of all its processes."""
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(f"assert {check}"))
    peak, done, cpus, began = 0, threading.Event(), os.sched_getaffinity(0), time.monotonic()

    def measure():
        nonlocal peak
        while not done.wait(0.5):
            if (manager := client.km) and manager.has_kernel:
                with contextlib.suppress(psutil.NoSuchProcess):  # It is being shut down.
                    peak = max(peak, _in_use(psutil.Process(manager.provisioner.pid)))

    with tempfile.TemporaryDirectory() as folder:
        # Over TCP, kernels that start together can be given the same free port.
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})
        client = nbclient.NotebookClient(notebook, store_widget_state=False, record_timing=False, config=config)
        meter = threading.Thread(target=measure)
        meter.start()
        os.sched_setaffinity(0, [min(cpus) if cpu is None else cpu])
        try:
            client.execute(cwd=folder, env=os.environ | {"MEM_LIMIT": str(2**31)})
        finally:
            os.sched_setaffinity(0, cpus)
            done.set()
            meter.join()
    notebook.cells.pop()
    return notebook, time.monotonic() - began, peak


def _for_reading(notebook):
    """Without libraries' warnings, which name local paths, and without widgets, which need a kernel."""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [each for each in cell.outputs if each.get("name") != "stderr"]
        for output in cell.outputs:
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    return notebook


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(path.stem for path in FOLDER.glob("*.ipynb")):
        notebook, seconds, peak = execute(name)
        nbformat.write(_for_reading(notebook), FOLDER / f"{name}.ipynb")
        print(f"{name}: {seconds:.0f} s, peak {peak / 1e6:.0f} MB", flush=True)
