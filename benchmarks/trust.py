"""Noisy problems whose truth is known: how far a reported score can be trusted, what repeats cost, and the advice."""

import collections
import math
import os
import random
import statistics
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor

import optuna
import simulated
from harness import main, quietly
from problems import PROBLEMS
from search_quality import Optuna, report

import labtrials as lt
from labtrials.core.space import Space
from labtrials.search.gp import evidence
from labtrials.sources.nested import read_arguments

FIRST_SEED, SEEDS = int(os.environ.get("FIRST_SEED", 1000)), int(os.environ.get("SEEDS", 30))
NOISY = {"network": 0.1, "model family": 0.1, "hartmann6": 0.2}
optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.simplefilter("ignore")


def noisy(problem, runs=None, fold_effect=0.0):
    """Its noise is drawn anew for each setting and seed. All settings share an effect of the seed, as of a fold."""
    function, space, _ = PROBLEMS[problem]

    def seen(**params):
        seed = random.getrandbits(32)
        runs is None or runs.append(seed)
        shared = random.Random(seed).gauss(0, fold_effect)
        return (
            function(**params)
            + shared
            + random.Random(zlib.crc32(repr((params, seed)).encode())).gauss(0, NOISY[problem])
        )

    return seen, space, function


def each_seed(case, *arguments):
    seeds = range(FIRST_SEED, FIRST_SEED + SEEDS)
    with ProcessPoolExecutor(2) as pool:
        return [future.result() for future in [pool.submit(case, *arguments, seed) for seed in seeds]]


def _honesty(problem, seed):
    seen, space, truth = noisy(problem)
    sweep = simulated.sweep(seen, space, n=45, seed=seed)
    lucky = sweep.best.score - truth(**sweep.best.params)
    with quietly():
        table = sweep.confirm()
    errors = [row.confirmed - truth(**sweep.trials[row.number].params) for row in table.itertuples()]
    peer, results = Optuna(Space(read_arguments(space).parameters), seed), []
    for _ in range(60):
        trial, params = peer.ask()
        results.append((seen(**params), truth(**params)))
        peer.tell(trial, results[-1][0])
    return {
        "bias of the search's best": lucky,
        "of any confirmed": statistics.fmean(errors),
        "of the winner": errors[0],
        "its stated error": table.error[0],
        "of Optuna's": min(results)[0] - min(results)[1],
        "regret": truth(**sweep.best.params),
        "Optuna's": min(results)[1],
    }


def honesty():
    """60 runs each: 45 trials and `confirm()`, against 60 of Optuna's default. A bias is the reported less the true."""
    for problem in NOISY:
        report(problem, each_seed(_honesty, problem))


def _repeats(problem, how, seed):
    seen, space, truth = noisy(problem, runs := [], fold_effect=0.2)
    measured = evidence.standard_errors
    if how == "noise unused":
        evidence.standard_errors = lambda observations: 0 * measured(observations)
    sweep = simulated.sweep(seen, space, n=30, repeats=5, prune=how == "prune", seed=seed)
    evidence.standard_errors = measured
    return {"runs": len(runs), "regret": truth(**sweep.best.params)}


def repeats():
    """30 settings of five folds."""
    for problem in NOISY:
        for how in ("noise unused", "all folds", "prune"):
            report(f"{problem}, {how}", each_seed(_repeats, problem, how))


def _built(kind, has_it, seed):
    """A sweep with one finding, or one as like it as can be without. Returns its function, space and options."""
    rng = random.Random(seed)
    rate, width, drop, noise = (
        rng.uniform(-3.5, -2.5),
        rng.uniform(5.5, 7.5),
        rng.uniform(0.25, 0.45),
        rng.choice([0, 0.01]),
    )
    space = {"lr": lt.loguniform(1e-5, 1e-1), "units": lt.integer(16, 512, log=True), "dropout": lt.uniform(0.1, 0.7)}
    rate = rng.choice([-6, 0]) if kind == "edge" and has_it else rate
    options = {"n": 24}

    def loss(lr, units, dropout):
        idle = kind == "no difference" and has_it
        miss = min(math.log2(units) - 6.5, 0) if kind == "edge" and seed % 2 else math.log2(units) - width  # A plateau.
        value = 0.2 + 0.1 * (math.log10(lr) - rate) ** 2 + 0.05 * miss**2
        own = random.Random(repr((lr, units, dropout, random.random())))
        if kind == "failures" and (units > 2 ** (width + 0.7) if has_it else own.random() < 0.2):
            raise MemoryError
        value += (0 if idle else 3 * (dropout - drop) ** 2) + own.gauss(0, noise)
        if kind == "noise":  # Or the leader is far ahead of all.
            return value + own.gauss(0, 0.1) if has_it else value + (units != 100)
        if kind in ("still falling", "turned up"):
            for step in range(20):
                falling = math.exp(-step / (12 if kind == "still falling" and has_it else 2))
                overfit = 0.002 * max(0, step - 6) ** 2 if kind == "turned up" and has_it else 0
                lt.log(val_loss=value + falling + overfit + own.gauss(0, noise))
            return None
        return value

    if kind == "noise":
        options |= {"repeats": 4, "start_from": [{"lr": 10**rate, "units": 100, "dropout": drop}], "search": "random"}
    if kind == "failures":
        options |= {"search": "random", "start_from": [{"units": 20}] * 3}
    return loss, space, options


_WORDS = {
    "edge": "of its range",
    "failures": "trials that",
    "no difference": "no difference",
    "still falling": "were still improving",
    "turned up": "get worse",
    "noise": "within the noise",
}


def _advice(kind, has_it, seed):
    function, space, options = _built(kind, has_it, seed)
    said = simulated.sweep(function, space, seed=seed, **options).advice
    return {name for name, words in _WORDS.items() if any(words in sentence for sentence in said)}


def _pace(axes, n, seed):
    """What it said, and what as many trials again then gained, as a share of the gain up to then."""
    rng = random.Random(seed)
    centre = [rng.choice([0.2, 0.8]) + rng.uniform(-0.1, 0.1) for _ in range(axes)]
    space = {f"x{axis}": lt.uniform(0, 1) for axis in range(axes)}
    sweep = simulated.sweep(lambda **xs: math.dist(xs.values(), centre) ** 2, space, n=n, seed=seed)
    said, before = " ".join(sweep.advice), sweep.best.score
    with quietly():
        after = sweep.more(n).best.score
    share = (before - after) / (statistics.median(each.score for each in sweep.trials[:7]) - before)
    return "levelled off" in said, "still gaining" in said, share


def advice():
    false, sweeps = collections.Counter(), 0
    for kind in _WORDS:
        found = sum(kind in each for each in each_seed(_advice, kind, True))
        others = each_seed(_advice, kind, False)
        false.update(name for each in others for name in each)
        sweeps += len(others)
        print(
            f"{kind:14} found in {found} of {SEEDS}; any finding in {sum(map(bool, others))} of {SEEDS} without",
            flush=True,
        )
    print(f"false, in {sweeps} sweeps: {dict(false)}")
    for axes, n in ((2, 36), (3, 24), (10, 16)):
        levelled, gaining, shares = zip(*each_seed(_pace, axes, n), strict=True)
        wrong = sum(
            (a and share > 0.05) or (b and share < 0.05) for a, b, share in zip(levelled, gaining, shares, strict=True)
        )
        print(
            f"{axes} parameters, {n} trials: levelled off {sum(levelled)}, still gaining {sum(gaining)}, "
            f"belied {wrong}; "
            f"as many trials again gained over 5% in {sum(share > 0.05 for share in shares)}"
        )


if __name__ == "__main__":
    main(__doc__, honesty, repeats, advice)
