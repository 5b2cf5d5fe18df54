import ast
import glob
import os
import re
import sys
import time
from dataclasses import dataclass, field

from jupyter_client.manager import KernelManager


@dataclass
class Execution:
    error: str | None = None
    messages: list = field(default_factory=list)

    def contents(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name):
        return "".join(each["text"] for each in self.contents("stream") if each["name"] == name)

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def displays(self):
        return [each["data"] for each in self.contents("display_data", "execute_result")]


class Kernel:
    """An ipykernel with labtrials loaded."""

    def __init__(self, folder, load=True, python=sys.executable, **environment):
        self.folder = folder
        self.manager = KernelManager(ip="127.0.0.1")
        self.manager.kernel_spec.argv[0] = str(python)
        self.manager.start_kernel(cwd=str(folder), env=os.environ | environment)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.pid = self.manager.provisioner.pid
        if load:
            self.run("%load_ext labtrials\nimport labtrials as lt")

    def send(self, code):
        return self.client.execute(code, stop_on_error=False)

    def collect(self, request, timeout=150):
        execution, deadline = Execution(), time.monotonic() + timeout
        while True:
            message = self.client.get_iopub_msg(timeout=max(0, deadline - time.monotonic()))
            if message["parent_header"].get("msg_id") != request and message["msg_type"] != "update_display_data":
                continue
            if message["content"].get("execution_state") == "idle":
                return execution
            execution.messages.append(message)
            if message["msg_type"] == "error":
                content = message["content"]
                lines = [f"{content['ename']}: {content['evalue']}", *content["traceback"]]
                execution.error = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(lines))

    def attempt(self, code):
        return self.collect(self.send(code))

    def run(self, code):
        execution = self.attempt(code)
        assert execution.error is None, execution.error
        return execution

    def fails(self, code):
        execution = self.attempt(code)
        assert execution.error, execution.stdout
        return execution.error

    def value(self, expression):
        return ast.literal_eval(self.run(f"print(repr(({expression})))").stdout.splitlines()[-1])

    def descriptors(self):
        """How many are open, but for IPython's history, which it opens and closes on a thread of its own."""
        targets = (os.path.realpath(path) for path in glob.glob(f"/proc/{self.pid}/fd/*"))
        return sum("history.sqlite" not in target for target in targets)

    def settled_descriptors(self):
        """pyzmq opens seven for good at a kernel's first large message, which a long sweep's view would be."""
        self.run("print(end='.' * 100_000, flush=True)")
        return self.descriptors()

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
