"""Every pair of an entry point and an option, and of two options, with trials that fail. All views must agree."""

import itertools
import random
from pathlib import Path

import pytest

from labtrials.core import entry_points

FACTORS = {
    "entry": ["sweep", "magic", "fmin", "optimize", "SearchCV", "run"],
    "name": [None, "s"],
    "workers": [1, 2],
    "repeats": [None, 2],
    "prune": [None, True],
    "require": [None, "cost < 0.7"],
    "seed": [None, 3],
    "keep_best": [None, 0],
    "search": [None, "random", "tpe"],
    "then": ["nothing", "confirm", "refit", "more"],
}
REFUSED = {
    "fmin": set(entry_points.FMIN.exceptions),
    "optimize": set(entry_points.OPTIMIZE.exceptions),
    "run": set(entry_points.SEARCH_OPTIONS),
    "SearchCV": {"repeats", "require", "keep_best"},
}
NOTEBOOK = """
import os, random, sys, warnings
import hyperopt, numpy as np, optuna
from sklearn.base import BaseEstimator
sys.path.append({tests!r})
from support import agreement
warnings.simplefilter("ignore")

def train(x, bonus=0):
    if lt.current().number == 1: raise ValueError("a bad setting")
    if lt.current().number == 3: os.abort()
    for step in range(8):
        lt.log(loss=(x - 0.6) ** 2 + 1 / (1 + step) + random.random() / 10 - bonus, cost=x)
    return (x - 0.6) ** 2 + random.random() / 10 - bonus

class Model(BaseEstimator):
    def __init__(self, x=0): self.x = x
    def fit(self, X, y=None):
        self.loss_ = train(self.x) if lt.current() else 0
        return self
    def score(self, X, y=None): return -self.loss_

def searched(**options):
    search = lt.SearchCV(Model(), {{"x": lt.uniform(0, 1)}}, n_iter=7, cv=2, **options).fit(np.zeros((4, 1)))
    assert search.best_params_ == search.sweep_.best.params and search.best_score_ == search.sweep_.best.score
    return search.sweep_

def optimized(**options):
    study = optuna.create_study()
    study.add_trial(optuna.create_trial(value=0.05))
    sweep = lt.optimize(study, lambda trial: train(trial.suggest_float("x", 0, 1)), 7, catch=ValueError, **options)
    assert "require" in options or sweep.best.number == study.best_trial.number
    return sweep

def minimized(**options):
    best = lt.fmin(train, hyperopt.hp.uniform("x", 0, 1), max_evals=7, catch_eval_exceptions=True, **options)
    assert best == lt.last().best.params
    return lt.last()
"""
CALLS = {
    "sweep": "lt.sweep(train, {{'x': lt.uniform(0, 1)}}, n=7, **{options})",
    "magic": "%%trial -n 7 {line}\nx = lt.uniform(0, 1)\nbonus = 0\ntrain(x, bonus)",
    "fmin": "minimized(**{options})",
    "optimize": "optimized(**{options})",
    "SearchCV": "searched(**{options})",
    "run": "lt.run(train, {{'x': 0.5}}, **{options})",
}
THEN = {"confirm": "confirm(2, 2)", "refit": "best.rerun({'bonus': 9})", "more": "more(2)"}


def pairs_of(case):
    return set(itertools.combinations(case.items(), 2))


def is_refused(case):
    return {name for name in REFUSED.get(case["entry"], ()) if case.get(name) is not None}


def covering_cases():
    """Chosen greedily from seeded draws, until each pair of values that can go together is in one of them."""
    draws = [dict(zip(FACTORS, values, strict=True)) for values in itertools.product(*FACTORS.values())]
    draws = [case for case in random.Random(0).sample(draws, 3000) if not is_refused(case)]
    pairs = [pairs_of(case) for case in draws]
    uncovered, cases = set().union(*pairs), []
    while uncovered:
        position = max(range(len(draws)), key=lambda position: len(pairs[position] & uncovered))
        cases.append(draws[position])
        uncovered -= pairs[position]
    return cases


def call(case):
    options = {name: value for name, value in case.items() if value is not None and name not in ("entry", "then")}
    line = " ".join(f"--{name} '{value}'" for name, value in options.items())
    return CALLS[case["entry"]].format(options=options, line=line)


@pytest.fixture
def notebook(kernel):
    kernel.run(NOTEBOOK.format(tests=str(Path(__file__).parents[1])))
    return kernel


@pytest.mark.parametrize("case", covering_cases(), ids=lambda case: "-".join(map(str, filter(None, case.values()))))
def test_all_views_name_the_same_winner(notebook, case):
    notebook.run(call(case))
    winner = notebook.value("agreement.check(lt.last())")
    assert winner is not None or case["require"]
    if case["then"] == "nothing" or winner is None:
        return
    if case["entry"] in ("fmin", "optimize", "SearchCV") and (case["entry"], case["then"]) != ("SearchCV", "refit"):
        assert f"came from lt.{case['entry']}" in notebook.fails(f"lt.last().{THEN[case['then']]}")
    else:
        notebook.run(
            f"lt.last().{THEN[case['then']]}".replace("'bonus'", "'x'" if "CV" in case["entry"] else "'bonus'")
        )
    after = notebook.value("agreement.check(lt.last())")
    assert after == winner or case["then"] != "refit"


@pytest.mark.parametrize("entry", ["fmin", "optimize", "run"])
def test_what_does_not_apply_is_refused_by_name(notebook, entry):
    for option in REFUSED[entry] & FACTORS.keys():
        assert f"lt.{entry} does not take {option}." in notebook.fails(
            call({"entry": entry, option: FACTORS[option][1]})
        )
