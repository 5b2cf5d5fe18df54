"""What is exported loads in a Python that has neither labtrials nor the notebook's modules."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import labtrials as lt
from labtrials.api.cli import main

LOADING = """
import json, pickle, sys
sys.modules["labtrials"] = None
import numpy, {}
loaded = {{name: eval(line) for name, line in json.load(open("trial.json"))["load"].items()}}
for name in loaded.keys() - {{"X", "expected"}}:
    X = loaded["X"]
    X = xgboost.DMatrix(X) if type(loaded[name]).__module__ == "xgboost.core" else X
    numpy.testing.assert_allclose(loaded[name].predict(X), loaded["expected"][name], rtol=1e-5)
"""
DATA = "import numpy as np\nX = np.random.default_rng(0).normal(size=(60, 3)); y = X[:, 0]"


def exported(kernel, models, imports):
    lines = [f"{name} = {code}" for name, code in models.items()]
    inputs = {name: "xgboost.DMatrix(X)" if name == "xgb" else "X" for name in models}
    lines.append("expected = {" + ", ".join(f"{name!r}: {name}.predict({inputs[name]})" for name in models) + "}")
    kernel.run(f"%%trial s --keep X,expected,{','.join(models)}\nk = lt.choice([2])\n" + "\n".join(lines) + "\nk")
    folder = Path(kernel.value("str(s.best.export('out').absolute())"))
    ran = subprocess.run([sys.executable, "-I", "-c", LOADING.format(imports)], cwd=folder, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    assert json.loads((folder / "params.json").read_text()) == {"k": 2}
    return {path.name for path in folder.iterdir()}, (folder / "requirements.txt").read_text()


def test_a_pipeline_with_the_notebooks_transformer_and_the_boosters(kernel):
    kernel.run("open('helpers.py', 'w').write('def twice(X): return 2 * X')")
    kernel.run(f"""{DATA}
import helpers, lightgbm, xgboost
from labtrials import log
from sklearn import base, linear_model, pipeline
class Powers(base.TransformerMixin, base.BaseEstimator):
    def __init__(self, k): self.k = k
    def fit(self, X, y): return self
    def transform(self, X):
        lt.log(rows=len(X)), log(columns=3)
        return helpers.twice(np.hstack([X, X ** self.k]))
""")
    models = {
        "model": "pipeline.make_pipeline(Powers(k), linear_model.Ridge()).fit(X, y)",
        "lgb": "lightgbm.train({'verbose': -1}, lightgbm.Dataset(X, y), 3)",
        "xgb": "xgboost.train({}, xgboost.DMatrix(X, y), 3)",
    }
    files, requirements = exported(kernel, models, "lightgbm, xgboost")
    assert {"model.pkl", "lgb.txt", "xgb.ubj", "X.npy"} < files
    assert "scikit-learn==" in requirements and "labtrials" not in requirements


@pytest.mark.slow
def test_keras_with_and_without_the_notebooks_layers(kernel):
    kernel.run(f"""{DATA}
import keras
class Scale(keras.layers.Layer):
    def __init__(self, by): super().__init__(); self.by = by
    def call(self, x): return self.by * x
""")
    layers = "keras.Sequential([keras.Input([3]), keras.layers.Dense(1), {}])"
    files, _ = exported(kernel, {"plain": layers.format(""), "own": layers.format("Scale(k)")}, "keras")
    assert {"plain.keras", "own.pkl"} < files


def test_an_export_replaces_an_earlier_one_and_nothing_else():
    def train(name):
        lt.save(name, [name])
        (lt.current().dir / "weights").write_text(name)

    Path("out").mkdir()
    Path("out/b.pkl").write_text("mine")
    lt.run(train, {"name": "a"}).export("out")
    with pytest.raises(lt.SetupError, match=r"b\.pkl is there already"):
        lt.run(train, {"name": "b"}).export("out")
    assert Path("out/a.pkl").exists() and Path("out/b.pkl").read_text() == "mine"
    lt.run(train, {"name": "c"}).export("out")
    assert {path.name for path in Path("out").glob("*.pkl")} == {"b.pkl", "c.pkl"}
    assert Path("out/files/weights").read_text() == "c"


def test_the_command_writes_the_best_parameters():
    lt.sweep(lambda x, f: f(x), {"x": lt.choice([2, -1]), "f": lt.choice({"größe": abs})}, name="s")
    assert main(["export", "s", "best.json"]) == 0
    assert json.loads(Path("best.json").read_bytes()) == {"x": -1, "f": "größe"}
