"""NVML, in a process of its own. Its manual does not say that it survives a fork, and kernels and supervisors fork."""

import contextlib
import os
import subprocess
from typing import Any, NamedTuple, NoReturn

from labtrials.system import pipes, processes
from labtrials.system.interpreter import start_python

_PATIENCE = 20.0


class Devices(NamedTuple):
    models: list[str | None]
    """In the order of the PCI bus, which is CUDA's under CUDA_DEVICE_ORDER=PCI_BUS_ID. NVML's own may be any.
    It is None for a device that does not answer."""
    used: dict[str, int]
    """The memory in use on each device that was asked for, and would say."""
    free: dict[str, int]
    users: dict[int, int]
    """The device memory of each process that NVML can see."""


def _handles(nvml: Any) -> list[Any]:
    handles = []
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):  # It is counted, but not ours to use. CUDA skips it too.
            handles.append(nvml.nvmlDeviceGetHandleByIndex(index))
    buses = {}
    for position, handle in enumerate(handles):
        with contextlib.suppress(nvml.NVMLError):
            buses[position] = nvml.nvmlDeviceGetPciInfo(handle).busId
    # One that does not tell its bus keeps its place.
    in_order = iter(sorted(buses, key=buses.__getitem__))
    return [handles[next(in_order) if position in buses else position] for position in range(len(handles))]


def _model(nvml: Any, handle: Any) -> str | None:
    try:
        return str(nvml.nvmlDeviceGetName(handle))
    except UnicodeDecodeError:  # Some drivers under WSL give a name that is no text, for a device that works.
        return ""
    except nvml.NVMLError:  # It has fallen off the bus, for one.
        return None


def _read(nvml: Any, names: list[str]) -> Devices:
    handles = _handles(nvml)
    found = Devices([_model(nvml, handle) for handle in handles], {}, {}, {})
    for name in names:
        with contextlib.suppress(nvml.NVMLError, IndexError):
            handle = handles[int(name)] if name.isdigit() else nvml.nvmlDeviceGetHandleByUUID(name)
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
            found.used[name], found.free[name] = memory.used, memory.free
    for handle in handles:
        with contextlib.suppress(nvml.NVMLError):
            for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle):
                if process.usedGpuMemory is not None:
                    found.users[process.pid] = found.users.get(process.pid, 0) + process.usedGpuMemory
    return found


def serve() -> NoReturn:
    """Without a driver, or the permission to use it, it ends with no answer."""
    try:
        import pynvml

        pynvml.nvmlInit()
        while True:
            pipes.write_all(1, pipes.frame(_read(pynvml, pipes.read_message(0))))
    finally:
        os._exit(0)


class Nvml:
    def __init__(self) -> None:
        (far_requests, self._requests), (self._answers, far_answers) = pipes.pipe(), pipes.pipe()
        processes.keep_from_forks(far_requests, self._requests, self._answers, far_answers)
        try:
            self._process: subprocess.Popen[bytes] = start_python(
                __name__, "serve", stdin=far_requests, stdout=far_answers
            )
        finally:
            processes.close(far_requests, far_answers)
        self.pid = self._process.pid

    def read(self, names: list[str]) -> Devices | None:
        with contextlib.suppress(OSError, EOFError):
            if self._process.poll() is None:
                pipes.write_all(self._requests, pipes.frame(names))
                if pipes.wait_for([self._answers], _PATIENCE):
                    return Devices(*pipes.read_message(self._answers))
                self._process.kill()  # The driver hangs.
        return None

    def close(self) -> None:
        processes.close(self._requests, self._answers)
        self._process.kill()
        self._process.wait()
