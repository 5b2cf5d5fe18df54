"""Where a worker stops a run, given the rule and the curve."""

import dataclasses
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labtrials.core.errors import Pruned
from labtrials.core.measurements import Measurement
from labtrials.core.messages import PruneRule, Rung
from labtrials.worker.pruning import PruneCheck

pytestmark = pytest.mark.quick

RUNGS = (Rung(step=2, threshold=5, since=1, reach=0), Rung(step=6, threshold=3, since=3, reach=0))
RULE = PruneRule("loss", 1, RUNGS, goal=1)
HOPELESS = [9] * 8
CURVES = st.lists(st.integers(0, 9), max_size=9)


def stop_of(curve, rule=RULE, latest=None, facts=None, fit=0, may_stop=lambda step: True):
    """The step at which the run is stopped, if it is."""
    check = PruneCheck(rule, lambda: latest)
    for step, value in enumerate(curve):
        try:
            check.after({"loss": (step, value)}, fit, may_stop(step), lambda name: facts)
        except Pruned:
            return step
    return None


@given(CURVES)
def test_a_run_stops_at_the_first_rung_that_its_best_value_so_far_misses(curve):
    missed = [rung.step for rung in RUNGS if rung.step < len(curve) and min(curve[: rung.step + 1]) > rung.threshold]
    assert stop_of(curve) == min(missed, default=None)


@given(CURVES)
def test_maximising_mirrors_minimising(curve):
    assert stop_of([-value for value in curve], dataclasses.replace(RULE, sign=-1)) == stop_of(curve)


@pytest.mark.parametrize(("curve", "stop"), [([30, 20, 10], None), ([30, 11, 10], 2)])
def test_a_slow_starter_goes_on_only_if_its_pace_would_reach_the_goal(curve, stop):
    rule = PruneRule("loss", 1, (Rung(step=2, threshold=5, since=1, reach=2),), goal=1)
    assert stop_of(curve, rule) == stop


@pytest.mark.parametrize(
    ("curve", "stop"), [([math.nan] * 8, 2), ([2] + [math.nan] * 7, None), ([math.nan, 2, 2], None)]
)
def test_nan_neither_counts_as_good_nor_undoes_a_good_value(curve, stop):
    assert stop_of(curve) == stop


def test_the_controllers_latest_threshold_counts_and_not_the_one_at_the_start():
    tighter = dataclasses.replace(RULE, rungs=(RUNGS[0]._replace(threshold=2),))
    assert (stop_of([4, 4, 4]), stop_of([4, 4, 4], latest=tighter)) == (None, 2)


@pytest.mark.parametrize("change", [{"metric": "val_loss"}, {"sign": -1}])
def test_a_curve_that_is_no_longer_the_score_stops_nothing(change):
    assert stop_of(HOPELESS, latest=dataclasses.replace(RULE, **change)) is None


@pytest.mark.parametrize(
    ("own", "stop"),
    [
        (Measurement(data="validation"), 2),
        (Measurement(data="training"), None),
        (Measurement(data="validation", scale="class weights"), None),
    ],
)
def test_only_a_curve_like_the_others_is_held_to_their_thresholds(own, stop):
    assert stop_of(HOPELESS, dataclasses.replace(RULE, like=Measurement(data="validation")), facts=own) == stop


def test_a_rung_that_passes_where_the_run_cannot_stop_is_checked_at_the_next_chance():
    assert stop_of(HOPELESS, may_stop=lambda step: step >= 4) == 4


def test_a_later_fit_is_not_held_to_the_rungs_of_the_first():
    assert stop_of(HOPELESS, fit=1) is None


def test_the_controller_is_asked_only_at_rungs_and_other_metrics_stop_nothing():
    asked = []
    check = PruneCheck(RULE, lambda: asked.append(step))
    for step in range(100):
        check.after({"accuracy": (1000 * step, 99)}, 0, True, None)
        check.after({"loss": (step, 0)}, 0, True, None)
    assert asked == [2, 6] and not check.is_open


def test_a_trial_of_several_fits_is_judged_by_its_first_when_the_second_begins():
    rule = PruneRule("loss", 1, (), goal=1, first_fit_threshold=5)
    good, bad = PruneCheck(rule, lambda: None), PruneCheck(rule, lambda: None)
    good.after({"loss": (0, 4)}, 0, True, None)
    bad.after({"loss": (0, 6)}, 0, True, None)
    good.after({"loss": (1, 99)}, 1, True, None)
    with pytest.raises(Pruned, match="first fit"):
        bad.after({"loss": (1, 0)}, 1, True, None)
