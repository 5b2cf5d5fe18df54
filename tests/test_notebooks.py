import pytest
from support.notebooks import FOLDER, execute

CHECKS = {
    "quickstart": "mlp.best.score < baseline and set(mlp.df.status) == {'ok'} and 'model' not in globals()",
    "best_model": "accuracy > 0.9 and set(cnn.df.status) <= {'ok', 'pruned'}",
    "explore": "svm.best.score > 0.9 and len(svm.trials) == 8",
    "five_ways_to_lose_a_kernel": (
        "(list(leaky.df.status), cache, len(loader.best.leftovers), forest.df.peak_memory.max() < 2e8) == "
        "(['ok', 'ok', 'ok', 'stalled'], [], 2, True) and batches.best.params == {'batch_size': 256} "
        "and 'np.tile' in str(climbing.best.leak)"
    ),
    "from_hyperopt": "after == before and leaked == [] and len(trials) == 25 and sweep.best.score < 0.1",
    "scikit_learn_and_dask": "min(here.best.score, there.best.score) > 0.95 and set(there.df.status) == {'ok'}",
}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))
def test_each_demo_runs_as_on_binder(name):
    _, _, peak = execute(name, CHECKS[name])
    assert peak < 2**31
    saved = (FOLDER / f"{name}.ipynb").read_text()
    assert "labtrials-still" in saved and len(saved) < 200_000
