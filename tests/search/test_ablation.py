import random

import pytest

import labtrials as lt

SPACE = {"norm": lt.choice([True, False]), "rate": lt.uniform(0, 1), "act": lt.choice(["relu", "gelu", "tanh"])}


def loss(norm=True, rate=0.25, act="relu"):
    return 10 * (not norm) + rate + ["relu", "gelu", "tanh"].index(act) + random.random()


@pytest.mark.parametrize("repeats", [1, 3])
def test_each_change_is_held_against_the_baseline_on_the_same_seeds(repeats):
    sweep = lt.sweep(loss, SPACE, search="ablation", repeats=repeats, name="s")
    expected = {"baseline": 0, "norm=False": 10, "rate=0": -0.25, "rate=1": 0.75, "act=gelu": 1, "act=tanh": 2}
    for table in (sweep.df, lt.load("s").df, lt.sweep(loss, SPACE, search="ablation", repeats=repeats, name="s").df):
        assert len(table) == 6 and dict(zip(table.change, table.difference, strict=True)) == pytest.approx(expected)
        assert ("difference_error" in table) == (repeats > 1)
    assert "norm=False: +10 (worse)" in repr(sweep) and "rate=0: -0.25 (better)" in repr(sweep)


def test_the_error_is_that_of_the_pairs():
    def noisy(x=0):
        return x * lt.current().repeat + 100 * lt.current().repeat

    sweep = lt.sweep(noisy, {"x": lt.choice([0, 1])}, search="ablation", repeats=3)
    row = sweep.df.iloc[1]
    assert (row.difference, row.difference_error) == pytest.approx((1, 3**-0.5))
    assert "x=1: +1 ± 0.58 (within the noise)" in repr(sweep)


def test_a_change_brings_in_the_parameters_that_depend_on_it():
    space = {"sgd": lt.choice([False, True]), "momentum": lt.choice([1, 2, 3], when={"sgd": True})}
    sweep = lt.sweep(lambda sgd, momentum: momentum or 0, space, search="ablation", baseline={"sgd": False}, n=50)
    assert list(sweep.df.change) == ["baseline", "sgd=True, momentum=2"]
    assert len(sweep.more(3).trials) == 2


def test_importance_follows_the_measured_differences():
    def effects(norm=True, width=64, sgd=False, momentum=None):
        return 4 * (not norm) + (width != 64) + 2 * sgd

    space = {"width": lt.choice([64, 256]), "norm": lt.choice([True, False]), "sgd": lt.choice([False, True])}
    space["momentum"] = lt.uniform(0, 1, when={"sgd": True})
    shares = lt.sweep(effects, space, search="ablation").importance()
    assert [*shares] == ["norm", "sgd", "width", "momentum"]
    assert [*shares.values()] == pytest.approx([16 / 21, 4 / 21, 1 / 21, 0])


def test_the_findings_have_the_changes_that_failed_or_did_nothing():
    sweep = lt.sweep(lambda x=1: 1 / abs(x), {"x": lt.choice([1, -1, 0])}, search="ablation")
    assert "x=-1: +0 (no difference)" in repr(sweep) and "x=0: no score (failed)" in repr(sweep)


def test_a_baseline_outside_the_space_is_refused():
    with pytest.raises(lt.SetupError, match="Make it one of its values"):
        lt.sweep(loss, SPACE | {"rate": lt.choice([0.0])}, search="ablation")
