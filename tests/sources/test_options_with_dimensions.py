"""A dimension inside an option is drawn when that option is."""

import functools

import pytest
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import labtrials as lt


def families():
    ridge = make_pipeline(StandardScaler(), Ridge(alpha=lt.choice([1, 2])))
    return lt.choice([ridge, Lasso(alpha=lt.choice([3])), DecisionTreeRegressor(max_depth=lt.integer(4, 5))])


def size_of(model):
    model = model[-1] if hasattr(model, "steps") else model
    return getattr(model, "alpha", None) or model.max_depth


@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_each_family_gets_its_own_parameters(isolation):
    sweep = lt.sweep(size_of, {"model": families()}, isolation=isolation)
    assert sorted(sweep.df.score) == [1, 2, 3, 4, 5]
    assert {"model.Ridge.alpha", "model.Lasso.alpha", "model.max_depth"} < set(sweep.df)
    assert all(size_of(trial.params["model"]) == trial.score for trial in sweep.trials)
    assert sweep.best.rerun({"model.Ridge.alpha": 9}).score == 9


def test_they_can_be_suggested():
    sweep = lt.sweep(lambda: size_of(lt.suggest("model", families())), n=12, search="random", seed=0)
    inner = sweep.df.filter(like="model.").astype(float).sum(axis=1)
    assert list(inner) == list(sweep.df.score) and len(set(inner)) > 2


def test_dicts_partials_and_choices_within_choices():
    def score(what):
        return what() if callable(what) else what["size"] if isinstance(what, dict) else what or 0

    options = [None, lt.integer(1, 2), {"kind": "a", "size": lt.choice([3, lt.choice([4, 5])])}]
    sweep = lt.sweep(score, {"what": lt.choice([*options, functools.partial(round, number=lt.choice([6]))])})
    assert sorted(sweep.df.score) == [0, 1, 2, 3, 4, 5, 6]


def test_in_a_cell_a_wider_range_keeps_the_trials(kernel):
    kernel.run("from sklearn.linear_model import Ridge, Lasso")
    cell = "%%trial s\nmodel = lt.choice([Ridge(alpha=lt.integer(1, {})), Lasso(7)])\nmodel.alpha"
    kernel.run(cell.format(2))
    kernel.run(cell.format(3))
    assert kernel.value("s.revision, sorted(s.df.score), s.best.params['model'].alpha") == (1, [1, 2, 3, 7], 1)
    assert kernel.value("lt.load('s').best.rerun({'model.alpha': 8}).score") == 8


def test_a_setting_is_given_as_a_model_or_by_what_is_inside_it():
    def first(**options):
        return lt.sweep(size_of, {"model": families()}, n=1, **options).trials[0]

    tree = first(start_from=[{"model.max_depth": 5}])
    pipeline = first(baseline={"model": make_pipeline(StandardScaler(), Ridge(alpha=2))})
    again = [first(baseline=tree.params), first(start_from=[pipeline.params])]
    assert [trial.score for trial in (tree, pipeline, *again)] == [5, 2, 5, 2]
    with pytest.raises(lt.SetupError, match="Give an option's label"):
        first(baseline={"model": Lasso(alpha=3, tol=0.5)})
