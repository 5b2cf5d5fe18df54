"""Which GPUs to hand out, and what a trial holds on them. Without a driver, all here is silent."""

import contextlib
import functools
import os
from collections.abc import Collection

from labtrials.core.errors import SetupError
from labtrials.system.nvml import Devices, Nvml


def _look(devices: Collection[str] = ()) -> Devices | None:
    with contextlib.closing(Nvml()) as nvml:
        return nvml.read([*devices])


@functools.cache
def _models() -> list[str | None] | None:
    return found.models if (found := _look()) else None


def choose_devices(wanted: tuple[str, ...] | None) -> tuple[str, ...]:
    """The devices to hand out, named as CUDA_VISIBLE_DEVICES names them."""
    listed, models = os.environ.get("CUDA_VISIBLE_DEVICES"), _models()
    count = None if models is None else len(models)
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
    return tuple(name for name in visible if name not in unanswering()) if wanted is None else wanted


def unanswering() -> list[str]:
    """The devices that NVML counts and cannot reach. They are handed out only if they are asked for by name."""
    return [str(index) for index, model in enumerate(_models() or ()) if model is None]


def doubt_about_order() -> str | None:
    """Among devices of one model, CUDA's own order is that of the bus too."""
    numbered = os.getenv("CUDA_VISIBLE_DEVICES", "").strip()[:1].isdigit()
    if numbered and os.getenv("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and len(set(filter(None, _models() or ()))) > 1:
        return (
            "The GPUs here differ, so their numbers in CUDA_VISIBLE_DEVICES are ambiguous. Trials take them in the "
            "order of the bus, as nvidia-smi does. Set CUDA_DEVICE_ORDER=PCI_BUS_ID for the kernel to do so too."
        )
    return None


def held_by(pid: int) -> int | None:
    return found.users.get(pid) if (found := _look()) else None


def free_memory(devices: Collection[str]) -> dict[str, int]:
    """Of those that say."""
    return found.free if (found := _look(devices)) else {}


def _total(found: Devices | None, devices: Collection[str]) -> int | None:
    return sum(found.used.values()) if found and len(found.used) == len(set(devices)) else None


class DeviceMeter:
    """The supervisor's, for as long as it lives."""

    def __init__(self) -> None:
        self._nvml = Nvml()
        self.pid = self._nvml.pid
        self._most_free: dict[str, int] = {}

    def in_use(self, devices: Collection[str]) -> int | None:
        found = self._nvml.read([*devices])
        for name, free in found.free.items() if found else ():
            self._most_free[name] = max(free, self._most_free.get(name, 0))
        return _total(found, devices)

    def room(self, devices: Collection[str]) -> int | None:
        """The most that a trial has found free there."""
        return sum(self._most_free.get(name, 0) for name in devices) or None

    def of_trial(self, pids: Collection[int], devices: Collection[str], before: int | None) -> int | None:
        """A container hides process ids. Then a trial with devices to itself gets their growth since `before`."""
        found = self._nvml.read([*devices])
        if found and not found.users.keys().isdisjoint(pids):
            return sum(found.users.get(pid, 0) for pid in pids)
        now = _total(found, devices)
        return None if now is None or before is None else max(0, now - before)
