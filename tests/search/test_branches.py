"""What is learnt of suggested parameters, from programs made at random."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.core import branches
from labtrials.core.space import Space
from labtrials.core.suggestions import Position
from labtrials.search.history import random_point
from labtrials.sources.nested import read_arguments

pytestmark = pytest.mark.quick


@st.composite
def spaces(draw):
    """Each parameter may hang on a stretch of an earlier one's values."""
    dimensions = {}
    for at in range(draw(st.integers(1, 6))):
        low, parent = draw(st.integers(0, 2)), draw(st.none() | st.sampled_from([*dimensions] or [None]))
        when = parent and {parent: range(low, draw(st.integers(low + 1, 3)))}
        dimensions[f"p{at}"] = lt.integer(0, 2, when=when) if draw(st.booleans()) else lt.choice([0, 1, 2], when=when)
    return Space(read_arguments(dimensions).parameters)


def learnt_from(paths):
    space = Space({}, open=True)
    for count in range(len(paths)):
        space = branches.learn(space, [paths[count]], lambda count=count: paths[: count + 1])
    return space


@given(spaces(), st.integers())
def test_the_conditions_fit_every_trial_and_end_up_as_the_programs(truth, seed):
    points = list(truth.points())
    random.Random(seed).shuffle(points)
    paths = [branches.Path(point, {name: truth.axes[name].dimension for name in point}, True) for point in points]
    space = learnt_from(paths)
    assert all(map(space.contains, points)) and branches.learn(space, paths, list) is space
    assert sorted(map(sorted, map(dict.items, space.points()))) == sorted(map(sorted, map(dict.items, points)))


def test_a_name_with_several_ranges_is_a_position_and_no_parent():
    one, two, rate = lt.integer(0, 1), lt.integer(0, 2), lt.uniform(0, 1)
    paths = [
        branches.Path({"k": 1, "rate": 0.5}, {"k": one, "rate": rate}, True),
        branches.Path({"k": 0}, {"k": one}, True),
        branches.Path({"k": 2}, {"k": two}, False),
    ]
    assert learnt_from(paths[:2]).axes["rate"].conditions == ({"k": {"1"}},)
    space = learnt_from(paths)
    assert isinstance(space.axes["k"].dimension, Position) and space.axes["rate"].erratic
    assert random_point(space, random.Random(0)).keys() == {"k", "rate"}
