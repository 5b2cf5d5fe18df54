"""Every tracked library, in every way to validate, stop, restore, refit and weight: the score is the model's loss."""

import importlib.util
from pathlib import Path

import pytest

SLOW = pytest.mark.slow
WITH_KERAS_2 = pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="needs tf-keras")
# A fit on TensorFlow or JAX spends a second on tracing, so those take every nth cell. Each n is odd and no multiple of
# the table's sides, which mixes all the ways.
TABLES = [
    pytest.param("xgboost", "", 1, 120, marks=SLOW),
    pytest.param("lightgbm", "", 1, 96),
    pytest.param("catboost", "", 1, 128, marks=SLOW),
    pytest.param("own loop", "", 1, 54),
    pytest.param("keras", "torch", 1, 88, marks=SLOW),
    pytest.param("keras", "tensorflow", 7, 13, marks=SLOW),
    pytest.param("keras", "jax", 11, 8, marks=SLOW),
    pytest.param("tf_keras", "", 11, 8, marks=[SLOW, WITH_KERAS_2]),
    pytest.param("lightning", "", 1, 152, marks=SLOW),
    pytest.param("transformers", "", 1, 112, marks=SLOW),
]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("library", "backend", "every", "count"), TABLES)
def test_each_cell_is_scored_as_its_kept_model(new_kernel, library, backend, every, count):
    kernel = new_kernel(PYTHONPATH=str(Path(__file__).parents[1]), KERAS_BACKEND=backend or "tensorflow")
    kernel.run("from support import contract\nfrom IPython.utils.capture import capture_output")
    request = kernel.send(f"with capture_output():\n    outcome = contract.check({library!r}, {every})")
    assert kernel.collect(request, timeout=550).error is None
    assert kernel.value("outcome") == ({}, count)
