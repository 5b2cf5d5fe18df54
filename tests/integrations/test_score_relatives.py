"""What the contract's table leaves out: parameters that change a metric, seeds, evaluations and pruned fits."""

import pytest
from support.kernel import Kernel

DATA = """
import os, warnings, numpy as np
warnings.simplefilter('ignore')
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 6)).astype('float32')
y = np.exp(X[:, 0] + 0.5 * rng.normal(size=300)).astype('float32')
Xt, yt, Xv, yv = X[:200], y[:200], X[200:], y[200:]
ct, cv = (yt > 2).astype('float32'), (yv > 2).astype('float32')
def rmse(p): return float(np.sqrt(np.mean((np.ravel(p) - yv) ** 2)))
def logloss(p): return float(-np.mean(np.log(np.where(cv, np.ravel(p), 1 - np.ravel(p)))))
"""
TREES = f"""{DATA}
import catboost as cb, lightgbm as lgb, xgboost as xgb
from sklearn.metrics import roc_auc_score
few = dict(n_estimators=8)
def regress(kind, **params): return rmse(kind(**few, **params).fit(Xt, yt, eval_set=[(Xv, yv)]).predict(Xv))
def classify(model, **more): return logloss(model.fit(Xt, ct, eval_set=[(Xv, cv)], **more).predict_proba(Xv)[:, 1])
def power_error(power): return lambda true, guess: ('own_error', np.mean(abs(true - guess) ** power), False)
"""
KERAS = f"""import os; os.environ['KERAS_BACKEND'] = 'torch'
import keras, torch._dynamo{DATA}
def net(loss='mse', penalty=None, last=None, rate=0.01, **more):
    hidden = keras.layers.Dense(8, 'relu', kernel_regularizer=penalty, **more)
    model = keras.Sequential([keras.Input((6,)), hidden, keras.layers.Dense(1, last)])
    model.compile(keras.optimizers.Adam(rate), loss, metrics=['accuracy'] if last else [])
    return model
def fit(model, labels=(yt, yv), epochs=2, **more):
    model.fit(Xt, labels[0], 100, epochs, 0, validation_data=(Xv, labels[1]), **more)
    return model.predict(Xv, verbose=0)
def scaled(factor): return lambda true, guess: factor * (true - guess[:, 0]) ** 2
"""
COMPARED = "s = lt.sweep(lambda v: {{'truth': {truth}}}, {{'v': lt.choice({values})}}, workers=1, name='s')"


def assert_scored_by_the_truth(kernel, truth, values):
    kernel.run(COMPARED.format(truth=truth, values=values))
    for sweep in ("s", "lt.load('s')"):
        scores, truths = zip(*kernel.value(f"[(t.score, t.value['truth']) for t in {sweep}.trials]"), strict=True)
        assert scores == pytest.approx(truths, rel=1e-4)


@pytest.mark.parametrize(
    ("truth", "values"),
    [
        ("regress(xgb.XGBRegressor, objective='reg:tweedie', tweedie_variance_power=v)", [1.2, 1.8]),
        ("regress(xgb.XGBRegressor, objective='reg:pseudohubererror', huber_slope=v)", [2, 3]),
        ("regress(xgb.XGBRegressor, objective=v)", ["reg:squarederror", "reg:absoluteerror"]),
        ("regress(lgb.LGBMRegressor, objective='huber', alpha=v)", [0.5, 2]),
        ("regress(lgb.LGBMRegressor, objective=v)", ["l1", "l2", "poisson"]),
        ("classify(lgb.LGBMClassifier(**few), eval_sample_weight=[1 + v * cv])", [0, 2, 4]),
        ("classify(cb.CatBoostClassifier(class_weights=[1, v], **few))", [2, 9]),
        ("classify(cb.CatBoostClassifier(auto_class_weights=v, **few))", [None, "Balanced"]),
        ("regress(cb.CatBoostRegressor, loss_function=f'Huber:delta={v}')", [2, 3]),
        ("regress(xgb.XGBRegressor if v == 'x' else lgb.LGBMRegressor)", ["x", "l"]),
        (
            "rmse(lgb.LGBMRegressor(metric='None', **few)"
            ".fit(Xt, yt, eval_set=[(Xv, yv)], eval_metric=power_error(v)).predict(Xv))",
            [2, 3],
        ),
    ],
)
def test_boosters_are_compared_by_a_measure_that_no_parameter_changes(kernel, truth, values):
    kernel.run(TREES)
    assert_scored_by_the_truth(kernel, truth, values)
    assert "since trials cannot be compared by" in kernel.value("repr(s)")


def test_a_stand_in_can_be_named_and_labels_that_it_cannot_use_do_no_harm(kernel):
    kernel.run(TREES)
    kernel.run("%%trial s --minimize holdout_rmse\n{'truth': regress(lgb.LGBMRegressor)}")
    assert kernel.value("s.best.score") == pytest.approx(kernel.value("s.best.value['truth']"))
    kernel.run(
        "%%trial t\na, b = (xgb.DMatrix(X[at::2], label_lower_bound=y[at::2], label_upper_bound=y[at::2])"
        " for at in (0, 1))\nxgb.train({'objective': 'survival:aft'}, a, 3, evals=[(b, 'valid')]);"
    )
    assert "the score is valid_aft-nloglik" in kernel.value("repr(t)")


def test_fixed_weights_stay_in_the_score_and_another_split_is_no_other_scale(kernel):
    kernel.run(TREES)
    kernel.run(
        "%%trial s\nk = lt.integer(1, 4)\norder = np.random.permutation(300)\nA, b = X[order], y[order] > 2\n"
        "cb.CatBoostClassifier(depth=k, scale_pos_weight=3, **few).fit(A[:200], b[:200], eval_set=(A[200:], b[200:]))"
    )
    assert "the score is validation_Logloss at round" in kernel.value("repr(s)")


def test_targets_that_a_parameter_transforms_are_asked_about(kernel):
    kernel.run(TREES)
    cell = (
        "%%trial s\nf = lt.choice([np.abs, np.sqrt])\nlgb.LGBMRegressor(**few).fit(Xt, f(yt), eval_set=[(Xv, f(yv))]);"
    )
    for _ in range(2):
        assert "validation targets or their weights differ" in kernel.fails(cell)
        assert kernel.value("s.best") is None


@pytest.mark.parametrize(
    "fit",
    [
        "xgb.XGBClassifier(eval_metric=['logloss', 'auc'], early_stopping_rounds=3).fit(Xt, ct, eval_set=[(Xv, cv)])",
        "lgb.LGBMClassifier(metric='auc', early_stopping_rounds=3).fit(Xt, ct, eval_set=[(Xv, cv)])",
        "lgb.LGBMClassifier(early_stopping_rounds=3).fit(Xt, ct, eval_set=[(Xv, cv)], eval_metric='auc')",
        "cb.CatBoostClassifier(30, eval_metric='AUC').fit(Xt, ct, eval_set=(Xv, cv))",
    ],
)
def test_what_the_user_monitors_is_the_score(kernel, fit):
    kernel.run(TREES)
    assert_scored_by_the_truth(kernel, f"roc_auc_score(cv, {fit}.predict_proba(Xv + v)[:, 1])", [0])
    assert "maximising valid" in kernel.value("repr(s)")


@pytest.mark.parametrize(
    "call",
    [
        "lgb.cv({'verbose': -1}, lgb.Dataset(X, y, weight=weights), 3, stratified=False)",
        "xgb.cv({}, xgb.DMatrix(X, y, weight=weights), 3)",
        "cb.cv(cb.Pool(X, y, weight=weights), {'iterations': 3, 'loss_function': 'RMSE'})",
    ],
)
def test_cv_with_tuned_weights_is_asked_about(kernel, call):
    kernel.run(TREES)
    assert "cannot be compared" in kernel.fails(f"%%trial\nw = lt.choice([2, 9])\nweights = 1 + w * (y > 2)\n{call}")


def test_a_booster_that_is_asked_for_its_best_round_is_scored_there(kernel):
    kernel.run(TREES)
    kernel.run(
        "%%trial s\nvalid = xgb.DMatrix(Xv, yv)\n"
        "model = xgb.train({}, xgb.DMatrix(Xt, yt), 99, evals=[(valid, 'valid')], early_stopping_rounds=9)\n"
        "{'truth': rmse(model.predict(valid, iteration_range=(0, model.best_iteration + 1)))}"
    )
    assert kernel.value("s.best.score") == pytest.approx(kernel.value("s.best.value['truth']"), rel=1e-5)


def test_catboosts_cv_counts_and_the_refit_after_it_does_not(kernel):
    kernel.run(TREES)
    kernel.run(
        "%%trial s\nparams = dict(iterations=9, loss_function='RMSE', silent=True)\n"
        "table = cb.cv(cb.Pool(X, y), params, logging_level='Silent')\ncb.train(cb.Pool(X, y), params)\n"
        "{'truth': table['test-RMSE-mean'].iloc[-1]}"
    )
    assert kernel.value("s.best.score == s.best.value['truth']")


@pytest.mark.parametrize(
    "model",
    [
        "xgb.XGBRegressor(subsample=0.5, **few, **seed)",
        "lgb.LGBMRegressor(subsample=0.5, subsample_freq=1, **few, **seed)",
        "cb.CatBoostRegressor(silent=True, **few, **seed)",
    ],
)
def test_later_repeats_and_confirm_seed_a_library_that_was_given_none(kernel, model):
    kernel.run(f"{TREES}\ndef train(k, **seed): return rmse({model}.fit(Xt, yt).predict(Xv))")
    kernel.run("s = lt.sweep(train, {'k': lt.choice([1])}, repeats=3)\ns.confirm(1, 2)")
    scores, alone, fresh = kernel.value("s.best.scores, train(1), list(s.runs.score[s.runs.purpose == 'confirm'])")
    assert scores[0] == alone and len({*scores, *fresh}) == 5
    kernel.run("s = lt.sweep(train, {'k': lt.choice([1]), 'random_state': 0}, repeats=2)")
    assert len(set(kernel.value("s.best.scores"))) == 1


def test_no_advice_to_train_longer_after_early_stopping_but_without_it(kernel):
    kernel.run(TREES)
    cell = "%%trial s\nk = lt.integer(8, 10)\nlgb.LGBMRegressor(num_leaves=k, {}).fit(Xt, yt, eval_set=[(Xv, yv)]);"
    for options, is_advised in (
        ("n_estimators=8", True),
        ("early_stopping_rounds=2, early_stopping_min_delta=0.05", False),
    ):
        kernel.run(cell.format(options))
        assert kernel.value("any('Train for longer' in each for each in s.advice)") == is_advised


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("keras")) as kernel:
        kernel.run(KERAS)
        yield kernel


@pytest.mark.parametrize(
    ("truth", "values"),
    [
        ("rmse(fit(net(penalty=v and keras.regularizers.L2(v)))) ** 2", [None, 0.01, 1.0]),
        ("rmse(fit(net(activity_regularizer=keras.regularizers.L1(v))))", [0.01, 1.0]),
        ("rmse(fit(net(v)))", ["mse", "mae"]),
        ("rmse(fit(net(keras.losses.Huber(v))))", [0.1, 1.0]),
        ("rmse(fit(net(scaled(v))))", [1, 10]),
        ("logloss(fit(net(keras.losses.BinaryCrossentropy(label_smoothing=v), last='sigmoid'), (ct, cv)))", [0, 0.3]),
    ],
)
def test_keras_is_compared_by_a_measure_that_no_parameter_changes(keras, truth, values):
    assert_scored_by_the_truth(keras, truth, values)


def test_keras_evaluations_are_understood(keras):
    start = "k = lt.choice([1])\nmodel = net('bce', last='sigmoid')\nmodel.fit(Xt, ct, verbose=0)\n"
    keras.run(f"%%trial e --maximize accuracy\n{start}model.evaluate(Xv, cv, verbose=0)")
    assert keras.value("e.best.score == e.best.value[1] != e.best.metrics['accuracy'][-1][1]")
    keras.run(f"%%trial e\n{start}model.evaluate(Xv, cv, verbose=0)[1]")
    assert "maximising" in keras.value("repr(e)")
    two = f"%%trial e\n{start}model.evaluate(Xv[:50], cv[:50])\nmodel.evaluate(Xv[50:], cv[50:])\nNone"
    assert "several sets of rows" in keras.fails(two)
    assert "Return that number" in keras.fails(f"%%trial e\n{start}print(logloss(model.predict(Xv)))")
    assert "--minimize error" in keras.fails(f"%%trial e\n{start}error = logloss(model.predict(Xv))")


def test_a_keras_evaluation_from_before_the_last_training_is_not_the_score(keras):
    keras.run("%%trial b\nmodel = net()\nmodel.evaluate(Xv, yv)\nmodel.fit(Xt, yt);")
    assert "the score is loss of the training rows" in keras.value("repr(b)")
    keras.run("%%trial b\nfit(model := net())\nmodel.fit(Xt, yt)\n{'truth': rmse(model.predict(Xv)) ** 2}")
    assert keras.value("b.best.score") == pytest.approx(keras.value("b.best.value['truth']"), rel=1e-4)


def test_the_last_stage_of_a_keras_pipeline_is_scored_with_targets_by_name(keras):
    keras.run(
        "%%trial p\ninputs = keras.Input((6,))\ncode = keras.layers.Dense(3)(inputs)\n"
        "coder = keras.Model(inputs, keras.layers.Dense(6)(code))\ncoder.compile('adam', 'mse')\n"
        "coder.fit(Xt, Xt, validation_split=0.2)\n"
        "model = keras.Model(inputs, {'y': keras.layers.Dense(1, name='y')(code)})\nmodel.compile('adam', 'mse')\n"
        "model.fit(Xt, {'y': yt}, validation_data=(Xv, {'y': yv}))\n{'truth': rmse(model.predict(Xv)['y']) ** 2}"
    )
    assert keras.value("p.best.score") == pytest.approx(keras.value("p.best.value['truth']"), rel=1e-4)


def test_a_keras_model_that_is_reset_for_each_fold_or_loaded_anew(keras):
    keras.run(
        "%%trial f\nmodel, errors = net(), []\nfirst = model.get_weights()\nfor part in (slice(50), slice(50, 100)):\n"
        "    model.set_weights(first)\n    model.fit(Xt, yt, validation_data=(Xv[part], yv[part]), verbose=0)\n"
        "    errors.append(np.mean((model.predict(Xv[part], verbose=0)[:, 0] - yv[part]) ** 2))\n"
        "{'truth': np.mean(errors)}"
    )
    assert keras.value("f.best.score") == pytest.approx(keras.value("f.best.value['truth']"), rel=1e-4)
    keras.run(
        "%%trial g\nfit(net(rate=0.5), epochs=5, callbacks=[keras.callbacks.ModelCheckpoint('{epoch}.keras')])\n"
        "{'truth': rmse(keras.models.load_model('2.keras').predict(Xv)) ** 2}"
    )
    assert keras.value("g.best.score") == pytest.approx(keras.value("g.best.value['truth']"), rel=1e-4)
    assert "the score is val_loss at epoch 1, the weights that were restored" in keras.value("repr(g)")


@pytest.mark.parametrize("how", ["prune", "raise"])
def test_a_pruned_keras_fit_leaves_no_backup(keras, how):
    keras.run(f"""
def stop(epoch, logs):
    if {how == "raise"} and epoch == 1 and lt.current().number == 3: raise lt.Pruned
def train(rate):
    callbacks = [keras.callbacks.BackupAndRestore('backup'), keras.callbacks.LambdaCallback(on_epoch_end=stop)]
    fit(net(rate=rate), epochs=8, callbacks=callbacks)
starts = [{{'rate': rate}} for rate in (0.05, 0.051, 0.052, 1e-6)]
space = {{'rate': lt.loguniform(1e-6, 1)}}
p = lt.sweep(train, space, n=4, start_from=starts, prune={how == "prune"}, workers=1, seed=0)""")
    assert keras.value("p.trials[3].status, os.path.exists('backup')") == ("pruned", False)


TORCH = """
import copy, torch
model = torch.nn.Linear(1, 1)
def train(curve):
    for value in curve:
        model.bias.data.fill_(value)
        lt.log(val_loss=value)
        yield value
"""


def test_a_torch_loop_is_scored_by_the_copy_that_it_keeps_and_asks_about_new_weights(keras):
    keras.run(TORCH)
    keras.run("%%trial t --keep best\nfor value in train([3, 1, 2]):\n    if value == 1: best = copy.deepcopy(model)")
    assert keras.value("t.best.score") == 1
    keras.run("%%trial t\nfor value in train([3, 1, 2]):\n    if value == 1: best = copy.deepcopy(model)\nmodel = best")
    assert keras.value("t.best.score") == 1
    averaged = (
        "%%trial\nk = lt.choice([1])\nstates = [copy.deepcopy(model.state_dict()) for _ in train([3, 1, 4])]\n"
        "model.load_state_dict({name: sum(each[name] for each in states) / 3 for name in states[0]})\n"
    )
    assert "for which nothing had been logged" in keras.fails(averaged)
    keras.run(f"{averaged}lt.log(val_loss=model.bias.item())")
    assert keras.value("lt.last().best.score") == pytest.approx(8 / 3)
