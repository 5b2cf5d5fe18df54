"""The evidence of confirmations adds up."""

import os
import random
import signal
import time

import pytest
from support import agreement
from support.waiting import is_there

import labtrials as lt


def flattered(k):
    """The search has the order backwards."""
    return (-k if is_there("later") else k) + random.random() / 100


def test_a_second_one_builds_on_the_first():
    sweep = lt.sweep(flattered, {"k": lt.choice([0, 1, 2, 3])}, name="s")
    open("later", "w").close()
    sweep.confirm(top=4, repeats=2)
    table = lt.load("s").confirm(top=2, repeats=3)
    sweep = lt.load("s")
    fresh = sweep.runs.query("purpose == 'confirm'").groupby("trial")
    assert list(table.number) == [3, 2] and agreement.check(sweep) == 3 and sweep.front == [sweep.best]
    assert list(fresh.seed.nunique()) == [2, 2, 5, 5] and list(sweep.df["rank"]) == [4, 3, 2, 1]
    assert list(sweep.df.confirmed) == pytest.approx(list(fresh.score.mean()))
    assert list(table.error[::-1]) == pytest.approx(list(fresh.score.sem())[2:])


def test_a_sweep_that_is_behind_its_store_adds_to_what_that_has():
    sweep = lt.sweep(flattered, {"k": lt.choice([0])}, name="s")
    lt.load("s").confirm(repeats=3)
    sweep.confirm(repeats=2)
    assert list(sweep.runs.purpose).count("confirm") == 5 and agreement.check(sweep) == 0


def test_an_interrupted_one_keeps_its_runs_and_ranks_nothing_by_them():
    kernel = os.getpid()

    def train(k):
        os.mkdir(f"run-{len(os.listdir())}")
        if os.path.isdir("run-7") and not os.path.isdir("run-8"):
            os.kill(kernel, signal.SIGINT)
            time.sleep(30)
        return k + random.random()

    sweep = lt.sweep(train, {"k": lt.choice([0, 1])}, workers=1)
    with pytest.raises(KeyboardInterrupt):
        sweep.confirm(repeats=3)
    assert "confirmed" not in sweep.df and list(sweep.runs.purpose).count("confirm") == 5
    assert len(sweep.confirm(repeats=3)) == 2 and len(os.listdir()) == 9


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_the_same_folds_again_do_not_shrink_the_error(noise):
    sweep = lt.sweep(
        lambda k: [0, 3, 9][lt.current().repeat] + noise * random.random(), {"k": lt.choice([0])}, repeats=3
    )
    assert sweep.confirm(repeats=8).error[0] == pytest.approx(sweep.best.score_error, rel=1e-3)
    assert list(sweep.runs.fold) == [0, 1, 2] * 4


def test_the_front_goes_by_the_confirmed_scores():
    def train(k):
        return {"loss": flattered(k), "cost": k if is_there("later") or k < 2 else 0}

    sweep = lt.sweep(train, {"k": lt.choice([0, 1, 2])}, minimize=["loss", "cost"])
    assert [trial.number for trial in sweep.front] == [0]
    open("later", "w").close()
    sweep.confirm(repeats=2)
    assert [trial.number for trial in sweep.front] == [2, 1, 0] and agreement.check(sweep) == 2


def test_a_mark_that_appears_is_named_and_stops_only_more_trials(capsys):
    sweep = lt.sweep(lambda k: k + os.path.exists("mark"), {"k": lt.integer(0, 9)}, n=1)
    open("mark", "w").close()
    sweep.confirm(repeats=1)
    assert "these runs will find the file mark" in capsys.readouterr().out
    with pytest.raises(lt.SetupError, match="the file mark changed"):
        sweep.more(1)
