import os
import socket
import subprocess
import sys
from pathlib import Path

import dask
from distributed import Client

from .waiting import wait_until

# Dask finds its own address by a route to a public host unless it is given one.
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """A scheduler and workers in processes of their own, each with its own folder and its own TMPDIR."""

    def __init__(self, folder, workers=2, threads=1):
        self.folder, self.processes, self.workers = Path(folder), [], []
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self._start("scheduler", ["--port", str(port), *LOCAL])
        for _ in range(workers):
            self.add_worker(threads)
        with dask.config.set({"distributed.comm.timeouts.connect": "60s"}):
            self.client = Client(self.address, set_as_default=False)
        wait_until(lambda: len(self.client.nthreads()) == workers, 90, "the Dask workers")

    def _start(self, kind, arguments, **environment):
        home = self.folder / f"{kind}-{len(self.processes)}"
        (home / "tmp").mkdir(parents=True)
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{kind}", *arguments],
                cwd=home,
                env=os.environ | {"TMPDIR": str(home / "tmp")} | environment,
                stdout=log,
                stderr=log,
            )
        process.home = home
        self.processes.append(process)
        return process

    def add_worker(self, threads=1, **environment):
        arguments = [self.address, "--no-nanny", "--nthreads", str(threads), *LOCAL]
        self.workers.append(self._start("worker", arguments, **environment))
        return self.workers[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()
