"""Ways for a trial to go wrong, and the status that each must get."""

import ctypes
import os
import signal
import sys
import threading

import labtrials as lt


def allocate(megabytes):
    return b"\1" * int(megabytes * 1e6)


def _exhaust():
    """Bounded, so that a broken cap fails the test and not the machine."""
    held = [allocate(20) for _ in range(150)]
    raise AssertionError(f"{len(held) * 20} MB were allowed")


def _spin_in_c():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sum(range(10**15))  # Never lets go of the GIL.


def _raise():
    raise ValueError("on purpose")


FAULTS = {
    "exception": (_raise, "failed"),
    "segfault": (lambda: ctypes.string_at(0), "crashed"),
    "abort": (os.abort, "crashed"),
    "kill": (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed"),
    "sys.exit": (lambda: sys.exit(0), "crashed"),
    "os._exit": (lambda: os._exit(0), "crashed"),
    "over the cap": (_exhaust, "oom"),
    "MemoryError": (lambda: bytearray(10**15), "oom"),
    "C loop": (_spin_in_c, "timeout"),
    "deadlock": (lambda: threading.Event().wait(), "stalled"),
}


def strike(name):
    FAULTS[name][0]()


class FaultyStream:
    """Stands in for stdout, which a worker flushes as its very last act."""

    def __init__(self, fault):
        self.fault = fault

    def flush(self):
        strike(self.fault)


class FaultyToSave:
    def __init__(self, fault):
        self.fault = fault

    def __reduce__(self):
        strike(self.fault)


class Objective:
    """It is here, and not with its test, so that a new Python need not import pytest within the time limit."""

    def __init__(self, phase):
        self.phase = phase

    def __setstate__(self, state):
        vars(self).update(state)
        if self.phase == "start":
            self.strike_on_start()

    def strike_on_start(self):
        if (fault := lt.current().params["fault"]) in FAULTS:
            strike(fault)

    def __call__(self, fault):
        if fault in FAULTS and self.phase == "run":
            strike(fault)
        if fault in FAULTS and self.phase == "exit":
            sys.stdout = FaultyStream(fault)
        return {"loss": 1.0, "model": FaultyToSave(fault) if fault in FAULTS and self.phase == "result" else None}
