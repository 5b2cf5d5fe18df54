"""A page that does as Colab does: each output has a frame of its own, with a widget manager of its own.

A frame hears only what is sent after it has loaded, and is replaced when its output is updated.
"""

import base64
import importlib.util
import queue
import subprocess
import tarfile
from pathlib import Path

from .waiting import wait_until

WIDGET = "application/vnd.jupyter.widget-view+json"
ORIGIN = "http://127.0.0.1:1"  # Never connected to: the browser's requests are answered from files.
FRAME = f"""<!doctype html><meta charset="utf-8">
<script src="{ORIGIN}/require.js"></script><script src="{ORIGIN}/manager.js"></script>
<script>{Path(__file__).with_name("frame.js").read_text()}</script>"""


def _in_package(name, path):
    return Path(importlib.util.find_spec(name).submodule_search_locations[0], path)


def scripts(cache):
    """Jupyter's own manager comes from npm, once."""
    if not (manager := cache / "package/dist/embed-amd.js").exists():
        command = ["npm", "pack", "--silent", "@jupyter-widgets/html-manager@1.0.14"]
        archive = subprocess.run(command, cwd=cache, check=True, capture_output=True, text=True).stdout.strip()
        with tarfile.open(cache / archive) as file:
            file.extractall(cache, filter="data")
    return {
        "manager.js": manager.with_name("libembed-amd.js"),
        "require.js": _in_package("nbclassic", "static/components/requirejs/require.js"),
        "anywidget.js": _in_package("anywidget", "nbextension/index.js"),
    }


def _portable(message):
    buffers = [base64.b64encode(each).decode() for each in message["buffers"]]
    return {"content": message["content"], "buffers": buffers}


class FramedPage:
    def __init__(self, browser, kernel, scripts):
        self.kernel, self.page = kernel, browser.new_page(viewport={"width": 1100, "height": 1300})
        self.page.route("**/*.js", lambda route: route.fulfill(path=scripts[route.request.url.rpartition("/")[2]]))
        self.page.route(f"{ORIGIN}/", lambda route: route.fulfill(body="<!doctype html>", content_type="text/html"))
        self.page.route(f"{ORIGIN}/frame", lambda route: route.fulfill(body=FRAME, content_type="text/html"))
        self.page.goto(f"{ORIGIN}/")
        self.outputs, self.models, self._frames, self._finished = {}, {}, {}, set()

    def start(self, code):
        self._request = self.kernel.send(code)

    def run(self, code):
        self.start(code)
        self.finish()

    def finish(self):
        self.until(lambda: self._request in self._finished)

    def interrupt(self):
        self.kernel.manager.interrupt_kernel()

    def view(self, index):
        self.until(lambda: len(self._frames) > index)
        return self.page.frame_locator(f"#output-{index}").locator("body")

    def until(self, condition):
        """Messages travel only in here."""
        return wait_until(lambda: self._exchange() or condition(), 120)

    def _exchange(self):
        for frame in self._frames.values():
            for comm, data in frame.evaluate("outbox.splice(0)"):
                message = self.kernel.client.session.msg("comm_msg", {"comm_id": comm, "data": data})
                self.kernel.client.shell_channel.send(message)
        for _ in range(50):
            try:
                self._take(self.kernel.client.get_iopub_msg(timeout=0.01))
            except queue.Empty:
                break

    def _take(self, message):
        kind, content = message["msg_type"], message["content"]
        assert kind != "error" or content["ename"] == "KeyboardInterrupt", "\n".join(content["traceback"])
        if content.get("execution_state") == "idle":
            self._finished.add(message["parent_header"].get("msg_id"))
        elif kind == "comm_open":
            self.models[content["comm_id"]] = {"state": {}, "buffers": {}}
        elif kind == "comm_close":
            self.models.pop(content["comm_id"], None)
        elif kind in ("display_data", "update_display_data"):
            self._show(content["transient"]["display_id"], content["data"])
        if kind in ("comm_open", "comm_msg") and (model := self.models.get(content["comm_id"])):
            portable, data = _portable(message), content["data"]
            model["state"] |= data.get("state", {})
            model["buffers"] |= zip(
                (path[0] for path in data.get("buffer_paths", ())), portable["buffers"], strict=False
            )
            for frame in self._frames.values() if kind == "comm_msg" else ():
                if frame.evaluate("(id) => id in comms", content["comm_id"]):
                    frame.evaluate("deliver", portable)

    def _show(self, key, data):
        self.outputs[key] = data
        handle = self.page.evaluate_handle(
            """([id, content]) => new Promise((resolve) => {
                const frame = Object.assign(document.createElement("iframe"), {id, width: 1050, height: 620}, content);
                frame.onload = () => resolve(frame);
                document.getElementById(id)?.replaceWith(frame);
                frame.isConnected || document.body.append(frame);
            })""",
            [
                f"output-{list(self.outputs).index(key)}",
                {"src": "/frame"} if WIDGET in data else {"srcdoc": data["text/html"]},
            ],
        )
        frame = self._frames[key] = handle.as_element().content_frame()
        if WIDGET in data:
            frame.evaluate("show", [data[WIDGET]["model_id"], self._needed_by(data[WIDGET]["model_id"])])
        else:
            frame.evaluate("() => { window.outbox = []; window.comms = {}; }")

    def _needed_by(self, model):
        found = [model]
        for each in found:
            found += [other for other in self.models if other in str(self.models[each]["state"]) and other not in found]
        return {each: self.models[each] for each in found}
