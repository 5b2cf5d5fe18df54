"""A trial that writes a file and reads it back gets its own bytes, and what users rely on stays."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from support.waiting import wait_until

import labtrials as lt
from labtrials.engine import clashes

K = {"k": lt.integer(1, 4)}
pytestmark = pytest.mark.filterwarnings("ignore:Trials run one at a time")


def meet(k, stage, patience=60):
    """Waits for the other of its pair. A run that goes again alone finds the marks there."""
    Path(f"{stage}-{k}").touch()
    deadline = time.monotonic() + patience
    while not os.path.exists(f"{stage}-{k + 1 if k % 2 else k - 1}") and time.monotonic() < deadline:
        time.sleep(0.01)


def atomically(k):
    Path("best.tmp").write_text(str(k))
    os.replace("best.tmp", "best.json")


def through_a_temporary_file(k):
    with tempfile.NamedTemporaryFile("w", dir="." if k % 2 else None, delete=False) as file:
        file.write(str(k))
    shutil.move(file.name, "best.json")


def read_and_remove():
    assert os.path.exists("best.json")
    value = int(Path("best.json").read_text())
    os.remove("best.json")
    return value


def joblib():
    return pytest.importorskip("joblib")


def dump(k):
    with open("best.pkl", "wb") as file:
        pickle.dump(k, file)


def in_a_child(code):
    return subprocess.run([sys.executable, "-Sc", code], check=True, capture_output=True, text=True).stdout


def from_c(k):
    descriptor = os.open("best.bin", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(descriptor, str(k).encode())
    os.close(descriptor)


def begin_history(k):
    Path("history.csv").write_text(f"{k}\n")
    meet(k, "begun")
    with open("history.csv", "a") as file:
        file.write(f"{k}\n")


def newest():
    return np.load(max(Path().glob("*.npy"), key=os.path.getmtime))


GUARDED = {
    "appended": (begin_history, lambda: np.mean([*map(int, Path("history.csv").read_text().split())])),
    "text of numpy": (lambda k: np.savetxt("best.txt", [k]), lambda: np.loadtxt("best.txt")),
    "pickle": (dump, lambda: pickle.loads(Path("best.pkl").read_bytes())),
    "joblib": (lambda k: joblib().dump(k, "best.joblib", compress=3), lambda: joblib().load("best.joblib")),
    "numpy": (lambda k: np.save("best", [k]), lambda: np.load("best.npy", mmap_mode="r")[0]),
    "npz": (lambda k: np.savez("best", k=k), lambda: np.load("best.npz")["k"]),
    "atomic": (atomically, lambda: json.loads(Path("best.json").read_text())),
    "moved": (through_a_temporary_file, lambda: int(Path("best.json").read_text())),
    "removed": (lambda k: Path("best.json").write_text(str(k)), read_and_remove),
}
UNGUARDED = {
    "from C": (from_c, lambda: int(Path("best.bin").read_text())),
    "by a child": (lambda k: in_a_child(f"open('a.txt', 'w').write('{k}')"), lambda: int(Path("a.txt").read_text())),
    "a child's log": (lambda k: in_a_child(f"open('a.log', 'w').write('{k}')"), lambda: int(Path("a.log").read_text())),
    "the newest": (lambda k: np.save(f"at-{k}.npy", k), newest),
    "read by a child": (dump, lambda: int(in_a_child("import pickle; print(pickle.load(open('best.pkl', 'rb')))"))),
    "read from C": (lambda k: Path("best.bin").write_text(str(k)), lambda: int(os.read(os.open("best.bin", 0), 9))),
}


def writing_and_reading(write, read, patience=60):
    def train(k):
        write(k)
        meet(k, "written", patience)
        return float(read())

    return train


@pytest.mark.windows
@pytest.mark.parametrize("was_there", [False, True])
@pytest.mark.parametrize("how", GUARDED)
def test_the_usual_savers_get_their_own_bytes_and_stay_parallel(how, was_there):
    write, read = GUARDED[how]
    if how == "joblib":
        joblib()
    if was_there:
        Path("begun-100").touch()
        write(99)
    sweep = lt.sweep(writing_and_reading(write, read), K, workers=2, search="grid")
    assert [(trial.score, len(trial._record.runs)) for trial in sweep.trials] == [(k, 1) for k in range(1, 5)]
    assert how == "removed" or read() in (3, 4)
    assert [name for name in os.listdir() if name.startswith(".")] == []


@pytest.mark.windows
@pytest.mark.parametrize("how", UNGUARDED)
def test_other_writers_and_readers_are_run_again_apart(how):
    sweep = lt.sweep(writing_and_reading(*UNGUARDED[how], patience=2), K, workers=2, search="grid", name="s")
    assert [trial.score for trial in sweep.trials] == [1, 2, 3, 4] and len(sweep.best.attempts) == 1
    assert max(len(trial._record.runs) for trial in sweep.trials) == 2


def test_it_holds_on_every_path(isolation):
    for ways in (GUARDED["pickle"], UNGUARDED["from C"]):
        sweep = lt.sweep(writing_and_reading(*ways), {"k": lt.integer(1, 2)}, workers=2, isolation=isolation)
        assert [trial.score for trial in sweep.trials] == [trial.params["k"] for trial in sweep.trials]
        for mark in Path().glob("written-*"):
            mark.unlink()


def test_a_sweep_that_must_go_one_at_a_time_says_why():
    with pytest.warns(UserWarning, match=r"one at a time, since they all use best\.bin.*lt\.current\(\)\.dir"):
        sweep = lt.sweep(writing_and_reading(*UNGUARDED["from C"], patience=0.5), K, workers=2, search="grid")
    assert [len(trial._record.runs) for trial in sweep.trials][2:] in ([1, 1], [2, 1])


def test_optuna_is_told_only_the_unspoiled_result():
    train, study = writing_and_reading(*UNGUARDED["from C"], patience=2), pytest.importorskip("optuna").create_study()
    lt.optimize(study, lambda trial: train(trial.number + 1), 2, workers=2)
    assert [trial.value for trial in study.trials] == [1, 2]


def test_own_names_logs_caches_and_locks_are_as_without_us():
    def train(k):
        import fcntl

        meet(k, "begun")
        in_a_child(f"open('model_{k}.bin', 'w').write('{k}')")
        with open("rows.csv", "a") as rows, open("guard.lock", "w") as lock:
            rows.write(f"{k}\n")
            fcntl.flock(lock, fcntl.LOCK_EX)
            is_filled = os.path.exists("cache.npy")
            if not is_filled:
                time.sleep(0.2)
                np.save("cache.npy", [k])
        meet(k, "done")
        return {"score": k, "filled": int(is_filled), "cached": int(np.load("cache.npy")[0])}

    sweep = lt.sweep(train, K, workers=2, search="grid")
    assert sorted(Path("rows.csv").read_text().split()) == [Path(f"model_{k}.bin").read_text() for k in range(1, 5)]
    assert sweep.df.filled.sum() == 3 and sweep.df.cached.nunique() == 1


def test_rows_arrive_under_a_header_that_two_trials_wrote_at_once():
    def train(k):
        is_new = not os.path.exists("rows.csv")
        meet(k, "looked")
        if is_new:
            Path("rows.csv").write_text("k\n")
        meet(k, "begun")
        with open("rows.csv", "a") as rows:
            rows.write(f"{k}\n")
        return k

    lt.sweep(train, K, workers=2, search="grid")
    assert sorted(Path("rows.csv").read_text().split()) == ["1", "2", "3", "4", "k"]


def test_a_list_that_trials_load_extend_and_save_loses_no_entry():
    def train(k):
        entries = json.loads(Path("all.json").read_text())
        meet(k, "loaded")
        wait_until(lambda: k == 1 or os.path.exists("saved"))
        Path("all.json").write_text(json.dumps([*entries, k]))
        Path("saved").touch()
        return k

    Path("all.json").write_text("[]")
    lt.sweep(train, {"k": lt.integer(1, 2)}, workers=2, search="grid")
    assert json.loads(Path("all.json").read_text()) == [1, 2]


def test_a_cache_that_another_trial_is_still_filling_is_waited_for():
    def train(k):
        if k == 1:
            with open("cache.txt", "w") as file:
                for _ in range(5):
                    print("row", file=file, flush=True)
                    time.sleep(0.1)
        wait_until(lambda: os.path.exists("cache.txt"))
        return len(Path("cache.txt").read_text().split())

    assert list(lt.sweep(train, {"k": lt.integer(1, 2)}, workers=2).df.score) == [5, 5]


def test_a_link_and_a_files_mode_stay():
    Path("real.txt").touch(0o600)
    os.symlink("real.txt", "link.txt")
    lt.run(lambda: Path("link.txt").write_text("new"))
    assert os.path.islink("link.txt") and Path("real.txt").read_text() == "new"
    assert (os.stat("real.txt").st_mode & 0o777, os.stat("real.txt").st_nlink) == (0o600, 1)


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a second disk")
def test_a_folder_on_another_disk_than_the_temporary_one(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        monkeypatch.chdir(folder)
        sweep = lt.sweep(writing_and_reading(*GUARDED["pickle"]), K, workers=2, search="grid")
        assert [(trial.score, len(trial._record.runs)) for trial in sweep.trials] == [(k, 1) for k in range(1, 5)]
        wait_until(lambda: not any(name.startswith(".") for name in os.listdir()))


@pytest.mark.usefixtures("large_artifacts")
def test_large_files_follow_keep_best_and_small_ones_stay():
    def train(k):
        (lt.current().dir / "weights").write_bytes(bytes(11_000_000))
        (lt.current().dir / "notes").write_text("kept")
        return k

    sweep = lt.sweep(train, K, keep_best=2, name="s")
    assert [sorted(os.listdir(trial.dir)) for trial in sweep.top(4)] == [["notes", "weights"]] * 2 + [["notes"]] * 2


def test_a_trials_exit_handlers_run_for_a_bounded_time_and_the_notebooks_do_not(kernel, isolation):
    kernel.run("import atexit, os, time\nhandler = atexit.register(os.mkdir, 'of the notebook')")
    ran = kernel.run(
        f"%%trial s --isolation {isolation}\natexit.register(time.sleep, 600)\natexit.register(os.mkdir, 'flushed')\n3"
    )
    assert kernel.value("os.path.exists('flushed'), os.path.exists('of the notebook'), s.best.score") == (
        True,
        False,
        3,
    )
    assert "cut off after 5 seconds" in ran.stderr
    kernel.run("atexit.unregister(handler)")


@pytest.mark.parametrize(
    ("change", "name"), [("seen.append(x)", "'seen'"), ("remember(x)", "'best'"), ("state['n'] += 1", "'state'")]
)
@pytest.mark.parametrize("tuner", ["optuna", "hyperopt"])
def test_what_an_objective_changes_outside_itself_is_named(kernel, change, name, tuner):
    kernel.run(
        "import optuna\nfrom hyperopt import hp\nseen, best, state, fixed = [], None, {'n': 0}, [1]\n"
        f"def remember(x):\n    global best\n    best = x\ndef objective(x):\n    {change}\n    return x * fixed[0]"
    )
    call = {
        "optuna": "lt.optimize(optuna.create_study(), lambda t: objective(t.suggest_float('x', 0, 1)), 1)",
        "hyperopt": "lt.fmin(objective, hp.uniform('x', 0, 1), max_evals=1)",
    }[tuner]
    assert f"The objective changes {name}. " in (said := kernel.run(call).stderr) and "lt.save('model', model)" in said


def test_an_unnamed_sweep_is_private_and_what_a_dead_kernel_left_is_cleared(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    code = "import os, sys, labtrials as lt\nlt.run(lambda: lt.save('model', 1))\nos._exit(0)"
    for _ in range(2):
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(temporary)}, check=True)
        (left,) = temporary.glob("labtrials-unnamed-*")
        assert left.stat().st_mode & 0o077 == 0


@pytest.mark.quick
def test_a_hash_in_a_files_name_is_no_parameters_value():
    assert clashes._shown_in("runs/3e999f-lr1e-3.pt", {"lr": 0.001, "width": 64}) == {"lr"}
