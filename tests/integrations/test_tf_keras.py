import importlib.util

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.oldest,
    pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="needs tf-keras, which .ci/run installs"),
]

SETUP = """
import numpy as np, tf_keras as keras
X = np.random.default_rng(0).random((64, 3), "float32")
class Scaled(keras.layers.Layer):
    factor = 1
    def call(self, x): return x * self.factor
"""
SWEEP = """%%trial s -n 2 --keep model
factor = lt.choice([2, 3])
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1), scaled := Scaled()])
scaled.factor = factor
model.compile("adam", "mse")
model.fit(X, X[:, 0], epochs=3, verbose=0)
model.evaluate(X, X[:, 0], verbose=0)
"""


@pytest.mark.timeout(300)
def test_a_model_is_tracked_kept_and_sent_to_a_clean_worker(new_kernel):
    (first := new_kernel()).run(SETUP)
    first.run(SWEEP)
    assert first.value("[len(each.metrics['loss']) for each in s.trials]") == [3, 3]
    (second := new_kernel()).run(SETUP + "best = lt.load('s').best\nkept = best.load('model')")
    second.run("%%trial\nkept.evaluate(X, X[:, 0], verbose=0)")
    scores = second.value("kept.evaluate(X, X[:, 0], verbose=0), lt.last().best.score")
    assert scores == pytest.approx((second.value("best.score"),) * 2)
