"""Several objectives and limits, in real sweeps."""

import csv
import math
import random
import threading
import time

import numpy as np
import optuna
import pytest
from support.memory import limit_this_process_to
from support.waiting import is_there

import labtrials as lt
from labtrials.api.cli import main

SIZES = {"size": lt.choice([1, 2, 3, 4]), "waste": lt.choice([0, 1])}
BOTH = {"maximize": "accuracy", "minimize": "latency"}


def model(size, waste):
    lt.save("model", size)
    return {"accuracy": size / 5, "latency": size + waste}


def settings(trials):
    return [(each.params["size"], each.params["waste"]) for each in trials]


@pytest.mark.usefixtures("large_artifacts")
def test_the_front_has_what_keeps_the_limits_and_is_not_beaten(isolation):
    sweep = lt.sweep(model, SIZES, **BOTH, require="latency <= 3", isolation=isolation, keep_best=1)
    assert settings(sweep.front) == [(3, 0), (2, 0), (1, 0)]
    assert (sweep.best, sweep.best.score, set(sweep.df.status)) == (sweep.front[0], 0.6, {"ok"})
    assert [each.load("model") for each in sweep.front] == [3, 2, 1]
    assert list(sweep.df.feasible) == list(sweep.df.latency <= 3) and sweep.df.front.sum() == 3


def test_of_equal_scores_the_best_is_the_one_on_the_front():
    sweep = lt.sweep(model, SIZES, **BOTH, n=2, start_from=[{"size": 4, "waste": 1}, {"size": 4, "waste": 0}])
    assert settings(sweep.top(2)) == [(4, 0), (4, 1)] and sweep.front == [sweep.best]


def test_the_first_objective_written_is_the_score():
    sweep = lt.sweep(model, SIZES, minimize=["latency", "duration"], maximize="accuracy")
    assert (sweep.best.score, settings([sweep.best])) == (1, [(1, 0)])
    assert sweep.best.results["duration"] == sweep.best.duration and "result_duration" not in sweep.df


def test_on_the_magic_line(kernel):
    kernel.run(
        '%%trial s --maximize accuracy --minimize latency, duration --require "latency < 4" --require size2 >= 4\n'
        "size = lt.choice([1, 2, 3, 4])\naccuracy, latency, size2 = size / 5, size, size * size"
    )
    assert kernel.value("[each.params['size'] for each in s.front], s.best.results['size2']") == ([3, 2], 9)


def test_a_changed_limit_judges_the_stored_trials_again_and_runs_none(capsys):
    def swept(require):
        return lt.sweep(model, SIZES, **BOTH, require=require, name="s")

    first = swept("latency <= 2")
    for require, best in (("latency <= 4", [(4, 0)]), (None, [(4, 0)]), ("latency < 0.5", [])):
        for again in (swept(require), lt.load("s")):
            assert (again.revision, settings(again.top(1))) == (1, best)
            assert [each.pid for each in again.trials] == [each.pid for each in first.trials]
    assert again.best is None and again.front == []
    assert main(["show", "s"]) == 0
    assert "The nearest is trial 0, which breaks latency < 0.5, with 1." in capsys.readouterr().out
    with pytest.raises(lt.SetupError, match=r"Did you mean 'latency'.*It had: accuracy, latency.*peak_memory"):
        swept("latensy < 3")
    assert str(lt.load("s")._state.revision.require[0]) == "latency < 0.5"


@pytest.mark.parametrize(("limit", "most"), [("latensy < 3", 1), ("speed < 3", 5), ("peak_gpu_memory < 1GB", 1)])
def test_a_limit_on_no_metric_ends_the_sweep_with_the_names(limit, most):
    with pytest.raises(lt.TrialError, match=r"cannot be kept.*It had: score, latency"):
        lt.sweep(lambda x: {"score": x, "latency": x}, {"x": lt.uniform(0, 1)}, require=limit, workers=1, gpus=[])
    assert len(lt.last().trials) == most


def test_a_trial_that_lacks_the_metric_or_has_nan_does_not_keep_the_limit():
    returned = [{"score": 0}, {"score": 1, "size": math.nan}, {"score": 2, "size": 1}]
    sweep = lt.sweep(lambda k: returned[k], {"k": lt.integer(0, 2)}, require="size < 5", workers=1)
    assert (sweep.best.score, set(sweep.df.status)) == (2, {"ok"})


def test_memory_and_time_are_measured_unless_the_trial_has_its_own():
    def hold(mb, **own):
        return {"score": -np.ones(mb * 10**6, np.uint8).size, **own}

    space = {"mb": lt.choice([20, 100, 300])}
    assert lt.sweep(hold, space, require="peak_memory < 200MB").best.params["mb"] == 100
    own = lt.sweep(hold, space | {"peak_memory": 5}, require="peak_memory < 200MB")
    assert own.best.params["mb"] == 300


def test_with_repeats_a_metric_goes_by_its_mean_and_a_measured_one_by_the_worst():
    def fold(k):
        held = np.ones(10**6 * (250 if (k, lt.current().repeat) == (0, 1) else 1), np.uint8)
        return {"score": k * held[0], "latency": 2 * lt.current().repeat + (k == 1)}

    sweep = lt.sweep(fold, {"k": lt.integer(0, 2)}, repeats=2, require="latency <= 1 and peak_memory < 200MB")
    assert list(sweep.df.feasible) == [False, False, True]


@pytest.mark.usefixtures("large_artifacts")
def test_the_kept_front_is_bounded_and_has_its_ends():
    sweep = lt.sweep(model, {"size": lt.integer(1, 30), "waste": 0}, n=30, **BOTH, keep_best=1)
    kept = [each.params["size"] for each in sweep.front if sweep._study.folders.artifacts(each.number).exists()]
    assert (len(sweep.front), len(kept), kept[0], kept[-1]) == (30, 20, 30, 1)


@pytest.mark.usefixtures("large_artifacts")
def test_trials_that_tie_on_the_front_keep_their_artifacts():
    sweep = lt.sweep(lambda size, waste: model(size, 0), SIZES, **BOTH, keep_best=1)
    assert [each.load("model") for each in sweep.front] == [4, 4, 3, 3, 2, 2, 1, 1]


def test_a_leader_that_breaks_a_limit_on_fresh_seeds_is_not_the_best(tmp_path):
    def trial(k):
        return {"accuracy": k + random.random() / 10, "latency": k if is_there(tmp_path / "searched") else 0}

    sweep = lt.sweep(trial, {"k": lt.integer(0, 3)}, maximize="accuracy", require="latency < 2.5", name="s")
    (tmp_path / "searched").touch()
    with pytest.warns(UserWarning, match="Trial 3 breaks latency < 2.5, with 3 on fresh seeds"):
        assert list(sweep.confirm(top=2, repeats=2).number) == [2, 3]
    assert list(sweep.confirm(top=2, repeats=2).number) == [2, 1]
    for each in (sweep, lt.load("s")):
        assert (each.best.number, each.front, list(each.df.feasible)) == (2, [each.best], [True] * 3 + [False])


def test_confirm_refuses_leaders_that_diverge_on_another_objective(tmp_path):
    def trial(k):
        return {"accuracy": k, "latency": math.nan if is_there(tmp_path / "searched") else k}

    sweep = lt.sweep(trial, {"k": lt.integer(0, 1)}, **BOTH)
    (tmp_path / "searched").touch()
    with pytest.raises(lt.TrialError, match="latency is nan"):
        sweep.confirm(repeats=1)


def test_a_refit_is_never_among_the_feasible_trials():
    sweep = lt.sweep(model, SIZES, n=1, maximize="accuracy", require="latency < 9")
    sweep.best.rerun({"waste": 2}), sweep.best.rerun({"waste": 20})
    assert list(sweep.df.feasible) == [True, False, False] and sweep.df.latency[1] < 9 < sweep.df.latency[2]


def test_in_the_kernel_a_limit_on_memory_gets_a_warning():
    with pytest.warns(UserWarning, match="peak_memory misses"):
        lt.sweep(model, SIZES, n=1, maximize="accuracy", require="peak_memory < 1GB", isolation="none")


def test_patience_goes_by_the_front():
    sizes = [5, 4, 3, 3, 3, 3, 3, 3]
    sweep = lt.sweep(lambda k: model(sizes[k], 0), {"k": lt.integer(0, 7)}, **BOTH, patience=2, workers=1)
    assert (len(sweep.trials), len(sweep.front)) == (5, 5)


def test_importance_plots_and_exports_know_each_objective():
    space = {"a": lt.uniform(0, 1), "b": lt.uniform(0, 1)}
    sweep = lt.sweep(lambda a, b: {"accuracy": a, "latency": b}, space, n=12, **BOTH, require="latency < 0.6", seed=0)
    assert sweep.importance()["a"] > 0.9 and sweep.importance("latency")["b"] > 0.9
    with pytest.raises(lt.SetupError, match="Did you mean 'latency'"):
        sweep.importance("latensy")
    figure = sweep.plot("pareto")
    assert sorted(figure.data[1].x) == sorted(each.results["latency"] for each in sweep.front)
    assert len(figure.data[2].x) == (~sweep.df.feasible).sum() and figure.layout.shapes[0].x0 == 0.6
    assert len(sweep.plot("parallel").data[0].line.color) == len(sweep.plot("parameters").data[0].x) == 12
    sweep.to_csv("out.csv")
    with open("out.csv") as file:
        assert [row["front"] == "True" for row in csv.DictReader(file)] == list(sweep.df.front)


@pytest.mark.parametrize("search", ["auto", "tpe", "random", optuna.samplers.NSGAIISampler(population_size=5, seed=0)])
def test_every_searcher_takes_them(search):
    def trial(x, y):
        return {"accuracy": x - (y - 0.3) ** 2, "latency": x}

    space = {"x": lt.uniform(0, 1), "y": lt.uniform(0, 1)}
    sweep = lt.sweep(trial, space, n=25, **BOTH, require="latency < 0.7", search=search, seed=0, workers=1)
    assert len(sweep.front) >= 3 and all(each.params["x"] < 0.7 for each in sweep.front)
    if search == "auto":
        assert sum(abs(each.params["y"] - 0.3) < 0.1 for each in sweep.front) >= 10


@pytest.mark.parametrize("limit", ["duration < 1s", "peak_memory < 100MB"])
def test_with_prune_a_trial_over_a_measured_limit_stops(limit):
    def trial(k):
        held = np.ones(200 * 10**6 if k == 0 else 1, np.uint8)
        return threading.Event().wait() if k == 0 else held[0]

    sweep = lt.sweep(trial, {"k": lt.integer(0, 1)}, require=limit, prune=True, workers=1)
    assert list(sweep.df.status) == ["pruned", "ok"]


def test_if_a_limit_stops_every_trial_the_summary_says_so():
    sweep = lt.sweep(lambda k: threading.Event().wait(), {"k": lt.integer(0, 1)}, require="duration < 0.2", prune=True)
    assert "No trial keeps the limits: 2 stopped on breaking duration < 0.2 s." in repr(sweep)


def test_a_metric_of_its_own_called_duration_stops_no_trial():
    def trial(k):
        time.sleep(0.5)
        return {"score": k, "duration": 0.01}

    sweep = lt.sweep(trial, {"k": lt.integer(0, 1)}, require="duration < 0.1", prune=True, workers=1)
    assert list(sweep.df.feasible) == [True, True]


def curves(size, flaw):
    for _ in range(20):
        lt.log(loss=1 / size + flaw)
    return {"cost": size, "gain": -1 / size - flaw}


@pytest.mark.parametrize(
    "goal",
    [
        {"minimize": ["loss", "cost"]},
        {"minimize": ["cost", "loss"]},
        {"minimize": "cost", "maximize": "gain"},
        {"minimize": "loss", "require": "cost < 3"},
        {"minimize": "cost", "require": "loss < 0.55"},
    ],
)
def test_pruning_spares_what_is_behind_only_a_costlier_trial(goal):
    starts = [(8, 0), (7, 0), (4, 0), (6, 0), (2, 0.1), (3, 0), (5, 0), (2, 0), (6, 2)]
    space = {"size": lt.uniform(1, 8), "flaw": lt.uniform(0, 2)}
    points = [dict(zip(space, each, strict=True)) for each in starts]
    sweep = lt.sweep(curves, space, n=9, start_from=points, prune=True, workers=1, **goal)
    assert list(sweep.df.status[-2:]) == ["ok", "pruned"]


def test_pruning_finds_the_curve_of_a_later_objective():
    def trial(k):
        for _ in range(20):
            lt.log(accuracy=-k)
        return {"cost": k}

    sweep = lt.sweep(trial, {"k": lt.integer(0, 7)}, minimize="cost", maximize="accuracy", prune=True, workers=1)
    assert list(sweep.df.status[[0, 7]]) == ["ok", "pruned"]


def test_pruning_waits_for_the_parameters_that_an_optuna_trial_asks_for():
    def objective(trial):
        size, flaw = trial.suggest_float("size", 1, 8), trial.suggest_float("flaw", 0, 2)
        return -curves(size, flaw)["gain"], size

    starts = [{"size": size, "flaw": 0} for size in (8, 1, 6, 7, 5, 4, 3, 2, 1.5)] + [{"size": 6, "flaw": 2}]
    study = optuna.create_study(directions=["minimize"] * 2)
    sweep = lt.optimize(study, objective, 10, start_from=starts, prune=True, workers=1)
    assert list(sweep.df.status) == ["ok"] * 9 + ["pruned"]


@pytest.mark.parametrize("search", [None, "auto"])
def test_an_optuna_study_with_two_directions_has_the_same_front(search):
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        lt.log(size=x)
        return x - y, x + y

    study = optuna.create_study(directions=["maximize", "minimize"], sampler=optuna.samplers.RandomSampler(0))
    sweep = lt.optimize(study, objective, 15, search=search, seed=0, require="size < 0.5" if search else None)
    if search:
        assert all(each.params["x"] < 0.5 for each in sweep.front) and sweep.best.score > 0.45
    else:
        assert {each.number for each in sweep.front} == {each.number for each in study.best_trials}


def test_the_search_keeps_under_the_cap_and_comes_near_it():
    def hold(rows, columns):
        return -math.log(np.ones((rows, columns, 1000), np.uint8).size)

    space = {"rows": lt.integer(30, 1000, log=True), "columns": lt.integer(30, 1000, log=True)}
    sweep = lt.sweep(hold, space, n=30, memory="200MB", seed=0, workers=1)
    assert (sweep.df.status == "oom").sum() >= 1 and (sweep.df.status[15:] == "oom").sum() <= 3
    assert sweep.best.peak_memory > 150e6


def test_the_search_keeps_under_the_timeout():
    sweep = lt.sweep(lambda x: time.sleep(x) or -x, {"x": lt.loguniform(0.01, 9)}, n=14, trial_timeout=0.4, seed=0)
    assert 1 <= (sweep.df.status == "timeout").sum() <= 6 and sweep.best.params["x"] > 0.15


def test_small_trials_run_side_by_side_and_a_large_one_alone(monkeypatch):
    def hold(mb):
        held, began = np.ones(mb * 10**6, np.uint8), time.time()
        time.sleep(0.7)
        return {"loss": held[0], "span": (began, time.time())}

    limit_this_process_to(monkeypatch, 1000)
    starts = [{"mb": mb} for mb in (20, 100, 40, 200, 600, 30, 25, 35, 580, 590)]
    sweep = lt.sweep(hold, {"mb": lt.integer(20, 600, log=True)}, n=10, start_from=starts, workers=2)
    spans = [each.value["span"] for each in sweep.trials]
    together = [max(spans[a][0], spans[b][0]) < min(spans[a][1], spans[b][1]) for a, b in ((5, 6), (6, 7), (8, 9))]
    assert any(together[:2]) and not together[2] and all(len(each._record.runs) == 1 for each in sweep.trials)
