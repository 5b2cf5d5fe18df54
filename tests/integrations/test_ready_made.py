"""`lt.space`, with the real libraries."""

import warnings

import pytest
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_wine
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import labtrials as lt
from labtrials.integrations.spaces.families import FAMILIES
from labtrials.integrations.spaces.first_trials import recognised

X, y = load_wine(return_X_y=True)
MODULES = (ensemble, linear_model, neighbors, neural_network, svm)


def class_named(name):
    library = {"LGBM": "lightgbm", "XGB": "xgboost", "CatBoost": "catboost"}
    homes = [pytest.importorskip(module) for start, module in library.items() if name.startswith(start)] or MODULES
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def first_trials(space):
    return recognised(space).first_trials


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_each_library_takes_its_space_and_has_the_defaults_that_a_baseline_assumes(family):
    assert recognised(lt.space(family.name)).family is family
    assert all(
        lt.space(family.name)[name].contains(value)
        for row in first_trials(lt.space(family.name))
        for name, value in row.items()
    )
    for name in (name for name in family.classes if not name.endswith(("Ranker", "Model", "Boost"))):
        kind = class_named(name)
        space, own = lt.space(kind()), kind().get_params()
        assert space.keys() == lt.space(name).keys() == lt.space(kind).keys() == family.parameters.keys()
        for key, tunable in family.parameters.items():
            assert own.get(key) is None or tunable.default in (own[key], ...)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            lowest = {key: dimension.value_of(dimension.from_unit(0)) for key, dimension in space.items()}
            assert len(kind(**lowest).fit(X, y).predict(X)) == len(y)


def test_a_pipeline_gives_the_space_of_its_last_step_under_its_prefix():
    picking = SelectFromModel(ensemble.RandomForestClassifier())
    assert list(lt.space(make_pipeline(picking, svm.SVC()))) == ["svc__C", "svc__gamma"]
    assert list(lt.space(svm.SVC(kernel="linear"))) == ["C"]
    assert "subsample" not in lt.space(class_named("LGBMClassifier")(boosting_type="goss"))
    nested = TransformedTargetRegressor(make_pipeline(StandardScaler(), linear_model.Ridge()))
    assert list(lt.space(nested)) == ["regressor__ridge__alpha"]


def test_changes_replace_fix_add_and_leave_out_by_any_of_a_parameters_names():
    space = lt.space("LightGBM ", num_leaves=lt.integer(4, 8), feature_fraction=0.5, reg_alpha=None, max_bin=63)
    assert repr(space["num_leaves"]) == "lt.integer(4, 8)"
    assert (space["colsample_bytree"], space["max_bin"]) == (0.5, 63)
    assert {"reg_alpha", "feature_fraction"}.isdisjoint(space)
    assert list(lt.space(make_pipeline(svm.SVC()), gamma=None)) == ["svc__C"]


@pytest.mark.parametrize(
    ("arguments", "changes", "message"),
    [
        (["lightgmb"], {}, "Did you mean 'lightgbm'"),
        ([linear_model.LogisticRegressionCV()], {}, "no ready-made space for LogisticRegressionCV"),
        ([make_pipeline(StandardScaler())], {}, "no ready-made space for StandardScaler"),
        (["svm"], {"degree": None}, "cannot leave out degree.*It has C, gamma"),
        (["lightgbm"], {"num_leaves": (4, 32)}, "a pair is no range"),
        (["lightgbm"], {"num_leafs": 8}, "Did you mean 'num_leaves'"),
    ],
)
def test_what_has_no_space_is_named(arguments, changes, message):
    with pytest.raises(lt.SetupError, match=message):
        lt.space(*arguments, **changes)


def test_a_sweep_begins_with_the_first_trials_unless_it_is_to_start_cold():
    space = lt.space("svm")

    def begins_so(**options):
        sweep = lt.sweep(lambda C, gamma: C * gamma, space, n=2, workers=1, **options)
        return [trial.params for trial in sweep.trials] == first_trials(space)[:2]

    assert begins_so() and begins_so(search="tpe")
    assert not begins_so(learn_from=False) and not begins_so(search="random")


def test_a_space_by_hand_is_known_by_enough_of_its_names_and_keeps_to_its_own_ranges():
    space = {"eta": lt.uniform(0.2, 0.5), "num_leaves": lt.integer(2, 9), "min_data_in_leaf": lt.choice([5, 500])}
    assert recognised(space).family.name == "lightgbm"
    assert recognised({"learning_rate": lt.loguniform(1e-5, 1), "alpha": lt.uniform(0, 1)}) is None
    trials = lt.sweep(lambda **params: 1.0, space, n=7, workers=1).trials
    assert trials[0].params == {"eta": 0.2, "num_leaves": 9, "min_data_in_leaf": 5}
    assert len({str(trial.params) for trial in trials}) == 7


def test_a_baseline_has_the_librarys_defaults_where_it_is_silent():
    mine = {"learning_rate": 0.07, "feature_fraction": 0.8}
    params = lt.sweep(lambda **params: 1.0, lt.space("lightgbm"), n=1, baseline=mine).baseline.params
    expected = {name: tunable.default for name, tunable in FAMILIES[0].parameters.items()}
    assert params == expected | {"learning_rate": 0.07, "colsample_bytree": 0.8}


def test_search_cv_needs_no_distributions_and_goes_on_until_patience_ends_it():
    pipeline = make_pipeline(StandardScaler(), svm.SVC(C=3))
    search = lt.SearchCV(pipeline, cv=2, patience=11, baseline=True, random_state=0).fit(X, y)
    assert search.cv_results_["params"][:2] == [
        {"svc__C": 3, "svc__gamma": "scale"},
        first_trials(lt.space(pipeline))[0],
    ]
    assert len(search.cv_results_["params"]) > 10 and search.best_score_ > 0.9
    fixed = lt.SearchCV(pipeline, lt.space(pipeline, gamma="auto"), n_iter=2, cv=2).fit(X, y)
    assert fixed.best_params_["svc__gamma"] == "auto"


@pytest.mark.parametrize("written", ["lt.space('svm', kernel='rbf')", "ready"])
def test_a_cell_draws_a_whole_space(kernel, written):
    kernel.run("ready = lt.space('svm', kernel='rbf')\nmine = {'C': 2.0}")
    body = f"used = dict(**{written})\nlt.save('used', used)\nused['C'] * used['kernel'].count('r')"
    kernel.run(f"%%trial cell -n 3 --workers 1\n{body}")
    assert kernel.value("[trial.params for trial in cell.trials]") == first_trials(lt.space("svm"))
    assert kernel.value("all(trial.load('used') == trial.params | {'kernel': 'rbf'} for trial in cell.trials)")
    kernel.run(f"%%trial other -n 2 --baseline mine\n{body}")
    assert kernel.value("other.baseline.load('used')") == {"C": 2.0, "gamma": "scale", "kernel": "rbf"}


def test_a_bare_baseline_takes_the_dict_that_the_space_replaces_and_the_notebooks_variables(kernel):
    kernel.run("params, gamma = {'C': 2.0}, 0.5")
    kernel.run("%%trial bare -n 1 --baseline\nparams = lt.space('svm')\nparams['C']")
    assert kernel.value("bare.baseline.params") == {"C": 2.0, "gamma": 0.5}


def test_rounds_that_xgboost_would_ignore_are_refused():
    xgboost = pytest.importorskip("xgboost")

    def rounds(n_estimators, passes_them):
        more = {"num_boost_round": n_estimators} if passes_them else {}
        return xgboost.train({"n_estimators": n_estimators}, xgboost.DMatrix(X, y), **more).num_boosted_rounds()

    assert lt.run(rounds, {"n_estimators": 3, "passes_them": True}).score == 3
    assert "Add num_boost_round" in lt.run(rounds, {"n_estimators": 3, "passes_them": False}).error
