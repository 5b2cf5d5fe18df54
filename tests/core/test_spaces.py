import functools
import itertools
import random

import numpy as np
import pytest
from hyperopt import hp
from hyperopt.pyll import scope
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.core import plain
from labtrials.core.labels import label_of
from labtrials.core.space import Space, identity
from labtrials.core.thinning import Thinner, thin
from labtrials.search.history import random_point
from labtrials.sources.nested import read_arguments
from labtrials.storage import codec

pytestmark = pytest.mark.quick

numbers = st.floats(-1e6, 1e6)
positive = st.floats(1e-9, 1e6)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
plain_data = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars | st.just("$set"), inner),
    max_leaves=8,
)
dimensions = st.one_of(
    st.builds(lambda a, b: lt.uniform(*sorted((a, b))), numbers, numbers),
    st.builds(
        lambda a, count, step: lt.uniform(a, a + count * step, step),
        st.integers(-9, 9),
        st.floats(0, 20),
        st.sampled_from([0.1, 0.25, 3]),
    ),
    st.builds(lambda a, b: lt.loguniform(*sorted((a, b))), positive, positive),
    st.builds(
        lambda a, width, step, log: lt.integer(a, a + width, step, log),
        st.integers(1, 99),
        st.integers(0, 99),
        st.integers(1, 7),
        st.booleans(),
    ),
    st.builds(lt.choice, st.lists(plain_data, min_size=1, max_size=4)),
)


def space_of(**parameters):
    return Space(read_arguments(parameters).parameters)


@given(dimensions, st.floats(0, 1))
def test_a_draw_is_inside_its_dimension_and_survives_the_store(dimension, unit):
    key = dimension.from_unit(unit)
    stored = codec.decode_axis(plain.loads(plain.dumps(codec.encode_axis(space_of(x=dimension).axes["x"]))))
    assert dimension.contains(key)
    assert stored.dimension.contains(plain.loads(plain.dumps(key)))
    if dimension.size:
        assert dimension.from_unit(dimension.to_unit(key)) == key


@given(plain_data)
def test_plain_data_comes_back_with_its_types(value):
    assert repr(plain.loads(plain.dumps(value))) == repr(value)


def test_values_have_their_real_types_and_both_ends():
    space = space_of(a=lt.integer(1, 3), b=lt.uniform(0, 0.3, 0.1), c=lt.choice([[1, 2], (3,), None, np.int64(4)]))
    drawn = [space.real(point) for point in space.points()]
    assert space.size == len(drawn) == 48
    assert {repr(each["a"]) for each in drawn} == {"1", "2", "3"}
    assert {repr(each["b"]) for each in drawn} == {"0.0", "0.1", "0.2", "0.3"}
    assert {repr(each["c"]) for each in drawn} == {"[1, 2]", "(3,)", "None", "4"}


def test_the_ends_of_an_integer_are_as_likely_as_its_middle():
    draws = [lt.integer(1, 3).from_unit((index + 0.5) / 300) for index in range(300)]
    assert [draws.count(value) for value in (1, 2, 3)] == [100, 100, 100]


def test_conditions_nest_and_an_inactive_parameter_is_none():
    space = space_of(
        nesterov=lt.choice([True, False], when={"momentum": [0.9]}),
        momentum=lt.choice([0.0, 0.9], when={"optimizer": ["sgd", "rms"]}),
        optimizer=lt.choice({"sgd": int, "rms": float, "adam": str}),
    )
    drawn = [space.real(point) for point in space.points()]
    assert space.size == len({*map(identity, space.points())}) == 7
    assert {"optimizer": str, "momentum": None, "nesterov": None} in drawn
    assert {"optimizer": int, "momentum": 0.0, "nesterov": None} in drawn


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: lt.uniform(2, 1), "reversed"),
        (lambda: lt.loguniform(-9, -2), "not their logarithms"),
        (lambda: lt.loguniform(0, 1), "positive"),
        (lambda: lt.uniform("lr", 0, 1), "no label"),
        (lambda: lt.integer(1, 2.5), "whole numbers"),
        (lambda: lt.choice([]), "at least one"),
        (lambda: lt.choice("abc"), "list of options"),
        (lambda: lt.choice([hp.uniform("x", 0, 1)]), "cannot stand inside an option"),
        (lambda: 2 * lt.uniform(0, 1), "not a value"),
        (lambda: space_of(a=[lt.uniform(0, 1)], **{"a.0": 1}), "Two parameters have the name 'a.0'"),
        (lambda: space_of(opt=lt.choice(["sgd"]), m=lt.uniform(0, 1, when={"opts": "sgd"})), "Did you mean 'opt'"),
        (lambda: space_of(opt=lt.choice(["sgd"]), m=lt.uniform(0, 1, when={"opt": "sdg"})), "'sdg' is not in"),
        (lambda: space_of(a=lt.choice([1], when={"b": 1}), b=lt.choice([1], when={"a": 1})), "circle"),
        (lambda: space_of(a=hp.uniform("x", 0, 1), b=hp.uniform("x", 0, 2)), "label 'x'"),
    ],
)
def test_a_bad_space_is_refused_with_the_fix(make, words):
    with pytest.raises(lt.SetupError, match=words):
        make()


def test_hyperopt_expressions_give_what_hyperopt_would():
    model = hp.choice(
        "model", [{"kind": "a", "c": hp.loguniform("c", -2, 2)}, {"kind": "b", "k": 1 + hp.randint("k", 3)}]
    )
    space = space_of(
        model=model, units=scope.int(hp.quniform("units", 8, 32, 8)), p=hp.pchoice("p", [(1, "x"), (0, "y")])
    )
    drawn = [space.real(random_point(space, random.Random(seed))) for seed in range(80)]
    assert {repr(each["units"]) for each in drawn} == {"8", "16", "24", "32"}
    assert {each["model"].get("k") for each in drawn} == {None, 1, 2, 3}
    assert {each["p"] for each in drawn} == {"x"}
    wanted = {"model": {"kind": "a", "c": 0.5}, "units": 16, "p": "x"}
    assert space.real(space.locate(wanted)) == wanted


def test_labels_hold_no_address_and_tell_options_apart():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

    options = [
        Scaler(1),
        Scaler(2),
        lambda x: x,
        lambda x: -x,
        np.zeros(3),
        np.ones(3),
        functools.partial(max, 1),
        np.tanh,
    ]
    labels = [*map(label_of, options)]
    assert len(set(labels)) == len(options)
    assert labels[:2] == ["Scaler(factor=1)", "Scaler(factor=2)"]
    assert [option.key for option in lt.choice(options[::-1]).options] == labels[::-1]


@given(st.lists(st.floats(-9, 9), min_size=1, max_size=600))
def test_thinning_keeps_the_spikes_and_the_end(values):
    thinner = Thinner(exact=5, buckets_per_level=2)
    streamed = [point for step, value in enumerate(values) for point in thinner.add(step, value)] + thinner.finish()
    for kept, most in (([step for step, _ in streamed], 40), (thin(values, 20), 22)):
        assert kept == sorted(set(kept)) and kept[-1] == len(values) - 1 and len(kept) <= most
        assert {max(values), min(values)} <= {values[step] for step in kept}


def test_the_ends_of_a_log_range_are_exact():
    assert [lt.loguniform(1e-3, 1e3).from_unit(unit) for unit in (0, 1 - 1e-15)] == [1e-3, 1e3]


def test_numpy_times_arrive_as_themselves():
    days = np.array(["2020-01-01", "2020-01-02"], "M8[ns]")
    sweep = lt.sweep(lambda day: int(isinstance(day, np.datetime64)), {"day": lt.choice(days)})
    assert [(trial.params["day"], trial.score) for trial in sweep.trials] == [(day, 1) for day in days]


@given(st.floats(-1e7, 1e7), st.floats(1e-3, 1e3), st.integers(1, 2000), st.sampled_from([float, np.float32]))
def test_a_stepped_range_keeps_its_end(low, width, steps, kind):
    dimension = lt.uniform(low, high := low + width, step=kind(width / steps))
    assert (dimension.size, dimension.key_at(steps), dimension.from_unit(1)) == (steps + 1, high, high)
    assert dimension.contains(high) and dimension.key_for(high) == high


def test_a_step_that_does_not_reach_the_end_stops_before_it_and_large_integers_are_exact():
    assert [each["x"] for each in space_of(x=lt.uniform(0, 1, 0.3)).points()] == [0, 0.3, 0.6, 0.9]
    seeds = lt.integer(0, 2**63 - 1)
    assert (seeds.size, seeds.key_for(2**63 - 1), seeds.contains(2**63 - 2)) == (2**63, 2**63 - 1, True)


def test_alike_options_are_numbered_in_linear_time(monkeypatch):
    calls = []
    monkeypatch.setattr("labtrials.core.dimensions.canonical", lambda key: calls.append(key) or repr(key))
    labels = [option.label for option in lt.choice([object() for _ in range(2000)]).options]
    assert labels[:2] == ["object()", "object() #2"] and labels[-1] == "object() #2000" and len(calls) < 10_000


def test_past_a_limit_a_space_is_refused():
    with pytest.raises(lt.SetupError, match="can have 1,000,000 options"):
        lt.choice(itertools.count())
    with pytest.raises(lt.SetupError, match="the limit is 10,000"):
        space_of(**{f"p{index}": lt.uniform(0, 1) for index in range(10_001)})


def test_a_long_chain_of_conditions_is_walked():
    chain = {f"p{index}": lt.choice([0, 1], when={f"p{index - 1}": 1} if index else None) for index in range(1100)}
    assert [len(point) for point in itertools.islice(space_of(**chain).points(), 3)] == [1, 2, 3]
