"""Repeats and folds, and several fits in one run."""

import os
import random
import signal
import statistics
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.waiting import wait_until

import labtrials as lt
from labtrials.analysis import leaks
from labtrials.core.messages import Mark
from labtrials.scoring.noise import variances
from labtrials.worker.steps import Steps

K = {"k": lt.choice([1, 2, 3])}


@pytest.mark.usefixtures("large_artifacts")
def test_each_repeat_has_a_worker_a_seed_and_artifacts_of_its_own():
    generator = np.random.default_rng(0)

    def train(k):
        trial = lt.current()
        model = (trial.repeat, os.getpid(), random.random(), generator.random())
        (trial.dir / "note").write_text(str(trial.repeat))
        return {"score": k + trial.repeat, "draw": model[3], "model": model}

    sweep, again = (lt.sweep(train, K, repeats=3, keep="model", seed=0, name=name, keep_best=2) for name in "st")
    best = lt.load("s").best
    assert (best.scores, best.score, best.score_error) == ([1, 2, 3], 2, pytest.approx(3**-0.5))
    first, second = ([trial.load("model", repeat) for repeat in range(3)] for trial in sweep.top(2))
    assert [len(set(column)) for column in zip(*first, strict=True)] == [3] * 4
    assert [each[2:] for each in first] == [each[2:] for each in second]
    assert best.results == {"score": 2, "draw": statistics.fmean(each[3] for each in first)} == again.best.results
    assert (best.dir / "note").read_text() == "0" and sweep.best.rerun().results == best.results
    assert sorted(os.listdir(".labtrials/s/revision-1/artifacts")) == ["0", "0.1", "0.2", "1", "1.1", "1.2"]
    with pytest.raises(lt.StoreError, match=r"no repeat 3\. It has 3"):
        best.load("model", repeat=3)
    assert lt.sweep(train, K, repeats=2, name="s").revision == 2 and lt.run(train, {"k": 0}).score_error is None


def test_they_run_side_by_side():
    def meet():
        Path(f"here-{lt.current().repeat}").touch()
        return wait_until(lambda: len(os.listdir()) == 2) + 0.0

    assert lt.run(meet, repeats=2, workers=2).scores == [1, 1]


def test_a_failed_repeat_ends_its_trial():
    def train(k):
        if (k, lt.current().repeat) == (1, 1):
            raise KeyError("fold")
        return threading.Event().wait() if k == 1 else k

    first, *others = lt.sweep(train, K, repeats=4, workers=2).trials
    assert (first.status, first.score, [each.score for each in others]) == ("failed", None, [2, 3])
    assert first.error.startswith("Trial 0, in repeat 1, failed (k=1): KeyError")


SCRIPT = """
import os, signal, threading, labtrials as lt
def train(x):
    trial = lt.current()
    with open("ran", "a") as file:
        print(trial.number, trial.repeat, file=file)
    if (trial.number, trial.repeat) == (1, 2) and os.path.exists("fault"):
        kernel, number = map(int, open("fault").read().split())
        os.remove("fault")
        os.kill(kernel, number)
        threading.Event().wait()
    model = trial.repeat
    return x - trial.number
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
if os.getenv("SIGNAL"):
    open("fault", "w").write(f"{os.getpid()} {os.environ['SIGNAL']}")
lt.sweep(train, {"x": lt.uniform(0, 0.5)}, n=2, name="s", repeats=4, workers=1, keep="model")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_trial_resumes_with_its_missing_runs(number):
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | {"SIGNAL": str(int(number))}, capture_output=True)
    assert [each.status for each in lt.load("s").trials] == ["ok", "cancelled"]
    Path("ran").unlink()
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, capture_output=True)
    best = lt.load("s").best
    assert (Path("ran").read_text(), best.number, len(best.scores)) == ("1 2\n1 3\n", 1, 4)
    assert [best.load("model", repeat) for repeat in range(4)] == [0, 1, 2, 3]


def test_a_setting_that_is_behind_on_the_same_folds_skips_the_rest():
    def train(level):
        fold = lt.current().repeat
        return level + 10 * (4 - fold) + random.Random(f"{level} {fold}").gauss(0, 0.05)

    sweep = lt.sweep(train, {"level": lt.choice([0.1, 0.11, 0.12, 2, 0, 3])}, repeats=5, prune=True, workers=1)
    assert [len(each.scores) for each in sweep.trials] == [5, 5, 5, 1, 5, 1] and sweep.best.params == {"level": 0}
    assert list(sweep.df.status[3:]) == ["pruned", "ok", "pruned"]


@pytest.mark.quick
def test_what_all_trials_share_on_a_fold_is_no_noise():
    rng = random.Random(0)
    trials = [[level + 5 * fold + rng.gauss(0, 0.1) for fold in range(5)] for level in range(40)]
    assert statistics.fmean(variances(trials)) == pytest.approx(0.01, rel=0.25)


@pytest.mark.quick
@given(st.integers(0, 1), st.lists(st.integers(2, 9), min_size=1, max_size=5))
def test_steps_that_start_again_go_on(first, lengths):
    steps = Steps()
    placed = [steps.place("loss", first + step) for length in lengths for step in range(length)]
    assert placed == list(range(first, first + sum(lengths))) and steps.fit == sum(each >= 4 for each in lengths[:-1])


@pytest.mark.quick
@pytest.mark.parametrize(("fits", "per_step", "unit"), [(5, 0, None), (12, 0, "fit"), (3, 5e6, "step")])
def test_a_few_fits_that_each_keep_their_model_are_no_leak(fits, per_step, unit):
    marks = [
        Mark(at, int(4e7 * (at // 10) + 3e7 * (at % 10 > 0) + per_step * at), 1, 3, fit=at // 10)
        for at in range(10 * fits)
    ]
    assert getattr(leaks.diagnose(marks, None, None), "unit", None) == unit


def test_with_several_fits_only_the_first_are_compared():
    def train(level, epochs):
        for fold in range(4):
            for epoch in range(epochs):
                lt.log(epoch, loss=level + (fold == 0) + 1 / (1 + epoch) ** 4)
        return level

    proof = [(2 + step / 10, 5) for step in range(6)]  # That the loss goes with the score.
    starts = [{"level": level, "epochs": epochs} for level, epochs in [*proof, (1.9, 30), (9, 5)]]
    space = {"level": lt.uniform(0, 9), "epochs": lt.integer(1, 30)}
    sweep = lt.sweep(train, space, n=8, start_from=starts, prune=True, workers=1)
    assert list(sweep.df.status) == ["ok"] * 7 + ["pruned"]
    assert [step for step, _ in sweep.best.metrics["loss"]] == list(range(120))
