"""One contract for every searcher, then what is particular to `gp` and `auto`."""

import itertools
import math
import random
import time

import optuna
import pytest
from hyperopt import hp

import labtrials as lt
from labtrials.core.space import Space, identity
from labtrials.search.gp import model_process
from labtrials.search.history import History, Observation
from labtrials.search.selection import GP_MOST_TRIALS, Search, method_for
from labtrials.sources.nested import read_arguments

MIXED = {
    "kind": lt.choice(["a", "b", (1, 2)]),
    "x": lt.uniform(-1, 1),
    "rate": lt.loguniform(1e-4, 1, when={"kind": "a"}),
    "size": lt.integer(1, 1000, log=True),
    "half": lt.uniform(0, 1, step=0.25, when={"kind": ["a", "b"]}),
    "fixed": 7,
}
FINITE = {"kind": lt.choice(["a", "b"]), "k": lt.integer(1, 4), "j": lt.integer(0, 2, when={"kind": "a"})}
RAW = {"model": hp.choice("model", [{"c": hp.lognormal("c", 0, 1)}, {"depth": hp.quniform("depth", 1, 9, 1)}])}
LEARNING = ["gp", "tpe", "anneal", "optuna"]


@pytest.fixture(scope="module", autouse=True)
def one_model_process():
    model_process.shared().join(__name__)
    yield
    for user in list(model_process.shared()._users):
        model_process.shared().leave(user)


def make(method, space, seed=0):
    method = optuna.samplers.TPESampler(seed=seed) if method == "optuna" else method
    return Search(method, Space(read_arguments(space).parameters), 50, seed)


def drive(search, loss, count, running=0):
    """`loss` gives None for a failure. The last `running` trials are unfinished at each ask."""
    history = History()
    for number in range(count):
        if (point := search.ask(history, number)) is None:
            break
        history.add(Observation(point))
        if number >= running:
            done = history.observations[number - running]
            done.loss = loss(search.space.real(done.point))
            done.outcome = "bad" if done.loss is None else "ok"
    return history.observations


def points(observations):
    return [identity(each.point) for each in observations]


@pytest.mark.parametrize("method", [*LEARNING, "random"])
@pytest.mark.parametrize("space", [MIXED, RAW], ids=["ours", "hyperopt's"])
@pytest.mark.parametrize("scores", ["varied", "tied", "all failed", "wild"])
def test_points_are_new_and_in_the_space(method, space, scores):
    rng = random.Random(0)
    losses = {"varied": [None, *range(9)], "tied": [1.0], "all failed": [None], "wild": [-1e308, 0, 1e-300, 1e308]}
    search = make(method, space)
    seen = drive(search, lambda _: rng.choice(losses[scores]), 24, running=3)
    assert len(set(points(seen))) == 24 and all(search.space.contains(each.point) for each in seen)


@pytest.mark.parametrize("method", [*LEARNING, "random", "grid"])
@pytest.mark.quick
def test_a_finite_space_is_used_up_exactly_and_a_seed_repeats(method):
    first, again = (points(drive(make(method, FINITE), lambda params: params["k"], 99)) for _ in range(2))
    assert first == again and len(first) == len(set(first)) == 16


@pytest.mark.parametrize("method", LEARNING)
@pytest.mark.quick
def test_later_trials_are_better_than_chance(method):
    seen = drive(make(method, MIXED), lambda params: abs(params["x"] - 0.4) + (params["kind"] != "b"), 60)
    assert sorted(each.loss for each in seen[30:])[15] < 0.9  # Chance gives a median of 1.25.


@pytest.mark.parametrize("method", ["gp", "tpe", optuna.samplers.RandomSampler(0)])
def test_each_kind_runs_a_real_sweep_with_typed_values(method):
    sweep = lt.sweep(lambda **params: params["x"] ** 2, MIXED, n=10, search=method)
    assert {(type(each.params["x"]), type(each.params["size"]), each.status) for each in sweep.trials} == {
        (float, int, "ok")
    }


@pytest.mark.quick
def test_gp_finds_an_interior_optimum():
    space = {name: lt.uniform(0, 1) for name in "xyz"}
    seen = drive(make("gp", space), lambda params: math.dist(params.values(), (0.3, 0.6, 0.45)) ** 2, 30)
    assert min(each.loss for each in seen) < 1e-3  # Chance gives about 0.03.


def test_gp_is_not_driven_from_the_optimum_by_chance_failures():
    space, bests = {name: lt.uniform(0, 1) for name in "wxyz"}, []
    for seed in range(5):
        crashes = itertools.cycle([False] * 4 + [True])

        def loss(params, crashes=crashes):
            return None if next(crashes) else math.dist(params.values(), (0.3, 0.6, 0.75, 0.2)) ** 2

        bests.append(min(each.loss for each in drive(make("gp", space, seed), loss, 40) if each.loss is not None))
    assert sorted(bests)[2] < 1e-3  # Chance gives about 0.07.


@pytest.mark.quick
def test_gp_follows_a_trend_into_the_corner():
    space = {name: lt.uniform(0, 1) for name in "abcdef"}
    seen = drive(make("gp", space), lambda p: p["a"] + p["b"] + p["c"] + 3 - p["d"] - p["e"] - p["f"], 12)
    assert min(each.loss for each in seen) == 0


@pytest.mark.quick
def test_gp_keeps_parallel_trials_apart():
    space = {name: lt.uniform(0, 1) for name in "xy"}
    search, history = make("gp", space), History()
    for each in drive(search, lambda params: math.sin(7 * params["x"]) + params["y"] ** 2, 10):
        history.add(each)
    batch = [list(history.add(Observation(search.ask(history, 10 + at))).point.values()) for at in range(4)]
    assert min(math.dist(a, b) for at, a in enumerate(batch) for b in batch[:at]) > 0.01


@pytest.mark.parametrize(
    ("space", "n", "done", "expected"),
    [
        (FINITE, 16, 0, "grid"),
        (FINITE, 15, 0, "gp"),
        (RAW, 20, 0, "tpe"),
        (MIXED, 5000, 0, "gp"),
        (MIXED, 5000, GP_MOST_TRIALS, "tpe"),
        ({f"x{index}": lt.uniform(0, 1) for index in range(40)}, 20, 0, "tpe"),
    ],
)
@pytest.mark.quick
def test_what_auto_picks(space, n, done, expected):
    assert method_for("auto", Space(read_arguments(space).parameters), n, done) == expected


def test_the_budget_ends_the_sweep_and_keeps_what_finished():
    sweep = lt.sweep(lambda k: time.sleep(600) if k > 1 else k, {"k": lt.integer(1, 9)}, budget="2s", workers=1)
    assert [trial.status for trial in sweep.trials] == ["ok", "cancelled"]


ALIKE = [1, 1.0, True, math.nan, (1,), (1.0,), [1], "1", None, 0, False]


@pytest.mark.quick
@pytest.mark.parametrize("method", [*LEARNING, "random"])
@pytest.mark.parametrize("options", [ALIKE, [2, math.nan, 1.0, 1]], ids=["of any type", "numbers"])
def test_options_that_compare_equal_stay_what_they_are(method, options):
    """Each has to be suggested by the searcher itself, and not just be reached by the draws that follow a repeat."""
    space, rng = {"k": lt.choice(options), "x": lt.uniform(0, 1)}, random.Random(0)
    seen = [each for seed in range(12) for each in drive(make(method, space, seed), lambda _: rng.random(), 7)]
    assert {repr(each.point["k"]) for each in seen} == set(map(repr, options))


@pytest.mark.quick
@pytest.mark.parametrize("method", ["tpe", "optuna", "gp"])
def test_each_searcher_reaches_the_end_of_a_stepped_range(method):
    space = {"k": lt.uniform(0, 5, step=5 / 6), "x": lt.uniform(0, 1)}
    assert max(each.point["k"] for each in drive(make(method, space), lambda params: -params["k"], 40)) == 5


@pytest.mark.parametrize("method", ["grid", "random", "tpe", "gp"])
def test_a_thousand_parameters(method):
    space = {f"p{index}": lt.choice([0, 1]) for index in range(1000)}
    sweep = lt.sweep(lambda **params: sum(params.values()), space, n=7, search=method, name="s")
    assert [trial.score for trial in lt.load("s").trials] == [sum(trial.params.values()) for trial in sweep.trials]
    assert len(sweep.trials) == 7


def test_gp_draws_around_a_baseline_only_once_that_has_beaten_the_first_trials():
    space = {name: lt.uniform(0, 1) for name in "abcdef"}

    def furthest_of_the_last_two(sign):
        mine = dict.fromkeys(space, 0.05)
        sweep = lt.sweep(lambda **x: sign * sum(x.values()), space, n=5, baseline=mine, seed=0, workers=1)
        return max(value for trial in sweep.trials[3:] for value in trial.params.values())

    assert furthest_of_the_last_two(1) <= 0.3 < 0.6 < furthest_of_the_last_two(-1)
