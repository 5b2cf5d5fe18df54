"""An interrupt is put off or dropped where it would do harm, and is never lost otherwise."""

import concurrent.futures
import contextlib
import itertools
import os
import signal
import sys

import pytest

from labtrials.system import descriptors, interrupts, processes

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def pythons_own_handler():
    """A shell starts its background jobs with interrupts ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def interrupt():
    signal.raise_signal(signal.SIGINT)


def test_a_burst_during_steps_that_belong_together_arrives_after_the_outermost():
    done = []
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        with interrupts.deferred():
            interrupt()
            interrupt()
        done.append("both steps")
    assert done == ["both steps"]


def test_a_second_interrupt_does_not_cut_the_clearing_up_short():
    done = []
    with pytest.raises(KeyboardInterrupt), interrupts.one_at_a_time():
        try:
            interrupt()
        finally:
            try:
                raise OSError("Clearing up can meet errors of its own.")
            except OSError:
                interrupt()
            done.append("cleared up")
    assert done == ["cleared up"]


def test_an_interrupt_counts_again_once_the_last_one_has_been_handled():
    with interrupts.one_at_a_time():
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                interrupt()


def test_a_sweep_can_be_started_from_another_thread():
    def guarded():
        with interrupts.one_at_a_time(), interrupts.at_once(), interrupts.deferred():
            return "ran"

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(guarded).result(30) == "ran"


def interrupted_after_call(number, action):
    """Python runs a signal's handler as a call to C returns. Returns whether `action` made that many calls."""
    calls = itertools.count(1)

    def on_event(frame, event, argument):
        if event == "c_return" and next(calls) == number:
            interrupt()

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(on_event)
        try:
            action()
        finally:
            sys.setprofile(None)
    return next(calls) > number


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "action",
    [lambda: processes.read_file("/proc/self/stat"), lambda: descriptors.has_spare(3)],
    ids=["read_file", "has_spare"],
)
def test_an_interrupt_at_any_moment_leaves_no_descriptor_open(action):
    before, number = set(os.listdir("/proc/self/fd")), 1
    while interrupted_after_call(number, action):
        assert set(os.listdir("/proc/self/fd")) <= before, f"after call {number}"
        number += 1
    assert number > 2
