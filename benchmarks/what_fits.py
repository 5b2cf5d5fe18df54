"""Keeping under a cap, and out of a region of NaN, when the best lies beside it. 50 simulated trials each.

python benchmarks/what_fits.py caps
python benchmarks/what_fits.py real    # the same with real processes
python benchmarks/what_fits.py nan
"""

import math
import time

import harness
import search_quality
import simulated
from simulated import Spent

import labtrials as lt

LOG = {"batch": lt.integer(8, 1024, log=True), "width": lt.integer(32, 4096, log=True), "lr": lt.loguniform(1e-5, 1e-1)}
LINEAR = {"width": lt.integer(16, 2000), "depth": lt.integer(1, 8), "dropout": lt.uniform(0, 0.7)}
KINDS = LINEAR | {"block": lt.choice(["plain", "residual", "attention"])}


def wide(batch, width, lr):
    """The loss, and the share of the cap that it needs."""
    return 1 / width**0.2 + 0.3 / batch**0.3 + 0.02 * (math.log10(lr) + 2.7) ** 2, 0.03 + batch * width / 60_000


def deep(width, depth, dropout, block="plain"):
    gain, cost = {"plain": (0, 1), "residual": (0.02, 1.3), "attention": (0.05, 2.5)}[block]
    return (width * depth**0.7) ** -0.15 - gain + 0.1 * (dropout - 0.2) ** 2, 0.05 + cost * width**2 * depth / 3e6


SIZES = {"log ranges": (wide, LOG), "linear ranges": (deep, LINEAR), "with a category": (deep, KINDS)}
RESOURCES = {"memory": Spent.CAP, "gpu_memory": Spent.CAP, "seconds": 100}


def under_a_cap(name, case, seed):
    resource, (function, space) = case[0], SIZES[case[1]]

    def trial(**params):
        loss, share = function(**params)
        simulated.spend(**{resource: share * RESOURCES[resource]})
        return loss

    Spent.measures = name == "labtrials"
    sweep = simulated.sweep(trial, space, n=50, seed=seed, trial_timeout=100)
    return {
        "ended, of the last 25": sum(each.status != "ok" for each in sweep.trials[25:]),
        "the best's share of the cap": function(**sweep.best.params)[1],
        "loss": sweep.best.score,
    }


def in_real_processes(name, is_log, seed):
    """Each unit of width times depth takes 1 MB, and the cap is 250 MB."""

    def trial(width, depth):
        held = b"\1" * (width * depth * 10**6)
        time.sleep(0.05)
        return width**-0.3 + depth**-0.5 + 0 * len(held)

    space = {"width": lt.integer(4, 256, log=is_log), "depth": lt.integer(1, 12)}
    with harness.quietly():
        sweep = lt.sweep(trial, space, n=50, seed=seed, memory="250MB", workers=2)
    return {
        "ended, of the last 25": sum(trial.status != "ok" for trial in sweep.trials[25:]),
        "the best's share of the cap": math.prod(sweep.best.params.values()) / 250,
        "loss": sweep.best.score,
    }


def steep(lr, decay, dropout):
    """A higher rate is better, until it diverges."""
    edge = -2.95 + 0.3 * decay - 0.15
    return (
        math.nan if math.log10(lr) > edge else 0.3 * (edge - math.log10(lr)) + (decay - 0.4) ** 2 + (dropout - 0.2) ** 2
    )


def slanted(lr, decay, dropout):
    x = (math.log10(lr) + 5) / 4
    return math.nan if x + decay > 1.02 else (x - 0.6) ** 2 + (decay - 0.4) ** 2 + (dropout - 0.2) ** 2


def beside_nan(name, function, seed):
    space, results = {"lr": lt.loguniform(1e-5, 1e-1), "decay": lt.uniform(0, 1), "dropout": lt.uniform(0, 0.7)}, []
    trial = lambda **params: results.append(function(**params)) or results[-1]  # noqa: E731
    simulated.sweep(trial, space, n=50, seed=seed, search="random" if name == "random" else "auto")
    return {
        "NaN of the first 25": sum(map(math.isnan, results[:25])),
        "of the last 25": sum(map(math.isnan, results[25:])),
        **{f"best of {n}": min(each for each in results[:n] if not math.isnan(each)) for n in (25, 50)},
    }


if __name__ == "__main__":
    search_quality.main(
        __doc__,
        caps=(
            under_a_cap,
            ["labtrials", "told only of failures"],
            lambda: {resource: [(resource, size) for size in SIZES] for resource in RESOURCES},
        ),
        real=(in_real_processes, ["labtrials"], lambda: {"": [False, True]}),
        nan=(beside_nan, ["labtrials", "random"], lambda: {each.__name__: [each] for each in (steep, slanted)}),
    )
