"""Each finding, and the sweep most like it that has none. `benchmarks/trust.py` has the rates."""

import dataclasses
import math
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.analysis.advice.findings import advice
from labtrials.analysis.importance import importance
from labtrials.core.curves import Curve, Detail
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Space
from labtrials.core.trials import Run, TrialRecord
from labtrials.results.snapshot import Snapshot, snapshot_of_stored
from labtrials.scoring.objectives import judge
from labtrials.search.history import random_point
from labtrials.sources.nested import read_arguments

pytestmark = pytest.mark.quick

SPACE = Space(read_arguments({"lr": lt.loguniform(1e-4, 1e-1), "batch": lt.choice([32, 64, 128, 256, 512])}).parameters)


def bowl(lr, batch, number):
    return (math.log10(lr) + 2.5) ** 2 + math.log2(batch / 128) ** 2


def said(function, n=28, repeats=1, maximize=False, space=SPACE):
    return " ".join(advice(swept(function, n, repeats, maximize, space)))


def swept(function, n, repeats=1, maximize=False, space=SPACE, points=None):
    """The function gives a loss, a curve of them, or None for running out of memory."""
    revision = Revision("mlp", 1, 0, (Objective("loss", maximize),), repeats=repeats, n=n)
    rng, trials = random.Random(1), []
    points = points or [random_point(space, rng) for _ in range(n)]
    # The best come first, so that no search is still gaining by luck.
    points.sort(key=lambda point: loss if type(loss := function(**point, number=0)) is float else 0)
    for number, point in enumerate(points):
        runs = []
        for repeat in range(repeats):
            loss = function(**point, number=number)
            curve = [revision.sign * each for each in (loss if isinstance(loss, list) else [loss or 0])]
            detail = Detail({"loss": Curve(enumerate(curve))})
            status = "oom" if loss is None else "ok"
            runs.append(Run(point, 0, repeat, status=status, started=1, logged={"loss": curve[-1]}, content=detail))
        trials.append(judge(TrialRecord(number, point, tuple(runs)), revision))
    return Snapshot(revision, space).with_trials(trials)


noise = random.Random(0)
CASES = {
    "": bowl,
    "at the top of its range, and loss is still improving there. Widen it to lt.loguniform(0.0001, 1.0)": (
        lambda lr, batch, number: -5 * math.log10(lr) + 0.6 * math.log2(batch / 128) ** 2
    ),
    "The best batch, 32, is at the bottom": lambda lr, batch, number: bowl(lr, batch * 8, 0) / 4 + bowl(lr, 128, 0),
    "ran out of memory had batch of 256 or more, and none of the other": (
        lambda lr, batch, number: None if batch > 200 else bowl(lr, batch * 2, 0)
    ),
    "batch makes no difference": lambda lr, batch, number: bowl(lr, 128, 0),
    "were still improving": lambda **each: [bowl(**each) + 1 - step / 20 for step in range(20)],
    "had begun to get worse": lambda **each: [bowl(**each) + (step - 8) ** 2 / 64 for step in range(20)],
    "The search is still gaining: the last 9": lambda lr, batch, number: -number,
}


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("words", CASES)
def test_a_finding_comes_alone(words, maximize):
    found = said(CASES[words], maximize=maximize)
    assert [each for each in CASES if each and each in found] == [words] * bool(words) and bool(found) == bool(words)


@pytest.mark.parametrize(
    ("dimension", "slope", "words"),
    [
        (lt.loguniform(0.01, 0.3), -1, "Widen it to lt.loguniform(0.01, 1.0)"),
        (lt.uniform(0.01, 0.3), 1, "Widen it to lt.uniform(0.001, 0.3)"),
        (lt.loguniform(0.01, 1), -1, ""),
    ],
)
def test_a_learning_rate_is_widened_neither_to_0_nor_past_1(dimension, slope, words):
    space = Space(read_arguments({"lr": dimension}).parameters)
    found = said(lambda lr, number: slope * dimension.to_unit(lr), space=space)
    assert words in found and ("Widen" in found) == bool(words)


def test_failures_of_one_status_with_another_cause_are_counted():
    state = swept(lambda lr, batch, number: None if batch > 200 else bowl(lr, batch, 0), 28)
    healthy = next(trial for trial in state.trials if trial.status == "ok")
    leaking = dataclasses.replace(healthy.run, status="oom", leak="It leaks.")
    count = state.tally["oom"]
    state = state.with_trial(dataclasses.replace(healthy, status="oom", scores=(), runs=(leaking,)))
    assert f"{count} of the {count + 1} trials that ran out of memory had batch of 256" in " ".join(advice(state))


def test_a_loaded_sweep_is_not_told_to_call_more():
    state = swept(lambda lr, batch, number: -number, 28)
    loaded = snapshot_of_stored(dataclasses.replace(state.revision, axes=SPACE.axes), state.trials)
    assert "mlp.more(" in " ".join(advice(state)) and "by raising n in the cell" in " ".join(advice(loaded))


def test_nor_is_one_whose_parameters_were_all_suggested():
    def improving():
        return lt.suggest("x", lt.uniform(0, 1e-3)) - lt.current().number

    live = lt.sweep(improving, n=28, name="mlp", search="random")
    assert ".more(14)" in " ".join(live.advice)
    assert "by raising n in the cell" in " ".join(lt.load("mlp").advice)


def test_failures_by_chance_and_flat_noisy_curves_are_no_finding():
    assert said(lambda **each: None if each["number"] % 4 == 1 else bowl(**each)) == ""
    assert said(lambda **each: [bowl(**each) + 0.5**step + noise.gauss(0, 0.03) for step in range(20)]) == ""


def test_levelling_off_and_a_lead_within_the_noise():
    assert "levelled off: loss was 0 already 20 scored" in said(lambda **each: float(each["number"] != 9), n=40)
    assert "mlp.confirm()" in said(lambda **each: noise.gauss(0, 1), n=6, repeats=3)
    assert said(lambda **each: each["number"] + noise.gauss(0, 0.01), n=6, repeats=3) == ""


def test_a_score_that_has_levelled_off_before_the_edge_is_no_finding():
    assert "range" not in said(
        lambda lr, batch, number: min(math.log10(lr) + 2.7, 0) ** 2 - lr / 1000 + bowl(0.003, batch, 0) / 9
    )


def said_of_a_grid(sizes, tried, n, function=lambda number, **_: -number):
    space = Space(read_arguments({f"p{at}": lt.integer(1, size) for at, size in enumerate(sizes)}).parameters)
    points = random.Random(0).sample([*space.points()], tried)
    return " ".join(advice(swept(function, n, space=space, points=points)))


def test_a_finite_space_that_n_cut_short_says_so_in_place_of_the_pace():
    assert said_of_a_grid((8, 3), 20, n=20) == (
        "The space has 24 settings, and 4 of them are untried. Run 4 more to try them all, with mlp.more(4)."
    )
    levelled = said_of_a_grid((8, 8), 40, n=40, function=lambda number, **_: float(number != 9))
    assert "24 of them are untried" in levelled and "levelled off" not in levelled


@pytest.mark.parametrize(
    ("sizes", "tried", "n"),
    [((8, 3), 24, 24), ((8, 3), 20, 24), ((20, 20, 10), 20, 20), ((20, 10), 20, 20)],
    ids=["complete", "stopped", "thousands", "a tenth tried"],
)
def test_untried_settings_are_no_finding_where_that_would_be_noise(sizes, tried, n):
    assert "untried" not in said_of_a_grid(sizes, tried, n)


def test_no_more_trials_are_advised_than_there_are_settings_left():
    assert "Run about 4 more" in said_of_a_grid((8, 3), 20, n=24)


@pytest.mark.parametrize("strength", [0, 0.01, 0.03, 0.1, 0.3, 1])
@pytest.mark.parametrize("together", [False, True], ids=["alone", "in an interaction"])
def test_advice_and_importance_agree_on_what_makes_no_difference(strength, together):
    def loss(a, b, c, number):
        return a + (b - 0.5) ** 2 + 4 * strength * (c - 0.5) * (b - 0.5 if together else 0.25)

    state = swept(loss, 60, space=Space(read_arguments({name: lt.uniform(0, 1) for name in "abc"}).parameters))
    is_idle = any(sentence.startswith("c makes no difference") for sentence in advice(state))
    share = importance(state)["c"]
    assert share < 0.02 or not is_idle
    if strength in (0, 1):
        assert (is_idle, share > 0.2) == (strength == 0, strength == 1)


def test_the_surface_needs_no_scipy():
    code = "import sys, labtrials.analysis.advice.effects, labtrials.analysis.importance; print('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


DIMENSIONS = [
    *(lt.uniform(-1, 1), lt.loguniform(1e-9, 1), lt.integer(0, 1), lt.integer(2, 900, log=True), lt.uniform(1, 2, 0.5)),
    *(lt.choice([None, 1, "a", (1, 2)]), lt.choice([1, 2.5, math.nan]), lt.choice(range(40)), lt.uniform(3, 3)),
]


@given(st.lists(st.sampled_from(DIMENSIONS), min_size=1, max_size=3), st.integers(0, 60), st.integers(), st.data())
def test_any_sweep_has_advice_or_none(dimensions, n, seed, data):
    named = {f"p{at}": each for at, each in enumerate(dimensions)}
    space = Space(read_arguments(named | {"on": lt.choice([0, 1]), "x": lt.uniform(0, 1, when={"on": 1})}).parameters)
    losses = data.draw(st.lists(st.none() | st.floats(-1e300, 1e300), min_size=1, max_size=9))
    rng = random.Random(seed)
    assert "nan%" not in said(lambda **_: rng.choice(losses), n, repeats=1 + seed % 2, space=space)
