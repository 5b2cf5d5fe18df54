"""A seed repeats a sweep on several workers, in whatever order its trials end."""

import math
import random
import time

import hyperopt
import numpy
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.shuffled import shuffled_sweep

import labtrials as lt
from labtrials.search.order import lag_for

PLANE = {"x": lt.uniform(0, 1), "y": lt.uniform(0, 1)}


def curve(x, y):
    if x > 0.9:
        raise ValueError
    noise = random.Random(f"{x}/{lt.current().repeat}").random() / 50
    for step in range(20):
        lt.log(loss=(x - 0.3) ** 2 + abs(y - 0.6) + 1 / (1 + step) + noise, cost=y)


def branched():
    kind = lt.suggest("kind", lt.choice(["a", "b", "c"]))
    curve(lt.suggest("x", lt.uniform(0, 1)), lt.suggest("y", lt.uniform(0, 1)) if kind == "a" else 0)


def finite():
    curve(lt.suggest("x", lt.choice([0, 0.2, 0.4])), lt.suggest("y", lt.choice([0, 0.5, 1])))


CASES = {
    "tpe": (curve, PLANE, {"search": "tpe", "n": 26}),
    "gp": (curve, PLANE, {"n": 12}),
    "pruned": (curve, PLANE, {"search": "random", "prune": True, "n": 30}),
    "screened from the start": (curve, PLANE, {"search": "random", "prune": True, "n": 24, "minimize": "loss"}),
    "raced": (curve, PLANE, {"search": "random", "prune": True, "repeats": 3, "n": 14}),
    "repeated": (curve, PLANE, {"search": "anneal", "repeats": 2, "n": 8}),
    "limited": (curve, PLANE, {"search": "random", "prune": True, "require": "cost < 0.7", "n": 16}),
    "patient": (curve, PLANE, {"search": "random", "patience": 4}),
    "branched": (branched, None, {"search": "anneal", "prune": True, "n": 16}),
    "finite": (finite, None, {"search": "random", "n": 12}),
}


def facts(sweep):
    return [(trial.params, trial.status, trial.scores, trial.metrics, len(trial.attempts)) for trial in sweep.trials]


@pytest.mark.quick
@pytest.mark.filterwarnings("ignore::labtrials.LabtrialsWarning")
@pytest.mark.parametrize("case", CASES)
@settings(max_examples=2)
@given(seed=st.integers(0, 99), workers=st.sampled_from([3, 2, 5]))
def test_the_order_of_endings_changes_nothing(case, seed, workers):
    function, space, options = CASES[case]
    first, second = (shuffled_sweep(order, function, space, seed=seed, workers=workers, **options) for order in (0, 1))
    assert facts(first) == facts(second)
    assert "pruned" in set(first.df.status) or not options.get("prune")


@pytest.mark.quick
def test_without_a_seed_nothing_waits():
    def most_begun_beside_the_first(**options):
        sweep = shuffled_sweep("newest first", lambda x, y: x, PLANE, workers=2, n=8, search="anneal", **options)
        first = sweep.trials[0]._record.run
        return sum(trial._record.started < first.finished for trial in sweep.trials)

    assert (most_begun_beside_the_first(), most_begun_beside_the_first(seed=0)) == (8, lag_for(2))


def unevenly(x):
    time.sleep(random.SystemRandom().random() / 20)
    return math.sin(5 * x)


def by_fmin():
    lt.fmin(unevenly, hyperopt.hp.uniform("x", 0, 1), hyperopt.anneal.suggest, 10, seed=1, workers=2)


def by_fmin_with_rstate():
    rstate = numpy.random.default_rng(1)
    lt.fmin(unevenly, hyperopt.hp.uniform("x", 0, 1), hyperopt.anneal.suggest, 10, rstate=rstate, workers=3)


def by_optimize():
    lt.optimize(
        optuna.create_study(), lambda t: unevenly(t.suggest_float("x", 0, 1)), 9, n_jobs=2, seed=1, search="auto"
    )


@pytest.mark.parametrize("tune", [by_fmin, by_fmin_with_rstate, by_optimize])
def test_the_stand_ins_repeat_too(tune):
    runs = [(tune(), facts(lt.last()))[1] for _ in range(2)]
    assert runs[0] == runs[1]


def test_a_busy_kernel_changes_nothing_that_is_pruned(monkeypatch):
    def sweep():
        return facts(lt.sweep(curve, PLANE, search="random", prune=True, n=12, seed=3, workers=2))

    usual = sweep()
    monkeypatch.setattr("labtrials.worker.channel._PATIENCE", 1e-6)  # Every answer now comes late.
    assert sweep() == usual and "pruned" in [status for _, status, *_ in usual]
