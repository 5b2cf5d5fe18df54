import math
import os
import random
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest
from hyperopt import hp
from support.waiting import is_alive, wait_until

import labtrials as lt

X = {"x": lt.uniform(-1, 1)}


def square(x):
    return x * x


def test_each_trial_has_a_process_and_a_tmpdir_that_go_with_it(isolation):
    def where(x):
        Path(tempfile.gettempdir(), "scrap").touch()
        (lt.current().dir / "own").write_text(str(lt.current().params))
        return {
            "loss": x,
            "pid": os.getpid(),
            "cwd": os.getcwd(),
            "tmp": os.environ["TMPDIR"],
            "dir": str(lt.current().dir),
        }

    trials = lt.sweep(where, X, n=3, isolation=isolation).trials
    assert len({trial.pid for trial in trials} - {os.getpid()}) == len({trial.value["tmp"] for trial in trials}) == 3
    for trial in trials:
        assert (trial.value["pid"], trial.value["cwd"]) == (trial.pid, os.getcwd())
        assert not is_alive(trial.pid) and not os.path.exists(trial.value["tmp"])
        assert Path(trial.value["dir"], "own").read_text() == str(trial.params)


def test_outside_a_trial_the_helpers_do_nothing():
    assert (lt.log(loss="anything"), lt.save("a", 1), lt.current()) == (None, None, None)


def test_a_seed_repeats_a_serial_sweep_on_every_path():
    def noisy(x):
        return x + random.random() + np.random.rand()

    runs = [
        [(t.params, t.seed, t.score) for t in lt.sweep(noisy, X, n=3, seed=5, workers=1, isolation=how).trials]
        for how in ("fork", "clean", "spawn", "none")
    ]
    assert runs[0] == runs[1] == runs[2] == runs[3]
    assert len({score - params["x"] for params, _, score in runs[0]}) == 3
    params, seed, score = runs[0][1]
    assert lt.run(noisy, params, seed=seed).score == score


@pytest.mark.parametrize(
    ("returned", "logged", "options", "score"),
    [
        (np.float32(0.5), {"loss": 9}, {}, 0.5),
        (np.array([2]), {}, {}, 2),
        ({"loss": 3, "other": 1}, {"val_loss": 9}, {}, 3),
        ({"score": 4, "loss": 3}, {}, {}, 4),
        (None, {"loss": 9, "val_loss": 5}, {}, 5),
        (True, {"loss": 6}, {}, 6),
        ({"auc": 7}, {"auc": 9}, {"maximize": "auc"}, 7),
        (9, {"auc": 8}, {"maximize": "auc"}, 8),
        ("text", {}, {}, None),
    ],
)
def test_where_the_score_is_looked_for(returned, logged, options, score):
    trial = lt.run(lambda: (lt.log(**logged), returned)[1], **options)
    assert (trial.status, trial.score) == ("ok", score)


def test_direction():
    space = {"x": lt.choice([1, 2, 3])}
    assert lt.sweep(square, space).best.params == {"x": 1}
    assert lt.sweep(square, space, maximize=True).best.params == {"x": 3}


def test_steps_go_on_from_the_last():
    def logs():
        lt.log(a=1)
        lt.log(a=2, b=5)
        lt.log(10, a=3)
        lt.log(a=np.float32(4))

    assert lt.run(logs).metrics == {"a": [(0, 1), (1, 2), (10, 3), (11, 4)], "b": [(0, 5)]}
    assert "must be a single number" in lt.run(lambda: lt.log(a=[1, 2])).error


def test_nan_in_the_score_or_the_loss_is_divergence():
    assert lt.run(lambda: math.inf).status == "diverged"
    trial = lt.run(lambda: (lt.log(loss=1), lt.log(loss=math.nan), 0.5)[2])
    assert (trial.status, trial.score) == ("diverged", None)
    assert "loss became nan at step 1" in trial.error


def test_a_misspelt_metric_stops_the_sweep_at_the_first_trial():
    with pytest.raises(lt.TrialError, match=r"Did you mean 'val_loss'\? It had: val_loss, acc"):
        lt.sweep(lambda x: lt.log(val_loss=x, acc=1), X, minimize="val_los", workers=1)
    assert len(lt.last().trials) == 1


def test_five_alike_failures_stop_the_sweep_and_unlike_ones_do_not():
    with pytest.raises(lt.TrialError, match=r"(?s)first five.*ZeroDivisionError"):
        lt.sweep(lambda x: x / 0, X, workers=1)
    assert len(lt.last().trials) == 5
    with pytest.raises(lt.TrialError, match="All 8 trials failed, 4 of them"):
        lt.sweep(lambda x: x / 0 if lt.current().number % 2 else {}[x], X, n=8)


def test_what_no_parameter_can_mend_is_refused_before_any_trial():
    with pytest.raises(lt.SetupError, match="keyword argument"):
        lt.sweep(lambda params: 0, X)
    with pytest.raises(lt.SetupError, match="finite space"):
        lt.sweep(square, X, search="grid")
    with pytest.raises(lt.SetupError, match=r"use lt\.sweep"):
        lt.run(square, X)
    with pytest.raises(lt.SetupError, match=r"start_from: x: 2 is not in lt\.uniform"):
        lt.sweep(square, X, start_from=[{"x": 2}])


def test_options_and_constants_arrive_as_themselves(isolation):
    data = np.arange(4)
    space = {"f": lt.choice([np.min, np.max]), "data": data, "shape": hp.choice("shape", [len, sum])}
    sweep = lt.sweep(lambda f, data, shape: f(data) + shape(data), space, name="s", isolation=isolation)
    assert sorted(trial.score for trial in sweep.trials) == [4, 6, 7, 9]
    assert sweep.best.params["f"] is np.min and sweep.best.params["data"] is data and sweep.best.params["shape"] is len
    assert lt.load("s").best.params["f"] == "min"


def test_start_from_goes_first_and_only_once():
    space = X | {"k": lt.choice(["a", "b"])}
    for n in (3, 5):
        sweep = lt.sweep(lambda x, k: x, space, n=n, name="s", start_from=[{"x": 0, "k": "b"}, {"x": 0.5}])
    assert sweep.trials[0].params == {"x": 0.0, "k": "b"}
    assert [trial.params["x"] == 0.5 for trial in sweep.trials] == [False, True, False, False, False]


def test_a_background_sweep_can_be_waited_for_stopped_and_extended(tmp_path):
    def held(x):
        if lt.current().number == 2 and not lt.current().resumed:
            threading.Event().wait()
        return x

    sweep = lt.sweep(held, X, n=5, workers=1, background=True)
    wait_until(lambda: len(sweep.trials) == 3 and sweep.trials[2].pid)
    assert sweep.running and not sweep.wait(0.01)
    sweep.stop()
    assert not sweep.running and lt.last() is sweep
    assert [trial.status for trial in sweep.trials] == ["ok", "ok", "cancelled"]
    assert sweep.more(2).wait()
    assert [trial.status for trial in sweep.trials] == ["ok"] * 4


def test_the_budget_ends_the_sweep_without_an_error():
    sweep = lt.sweep(lambda x: threading.Event().wait() if lt.current().number else x, X, budget="1s", workers=1)
    assert [trial.status for trial in sweep.trials] == ["ok", "cancelled"]


def test_rerun_repeats_a_trial_and_leaves_the_sweep_alone():
    sweep = lt.sweep(lambda x: x + random.random(), X, n=3)
    again = sweep.trials[1].rerun()
    assert (again.number, again.params, again.seed, again.score) == (
        1,
        sweep.trials[1].params,
        sweep.trials[1].seed,
        sweep.trials[1].score,
    )
    assert again.pid != sweep.trials[1].pid and len(sweep.trials) == 3


def test_a_sweep_from_another_thread_does_not_fork_that_thread(capsys):
    thread = threading.Thread(target=lambda: lt.sweep(square, X, n=2))
    thread.start()
    thread.join()
    assert lt.last().best
    assert "clean template, because this is not the main thread" in capsys.readouterr().out


def test_none_runs_in_this_process_and_restores_its_random_state():
    state = random.getstate()
    trial = lt.run(lambda: print("hello") or os.getpid(), isolation="none")
    assert (trial.score, trial.output) == (os.getpid(), "hello\n")
    assert random.getstate() == state


def test_parallel_trials_do_not_share_a_position_in_a_file(tmp_path):
    np.savez(tmp_path / "data.npz", a=np.arange(200_000), b=np.ones(200_000))
    with np.load(tmp_path / "data.npz") as archive:
        sweep = lt.sweep(lambda x: sum(archive["a"][-1] + archive["b"][0] for _ in range(30)), X, n=4, workers=4)
    assert [trial.score for trial in sweep.trials] == [6_000_000] * 4


def test_a_coroutine_function_is_awaited():
    async def later():
        return 3

    assert lt.run(later).score == 3


def test_a_trial_can_run_a_sweep_of_its_own():
    assert lt.run(lambda: lt.sweep(square, {"x": lt.choice([2, 3])}).best.score).score == 4


@pytest.mark.windows
def test_the_next_spawned_worker_starts_while_the_last_one_runs():
    def train(k):
        return len(wait_until(lambda: k == 2 or workers()[1:]) and workers())

    def workers():
        return [each for each in psutil.Process().parent().children() if "worker.entry" in str(each.cmdline())]

    sweep = lt.sweep(train, {"k": lt.integer(1, 2)}, search="grid", workers=1, isolation="spawn")
    assert [trial.score for trial in sweep.trials] == [2, 1]


@pytest.mark.windows
def test_a_suggested_setting_is_repeated_and_trained_again():
    def train(extra=0):
        model = lt.suggest("k", lt.integer(1, 9)) + lt.current().repeat + extra
        return model

    best = lt.sweep(train, n=2, name="s", repeats=2, keep="model").best
    assert best.scores == [best.params["k"], best.load("model", repeat=1)] == [best.score - 0.5, best.score + 0.5]
    assert best.rerun({"extra": 10}, repeats=1).load("model") == best.params["k"] + 10
