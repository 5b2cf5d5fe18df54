"""The cores and the memory that a container allows, read from cgroup files that the tests write."""

import math
import os
import tempfile
import types
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labtrials.core.units import GB, MB
from labtrials.system.capacity import Memory, usable_cpus

pytestmark = pytest.mark.quick

CORES, FREE = 64, 48 * GB
LEVELS = ("", "pod", "pod/box")


@pytest.fixture(autouse=True, scope="module")
def a_large_machine():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)
        patch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=64 * GB, available=FREE))
        patch.delenv("CPU_LIMIT", raising=False)
        patch.delenv("MEM_LIMIT", raising=False)
        yield


def container(files, membership=b"0::/pod/box\n"):
    root = Path(tempfile.mkdtemp(dir="."))
    (root / "proc/self").mkdir(parents=True)
    (root / "proc/self/cgroup").write_bytes(membership)
    for name, content in files.items():
        path = root / f"sys/fs/cgroup/{name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{content}\n")
    return root


@given(st.tuples(*[st.none() | st.integers(1000, 9_000_000)] * len(LEVELS)))
def test_the_tightest_cpu_quota_at_any_level_holds_and_is_rounded_up(quotas):
    files = {f"{level}/cpu.max": f"{quota or 'max'} 100000" for level, quota in zip(LEVELS, quotas, strict=True)}
    allowed = [math.ceil(quota / 100_000) for quota in quotas if quota]
    assert usable_cpus(container(files)) == min([CORES, *allowed])


@given(st.tuples(*[st.none() | st.tuples(st.integers(1, 60), st.integers(0, 100))] * len(LEVELS)))
def test_the_level_with_the_least_room_decides_and_not_the_lowest_limit(groups):
    files, rooms = {}, [FREE]
    for level, group in zip(LEVELS, groups, strict=True):
        files[f"{level}/memory.max"] = "max"
        if group:
            limit = group[0] * GB
            used = limit * group[1] // 100
            files |= {f"{level}/memory.max": limit, f"{level}/memory.current": used}
            rooms.append(limit - used)
    assert Memory(os.getpid(), container(files)).available() == min(rooms)


def test_memory_high_counts_as_a_limit_and_the_page_cache_as_free():
    stat = f"anon {GB}\nfile {2 * GB}\nshmem {GB}\ninactive_file {GB}\nactive_file 0"
    files = {"pod/memory.max": 8 * GB, "pod/memory.high": 4 * GB, "pod/memory.current": 3 * GB, "pod/memory.stat": stat}
    assert Memory(os.getpid(), container(files)).available() == 2 * GB


def test_the_huge_number_by_which_v1_says_unlimited_is_no_limit():
    files = {"memory/memory.limit_in_bytes": 9223372036854771712, "memory/memory.usage_in_bytes": GB}
    assert Memory(os.getpid(), container(files, b"4:memory:/\n")).available() == FREE


def test_another_controllers_group_is_not_taken_for_ours():
    files = {"cpu/other/cpu.cfs_quota_us": 100_000, "cpu/other/cpu.cfs_period_us": 100_000}
    assert usable_cpus(container(files, b"3:cpuset:/other\n2:cpu,cpuacct:/\n1:name=systemd:/other\n")) == CORES


@pytest.mark.parametrize("group", [b"kubepods.slice:cri-containerd:abc", b"caf\xe9"])
def test_a_group_may_have_any_name(group):
    assert usable_cpus(container({f"{os.fsdecode(group)}/cpu.max": "300000 100000"}, b"0::/%s\n" % group)) == 3


@pytest.mark.parametrize(
    ("announced", "cores"), [("0.5", 1), ("2.5", 3), ("999", CORES), ("0", CORES), ("", CORES), ("nan", CORES)]
)
def test_the_cores_that_a_hub_announces(monkeypatch, tmp_path, announced, cores):
    monkeypatch.setenv("CPU_LIMIT", announced)
    assert usable_cpus(tmp_path) == cores


@pytest.mark.parametrize("announced", ["", "0", "unlimited"])
def test_a_memory_limit_that_says_nothing_is_ignored(monkeypatch, tmp_path, announced):
    monkeypatch.setenv("MEM_LIMIT", announced)
    assert Memory(os.getpid(), tmp_path).available() == FREE


@pytest.mark.parametrize(("limit", "reserve"), [(GB, 150 * MB), (10 * GB, 500 * MB), (60 * GB, 2 * GB)])
def test_the_reserve_is_a_twentieth_of_the_limit_within_bounds(limit, reserve):
    assert Memory(os.getpid(), container({"pod/memory.max": limit})).reserve == reserve


def test_what_a_trial_takes_while_the_kernel_is_counted_is_not_charged_twice(monkeypatch):
    monkeypatch.setenv("MEM_LIMIT", str(1000 * 10**6))
    counts, memory = iter([300 * 10**6, 800 * 10**6]), Memory(0)
    monkeypatch.setattr(memory, "_owner_usage", lambda: next(counts))
    assert memory.available() == 700 * 10**6
    memory._recount_at = 0
    assert memory.available(growth=lambda: 500 * 10**6) == 700 * 10**6
