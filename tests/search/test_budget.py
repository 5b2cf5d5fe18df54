"""Searching against the clock."""

import math
import random
import time

import numpy as np
import pytest

import labtrials as lt
from labtrials.core.space import Declared, Space
from labtrials.search.encoding import Encoding
from labtrials.search.gp.costs import cost_slopes, names_mislead
from labtrials.search.history import Allowance, ConstraintValue, History, Observation
from labtrials.search.selection import Search


def space_of(**dimensions):
    return Space({name: Declared(name, dimension) for name, dimension in dimensions.items()})


def sizes_asked_for(allowance):
    """The loss falls a little with the size, and the time rises a hundredfold."""
    search, sizes = Search("gp", space_of(size=lt.loguniform(1, 100), x=lt.uniform(0, 1)), None, 0), []
    for seed in range(4):
        rng, history = random.Random(seed), History()
        history.allowance = allowance
        for _ in range(6):
            size, x = 100 ** rng.random(), rng.random()
            loss, seconds = (x - 0.4) ** 2 - math.log(size) / 100, {"duration": ConstraintValue(size)}
            history.add(Observation({"size": size, "x": x}, "ok", loss, constraint_values=seconds))
        sizes.append(search.ask(history, seed)["size"])
    search.close()
    return np.array(sizes)


def test_gp_is_thrifty_early_and_asks_for_nothing_that_cannot_end_in_time():
    free, thrifty, late = map(sizes_asked_for, (None, Allowance(1000, thrift=1), Allowance(5, thrift=0)))
    assert np.median(thrifty) < np.median(free) / 4
    assert late.max() < 5 < np.median(free)


@pytest.mark.quick
def test_names_say_which_end_is_cheap():
    def signs(*names):
        return np.sign(cost_slopes(Encoding(space_of(**dict.fromkeys(names, lt.loguniform(1, 9)))))).tolist()

    assert signs("cfg.epochs", "batch_size", "units_2", "learning_rate", "bandwidth") == [1, -1, 1, 0, 0]
    assert signs("learning_rate", "num_leaves") == [-1, 1]
    assert signs("learning_rate", "num_leaves", "n_estimators") == [0, 1, 1]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("seconds", "censored", "expected"),
    [((5, 5.5), False, True), ((1, 30), False, False), ((1, 8), False, False), ((5, 5.5), True, False)],
)
def test_names_are_set_aside_once_whole_trials_speak_against_them(seconds, censored, expected):
    trials = [
        Observation({"epochs": epochs}, "ok", 0, constraint_values={"duration": ConstraintValue(took, censored)})
        for epochs, took in zip((1, 100), seconds, strict=True)
    ]
    assert names_mislead(Encoding(space_of(epochs=lt.loguniform(1, 100))), trials) is expected


def test_screening_looks_at_the_costly_end_too():
    def train(units):
        for epoch in range(10):
            lt.log(val_loss=1 / units + 1 / (1 + epoch))

    space = {"units": lt.uniform(1, 101)}
    sweep = lt.sweep(train, space, budget=60, patience=5, prune=True, workers=1, seed=0)
    assert max(trial.params["units"] for trial in sweep.trials[:5]) > 80


@pytest.mark.parametrize("options", [{"budget": 1}, {"n": 1}])
def test_under_a_budget_a_network_begins_with_larger_steps(options):
    space = {name: lt.uniform(1, 2) for name in ("batch_size", "lr", "units")}
    first = lt.sweep(lambda **params: 0, space, workers=1, **options).trials[0].params
    assert 1.45 <= first["units"] <= 1.55
    assert (first["batch_size"] > 1.7, first["lr"] > 1.7) == ("budget" in options,) * 2


def test_no_trial_starts_that_could_not_end_in_time(capsys):
    def slow(x):
        time.sleep(0.5)
        return x

    sweep = lt.sweep(slow, {"x": lt.uniform(0, 1)}, budget=3, workers=1, search="random")
    *_, last = runs = [trial._record.run for trial in sweep.trials]
    assert last.started + 0.2 < runs[0].started + 3
    assert "is used up" in "".join(capsys.readouterr())


def test_quick_trials_are_asked_for_ahead_and_none_is_lost_or_repeated():
    def quick(x):
        time.sleep(0.06)
        return (x - 0.3) ** 2

    sweep = lt.sweep(quick, {"x": lt.uniform(0, 1)}, n=30, workers=2)
    assert len({trial.params["x"] for trial in sweep.trials}) == len(sweep.trials) == 30
    assert sweep.best.score < 1e-3
