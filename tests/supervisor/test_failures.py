import ctypes
import os
import pickle
import subprocess
import sys
import threading
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.faults import FAULTS, Objective, allocate, strike

import labtrials as lt
from labtrials.system import import_hooks, pipes

pytestmark = pytest.mark.filterwarnings("ignore::labtrials.LabtrialsWarning")


@pytest.mark.parametrize("phase", ["start", "run", "result", "exit"])
def test_each_failure_in_each_phase_costs_one_trial(isolation, phase, monkeypatch):
    objective = Objective(phase)
    if (isolation, phase) == ("fork", "start"):  # A fork unpickles nothing, but seeds before it calls.
        monkeypatch.setattr("labtrials.worker.run.seed_everything", lambda *_: objective.strike_on_start())
    space = {"fault": lt.choice(["none", *FAULTS, "none at the end"])}
    # A new Python's start counts towards the limit, and three at once take seconds on a busy machine.
    limits = {"memory": "300MB", "trial_timeout": 7 if isolation == "spawn" else 2.5, "stall": 0.7}
    sweep = lt.sweep(objective, space, isolation=isolation, keep="model", workers=3, **limits)
    statuses = {trial.params["fault"]: trial.status for trial in sweep.trials}
    scored = phase in ("result", "exit")
    expected = {fault: "ok" if scored else status for fault, (_, status) in FAULTS.items()}
    expected |= {"none": "ok", "none at the end": "ok"}
    surprises = [str(trial.error) for trial in sweep.trials if trial.status != expected[trial.params["fault"]]]
    assert statuses == expected, "\n".join(surprises)
    for trial in sweep.trials:
        assert trial.score == 1 if trial.status == "ok" else trial.error.startswith(f"Trial {trial.number} ")


def test_a_crash_names_the_signal_and_the_line():
    error = lt.run(strike, {"name": "segfault"}).error
    assert "died by SIGSEGV" in error and "in string_at" in error and "in strike" in error


def test_a_crash_before_the_first_sample_is_not_charged_the_notebooks_memory():
    notebook = allocate(600)
    sweep = lt.sweep(lambda k: strike("segfault") if k else len(notebook), {"k": lt.integer(0, 19)}, memory="100MB")
    assert [trial.status for trial in sweep.trials] == ["ok"] + ["crashed"] * 19


def test_a_timeout_has_the_stack_of_a_c_loop():
    trial = lt.run(strike, {"name": "C loop"}, trial_timeout="0.3s")
    assert trial.status == "timeout" and "in _spin_in_c" in trial.error and "trial_timeout" in trial.error


def test_a_stall_has_every_stack_and_is_warned_of_first():
    def waits_in_thread():
        threading.Event().wait()

    def waits_in_child():
        while True:
            threading.Event().wait(0.5)  # Polling is no progress.

    def deadlock():
        if not (child := os.fork()):
            waits_in_child()
        threading.Thread(target=waits_in_thread).start()
        os.waitpid(child, 0)

    with pytest.warns(UserWarning, match="no progress for 2 s, and is ended at 4 s"):
        trial = lt.run(deadlock, stall=4)
    assert trial.status == "stalled"
    assert all(f"in {name}" in trial.error for name in ("deadlock", "waits_in_thread", "waits_in_child"))


BUSY = "import time\nend = time.time() + 2\nwhile time.time() < end: pass"


def _slowly(action):
    for _ in range(10):
        time.sleep(0.2)
        action()


@pytest.mark.parametrize(
    "work",
    [
        lambda: exec(BUSY),
        lambda: subprocess.run([sys.executable, "-c", BUSY]),
        lambda: _slowly(lambda: lt.log(tick=1)),
        lambda: _slowly(lambda: os.write(os.open("file", os.O_CREAT | os.O_WRONLY), b"1")),
    ],
    ids=["computing", "waiting on a busy child", "logging", "writing"],
)
def test_a_slow_trial_is_not_a_stalled_one(work):
    assert lt.run(work, stall=0.8).status == "ok"


def test_an_abort_on_bad_alloc_is_oom():
    trial = lt.run(lambda: ctypes.CDLL("libstdc++.so.6")._Znwm(ctypes.c_size_t(2**60)))
    assert trial.status == "oom" and "against a cap of" in trial.error


def test_torchs_allocation_error_is_oom():
    def too_large():
        import torch

        torch.empty(2**50)

    assert lt.run(too_large, isolation="spawn").status == "oom"


def test_a_kill_by_the_system_is_oom(monkeypatch, tmp_path):
    monkeypatch.setattr("labtrials.supervisor.watchdog.system_kills", lambda: len(os.listdir(tmp_path)))
    assert lt.run(lambda: ((tmp_path / "counted").touch(), strike("kill"))).status == "oom"


def _flood():
    print("first")
    for _ in range(2000):
        os.write(1, allocate(1))
    print("last")


def _log_a_million():
    for step in range(1_000_000):
        lt.log(loss=99.0 if step == 765_432 else 1 / (1 + step))


def _close_everything():
    os.closerange(0, 4096)
    lt.log(loss=1)


def _die_in_mid_message():
    if not (child := os.fork()):
        write = os.write
        os.write = lambda *given: (write(*given), os._exit(1))
        lt.log(**{f"{index:0100}": 1 for index in range(100)})
    os.waitpid(child, 0)


def _ask():
    with pytest.raises(EOFError, match="no keyboard"):
        input()


UNRULY = {
    "flood": _flood,
    "million": _log_a_million,
    "closes": _close_everything,
    "half a message": _die_in_mid_message,
    "input": _ask,
    "huge": lambda: allocate(400),
    "unpicklable": threading.Lock,
}


@pytest.mark.parametrize("kind", UNRULY)
def test_an_unruly_trial_keeps_its_score_and_costs_little(kind):
    lt.run(int)
    before = psutil.Process().memory_info().rss
    trial = lt.run(lambda: {"loss": 0.5, "also": UNRULY[kind]()})
    assert (trial.status, trial.score) == ("ok", 0.5)
    assert psutil.Process().memory_info().rss - before < 20e6
    if kind == "flood":
        assert trial.output.startswith("first\n") and trial.output.endswith("last\n") and len(trial.output) < 70_000
    if kind == "million":
        curve = trial.metrics["loss"]
        assert len(curve) < 40_000 and (765_432, 99) in curve and curve[-1] == (999_999, 1e-6)
    if kind in ("huge", "unpicklable"):
        assert trial.value == {"loss": 0.5}


@given(st.lists(st.binary(max_size=9000), max_size=4), st.integers(1, 5000))
def test_messages_survive_any_split(messages, size):
    reading, writing = os.pipe()
    for message in messages:
        pipes.write_chunked(writing, pickle.dumps(message))
    os.close(writing)
    with open(reading, "rb") as pipe:
        chunked = pipe.read()
    for reader, data in ((pipes.ChunkReader(), chunked), (pipes.FrameReader(), b"".join(map(pipes.frame, messages)))):
        parts = (data[start : start + size] for start in range(0, len(data), size))
        assert [message for part in parts for message in reader.feed(part)] == messages


def test_import_hooks_wait_for_the_outermost_import(tmp_path, monkeypatch):
    (tmp_path / "hooked_outer.py").write_text("import hooked_inner\nDONE = True")
    (tmp_path / "hooked_inner.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    for name in ("hooked_outer", "hooked_inner"):
        import_hooks.when_imported(name, lambda _: seen.append(sys.modules["hooked_outer"].DONE))
    __import__("hooked_outer")
    import_hooks.forget_hooks()
    assert seen == [True, True]
