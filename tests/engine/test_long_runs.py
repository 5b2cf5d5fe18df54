"""Sweeps that are detached, watched and steered from other processes, and found again after a restart."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.waiting import is_alive, wait_until

import labtrials as lt
from labtrials.api.cli import main
from labtrials.storage import mailbox, unnamed

SETUP = "import os, time\nscale = 2"
CELL = """%%trial night -n 4 --workers 1 {}
x = lt.uniform(0, 1)
lt.log(val_loss=9)
while lt.current().number and not os.access('go', os.F_OK): time.sleep(0.02)
lt.log(val_loss=scale * x)
"""


def statuses(sweep):
    return [trial.status for trial in sweep.trials]


def started(kernel, options):
    """Its first trial ends, and the second waits for the file `go`."""
    kernel.run(SETUP)
    kernel.run(CELL.format(options))
    sweep = lt.load("night")
    wait_until(lambda: statuses(sweep) == ["ok", "running"] and sweep.trials[1].metrics)
    return sweep


def detached_process():
    ours = [p for p in psutil.process_iter(["cmdline", "cwd"]) if p.info["cwd"] == os.getcwd()]
    (process,) = [p for p in ours if "labtrials.engine.detaching" in " ".join(p.info["cmdline"] or ())]
    return process


@pytest.fixture(autouse=True)
def ends_what_it_has_detached(tmp_path, no_process_is_left):
    yield
    if (tmp_path / ".labtrials/night/status.json").exists():
        lt.load("night", tmp_path / ".labtrials").stop()


@pytest.mark.parametrize("end", ["restart", "kill"])
def test_a_detached_sweep_outlives_its_kernel_and_ends_by_itself(new_kernel, end):
    kernel = new_kernel()
    sweep, process = started(kernel, "--detach"), detached_process()
    if end == "restart":
        kernel.manager.restart_kernel()
        kernel.client.wait_for_ready(60)
        kernel.run("%load_ext labtrials\nimport labtrials as lt")
    else:
        os.killpg(kernel.pid, signal.SIGKILL)
        kernel = new_kernel()
    kernel.run(SETUP)
    assert "running already" in kernel.run(CELL.format("--detach")).stdout
    assert kernel.value("night.running, night.wait(0.1), len(night.df)") == (True, False, 2)
    assert detached_process() == process
    Path("go").touch()
    assert kernel.value("night.wait(), [trial.status for trial in night.trials]") == (True, ["ok"] * 4)
    assert sweep.wait(30)
    assert [trial.score / trial.params["x"] for trial in sweep.trials] == [2] * 4
    wait_until(lambda: not is_alive(process.pid))
    kernel.run(CELL.format("--detach"))
    assert kernel.value("night.running, night.best.rerun().status") == (False, "ok")
    assert kernel.value("night.more(1).wait(), len(night.trials)") == (True, 5)


def test_without_detach_all_ends_with_the_kernel_and_goes_on_later(new_kernel):
    kernel = new_kernel()
    sweep = started(kernel, "--background")
    worker = wait_until(lambda: sweep.trials[1].pid)
    os.kill(kernel.pid, signal.SIGKILL)
    with pytest.raises(lt.TrialError, match="has died"):
        sweep.wait(30)
    wait_until(lambda: not is_alive(worker))
    assert (statuses(sweep), sweep.trials[1].metrics) == (["ok", "cancelled"], {"val_loss": [(0, 9)]})
    Path("go").touch()
    kernel = new_kernel()
    kernel.run(SETUP)
    kernel.run(CELL.format(""))
    assert statuses(lt.load("night")) == ["ok"] * 4


@pytest.mark.parametrize("how", ["--background", "--detach"])
def test_a_loaded_sweep_is_steered(kernel, how):
    from labtrials.engine.commands import CancelTrial, Pause, SetWorkers

    sweep = started(kernel, how)
    sweep._study.send(SetWorkers(2))
    wait_until(lambda: statuses(sweep) == ["ok", "running", "running"])
    sweep._study.send(Pause(True))
    sweep._study.send(CancelTrial(1))
    sweep.more(2)
    wait_until(lambda: (sweep._state.phase, sweep._state.revision.n, statuses(sweep)[1]) == ("paused", 6, "cancelled"))
    with pytest.raises(lt.SetupError, match="still running"):
        sweep.delete()
    sweep.stop()
    assert (sweep.running, statuses(sweep)) == (False, ["ok", "cancelled", "cancelled"])
    assert kernel.value("night.wait(30)")


def test_only_its_owner_steers_it_and_no_port_is_opened(kernel, monkeypatch):
    sweep = started(kernel, "--detach")
    process = detached_process()
    assert [c for p in (process, *process.children(recursive=True)) for c in p.net_connections("inet")] == []
    assert Path(".labtrials/night/commands").stat().st_mode & 0o077 == 0
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: 4321)
        with pytest.raises(lt.SetupError, match="another user"):
            lt.load("night").stop()
    assert sweep.running


@pytest.mark.quick
def test_a_command_in_another_users_file_is_dropped(tmp_path, monkeypatch):
    box = mailbox.Mailbox(tmp_path)
    box.publish({})
    box.post({"command": "Stop"})
    assert box.take_commands() == [{"command": "Stop"}]
    box.post({"command": "Stop"})
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    assert box.take_commands() == []


def test_its_cell_attaches_only_if_it_is_the_same(kernel):
    started(kernel, "--background")
    kernel.run("first = night")
    kernel.run(CELL.format("--background"))
    assert kernel.value("first is night")
    assert "its ranges or limits changed" in kernel.fails(CELL.format("").replace("(0, 1)", "(0, 2)"))
    kernel.run("scale = 3")
    assert "'scale' changed since it began" in kernel.fails(CELL.format(""))
    assert kernel.value("night.running")


def test_an_interrupt_leaves_a_sweep_that_runs_elsewhere_running(kernel, new_kernel):
    sweep, other = started(kernel, "--background"), new_kernel()
    other.run(SETUP)
    request = other.send(CELL.format(""))
    wait_until(lambda: "running already" in str(other.client.get_iopub_msg(timeout=30)["content"]))
    other.manager.interrupt_kernel()
    assert "KeyboardInterrupt" in other.collect(request).error
    other.close()
    assert not sweep.wait(0.5)


def test_a_detached_sweep_has_its_guards_its_options_and_its_callback():
    def trial(kind):
        return kind()

    def hog():
        return len([bytearray(b"x" * 10**7) for _ in range(100)])

    def note(finished):
        with open("heard", "a") as file:
            print(finished.status, file=file)

    space = {"kind": lt.choice({"fine": lambda: 1.0, "hog": hog, "hang": signal.pause})}
    sweep = lt.sweep(trial, space, name="night", detach=True, memory="200MB", trial_timeout=3, callback=note)
    assert sweep.running
    assert sweep.wait(60)
    assert dict(zip(sweep.df.kind, sweep.df.status, strict=True)) == {"fine": "ok", "hog": "oom", "hang": "timeout"}
    assert sweep.best.params["kind"]() == 1.0
    wait_until(lambda: Path("heard").exists() and Path("heard").read_text().split() == statuses(sweep))


def test_a_detached_sweep_that_gives_up_says_why_later():
    sweep = lt.sweep(lambda x: 1 / 0, {"x": lt.uniform(0, 1)}, name="night", detach=True)
    for seen in (lambda: sweep, lambda: lt.load("night")):
        with pytest.raises(lt.TrialError, match="ZeroDivisionError"):
            seen().wait(60)


def test_a_detached_process_that_is_told_to_end_keeps_its_trials(kernel):
    sweep = started(kernel, "--detach")
    detached_process().terminate()
    assert sweep.wait(30)
    assert statuses(sweep) == ["ok", "cancelled"]


def test_a_single_run_is_detached():
    trial = lt.run(lambda x: 2 * x, {"x": 4}, name="night", detach=True)
    assert wait_until(lambda: trial.score) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": None}, "needs a name"),
        ({"isolation": "none"}, "needs a worker process"),
        ({"isolation": "fork"}, "cannot fork"),
        ({"callback": (each for each in "ab").send}, "copy of its callback"),
    ],
)
def test_what_cannot_be_detached_is_refused(options, message):
    with pytest.raises(lt.SetupError, match=message):
        lt.sweep(lambda x: x, {"x": lt.uniform(0, 1)}, **{"name": "night", "detach": True} | options)


def test_data_that_cannot_be_copied_is_named_and_nothing_is_left_locked():
    rows = (each for each in "ab")
    with pytest.raises(lt.SetupError, match=r"'rows'.*because the sweep is detached"):
        lt.sweep(lambda x: rows and x, {"x": lt.uniform(0, 1)}, name="night", detach=True)
    assert lt.sweep(lambda x: x, {"x": lt.uniform(0, 1)}, name="night", n=1).best


def test_the_command_lists_watches_stops_cleans_and_deletes(kernel, capsys):
    def said(*arguments, code=0):
        assert main(arguments) == code
        return "".join(capsys.readouterr())

    lt.sweep(lambda x: lt.save("big", bytes(10**6)) or x, {"x": lt.uniform(0, 1)}, name="night", n=2)
    started(kernel, "--detach")
    capsys.readouterr()
    assert said("list").splitlines()[-1].split()[:4] == ["night", "2", "detached", "1"]
    assert "(revision 2): 1 trial (" in said("show", "night")
    assert all("running" in said(verb, "night", code=1) for verb in ("delete", "clean"))
    with subprocess.Popen([sys.executable, "-m", "labtrials", "watch", "night"], stderr=subprocess.PIPE) as watcher:
        assert b"[#####---------------] 1/4" in watcher.stderr.readline()
        assert "has stopped, with 1 trial" in said("stop", "night")
        assert (b"stopped, short of 4" in watcher.stderr.read(), watcher.wait()) == (True, 0)
    assert "is not running" in said("stop", "night")
    assert said("list").splitlines()[-1].split()[2] == "stopped"
    assert "Removed 2" in said("clean", "night")
    assert len(lt.load("night", revision=1).df) == 2
    assert "Did you mean 'night'" in said("delete", "nigth", code=1)
    assert "Deleted night" in said("delete", "night")
    assert os.listdir(".labtrials") == []
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"labtrials {lt.__version__}\n"


def test_a_long_unnamed_sweep_is_found_after_a_restart(new_kernel, tmp_path):
    (tmp_path / "tmp").mkdir()

    def kernel_of(notebook):
        return new_kernel(TMPDIR=str(tmp_path / "tmp"), JPY_SESSION_NAME=notebook)

    define = "import time\ndef f(x): time.sleep(0.1); model = [x]; return x\n"
    kernel = kernel_of("a.ipynb")
    kernel.run(f"{define}from labtrials.storage import unnamed\nunnamed.STORED_AFTER = 0.25")
    kernel.run("long = lt.sweep(f, {'x': lt.uniform(0, 1)}, n=5, workers=1, keep='model')\nlt.run(int)")
    best = kernel.value("long.best.score")
    os.kill(kernel.pid, signal.SIGKILL)
    kernel.manager.provisioner.process.wait()
    assert kernel_of("b.ipynb").value("lt.last(), lt.run(int).status") == (None, "ok")
    kernel = kernel_of("a.ipynb")
    kernel.run(define)
    assert kernel.value("len(lt.last().df), lt.last().best.load('model')") == (5, [best])
    assert kernel.value("lt.last().best.rerun().score") == best
    assert all(folder.stat().st_mode & 0o077 == 0 for folder in tmp_path.glob("tmp/labtrials-unnamed-*"))


def test_only_a_few_unnamed_sweeps_are_kept(tmp_path):
    (tmp_path / "tmp").mkdir()
    script = "import labtrials as lt; from labtrials.storage import unnamed; unnamed.STORED_AFTER = 0\n"
    script += "for _ in range(4): lt.run(int)"
    for _ in range(2):
        subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path / "tmp")}, check=True)
    assert len(list(tmp_path.glob("tmp/*/*/sweep.sqlite"))) == unnamed.MOST_KEPT
