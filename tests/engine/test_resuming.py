"""Trials that are cut off, budgets that are spent, and trials that are trained further, with plain loops."""

import os
import time
from pathlib import Path

import pytest
from support.waiting import is_there, wait_until

import labtrials as lt
from labtrials.core.curves import Curve, Detail
from labtrials.core.jobs import Limits
from labtrials.core.messages import Ended
from labtrials.core.trials import Run, TrialRecord
from labtrials.engine.failures import FailureClassifier
from labtrials.storage.legacy.budgets import seconds_spent
from labtrials.ui.feed import Feed
from labtrials.ui.reproduce import code_for

SPACE = {"lr": lt.choice([0.1, 0.2])}


def wait_if_told():
    if is_there("cut"):
        os.rename("cut", "reached")
        time.sleep(600)


def loop(lr, epochs=6, steps="given", every=1):
    file = lt.current().dir / "epoch.txt"
    start = int(file.read_text()) if file.exists() and every else 0
    for epoch in range(start, epochs):
        if epoch == 3:
            time.sleep(0.3)
            wait_if_told()
        lt.log(step=epoch if steps == "given" else None, val_loss=lr / (1 + epoch))
        if every and (epoch + 1) % every == 0:
            file.write_text(str(epoch + 1))
    return {"start": start, "resumed": lt.current().resumed if every else None}


def cut_off(function, space, **options):
    Path("cut").touch()
    sweep = lt.sweep(function, space, name="night", workers=1, background=True, **options)
    wait_until(lambda: is_there("reached"))
    sweep.stop()
    os.remove("reached")
    return sweep


@pytest.mark.parametrize(
    ("steps", "every", "start"), [("given", 1, 3), ("counted", 1, 3), ("given", 2, 2), ("counted", 0, 0)]
)
def test_a_trial_goes_on_with_its_number_folder_and_curve(steps, every, start):
    space = SPACE | {"steps": steps, "every": every}
    (first,) = cut_off(loop, space).trials
    assert len(lt.load("night").trials[0].metrics["val_loss"]) == 3
    sweep = lt.sweep(loop, space, name="night", workers=1)
    resumed, other = sweep.trials
    assert (resumed.number, resumed.params, resumed.value["start"]) == (0, first.params, start)
    assert resumed.metrics["val_loss"] == [(epoch, first.params["lr"] / (1 + epoch)) for epoch in range(6)]
    assert (resumed.value["resumed"], other.value["resumed"]) == ((True, False) if every else (None, None))
    own = resumed._record.run.finished - resumed._record.run.started
    # Its time is that of all the training which it kept.
    assert resumed.duration > first.duration + 0.3 if every else resumed.duration <= own


@pytest.mark.parametrize("isolation", ["clean", "spawn"])
def test_so_it_does_on_each_path(isolation):
    cut_off(loop, SPACE, isolation=isolation, n=1)
    assert lt.sweep(loop, SPACE, name="night", isolation=isolation, n=1).best.value == {"start": 3, "resumed": True}


def test_a_checkpoint_that_was_cut_in_half_costs_only_a_new_start():
    (trial,) = cut_off(loop, SPACE, n=1).trials
    (trial.dir / "epoch.txt").write_text("")
    (trial,) = lt.sweep(loop, SPACE, name="night", n=1).trials
    assert (trial.status, trial.value) == ("ok", {"start": 0, "resumed": False})
    assert "could not resume" in trial.output


def test_the_baseline_is_resumed_too():
    cut_off(loop, SPACE, baseline={"lr": 0.7})
    sweep = lt.sweep(loop, SPACE, name="night", baseline={"lr": 0.7})
    assert (sweep.baseline.number, sweep.baseline.value["start"], len(sweep.trials)) == (0, 3, 3)


def test_more_resumes_a_trial_of_an_unnamed_sweep():
    Path("cut").touch()
    sweep = lt.sweep(loop, SPACE, workers=1, background=True)
    wait_until(lambda: is_there("reached"))
    sweep.stop()
    assert sweep.more(1).wait(30)
    assert [trial.value["start"] for trial in sweep.trials] == [3]


def test_a_budget_counts_what_has_been_spent(capsys):
    def run(budget):
        return lt.sweep(
            lambda x: time.sleep(0.1) or x, {"x": lt.uniform(0, 1)}, name="night", budget=budget, search="random"
        )

    done = run(1)._state.done
    capsys.readouterr()
    assert run(0.5)._state.done == done > 0
    assert "raise it and run the cell again" in capsys.readouterr().out
    longer = run(2)
    assert longer._state.done > done
    assert 1.5 < longer._state.revision.spent < 3.2


@pytest.mark.quick
def test_what_an_earlier_release_spent_is_the_time_that_its_runs_covered():
    spans = [(100, 10), (105, 10), (106, 1), (500, 2), (0, 7)]
    trials = [TrialRecord(0, {}, (Run({}, 0, started=start, duration=length),)) for start, length in spans]
    assert seconds_spent(trials) == 17


@pytest.mark.quick
def test_a_curve_is_cut_before_a_step():
    curve = Curve([(0, 5), (1, 4), (3, 2)])
    assert [len(curve.before(step)) for step in (0, 1, 2, 9)] == [0, 1, 2, 3]


def test_extended_trials_rank_only_among_themselves():
    sweep = lt.sweep(loop, {"lr": lt.choice([0.3, 0.1, 0.2]), "epochs": 2}, name="short")
    best = sweep.best
    further = sweep.extend({"epochs": 3}, top=2)
    assert [(trial.params["lr"], trial.value["start"], trial.score) for trial in further] == [
        (0.1, 2, 0.1 / 3),
        (0.2, 2, 0.2 / 3),
    ]
    assert sweep.best == best
    assert (best.dir / "epoch.txt").read_text() == "2"
    rows = lt.load("short").df[3:]
    assert (list(rows.purpose), rows["rank"].isna().all()) == (["extend"] * 2, True)
    assert rows.note.iloc[1].endswith("trained further; rank 2 of 2 such trials")
    assert sweep.extend({"epochs": 3}, top=2) == further, "Run All must not train them again"
    assert sweep.extend({"epochs": 5}, top=1)[0].value["start"] == 3


def test_the_dashboard_names_the_best_extended_trial():
    sweep = lt.sweep(loop, {"lr": lt.choice([0.3, 0.1, 0.2]), "epochs": 2})
    feed = Feed(sweep._state)
    best = sweep.extend({"epochs": 4}, top=2)[0]
    for each in (feed, Feed(sweep._state)):
        finding = each.everything(sweep._state)["head"]["advice"][0]
        assert finding.startswith(f"Trained further, trial {sweep.best.number} does best")
        assert finding.endswith(f" 0.025, as trial {best.number}.")


def test_an_extended_trial_is_copied_as_code_that_trains_as_long():
    sweep = lt.sweep(loop, SPACE | {"epochs": 2}, name="short")
    (further,) = sweep.extend({"epochs": 3}, top=1)
    again = eval(code_for(sweep._study, further._record), {"lt": lt})
    assert (again.params, again.score, again.value["start"]) == (further.params, further.score, 0)


def test_advice_to_train_for_longer_ends_once_it_is_taken():
    def falling(lr, epochs):
        file = lt.current().dir / "epoch.txt"
        for epoch in range(int(file.read_text()) if file.exists() else 0, epochs):
            lt.log(step=epoch, val_loss=lr + 1 - epoch / 100)
            file.write_text(str(epoch + 1))

    sweep = lt.sweep(falling, SPACE | {"epochs": 10})
    assert "Raise epochs" in str(sweep.advice)
    sweep.extend({"epochs": 20}, top=1)
    assert "Raise epochs" not in str(sweep.advice)


def test_a_loop_is_not_recorded_as_shorter_than_it_was_trained():
    sweep = lt.sweep(loop, SPACE)
    with pytest.raises(lt.TrialError, match="took no step"):
        sweep.extend({"epochs": 2}, top=1)


def test_each_repeat_is_extended():
    sweep = lt.sweep(loop, SPACE | {"epochs": 1}, repeats=2)
    (further,) = sweep.extend({"epochs": 2}, top=1)
    assert [run.value["start"] for run in further._record.current] == [1, 1]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "needs the new length"),
        ({"epochs": 1}, "has epochs=2 already"),
        ({"epochs": "60"}, "is no number"),
        ({"epoch": 5}, "Did you mean 'epochs'"),
        (60, "must be a dict"),
    ],
)
def test_extend_refuses_what_is_no_longer_training(params, message):
    sweep = lt.sweep(loop, SPACE | {"epochs": 2})
    with pytest.raises(lt.SetupError, match=message):
        sweep.extend(params)
    assert len(sweep.trials) == 2


def test_a_loop_without_a_checkpoint_is_told_what_to_write():
    sweep = lt.sweep(lambda lr, epochs=1: lr / epochs, SPACE)
    with pytest.raises(lt.SetupError, match=r"state is gone.*checkpoint in lt.current\(\).dir"):
        sweep.extend({"epochs": 5})


@pytest.mark.quick
@pytest.mark.parametrize(
    ("steps", "status"), [((1, 2, 3, 4), "cancelled"), ((5, 5, 5), "crashed"), ((1, 5, 5), "cancelled")]
)
def test_only_a_trial_that_gets_no_further_is_blamed_for_its_lost_workers(steps, status):
    runs = [Run({}, 0, displaced="lost", content=Detail({"loss": Curve([(step, 1)])})) for step in steps]
    failure = FailureClassifier(Limits(), False, False).failure(
        TrialRecord(0, {}, tuple(runs)), Ended(0, verdict="lost"), "", {}
    )
    assert failure.status == status
