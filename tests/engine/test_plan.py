"""A sweep does what was asked, and says what it leaves out."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

import labtrials as lt

X = {"x": lt.uniform(0, 1)}


def test_a_budget_alone_is_used_up():
    sweep = lt.sweep(lambda x: x, X, budget=3, search="random")
    assert len(sweep.trials) > 20 and "short of" not in repr(sweep)
    assert len(lt.sweep(lambda k: k, {"k": lt.integer(1, 23)}, budget=100, search="random").trials) == 23


def test_patience_alone_goes_on_while_it_gains_and_ends_if_nothing_ever_scores():
    def never(x):
        raise lt.Pruned

    options = {"patience": 2, "workers": 1, "search": "random"}
    assert len(lt.sweep(lambda x: abs(lt.current().number - 22), X, **options).trials) == 25
    assert len(lt.sweep(never, X, **options).trials) == 20


def test_new_starts_run_on_a_full_sweep_and_only_once():
    def sweep(*starts):
        return lt.sweep(lambda x: x, X, name="s", n=2, start_from=[{"x": x} for x in starts])

    sweep(0.5)
    assert list(sweep(0.25, 0.125).df.x)[2:] == [0.25, 0.125] and len(sweep(0.25, 0.5).trials) == 4
    with pytest.warns(lt.LabtrialsWarning, match="3 points, and n lets only the first 2 run"):
        sweep(0.5, 0.25, 0.75)


@pytest.mark.parametrize(("option", "values"), [("require", "duration < {}"), ("trial_timeout", "{}")])
def test_a_loosened_limit_runs_again_what_it_stopped(option, values):
    def sweep(seconds):
        options = {option: values.format(seconds), "name": "s", "prune": True, "background": True}
        return lt.sweep(lambda x: time.sleep(1) or x, X, n=2, **options)

    first = sweep("0.2s")
    with contextlib.suppress(lt.TrialError):
        first.wait()
    again = sweep("1m")
    assert again.wait() and list(again.df.x[2:]) == list(first.df.x) and again.best.number > 1
    assert set(again.df.note[:2]) == {"ended by a limit that has been loosened since"}


def test_trials_of_a_space_that_is_gone_have_no_score():
    def train(x=100):
        return x + lt.suggest("y", lt.uniform(0, 1))

    lt.sweep(train, {"x": lt.choice([1, 2])}, n=2, name="s")
    frame = lt.sweep(train, n=2, name="s").df
    assert (
        frame.score.min() >= 100 and frame.note[0] == "outside today's space; not ranked" and frame.result_score[0] < 3
    )


KILLED = """
import os, sys, time, labtrials as lt
kernel = os.getpid()
def train(x):
    if x == 0 and os.environ["DIES"]:
        while sum(trial.status == "ok" for trial in lt.load("s").trials) < 3: time.sleep(0.05)
        os.kill(int(os.environ["KERNEL"]), 9)
        time.sleep(30)
    return x
os.environ["KERNEL"] = str(kernel)
starts, tell = [{"x": 3}, {"x": 0}], lambda trial: print(trial.score, flush=True)
lt.sweep(train, {"x": lt.integer(0, 3)}, name="s", workers=2, start_from=starts, callback=tell)
"""


def test_a_callback_hears_every_finished_trial_after_a_kill():
    def run(dies):
        done = subprocess.run([sys.executable, "-c", KILLED], env=os.environ | {"DIES": dies}, capture_output=True)
        assert done.returncode == (-signal.SIGKILL if dies else 0), done.stderr
        return [float(word) for word in done.stdout.split()]

    before, after = run("yes"), run("")
    assert set(before + after) == {0, 1, 2, 3} and {1, 2}.isdisjoint(before) and run("") == []
    assert lt.load("s").revision == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"prune": True, "repeats": 2}, "screens none at low fidelity first, since a short run shows nothing of the"),
        ({"prune": True, "workers": 1}, "takes an n of 8"),
        ({"seed": 0, "budget": 60, "workers": 2}, "the seed does not repeat this sweep"),
        ({"search": "grid"}, "The grid has 1,000 settings, and n lets only the first 1 run."),
        ({"store": "elsewhere"}, "only a named sweep is stored"),
    ],
)
def test_what_is_switched_off_is_said(options, said, capsys):
    lt.sweep(lambda k: lt.log(loss=k) or lt.log(loss=k), {"k": lt.integer(1, 1000)}, n=1, **options)
    assert said in capsys.readouterr().out


def test_what_does_not_apply_is_said_or_refused(kernel):
    assert "no dimensions, so it runs once" in kernel.run("%%trial -n 30\n1").stdout
    assert "only a named sweep is stored" in kernel.fails("%%trial --resume\n1")


def test_results_have_what_the_cell_assigned_and_labels_stay_labels(kernel):
    kernel.run(
        "%%trial s\nimport numpy as np\ncolumns = lt.choice({'few': ['a'], 'all': ['a', 'b']})\nrounds = 123\n"
        "{'score': len(columns), 'folds': np.array([0.5, 1]), 'rows': np.zeros(10**6), 'model': object(), 'n': [1]}"
    )
    assert kernel.value("s.best.results, s.best.value, list(s.df['columns']), s.best.params") == (
        {"rounds": 123, "score": 1},
        {"score": 1, "folds": [0.5, 1], "n": [1]},
        ["few", "all"],
        {"columns": ["a"]},
    )
