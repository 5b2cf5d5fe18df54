"""A fit that is cut off, or extended, is held against the same fit run in one go."""

import os
import signal

import pytest
from support.long_fits import SETUPS
from support.waiting import is_there, wait_until

import labtrials as lt

LIBRARIES = ["keras", "lightning", "transformers", "own loop"]
ALL_THAT_IT_CAME_TO = (
    "def came_to(t): return t.status, t.score, t.value, t.metrics.get('val_loss') or t.metrics['eval_loss']"
)


def whole_and_resumed(kernel):
    """Another trial runs in between, and writes over the files that they share."""
    kernel.run(ALL_THAT_IT_CAME_TO)
    kernel.run("lt.sweep(train, space, n=2, seed=1, workers=1, name='night')\ncut_off(name='night', n=3)")
    kernel.run("lt.run(train, space | {'lr': 0.5})")
    kernel.run("*_, resumed = lt.sweep(train, space, n=3, seed=1, name='night').trials\nwhole = resumed.rerun()")
    return kernel.value("came_to(whole), came_to(resumed), epochs_run(resumed)")


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_resumed_fit_ends_as_a_whole_one(kernel, tmp_path, library):
    kernel.run(SETUPS[library])
    whole, resumed, epochs = whole_and_resumed(kernel)
    assert epochs == [6, 7, 8, 9]
    assert resumed == whole
    assert min(whole[3], key=lambda point: point[1])[1] == whole[1] not in [value for _, value in whole[3][6:]]
    assert not list(tmp_path.glob(".labtrials/night/*/checkpoints/*/*/"))


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "source"), [("tensorflow", "tf.data"), ("jax", "arrays"), ("torch", "arrays")])
def test_so_it_does_on_other_backends_and_data(new_kernel, backend, source):
    kernel = new_kernel(KERAS_BACKEND=backend)
    kernel.run(SETUPS["keras"] + f"space['source'] = {source!r}")
    whole, resumed, epochs = whole_and_resumed(kernel)
    assert (epochs, resumed) == ([6, 7, 8, 9], whole)


@pytest.mark.slow
def test_keras_2_resumes_all_but_its_random_draws(new_kernel):
    kernel = new_kernel()
    kernel.run(SETUPS["tf_keras"].replace("Dropout(0.2)", "Dropout(0.0)").replace("16}", "16, 'shuffle': False}"))
    whole, resumed, epochs = whole_and_resumed(kernel)
    assert (epochs, resumed) == ([6, 7, 8, 9], whole)


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_an_extended_fit_ends_as_a_longer_one(kernel, library):
    on_a_plateau = SETUPS[library].replace("patience=2, factor", "patience=3, min_delta=1e9, factor")
    kernel.run(on_a_plateau + ALL_THAT_IT_CAME_TO)
    kernel.run("sweep = lt.sweep(train, space | {'restores': False, 'epochs': 3}, n=1, keep='model', name='short')")
    kernel.run("(further,), whole = lt.load('short').extend({'epochs': 6}), sweep.best.rerun({'epochs': 6})")
    assert kernel.value("epochs_run(further)") == [3, 4, 5]
    assert kernel.value("came_to(further)") == kernel.value("came_to(whole)")


@pytest.mark.slow
@pytest.mark.parametrize(("library", "ending"), [*((each, "SIGKILL") for each in LIBRARIES), ("keras", "SIGINT")])
def test_an_extension_that_was_cut_off_goes_on(new_kernel, library, ending):
    kernel = new_kernel()
    kernel.run(SETUPS[library])
    kernel.run("lt.sweep(train, space | {'restores': False, 'epochs': 3}, n=1, keep='model', name='short')")
    kernel.send("open('cut', 'w').close()\nlt.load('short').extend({'epochs': 8})")
    wait_until(lambda: is_there("reached"), 90)
    wait_until(lambda: max(map(len, lt.load("short").trials[1].metrics.values())) >= 6, what="its curve to be stored")
    os.kill(kernel.pid, getattr(signal, ending))
    wait_until(lambda: not lt.load("short").running)
    kernel = new_kernel()
    kernel.run(SETUPS[library] + ALL_THAT_IT_CAME_TO)
    kernel.run("sweep = lt.load('short')\n(further,) = sweep.extend({'epochs': 8})")
    kernel.run("whole = sweep.best.rerun({'epochs': 8})")
    assert kernel.value("epochs_run(further), sweep.extend({'epochs': 8}) == [further]") == ([6, 7], True)
    assert kernel.value("came_to(further)") == kernel.value("came_to(whole)")


@pytest.mark.slow
def test_a_fit_on_other_rows_starts_anew(kernel):
    """Else it would be validated on rows that it has been trained on."""
    kernel.run(SETUPS["keras"].replace("    hurry()", "    hurry(); X = np.random.default_rng().permutation(Xv)", 1))
    kernel.run("cut_off(name='night', n=1)\n(trial,) = lt.sweep(train, space, n=1, seed=1, name='night').trials")
    assert kernel.value("trial.status, epochs_run(trial)") == ("ok", list(range(10)))
    assert "its rows changed" in kernel.value("trial.output")


@pytest.mark.slow
def test_extend_says_what_it_cannot_do(kernel):
    kernel.run(SETUPS["keras"] + "\nsmall = space | {'epochs': 2}\nsweep = lt.sweep(train, small, n=1)")
    assert "its state is gone. Next time, keep the model" in kernel.fails("sweep.extend({'epochs': 4})")
    kernel.run("sweep = lt.sweep(train, small, n=1, keep='model')")
    assert "its learning rate changed" in kernel.fails("sweep.extend({'epochs': 4, 'lr': 0.5})")


BOOSTERS = {
    "lightgbm": "model = lightgbm.LGBMRegressor(n_estimators=rounds, learning_rate=lr, verbose=-1)"
    ".fit(X, y, eval_set=[(Xv, yv)])",
    "lightgbm.train": "model = lightgbm.train({'learning_rate': lr, 'num_iterations': rounds, 'verbose': -1, "
    "'metric': 'l2'}, lightgbm.Dataset(X, y), valid_sets=[lightgbm.Dataset(Xv, yv)])",
    "xgboost": "model = xgboost.XGBRegressor(n_estimators=rounds, learning_rate=lr)"
    ".fit(X, y, eval_set=[(Xv, yv)], verbose=False)",
    "catboost": "model = catboost.CatBoostRegressor(n_estimators=rounds, learning_rate=lr, verbose=0, "
    "random_strength=0, bootstrap_type='No').fit(X, y, eval_set=(Xv, yv))",
}


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_booster_is_given_more_rounds(kernel, library):
    kernel.run(f"""
import numpy as np, {library.partition(".")[0]}
X, Xv = np.random.default_rng(0).normal(size=(2, 300, 4))
y, yv = X.sum(1), Xv.sum(1)
def train(lr, rounds=10):
    {BOOSTERS[library]}
sweep = lt.sweep(train, {{'lr': lt.choice([0.05, 0.1])}}, keep='model')
sweep.extend({{'rounds': 20}}, top=1)
(further, second), whole = sweep.extend({{'rounds': 30}}, top=2), sweep.best.rerun({{'rounds': 30}})
curve, whole_curve = (trial.metrics[sweep._state.revision.metric] for trial in (further, whole))
""")
    assert kernel.value("further._record.extends, second._record.extends") == (2, 0)
    assert kernel.value("[step for step, _ in curve]") == list(range(30))
    assert kernel.value("further.score") == pytest.approx(kernel.value("whole.score"), rel=0.02)
    error = kernel.value("float(((further.load('model').predict(Xv) - yv) ** 2).mean())")
    assert kernel.value("further.score") == pytest.approx(error if "lightgbm" in library else error**0.5, rel=1e-4)
