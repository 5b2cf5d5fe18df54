"""Each lever of the search under a budget, with and without, replayed on recorded LightGBM fits. Lower is better.

python benchmarks/recording.py FOLDER fits.jsonl lightgbm && python benchmarks/replay.py fits.jsonl

A table's first trials are learnt from the other tables. Its budget is the time of 16 random fits.
"""

import argparse
import functools
import multiprocessing
import random
from unittest import mock

import numpy as np
import simulated
from first_trials import features_of, first_trials, surrogates

import labtrials as lt
from labtrials.integrations.spaces import learnt_settings
from labtrials.integrations.spaces.families import FAMILIES
from labtrials.search.budget import Budget

LIGHTGBM = FAMILIES[0]
SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
BUDGET, FITS_IN_A_BUDGET, OVERHEAD = 30, 16, 0.05
LEVERS = {  # name: its options, and whether it goes by time
    "none": ({"learn_from": False}, False),
    "time": ({"learn_from": False}, True),
    "first trials": ({}, False),
    "time and first trials": ({}, True),
    "time and prune": ({"learn_from": False, "prune": True}, True),
    "all three": ({"prune": True}, True),
}


@functools.cache
def tables_in(file):
    return surrogates(file, LIGHTGBM)


def one_sweep(file, name, seed, lever):
    """Returns the true loss of the trial that looks best at each share of the budget, over the table's least."""
    tables, (options, goes_by_time) = tables_in(file), LEVERS[lever]
    table, ended = tables[name], []
    learnt_settings.FIRST_TRIALS["lightgbm"] = first_trials_without(file, name)
    anywhere = np.random.default_rng(0).random((1000, table.features.shape[1]))
    clock = BUDGET / FITS_IN_A_BUDGET / np.exp(table.seconds(anywhere)).mean()
    least, typical = np.quantile(table.loss(anywhere), [0, 0.9])
    spread = table.loss(anywhere).std()

    def fit(**params):
        features = features_of(table.encoding, [params])
        true, seconds = table.loss(features)[0], clock * np.exp(table.seconds(features)[0])
        seen = float(np.exp(true + random.gauss(0, 0.1 * spread)))
        simulated.spend(OVERHEAD)
        curve = table.fits[np.abs(table.features - features).dot([4] + [1] * 6).argmin()][
            "curve"
        ]  # The rate counts most.
        curve = np.array(curve) * seen / min(curve) if options.get("prune") else [seen]
        for loss in curve:
            simulated.spend(seconds / len(curve))
            lt.log(val_loss=loss)
        ended.append((simulated.Spent.clock, seen, true))
        return seen

    space = lt.space("lightgbm", n_estimators=None)
    with mock.patch.object(Budget, "allowance", Budget.allowance if goes_by_time else lambda *_: None):
        simulated.sweep(fit, space, budget=BUDGET, seed=seed, **options)
    bests = (min((each[1:] for each in ended if each[0] <= share * BUDGET), default=(0, typical)) for share in SHARES)
    return [*(true - least for _, true in bests), len(ended)]


@functools.cache
def first_trials_without(file, name):
    return first_trials(LIGHTGBM, [table for other, table in tables_in(file).items() if other != name])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("levers", nargs="*", default=list(LEVERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    names = [name for name in tables_in(given.file) if first_trials_without(given.file, name)]
    with multiprocessing.get_context("fork").Pool() as pool:
        for lever in given.levers:
            rows = np.array(
                pool.starmap(one_sweep, [(given.file, name, seed, lever) for name in names for seed in seeds])
            )
            errors = rows.std(0, ddof=1) / len(rows) ** 0.5
            cells = (
                f"{np.exp(mean):.3f} ± {error:.3f}" for mean, error in zip(rows.mean(0)[:-1], errors, strict=False)
            )
            print(lever, *cells, f"{np.median(rows[:, -1]):.0f} whole fits", sep=" | ", flush=True)
