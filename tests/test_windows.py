"""What Windows does in its own way. `.ci/windows` runs these under Wine."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from support.faults import allocate
from support.waiting import is_alive, read_when_written, wait_until

import labtrials as lt

pytestmark = [pytest.mark.windows, pytest.mark.skipif(sys.platform != "win32", reason="about Windows")]

ORPHAN = (
    "import os, sys, time; held = b'1' * int(sys.argv[1]); open('orphan', 'w').write(str(os.getpid())); time.sleep(600)"
)


def leave_an_orphan(size=1):
    start = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {ORPHAN!r}, '{size}'])"
    subprocess.run([sys.executable, "-c", start], check=True)
    return int(read_when_written(Path("orphan")))


def test_a_sweep_is_stored_with_its_artifacts_whatever_their_names():
    def train(x):
        lt.save("aux", bytes(10**6))
        print("é" * 50_000)
        return x

    sweep = lt.sweep(train, {"x": lt.uniform(0, 1)}, n=8, name="con", workers=2)
    assert [trial.status for trial in sweep.trials] == ["ok"] * 8 and sweep.best.output.count("é") == 50_000
    assert lt.load("con").best.load("aux") == bytes(10**6)


def test_names_that_differ_only_in_case_are_not_confused():
    with pytest.warns(UserWarning, match="'x' was not saved"):
        trial = lt.run(lambda: lt.save("X", 1) or lt.save("x", 2), name="runs")
    assert trial.load("X") == 1
    for load in (lambda: trial.load("x"), lambda: lt.load("Runs")):
        with pytest.raises(lt.StoreError):
            load()


def test_the_measured_process_is_the_trials_and_not_a_launcher():
    trial = lt.run(lambda: [os.getpid(), sys.prefix, len(allocate(300))])
    assert trial.value[:2] == [trial.pid, sys.prefix] and sys.prefix != sys.base_prefix


@pytest.mark.parametrize("end", [lambda: None, lambda: os._exit(3)])
def test_an_orphan_ends_with_its_trial(end):
    trial = lt.run(lambda: (leave_an_orphan(), end()))
    orphan = int(Path("orphan").read_text())
    assert not is_alive(orphan) and any(f"process {orphan}" in line for line in trial.leftovers)


def test_the_cap_covers_the_tree():
    trial = lt.run(lambda: (leave_an_orphan(600_000_000), time.sleep(60)), memory="500MB")
    assert trial.status == "oom" and trial.peak_memory > 500e6


def spin_in_c():
    sum(range(10**15))


def deadlock():
    threading.Event().wait()


@pytest.mark.parametrize("hang", [spin_in_c, deadlock])
def test_a_timeout_has_its_stacks(hang):
    trial = lt.run(hang, trial_timeout=15)
    assert trial.status == "timeout" and f"in {hang.__name__}" in trial.error and "Fatal" not in trial.error


def test_a_stall_is_found():
    if abs(psutil.Process().parent().cpu_times().user - psutil.Process().cpu_times().user) < 0.05:
        pytest.skip("Wine 8 gives the asker's CPU time for every process")
    trial = lt.run(deadlock, stall=15)
    assert trial.status == "stalled" and "in deadlock" in trial.error


def test_no_gpus_is_not_an_unset_variable():
    assert lt.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"], gpus_per_trial=0).value == "-1"


@pytest.mark.parametrize("ending", ["interrupt", "kill"])
def test_the_tree_ends_with_an_interrupt_and_with_the_kernel_which_holds_the_store(new_kernel, ending):
    kernel = new_kernel()
    kernel.run(f"import os, subprocess, sys, time\nORPHAN = {ORPHAN!r}")
    pid = kernel.value("os.getpid()")
    request = kernel.send("%%trial s\nsubprocess.Popen([sys.executable, '-c', ORPHAN, '1'])\ntime.sleep(600)")
    orphan = int(read_when_written(Path("orphan")))
    with pytest.raises(lt.StoreError, match="already running"):
        lt.run(int, name="s")
    if ending == "interrupt":
        kernel.manager.interrupt_kernel()
        assert "KeyboardInterrupt" in kernel.collect(request).error
    else:
        psutil.Process(pid).kill()
    wait_until(lambda: not is_alive(orphan))
    assert lt.run(int, name="s").status == "ok"
