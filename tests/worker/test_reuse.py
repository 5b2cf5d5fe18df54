"""A spawned worker serves again only if the next trial cannot tell."""

import pytest

NOTEBOOK = """
from atexit import register as at_exit
import os, subprocess, sys, tempfile, threading, time
import numpy as np, lightgbm, helper
seen, data = [], np.zeros(3)
def trial(step):
    found = [len(seen), data.sum(), len(helper.calls), len(os.listdir(tempfile.gettempdir())), lightgbm.__name__]
    found += [os.getenv("LEFT"), hasattr(lightgbm, "left"), np.geterr()["over"], os.getcwd()]
    seen.append(step); data[0] += 1; helper.calls.append(step); tempfile.mkdtemp()
    if step == 1: os.environ["LEFT"] = "1"
    if step == 2: lightgbm.left = 1
    if step == 3: lightgbm.Booster.left = lambda self: None
    if step == 4: np.seterr(over="raise")
    if step == 5: at_exit(lambda path=lt.current().dir: (path / "flushed").touch())
    if step == 6: subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    if step == 7: threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    if step == 8: lightgbm._leak = np.ones(50_000_000)
    if step == 9: os.chdir("..")
    return {"score": np.random.random(), "pid": os.getpid(), "found": found}
"""


def run_steps(kernel, steps, isolation="spawn"):
    kernel.run("open('helper.py', 'w').write('calls = []')\nimport importlib; importlib.invalidate_caches()")
    kernel.run(NOTEBOOK)
    options = f"n={len(steps)}, workers=1, seed=0, isolation={isolation!r}, start_from={[{'step': s} for s in steps]}"
    kernel.run(f"sweep = lt.sweep(trial, {{'step': lt.integer(-9, 9)}}, {options})")
    return kernel.value("[trial.value for trial in sweep.trials]")


def test_each_trial_has_fresh_variables_and_the_result_of_a_new_process(kernel):
    pytest.importorskip("lightgbm")
    reused, forked = (run_steps(kernel, [0, -1, -2], isolation) for isolation in ("spawn", "fork"))
    assert len({value["pid"] for value in reused}) == 1
    assert [value | {"pid": 0} for value in reused] == [value | {"pid": 0} for value in forked]


@pytest.mark.slow
def test_whatever_a_trial_leaves_retires_its_worker(kernel):
    values = run_steps(kernel, [*range(10), -1])
    pids = [value["pid"] for value in values]
    assert pids[0] == pids[1] and len(set(pids)) == len(pids) - 1
    assert all(value["found"] == values[0]["found"] for value in values)
    assert kernel.value("(sweep.trials[5].dir / 'flushed').exists()")


WITH_KERAS = """
import keras, os, numpy as np
X = np.random.default_rng(0).random((200, 4))
def fit(rate):
    model = keras.Sequential([keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(rate), "mse")
    loss = model.fit(X, X.sum(1), epochs=2, verbose=0).history["loss"][-1]
    return {"score": loss, "name": model.layers[0].name, "pid": os.getpid()}
def values(isolation):
    sweep = lt.sweep(fit, {"rate": lt.uniform(0, 0.1)}, n=5, workers=2, seed=0, isolation=isolation)
    return [trial.value for trial in sweep.trials]
"""


@pytest.mark.slow
def test_keras_scores_as_in_new_processes(new_kernel):
    kernel = new_kernel()
    kernel.run(WITH_KERAS)
    reused, forked = kernel.value("values('spawn')"), kernel.value("values('fork')")
    assert len({value["pid"] for value in reused}) == 2
    assert [value | {"pid": 0} for value in reused] == [value | {"pid": 0} for value in forked]


def test_output_is_that_of_a_fork_with_its_warnings(kernel):
    kernel.run("""
import warnings, lightgbm, numpy as np
def trial(step):
    warnings.warn("take care")
    lightgbm.train({"verbose": -1} if step == 0 else {}, lightgbm.Dataset(np.eye(9), np.arange(9)), 1)
    return step
sweep = lt.sweep(trial, {"step": lt.choice([0, 1])}, workers=1, isolation="spawn")""")
    said = kernel.value("[['take care' in each.output, '[LightGBM]' in each.output] for each in sweep.trials]")
    assert said == [[True, False], [True, True]]
