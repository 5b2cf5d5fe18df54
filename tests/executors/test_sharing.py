"""Sweeps share the machine with each other, and the kernel with its user."""

import os
import threading
import time

import numpy as np
import optuna
import psutil
import pytest
import threadpoolctl
from support.faults import allocate
from support.memory import limit_this_process_to
from support.waiting import wait_until

import labtrials as lt
from labtrials.core.messages import Ended, Machine, Update
from labtrials.executors import admission
from labtrials.executors.admission import Admission
from labtrials.executors.executor import Demand
from labtrials.ui import console

X = {"x": lt.uniform(0, 1)}
GB = 10**9


def machine(pool):
    (shared := Admission()).note("a", Machine(pool, pool, pool))
    return shared


@pytest.mark.quick
def test_memory_is_promised_once_and_the_sweep_that_waited_goes_next():
    shared, demand = machine(2 * GB), Demand(GB, measured=True, insists=True)
    assert [shared.reserve(owner, run, demand, 8) for owner, run in ("a0", "a1", "b0", "a2")] == [
        True,
        True,
        False,
        False,
    ]
    shared.note("a", Ended("0"))
    assert [shared.reserve(owner, run, demand, 8) for owner, run in ("a2", "b0")] == [False, True]


@pytest.mark.quick
def test_each_sweep_gets_one_run_beyond_the_cores_once_the_others_have_shown_their_size(monkeypatch):
    shared = machine(2 * GB)
    assert [shared.reserve(owner, run, Demand(), 2) for owner, run in ("a0", "a1", "b0")] == [True, True, False]
    monkeypatch.setattr(admission, "_TIME_TO_SHOW_ITS_SIZE", 0)
    shared.note("a", Update("0", memory=(1, GB)))
    assert [shared.reserve(owner, run, Demand(), 2) for owner, run in ("b0", "b1", "c0", "d0")] == [
        True,
        False,
        True,
        False,
    ]


@pytest.mark.quick
def test_sweeps_get_different_gpus():
    shared = machine(GB)
    assert [shared.lend(owner, 0, ("0", "1"), 1) for owner in "ab"] == [("0",), ("1",)]


@pytest.mark.slow
def test_sweeps_side_by_side_keep_within_the_limit(monkeypatch):
    def hungry(x):
        held = allocate(300)
        began = time.time()
        time.sleep(0.5)
        return {"loss": len(held), "span": (began, time.time())}

    limit_this_process_to(monkeypatch, 1000)
    sweeps = [lt.sweep(hungry, X, n=3, search="random", background=True) for _ in range(6)]
    assert all(sweep.wait() for sweep in sweeps)
    trials = [trial for sweep in sweeps for trial in sweep.trials]
    assert [(trial.status, len(trial.attempts)) for trial in trials] == [("ok", 1)] * 18
    spans = [trial.value["span"] for trial in trials]
    assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) in (2, 3)


def test_a_trial_that_has_no_room_only_because_of_another_sweeps_runs_again(monkeypatch, tmp_path):
    def neighbour():
        held = allocate(600)
        lt.log(held=len(held))
        wait_until((tmp_path / "go").exists, 60)
        return 1

    def late_grower():
        return len([(allocate(20), time.sleep(0.01)) for _ in range(40)])

    limit_this_process_to(monkeypatch, 1200)
    first = lt.run(neighbour, background=True)
    wait_until(lambda: first.metrics and first.peak_memory > 0.59 * GB)
    second = lt.run(late_grower, background=True)
    wait_until(lambda: any(run.displaced for run in second._record.runs) or second.status == "oom")
    (tmp_path / "go").touch()
    lt.last().wait()
    assert [(trial.status, len(trial.attempts)) for trial in (first, second)] == [("ok", 1)] * 2
    console.wait(first._study)


def test_the_kernels_blas_keeps_its_threads_and_its_forks_go_on_while_a_sweep_searches():
    before, square = threadpoolctl.threadpool_info(), np.ones((200, 200))
    pools = threadpoolctl.ThreadpoolController()
    sweep = lt.sweep(lambda x, y: x * y, X | {"y": lt.uniform(0, 1)}, n=40, search="gp", name="s", background=True)
    while sweep.running:
        assert pools.info() == before
        if not (child := os.fork()):
            os._exit(int((square @ square)[0, 0] != 200 or len(lt.load("s").trials) < 1))
        assert os.waitpid(child, 0)[1] == 0
    assert sweep.wait() and [trial.status for trial in lt.load("s").trials] == ["ok"] * 40


def test_a_slow_ask_holds_up_neither_readers_nor_forks_nor_other_sweeps():
    asking, may_answer = threading.Event(), threading.Event()

    class Slow(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, *rest):
            if trial.number == 1:
                asking.set()
                assert may_answer.wait(60)
            return super().sample_independent(study, trial, *rest)

    sweep = lt.sweep(lambda x: x, X, n=2, search=Slow(), workers=1, background=True)
    assert asking.wait(60)
    os.waitpid(os.fork() or os._exit(0), 0)
    assert len(sweep.df) == 1 and repr(sweep) and lt.run(lambda: 3).score == 3
    may_answer.set()
    assert sweep.wait() and len(sweep.trials) == 2


@pytest.mark.parametrize("action", ["kill", "suspend"])
def test_the_search_outlives_trouble_with_its_model_process(action, tmp_path):
    def model_process():
        return [each for each in psutil.Process().children() if "model_process" in " ".join(each.cmdline())]

    sweep = lt.sweep(lambda x: wait_until((tmp_path / "go").exists) * x, X, n=8, background=True)
    getattr(wait_until(model_process)[0], action)()
    (tmp_path / "go").touch()
    assert sweep.wait() and [trial.status for trial in sweep.trials] == ["ok"] * 8 and not model_process()
