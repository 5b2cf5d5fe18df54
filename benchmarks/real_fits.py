"""A race on real tables: the test loss of the chosen model against wall time. It needs `pip install flaml`.

python benchmarks/real_fits.py run FILE.jsonl FOLDER [--model keras] [--tuners lt.space,AutoML]
python benchmarks/real_fits.py report FILE.jsonl [--plot real_fits.png]
"""

import argparse
import functools
import importlib
import itertools
import json
import multiprocessing.connection
import os
import random
import tempfile
import time
from pathlib import Path

import harness
import numpy as np
import pandas
from real_models import MODELS
from tables import Table, paths_in

import labtrials as lt

SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
NO_MODEL = 2.0
"""The ratio that stands for no model yet, and the most that a model can count."""
PEERS = ("Optuna", "FLAML", "random")


class Sweep:
    """One tuner's turn on one table. Each whole fit leaves its predictions in `folder`, under the time of its end."""

    def __init__(self, model, table, seconds, seed, folder):
        self.model, self.table, self.seconds, self.seed, self._folder = model, table, seconds, seed, folder
        self.seconds_to_blend = None
        self.valid_loss = functools.partial(table.loss, table.valid)
        self._began = time.time()

    def note(self, valid, test, at=None):
        """The file gets its name once it is whole, since the end of the time can cut its writing short."""
        path = self._folder / f"{at or time.time() - self._began:012.6f}.part"
        with open(path, "wb") as file:
            np.savez(file, valid=valid, test=test)
        path.rename(path.with_suffix(".npz"))

    def trial(self, params):
        valid, test = self.model.fit(self.table, params)
        lt.save("valid", valid)
        self.note(valid, test)
        return self.valid_loss(valid)

    def results(self):
        """Each fit's time and losses, and the test loss of a blend that is ready by each share of the time."""
        from labtrials.analysis.blending import pick_weights, weighted

        fits = [(float(path.stem), dict(np.load(path))) for path in sorted(self._folder.glob("*.npz"))]
        test_loss, blends = functools.partial(self.table.loss, self.table.test), []
        for share in SHARES if self.seconds_to_blend else ():
            ready = [fit for at, fit in fits if at + self.seconds_to_blend <= share * self.seconds]
            ready = sorted(ready, key=lambda fit: self.valid_loss(fit["valid"]))[:50]
            weights = pick_weights([fit["valid"] for fit in ready], self.valid_loss).shares if ready else None
            blends.append(test_loss(weighted([fit["test"] for fit in ready], weights)) if ready else None)
        losses = [(at, self.valid_loss(fit["valid"]), test_loss(fit["test"])) for at, fit in fits if at <= self.seconds]
        return {"fits": losses, "blends": blends, "seconds_to_blend": self.seconds_to_blend}


def by_labtrials(sweep, space=None, share=1, **options):
    def objective(**params):
        return sweep.trial(params)

    done = lt.sweep(objective, space or sweep.model.space, budget=share * sweep.seconds, seed=sweep.seed, **options)
    if done.best:
        began = time.time()
        done.ensemble("valid", sweep.valid_loss)
        sweep.seconds_to_blend = time.time() - began


def by_optuna(sweep):
    import optuna

    def objective(trial):
        suggest = {True: trial.suggest_int, False: trial.suggest_float}
        ranges = sweep.model.space.items()
        return sweep.trial({name: suggest[d.integer](name, d.low, d.high, log=d.log) for name, d in ranges})

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=sweep.seed)).optimize(objective, timeout=sweep.seconds)


def by_flaml(sweep):
    """CFO, which is what its AutoML uses on one worker."""
    from flaml import CFO, tune

    kinds = {(0, 0): tune.uniform, (0, 1): tune.loguniform, (1, 0): tune.randint, (1, 1): tune.lograndint}
    space = {name: kinds[d.integer, d.log](d.low, d.high + d.integer) for name, d in sweep.model.space.items()}
    goal = {"metric": "loss", "mode": "min"}
    search = CFO(space=space, low_cost_partial_config=sweep.model.cheapest, seed=sweep.seed, **goal)
    limits = {"num_samples": -1, "time_budget_s": sweep.seconds, "verbose": 0}
    tune.run(lambda params: {"loss": sweep.trial(params)}, search_alg=search, **limits, **goal)


def by_automl(sweep):
    """With its own space. Only its last model can be had, which counts as ready at the end."""
    from flaml import AutoML

    table, automl = sweep.table, AutoML()
    task, metric = ("classification", "log_loss") if table.classes else ("regression", "mse")
    settings = {"estimator_list": ["lgbm"], "n_jobs": 1, "seed": sweep.seed, "verbose": 0, "auto_augment": False}
    held_out = {"X_val": table.valid.X, "y_val": table.valid.y}
    automl.fit(*table.train, task=task, metric=metric, time_budget=sweep.seconds, **held_out, **settings)
    predict = automl.predict_proba if table.classes else automl.predict
    sweep.note(predict(table.valid.X), predict(table.test.X), at=sweep.seconds)


def at_random(sweep):
    rng, deadline = random.Random(sweep.seed), time.time() + sweep.seconds
    while time.time() < deadline:
        sweep.trial({name: dimension.from_unit(rng.random()) for name, dimension in sweep.model.space.items()})


TUNERS = {
    "labtrials": by_labtrials,
    "with prune": functools.partial(by_labtrials, prune=True),
    "Optuna": by_optuna,
    "FLAML": by_flaml,
    "random": at_random,
    "lt.space": lambda sweep: by_labtrials(sweep, lt.space("lightgbm"), share=1 / 2),
    "AutoML": by_automl,
    "untuned": lambda sweep: sweep.note(*sweep.model.fit(sweep.table, sweep.model.untuned), at=1e-6),
}


def one_turn(given, core, seed, path, tuner):
    """In a process of its own, with one core. A fit that outlasts the time is of no use, and is cut short."""
    os.sched_setaffinity(0, {core})
    model = MODELS[given.model]
    table = Table(path, seed, scaled=bool(model.tables))
    with tempfile.TemporaryDirectory() as folder, harness.quietly():
        sweep = Sweep(model, table, given.seconds, seed, Path(folder))
        with harness.cut_short(given.seconds if tuner in PEERS else None):
            TUNERS[tuner](sweep)
        turn = {"model": given.model, "table": table.name, "seed": seed, "tuner": tuner, "seconds": given.seconds}
        with open(given.file, "a") as out:
            out.write(json.dumps(turn | sweep.results()) + "\n")


def run(given):
    """Turns that the file has already are not run again."""
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1")
    for library in (given.model, "optuna", "flaml", "labtrials.api.functions"):  # Imports are not timed.
        importlib.import_module(library)
    done = {(turn["model"], turn["seed"], turn["table"], turn["tuner"]) for turn in turns_in(given.file)}
    wanted = MODELS[given.model].tables
    paths = [path for path in paths_in(given.folder) if not wanted or path.name.partition(".")[0] in wanted]
    free, busy = list(os.sched_getaffinity(0)), {}
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    for seed, path, tuner in itertools.product(seeds, paths, ["untuned", *given.tuners.split(",")]):
        if (given.model, seed, path.name.partition(".")[0], tuner) in done:
            continue
        if not free:
            free = [busy.pop(ended)[1] for ended in multiprocessing.connection.wait(busy)]
        core = free.pop()
        process = multiprocessing.get_context("fork").Process(target=one_turn, args=(given, core, seed, path, tuner))
        process.start()
        busy[process.sentinel] = (process, core)
    for process, _ in busy.values():
        process.join()


def turns_in(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def log_ratios(turns, shares):
    """A row for each turn, with the log of its test loss over the untuned model's. Blends have rows of their own."""
    untuned = {(turn["table"], turn["seed"]): turn["fits"][0][2] for turn in turns if turn["tuner"] == "untuned"}
    rows = {}
    for turn in (turn for turn in turns if turn["tuner"] != "untuned"):
        case = (turn["table"], turn["seed"])
        ended = ([fit[1:] for fit in turn["fits"] if fit[0] <= share * turn["seconds"]] for share in shares)
        losses = {turn["tuner"]: [min(fits)[1] if fits else None for fits in ended]}
        if turn["blends"] and shares == SHARES:
            losses[f"{turn['tuner']}, blended"] = turn["blends"]
        for name, values in losses.items():
            rows[name, *case] = [np.log(min(loss / untuned[case], NO_MODEL) if loss else NO_MODEL) for loss in values]
    return pandas.DataFrame(rows.values(), pandas.MultiIndex.from_tuples(rows))


def report(turns):
    ratios = log_ratios(turns, SHARES)
    ends = ratios[len(SHARES) - 1].groupby(level=0).mean()
    print("| | Sweeps | Whole fits | " + " | ".join(f"At {share:g}" for share in SHARES) + " |")
    for name in ratios.index.unique(0):
        fits = [len(turn["fits"]) for turn in turns if turn["tuner"] == name.removesuffix(", blended")]
        cells = " | ".join(f"{mean:.3f}" for mean in np.exp(ratios.loc[name].mean()))
        print(f"| {name} | {len(fits)} | {np.median(fits):.0f} | {cells} |")
    best_peer = min((peer for peer in PEERS if peer in ends), key=ends.get, default=None)
    pairs = [(name, best_peer, True) for name in ends.index if name.startswith(("labtrials", "with prune"))]
    for name, rival, at_its_end in [*pairs, ("with prune", "labtrials", False), ("lt.space", "AutoML", True)]:
        if name in ends and rival in ends:
            theirs = ratios.loc[rival]
            gaps = ratios.loc[name].sub(theirs[len(SHARES) - 1], axis=0) if at_its_end else ratios.loc[name] - theirs
            cells = " | ".join(f"{np.exp(gap.mean()):.3f} ± {gap.sem():.3f}" for _, gap in gaps.items())
            print(f"{name}, against {rival}{' at its end' * at_its_end}: {cells}")


def plot(turns, path):
    import matplotlib.pyplot as plt

    models = list(dict.fromkeys(turn["model"] for turn in turns))
    figure, grid = plt.subplots(1, len(models), figsize=(6.5 * len(models), 3.8), layout="constrained", squeeze=False)
    for model, axes in zip(models, grid[0], strict=True):
        own = [turn for turn in turns if turn["model"] == model and turn["tuner"] not in ("lt.space", "AutoML")]
        shares = tuple(np.linspace(0.02, 1, 99))
        curves = np.exp(log_ratios(own, shares).groupby(level=0, sort=False).mean())
        for tuner, curve in curves.iterrows():
            axes.plot(np.array(shares) * own[0]["seconds"], curve, "--" if tuner in PEERS else "-", label=tuner)
        axes.axhline(1, color="grey", linewidth=0.5)
        axes.set(title=model, xlabel="seconds", ylabel="test loss, against the untuned model's")
        axes.set(xlim=(0, own[0]["seconds"]), ylim=(curves.min(axis=None) - 0.01, 1.08))
    grid[0, 0].legend(frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("verb", choices=["run", "report"])
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--model", choices=MODELS, default="lightgbm")
    parser.add_argument("--tuners", default=",".join(["labtrials", "with prune", *PEERS]))
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    if given.verb == "run":
        run(given)
    all_turns = turns_in(given.file)
    for model in dict.fromkeys(turn["model"] for turn in all_turns):
        print(model)
        report([turn for turn in all_turns if turn["model"] == model])
    if given.plot:
        plot(all_turns, given.plot)
