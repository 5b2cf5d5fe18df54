"""The user's own setting: it runs first and in full, and the views say what tuning has gained over it."""

import dataclasses
import random

import numpy as np
import pytest
from support import agreement

import labtrials as lt

SPACE = {"x": lt.uniform(0, 1), "kind": lt.choice(["a", "b"])}


def bowl(x=0.9, kind="b", noise=0):
    return abs(x - 0.3) + (kind == "b") + noise * random.Random(f"{x}{kind}{lt.current().repeat}").random()


def test_it_runs_first_and_the_gain_is_said_in_every_view(capsys):
    mine = {"x": np.float64(0.8), "kind": "b", "verbose": -1, "objective": "binary"}
    sweep = lt.sweep(bowl, SPACE, n=5, baseline=mine, name="s", search="random", seed=0)
    assert capsys.readouterr().out.count("no parameters of the sweep: verbose, objective.") == 1
    assert (sweep.baseline.number, sweep.baseline.params) == (0, {"x": 0.8, "kind": "b"})
    assert list(sweep.df.purpose) == list(sweep.runs.purpose) == ["baseline"] + ["search"] * 4
    gain = 1.5 - sweep.best.score
    words = f"Tuning has gained {gain:.4g} ({gain / 1.5:.1%}) in the search over the baseline (trial 0)"
    assert words in repr(sweep) and words in repr(lt.load("s")) and "One run of each cannot tell" in repr(sweep)
    assert agreement.check(sweep) == sweep.best.number and lt.load("s").baseline.number == 0


@pytest.mark.parametrize("search", ["gp", "tpe", "random", "grid"])
def test_one_outside_the_space_can_be_the_best_and_be_run_again(search):
    def train(x, kind):
        return {"loss": abs(x - 7) + (kind != "c"), "model": kind}

    space = {"x": lt.integer(0, 3), "kind": lt.choice(["a", "b"])}
    sweep = lt.sweep(train, space, n=8, search=search, baseline={"x": 7, "kind": "c"}, name="s", keep="model")
    assert sweep.best == sweep.baseline and sweep.best.params == {"x": 7, "kind": "c"}
    assert len({tuple(trial.params.values()) for trial in sweep.trials}) == len(sweep.trials) == 9
    assert "No trial has beaten the baseline (trial 0)." in repr(sweep) and agreement.check(sweep) == 0
    assert sweep.best.rerun({"x": 9}).value == {"loss": 2, "model": "c"} and sweep.confirm(2, 2).number[0] == 0
    for kind in ("curves", "best", "parameters", "parallel", "importance", "pareto"):
        assert sweep.plot(kind).layout
    sweep.to_html("report.html")
    with pytest.warns(lt.LabtrialsWarning, match="The baseline, trial 0, is not exported"):
        assert len(sweep.to_hyperopt()) == 8 and sweep.explore()


def test_it_runs_once_and_another_one_takes_its_place():
    def sweep(**baseline):
        return lt.sweep(bowl, {"x": lt.choice([0.1, 0.3, 0.6])}, n=3, name="s", baseline=baseline or None)

    assert [trial.params["x"] for trial in sweep(x=0.6).trials] == [0.6, 0.1, 0.3] and len(sweep(x=0.6).trials) == 3
    assert sweep(x=2).baseline.number == 3 and "stopped" not in repr(sweep(x=2))
    without = sweep()
    assert without.baseline is None and without.df.note[3] == "outside today's space; not ranked"


def test_it_is_never_pruned_keeps_its_artifacts_and_is_always_confirmed():
    def train(x):
        for step in range(20):
            lt.log(loss=x + 1 / (1 + step) + random.random() / 100)
        lt.save("model", bytes(6 * 10**6))

    options = {"prune": True, "keep_best": 1, "name": "s", "workers": 1, "seed": 0, "search": "random"}
    assert "pruned" in set(lt.sweep(train, {"x": lt.uniform(0, 1)}, n=10, **options).df.status)
    sweep = lt.sweep(train, {"x": lt.uniform(0, 1)}, n=12, baseline={"x": 1}, **options)
    assert len(sweep.baseline.metrics["loss"]) == 20 and len(sweep.baseline.load("model")) == 6 * 10**6
    assert list(sweep.confirm(top=1, repeats=3).number) == [sweep.best.number, sweep.baseline.number]
    assert "on fresh seeds over the baseline" in repr(sweep) and "That is more than the noise." in repr(sweep)


def test_a_gain_within_the_noise_is_called_so():
    space = {"x": lt.uniform(0.29, 0.31), "noise": 1}
    sweep = lt.sweep(bowl, space, n=4, repeats=4, seed=1, baseline={"x": 0.3}, search="random")
    gains = np.subtract(sweep.baseline.scores, sweep.best.scores)
    assert f"gained {gains.mean():.4g} ± {gains.std(ddof=1) / 2:.2g}" in repr(sweep)
    assert "That is within the noise." in repr(sweep)


@dataclasses.dataclass
class Config:
    rate: float = 0.5
    depth: int = 3


def test_true_takes_the_defaults_and_a_config_its_fields():
    assert lt.sweep(bowl, SPACE, n=1, baseline=True).baseline.params == {"x": 0.9, "kind": "b"}
    space = {"cfg": Config(rate=lt.uniform(0, 1))}
    for given in (True, {"cfg": Config()}, {"cfg.rate": 0.5}, {"rate": 0.5}, Config()):
        assert lt.sweep(lambda cfg=Config(): cfg.rate, space, n=1, baseline=given).baseline.score == 0.5  # noqa: B008


def test_a_conditional_parameter_is_needed_only_where_it_holds():
    space = {"kind": lt.choice(["a", "b"]), "x": lt.uniform(0, 1, when={"kind": "a"})}
    for given in ({"kind": "b"}, {"kind": "b", "x": 0.5}):
        assert lt.sweep(lambda kind, x: x or 0, space, n=1, baseline=given).baseline.params == {"kind": "b", "x": None}


def test_suggested_parameters_get_its_values():
    def train():
        return sum(lt.suggest(f"units_{i}", lt.integer(1, 9)) for i in range(lt.suggest("layers", lt.integer(1, 2))))

    with pytest.warns(lt.LabtrialsWarning, match="no parameters of the sweep: units_1"):
        sweep = lt.sweep(train, n=7, baseline={"layers": 1, "units_0": 50, "units_1": 3})
    assert sweep.baseline.score == 50 and max(trial.score for trial in sweep.trials[1:]) <= 18
    with pytest.raises(lt.TrialError, match="The baseline has no value for 'units_1'"):
        lt.sweep(train, n=7, baseline={"layers": 2, "units_0": 5})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"x": 0.5}, "no value for kind. Add what you would have run with"),
        ({"x": 0.5, "kinds": "a"}, "Did you mean 'kinds'"),
        ({"x": "0.5", "kind": "a"}, "baseline: x: '0.5' is not in"),
        ({"x": 0.5, "kind": "A "}, "baseline: kind: 'A ' is not in"),
        ({"x": 0.5, "kind": min}, "Make that value one of its options"),
        ([{"x": 0.5}], "must be a dict"),
    ],
)
def test_what_cannot_be_the_users_setting_is_refused(given, words):
    with pytest.raises(lt.SetupError, match=words):
        lt.sweep(bowl, SPACE, baseline=given)


def test_one_that_fails_ends_nothing():
    sweep = lt.sweep(lambda x: 1 / x, {"x": lt.uniform(1, 2)}, n=2, baseline={"x": 0})
    assert list(sweep.df.status) == ["failed", "ok", "ok"] and "No gain can be told" in repr(sweep)


def test_the_magic_takes_a_dict_or_the_notebooks_values(kernel):
    kernel.run("rate, mine = 0.25, {'rate': 0.5, 'depth': 7}\nparams = {'depth': 9, 'verbose': 0}")
    cell = "rate = lt.uniform(0, 1)\nparams = {'depth': lt.integer(1, 4)}\nrate + params['depth']"
    for line, score in (("--baseline", 9.25), ("--baseline mine", 7.5), ("--baseline {'rate': 0, 'depth': 2}", 2)):
        kernel.run(f"%%trial {line} -n 1\n{cell}")
        assert kernel.value("lt.last().baseline.score") == score


def test_a_search_of_scikit_learn_takes_its_estimators_values():
    from sklearn.dummy import DummyRegressor

    median = DummyRegressor(strategy="quantile", quantile=0.5)
    search = lt.SearchCV(median, {"quantile": [0.0, 1.0]}, n_iter=2, cv=2, baseline=True).fit([[0]] * 6, [0, 1, 2] * 2)
    assert search.best_params_ == search.sweep_.baseline.params == {"quantile": 0.5}


def test_a_draw_of_hyperopt_takes_any_number_and_a_distribution_none_that_it_would_change():
    from hyperopt import hp
    from scipy import stats
    from sklearn.linear_model import Ridge

    assert lt.sweep(lambda k: k, {"k": hp.quniform("k", 20, 100, 10)}, n=2, baseline={"k": 31}).baseline.score == 31
    with pytest.raises(lt.SetupError, match="baseline: k:"):
        lt.sweep(lambda k: k, {"k": 1 + hp.quniform("k", 20, 100, 10)}, baseline={"k": 32})
    with pytest.raises(lt.SetupError, match=r"baseline: alpha: 1\.0 lies outside"):
        lt.SearchCV(Ridge(), {"alpha": stats.expon(5)}, cv=2, baseline=True).fit([[0]] * 6, range(6))


def test_the_gain_says_what_else_differs():
    def train(x, batch):
        if batch > 32:
            raise MemoryError
        return {"loss": x, "cost": 1 / x}

    space, mine = {"x": lt.choice([1]), "batch": lt.choice([32])}, {"x": 2, "batch": 128}
    sweep = lt.sweep(train, space, minimize=["loss", "cost"], shrink="batch", baseline=mine)
    assert "(trial 0, shrunk to batch=32), whose loss is 2, but whose cost is better." in repr(sweep)
