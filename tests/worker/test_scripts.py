"""A script that a trial starts is tuned as it is."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel import Kernel

import labtrials as lt
from labtrials.system.pipelines import with_the_programs_status
from labtrials.worker.scripts.numbers_in_text import NumbersInText

LOOP = """
import sys, time
x = float(sys.argv[1])
for epoch in range(20):
    loss = x + 1 / (1 + epoch)
    {}
    time.sleep(0.01)
"""
PRINTS = LOOP.format("print(f'epoch {epoch}/20  train_loss: 9.5  val_loss: {loss:.4f}')")
LOGS = "import labtrials as lt\n" + LOOP.format("lt.log(val_loss=loss)")
BOOSTS = """
import sys, lightgbm, numpy as np
X = np.random.default_rng(0).normal(size=(400, 3)); y = X[:, 0] + np.random.default_rng(1).normal(size=400)
held = np.arange(400) % 2 == int(sys.argv[1])
model = lightgbm.train({"verbose": -1, "learning_rate": 0.5}, lightgbm.Dataset(X[~held], y[~held]), 100,
    [lightgbm.Dataset(X[held], y[held])], callbacks=[lightgbm.early_stopping(10, verbose=False)])
print("mse", ((model.predict(X[held]) - y[held]) ** 2).mean())
"""


def script(x):
    subprocess.run([sys.executable, "train.py", str(x)], check=True)


@pytest.mark.parametrize("isolation", ["fork", "spawn", "none"])
@pytest.mark.parametrize(("code", "parse"), [(PRINTS, "val_loss"), (LOGS, "")], ids=["prints", "logs"])
def test_a_shell_command_is_tuned(kernel, code, parse, isolation):
    kernel.run(f"open('train.py', 'w').write({code!r})")
    line = f"%%trial s --isolation {isolation} {parse and '--parse'} {parse}"
    kernel.run(f"{line}\nx = lt.choice([2, 1])\n!{sys.executable} train.py {{x}}")
    assert kernel.value("s.best.params, s.best.score, len(s.best.metrics['val_loss'])") == ({"x": 1}, 1.05, 20)
    assert kernel.value("lt.load('s').best.rerun().score") == 1.05
    assert not kernel.value("'LABTRIALS_TRIAL' in __import__('os').environ")


@pytest.mark.parametrize(("code", "parse"), [(PRINTS, "val_loss"), (LOGS, None)], ids=["prints", "logs"])
def test_a_hopeless_script_is_stopped(code, parse):
    Path("train.py").write_text(code + "print('the end')")
    starts = [{"x": x} for x in (1, 2, 3, 4, 5, 50)]
    sweep = lt.sweep(script, {"x": lt.uniform(0, 50)}, n=6, start_from=starts, prune=True, workers=1, parse=parse)
    first, last = sweep.trials[0], sweep.trials[-1]
    assert (first.status, first.score, "the end" in first.output) == ("ok", 1.05, True)
    assert (last.status, "the end" in last.output, "Traceback" in last.output) == ("pruned", False, False)


def test_a_scripts_fits_are_scored_at_their_best_rounds_and_joined_as_folds():
    Path("train.py").write_text(BOOSTS)
    trial = lt.run(lambda: [script(fold) for fold in (0, 1)] and None)
    printed = [float(line.split()[1]) for line in trial.output.splitlines() if line.startswith("mse")]
    assert trial.score == pytest.approx(sum(printed) / 2)
    steps = [step for step, _ in next(iter(trial.metrics.values()))]
    assert steps == list(range(len(steps)))


def test_a_fit_whose_process_is_ended_is_not_scored_by_its_last_round():
    Path("train.py").write_text(BOOSTS + "import os; os._exit(0)")
    with pytest.warns(lt.LabtrialsWarning, match="which weights it had kept"):
        assert lt.run(script, {"x": 0}).score is None


def test_an_edited_script_starts_a_revision():
    for code, revision in ((LOGS, 1), (LOGS, 1), (LOGS.replace("x + 1", "x + 2"), 2)):
        Path("train.py").write_text(code)
        assert lt.sweep(script, {"x": lt.choice([1])}, name="s").revision == revision


def test_a_script_saves_and_keeps_its_own_sitecustomize(monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import builtins; builtins.mine = 7")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([os.path.abspath("site"), *sys.path]))
    Path("train.py").write_text("import labtrials as lt\nlt.save('seen', (mine, lt.current().params))")
    assert lt.run(script, {"x": 3}, isolation="spawn").load("seen") == (7, {"x": 3})


@pytest.fixture(scope="module", params=["sh", "bash"])
def kernel_with_a_shell(request, tmp_path_factory):
    """IPython keeps the first shell that it finds, so each needs a kernel of its own."""
    with Kernel(tmp_path_factory.mktemp("kernel"), SHELL=request.param) as kernel:
        yield kernel


@pytest.mark.parametrize(
    "call",
    [
        "subprocess.run([sys.executable, 'train.py', str(x)])",
        "os.system(f'{sys.executable} train.py {x}')",
        "!{sys.executable} train.py {x} 2>&1 | tee /dev/null",
        "!{sys.executable} train.py {x} > log.txt; cat log.txt",
        "!A=1 {sys.executable} train.py {x} | grep val_loss",
        "lines = !{sys.executable} train.py {x} | tail -1\nprint(lines[-1])",
        "os.system(f'{sys.executable} train.py {x} | tee /dev/null')",
        "subprocess.run(f'{sys.executable} train.py {x} | tail -1', shell=True)",
    ],
)
def test_a_script_that_fails_has_no_score_and_a_status_is_none(kernel_with_a_shell, call, tmp_path):
    kernel = kernel_with_a_shell
    code = "import sys; x = int(sys.argv[1]); print('val_loss:', 1 / x); assert x == 2, 'too large'"
    kernel.run(f"%reset -f\nimport os, subprocess, sys, labtrials as lt\nos.chdir({str(tmp_path)!r})")
    kernel.run(f"open('train.py', 'w').write({code!r})")
    kernel.run(f"%%trial s --parse val_loss\nx = lt.choice([2, 4])\n{call}")
    assert kernel.value("list(s.df.status), s.best.score") == (["ok", "failed"], 0.5)
    assert not call.startswith("!") or "AssertionError: too large" in kernel.value("repr(s)")
    assert "ended with status 1" in kernel.value("s.trials[1].error")


@pytest.mark.quick
@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("./fails.sh | tail -1", 3),
        ("cd . && A='b' sh fails.sh 2>&1 | cat | tail -1", 3),
        ("./fails.sh | tee log || true", 0),
        ("./fails.sh || true", 0),
        ("./fails.sh > log; cat log", 3),
        ("./fails.sh | tee log; echo 'a; b';", 3),
        ("for each in 1 2; do ./fails.sh; done; echo", 3),
        ("./fails.sh || true; echo", 0),
        ("./fails.sh; echo $?", 0),
        ("if true && ./fails.sh; then echo yes; else echo no; fi", 0),
        ("rm absent; sh -c 'false; echo a'; echo b # c; d", 0),
        ("sh -c true; false", 1),
        ("set -e; ./fails.sh; echo never", 3),
        ("echo 'a; ./fails.sh; b'; echo", 0),
        ("grep absent fails.sh | wc -l", 0),
        ("echo | grep python | wc -l", 0),
        ("sh -c yes | head -1", 0),
        ("sh -c yes | grep -q y", 0),
        (r"""echo "it's\ntwo lines"; printf '%s\n' "a 'b'" | tee log""", 0),
    ],
)
def test_a_command_line_fails_only_with_its_program_and_prints_the_same(command, status, shell):
    Path("fails.sh").write_text("#!/bin/sh\necho loss 1; exit 3")
    Path("fails.sh").chmod(0o700)
    plain, ours = (
        subprocess.run([shell, "-c", each], capture_output=True)
        for each in (command, with_the_programs_status(command, shell))
    )
    assert (ours.returncode, ours.stdout) == (status, plain.stdout)


def test_a_dimension_in_a_command_is_answered(kernel):
    assert "Write `x = lt.uniform(0.0, 1.0)` above it" in kernel.fails("%%trial\n!echo {lt.uniform(0, 1)}")


def test_an_edit_of_what_a_script_imports_starts_a_revision():
    Path("sub").mkdir()
    Path("sub/train.py").write_text("import helper; print('loss:', helper.K)")
    for k, revision in ((1, 1), (1, 1), (100, 2)):
        if k > 1 or not Path("sub/helper.py").exists():
            Path("sub/helper.py").write_text(f"K = {k}")
        command = f"cd sub && {sys.executable} train.py"
        sweep = lt.sweep(
            lambda x, command: os.system(command), {"x": lt.choice([1, 2]), "command": command}, name="s", parse="loss"
        )
        assert (sweep.revision, sweep.best.score) == (revision, k)


def test_a_spawned_process_logs():
    def train():
        process = multiprocessing.get_context("spawn").Process(target=lt.log, kwargs={"loss": 0.5})
        process.start()
        process.join()

    assert lt.run(train).score == 0.5


def test_parse_says_what_it_cannot_read():
    assert "parse='train loss, val loss'" in lt.run(lambda: print("train loss 1.0, val loss 2.0"), parse="loss").error
    assert "two kinds of loss" in lt.run(lambda: print("Train loss: 1\nVal loss: 2"), parse="loss").error
    assert lt.run(lambda: print("Train Loss 1.0, Val Loss 2.0", end=""), parse="train loss, val loss").score == 2
    with pytest.warns(lt.LabtrialsWarning, match="no number after 'auc'"):
        lt.run(lambda: print("loss=1"), parse="loss,auc")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("{'loss': 1e-05, 'val_loss': 3}", [1e-5]),
        ("loss tensor(0.25, grad_fn=<Mse>)", [0.25]),
        ("\x1b[1mloss\x1b[0m: -1,234.5 |", [-1234.5]),
        ("loss = 0,35", [0.35]),
        ("loss=2, acc=3", [2]),
        ("1/2 loss: 9\r2/2 loss: 4\r", [4]),
        ("The loss is 7.", [7]),
        ("loss [3/3]: 0.25 (best loss: 0.1)\nno gain in loss 3 epochs in a row\nBest loss: 0.1", [0.25]),
        ("val/loss 1 val-loss 2 loss_scale 3 loss improved from 4 to 5 loss info", []),
    ],
)
def test_lines_as_programs_print_them(text, numbers):
    assert [found["loss"] for found in NumbersInText(["loss"]).feed(text + "\n")] == numbers


@pytest.mark.quick
@given(st.lists(st.floats(allow_nan=False), max_size=5), st.integers(1, 9))
def test_numbers_come_back_however_the_text_is_cut(numbers, size):
    text, reader = "".join(f"step 3: loss={number}\r\n" for number in numbers), NumbersInText(["loss"])
    parts = (text[start : start + size] for start in range(0, len(text), size))
    assert [found["loss"] for part in parts for found in reader.feed(part)] == numbers
