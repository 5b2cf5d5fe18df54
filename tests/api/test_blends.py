"""Collecting trials' predictions, and blending them."""

import pickle
import shutil

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import labtrials as lt
from labtrials.analysis.blending import pick_weights, weighted

TRUTH = np.random.default_rng(0).normal(size=400)
SPACE = {"k": lt.integer(0, 5)}


def squared_error(predicted, truth=TRUTH):
    return float(np.mean((np.asarray(predicted) - truth) ** 2))


def noisy(k, rows=slice(None)):
    """Each has errors of its own. The last is useless."""
    return (TRUTH + np.random.default_rng(k + 1).normal(size=400) * (9 if k == 5 else 1 + k / 10))[rows]


class Constant:
    def __init__(self, k):
        self.k = k

    def predict(self, X):
        return np.full(len(X), float(self.k))


def train(k):
    valid, test, model = noisy(k), pandas.Series([float(k)], ["row"]), Constant(k)  # noqa: F841
    return squared_error(valid)


def test_a_blend_beats_the_best_trial_and_predicts_by_its_weights():
    sweep = lt.sweep(train, SPACE, keep="valid,test,model", keep_best=1, name="s")
    assert list(sweep.collect("valid")) == [trial.number for trial in sweep.top(6)]
    assert [list(each) for each in sweep.collect("test", top=1).values()] == [[sweep.best.params["k"]]]
    blend = lt.load("s").ensemble("valid", squared_error)
    assert sum(blend.weights.values()) == pytest.approx(1) and 5 not in blend.weights
    assert squared_error(blend.average("valid")) < 0.4 * sweep.best.score and 0.25 < blend.loss < 0.45
    mean_k = sum(number * share for number, share in blend.weights.items())
    assert blend.average("test").to_dict() == {"row": pytest.approx(mean_k)}
    pickled = pickle.dumps(blend)
    shutil.rmtree(".labtrials")
    assert list(pickle.loads(pickled).predict([[0]])) == pytest.approx([mean_k])


def test_the_sweep_says_what_a_blend_has_gained():
    sweep = lt.sweep(train, SPACE, keep="valid")
    blend = sweep.ensemble("valid", squared_error)
    alone = f"By the same function, trial {sweep.best.number} alone has {sweep.best.score:.4g}."
    assert f"loss {blend.loss:.4g}. {alone}" in repr(sweep) and "ensemble again" not in repr(sweep)


def test_the_sweep_says_which_trials_came_after_its_blend():
    sweep = lt.sweep(train, SPACE, n=4, keep="valid")
    sweep.ensemble("valid", squared_error)
    assert "It has not seen the latest 2 trials: call ensemble again." in repr(sweep.more(2))
    sweep.ensemble("valid", squared_error)
    assert "ensemble again" not in repr(sweep)


def test_with_repeats_each_is_a_list_by_repeat():
    folds = [slice(0, 150), slice(150, 400)]

    def on_a_fold(k):
        valid = noisy(k, folds[lt.current().repeat])
        return squared_error(valid, TRUTH[folds[lt.current().repeat]])

    sweep = lt.sweep(on_a_fold, SPACE, repeats=2, keep="valid")
    blend = sweep.ensemble("valid", lambda by_fold: squared_error(np.concatenate(by_fold)))
    assert [*map(len, sweep.collect("valid")[0])] == [*map(len, blend.average("valid"))] == [150, 250]
    assert blend.loss < 0.5 * sweep.best.score


@pytest.mark.quick
@settings(max_examples=3)
@given(seed=st.integers(0, 99))
def test_its_loss_is_not_flattered_by_the_picking(seed):
    """All candidates are noise, so the one that looks best on these rows is no better on others."""
    gaps, flattery = [], []
    for attempt in range(20):
        rng = np.random.default_rng([seed, attempt])
        truth, candidates = rng.normal(size=60), list(rng.normal(size=(30, 60)))
        shares, estimate = pick_weights(candidates, lambda predicted: squared_error(predicted, truth))  # noqa: B023
        true_loss = squared_error(0, truth) + (shares**2).sum()
        gaps.append(estimate - true_loss)
        flattery.append(squared_error(weighted(candidates, shares), truth) - true_loss)
    assert np.mean(flattery) < -0.2 and np.mean(gaps) > -0.05


@pytest.mark.quick
def test_the_best_trial_stands_alone_where_others_only_harm():
    assert list(pick_weights([TRUTH + 0.01, noisy(1), noisy(2)], squared_error).shares) == [1, 0, 0]


def test_what_would_give_a_wrong_blend_is_refused():
    def keeps_several(k):
        valid = noisy(k)
        labels, moved = valid > 0, pandas.Series(valid).sample(frac=1, random_state=k)
        return {"loss": squared_error(valid), "valid": valid, "labels": labels, "moved": moved, "short": valid[k:]}

    sweep = lt.sweep(keeps_several, SPACE, keep="valid,labels,moved,short")
    with pytest.raises(lt.SetupError, match="negate it"):
        sweep.ensemble("valid", lambda predicted: np.corrcoef(predicted, TRUTH)[0, 1])
    for no_loss in ("mse", lambda truth, predicted: 0):
        with pytest.raises(lt.SetupError, match="function of the predictions alone"):
            sweep.ensemble("valid", no_loss)
    for name, words in {"labels": "Keep probabilities", "moved": "same rows", "short": "same rows"}.items():
        with pytest.raises(lt.SetupError, match=words):
            sweep.ensemble(name, squared_error)
    with pytest.raises(lt.StoreError, match="Did you mean 'valid'"):
        sweep.ensemble("vaild", squared_error)
    with pytest.raises(lt.StoreError, match="needs the 'model' of the trials"):
        sweep.ensemble("valid", squared_error).predict([[0]])


def test_small_artifacts_outlast_keep_best_within_their_bound(monkeypatch):
    def saves(k):
        lt.save("model", bytes(3000))
        lt.save("valid", bytes(900))
        return k

    monkeypatch.setattr("labtrials.engine.small_artifacts.LARGEST", 1000)
    monkeypatch.setattr("labtrials.engine.small_artifacts.MOST_IN_ALL", 3500)
    for n in (3, 8):
        sweep = lt.sweep(saves, {"k": lt.choice(range(7, -1, -1))}, search="grid", n=n, keep_best=1, name="s")
    assert list(sweep.collect("model")) == [7] and list(sweep.collect("valid")) == [7, 6, 5, 4]


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc_ovr", "regression"])
def test_a_search_of_scikit_learn_predicts_with_a_blend(scoring):
    from sklearn import datasets, tree

    if scoring == "regression":
        (X, y), estimator, scoring = datasets.make_friedman1(900, random_state=0), tree.ExtraTreeRegressor(), None
    else:
        X, y = datasets.make_classification(900, n_informative=8, n_classes=3, random_state=0)
        y, estimator = np.array(["c", "a", "b"])[y], tree.ExtraTreeClassifier(min_samples_leaf=8)
    options = {"n_iter": 8, "cv": 2, "scoring": scoring, "random_state": 0, "search": "random"}
    single, blended = (
        lt.SearchCV(estimator, {"random_state": range(99)}, ensemble=ensemble, **options).fit(X[:600], y[:600])
        for ensemble in (False, True)
    )
    assert blended.score(X[600:], y[600:]) > single.score(X[600:], y[600:]) and len(blended.best_estimator_.weights) > 1
    assert blended.best_params_ == single.best_params_
    assert list(pickle.loads(pickle.dumps(blended)).predict(X[:9])) == list(blended.predict(X[:9]))


def test_repeats_of_the_same_rows_do_not_flatter_its_loss():
    def keeps_noise(k):
        valid = np.random.default_rng(k + 1).normal(size=60)
        return squared_error(valid, TRUTH[:60])

    once, twice = (lt.sweep(keeps_noise, SPACE, keep="valid", repeats=repeats) for repeats in (1, 2))
    blend = twice.ensemble("valid", lambda both: squared_error(both, TRUTH[:60]))
    assert blend.loss == pytest.approx(once.ensemble("valid", lambda one: squared_error(one, TRUTH[:60])).loss)


@pytest.mark.parametrize("rule", ["the likeliest", "a threshold", "several labels"])
def test_classifiers_keep_their_own_rule(rule):
    from sklearn import linear_model, model_selection, multiclass

    X = np.random.default_rng(0).normal(size=(100, 3))
    y = (X > 0).astype(int) if rule == "several labels" else np.where(X[:, 0] > 0, "yes", "no")
    wrapped = {
        "the likeliest": lambda model: model,
        "a threshold": lambda model: model_selection.FixedThresholdClassifier(model, threshold=0.9),
        "several labels": multiclass.OneVsRestClassifier,
    }[rule]

    def fit(k):
        model = wrapped(linear_model.LogisticRegression()).fit(X, y)
        return {"loss": k, "model": model, "valid": model.predict_proba(X)}

    sweep = lt.sweep(fit, {"k": lt.choice([0, 1])}, keep="model,valid")
    assert np.array_equal(sweep.ensemble("valid", np.mean).predict(X), sweep.best.load("model").predict(X))


def test_a_searchs_blend_can_be_fitted_again_and_gives_way_to_a_threshold():
    from sklearn import model_selection, tree

    X, y = np.random.default_rng(0).random((200, 4)), np.arange(200) % 2
    options = {"n_iter": 2, "cv": 2, "ensemble": True}
    search = lt.SearchCV(tree.DecisionTreeClassifier(), {"max_depth": [20, 30]}, **options).fit(X, y)
    assert search.score(X, y) == 1 and model_selection.cross_val_score(search.best_estimator_, X, y).mean() < 0.7
    strict = model_selection.FixedThresholdClassifier(tree.DecisionTreeClassifier(), threshold=0.99)
    with pytest.warns(lt.LabtrialsWarning, match="best candidate alone"):
        search = lt.SearchCV(strict, {"estimator__max_depth": [2, 3]}, **options).fit(X, y)
    assert search.best_estimator_.threshold == 0.99
