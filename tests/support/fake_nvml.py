"""Stands in for `pynvml`, as NVML's reference manual describes it. Its state is a folder that all processes see.

A file `PID-DEVICE` there holds the bytes that a process has on a device, for as long as that process lives.
With that folder on `sys.path`, it is what `import pynvml` gives. Its indices run against the order of the bus.
"""

import os
from pathlib import Path
from types import SimpleNamespace

from .waiting import is_alive

RESERVED, SIZE = 300_000_000, 8_300_000_000


class NVMLError(Exception):
    pass


class FakeNvml:
    NVMLError = NVMLError

    def __init__(self, folder, devices=2):
        self.folder, self.devices = Path(folder).absolute(), devices
        self._initialised = 0
        if not self.folder.exists():
            self.folder.mkdir()
            self.trouble = None
            made = f"__import__({__name__!r}, fromlist='_').FakeNvml({str(self.folder)!r}, {devices})"
            (self.folder / "pynvml.py").write_text(f"import sys\nsys.modules['pynvml'] = {made}")

    @property
    def trouble(self):
        return (self.folder / "trouble").read_text()

    @trouble.setter
    def trouble(self, text):
        (self.folder / "trouble").write_text(text or "")

    def allocate(self, size):
        (self.folder / f"{os.getpid()}-{os.environ['CUDA_VISIBLE_DEVICES'].split(',')[0]}").write_text(str(size))

    def users(self, device):
        held = {int(path.name.split("-")[0]): int(path.read_text() or 0) for path in self.folder.glob(f"*-{device}")}
        return {pid: size for pid, size in held.items() if is_alive(pid)}

    def _check(self):
        if not self._initialised:
            raise NVMLError("Uninitialized")

    def _check_on_the_bus(self, handle):
        if self.trouble == "one is lost" and handle == 2:
            raise NVMLError("GPU is lost")

    def nvmlInit(self):
        if self.trouble in ("Driver Not Loaded", "Insufficient Permissions"):
            raise NVMLError(self.trouble)
        self._initialised += 1

    def nvmlDeviceGetCount(self):
        self._check()
        return self.devices

    def nvmlDeviceGetHandleByIndex(self, index):
        self._check()
        if not 0 <= index < self.devices:
            raise NVMLError("Invalid Argument")
        return self.devices - 1 - index

    def nvmlDeviceGetPciInfo(self, handle):
        self._check_on_the_bus(handle)
        return SimpleNamespace(busId=f"00000000:{handle:02X}:00.0")

    def nvmlDeviceGetName(self, handle):
        self._check_on_the_bus(handle)
        if self.trouble == "a name that is no text":
            b"\xf8".decode()
        return f"model {handle if self.trouble == 'mixed models' else 0}"

    def nvmlDeviceGetMemoryInfo(self, handle):
        self._check()
        used = RESERVED + sum(self.users(handle).values())
        return SimpleNamespace(used=used, free=SIZE - used)

    def nvmlDeviceGetComputeRunningProcesses(self, handle):
        self._check()
        if self.trouble == "processes not permitted":
            raise NVMLError("Insufficient Permissions")
        offset = 5_000_000 if self.trouble == "ids of the host" else 0
        return [
            SimpleNamespace(pid=pid + offset, usedGpuMemory=None if self.trouble == "no sizes" else size)
            for pid, size in self.users(handle).items()
        ]
