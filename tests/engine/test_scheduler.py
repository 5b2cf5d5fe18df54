"""The scheduler, the objectives and the rule for artifacts, as the functions of records that they are."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.core.curves import Curve, Detail
from labtrials.core.jobs import Limits
from labtrials.core.messages import Result
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Space
from labtrials.core.trials import Run, TrialRecord
from labtrials.engine import giving_up, scheduler
from labtrials.engine.plan import Plan
from labtrials.engine.retention import outranked
from labtrials.results.snapshot import Batch, Snapshot
from labtrials.scoring import objectives
from labtrials.scoring.metric_choice import MetricChoice
from labtrials.scoring.run_scores import with_scores
from labtrials.search.requests import starts_to_come, trials_to_come
from labtrials.sources.nested import read_arguments

pytestmark = pytest.mark.quick

REVISION = Revision(None, 1, 0, (Objective("loss"),))
SPACE = Space(read_arguments({"k": lt.choice([1, 1.0, True, "other"])}).parameters)


def run(status="ok", loss=None, **fields):
    result = Result("returned", fields.pop("returned", {} if loss is None else {"loss": loss}))
    curves = {name: Curve([(0, value)]) for name, value in fields.pop("logged", {}).items()}
    ended = Run({}, 0, status=status, content=Detail(curves), **fields)
    return with_scores(ended, result, Revision(None, 1, 0, (Objective(),)))


def sweep(*trials, keys=(1,), **fields):
    """Each trial is a run, or a list of them."""
    records = [
        objectives.judge(TrialRecord(number, {"k": key}, tuple(runs) if isinstance(runs, list) else (runs,)), REVISION)
        for number, (runs, key) in enumerate(zip(trials, itertools.cycle(keys)))
    ]
    return Snapshot(
        REVISION, SPACE, batches={"search": Batch(**{"phase": "running", "workers": 4} | fields)}
    ).with_trials(records)


def test_until_a_peak_is_known_workers_are_added_in_stages():
    state = sweep(run("running"), run("running"))
    assert scheduler.next_start(state, Plan(), 9, elapsed=0.1) is None
    assert not scheduler.next_start(state, Plan(), 9, elapsed=0.6).demand.measured
    assert scheduler.next_start(state, Plan(workers=4), 9, elapsed=0.1).demand.insists


def test_the_expected_peak_is_the_largest_but_for_a_trial_that_took_the_machine():
    state = sweep(run(loss=1, peak_memory=100), run("oom", peak_memory=9000), run("running", peak_memory=200))
    assert scheduler.next_start(state, Plan(), 9, 0).demand.peak == 220
    assert scheduler.next_start(state, Plan(limits=Limits(memory=9000)), 9, 0).demand.peak == 9900


@pytest.mark.parametrize("fields", [{"phase": "paused"}, {"phase": "stopping"}, {"workers": 1}])
def test_nothing_starts(fields):
    assert scheduler.next_start(sweep(run("running"), **fields), Plan(workers=1), 9, 9) is None


def test_an_evicted_trial_goes_first_once_there_is_more_room_and_alone_the_third_time():
    evicted = run("cancelled", displaced="evicted", beside=2, peak_memory=100)
    assert scheduler.next_start(sweep(run("running"), run("running"), [evicted, run("pending")]), Plan(), 9, 9) is None
    start = scheduler.next_start(sweep(run("running"), [evicted, run("pending")]), Plan(), 9, 9)
    assert (start.trial.number, start.demand.peak) == (1, 110)
    assert scheduler.next_start(sweep([evicted, evicted, run("pending")]), Plan(), 0, 9).demand.peak > 10**14


@pytest.mark.parametrize(("value", "halved"), [(9, 4), (2.0, 1.0), (1, None), (True, None), (float("nan"), None)])
def test_shrink_halves_whole_numbers(value, halved):
    run = Run({"b": value}, 7, status="oom")
    again = scheduler.next_attempt(TrialRecord(0, run.params, (run,)), run, Plan(shrink="b"))
    assert (again and (again.params["b"], again.seed)) == (halved and (halved, 7))


def test_like_failures_end_a_sweep_only_once_they_are_a_fair_sample():
    def gives_up(count, keys, fair=True):
        state = sweep(*[run("failed", cause="same", error="text")] * count, keys=keys)
        return giving_up.error_after(state, Plan(), state.trials[-1], set() if fair else set(range(6))) is not None

    every = (1, 1.0, True, "other")
    assert (gives_up(4, every), gives_up(5, every), gives_up(9, every[:3]), gives_up(9, every, fair=False)) == (
        False,
        True,
        False,
        False,
    )


def test_the_last_attempt_at_each_repeat_counts_for_each_objective():
    revision = Revision(None, 1, 0, (Objective("loss"), Objective("speed", maximize=True)))
    first, second = (run(loss=loss, repeat=repeat, logged={"speed": 10 * loss}) for repeat, loss in enumerate((1, 2)))
    assert objectives.judge(TrialRecord(0, {}, (run("oom"), first, second)), revision).scores == (1.5, 15)
    failed = objectives.judge(TrialRecord(0, {}, (first, run("timeout", repeat=1))), revision)
    assert (failed.status, failed.scores) == ("timeout", ())


metrics = st.dictionaries(st.sampled_from(["score", "loss", "val_loss", "other"]), st.floats(0, 9))


@given(st.lists(st.builds(run, returned=metrics, logged=metrics), max_size=4), st.randoms())
def test_the_order_of_results_never_chooses_the_metric(runs, rng):
    def scores(order):
        revision, vote = Revision(None, 1, 0, (Objective(),)), MetricChoice([], reads_as_maximized=False)
        for each in order:
            revision = vote.after(each, revision)
        return revision.metric, [objectives.judge(TrialRecord(0, {}, (each,)), revision).scores for each in runs]

    assert scores(runs) == scores(rng.sample(runs, len(runs)))


def test_each_trial_so_far_stands_for_one_start_of_its_very_value():
    state, starts = sweep(run(loss=1), run(loss=1), keys=(1, True)), [{"k": k} for k in (1, 1, 1.0, True)]
    left = starts_to_come(state, starts)
    assert repr(left) == "({'k': 1}, {'k': 1.0})"
    assert [trials_to_come(state, n, left) for n in (1, 3, 20)] == [2, 2, 3]


@pytest.mark.parametrize(
    ("better", "worse", "names", "goes"),
    [
        ({}, {}, "model", True),
        ({"unsaved": ("model",)}, {}, "note", False),
        ({}, {"keep_best": 2}, "model", False),
        ({}, {"keep": ("model",)}, "note", False),
    ],
    ids=["outranked", "by a failed save", "kept under a larger keep_best", "by one that kept something else"],
)
@pytest.mark.usefixtures("large_artifacts")
def test_whose_artifacts_go(better, worse, names, goes):
    state = sweep(run(loss=2, **worse), run(loss=1, **better))
    found = outranked(state, {0: frozenset(["model"]), 1: frozenset([names])}, keep_best=1)
    assert [trial.number for trial in found] == [0] * goes
