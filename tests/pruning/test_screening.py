"""Screening at low fidelity, in real sweeps."""

import threading
import time

import numpy as np
import pytest
from support.waiting import wait_until

import labtrials as lt
from labtrials.core.resuming import can_resume
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Space
from labtrials.core.trials import Run, TrialRecord
from labtrials.pruning.screening import Screening
from labtrials.results.snapshot import Snapshot


def curve(x, epochs=20, pause=0):
    for epoch in range(epochs):
        lt.log(loss=(x - 0.83) ** 2 + 1 / (1 + epoch))
        time.sleep(pause)
    return {"loss": (x - 0.83) ** 2 + 1 / epochs, "drawn": np.random.random()}


@pytest.mark.parametrize("isolation", ["fork", "clean"])
def test_settings_are_screened_and_the_best_run_again_from_their_seeds(isolation):
    told = []
    options = {"n": 12, "prune": True, "seed": 0, "workers": 1, "name": "s", "callback": told.append}
    sweep = lt.sweep(curve, {"x": lt.uniform(0, 1)}, isolation=isolation, **options)
    screened = [each for each in lt.load("s").trials if each._record.screening_run]
    promoted = [each for each in screened if len(each.attempts) == 2]
    assert (len(screened), len(sweep.trials), [each.number for each in told]) == (6, 12, [*range(12)])
    assert {each.number for each in promoted} == {
        e.number for e in sorted(screened, key=lambda e: abs(e.params["x"] - 0.83))[:2]
    }
    assert all(
        len(each.metrics["loss"]) == (20 if each.status == "ok" else 2) for each in screened if each not in promoted
    )
    assert len(sweep.best.metrics["loss"]) == 20 and [each.status for each in told] == list(sweep.df.status)
    assert promoted[0].rerun().results == promoted[0].results


def test_a_trial_that_was_stopped_after_being_promoted_goes_on(tmp_path):
    def train(x):
        seen = tmp_path / str(x)
        if seen.exists() and not (tmp_path / "held").exists():
            (tmp_path / "held").touch()
            threading.Event().wait()
        seen.touch()
        return curve(x)

    options = {"n": 12, "prune": True, "seed": 0, "workers": 1, "name": "s"}
    sweep = lt.sweep(train, {"x": lt.uniform(0, 1)}, background=True, **options)
    wait_until((tmp_path / "held").exists)
    sweep.stop()
    assert "short of 12" in repr(sweep)
    (stopped,) = (each.number for each in sweep.trials if each.status == "cancelled")
    sweep = lt.sweep(train, {"x": lt.uniform(0, 1)}, **options)
    assert (sweep.trials[stopped].status, len(sweep.trials)) == ("ok", 12)
    assert sum(len(each.attempts) > 1 for each in sweep.trials) == 2


def test_a_short_budget_leaves_a_finished_best():
    assert lt.sweep(curve, {"x": lt.uniform(0, 1), "pause": 0.08}, n=100, budget=4, prune=True, workers=1).best


def screened_trial(number, seconds, *later):
    low_fidelity = Run({}, 0, status="pruned", duration=seconds / 10, fidelity=0.1)
    return TrialRecord(number, {}, (low_fidelity, *later), status=later[-1].status if later else "pruned")


@pytest.mark.quick
@pytest.mark.parametrize(("left", "owed"), [(100, [0, 1, 2, 3]), (10, [1, 2, 3]), (1, [2, 3])])
def test_only_what_can_end_within_the_budget_is_promoted(left, owed):
    state = Snapshot(Revision(None, 1, 0, (Objective("loss"),)), Space({}))
    state = state.with_trials(screened_trial(*each) for each in enumerate([20, 8, 2, 2.5]))
    assert [each.number for each in Screening(20, 100, lambda: 100 - left).candidates(state)] == owed


@pytest.mark.quick
def test_a_trial_that_was_stopped_twice_after_being_promoted_is_left():
    stopped = Run({}, 0, status="cancelled")
    assert [can_resume(screened_trial(0, 9, *[stopped] * times)) for times in (0, 1, 2)] == [False, True, False]


def test_trials_whose_length_is_tuned_are_screened_too():
    sweep = lt.sweep(curve, {"x": lt.uniform(0, 1), "epochs": lt.integer(1, 40)}, n=16, prune=True, seed=0, workers=1)
    assert len(sweep.best.metrics["loss"]) == sweep.best.params["epochs"] > 10
    assert set(sweep.df.status) == {"ok", "pruned"} and any(each._record.screening_run for each in sweep.trials)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_tracked_fit_whose_metric_is_named_is_screened_from_the_first_trial(new_kernel, library):
    fit = {
        "xgboost": "train(params, DMatrix(X, y), 60, evals=[(DMatrix(X[:9] / 2, y[:9]), 'valid')], verbose_eval=False)",
        "lightgbm": "train(params | {'verbose': -1}, Dataset(X, y), 60, valid_sets=[Dataset(X[:9] / 2, y[:9])])",
    }[library]
    (kernel := new_kernel()).run(f"import numpy\nfrom {library} import *\nX = numpy.random.rand(99, 3)\ny = X.sum(1)")
    line = f"%%trial s -n 8 --prune --workers 1 --minimize {'valid_rmse' if library == 'xgboost' else 'valid_0_l2'}"
    kernel.run(f"{line}\nparams = {{'eta': lt.loguniform(0.001, 0.1)}}\n{fit};")
    shares, rounds = kernel.value(
        "[t._record.screening_run.fidelity for t in s.trials[:4]], len([*s.best.metrics.values()][0])"
    )
    assert (shares, rounds) == ([0.1] * 4, 60)
