"""Search quality beside Optuna and hyperopt. Drives the real proposer, without processes.

python benchmarks/search_quality.py lcbench FOLDER    # FOLDER has lcbench.py and its model; needs onnxruntime
python benchmarks/search_quality.py problems
python benchmarks/search_quality.py suggested         # lt.suggest against the same space with when=
"""

import argparse
import collections
import math
import os
import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import optuna
import simulated
from problems import CONDITIONAL, PROBLEMS

import labtrials as lt
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Space
from labtrials.core.trials import Run, TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.objectives import judge
from labtrials.search.optuna_search import _distribution
from labtrials.search.proposer import Proposer
from labtrials.search.requests import Request
from labtrials.search.selection import Search
from labtrials.sources.nested import read_arguments

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Ours:
    def __init__(self, space, seed, search="auto"):
        self.state = Snapshot(Revision(None, 1, seed, (Objective("loss"),)), space)
        self.proposer = Proposer(self.state)
        self.proposer.add(Request(10**6, Search(search, space, 50, seed)))

    def ask(self):
        point = self.proposer.propose(self.state).point
        trial = TrialRecord(self.state.next_number, point, (Run(self.state.space.stored(point)[0], 0),))
        self.state = self.state.with_trial(trial)
        self.proposer.began(self.state, trial)
        return trial, trial.params

    def tell(self, trial, loss):
        run = Run(trial.params, 0, status="failed" if loss is None else "ok", logged={"loss": loss})
        self.state = self.state.with_trial(trial := judge(trial.with_run(run), self.state.revision))
        self.proposer.tell(self.state, trial)


class Optuna:
    """With its defaults, used as its manual does."""

    def __init__(self, space, seed, prune=False, gp=False):
        pruner = optuna.pruners.HyperbandPruner(1, 52) if prune else optuna.pruners.NopPruner()
        sampler = (optuna.samplers.GPSampler if gp else optuna.samplers.TPESampler)(seed=seed)
        self.space, self.study = space, optuna.create_study(sampler=sampler, pruner=pruner, study_name=str(seed))
        self.distributions = {name: _distribution(axis.dimension) for name, axis in space.axes.items()}

    def ask(self):
        trial = self.study.ask()
        return trial, self.space.real(self.space.build(lambda name, _: trial._suggest(name, self.distributions[name])))

    def tell(self, trial, loss):
        self.study.tell(trial, math.inf if loss is None else loss)


def make(name, space, seed):
    space = Space(read_arguments(space).parameters)
    if name.startswith("Optuna"):
        return Optuna(space, seed, gp="GP" in name)
    return Ours(space, seed, {"hyperopt TPE": "tpe", "random": "random"}.get(name, "auto"))


def search(searcher, function, count, workers=1):
    """The losses in the order that they were asked for, and the time of the last ask."""
    running, results = collections.deque(), []
    for _ in range(count):
        if len(running) == workers:
            searcher.tell(*running.popleft())
        began = time.perf_counter()
        trial, params = searcher.ask()
        seconds = time.perf_counter() - began
        running.append((trial, function(params)))
        results.append((running[-1][1], params))
    return results, seconds


def lcbench_space():
    import lcbench

    return lcbench, {
        name: lt.integer(low, high, log=log) if whole else (lt.loguniform if log else lt.uniform)(low, high)
        for name, (low, high, log, whole) in lcbench.SPACE.items()
    }


def on_lcbench(name, task, seed):
    lcbench, space = lcbench_space()
    workers = 4 if "4 workers" in name else 1
    results, seconds = search(make(name, space, seed), lambda params: lcbench.error(task, params), 50, workers)
    regrets = {f"{n} trials": lcbench.regret(task, min(loss for loss, _ in results[:n])) for n in (15, 25, 50)}
    return regrets | {"ms an ask": seconds * 1000}


def on_problem(name, problem, seed):
    """The true loss of the trial that looked best."""
    (function, space, noise), rng = PROBLEMS[problem], random.Random(seed)

    def seen(params):
        loss = function(**params)
        return loss and loss + rng.gauss(0, noise)

    results, _ = search(make(name, space, seed), seen, 50)
    best = {n: min((each for each in results[:n] if each[0] is not None), key=lambda each: each[0]) for n in (25, 50)}
    return {f"{n} trials": function(**params) for n, (_, params) in best.items()}


def with_suggest(name, problem, seed):
    """Each parameter is asked for only where its `when=` holds, and the search is not told of that."""
    if name != "lt.suggest":
        return on_problem(name, problem, seed)
    (function, space, noise), rng, results = PROBLEMS[problem], random.Random(seed), []
    conditions = Space(read_arguments(space).parameters)

    def objective():
        params = conditions.real(conditions.build(lambda name, each: lt.suggest(name, each.keys_only())))
        if (loss := function(**params)) is None:
            raise RuntimeError
        results.append((lt.current().number, seen := loss + rng.gauss(0, noise), loss))
        return seen

    simulated.sweep(objective, n=50, seed=seed)
    return {f"{n} trials": min((seen, loss) for at, seen, loss in results if at < n)[1] for n in (25, 50)}


def report(label, rows):
    columns = {column: [row[column] for row in rows] for column in rows[0]}
    cells = (
        f"{column}: {statistics.fmean(values):.3f} ± {statistics.stdev(values) / len(values) ** 0.5:.3f}"
        for column, values in columns.items()
    )
    print(f"{label:36} {len(rows)} runs  " + "  ".join(cells), flush=True)


def main(description, **suites):
    """A suite has a function of a searcher, a task and a seed; its searchers; and a function that groups its tasks."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=list(suites))
    parser.add_argument("folder", nargs="?", default=".")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", help="names of searchers")
    parser.add_argument("--groups", nargs="*", help="names of problems")
    parser.add_argument("--processes", type=int, default=2)
    given = parser.parse_args()
    sys.path.insert(0, given.folder)
    os.environ["OMP_NUM_THREADS"] = "1"  # For the PyTorch of Optuna's GP, since each process has one core.
    seeds, (run, names, groups) = range(given.first_seed, given.first_seed + given.seeds), suites[given.suite]
    with ProcessPoolExecutor(given.processes) as pool:
        for label, tasks in groups().items():
            for name in given.only or names if label in (given.groups or [label]) else ():
                cases = [(name, task, seed * 100 + index) for index, task in enumerate(tasks) for seed in seeds]
                report(f"{label} {name}".strip(), list(pool.map(run, *zip(*cases, strict=True))))


def lcbench_tasks():
    return {"": lcbench_space()[0].TASKS}


if __name__ == "__main__":
    main(
        __doc__,
        lcbench=(
            on_lcbench,
            ["labtrials", "labtrials, 4 workers", "Optuna TPE", "Optuna GP", "hyperopt TPE", "random"],
            lcbench_tasks,
        ),
        problems=(on_problem, ["labtrials", "Optuna TPE"], lambda: {name: [name] for name in PROBLEMS}),
        suggested=(with_suggest, ["lt.suggest", "when=", "Optuna TPE"], lambda: {name: [name] for name in CONDITIONAL}),
    )
