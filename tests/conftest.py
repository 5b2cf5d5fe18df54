import os
import sys
import threading

import psutil
import pytest
from hypothesis import settings
from support.kernel import Kernel
from support.waiting import is_alive, wait_until

from labtrials.engine import study

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

MARK = "LABTRIALS_TEST_RUN"
os.environ[MARK] = str(os.getpid())


def _our_processes():
    """By an inherited variable, so that one which has escaped to init is found too."""
    found = {}
    for process in psutil.process_iter():
        try:
            if process.environ().get(MARK) == os.environ[MARK] and process.status() != psutil.STATUS_ZOMBIE:
                found[process.pid] = process
        except psutil.Error:
            continue
    forks = {child.pid: child for child in psutil.Process().children(recursive=True) if is_alive(child.pid)}
    return found | forks


def _is_kept_on_purpose(process):
    """The clean template, which unlike its forks is the child of a kernel. And Python's own helper."""
    try:
        command, parent = " ".join(process.cmdline()), process.parent()
        is_template = "labtrials.supervisor.template" in command and parent and process.cmdline() != parent.cmdline()
        return (is_template and parent.pid != 1) or "resource_tracker" in command
    except psutil.Error:
        return True


@pytest.fixture(autouse=True)
def no_process_is_left(request):
    before = _our_processes()
    yield
    if "lab" in request.fixturenames:
        request.getfixturevalue("lab").end_kernels()

    def leaked():
        new = [process for pid, process in _our_processes().items() if pid not in before]
        return [each for each in new if not _is_kept_on_purpose(each) and "chrom" not in _name(each)]

    try:
        wait_until(lambda: not leaked(), 5)
    except AssertionError:
        left = leaked()
        study.stop_all()  # Else the tests that follow would fail too.
        pytest.fail(f"The test left processes behind: {left}")
    # One that follows another process sees its end at its next look.
    wait_until(
        lambda: "labtrials-sweep" not in [thread.name for thread in threading.enumerate()], 1, "its thread's end"
    )
    # Frameworks run in kernels of their own, so that this process stays safe to fork.
    assert "tensorflow" not in sys.modules


def _name(process):
    try:
        return process.name()
    except psutil.Error:
        return ""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel, tmp_path):
    """The module's kernel, with an empty namespace, in the test's folder."""
    shared_kernel.run(f"%reset -f\nimport os\nos.chdir({str(tmp_path)!r})\ndel os\nimport labtrials as lt")
    return shared_kernel


@pytest.fixture
def new_kernel(tmp_path, no_process_is_left):
    kernels = []

    def start(**environment):
        kernels.append(Kernel(tmp_path, **environment))
        return kernels[-1]

    yield start
    for each in kernels:
        each.close()


@pytest.fixture(params=["fork", "clean", "spawn"])
def isolation(request):
    return request.param


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests share a kernel, so they stay together."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log)


@pytest.fixture
def large_artifacts(monkeypatch):
    """Every artifact counts as large, so that `keep_best` is put to the test without writing megabytes."""
    monkeypatch.setattr("labtrials.engine.small_artifacts.LARGEST", 0)
