"""Where a logged value lands on its curve, and when a new fit is taken to begin."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labtrials.worker.steps import Steps

pytestmark = pytest.mark.quick


@given(st.lists(st.sampled_from(["loss", "val_loss", "lr"])))
def test_each_metric_counts_its_own_steps(names):
    steps = Steps()
    assert [steps.place(name, None) for name in names] == [
        names[:index].count(name) for index, name in enumerate(names)
    ]


@given(st.lists(st.floats(0, 1e9)).map(sorted))
def test_steps_that_never_fall_are_kept_as_given(given_steps):
    steps = Steps()
    assert [steps.place("loss", step) for step in given_steps] == given_steps
    assert (steps.fit, steps.restarted) == (0, [])


@given(st.integers(0, 50), st.integers(1, 100), st.lists(st.integers(2, 6), min_size=2, max_size=4))
def test_folds_never_overlap_whatever_their_first_step_and_stride(first, stride, lengths):
    steps = Steps()
    placed = [steps.place("loss", first + stride * index) for length in lengths for index in range(length)]
    assert placed == sorted(set(placed))
    assert steps.restarted == ["loss"] * (len(lengths) - 1)


def test_a_value_without_a_step_follows_the_last_one_that_had_one():
    steps = Steps()
    assert [steps.place("loss", step) for step in (10, 20, None, None)] == [10, 20, 21, 22]


def test_going_back_to_a_checkpoint_is_no_new_fit():
    steps = Steps()
    assert [steps.place("loss", step) for step in (0, 1, 2, 3, 4, 2, 3)] == [0, 1, 2, 3, 4, 2, 3]
    assert steps.fit == 0


def test_batch_numbers_that_start_again_in_each_epoch_begin_no_fit():
    steps = Steps()
    for epoch in range(6):
        steps.place("val_loss", epoch)
        for batch in range(5):
            steps.place("loss", batch)
    assert steps.fit == 0 and steps.next == {"val_loss": 6, "loss": 30}


@pytest.mark.parametrize(("epochs", "fit", "first_fit"), [(1, 0, {}), (5, 5, {"loss": 5})])
def test_a_fit_for_each_epoch_is_one_fit_and_longer_ones_are_several(epochs, fit, first_fit):
    steps = Steps()
    for _ in range(6):
        steps.begin_a_fit()
        for _ in range(epochs):
            steps.place("loss", None)
    assert (steps.fit, steps.first_fit) == (fit, first_fit)
