"""A guard holds, or says that it does not."""

import errno
import fcntl
import re
import time

import pytest
from support.faults import allocate

import labtrials as lt
from labtrials.system import processes
from labtrials.system.capacity import Memory


def hide(monkeypatch, fields):
    read = processes.read_file

    def read_less(path):
        return b"" if path.endswith("smaps_rollup") else re.sub(rb"(?m)^(%b):.*\n" % fields, b"", read(path))

    monkeypatch.setattr(processes, "read_file", read_less)


def test_the_cap_holds_with_only_the_figures_that_gvisor_has(monkeypatch):
    hide(monkeypatch, rb"Rss\w+|VmHWM")
    notebook = allocate(400)
    small = lt.run(lambda: len([allocate(100), time.sleep(0.3), notebook]), memory="200MB")
    assert small.status == "ok" and 80e6 < small.peak_memory < 130e6
    assert lt.run(lambda: [allocate(400), time.sleep(30)], memory="200MB").status == "oom"


def test_a_cap_that_cannot_be_held_is_said_so(monkeypatch):
    hide(monkeypatch, rb"Rss\w+|Vm\w+")
    with pytest.warns(UserWarning, match="no cap can be held"):
        assert lt.run(int, memory="200MB").status == "ok"


@pytest.mark.quick
def test_a_cgroups_memory_high_is_a_limit(tmp_path):
    files = {"memory.max": "max", "memory.high": "900000000", "memory.current": "100000000"}
    for name, text in {"proc/self/cgroup": "0::/", **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert Memory(0, tmp_path).available() == 800_000_000


def test_a_file_system_without_locks_says_where_else_to_put_the_store(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.warns(UserWarning, match="nothing stops a second kernel.*--store /tmp/sweeps"):
        assert lt.run(int, name="s").status == "ok"
    monkeypatch.setattr(fcntl, "lockf", refuse)
    with pytest.raises(lt.StoreError, match=r"has no locks.*--store /tmp/sweeps"):
        lt.run(int, name="s")
