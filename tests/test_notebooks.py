import os
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pytest
from support.notebooks import FOLDER, execute

IN_A_NEW_PYTHON = "import labtrials as lt; print(len(lt.load('forest').trials[-1].load('model')))"
CHECKS = {
    "quickstart": "mlp.best.score < baseline and set(mlp.df.status) == {'ok'} and 'model' not in globals()",
    "best_model": "accuracy > 0.9 and set(cnn.df.status) <= {'ok', 'pruned'}",
    "best_that_fits": "accuracy > 0.7 and picked.results['latency'] < 0.01 and picked.peak_memory < 250e6",
    "few_epochs_first": "accuracy > 0.93 and 'learnt from revision 1 (10 trials)' in repr(net)",
    "lightning_layers": (
        "accuracy > 0.85 and all(len(each.params) == 2 + each.params['layers'] for each in net.trials) "
        "and abs(net.best.score / loss - 1) < 1e-4"
    ),
    "final_model": (
        "accuracy > 0.95 and lt.load('forest').best.params['max_depth'] > 5 and b'300' in __import__('subprocess')"
        f".check_output([{sys.executable!r}, '-c', {IN_A_NEW_PYTHON!r}])"
    ),
    "boosted_trees": (
        "accuracy > 0.9 and list(trees.df.max_leaves.notna()) == list(trees.df.growth == 'by loss') and all("
        "abs(each.score / log_loss(y_valid, each.load('booster').predict(valid)) - 1) < 1e-4 for each in trees.top(3))"
    ),
    "no_ranges": (
        "errors['the blend'] < errors['mine'] and trees.best.score <= trees.baseline.score "
        "and trees.baseline.params['num_leaves'] == 31 and 'baseline (trial 0)' in repr(trees)"
    ),
    "overnight": (
        "was_running and further[0].score < night.best.score and len(further) == 3 "
        "and further[0].metrics['val_loss'][:4] in [each.metrics['val_loss'] for each in night.top(3)]"
    ),
    "recipe_competition": "len(submission) == len(test) and rmse(test.lifeExp, submission.lifeExp) < 0.5 * y.std()",
    "recipe_pytorch": "accuracy > 0.85 and net.best.score == net.best.metrics['Loss/val'][-1][1] and net.best.displays",
    "recipe_script": "script.best.score >= script.baseline.score > 0.8 and (folder / 'files/model.pkl').exists()",
    "recipe_ablation": "len(rows) == 5 and rows.set_index('change').difference['scale=False'] > 0",
    "from_optuna": "same and set(sweep.df.status) == {'ok', 'pruned'} and sweep.best.score == before.best_value",
    "explore": "svm.best.score > 0.9 and len(svm.trials) == 8",
    "five_ways_to_lose_a_kernel": (
        "(list(leaky.df.status), cache, len(loader.best.leftovers), forest.df.peak_memory.max() < 2e8) == "
        "(['ok', 'ok', 'ok', 'stalled'], [], 2, True) and batches.best.params == {'batch_size': 256} "
        "and 'np.tile' in str(climbing.best.leak)"
    ),
    "from_hyperopt": "after == before and leaked == [] and len(trials) == 25 and sweep.best.score < 0.1",
    "scikit_learn_and_dask": "min(here.best.score, there.best.score) > 0.95 and set(there.df.status) == {'ok'}",
}


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_each_demo_runs_as_on_binder():
    """Two at a time, each on a CPU of its own."""
    cpus = queue.SimpleQueue()
    for cpu in sorted(os.sched_getaffinity(0))[:2]:
        cpus.put(cpu)

    def peak_of(name):
        cpu = cpus.get()
        try:
            return execute(name, CHECKS[name], cpu)[2]
        finally:
            cpus.put(cpu)

    with ThreadPoolExecutor(cpus.qsize()) as pool:
        peaks = dict(zip(CHECKS, pool.map(peak_of, CHECKS), strict=True))
    assert [name for name, peak in peaks.items() if not 0 < peak < 2**31] == []


def test_each_demo_is_checked_and_has_small_saved_outputs():
    saved = {path.stem: path.read_text() for path in FOLDER.glob("*.ipynb")}
    assert saved.keys() == CHECKS.keys()
    assert all("labtrials-still" in text and len(text) < 200_000 for text in saved.values())


@pytest.mark.slow
def test_the_views_of_the_final_model_demo_agree_at_every_step(new_kernel):
    cells = nbformat.read(FOLDER / "final_model.ipynb", 4).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    restart = next(position for position, cell in enumerate(code) if cell.startswith("%reset"))
    checker = f"import sys\nsys.path.append({str(Path(__file__).parent)!r})\nfrom support import agreement"
    kernel = new_kernel()
    kernel.run(code[0])
    kernel.run(checker)
    for cell in code[1:restart]:
        kernel.run(cell)
        winner = kernel.value("agreement.check(forest)")
    assert kernel.value("int(forest.df.number[forest.df.confirmed.idxmax()])") == winner
    restarted = new_kernel()
    last = [restarted.run(cell) for cell in code[restart:]][-1]
    restarted.run(checker)
    assert restarted.value("agreement.check(lt.load('forest'))") == winner
    assert f"<Trial {winner}:" in last.stdout and f"(trial {winner}" in last.stdout
