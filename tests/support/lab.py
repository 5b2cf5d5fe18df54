import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import urllib.request

import nbformat
from playwright.sync_api import sync_playwright

from .waiting import wait_until

SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


ENDLESS = """
import itertools, time
x = lt.uniform(0, 1)
for step in itertools.count() if lt.current().number else range(3):
    lt.log(loss=x + 1 / (1 + step))
    time.sleep(0.1)
"""
LOCAL = ["--ip=127.0.0.1", "--allow-root"]
SERVER_OPTIONS = {
    "jupyterlab": [
        *LOCAL,
        "--IdentityProvider.token={token}",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ],
    "nbclassic": [*LOCAL, "--IdentityProvider.token={token}"],
    "notebook": [*LOCAL, "--NotebookApp.token={token}"],
    "voila": ["--Voila.ip=127.0.0.1"],
}


def launch_browser(playwright):
    path = os.environ.get("LABTRIALS_TEST_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "These tests need Chromium: install it, or set LABTRIALS_TEST_BROWSER to its path."
    return playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


class Lab:
    """A Jupyter server on default settings, and a browser. `server` is the module to run."""

    def __init__(self, folder, server="jupyterlab"):
        self.folder, self.module, self.token = folder, server, secrets.token_hex(8)
        home = folder / ".jupyter"
        for name, settings in SETTINGS.items():
            path = home / "lab" / "user-settings" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(settings))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.address = f"http://127.0.0.1:{port}"
        self.log = home / "server.log"
        places = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
        command = [sys.executable, "-m", server, "--no-browser", f"--port={port}"]
        command += [each.format(token=self.token) for each in SERVER_OPTIONS[server]]
        with self.log.open("w") as log:
            self.server = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | places,
                stdout=log,
                stderr=log,
            )
        self.playwright = sync_playwright().start()
        self.browser = launch_browser(self.playwright)
        wait_until(self._is_up, 90, "the Jupyter server")

    def api(self, path, method="GET"):
        request = urllib.request.Request(f"{self.address}/api/{path}?token={self.token}", method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def _is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(self.address.rpartition(":")[2]))) == 0

    def write(self, *cells):
        name = f"{secrets.token_hex(4)}.ipynb"
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        sources = ["%load_ext labtrials\nimport labtrials as lt", *cells]
        notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)], metadata=metadata)
        nbformat.write(notebook, self.folder / name)
        return name

    def open(self, *cells, app="lab", height=1300):
        tab = (ClassicTab if app == "classic" else Tab)(self, self.write(*cells), app, height)
        tab.run(0)
        return tab

    def end_kernels(self):
        for session in self.api("sessions"):
            self.api(f"sessions/{session['id']}", "DELETE")

    def close(self):
        self.browser.close()
        self.playwright.stop()
        self.server.terminate()
        self.server.wait(60)


class Tab:
    """An open notebook. Cell 0 loads labtrials."""

    def __init__(self, lab, name, app, height):
        self.path = lab.folder / name
        self.page = lab.browser.new_page(viewport={"width": 1200, "height": height})
        self.page.set_default_timeout(60_000)
        self.outside_requests, self.errors, self.frames = [], [], []
        self.page.route(lambda url: url.startswith("http") and not url.startswith(lab.address), self._refuse)
        self.page.on("pageerror", lambda error: self.errors.append(f"{error}\n{error.stack}"))
        self.page.on("websocket", lambda ws: ws.on("framereceived", lambda frame: self.frames.append(len(frame))))
        place = f"lab/workspaces/{name[:8]}/tree" if app == "lab" else "notebooks"
        place = f"nbclassic/{place}" if lab.module == "nbclassic" else place
        self.page.goto(f"{lab.address}/{place}/{name}?token={lab.token}")
        self.wait_for_kernel()
        if app == "lab":
            self.page.evaluate("jupyterapp.shell.collapseLeft()")

    def _refuse(self, route):
        self.outside_requests.append(route.request.url)
        route.abort()

    def wait_for_kernel(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.connectionStatus === 'connected' && {kernel}.status === 'idle'")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, given]) => jupyterapp.commands.execute(name, given).then(() => 0)", [name, arguments]
        )

    def start(self, index):
        self.page.evaluate(
            """(index) => {
                jupyterapp.shell.currentWidget.content.activeCellIndex = index;
                window.ran = jupyterapp.commands.execute('notebook:run-cell').then(() => 0);
            }""",
            index,
        )
        return self.output(index)

    def finish(self):
        self.page.evaluate("window.ran")

    def interrupt(self):
        self.command("notebook:interrupt-kernel")

    def run(self, index):
        output = self.start(index)
        self.finish()
        return output

    def number(self, index):
        """Runs a cell whose value is a whole number."""
        return int(self.run(index).get_by_text(re.compile(r"^\d+\s*$")).inner_text())

    def output(self, index):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(index).locator(".jp-OutputArea")

    def save(self):
        self.command("docmanager:save")
        return nbformat.read(self.path, 4)


class ClassicTab(Tab):
    """The same, in nbclassic or Notebook 6."""

    def wait_for_kernel(self):
        kernel = "window.Jupyter?.notebook?.kernel"
        self.page.wait_for_function(f"{kernel}?.info_reply?.status === 'ok' && {kernel}.widget_manager")

    def start(self, index):
        self.page.evaluate("(index) => (window.cell = Jupyter.notebook.get_cell(index)).execute()", index)
        return self.output(index)

    def finish(self):
        self.page.wait_for_function("typeof cell.input_prompt_number === 'number'")

    def interrupt(self):
        self.page.evaluate("Jupyter.notebook.kernel.interrupt()")

    def output(self, index):
        return self.page.locator(".code_cell").nth(index).locator(".output")

    def save(self):
        self.page.evaluate("Jupyter.notebook.save_notebook().then(() => 0)")
        return nbformat.read(self.path, 4)


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def rows(view, status):
    return view.locator(f'.lt-trials tr[data-status="{status}"]')


def traces(view, index):
    return view.locator(".lt-plot").nth(index).evaluate("plot => plot.data ?? []")


def points_drawn(view, index):
    return sum(len(trace["x"]) for trace in traces(view, index))


def column(view, name):
    """The table's cells under that heading, from the top."""
    at = view.locator(".lt-trials th").all_text_contents().index(name)
    return view.locator(f".lt-trials td:nth-child({at + 1})").all_text_contents()
