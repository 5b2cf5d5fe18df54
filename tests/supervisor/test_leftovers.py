import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import shared_memory
from pathlib import Path

import psutil
import pytest
from support.waiting import is_alive, read_when_written, wait_until

import labtrials as lt


def detach():
    """A grandchild in a session of its own, which ignores polite requests."""
    command = "trap '' TERM HUP; setsid sleep 600 >/dev/null 2>&1 & echo $!"
    pid = int(subprocess.run(["sh", "-c", command], capture_output=True).stdout)
    wait_until(lambda: psutil.Process(pid).cmdline() == ["sleep", "600"])
    return pid


def test_a_loader_that_never_exits_is_ended_and_listed(isolation):
    def train():
        threading.Thread(target=threading.Event().wait, name="prefetch").start()
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        child.start()
        return {"loss": 1, "pids": [child.pid, detach()], "at": time.time()}

    trial = lt.run(train, isolation=isolation)
    assert time.time() - trial.value["at"] < 2
    assert (trial.status, trial.score) == ("ok", 1)
    child, grandchild = trial.value["pids"]
    assert not is_alive(child) and not is_alive(grandchild)
    assert sorted(trial.leftovers) == sorted(
        ["thread prefetch", f"process {child}: a fork of the trial", f"process {grandchild}: sleep 600"]
    )


@pytest.mark.parametrize("crash", [False, True])
def test_the_trial_beside_it_keeps_its_own_daemon(tmp_path, crash):
    def train(role):
        (tmp_path / role).write_text(str(daemon := detach()))
        other = int(read_when_written(tmp_path / {"short": "long", "long": "short"}[role]))
        if role == "long":
            wait_until(lambda: not is_alive(other))
        elif crash:
            ctypes.string_at(0)
        return float(is_alive(daemon))

    short, long = lt.sweep(train, {"role": lt.choice(["short", "long"])}, workers=2).trials
    assert long.score == 1
    assert short.leftovers == [f"process {(tmp_path / 'short').read_text()}: sleep 600"]


def test_its_shared_memory_goes_and_nobody_elses(tmp_path, isolation):
    spawned = "from multiprocessing.shared_memory import SharedMemory as S; import time\n"
    spawned += "s = S(create=True, size=9**7); s.buf[:] = bytes(9**7); print(s.name, flush=True); time.sleep(600)"
    plain_file = Path("/dev/shm", f"labtrials-test-{os.getpid()}")

    def train():
        closed = shared_memory.SharedMemory(create=True, size=10)
        closed.close()
        child = subprocess.Popen([sys.executable, "-c", spawned], stdout=subprocess.PIPE, text=True)
        (tmp_path / "started").write_text("yes")
        attached = shared_memory.SharedMemory(read_when_written(tmp_path / "name"))
        plain_file.write_text("a result")
        sysv = ctypes.CDLL(None).shmget(0, 4096, 0o600)
        train.held = attached, attached.buf[0]
        return [closed.name, child.stdout.readline().strip(), sysv]

    trial = lt.run(train, background=True, isolation=isolation)
    read_when_written(tmp_path / "started")
    ours = shared_memory.SharedMemory(create=True, size=10)
    (tmp_path / "name").write_text(ours.name)
    try:
        lt.last().wait()
        assert [os.path.exists(f"/dev/shm/{name}") for name in (*trial.value[:2], ours.name)] == [False, False, True]
        assert str(trial.value[2]) not in [row.split()[1] for row in Path("/proc/sysvipc/shm").read_text().splitlines()]
        assert plain_file.read_text() == "a result"
    finally:
        ours.unlink()
        plain_file.unlink()


HOLDS_ON = """
import os, subprocess, time
from multiprocessing import shared_memory
x = lt.uniform(0, 1)
subprocess.run("setsid sleep 600 &", shell=True)
segment = shared_memory.SharedMemory(create=True, size=10)
open(f"trial{lt.current().number}", "w").write(f"{os.getppid()} {os.environ['TMPDIR']} /dev/shm/{segment.name}")
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("ending", "how"),
    [
        *((ending, how) for ending in ("kill", "supervisor") for how in ("fork", "clean", "spawn")),
        ("restart", "fork"),
        ("shutdown", "clean"),
        ("guardian, then kill", "fork"),
    ],
)
def test_nothing_outlives_the_kernel_or_the_supervisor(new_kernel, tmp_path, ending, how):
    kernel = new_kernel()
    kernel.run(f"%%trial s --background --workers 2 --isolation {how}{HOLDS_ON}")
    supervisor, *paths = read_when_written(tmp_path / "trial0").split()
    read_when_written(tmp_path / "trial1")
    guardian = psutil.Process(int(supervisor)).parent()
    doomed = (guardian if ending == "supervisor" else psutil.Process(kernel.pid)).children(recursive=True)
    assert len(doomed) >= 5
    if ending == "guardian, then kill":
        guardian.kill()
    if ending == "restart":
        kernel.manager.restart_kernel()
    elif ending == "shutdown":
        kernel.client.shutdown()
    else:
        os.kill(int(supervisor) if ending == "supervisor" else kernel.pid, signal.SIGKILL)
    wait_until(lambda: not any(is_alive(each.pid) for each in doomed) and not any(map(os.path.exists, paths)), 3)
    if ending == "supervisor":
        assert "supervisor process was killed" in kernel.fails("s.wait()")
        assert kernel.value("[t.status for t in s.trials]") == ["cancelled"] * 2


SLOW_TO_START = """
import os, pathlib, sys, time
if "gp.model_process" in " ".join(sys.orig_argv):
    pathlib.Path("model").write_text(str(os.getpid()))
    time.sleep(60)
"""


def test_the_model_process_ends_with_the_kernel_even_while_it_starts(new_kernel, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SLOW_TO_START)
    kernel = new_kernel(PYTHONPATH=os.pathsep.join([str(tmp_path / "site"), *sys.path]))
    kernel.run(f"%%trial --background --workers 1 --search gp{HOLDS_ON}")
    model = int(read_when_written(tmp_path / "model"))
    read_when_written(tmp_path / "trial0")
    os.kill(kernel.pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(model))


def test_the_watchdog_works_while_the_kernel_holds_the_gil(kernel, tmp_path):
    kernel.run(
        "%%trial --background --trial-timeout 1\nimport os\nopen('pid', 'w').write(str(os.getpid()))\nwhile True: pass"
    )
    request = kernel.send("import ctypes\nctypes.PyDLL(None).system(b'while [ ! -e go ]; do sleep 0.05; done');")
    pid = int(read_when_written(tmp_path / "pid"))
    wait_until(lambda: not is_alive(pid))
    (tmp_path / "go").touch()
    kernel.collect(request)
    assert "ran past its limit of 1 s" in kernel.fails("lt.last().wait()")
