"""Real fits on data that comes in packages: the test loss of the chosen model against wall time, on the same cores.

python benchmarks/real_fits.py trees keras    # writes real_fits.json here
python benchmarks/real_fits.py plot           # and from that, real_fits.png
"""

import concurrent.futures
import json
import multiprocessing
import os
import random
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import optuna
import plotly.data
from harness import in_a_fork
from sklearn import datasets, metrics, preprocessing
from sklearn.model_selection import train_test_split

import labtrials as lt
from labtrials.core.space import Space
from labtrials.search.history import random_point
from labtrials.search.optuna_search import _distribution
from labtrials.sources.nested import read_arguments

RESULTS, LOG = Path("real_fits.json"), Path("real_fits.log").absolute()
CORES = len(os.sched_getaffinity(0))


def gapminder():
    table = plotly.data.gapminder()
    columns = [table.year, np.log(table["pop"]), np.log(table.gdpPercap), table.continent.factorize()[0]]
    return np.column_stack(columns), table.lifeExp.to_numpy()


DATA = {
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "gapminder": gapminder,
}


def split(name, seed):
    """Half to train on, a quarter to choose by and a quarter to test on. With no classes, it is a regression."""
    X, y = DATA[name]()
    classes = len(set(y)) if y.dtype.kind == "i" else 0
    X, y = preprocessing.scale(X).astype("float32"), y if classes else preprocessing.scale(y)
    train, rest = train_test_split(np.arange(len(y)), test_size=0.5, random_state=seed)
    return classes, *((X[rows], y[rows]) for rows in (train, rest[::2], rest[1::2]))


def trees(params, classes, train, valid, report):
    import xgboost

    class Report(xgboost.callback.TrainingCallback):
        def after_iteration(self, _, step, log):
            report(step, next(iter(log["valid"].values()))[-1])

    goal = {"objective": "multi:softprob", "num_class": classes} if classes else {}
    watched = {"evals": [(xgboost.DMatrix(*valid), "valid")], "callbacks": [Report()] if report else None}
    model = xgboost.train(params | goal | {"nthread": 1}, xgboost.DMatrix(*train), 200, verbose_eval=False, **watched)
    return lambda X: model.predict(xgboost.DMatrix(X))


def network(params, classes, train, valid, report):
    import keras

    layers = keras.layers
    hidden = [
        each
        for _ in range(params["layers"])
        for each in (layers.Dense(params["units"], "relu"), layers.Dropout(params["dropout"]))
    ]
    model = keras.Sequential([*hidden, layers.Dense(classes or 1, "softmax" if classes else None)])
    model.compile(keras.optimizers.Adam(params["lr"]), "sparse_categorical_crossentropy" if classes else "mse")
    reports = (
        [keras.callbacks.LambdaCallback(on_epoch_end=lambda at, logs: report(at, logs["val_loss"]))] if report else []
    )
    model.fit(*train, batch_size=params["batch"], epochs=20, validation_data=valid, callbacks=reports, verbose=0)
    return lambda X: np.asarray(model(X))


TREES = {
    "eta": lt.loguniform(0.003, 1),
    "max_depth": lt.integer(1, 10),
    "min_child_weight": lt.loguniform(0.1, 30),
    "subsample": lt.uniform(0.3, 1),
    "colsample_bytree": lt.uniform(0.3, 1),
    "lambda": lt.loguniform(0.01, 100),
}
NETWORK = {
    "layers": lt.integer(1, 3),
    "units": lt.integer(8, 256, log=True),
    "dropout": lt.uniform(0, 0.6),
    "lr": lt.loguniform(1e-5, 1e-1),
    "batch": lt.integer(16, 256, log=True),
}
# name: (its fit, its space, seconds for a sweep, seeds)
MODELS = {"trees": (trees, TREES, 8, 3), "keras": (network, NETWORK, 30, 2)}


def trial(fit, data, params, report=None):
    classes, train, *held_out = data
    predict = fit(params, classes, train, held_out[0], report)
    valid, test = (
        metrics.log_loss(y, predict(X), labels=range(classes)) if classes else metrics.mean_squared_error(y, predict(X))
        for X, y in held_out
    )
    with LOG.open("a") as log:
        print(time.time(), valid, test, file=log)
    return valid


def by_labtrials(fit, data, space, seconds, seed):
    """Returns the share of the cores' time that was spent in trials, and of that on steps which were run again."""
    sweep = lt.sweep(lambda **p: trial(fit, data, p), space, n=10_000, budget=seconds, prune=True, seed=seed)
    attempts = [each.attempts for each in sweep.trials]
    busy = sum(e.duration for each in attempts for e in each)
    return {"busy": busy / CORES / seconds, "again": sum(e.duration for each in attempts for e in each[:-1]) / busy}


def by_optuna(fit, data, space, seconds, seed):
    """Its default sampler and pruner, with a thread for each core."""

    def objective(asked):
        def report(step, loss):
            asked.report(loss, step)
            if asked.should_prune():
                raise optuna.TrialPruned

        return trial(
            fit, data, {name: asked._suggest(name, _distribution(each)) for name, each in space.items()}, report
        )

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, timeout=seconds, n_jobs=CORES)


def _randomly(fit, data, space, deadline, seed):
    space, rng = Space(read_arguments(space).parameters), random.Random(seed)
    while time.time() < deadline:
        trial(fit, data, random_point(space, rng))


def at_random(fit, data, space, seconds, seed):
    """A plain loop in a process for each core."""
    with concurrent.futures.ProcessPoolExecutor(CORES, multiprocessing.get_context("fork")) as pool:
        loops = [pool.submit(_randomly, fit, data, space, time.time() + seconds, f"{seed}/{at}") for at in range(CORES)]
        for loop in loops:
            loop.result()


TUNERS = {"labtrials": by_labtrials, "Optuna": by_optuna, "random": at_random}


def measure(model):
    """Each sweep gives (seconds, test loss) whenever the validation loss has improved."""
    __import__("xgboost" if model == "trees" else "keras")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    fit, space, seconds, seeds = MODELS[model]
    for name, seed, tuner in ((name, seed, tuner) for name in DATA for seed in range(seeds) for tuner in TUNERS):
        data, began = split(name, seed), time.time()
        LOG.write_text("")
        shares = in_a_fork(lambda: TUNERS[tuner](fit, data, space, seconds, seed))  # noqa: B023
        ended = [each for each in np.loadtxt(LOG, ndmin=2).tolist() if each[0] - began <= seconds]
        gains = [
            (at - began, test)
            for index, (at, valid, test) in enumerate(ended)
            if valid <= min(e[1] for e in ended[: index + 1])
        ]
        yield {"model": model, "data": name, "seed": seed, "tuner": tuner, "gains": gains, "whole": len(ended)} | (
            shares or {}
        )
    LOG.unlink()


def loss_at(run, seconds):
    return next((loss for at, loss in reversed(run["gains"]) if at <= seconds), np.nan)


def plot(runs):
    import matplotlib.pyplot as plt

    models = [model for model in MODELS if any(run["model"] == model for run in runs)]
    figure, grid = plt.subplots(len(models), len(DATA), figsize=(11, 5), layout="constrained", squeeze=False)
    for model, row in zip(models, grid, strict=True):
        seconds = MODELS[model][2]
        own, times = [run for run in runs if run["model"] == model], np.linspace(0, seconds, 200)
        for name, axes in zip(DATA, row, strict=True):
            for tuner, style in zip(TUNERS, ("-", "--", ":"), strict=True):
                losses = [
                    [loss_at(run, at) for at in times] for run in own if (run["data"], run["tuner"]) == (name, tuner)
                ]
                axes.plot(times, np.mean(losses, 0), style, label=tuner)
            axes.set(title=f"{model}, {name}", xlabel="seconds", xlim=(0, seconds))
        row[0].set_ylabel("test loss")
        ends = {tuner: [loss_at(run, seconds) for run in own if run["tuner"] == tuner] for tuner in TUNERS}
        for tuner, losses in ends.items():
            ratios = np.log(losses) - np.log(ends["random"])
            whole = statistics.fmean(run["whole"] for run in own if run["tuner"] == tuner)
            first = statistics.median(run["gains"][0][0] for run in own if run["tuner"] == tuner and run["gains"])
            error = ratios.std(ddof=1) / len(ratios) ** 0.5
            print(f"{model}, {tuner}: {np.exp(ratios.mean()):.2f} ± {error:.2f} of random's, {whole:.0f} whole trials")
            print(f"  the first after {first:.1f} s")
        for share in ("busy", "again"):
            print(f"labtrials, {share}: {statistics.fmean(run[share] for run in own if share in run):.1%}")
    grid[0, 0].legend(frameon=False)
    figure.savefig("real_fits.png", dpi=90)


if __name__ == "__main__":
    for word in sys.argv[1:] or sys.exit(__doc__):
        known = json.loads(RESULTS.read_text()) if RESULTS.exists() else []
        if word == "plot":
            plot(known)
        else:
            RESULTS.write_text(json.dumps([*(run for run in known if run["model"] != word), *measure(word)]))
