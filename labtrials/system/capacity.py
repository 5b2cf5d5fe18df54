"""How much CPU and memory this process may really use, inside a container too."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from labtrials.core.errors import SetupError
from labtrials.core.units import GB, MB, parse_size
from labtrials.system.processes import descendants, read_file


def _cgroups(root: Path, controller: str) -> list[Path]:
    """This process's cgroup and all above it, v1 or v2. In a container only the top ones exist."""
    folders = []
    for line in os.fsdecode(read_file(str(root / "proc/self/cgroup"))).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = Path(path.lstrip("/"))
            folders += [mount / part for part in (own, *own.parents)]
    return folders


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in read_file(str(path)).split() if word.isdigit()]


def usable_cpus(root: Path = Path("/")) -> int:
    limits: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups(root, "cpu"):
        v1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        limits += [pair[0] / pair[1] for pair in (_numbers(folder / "cpu.max"), v1) if len(pair) == 2]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(float(os.environ["CPU_LIMIT"]) or math.inf)
    return max(1, math.ceil(min(limits)))


@dataclass(frozen=True)
class _MemoryGroup:
    limit: int
    usage: Path
    cache_fields: tuple[bytes, bytes]

    def available(self) -> int:
        words = read_file(str(self.usage.with_name("memory.stat"))).split()
        stat = dict(zip(words[::2], words[1::2], strict=False))
        return self.limit - sum(_numbers(self.usage)) + sum(int(stat.get(name, 0)) for name in self.cache_fields)


def _declared_limit() -> int | None:
    """JupyterHub and Binder announce their limit in MEM_LIMIT."""
    try:
        return parse_size(os.environ["MEM_LIMIT"], "MEM_LIMIT")
    except (KeyError, SetupError):
        return None


class Memory:
    """The tightest of physical memory, the cgroups' limits, and MEM_LIMIT on all that `owner` has started."""

    def __init__(self, owner: int, root: Path = Path("/")) -> None:
        self._owner = owner
        physical = psutil.virtual_memory().total
        self._groups = [
            _MemoryGroup(limit, folder / usage, cache)
            for folder in _cgroups(root, "memory")
            for limit_file, usage, cache in (
                ("memory.max", "memory.current", (b"inactive_file", b"active_file")),
                # Above this one nothing is killed, but the whole cgroup is slowed to a crawl, the kernel too.
                ("memory.high", "memory.current", (b"inactive_file", b"active_file")),
                ("memory.limit_in_bytes", "memory.usage_in_bytes", (b"total_inactive_file", b"total_active_file")),
            )
            for limit in _numbers(folder / limit_file)
            if limit < physical
        ]
        self._declared = _declared_limit()
        self._besides_trials = 0
        self._recount_at = 0.0
        self.is_rough = False
        """Other sweeps' trials ran during the last count, so `available` may be too low."""
        ceiling = min(physical, self._declared or physical, *(group.limit for group in self._groups))
        # Kubernetes kills the whole container at its limit, so we act this far below it.
        self.reserve = min(max(150 * MB, ceiling // 20), 2 * GB)

    def available(self, own: int = 0, neighbours: Callable[[], int] = int, growth: Callable[[], int] = int) -> int:
        """`own` is what the caller's trials held when last measured, and `growth` reads what they have added since.

        `neighbours` reads what the trials of the owner's other sweeps hold.
        """
        amounts = [psutil.virtual_memory().available, *(group.available() for group in self._groups)]
        if self._declared:
            # A count holds only if our trials stay small: what they take during it would be charged twice.
            if (began := time.monotonic()) >= self._recount_at and not own > self._declared / 50:
                before, usage, after = neighbours(), self._owner_usage(), neighbours()
                if own + growth() <= self._declared / 50:
                    self._besides_trials = max(0, usage - own - min(before, after))
                self.is_rough = bool(before or after)
                cost = time.monotonic() - began
                self._recount_at = began + (max(0.2, 10 * cost) if self.is_rough else max(2.0, 100 * cost))
            amounts.append(self._declared - self._besides_trials - own - neighbours())
        return min(amounts)

    def _owner_usage(self) -> int:
        total = 0
        for pid in (self._owner, *descendants(self._owner)):
            with contextlib.suppress(psutil.Error):
                usage = psutil.Process(pid).memory_full_info()
                total += getattr(usage, "pss", usage.uss)
        return total


def system_kills() -> int:
    """How many processes Linux has killed for lack of memory, in any cgroup."""
    return int(read_file("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)
