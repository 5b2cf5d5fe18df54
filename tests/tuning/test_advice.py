"""Each finding, and the sweep most like it that has none. `benchmarks/trust.py` has the rates."""

import math
import random

import pytest

import labtrials as lt
from labtrials.core.records import Curve, Detail, Objective, Revision, Run, TrialRecord
from labtrials.core.space import Space
from labtrials.search.history import random_point
from labtrials.sources.nested import read_arguments
from labtrials.tuning.advice.findings import advice
from labtrials.tuning.objectives import judge
from labtrials.tuning.snapshot import Snapshot

pytestmark = pytest.mark.quick

SPACE = Space(read_arguments({"lr": lt.loguniform(1e-4, 1e-1), "batch": lt.choice([32, 64, 128, 256, 512])}).parameters)


def bowl(lr, batch, number):
    return (math.log10(lr) + 2.5) ** 2 + math.log2(batch / 128) ** 2


def said(function, n=28, repeats=1, maximize=False):
    """The function gives a loss, a curve of them, or None for running out of memory."""
    revision, rng, trials = Revision("mlp", 1, 0, (Objective("loss", maximize),), repeats=repeats), random.Random(1), []
    for number in range(n):
        point, runs = random_point(SPACE, rng), []
        for repeat in range(repeats):
            loss = function(**point, number=number)
            curve = [revision.sign * each for each in (loss if isinstance(loss, list) else [loss or 0])]
            detail = Detail({"loss": Curve(enumerate(curve))})
            status = "oom" if loss is None else "ok"
            runs.append(Run(point, 0, repeat, status=status, started=1, logged={"loss": curve[-1]}, content=detail))
        trials.append(judge(TrialRecord(number, point, tuple(runs)), revision))
    return " ".join(advice(Snapshot(revision, SPACE).with_trials(trials)))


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
