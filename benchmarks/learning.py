"""Learning from an earlier sweep, and pruning within a budget of epochs. Lower is better.

python benchmarks/learning.py earlier FOLDER    # FOLDER has lcbench.py and its model
python benchmarks/learning.py baseline FOLDER
python benchmarks/learning.py budget FOLDER
python benchmarks/learning.py by_n FOLDER
python benchmarks/learning.py slow_starters
"""

import functools
import math
import random
import time
from unittest import mock

import optuna
import pandas
import problems
import search_quality
import simulated

import labtrials as lt
from labtrials.core.measurements import Measurement
from labtrials.core.space import Space
from labtrials.engine import plan
from labtrials.integrations.fits import Fit
from labtrials.search.history import random_point
from labtrials.sources.nested import read_arguments
from labtrials.worker import reporting

BUDGETS = (260, 520, 780, 1300)
SHORT = 10


def after_an_earlier_sweep(name, task, seed):
    """The earlier one had 30 trials of 10 epochs, and the new ones have 52."""
    lcbench, space = search_quality.lcbench_space()
    other = lcbench.TASKS[(lcbench.TASKS.index(task) + 7) % len(lcbench.TASKS)] if name == "another task" else task
    sign, before = -1 if name == "reversed" else 1, dict(space)
    if name == "a range was widened":
        before |= {"learning_rate": lt.loguniform(1e-4, 3e-3), "max_units": lt.integer(64, 256, log=True)}
    if name == "a parameter was added":
        before["batch_size"] = 128
    short = lambda **params: sign * float(lcbench.curve(other, params)[SHORT - 1])  # noqa: E731
    if name == "5,000 trials":
        whole, rng = Space(read_arguments(space).parameters), random.Random(seed)
        earlier = pandas.DataFrame((p := random_point(whole, rng)) | {"score": short(**p)} for _ in range(5000))
    else:
        earlier = simulated.sweep(short, before, seed=seed + 1, n=1 if name == "cold" else 30)
    options = {} if name == "cold" else {"learn_from": earlier}
    if name == "its best three":
        options = {"start_from": [each.params for each in earlier.top(3)]}
    counts, times = (5, 10, 30) if name in ("cold", "reversed", "another task") else (5, 10), []

    def trial(**params):
        times.append(time.perf_counter())
        return lcbench.error(task, params)

    sweep = simulated.sweep(trial, space, n=counts[-1], seed=seed, **options)
    regrets = {f"{n} trials": lcbench.regret(task, sweep.df.score[:n].min()) for n in counts}
    return regrets | {"ms an ask": 1000 * (times[-1] - times[-4]) / 3}


def from_a_baseline(name, task, seed):
    """A good one is the best of 30 random settings, as after some tuning by hand. A bad one is the worst."""
    lcbench, space = search_quality.lcbench_space()
    whole, rng = Space(read_arguments(space).parameters), random.Random(seed)
    drawn = [random_point(whole, rng) for _ in range(30)]
    by_error = sorted(drawn, key=functools.partial(lcbench.error, task))
    mine = {"good": by_error[0], "bad": by_error[-1]}[name.split()[0]]
    options = {"start_from": [mine]} if "start_from" in name else {"baseline": mine}
    sweep = simulated.sweep(lambda **params: lcbench.error(task, params), space, n=25, seed=seed, **options)
    return {f"{n} trials": lcbench.regret(task, sweep.df.score[:n].min()) for n in (5, 10, 25)}


def pruned(name, curve, space, seed, **options):
    """The least loss of a trial that ran to its end, the epochs spent, and those that were spent twice.

    A tracked fit knows its length. A loop with lt.log does not.
    """

    def trial(**params):
        losses = curve(params)
        fit = Fit(reporting.reporter, "a simulation", "epoch")
        fit.facts = {"loss": Measurement(math.nan, data="validation", maximize=False, tracked=True)}
        with fit.running():
            for epoch, loss in enumerate(losses, 1):
                simulated.spend(seconds=1)
                fit.has_come_to(None if "lt.log" in name else epoch / len(losses))
                fit.log(epoch - 1, {"loss": float(loss)})
                fit.stop_if_pruned()

    with mock.patch.object(
        plan, "screening_for", (lambda *_: (0, [])) if name == "no screening" else plan.screening_for
    ):
        sweep = simulated.sweep(trial, space, seed=seed, prune=name != "no pruning", minimize="loss", **options)
    again = sum(each.duration for trial in sweep.trials for each in trial.attempts[:-1])
    return sweep.best.score, simulated.Spent.clock, again


def by_a_peer(name, curve, space, seed):
    """Each result that ran to its end, with the epochs spent by then."""
    spent, finished = 0, []
    if name == "FLAML":
        return by_flaml(curve, space, seed)
    study = search_quality.Optuna(Space(read_arguments(space).parameters), seed, prune=True)
    while spent < BUDGETS[-1]:
        trial, params = study.ask()
        for epoch, loss in enumerate(losses := curve(params), 1):
            spent += 1
            trial.report(loss, epoch)
            if epoch < len(losses) and trial.should_prune():
                study.study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, loss)
            finished.append((spent, loss))
    return finished


def by_flaml(curve, space, seed):
    """BlendSearch with its own scheduler, which goes from 5 epochs to all by doubling."""
    from flaml import tune

    kinds = {(0, 0): tune.uniform, (0, 1): tune.loguniform, (1, 0): tune.randint, (1, 1): tune.lograndint}
    ranges = {name: kinds[each.integer, each.log](each.low, each.high + each.integer) for name, each in space.items()}
    spent, finished = [0], []

    def trial(config):
        losses, epochs = curve(config), round(config["epochs"])
        spent[0] += epochs
        finished.extend([(spent[0], losses[-1])] * (epochs == len(losses)))
        return {"loss": float(losses[epochs - 1]), "time_total_s": epochs}

    resource = {"resource_attr": "epochs", "min_resource": 5, "max_resource": 52, "reduction_factor": 2}
    searcher = tune.searcher.BlendSearch("loss", "min", ranges, seed=seed, num_samples=-1, **resource)
    for name in map(str, range(10 * BUDGETS[-1])):
        if spent[0] >= BUDGETS[-1]:
            break
        if config := searcher.suggest(name):  # It may skip a turn, and its own loop asks again too.
            flat = {f"config/{key}": value for key, value in config.items()}
            searcher.on_trial_complete(name, trial(config) | {"config": config, **flat})
    return finished


def within_a_budget(name, task, seed):
    """Each budget is a sweep of its own, which is told of it."""
    lcbench, space = search_quality.lcbench_space()
    curve = functools.partial(lcbench.curve, task)
    if name in ("FLAML", "Optuna TPE, Hyperband"):
        finished = by_a_peer(name, curve, space, seed)
        found = {budget: [loss for spent, loss in finished if spent <= budget] for budget in BUDGETS}
        return {f"{b} epochs": lcbench.regret(task, min(each)) if each else 1.0 for b, each in found.items()}
    runs = {budget: pruned(name, curve, space, seed, n=1000, budget=budget) for budget in BUDGETS}
    regrets = {f"{budget} epochs": lcbench.regret(task, loss) for budget, (loss, _, _) in runs.items()}
    return regrets | {f"share run twice at {BUDGETS[0]}": runs[BUDGETS[0]][2] / BUDGETS[0]}


def by_n(name, task, seed):
    lcbench, space = search_quality.lcbench_space()
    runs = {n: pruned(name, functools.partial(lcbench.curve, task), space, seed, n=n) for n in (20, 40)}
    return {
        k: v
        for n, (loss, spent, _) in runs.items()
        for k, v in ((f"n={n}", lcbench.regret(task, loss)), (f"epochs of {n}", spent))
    }


def slow_starters(name, _, seed):
    """The lower the rate, the slower the start. The best end at a tenth of the rate that looks best early."""

    def curve(params):
        rate, rest = params["lr"], problems.branin(params["x"], params["y"])
        end = 0.1 * math.log10(rate / 3e-3) ** 2 + 0.1 * math.log1p(rest)
        return [end + 2 * math.exp(-epoch * rate / 0.03) for epoch in range(1, 53)]

    space = {"lr": lt.loguniform(1e-4, 1)} | problems.PROBLEMS["branin"][1]
    return {f"{b} epochs": pruned(name, curve, space, seed, n=1000, budget=b)[0] for b in BUDGETS}


if __name__ == "__main__":
    histories = ["cold", "its best three", "learn_from", "another task", "reversed"]
    histories += ["a range was widened", "a parameter was added", "5,000 trials"]
    ours = ["a tracked fit", "a loop with lt.log", "no screening", "no pruning"]
    baselines = [f"{kind} {option}" for kind in ("good", "bad") for option in ("baseline", "start_from")]
    search_quality.main(
        __doc__,
        baseline=(from_a_baseline, baselines, search_quality.lcbench_tasks),
        earlier=(after_an_earlier_sweep, histories, search_quality.lcbench_tasks),
        budget=(within_a_budget, [*ours, "Optuna TPE, Hyperband", "FLAML"], search_quality.lcbench_tasks),
        by_n=(by_n, ours, search_quality.lcbench_tasks),
        slow_starters=(slow_starters, ours, lambda: {"": [None]}),
    )
