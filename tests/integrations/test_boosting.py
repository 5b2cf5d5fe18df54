"""XGBoost, LightGBM and CatBoost, with the real libraries."""

import os

import pytest
from support.kernel import Kernel
from support.waiting import wait_until

SETUP = """
import warnings; warnings.filterwarnings('ignore', '.*eval_set')  # Older versions have no other way.
import os, resource, time, catboost, lightgbm as lgb, numpy as np, psutil, xgboost as xgb
from lightgbm import train as imported_by_name
from sklearn.datasets import make_regression
X, y = make_regression(400, 8, noise=60, random_state=0)
Xt, yt, Xv, yv = X[:200], y[:200], X[200:], y[200:]
def rmse(predicted): return float(np.sqrt(np.mean((predicted - yv) ** 2)))
dtrain, dvalid = xgb.DMatrix(Xt, yt), xgb.DMatrix(Xv, yv)
quiet = {"verbose": -1, "metric": "rmse", "learning_rate": 0.6}
"""
XGB = "xgb.train({'eta': 0.6}, dtrain, 200, evals=[(dvalid, 'valid'), (dtrain, 'train')], verbose_eval=False"
LGB = "(quiet, lgb.Dataset(Xt, yt), 200, [lgb.Dataset(Xv, yv)]"
STOP = "callbacks=[lgb.early_stopping(5, verbose=False)])"
CAT = "catboost.CatBoostRegressor(200, 0.6, silent=True"
FITS = {
    "xgb": (f"{XGB})", "valid_rmse", "dvalid", False),
    "xgb stopped, which keeps its last round": (f"{XGB}, early_stopping_rounds=5)", "valid_rmse", "dvalid", False),
    "xgb save_best": (
        f"{XGB}, callbacks=[xgb.callback.EarlyStopping(rounds=5, data_name='valid', save_best=True)])",
        *("valid_rmse", "dvalid", True),
    ),
    "xgb class": (
        "xgb.XGBRegressor(eta=0.6, early_stopping_rounds=5).fit(Xt, yt, eval_set=[(Xt, yt), (Xv, yv)], verbose=0)",
        *("validation_1_rmse", "Xv", True),
    ),
    "lgb": (f"imported_by_name{LGB})", "valid_0_rmse", "Xv", False),
    "lgb stopped": (f"lgb.train{LGB}, {STOP}", "valid_0_rmse", "Xv", True),
    "lgb continued": (
        f"lgb.train{LGB}, init_model=lgb.train(quiet, lgb.Dataset(Xt, yt), 1), {STOP}",
        *("valid_0_rmse", "Xv", True),
    ),
    "lgb class": (f"lgb.LGBMRegressor(**quiet).fit(Xt, yt, eval_set=[(Xv, yv)], {STOP}", "valid_0_rmse", "Xv", True),
    "catboost": (f"{CAT}).fit(Xt, yt, eval_set=(Xv, yv))", "validation_RMSE", "Xv", True),
    "catboost now and then": (f"{CAT}, metric_period=7).fit(Xt, yt, eval_set=(Xv, yv))", "validation_RMSE", "Xv", True),
    "catboost with no files": (
        f"{CAT}, allow_writing_files=False).fit(Xt, yt, eval_set=(Xv, yv), early_stopping_rounds=20)",
        *("validation_RMSE", "Xv", True),
    ),
    "catboost to its end": (
        f"{CAT}, use_best_model=False).fit(Xt, yt, eval_set=[(Xt, yt), (Xv, yv)])",
        *("validation_1_RMSE", "Xv", False),
    ),
}
# Each takes a learning rate, a number of rounds, and a function to call after every round.
WITH_A_CALLBACK = {
    "xgboost": """
def fit(rate, rounds, each):
    class Mine(xgb.callback.TrainingCallback):
        def after_iteration(self, *_): each()
    xgb.XGBRegressor(eta=rate, n_estimators=rounds, callbacks=[Mine()]).fit(Xt, yt, eval_set=[(Xv, yv)], verbose=0)
""",
    "lightgbm": """
def fit(rate, rounds, each):
    model = lgb.LGBMRegressor(**quiet | {"learning_rate": rate}, n_estimators=rounds)
    model.fit(Xt, yt, eval_set=[(Xv, yv)], callbacks=[lambda _: each()])
""",
    "catboost": """
def fit(rate, rounds, each):
    class Mine:
        def after_iteration(self, _): return each() or True
    catboost.CatBoostRegressor(rounds, rate, silent=True).fit(Xt, yt, eval_set=(Xv, yv), callbacks=[Mine()])
""",
}


@pytest.fixture
def trees(kernel):
    kernel.run(SETUP)
    return kernel


@pytest.fixture(params=WITH_A_CALLBACK)
def library(trees, request):
    trees.run(WITH_A_CALLBACK[request.param])
    return trees


@pytest.mark.parametrize("name", FITS)
def test_the_score_is_that_of_the_model_that_is_kept(trees, name):
    fit, metric, data, goes_back = FITS[name]
    trees.run(f"%%trial s --keep model\nmodel = {fit}")
    score, curve, true = trees.value(
        f"s.best.score, s.best.metrics[{metric!r}], rmse(s.best.load('model').predict({data}))"
    )
    assert score == pytest.approx(true, rel=1e-5) and len(curve) > 5
    assert score == pytest.approx(min(value for _, value in curve) if goes_back else curve[-1][1])
    assert (score != pytest.approx(curve[-1][1])) == goes_back


@pytest.mark.parametrize(
    ("call", "metric"),
    [
        ("xgb.cv({}, dtrain, 99, early_stopping_rounds=3)['test-rmse-mean'].iloc[-1]", "test_rmse"),
        ("xgb.cv({}, dtrain, 9)['test-rmse-mean'].iloc[-1]", "test_rmse"),
        (f"lgb.cv(quiet, lgb.Dataset(X, y), stratified=False, {STOP}['valid rmse-mean'][-1]", "valid_rmse"),
    ],
)
def test_cv_is_scored_by_the_last_row_that_it_returns(trees, call, metric):
    trees.run(f"%%trial s\nprint({call})")
    assert trees.value(f"s.best.score == float(s.best.output), len(s.best.metrics[{metric!r}]) > 3") == (True, True)


@pytest.mark.parametrize(
    ("fit", "metric"),
    [
        ("xgb.XGBClassifier(n_estimators=3, eval_metric='auc')", "validation_0_auc"),
        (
            "xgb.XGBClassifier(n_estimators=3, eval_metric=accuracy, disable_default_eval_metric=1)",
            "validation_0_accuracy",
        ),
        (
            "xgb.XGBClassifier(n_estimators=3, eval_metric=agreement, disable_default_eval_metric=1)",
            "validation_0_agreement",
        ),
        ("lgb.LGBMClassifier(n_estimators=3, metric='auc', verbose=-1)", "valid_0_auc"),
    ],
)
def test_a_gain_is_maximised_and_a_metric_of_unknown_direction_is_asked_about(trees, fit, metric):
    trees.run("def accuracy(true, predicted): return np.mean(true == (predicted > 0.5))")
    trees.run("def agreement(true, predicted): return accuracy(true, predicted)")
    cell = f"\nk = lt.choice([1, 2])\n{fit}.fit(Xt, yt > 0, eval_set=[(Xv, yv > 0)])"
    if "agreement" in metric:
        assert f"--maximize {metric}" in trees.fails(f"%%trial{cell}")
    trees.run(f"%%trial {f'--maximize {metric}' if 'agreement' in metric else ''}{cell}")
    assert trees.value("lt.last().best.score") > 0.6 and f"maximising {metric}" in trees.value("repr(lt.last())")


def test_what_the_user_logs_stays_the_score_and_a_second_fit_follows_on(trees):
    trees.run(f"%%trial s\n{XGB})\n{XGB})\nlt.log(loss=7)")
    assert trees.value("s.best.score, [step for step, _ in s.best.metrics['valid_rmse']]") == (7, [*range(400)])


def test_pruning_ends_a_fit_and_the_users_callback_runs(library):
    starts = [{"rate": rate} for rate in (0.1, 0.11, 0.12, 1e-5)]
    library.run(
        "def train(rate): fit(rate, 40, lambda: print('§', end=''))\n"
        f"s = lt.sweep(train, {{'rate': lt.loguniform(1e-5, 1)}}, n=4, start_from={starts}, prune=True, workers=1)"
    )
    first, last = library.value("[(t.status, t.output.count('§'), t.leak is None) for t in s.trials[::3]]")
    assert first == ("ok", 40, True) and last[0] == "pruned" and last[1] < 20


def test_a_leak_is_found_by_its_rounds(library):
    library.run("%%trial s\nheld = []\nfit(0.1, 30, lambda: held.append(np.ones(10**6)))")
    assert library.value("s.best.leak.bytes_per_step") == pytest.approx(8e6, rel=0.2)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_threads_keep_to_the_share_after_the_library_has_trained_in_the_kernel(library):
    library.run("fit(0.1, 5, lambda: None)")
    library.run(
        "def train(k):\n    fit(0.1, 5, lambda: print(psutil.Process().num_threads()))\n"
        "s = lt.sweep(train, {'k': lt.integer(1, os.cpu_count())}, workers=os.cpu_count(), trial_timeout=60)"
    )
    assert library.value("{t.status for t in s.trials}, {t.output.split()[-1] for t in s.trials}") == ({"ok"}, {"1"})


@pytest.mark.parametrize(
    "fit",
    [
        "xgb.train({'nthread': 1}, xgb.DMatrix(big, big[:, 0], nthread=1), 1)",
        "lgb.train(quiet | {'num_leaves': 131072, 'max_bin': 5000, 'num_threads': 1}, lgb.Dataset(big, big[:, 0]), 1)",
        "raise catboost.CatBoostError('bad allocation')",  # As on Windows. Under this limit its allocator only aborts.
    ],
)
def test_the_librarys_own_memory_error_is_oom(trees, fit):
    limit = "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 60_000_000,) * 2)"
    trees.attempt(f"%%trial s\nbig = np.random.rand(100_000, 100).astype('f')\n{limit}\n{fit}")
    assert trees.value("s.trials[0].status") == "oom", trees.value("s.trials[0].error")


def test_parallel_trials_write_apart_and_one_at_a_time_where_they_are_told(trees):
    cell = """
k = lt.choice([3, 4])
keeper = xgb.callback.TrainingCheckPoint('saved', interval=k)
xgb.train({}, dtrain, 9, callbacks=[keeper])
catboost.CatBoostRegressor(k, silent=True).fit(Xt, yt)
open(f'{NAME}{k}', 'w').close()
while NAME == 'two' and not (os.path.exists('two3') and os.path.exists('two4')): time.sleep(0.01)
own = lt.current().dir
logs = next(filter(os.path.exists, (own / 'catboost_info', 'catboost_info')))
{'score': k, 'saved': keeper._path, 'lines': len(open(f'{logs}/learn_error.tsv').readlines())}
"""
    trees.run("os.mkdir('saved'); NAME = 'one'")
    assert not trees.run(f"%%trial --workers 1{cell}").stderr
    assert trees.value("[t.value['saved'] for t in lt.last().trials]") == ["saved"] * 2
    trees.run("NAME = 'two'")
    assert "name the same folder" in trees.run(f"%%trial --workers 2{cell}").stderr
    three, four = trees.value("[t.value for t in lt.last().trials]")
    assert three["saved"] != four["saved"] and (three["lines"], four["lines"]) == (4, 5)


def test_catboost_streams_with_no_callback_and_its_model_is_as_without_us(trees):
    fit = "catboost.CatBoostRegressor({}, depth=2, silent=True).fit(Xt, yt, eval_set=(Xv, yv))"
    trees.run(f"%%trial s --background\n{fit.format(10**6)}")
    wait_until(lambda: trees.value("len(s.trials[0].metrics.get('validation_RMSE', ()))") > 100)
    trees.run("s.stop()")
    trees.run(f"%%trial t --workers 2\nk = lt.choice([1, 2])\n{fit.format(3000)}.save_model(f'model{{k}}')")
    assert trees.value("[step for step, _ in t.best.metrics['learn_RMSE']]") == [*range(3000)]
    trees.run(f"{fit.format(3000)}.save_model('model')")
    ours, plain = (
        trees.value(f"catboost.CatBoost().load_model({name!r}).get_params()") for name in ("model1", "model")
    )
    assert ours == plain


def test_a_version_that_cannot_be_tracked_is_named_and_its_trial_runs(new_kernel):
    kernel = new_kernel()
    kernel.run("import sys, types\nsys.modules['lightgbm'] = types.ModuleType('lightgbm')")
    assert "This version of lightgbm is not tracked" in kernel.run("%%trial s\n5").stderr
    assert kernel.value("s.best.score") == 5


def test_catboost_goes_on_from_a_snapshot_and_from_a_model(trees):
    trees.run(
        "%%trial s\nimport pathlib\nfor rounds in (5, 10):\n"
        "    model = catboost.CatBoostRegressor(rounds, 0.1, silent=True, train_dir=pathlib.Path('own'))\n"
        "    model.fit(Xt, yt, eval_set=(Xv, yv), save_snapshot=True)\n"
        f"print(rmse({CAT}).fit(Xt, yt, eval_set=(Xv, yv), init_model=model).predict(Xv)))"
    )
    score, output = trees.value("s.best.score, s.best.output")
    assert score == pytest.approx(float(output.split()[0]))
    assert trees.value("os.path.exists('own/catboost_training.json')")


def test_nothing_changes_outside_a_trial(trees):
    state = (
        "[xgb.sklearn.train, lgb.train.__code__, *vars(xgb.callback.CallbackContainer).values(), catboost.cv.__code__]"
    )
    trees.run(f"before = {state}")
    trees.run(f"%%trial --isolation none\n{XGB})")
    assert trees.value(f"len(lt.last().best.metrics['valid_rmse']), before == {state}") == (200, True)


def test_a_dmatrix_crosses_and_models_load_after_a_restart(trees, tmp_path):
    fits = "".join(f"\n{name} = {FITS[key][0]}" for name, key in zip("abc", ("catboost", "lgb", "xgb"), strict=True))
    results = "[rmse(a.predict(Xv)), rmse(b.predict(Xv)), rmse(c.predict(dvalid))]"
    trees.run(f"%%trial s --keep a,b,c --isolation clean{fits}\n{{'errors': {results}}}")
    with Kernel(tmp_path) as restarted:
        restarted.run(f"{SETUP}a, b, c = map(lt.load('s').best.load, 'abc')")
        assert restarted.value(results) == trees.value("s.best.value['errors']")
    assert trees.value("s.best.score") == pytest.approx(trees.value("s.best.value['errors'][2]"))
