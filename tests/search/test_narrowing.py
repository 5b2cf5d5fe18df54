"""A search within a part of the space, as the form asks for, after trials that lie all over it."""

import dataclasses
import math
import random

import optuna
import pytest

import labtrials as lt
from labtrials.core.space import Space, identity
from labtrials.search.gp import model_process
from labtrials.search.history import Bound, ConstraintValue, History, Observation, random_point
from labtrials.search.selection import Search
from labtrials.sources.nested import read_arguments

pytestmark = pytest.mark.quick

DIMENSIONS = {
    "kernel": lt.choice(["rbf", "poly", "linear"]),
    "C": lt.loguniform(1e-2, 1e3),
    "gamma": lt.loguniform(1e-4, 1),
    "degree": lt.integer(2, 5, when={"kernel": "poly"}),
    "trees": lt.integer(1, 2000, log=True),
}
SPACE = Space(read_arguments(DIMENSIONS).parameters)


def part(name, low, high):
    return {name: dataclasses.replace(DIMENSIONS[name], low=low, high=high)}


PARTS = {
    "the demo": part("C", 10, 100) | part("gamma", 0.01, 0.01),
    "a sliver": part("C", 999, 1000) | part("gamma", 1e-4, 1.001e-4),
    "integers": part("trees", 1900, 1903) | part("degree", 4, 5),
    "duplicates": part("C", 1, 1) | part("gamma", 1, 1) | part("trees", 7, 7),
    "a pinned parent": {"kernel": lt.choice(["poly"])} | part("degree", 2, 3),
    "a lost branch": {"kernel": lt.choice(["rbf", "linear"])} | part("C", 0.01, 0.02),
}


@pytest.fixture(scope="module", autouse=True)
def one_model_process():
    model_process.shared().join(__name__)
    yield
    model_process.shared().leave(__name__)


def loss(point):
    return (math.log10(point["C"]) - 1.3) ** 2 + (math.log10(point["gamma"]) + 2) ** 2 + point.get("degree", 2) / 9


def search_within(method, within, seed, count):
    """Every third seed has failures, and every fourth a constraint. Returns the new observations."""
    rng = random.Random(seed)
    history = History(bounds={"trees": Bound(1902)} if seed % 4 == 3 else {})

    def observe(point):
        if seed % 3 == 2 and rng.random() < 0.2:
            return history.add(Observation(point, "bad"))
        values = {"trees": ConstraintValue(point["trees"])}
        return history.add(Observation(point, "ok", loss(point), constraint_values=values))

    for _ in range(8):
        observe(random_point(SPACE, rng))
    search = Search(method, SPACE, count + 8, seed, within)
    new = [observe(search.ask(history, number)) for number in range(8, count + 8)]
    search.close()
    assert search.warnings == []  # A fallback to random points would hide a fault.
    assert all(search.space.contains(trial.point) for trial in new)
    assert len({identity(trial.point) for trial in new}) == count
    return new


@pytest.mark.parametrize("within", PARTS.values(), ids=PARTS)
def test_gp_searches_any_part_without_failing(within):
    for seed in range(12):
        search_within("gp", within, seed, 4)


@pytest.mark.parametrize("method", ["tpe", "anneal", "optuna"])
def test_the_other_searchers_do_too(method):
    for seed, within in enumerate(PARTS.values()):
        search_within(optuna.samplers.TPESampler(seed=seed) if method == "optuna" else method, within, seed, 4)


def test_gp_finds_the_optimum_of_a_part():
    within = PARTS["the demo"] | {"kernel": lt.choice(["rbf"])} | part("trees", 7, 7)
    for seed in (0, 1):
        best = min(search_within("gp", within, seed, 8), key=lambda trial: trial.loss)
        assert best.point["C"] == pytest.approx(10**1.3, rel=0.03)  # Chance comes that near one time in five.
