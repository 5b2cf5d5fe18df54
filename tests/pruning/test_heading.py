"""Pruning trials that stop early, whose curves differ in pace."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_friedman1

import labtrials as lt
from labtrials.core import heading


@pytest.mark.quick
@given(st.floats(1e-3, 0.5), st.integers(heading.FEWEST_STEPS, 500))
def test_a_decaying_curve_is_never_given_up_before_its_end(rate, steps):
    best = [math.exp(-rate * step) for step in range(1, steps + 1)]
    assert 2 * heading.further_gain(best) >= best[-1] * (1 - 1e-6)
    if best[-1] > 1e-6:
        assert heading.steps_to(best[-1] / 2, best) <= math.log(2) / rate + 1


def stops_early(rate, floor):
    """It gains until it is near its floor, and then waits out its patience."""
    for step in range(round(6 / rate) + 200):
        lt.log(val_loss=floor + max(math.exp(-rate * step), math.exp(-6)))
    return floor + math.exp(-6)


def test_a_slow_starter_that_wins_is_kept_and_quick_losers_are_stopped():
    points = [(0.2, 0.3), (0.1, 0.31), (0.3, 0.5), (0.01, 0.2), (0.02, 0.6)]
    starts = [{"rate": rate, "floor": floor} for rate, floor in points]
    space = {"rate": lt.uniform(0.01, 0.3), "floor": lt.uniform(0, 1)}
    sweep = lt.sweep(stops_early, space, n=5, start_from=starts, prune=True, workers=1)
    assert [trial.status for trial in sweep.trials] == ["ok", "ok", "pruned", "ok", "pruned"]
    assert sweep.best.number == 3 and "levelling off" in sweep.df.note[4]


def test_a_booster_that_stops_early_is_not_screened_so_the_first_result_comes_at_once():
    lightgbm = pytest.importorskip("lightgbm")
    X, y = make_friedman1(600, noise=1, random_state=0)

    def fit(rate, leaves):
        params = {"learning_rate": rate, "num_leaves": leaves, "verbose": -1, "early_stopping_round": 20}
        lightgbm.train(params, lightgbm.Dataset(X[:400], y[:400]), 300, [lightgbm.Dataset(X[400:], y[400:])])

    space = {"rate": lt.loguniform(1e-4, 0.9), "leaves": lt.integer(2, 30)}
    starts = [{"rate": 0.3, "leaves": 4}, {"rate": 1e-4, "leaves": 4}]
    sweep = lt.sweep(fit, space, n=10, start_from=starts, prune=True, minimize="valid_0_l2", workers=1, seed=0)
    assert sweep.trials[0].status == "ok" and all(len(trial.attempts) == 1 for trial in sweep.trials)
    assert "could not have caught up by its last step" in sweep.df.note[1]
