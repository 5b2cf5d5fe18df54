"""Importance where a surface of few terms could go wrong. `test_searchers.py` has functions whose answer is known."""

import math
import random

import pytest

import labtrials as lt
from labtrials.analysis.surface import Surface
from labtrials.core.space import Space
from labtrials.search.encoding import Encoding
from labtrials.search.history import random_point
from labtrials.sources.nested import read_arguments

pytestmark = pytest.mark.quick


def shares(function, dimensions, n):
    space, rng = Space(read_arguments(dimensions).parameters), random.Random(0)
    points, encoding = [random_point(space, rng) for _ in range(n)], Encoding(space)
    surface = Surface(encoding, [(point, function(point)) for point in points])
    return dict(zip(encoding.names, surface.shares, strict=True))


def unit(names):
    return {name: lt.uniform(0, 1) for name in names}


def test_an_interaction_with_no_main_effect_is_found_among_many_parameters():
    found = shares(lambda p: (p["s"] - 0.5) * (p["t"] - 0.5), unit("abcdefghijklmnopqrst"), 150)
    assert [found["s"], found["t"]] == pytest.approx([0.5, 0.5], abs=0.07)


def test_one_loss_that_blew_up_does_not_hide_the_trend():
    first = iter([1e30])
    found = shares(lambda p: next(first, 2 * p["a"]), unit("abc"), 60)
    assert max(found, key=found.get) == "a" and found["a"] > 0.5


def test_a_loss_that_spans_powers_of_ten():
    found = shares(lambda p: math.exp(10 * p["a"] + 3 * p["b"]), unit("abc"), 40)
    assert found["a"] > found["b"] > 0.1 and found["c"] < 0.01


def test_a_parent_shares_in_the_effect_of_its_child():
    dimensions = {"on": lt.choice(["yes", "no"]), "x": lt.uniform(-1, 1, when={"on": "yes"}), "y": lt.uniform(0, 1)}
    found = shares(lambda p: p.get("x", 0), dimensions, 40)
    assert [found["on"], found["x"], found["y"]] == pytest.approx([1 / 3, 2 / 3, 0], abs=0.07)
