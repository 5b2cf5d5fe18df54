"""What holds wherever trials run: on this machine, or on a Dask cluster."""

import ctypes
import os
import subprocess
import threading
import time

import numpy as np
import pytest
from hyperopt import hp
from support.cluster import Cluster
from support.waiting import is_alive, wait_until

import labtrials as lt


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(params=["local", "dask"])
def where(request, cluster):
    return {"client": cluster.client} if request.param == "dask" else {}


def test_each_trial_is_a_fresh_process_and_is_stored(where):
    data, seen = np.arange(1000), []

    def train(k):
        seen.append(k)
        print("k is", k)
        lt.log(loss=k)
        return int(data.sum()) + k * len(seen)

    sweep = lt.sweep(train, {"k": lt.integer(1, 5)}, name="s", **where)
    assert len({trial.pid for trial in sweep.trials}) == 5 and not any(is_alive(each.pid) for each in sweep.trials)
    facts = [(trial.score, trial.output, trial.metrics) for trial in lt.load("s").trials]
    assert facts == [(499_500 + k, f"k is {k}\n", {"loss": [(0, k)]}) for k in range(1, 6)]


def test_the_guards_hold(where):
    def train(fault):
        if fault == "leftover":
            return subprocess.Popen(["setsid", "sleep", "600"]).pid
        if fault == "memory":
            return len([b"1" * 10**7 for _ in range(200)])
        return ctypes.string_at(0) if fault == "segfault" else sum(range(10**15))

    faults = lt.choice(["leftover", "memory", "segfault", "loop"])
    sweep = lt.sweep(train, {"fault": faults}, memory="200MB", trial_timeout=3, **where)
    assert [trial.status for trial in sweep.trials] == ["ok", "oom", "crashed", "timeout"]
    assert len(sweep.best.leftovers) == 1 and not is_alive(sweep.best.value)


def test_curves_and_memory_stream_and_stop_ends_the_trial(where):
    def train():
        held = b"1" * 10**8
        lt.log(loss=len(held))
        threading.Event().wait()

    trial = lt.run(train, background=True, **where)
    wait_until(lambda: trial.metrics and trial.peak_memory > 9e7)
    assert trial.status == "running"
    lt.last().stop()
    assert trial.status == "cancelled"
    wait_until(lambda: not is_alive(trial.pid), 3)


def test_shrink_keep_and_the_trials_own_files(where):
    def train(batch):
        if batch > 16:
            raise MemoryError
        model = np.arange(3_000_000) * batch  # Larger than one chunk.
        (lt.current().dir / "notes.txt").write_text("kept")
        return len(model)

    trial = lt.run(train, {"batch": 64}, shrink="batch", keep="model", name="s", **where)
    assert [each.params["batch"] for each in trial.attempts] == [64, 32, 16]
    assert np.array_equal(lt.load("s").best.load("model"), np.arange(3_000_000) * 16)
    with open(".labtrials/s/revision-1/files/0/notes.txt") as file:
        assert file.read() == "kept"


def test_prune(where):
    def train(level):
        for _ in range(20):
            lt.log(loss=level)

    sweep = lt.sweep(train, {"level": lt.choice([3, 2, 1, 9, 0])}, prune=True, workers=1, **where)
    assert [(each.status, len(each.metrics["loss"]) < 20) for each in sweep.trials[3:]] == [
        ("pruned", True),
        ("ok", False),
    ]


def test_two_run_at_once(where):
    sweep = lt.sweep(lambda k: time.sleep(600), {"k": lt.integer(1, 3)}, workers=2, background=True, **where)
    wait_until(lambda: [bool(trial.pid) for trial in sweep.trials] == [True, True])
    sweep.stop()


def test_fmin(where):
    pid = os.getpid()
    assert lt.fmin(lambda k: k * (os.getpid() != pid), hp.choice("k", [2, 1]), max_evals=4, seed=0, **where) == {"k": 1}


def test_a_running_trial_asks_for_the_rule_that_later_results_make(where, tmp_path):
    """By the rule at its start, the fourth trial is good enough. By then, the fifth has done far better."""

    def train(level):
        wait_until(lambda: level != 3 or (tmp_path / "go").exists())
        for _ in range(20):
            lt.log(loss=level)
        return level

    space = {"level": lt.choice([5, 6, 7, 3, 0])}
    lt.sweep(train, space, n=3, search="grid", name="s", prune=True, workers=1, **where)
    sweep = lt.sweep(train, space, name="s", prune=True, workers=2, background=True, **where)
    wait_until(lambda: sweep.best.score == 0)
    (tmp_path / "go").touch()
    assert sweep.wait() and sweep.trials[3].status == "pruned"
