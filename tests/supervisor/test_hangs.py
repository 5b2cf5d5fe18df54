"""No hang, and no false cause."""

import contextlib
import os
import random
import signal
import time

import psutil
import pytest
from support.waiting import is_alive, wait_until

import labtrials as lt
from labtrials.executors import connection
from labtrials.supervisor import template
from labtrials.supervisor.worker_process import WorkerProcess

K = {"k": lt.integer(0, 3)}


def test_a_stopped_supervisor_is_continued_and_its_trial_is_not_blamed(isolation, capsys, monkeypatch):
    def train(k):
        if k == 1:
            os.kill(os.getppid(), signal.SIGSTOP)
            print("x" * 200_000)  # More than its pipe holds, so it waits for the supervisor.
            time.sleep(0.2)
        return k

    lt.run(int, isolation=isolation)
    monkeypatch.setattr(connection, "_SUSPECT_SILENCE", 4)
    sweep = lt.sweep(train, K, workers=1, isolation=isolation, trial_timeout=3, stall=3)
    assert [trial.status for trial in sweep.trials] == ["ok"] * 4 and "(SIGSTOP)" in capsys.readouterr().out


def test_a_sweep_whose_processes_are_all_stopped_can_still_be_ended(isolation):
    sweep = lt.sweep(lambda k: time.sleep(600), K, workers=1, isolation=isolation, background=True)
    guardian = psutil.Process(wait_until(lambda: sweep.trials[0].pid)).parent().parent()
    everyone = [guardian, *guardian.children(recursive=True)]
    for process in everyone:
        process.suspend()
    sweep.stop()
    assert not sweep.running and not any(is_alive(each.pid) for each in everyone)


def test_a_supervisor_that_never_answers_ends_the_sweep_with_that_cause(monkeypatch):
    monkeypatch.setattr(connection, "_LONGEST_SILENCE", 1)
    monkeypatch.setattr("labtrials.supervisor.supervisor.Supervisor._start", lambda *_: time.sleep(600))
    with pytest.raises(lt.TrialError, match="supervisor has not answered for 1 s"):
        lt.sweep(lambda k: k, K)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_stopped_template_is_continued(when, monkeypatch):
    lt.run(int, isolation="clean")
    process, request = psutil.Process(template._kept.pid), template.Template.request
    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
    if when == "after":  # It is stopped with the request in its socket.

        def unnoticed(*arguments):
            with monkeypatch.context() as patch:
                patch.setattr(template.processes, "resume", len)
                request(*arguments)

        monkeypatch.setattr(template.Template, "request", unnoticed)
    assert lt.run(lambda: 3, isolation="clean").score == 3


def test_a_spec_that_is_larger_than_a_pipe_arrives(isolation):
    space = {f"text_{index}": "x" * 9000 for index in range(40)}
    assert (
        lt.sweep(lambda k, **texts: len("".join(texts.values())), K | space, isolation=isolation).best.score == 360_000
    )


def _interrupt_if_it_has_children(process):
    process.suspend()  # Or the sweep could end between the look and the signal.
    try:
        while process.status() != psutil.STATUS_STOPPED:
            os.sched_yield()
        if process.children():
            os.killpg(process.pid, signal.SIGINT)
    finally:
        process.resume()


@pytest.mark.parametrize(
    "cell",
    [
        "%%trial s -n 9999 --search random\nx = lt.uniform(0, 1)\nx",
        "lt.sweep(lambda x: x, {'x': lt.uniform(0, 1)}, n=9999, name='s', search='random');",
    ],
    ids=["magic", "function"],
)
@pytest.mark.slow
def test_bursts_of_interrupts_leave_nothing_running_and_nothing_locked(new_kernel, cell):
    kernel, rng = new_kernel(), random.Random(0)
    kernel.run(cell.replace("9999", "2"))
    kernel.run("import signal, threading\nhandler = signal.getsignal(signal.SIGINT)")
    descriptors = kernel.settled_descriptors()
    for _ in range(15):
        request = kernel.send(cell)
        # Only while our code runs: IPython and ipykernel do not survive every burst themselves.
        wait_until(lambda: psutil.Process(kernel.pid).children())
        time.sleep(rng.choice([0, 0, 0.01, 0.1]))
        for _ in range(8):
            _interrupt_if_it_has_children(psutil.Process(kernel.pid))
            time.sleep(rng.uniform(0, 0.0005))
        ended = kernel.collect(request, 30)
        # IPython prints a plain traceback if the interrupt came at an instruction that has no line number.
        assert (ended.error or "").startswith("KeyboardInterrupt") or "\nKeyboardInterrupt\n" in ended.stderr
        assert psutil.Process(kernel.pid).children() == [] and not kernel.value("lt.last().running")
        assert {trial.status for trial in lt.load("s").trials} <= {"ok", "cancelled"}
    assert kernel.value("signal.getsignal(signal.SIGINT) is handler")
    wait_until(lambda: kernel.descriptors() <= descriptors)
    count = sum(trial.status == "ok" for trial in lt.load("s").trials) + 2
    kernel.run(cell.replace("9999", str(count)))
    assert sum(trial.status == "ok" for trial in lt.load("s").trials) == count


def test_an_interrupt_between_starting_and_waiting_stops_the_sweep(new_kernel):
    kernel = new_kernel()
    kernel.run(
        "import contextlib\nfrom labtrials.system import interrupts\n"
        "@contextlib.contextmanager\ndef interrupted_on_leaving():\n    yield\n    raise KeyboardInterrupt\n"
        "interrupts.at_once = interrupted_on_leaving"
    )
    assert "KeyboardInterrupt" in kernel.fails("%%trial -n 9999 --search random\nx = lt.uniform(0, 1)\nx")
    assert psutil.Process(kernel.pid).children() == [] and not kernel.value("lt.last().running")


def _with_descriptors(spare, hard, workers):
    import resource

    lt.run(int, name="first")
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, 1000 if hard else 4000))
    held = []
    with contextlib.suppress(OSError):
        while True:
            held.append(os.open(os.devnull, os.O_RDONLY))
    for descriptor in held[:spare]:
        os.close(descriptor)
    try:
        sweep = lt.sweep(lambda k: lt.log(loss=k) or time.sleep(0.2), K, name="s", workers=workers)
    except lt.SetupError as error:
        return str(error)
    return [trial.status for trial in lt.load("s").trials] if sweep.best else None


def test_a_worker_that_is_slow_to_die_does_not_cost_the_next_its_descriptors(monkeypatch):
    exit_code = WorkerProcess.exit_code

    def late(worker):
        code = exit_code(worker)
        seen = code is not None and vars(worker).setdefault("seen", time.monotonic())
        return code if seen and time.monotonic() - seen > 0.2 else None

    monkeypatch.setattr(WorkerProcess, "exit_code", late)
    trial = lt.run(_with_descriptors, {"spare": 33, "hard": True, "workers": 4})
    assert trial.value == ["ok"] * 4, trial.error


@pytest.mark.parametrize("hard", [True, False], ids=["the hard limit", "the soft limit"])
@pytest.mark.parametrize("spare", [0, 3, 20, 33, 45])
def test_running_out_of_descriptors_is_called_that_or_costs_no_trial(spare, hard):
    trial = lt.run(_with_descriptors, {"spare": spare, "hard": hard, "workers": 4})
    assert trial.value == ["ok"] * 4 if spare > 32 else "too many open files (its limit is 1,000)" in trial.value
    assert "memory" not in trial.output


def test_a_trial_that_uses_up_its_descriptors_keeps_its_score():
    def leaky():
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (950, 950))
        with contextlib.suppress(OSError):
            while True:
                os.open(os.devnull, os.O_RDONLY)
        lt.log(loss=2)

    assert lt.run(leaky).score == 2
