"""A score is right, or absent, and a sweep does what was asked."""

import math

import numpy as np
import optuna
import pytest
from support.faults import strike

import labtrials as lt

X = {"x": lt.uniform(0, 1)}


@pytest.mark.parametrize("masked", [np.ma.masked, np.ma.array([3], mask=True), np.ma.array(3.0, mask=True)])
def test_a_masked_value_is_not_a_number(masked):
    for train in (lambda: masked, lambda: {"loss": masked}, lambda: lt.log(val_loss=masked)):
        assert lt.run(train).status == "diverged"
    assert lt.run(lambda: np.ma.array([3], mask=False)).score == 3


@pytest.mark.filterwarnings("ignore:The score is val_loss")
def test_a_later_trials_metric_scores_the_stored_ones_again():
    def train(validated):
        lt.log(loss=0.1, **({"val_loss": 0.6} if validated else {}))

    for n in (1, 2):
        lt.sweep(train, {"validated": lt.choice([False, True])}, name="s", n=n, search="grid")
    for sweep in (lt.last(), lt.load("s")):
        assert [(trial.status, trial.score) for trial in sweep.trials] == [("failed", None), ("ok", 0.6)]
        assert "has no metric 'val_loss'" in sweep.trials[0].error


@pytest.mark.filterwarnings("ignore:A trial can log")
@pytest.mark.parametrize("name", ["accuracy", "long" * 99, None])
def test_no_limit_drops_the_metric(name):
    many = {f"class_{index}": 0.5 for index in range(1500)}
    for train in (lambda: lt.log(**many, **{name or "val_loss": 7}), lambda: many | {name or "loss": 7}):
        assert lt.run(train, minimize=name).score == 7


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([0.3, 0.9], r"returned the list \[0\.3, 0\.9\]"),
        (np.ones((4, 2)), r"returned the ndarray of shape \(4, 2\)"),
        ("0.5", "returned the str '0.5'"),
        ({"loss": [1, 2]}, r"the list \[1, 2\] as 'loss'"),
        (True, "returned the bool True"),
    ],
)
def test_an_error_about_a_score_says_what_came_back(value, words):
    with pytest.raises(lt.TrialError, match=words):
        lt.sweep(lambda x: value, X, workers=1)


def test_exports_and_importance_pair_a_score_with_the_value_that_shrink_left():
    def train(batch, x):
        return strike("MemoryError") if batch > 32 else batch + x / 9

    sweep = lt.sweep(train, {"batch": lt.integer(1, 256)} | X, shrink="batch", search="random", seed=0)
    exported = sweep.to_hyperopt()
    assert exported.vals["batch"] == [math.floor(loss) for loss in exported.losses()] == list(sweep.df.batch)
    assert sweep.importance()["batch"] > 0.99
    chosen = lt.sweep(train, {"batch": lt.choice([64, 48, 32]), "x": 0}, shrink="batch", workers=1)
    with pytest.warns(UserWarning, match="exported as failed"):
        exported = chosen.to_hyperopt()
    assert (exported.vals["batch"], exported.losses()) == ([2, 1], [32, None])


@pytest.mark.parametrize(
    "invalid", [lambda: 1 / 0, lambda: lt.log(seen=1), lambda: math.nan], ids=["raises", "None", "NaN"]
)
@pytest.mark.parametrize("how", ["grid", "start_from"])
@pytest.mark.filterwarnings("ignore:.*The sweep goes on")
def test_invalid_corners_at_the_start_do_not_stop_the_valid_ones(invalid, how):
    options = {"search": "random", "start_from": [{"k": k} for k in range(7)]} if how == "start_from" else {}
    sweep = lt.sweep(lambda k: k if k > 6 else invalid(), {"k": lt.integer(0, 8)}, workers=2, **options)
    assert (len(sweep.trials), sweep.best.score) == (9, 7)


def test_a_point_runs_as_often_as_it_is_given_across_restarts_too():
    starts = [{"k": 2}] * 3
    for n, expected in ((2, [2, 2]), (20, [2, 2, 2, 1]), (20, [2, 2, 2, 1])):
        sweep = lt.sweep(lambda k: k, {"k": lt.choice([1, 2])}, n=n, name="s", start_from=starts)
        assert [trial.params["k"] for trial in sweep.trials] == expected


@pytest.mark.parametrize("workers", [1, 3])
def test_an_optuna_grid_ends_with_its_grid_and_goes_on_where_it_stopped(workers):
    for n, count in ((2, 2), (20, 6), (20, 6)):
        sampler = optuna.samplers.GridSampler({"a": [0, 10, 20], "b": [1, 1.0]})
        space = {"a": lt.integer(0, 50), "b": lt.choice([1, 1.0, 2])}
        sweep = lt.sweep(lambda a, b: a, space, search=sampler, workers=workers, name="s", n=n)
        assert len({repr(trial.params) for trial in sweep.trials}) == len(sweep.trials) == count
    assert {(trial.params["a"], trial.params["b"]) for trial in sweep.trials} == {(0, 1), (10, 1), (20, 1)}


@pytest.mark.filterwarnings("ignore::labtrials.LabtrialsWarning")
@pytest.mark.parametrize("sentinel", [math.inf, 1e9])
@pytest.mark.parametrize("at", [1, 2, 4])
def test_one_trial_that_returns_a_sentinel_costs_the_others_nothing(sentinel, at):
    def train(k):
        if k == at:
            return sentinel
        lt.log(val_loss=k)
        lt.save("model", k)

    sweep = lt.sweep(train, {"k": lt.integer(1, 5)}, workers=1)
    assert [trial.score for trial in sweep.trials] == [None if k == at else k for k in range(1, 6)]
    assert sweep.best.load("model") == sweep.best.score


def test_a_misspelt_metric_stops_even_a_grid_at_once():
    with pytest.raises(lt.TrialError, match="Did you mean 'val_loss'"):
        lt.sweep(lambda k: lt.log(val_loss=k), {"k": lt.integer(1, 5)}, minimize="val_los", workers=1)
    assert len(lt.last().trials) == 1
