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


def test_an_interrupted_one_keeps_its_runs_and_ranks_nothing_by_them(request):
    kernel = os.getpid()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores the signal.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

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


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tops", [(4, 2), (2, 3), (4, 1)], ids=["narrower", "wider", "the winner alone"])
def test_a_trial_gains_nothing_by_the_hard_seeds_that_it_missed(tops, seed):
    def train(x):
        return x + 3 * random.random() * is_there("later")  # On every seed, a smaller x is better.

    sweep = lt.sweep(train, {"x": lt.choice([0, 0.1, 0.2, 0.3])}, seed=seed, name="s")
    open("later", "w").close()
    sweep.confirm(top=tops[0], repeats=2)
    table = sweep.confirm(top=tops[1], repeats=3)
    assert agreement.check(sweep) == 0 and list(sweep.df["rank"]) == [1, 2, 3, 4]
    assert list(table.confirmed.diff()[1:]) == pytest.approx([0.1] * (tops[1] - 1))
    if tops[1] < tops[0]:
        assert sweep.df.note[3] == "ranked by the 2 fresh seeds that it shares with the others"


def test_a_sweep_and_its_loaded_twin_name_the_same_winner():
    sweep = lt.sweep(flattered, {"k": lt.choice([0, 1, 2])}, name="s")
    twin = lt.load("s")
    open("later", "w").close()
    twin.confirm(repeats=2)
    assert sweep.best.params == twin.best.params == {"k": 2}


@pytest.mark.parametrize(
    "act",
    [
        lambda old, new: old.confirm(repeats=1),
        lambda old, new: old.best.rerun(keep="k"),
        lambda old, new: new.confirm(),
    ],
    ids=["the old confirms", "the old refits", "the new confirms"],
)
@pytest.mark.usefixtures("large_artifacts")
def test_a_sweep_from_before_an_edit_of_the_space_leaves_that_edit_in_the_store(act):
    def train(k):
        lt.save("k", k)
        return {"loss": -k, "k": k}

    old = lt.sweep(train, {"k": lt.integer(0, 1)}, name="s", keep_best=1)
    new = lt.sweep(train, {"k": lt.integer(0, 3)}, name="s", keep_best=1)
    act(old, new)
    assert lt.load("s").best.params == new.best.params == {"k": 3} and new.best.load("k") == 3
