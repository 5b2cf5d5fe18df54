import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.api.magic_line import parse_line
from labtrials.core import pareto
from labtrials.core.options import read_options
from labtrials.core.requirements import Requirement
from labtrials.search.gp.hypervolume import OpenRegion
from labtrials.search.gp.model import Prediction

pytestmark = pytest.mark.quick


def limits(given):
    return [(each.metric, each.operator, each.bound) for each in read_options({"require": given}).require]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" latency<=2e-2 ", [("latency", "<=", 0.02)]),
        ("0.9 ≤ val/f1", [("val/f1", ">=", 0.9)]),
        ("-1 < x =< 1", [("x", ">", -1), ("x", "<=", 1)]),
        ("params < 1,000,000, duration < 1m 30s", [("params", "<", 1e6), ("duration", "<", 90)]),
        ("peak_memory < 1.5 GiB and 2nd > 1_000", [("peak_memory", "<", 1.5 * 2**30), ("2nd", ">", 1000)]),
        (["a<1", "a<1"], [("a", "<", 1)]),
        ("", []),
    ],
)
def test_limits_as_people_type_them(typed, meant):
    assert limits(typed) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("latency = 3", "one of <, <="),
        ("latency < 20ms", "in the unit that the trial has latency in"),
        ("latency < 0,02", "needs a metric"),
        ("peak_memory < 500", "ambiguous"),
        ("a < b", "not a number"),
        ("a < nan", "not a number"),
        ("1 < 2", "names no metric"),
        ("a < __import__('os').getpid()", "not a number"),
        ("a < 1 or b < 1", "not a number"),
        (lambda trial: True, "as text"),
        ("a" * 10**6, "1,000 characters"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_a_limit_that_cannot_be_read_is_refused(typed, cause):
    with pytest.raises(lt.SetupError, match=cause):
        limits(typed)


@given(
    st.from_regex(r"[b-z_][a-z0-9_/.@]{0,8}", fullmatch=True),
    st.sampled_from(["<", "<=", ">", ">="]),
    st.integers(-9999, 9999),
)
def test_a_limit_reads_back_from_its_text(metric, operator, number):
    assert limits(str(Requirement(metric, operator, number / 100))) == [(metric, operator, number / 100)]


@given(st.text("ab 01.,<>=e-[]'", max_size=14))
def test_any_text_is_read_or_refused(text):
    try:
        assert all(metric and np.isfinite(bound) for metric, _, bound in limits(text))
    except lt.SetupError as error:
        assert "cannot be read" in str(error)


@pytest.mark.parametrize(
    ("line", "goals", "require"),
    [
        ("--maximize a --minimize b,c s", "+a -b -c", []),
        ("--minimize b , c --maximize", "-b -c +score", []),
        ("--minimize a --minimize 'b,c'", "-a -b,c", []),
        ("--minimize {names} --require {caps}", "-a -b", ["a < 1", "b > 2"]),
        ("--require a < 1 --require 'b>2' \"c <= 3\"", "-None", ["a < 1", "b > 2", "c <= 3"]),
        ("--require=a<=1, peak_memory < 2 GB", "-None", ["a <= 1", "peak_memory < 2 GB"]),
    ],
)
def test_objectives_and_limits_on_the_line(line, goals, require):
    options = read_options(parse_line(line, {"names": ["a", "b"], "caps": ["a < 1", "b > 2"]}))
    assert " ".join(f"{'+' if each.maximize else '-'}{each.metric}" for each in options.objectives) == goals
    assert [*map(str, options.require)] == require


@pytest.mark.parametrize(
    ("options", "cause"), [({"minimize": [*"abcde"]}, "the limit is 4"), ({"minimize": "a", "maximize": "a"}, "twice")]
)
def test_objectives_that_cannot_be(options, cause):
    with pytest.raises(lt.SetupError, match=cause):
        read_options(options)


results = st.integers(2, 4).flatmap(lambda count: st.lists(st.tuples(*[st.integers(0, 3)] * count), min_size=1))


@given(results)
def test_the_front_is_what_nothing_beats(found):
    expected = {a for a in found if not any(b != a and pareto.no_worse(b, a) for b in found)}
    assert pareto.undominated(found, tuple) == sorted(expected)


@given(results)
def test_with_no_doubt_the_expected_gain_is_the_count_of_cells_gained(found):
    new, *front = found
    count = len(new)
    cells = itertools.product(range(4), repeat=count)
    gained = sum(
        pareto.no_worse(new, cell) and not any(pareto.no_worse(each, cell) for each in front) for cell in cells
    )
    region = OpenRegion(np.array(front, float).reshape(-1, count), np.full(count, -1.0), np.full(count, 4.0))
    expected = region.log_expected_gain([Prediction(np.array([each], float), np.array([1e-6])) for each in new])
    assert np.exp(expected[0]) == pytest.approx(gained, abs=1e-3)
