"""A finished trial is never lost, whatever happens to the store."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.waiting import wait_until

import labtrials as lt

pytestmark = pytest.mark.filterwarnings("ignore::labtrials.LabtrialsWarning")

DATABASE = Path(".labtrials/s/sweep.sqlite")


def held_back(k):
    wait_until(lambda: k < 2 or os.path.exists("go"))
    print("x" * 20_000)
    return k


def begin(**options):
    """Trials 0 and 1 are stored, and the others wait for the file `go`."""
    sweep = lt.sweep(held_back, {"k": lt.integer(0, 5)}, name="s", workers=1, background=True, **options)
    wait_until(lambda: len(sweep.trials) == 3 and sweep.trials[2].pid)
    return sweep


def stored():
    """As another process sees it, since `lt.load` here would first have the sweep try to store."""
    code = "import labtrials as lt; print([(t.score, len(t.output)) for t in lt.load('s').trials])"
    return eval(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout or "None")


WHOLE = [(k, 20_001) for k in range(6)]


@contextlib.contextmanager
def locked():
    code = f"import sqlite3; c = sqlite3.connect('{DATABASE}'); c.execute('begin'); c.execute('select * from trials'); "
    command = [sys.executable, "-c", code + "print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        try:
            yield
        finally:
            reader.communicate(b"\n")


@contextlib.contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextlib.contextmanager
def read_only():
    """Root may write anywhere, so there the file's own header says that it must not be written."""

    def set_write_version(version):
        with DATABASE.open("r+b") as file:
            file.seek(18)
            file.write(bytes([version]))

    set_write_version(3)
    yield
    set_write_version(1)


OUTAGES = {
    "another program has it locked": locked,
    "the disk is full": lambda: limited(resource.RLIMIT_FSIZE, DATABASE.stat().st_size),
    "it is read-only": read_only,
    "too many open files": lambda: limited(resource.RLIMIT_NOFILE, 3),
}


@pytest.mark.parametrize("cause", OUTAGES)
def test_results_wait_the_user_is_told_and_they_are_stored_unasked(cause):
    def through_an_outage():
        sweep, go = begin(), Path("go")
        Path("soon").touch()
        with OUTAGES[cause](), pytest.warns(UserWarning, match=f"waiting in memory.*{cause}"):
            Path("soon").rename(go)
            sweep.wait()
            assert [trial.score for trial in sweep.trials] == list(range(6)) and "waiting in memory" in repr(sweep)
        wait_until(lambda: "waiting" not in repr(sweep))

    trial = lt.run(through_an_outage)  # In a process of its own, whose limits can be lowered.
    assert trial.status == "ok", trial.error
    assert stored() == WHOLE


def test_while_results_wait_the_name_is_not_run_again_and_forks_are_not_held_up():
    sweep = begin()
    with locked():
        Path("go").touch()
        while sweep.running:
            began = time.monotonic()
            os.waitpid(os.fork() or os._exit(0), 0)
            assert time.monotonic() - began < 10  # SQLite's own wait for a lock would be longer.
        with pytest.raises(lt.StoreError, match="cannot be run again yet"):
            lt.sweep(held_back, {"k": lt.integer(0, 5)}, name="s")
    assert len(lt.sweep(held_back, {"k": lt.integer(0, 6)}, name="s").trials) == 7
    assert stored() == [*WHOLE, (6, 20_001)]


def test_a_deleted_store_is_written_again():
    sweep = begin()
    shutil.rmtree(".labtrials")
    Path("go").touch()
    with pytest.warns(UserWarning, match="was deleted, so this sweep's trials were stored again"):
        sweep.wait()
    assert stored() == WHOLE


def test_a_store_that_was_deleted_between_two_stretches_gets_all_the_trials():
    Path("go").touch()
    lt.sweep(held_back, {"k": lt.integer(0, 5)}, name="s", n=2, search="grid")
    sweep = lt.sweep(held_back, {"k": lt.integer(0, 5)}, name="s", n=4, search="grid")
    shutil.rmtree(".labtrials")
    sweep.more(2)
    assert [score for score, _ in stored()] == list(range(6))


def test_another_sweep_in_a_deleted_ones_place_is_not_overwritten():
    sweep = begin()
    lt.sweep(lambda k: -1, {"k": lt.choice([1])}, name="s", store="other")
    shutil.rmtree(".labtrials")
    shutil.move("other", ".labtrials")
    Path("go").touch()
    with pytest.warns(UserWarning, match="another sweep has its place"):
        sweep.wait()
    assert stored() == [(-1, 0)]
    shutil.rmtree(".labtrials")
    assert len(lt.load("s").trials) == 6 and sweep.wait()


def test_a_script_says_so_if_it_ends_with_results_that_are_not_stored():
    script = (
        "import labtrials as lt, resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))\n"
        "lt.sweep(lambda k: print('x' * 20_000) or k, {'k': lt.integer(1, 9)}, name='s')"
    )
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "9 trials (9 ok)" in said and "results were lost at exit" in said and "disk is full" in said
