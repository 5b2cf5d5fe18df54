"""`lt.SearchCV` beside scikit-learn's own searches."""

import os
import pickle

import joblib
import numpy as np
import pytest
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import labtrials as lt

X, y = load_iris(return_X_y=True)
TREE = DecisionTreeClassifier(random_state=0)


def same_as_a_grid(search, *data, **fit):
    """scikit-learn's results for the same candidates."""
    search.fit(*data, **fit)
    shared = ("scoring", "cv", "refit", "error_score", "return_train_score")
    grid = [{name: [value] for name, value in each.items()} for each in search.cv_results_["params"]]
    theirs = GridSearchCV(search.estimator, grid, **{name: getattr(search, name) for name in shared}).fit(*data, **fit)
    assert search.cv_results_.keys() == theirs.cv_results_.keys()
    for column in (name for name in theirs.cv_results_ if "_test_" in name or "_train_" in name):
        np.testing.assert_allclose(search.cv_results_[column], theirs.cv_results_[column], err_msg=column)
    assert getattr(search, "best_params_", None) == getattr(theirs, "best_params_", None)
    return search


@parametrize_with_checks(
    [
        lt.SearchCV(estimator, space, cv=2, n_iter=2, error_score="raise", random_state=0)
        for estimator, space in ((Ridge(), {"alpha": [0.1, 1.0]}), (LogisticRegression(), {"C": [0.1, 1.0]}))
    ],
    expected_failed_checks=lambda ours: _get_expected_failed_checks(RandomizedSearchCV(ours.estimator, {})),
)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.oldest
def test_every_kind_of_value_in_a_pipeline(isolation):
    pipeline = Pipeline([("scale", "passthrough"), ("tree", TREE)])
    space = {
        "scale": [StandardScaler(), MinMaxScaler(), "passthrough"],
        "tree__max_depth": [None, 1, 3],
        "tree__min_samples_leaf": stats.randint(1, 20),
        "tree__min_samples_split": stats.poisson(5, loc=2),
        "tree__ccp_alpha": stats.loguniform(1e-4, 0.1),
        "tree__max_features": stats.beta(2, 2),
        "tree__min_impurity_decrease": lt.uniform(0, 0.1),
    }
    count = 2 if isolation == "spawn" else 6
    search = lt.SearchCV(pipeline, space, n_iter=count, cv=2, return_train_score=True, isolation=isolation, n_jobs=2)
    same_as_a_grid(search, X, y)
    assert search.sweep_.best.score == pytest.approx(search.best_score_) and len(search.sweep_.trials) == count
    assert [each.scores[1] for each in search.sweep_.trials] == list(search.cv_results_["split1_test_score"])
    copy = pickle.loads(pickle.dumps(search))
    assert (copy.predict(X) == search.predict(X)).all() and copy.sweep_.best.score == search.sweep_.best.score


def by_two(estimator, X, y):
    return {"size": estimator.get_n_leaves(), "accuracy": estimator.score(X, y)}


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [(["f1_macro", "accuracy"], "accuracy"), (by_two, "accuracy"), (["accuracy", "f1_macro"], False)],
)
def test_several_scorers_groups_and_fit_parameters(scoring, refit):
    search = lt.SearchCV(TREE, {"max_depth": [1, 2, 3]}, scoring=scoring, refit=refit, cv=GroupKFold(3))
    same_as_a_grid(search, X, y, groups=np.arange(150) % 7, **({} if scoring is by_two else {"sample_weight": 1 + y}))
    assert list(search.sweep_.df.score) == pytest.approx(list(search.cv_results_["mean_test_accuracy"]))


def test_a_list_of_dicts_sets_only_what_each_has():
    spaces = [{"max_depth": [1, 2]}, {"max_depth": [5], "criterion": ["entropy"]}, {"min_samples_leaf": [40]}]
    found = same_as_a_grid(lt.SearchCV(TREE, spaces, cv=2), X, y).cv_results_["params"]
    assert found == [
        {"max_depth": 1},
        {"max_depth": 2},
        {"max_depth": 5, "criterion": "entropy"},
        {"min_samples_leaf": 40},
    ]


class Fragile(ClassifierMixin, BaseEstimator):
    def __init__(self, fault=None):
        self.fault = fault

    def fit(self, X, y):
        if self.fault == "crash":
            os.abort()
        if self.fault == "always" or (self.fault == "once" and X[1, 1] != 3.0):
            raise ArithmeticError("it broke")
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.filterwarnings("ignore:One or more")
@pytest.mark.parametrize("error_score", [np.nan, -1])
def test_a_failed_fit_gets_the_error_score(error_score):
    with pytest.warns(FitFailedWarning, match="(?s)4 fits failed out of a total of 9.*ArithmeticError: it broke"):
        search = same_as_a_grid(
            lt.SearchCV(Fragile(), {"fault": [None, "once", "always"]}, cv=3, error_score=error_score), X, y
        )
    assert list(search.sweep_.df.status) == ["ok", "failed", "failed"]
    with pytest.warns(FitFailedWarning, match="SIGABRT"):
        assert lt.SearchCV(Fragile(), {"fault": ["crash", None]}, cv=2).fit(X, y).best_params_ == {"fault": None}


def test_errors_are_raised_as_scikit_learn_would():
    with pytest.raises(ArithmeticError, match="it broke"):
        lt.SearchCV(Fragile(), {"fault": [None, "once"]}, error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match="All the 10 fits failed"):
        lt.SearchCV(Fragile(), {"fault": ["always", "crash"]}).fit(X, y)
    with pytest.raises(ValueError, match="Invalid parameter 'depth'"):
        lt.SearchCV(TREE, [{"max_depth": [1]}, {"depth": [1, 2]}]).fit(X, y)
    with pytest.raises(lt.SetupError, match="max_depth must be a list"):
        lt.SearchCV(TREE, {"max_depth": 3}).fit(X, y)


def test_it_nests_clones_repeats_and_resumes():
    search = lt.SearchCV(TREE, {"ccp_alpha": stats.uniform(0, 0.3)}, n_iter=3, cv=2, random_state=0)
    assert min(cross_val_score(search, X, y, cv=2)) > 0.6
    first = clone(search).set_params(name="s").fit(X, y).cv_results_["params"]
    assert search.fit(X, y).cv_results_["params"] == first
    resumed = search.set_params(name="s", n_iter=5).fit(X, y)
    assert (resumed.cv_results_["params"][:3], len(resumed.sweep_.trials), resumed.sweep_.revision) == (first, 5, 1)
    assert search.fit(X[::2], y[::2]).sweep_.revision == 2


def test_pruned_candidates_rank_last():
    search = lt.SearchCV(TREE, {"max_depth": [3, 4, 5, 6, 1]}, prune=True).fit(X, y)
    assert search.sweep_.trials[-1].status == "pruned" and search.cv_results_["rank_test_score"][-1] == 5


def test_n_jobs_inside_n_jobs_keeps_to_the_cores():
    search = lt.SearchCV(TREE, {"max_depth": [1, 2]}, n_jobs=-1, scoring=lambda *_: joblib.effective_n_jobs(-1))
    assert 1 <= search.fit(X, y).best_score_ * search.sweep_._state.workers <= os.cpu_count()
