import csv
import multiprocessing
import os
import pickle
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.faults import strike
from support.waiting import read_when_written

import labtrials as lt
from labtrials.api import cli
from labtrials.core import plain
from labtrials.core.curves import Curve, Detail
from labtrials.core.trials import Run, TrialRecord
from labtrials.storage import codec, copies
from labtrials.system.files import file_name

X = {"x": lt.uniform(0, 1)}
DATABASE = Path(".labtrials/s/sweep.sqlite")


def logged(x):
    print("ran")
    lt.log(loss=2 * x)
    return x


def facts(sweep):
    names = "number params status score value metrics peak_memory duration pid seed output error leftovers attempts"
    return [[getattr(trial, name) for name in names.split()] for trial in sweep.trials]


def test_a_loaded_sweep_is_the_one_that_ran_and_unpickles_nothing(monkeypatch):
    sweep = lt.sweep(
        lambda x, k: strike("exception") if k == (1,) else logged(x), X | {"k": lt.choice([(1,), [1]])}, name="s", n=6
    )
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    loaded = lt.load("s")
    assert facts(loaded) == facts(sweep) and loaded.best.number == sweep.best.number
    assert {"python", "labtrials", "numpy"} <= loaded._state.revision.versions.keys()
    with pytest.raises(lt.SetupError, match="Run the cell"):
        loaded.more(1)
    with pytest.raises(lt.StoreError, match="Did you mean 's'"):
        lt.load("ss")


@pytest.mark.quick
@given(st.text(), st.dictionaries(st.text(), st.lists(st.tuples(st.floats(0, 1e9), st.floats(allow_nan=False)))))
def test_records_round_trip(text, curves):
    run = Run({"$tuple": [text]}, 2, error=text, value={1: b"x"}, logged={text: 0.5}, warnings=(text,))
    trial = TrialRecord(1, {text: (1, text)}, (Run({}, 0, value=False), run), scores=(0.0,))
    stored = plain.loads(plain.dumps(copies.encode_trial(trial)))
    again = codec.decode_trial(stored["trial"], stored["runs"], [Detail()] * 2)
    assert vars(again) | {"runs": 0} == vars(trial) | {"runs": 0}
    assert [repr(vars(each) | {"content": 0}) for each in again.runs] == [
        repr(vars(each) | {"content": 0}) for each in trial.runs
    ]
    detail = codec.decode_detail(
        *codec.encode_detail(Detail({name: Curve(each) for name, each in curves.items()}, head=text))
    )
    assert ({name: curve.points() for name, curve in detail.curves.items()}, detail.output) == (curves, text)


def _watch_a_sweep(output):
    """It tells `output` of each result that it is shown, until it is killed."""
    # The sweep's guardian keeps stdout until it has let go of the store's lock, so the pipe's end means the lock's too.
    os.dup2(output, 1)
    os.close(output)
    sweep = lt.sweep(lambda x: x, X, name="s", n=10**6, search="random", background=True)
    os.write(1, b"ready\n")
    while True:
        for trial in sweep.trials[-4:]:
            if trial.status == "ok":
                os.write(1, f"{trial.number} {trial.score!r}\n".encode())
        sweep.wait(0.002)


def _shown_before_a_kill(known, wanted, delay):
    """The kill comes `delay` seconds after `wanted` results that are not among the `known` ones."""
    reading, writing = os.pipe()
    # A fork, since fifty new Pythons spend minutes on their imports on a busy machine.
    watcher = multiprocessing.get_context("fork").Process(target=_watch_a_sweep, args=(writing,))
    watcher.start()
    os.close(writing)
    with open(reading, "rb") as lines:
        results, shown = ((int(number), float(score)) for number, score in map(bytes.split, lines)), set()
        try:
            assert lines.readline() == b"ready\n"
            while len(shown - known) < wanted:
                shown.add(next(results))
            time.sleep(delay)
        finally:
            watcher.kill()
            watcher.join()
        assert watcher.exitcode == -signal.SIGKILL
        return shown | set(results)


@pytest.mark.slow
def test_sigkill_at_fifty_moments_loses_nothing_that_was_shown():
    rng, shown = random.Random(0), set()
    lt.sweep(lambda x: x, X, name="imports", n=1, search="random")  # Else each fork would import what a sweep needs.
    for moment in range(50):
        # Half of the kills come as the sweep starts. The others wait for results, of which a busy machine has few.
        shown |= _shown_before_a_kill(shown, wanted=3 if moment % 2 else 0, delay=rng.uniform(0, 0.15))
        if shown:
            trials = lt.load("s").trials
            assert shown <= {(trial.number, trial.score) for trial in trials}
            assert {trial.status for trial in trials} <= {"ok", "cancelled"}
    assert len(shown) > 50


def test_a_trial_that_kills_its_kernel_causes_no_crash_loop():
    script = "import labtrials as lt, os\nme = os.getpid()\n"
    script += (
        "lt.sweep(lambda x: x if x != 1 else os.kill(me, 9) or __import__('time').sleep(9), {'x': lt.integer(0, "
        "3)}, name='s', workers=1, resume=True)"
    )
    codes = [subprocess.run([sys.executable, "-c", script], capture_output=True).returncode for _ in range(3)]
    assert codes == [-signal.SIGKILL, -signal.SIGKILL, 0]
    assert [(trial.params["x"], trial.status) for trial in lt.load("s").trials] == [
        (0, "ok"), (1, "cancelled"), (2, "ok"), (3, "ok"),
    ]  # fmt: skip


def test_a_second_kernel_may_read_but_not_run(kernel, tmp_path):
    kernel.run(
        "%%trial s --background --workers 1\nx = lt.integer(1, 2)\nif x == 2:\n    open('at', 'w').write('2')\n"
        "    while True: pass\nx"
    )
    read_when_written(tmp_path / "at")
    assert [trial.status for trial in lt.load("s").trials] == ["ok", "running"]
    with pytest.raises(lt.SetupError, match="is still running, and the code"):
        lt.sweep(logged, X, name="s")
    kernel.run("s.stop()")
    assert lt.sweep(logged, X, name="s", n=1).revision == 2


def _damage():
    DATABASE.write_bytes(b"not a database, but precious" * 200)


def _from_the_future():
    with sqlite3.connect(DATABASE) as connection:
        connection.execute("PRAGMA user_version = 99")
    connection.close()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(_damage, "damaged"), (lambda: os.truncate(DATABASE, 6000), "damaged"), (_from_the_future, "upgrade labtrials")],
)
def test_a_file_that_cannot_be_read_is_explained_and_left_alone(spoil, words):
    lt.sweep(logged, X, name="s", n=2)
    spoil()
    before = DATABASE.read_bytes()
    for action in (lambda: lt.load("s"), lambda: lt.sweep(logged, X, name="s")):
        with pytest.raises(lt.StoreError, match=words):
            action()
    assert DATABASE.read_bytes() == before


@pytest.mark.usefixtures("large_artifacts")
def test_only_the_best_trials_artifacts_stay():
    def train(x):
        model = {"x": x}
        lt.save("note", f"for {x}")
        return strike("exception") if x == 0 else model["x"]

    sweep = lt.sweep(train, {"x": lt.choice([5, 0, 2, 4, 1, 3])}, name="s", keep="model", keep_best=2)
    best = lt.load("s").best
    assert (best.load("model"), best.load("note")) == ({"x": 1}, "for 1")
    assert sorted(os.listdir(".labtrials/s/revision-1/artifacts")) == ["2", "4"]
    with pytest.raises(lt.StoreError, match="keep_best"):
        sweep.trials[0].load("model")
    with pytest.raises(lt.StoreError, match="Did you mean 'model'"):
        best.load("modle")


def test_an_artifact_that_cannot_be_saved_is_named_and_the_score_kept():
    with pytest.warns(UserWarning, match="'lock' was not saved"):
        trial = lt.run(lambda: lt.save("lock", [1, threading.Lock()]) or 3, name="s")
    assert (trial.status, trial.score) == ("ok", 3)
    assert not any(path.is_file() for path in Path(".labtrials/s/revision-1").rglob("*"))
    with pytest.raises(lt.StoreError, match="cannot pickle"):
        trial.load("lock")


def test_no_name_reaches_outside_the_store(tmp_path):
    for name in ("../out", "..", str(tmp_path / "absolute"), "a" * 400, "nul\0"):
        lt.run(lambda name=name: lt.save(name, 7), name=name, store="inner/store")
        assert lt.load(name, "inner/store").trials[0].load(name) == 7
    assert (os.listdir(), os.listdir("inner")) == (["inner"], ["store"])


@pytest.mark.quick
@given(st.text(min_size=1), st.text(min_size=1))
def test_file_names_are_single_and_distinct(first, second):
    assert not set(file_name(first)) & set("/\\.\0") and len(file_name(first)) < 200
    assert (file_name(first) == file_name(second)) == (first == second)


def test_the_table_and_its_csv(tmp_path):
    texts = ["=1+1", " @cmd", "-x", "a;=1", "plain"]
    sweep = lt.sweep(lambda **params: -1.5, {"=name": lt.choice(texts), "score": -2})
    assert list(sweep.df.columns[:5]) == ["number", "status", "score", "=name", "param_score"]
    assert list(sweep.df["=name"]) == texts
    sweep.to_csv("out.csv")
    with open("out.csv", newline="") as file:
        rows = [row[2:5] for row in csv.reader(file)]
    assert rows == [
        ["score", "'=name", "param_score"],
        *(["-1.5", text, "-2"] for text in ["'=1+1", "' @cmd", "'-x", *texts[3:]]),
    ]
    assert '"a;=1"' in (tmp_path / "out.csv").read_text()


def test_to_hyperopt_has_indices_and_losses():
    sweep = lt.sweep(lambda k: 1 / k, {"k": lt.choice([0, 4, 2])}, maximize=True)
    trials = sweep.to_hyperopt()
    assert (trials.losses(), trials.statuses(), trials.argmin) == ([None, -0.25, -0.5], ["fail", "ok", "ok"], {"k": 2})


def test_the_command_lists_shows_and_exports(capsys):
    lt.sweep(lambda k: len(k), {"k": lt.choice(["ab", "\x1b[2J"])}, name="s", store="there")
    capsys.readouterr()
    assert cli.main(["list", "--store", "there"]) == cli.main(["--store", "there", "show", "s"]) == 0
    shown = capsys.readouterr().out
    assert "best score 2 (trial 0: k=ab)" in shown and "\\x1b[2J" in shown and "\x1b" not in shown
    assert cli.main(["export", "s", "out.html", "--store", "there"]) == 0
    assert Path("out.html").read_text().startswith("<!doctype html>")
    command = [Path(sys.executable).with_name("labtrials"), "export", "s", "--store", "there"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.startswith('"number","status"')
    assert cli.main(["show", "nothing"]) == 1 and "There is no sweep 'nothing'" in capsys.readouterr().err


def test_a_script_that_ends_stops_its_background_sweep():
    script = (
        "import labtrials as lt, time\n"
        "s = lt.sweep(lambda x: time.sleep(600), {'x': lt.uniform(0, 1)}, name='s', workers=2, background=True)\n"
        "while [bool(t.pid) for t in s.trials] != [True, True]: s.wait(0.01)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    # With no error: one that was lost with its process would be cancelled too.
    assert [(trial.status, trial.error) for trial in lt.load("s").trials] == [("cancelled", None)] * 2
