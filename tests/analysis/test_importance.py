"""Importance, on functions whose answer is known."""

import math

import pytest

import labtrials as lt

UNIT = {name: lt.uniform(0, 1) for name in "abc"}


def ishigami(a, b, c):
    a, b, c = (math.pi * (2 * each - 1) for each in (a, b, c))
    return math.sin(a) + 7 * math.sin(b) ** 2 + 0.1 * c**4 * math.sin(a)


@pytest.mark.parametrize(
    ("function", "space", "n", "expected"),
    [
        (lambda a, b, c: 2 * a + b, UNIT, 15, [0.8, 0.2, 0]),
        (lambda a, b, c: (a - 0.5) * (c - 0.5), UNIT, 40, [0.5, 0, 0.5]),
        (ishigami, UNIT, 150, [0.448, 0.356, 0.196]),  # Its total indices are 0.558, 0.442 and 0.244.
        (
            lambda a, b, c: (a == "q") + math.log10(b) / 6**0.5,
            {"a": lt.choice(["p", "q"]), "b": lt.loguniform(1e-3, 1), "c": lt.integer(1, 9)},
            20,
            [2 / 3, 1 / 3, 0],
        ),
    ],
    ids=["linear", "interaction", "Ishigami", "a category and a log scale"],
)
def test_importance_on_functions_whose_answer_is_known(function, space, n, expected):
    shares = lt.sweep(function, space, n=n, search="random", seed=0).importance()
    assert [shares[name] for name in "abc"] == pytest.approx(expected, abs=0.07)
    assert list(shares.values()) == sorted(shares.values(), reverse=True)


def test_importance_says_when_it_is_too_early():
    with pytest.raises(lt.SetupError, match="needs 4 trials"):
        lt.sweep(lambda a: a, {"a": lt.uniform(0, 1)}, n=2).importance()


def test_importance_finds_the_two_that_matter_of_a_hundred():
    space = {f"p{index}": lt.uniform(0, 1) for index in range(100)}
    sweep = lt.sweep(lambda **params: 2 * params["p7"] + params["p50"], space, n=200, search="random", seed=0)
    assert list(sweep.importance())[:2] == ["p7", "p50"]
