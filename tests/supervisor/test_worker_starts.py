import errno
import itertools
import os
import re
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support.waiting import read_when_written, wait_until

import labtrials as lt

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="about Linux's scheduler and page faults")


def _scheduling():
    found = re.search(r"se\.slice\s*:\s*(\d+)", Path("/proc/self/sched").read_text())
    return {"policy": os.sched_getscheduler(0), "nice": os.nice(0), "slice": found and int(found[1])}


def test_a_worker_takes_long_turns_and_keeps_the_kernels_nice_value(new_kernel):
    kernel = new_kernel()
    kernel.run(f"import os, sys\nos.nice(3)\nsys.path += {[*map(str, Path(__file__).parents[:2])]!r}")
    kernel.run("from test_worker_starts import _scheduling\nimport labtrials as lt\nbefore = _scheduling()")
    seen = kernel.value("lt.run(lambda: _scheduling() | {'score': 0}).value")
    assert (seen["policy"], seen["nice"]) == (os.SCHED_BATCH, os.nice(0) + 3)
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 12):
        assert seen["slice"] == 100_000_000
    assert kernel.value("_scheduling() == before")


def test_spare_workers_that_are_killed_cost_no_trial(tmp_path):
    def work(k):
        (tmp_path / f"pid-{k}").write_text(str(os.getpid()))
        wait_until((tmp_path / "go").exists)
        return k

    sweep = lt.sweep(work, {"k": lt.integer(0, 3)}, workers=1, background=True)
    wait_until(lambda: list(tmp_path.glob("pid-*")))
    worker = psutil.Process(int(read_when_written(next(tmp_path.glob("pid-*")))))
    wait_until(lambda: len(worker.parent().children()) == 3)
    spares = [each for each in worker.parent().children() if each != worker]
    for spare in spares:
        spare.kill()
    wait_until(lambda: all(each.status() == psutil.STATUS_ZOMBIE for each in spares))
    (tmp_path / "go").touch()
    sweep.wait()
    assert [trial.status for trial in sweep.trials] == ["ok"] * 4


def test_a_fork_that_is_refused_costs_no_trial_and_leaves_no_folder(monkeypatch):
    fork, kernel, calls = os.fork, os.getpid(), itertools.count()

    def crowded_fork():
        is_supervisor = kernel not in (os.getpid(), os.getppid())
        if is_supervisor and next(calls) in (1, 2):  # The first trial's spare, and then the second trial.
            raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")
        return fork()

    def work(k):
        wait_until(lambda: os.path.exists("go"))
        others = Path(tempfile.gettempdir()).parents[1].iterdir()
        return {"score": k, "folders": [int(each.name.split("-")[1], 16) for each in others if each.is_dir()]}

    monkeypatch.setattr(os, "fork", crowded_fork)
    sweep = lt.sweep(work, {"k": lt.integer(0, 3)}, workers=2, isolation="fork", background=True)
    wait_until(lambda: [trial.status for trial in sweep.trials][:2] == ["running", "pending"])
    Path("go").touch()
    sweep.wait()
    assert [trial.status for trial in sweep.trials] == ["ok"] * 4
    assert not {1, 2} & set(sweep.trials[-1].value["folders"])
