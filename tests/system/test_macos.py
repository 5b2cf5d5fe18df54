import ctypes
import os
import struct

import pytest

from labtrials.system import macos, meter, processes

pytestmark = pytest.mark.quick


def test_compressed_pages_count_against_the_cap(monkeypatch):
    """The stand-in fills the structure by the offsets of Apple's header: resident size at 64, footprint at 72."""

    def proc_pid_rusage(pid, flavor, address):
        ctypes.memmove(address, struct.pack("64x2Q16x", 10**8, 5 * 10**9), 96)
        return 0 if (pid, flavor) == (os.getpid(), 0) else -1

    monkeypatch.setattr(macos, "_proc_pid_rusage", proc_pid_rusage)
    monkeypatch.setattr(processes, "LINUX", False)
    assert ctypes.sizeof(macos._Usage) == 96
    assert meter.read(os.getpid()).anonymous == 5 * 10**9
    assert macos.footprint(1) is None
