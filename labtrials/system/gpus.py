"""GPUs as NVML shows them. NVML does not start CUDA, and without a driver all here is silent."""

import contextlib
import os
from collections.abc import Collection, Iterator
from typing import Any

from labtrials.core.errors import SetupError


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    """The library, or None without a driver or the permission to use it."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        with contextlib.suppress(pynvml.NVMLError):
            yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _installed() -> int | None:
    with _nvml() as nvml:
        if nvml:
            return int(nvml.nvmlDeviceGetCount())
    return None


def choose_devices(wanted: tuple[str, ...] | None) -> tuple[str, ...]:
    """The devices to hand out, named as CUDA_VISIBLE_DEVICES names them."""
    listed, count = os.environ.get("CUDA_VISIBLE_DEVICES"), _installed()
    if count is None and (listed is None or wanted is None):
        return wanted or ()
    visible = [str(index) for index in range(count or 0)] if listed is None else []
    for name in map(str.strip, (listed or "").split(",")):
        # CUDA ignores everything from the first entry that is not a device.
        if not (name.startswith(("GPU-", "MIG-")) or (name.isdigit() and (count is None or int(name) < count))):
            break
        visible.append(name)
    for name in wanted or ():
        if name not in visible and not (listed is None and name.startswith(("GPU-", "MIG-"))):
            source = "this machine has" if listed is None else f"CUDA_VISIBLE_DEVICES={listed!r} allows"
            raise SetupError(f"gpus names {name!r}, but {source} only: {', '.join(visible) or 'none'}.")
    return tuple(visible) if wanted is None else wanted


def _users(nvml: Any) -> dict[int, int]:
    """The device memory of each process that NVML can see."""
    used: dict[int, int] = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):
            for process in nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(index)):
                if process.usedGpuMemory is not None:
                    used[process.pid] = used.get(process.pid, 0) + process.usedGpuMemory
    return used


def held_by(pid: int) -> int | None:
    with _nvml() as nvml:
        if nvml:
            return _users(nvml).get(pid)
    return None


class DeviceMeter:
    """The supervisor's, for as long as it lives."""

    def __init__(self) -> None:
        self._session = contextlib.ExitStack()
        self._nvml = self._session.enter_context(_nvml())

    def in_use(self, devices: Collection[str]) -> int | None:
        nvml = self._nvml
        if nvml is None:
            return None
        try:
            handles = [
                nvml.nvmlDeviceGetHandleByIndex(int(name)) if name.isdigit() else nvml.nvmlDeviceGetHandleByUUID(name)
                for name in devices
            ]
            return sum(nvml.nvmlDeviceGetMemoryInfo(handle).used for handle in handles)
        except nvml.NVMLError:
            return None

    def of_trial(self, pids: Collection[int], devices: Collection[str], before: int | None) -> int | None:
        """A container hides process ids. Then a trial with devices to itself gets their growth since `before`."""
        if self._nvml is None:
            return None
        used = _users(self._nvml)
        if not used.keys().isdisjoint(pids):
            return sum(used.get(pid, 0) for pid in pids)
        now = self.in_use(devices)
        return None if now is None or before is None else max(0, now - before)
