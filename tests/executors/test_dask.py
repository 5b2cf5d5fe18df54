"""What only a cluster can do, and what can only go wrong on one."""

import os
import signal
import threading
import time
from pathlib import Path

import hyperopt
import numpy as np
import psutil
import pytest
from support.cluster import Cluster
from support.waiting import is_alive, read_when_written, wait_until

import labtrials as lt
from labtrials.engine.commands import CancelTrial
from labtrials.executors import dask_connection, dask_files


@pytest.fixture
def cluster(tmp_path, no_process_is_left):
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


def beneath(*workers):
    return [child.pid for worker in workers for child in psutil.Process(worker.pid).children(recursive=True)]


def nothing_left_of(pids, *workers):
    return not any(map(is_alive, pids)) and not any(list((each.home / "tmp").glob("labtrials*")) for each in workers)


def waits_for(go):
    def train(k):
        lt.log(started=1)
        while k > 1 and not go.exists():
            time.sleep(0.02)
        return {"loss": k, "folder": os.getcwd()}

    return train


@pytest.mark.slow
def test_workers_leave_and_join_and_each_trial_is_recorded_once(cluster, tmp_path):
    sweep = lt.sweep(
        waits_for(tmp_path / "go"), {"k": lt.integer(2, 4)}, client=cluster.client, background=True, name="s"
    )
    wait_until(lambda: [bool(trial.metrics) for trial in sweep.trials] == [True, True])
    doomed, first_pids = beneath(cluster.workers[0]), {trial.pid for trial in sweep.trials}
    cluster.workers[0].kill()
    wait_until(lambda: nothing_left_of(doomed, cluster.workers[0]), 3)
    newcomer = cluster.add_worker()
    wait_until(lambda: any(trial.pid not in (None, *first_pids) and trial.metrics for trial in sweep.trials), 60)
    (tmp_path / "go").touch()
    sweep.wait()
    trials = lt.load("s").trials
    assert [(each.score, len(each.attempts), each.metrics) for each in trials] == [
        (k, 1, {"started": [(0, 1)]}) for k in (2, 3, 4)
    ]
    assert {each.value["folder"] for each in trials} == {str(cluster.workers[1].home), str(newcomer.home)}
    wait_until(lambda: not beneath(*cluster.workers[1:]) and nothing_left_of([], *cluster.workers), 3)


def worker_of(cluster, trial):
    return next(each for each in cluster.workers if each.poll() is None and trial.pid in beneath(each))


@pytest.mark.slow
def test_a_trial_that_loses_three_workers_has_crashed_and_a_stopped_one_is_not_run_again(tmp_path):
    with Cluster(tmp_path / "cluster", workers=4) as cluster:
        space, pids = {"k": lt.integer(2, 3)}, {None}
        sweep = lt.sweep(waits_for(tmp_path / "never"), space, client=cluster.client, background=True, workers=1)

        def next_worker():
            wait_until(lambda: sweep.trials and sweep.trials[-1].metrics and sweep.trials[-1].pid not in pids, 60)
            pids.add(sweep.trials[-1].pid)
            return worker_of(cluster, sweep.trials[-1])

        for _ in range(3):
            next_worker().kill()
        (last := next_worker()).send_signal(signal.SIGSTOP)  # So that the stop cannot reach the trial.
        sweep._study.controller.call(CancelTrial(1))
        last.kill()
        wait_until(lambda: sweep.trials[1].status != "running")
        assert [trial.status for trial in sweep.trials] == ["crashed", "cancelled"]
        assert "each Dask worker that ran it was lost" in sweep.trials[0].error
        sweep.stop()


def test_a_lost_scheduler_leaves_a_sweep_that_goes_on(cluster, tmp_path):
    train, space = waits_for(tmp_path / "go"), {"k": lt.integer(1, 3)}
    sweep = lt.sweep(train, space, client=cluster.client, background=True, name="s")
    wait_until(lambda: [bool(trial.metrics) for trial in sweep.trials] == [True] * 3)
    doomed = beneath(*cluster.workers)
    cluster.scheduler.kill()
    with pytest.raises(lt.TrialError, match="scheduler is out of reach"):
        sweep.wait(20)
    wait_until(lambda: nothing_left_of(doomed, *cluster.workers), 20)
    (tmp_path / "go").touch()
    assert [trial.score for trial in lt.sweep(train, space, name="s").trials] == [1, 2, 3]


def test_the_magic_takes_modules_and_options_along_and_a_lost_kernel_leaves_no_orphans(cluster, new_kernel, tmp_path):
    (tmp_path / "my_helpers.py").write_text("def twice(v):\n    return 2 * v")
    kernel = new_kernel()
    kernel.run(f"from distributed import Client\nclient = Client({cluster.address!r})\nimport my_helpers, fractions")
    cell = "%%trial s --client client {}\nk = lt.choice([fractions.Fraction(1, 2), fractions.Fraction(3)])\n"
    kernel.run(cell.format("") + "float(my_helpers.twice(k))")
    assert kernel.value("[t.score for t in s.trials]") == [1, 6]
    kernel.run(cell.format("--background") + f"open({str(tmp_path / 'at')!r}, 'w').write('1')\nwhile True: pass")
    read_when_written(tmp_path / "at")
    doomed = beneath(*cluster.workers)
    os.kill(kernel.pid, signal.SIGKILL)
    wait_until(lambda: nothing_left_of(doomed, *cluster.workers), 10)
    assert {trial.status for trial in lt.load("s").trials} == {"cancelled"}


def test_data_goes_to_each_machine_once(cluster, monkeypatch):
    data, sent, chunk = np.ones(5_000_000), [], dask_connection.Shipment.chunk
    monkeypatch.setattr(dask_connection.Shipment, "chunk", lambda *given: (sent.append(chunk(*given)), sent[-1])[1])

    def train(k):
        time.sleep(0.3)
        return {"loss": data.sum(), "folder": os.getcwd()}

    sweep = lt.sweep(train, {"k": lt.integer(1, 8)}, client=cluster.client)
    assert len({trial.value["folder"] for trial in sweep.trials}) == 2 and sweep.best.score == 5e6
    assert data.nbytes < sum(map(len, sent)) < 1.01 * data.nbytes


def claim_version(folder, name, version):
    info = Path(folder, f"{name}-{version}.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return str(folder)


def test_other_versions_are_reported_before_the_first_trial(tmp_path, capsys, monkeypatch):
    with Cluster(tmp_path / "cluster", workers=0) as cluster:
        trial = lt.run(int, client=cluster.client, background=True)
        assert "no workers yet" in capsys.readouterr().out
        cluster.add_worker(PYTHONPATH=claim_version(tmp_path / "old", "scikit_learn", "0.9"))
        assert lt.last().wait() and trial.status == "ok"
        capsys.readouterr()
        lt.run(print, {"end": "the trial"}, client=cluster.client)
        said = capsys.readouterr().out
        assert (
            said.startswith("Dask workers on 127.0.0.1 have other versions: sklearn 0.9 (here ") and "the trial" in said
        )
        cluster.add_worker(PYTHONPATH=claim_version(tmp_path / "older", "labtrials", "0.0.1"))
        cluster.client.wait_for_workers(2, 60)
        with pytest.raises(lt.SetupError, match=r"needs labtrials .* It has 0\.0\.1"):
            lt.run(int, client=cluster.client)
        monkeypatch.setattr(dask_connection, "library_versions", lambda: {"python": "3.99.0"})
        with pytest.raises(lt.SetupError, match=r"runs Python 3\.\d+\.\d+, and this kernel 3\.99\.0"):
            lt.run(int, client=cluster.client)
    with pytest.raises(lt.SetupError, match="client is closed"):
        lt.run(int, client=cluster.client)


def test_a_stop_during_a_download_keeps_the_score(cluster, monkeypatch):
    fetching, released = threading.Event(), threading.Event()
    monkeypatch.setattr(dask_files.KernelsFiles, "_fetch", lambda *_: (fetching.set(), released.wait(60)))
    trial = lt.run(lambda: lt.save("model", 1) or 7, client=cluster.client, background=True)
    assert fetching.wait(60)
    lt.last().stop()
    released.set()
    assert (trial.status, trial.score) == ("ok", 7) and "not all its artifacts" in trial.output


def test_fmin_keeps_a_score_whose_full_result_does_not_come_back(cluster, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(dask_files.KernelsFiles, "_fetch", refuse)
    trials, space = hyperopt.Trials(), hyperopt.hp.uniform("x", 0, 1)
    with pytest.warns(UserWarning, match="did not come back from the cluster"):
        lt.fmin(lambda x: {"status": "ok", "loss": x}, space, max_evals=2, trials=trials, client=cluster.client)
    assert trials.losses() == trials.vals["x"] and trials.statuses() == ["ok", "ok"]


def test_dimensions_are_evaluated_before_the_cluster_has_workers(new_kernel, tmp_path):
    with Cluster(tmp_path / "cluster", workers=0) as cluster:
        kernel = new_kernel()
        kernel.run(f"from distributed import Client\nclient = Client({cluster.address!r})\nsizes = lambda: [3, 5]")
        kernel.run("%%trial s --client client --background\nk = lt.choice(sizes())\nk")
        cluster.add_worker()
        assert kernel.value("s.wait() and [t.score for t in s.trials]") == [3, 5]


def test_a_sweep_does_not_wait_on_workers_that_it_cannot_use(tmp_path):
    with Cluster(tmp_path / "cluster", workers=0) as cluster:
        lt.run(int, client=cluster.client, background=True)
        cluster.add_worker(PYTHONPATH=claim_version(tmp_path / "old", "labtrials", "0.0.1"))
        with pytest.raises(lt.TrialError, match="needs labtrials"):
            lt.last().wait(90)


@pytest.mark.oldest
@pytest.mark.slow
def test_a_scheduler_with_an_idle_timeout_stays_up_and_the_workers_logs_stay_short(cluster):
    def set_timeout(dask_scheduler):
        dask_scheduler.idle_since, dask_scheduler.idle_timeout = None, 3

    cluster.client.run(lambda: bool(__import__("labtrials.executors.dask_agent")))
    cluster.client.run_on_scheduler(set_timeout)
    assert lt.run(lambda: time.sleep(7), client=cluster.client).status == "ok"
    assert all((worker.home / "log").read_text().count("out-of-band") <= 5 for worker in cluster.workers)


def test_suggestions_repeats_and_an_optuna_study_work_there(cluster):
    import optuna

    def train():
        model = [lt.suggest(f"units_{at}", lt.integer(1, 9)) for at in range(lt.suggest("depth", lt.integer(1, 2)))]
        return sum(model) + lt.current().repeat

    best = lt.sweep(train, n=3, repeats=2, keep="model", client=cluster.client).best
    assert best.scores == [sum(best.params.values()) - best.params["depth"] + repeat for repeat in (0, 1)]
    assert best.load("model", repeat=1) == best.load("model") == [*best.params.values()][1:]
    study = optuna.create_study()
    lt.optimize(study, lambda trial: trial.suggest_int("k", 1, 9) * 2, 3, client=cluster.client, workers=2)
    assert [each.value for each in study.trials] == [2 * each.params["k"] for each in study.trials] != []


@pytest.mark.usefixtures("large_artifacts")
@pytest.mark.slow
def test_objectives_limits_and_screening_work_on_a_cluster(cluster):
    def train(size):
        for epoch in range(20):
            lt.log(loss=1 / size + 1 / (1 + epoch))
        lt.save("model", size)
        return {"cost": size}

    both = {"minimize": ["loss", "cost"], "require": "cost < 4", "keep_best": 1}
    sweep = lt.sweep(train, {"size": lt.integer(1, 5)}, client=cluster.client, **both)
    assert [each.load("model") for each in sweep.front] == [3, 2, 1]
    pruned = lt.sweep(train, {"size": lt.uniform(1, 5)}, n=12, minimize="loss", prune=True, client=cluster.client)
    assert any(each._record.screening_run for each in pruned.trials) and len(pruned.best.metrics["loss"]) == 20


def counts_to(go):
    def train(k, steps=3):
        state = lt.current().dir / "steps"
        state.touch()
        first = len(state.read_text())
        for step in range(first, steps):
            while step == 2 and not go.exists():
                time.sleep(0.02)
            lt.log(loss=k + 1 / (1 + step))
            state.write_text("." * (step + 1))
        return {"loss": k, "first": first, "resumed": lt.current().resumed}

    return train


def test_a_lost_workers_trial_goes_on_from_its_checkpoint_and_is_extended(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_connection, "_MIRROR_INTERVAL", 0.1)
    sweep = lt.sweep(counts_to(tmp_path / "go"), {"k": lt.choice([1])}, client=cluster.client, background=True)
    wait_until(
        lambda: sweep.trials and sweep.trials[0].metrics and read_when_written(sweep.trials[0].dir / "steps") == ".."
    )
    worker_of(cluster, sweep.trials[0]).kill()
    wait_until(lambda: "is resumed" in sweep.trials[0].output)
    (tmp_path / "go").touch()
    assert sweep.wait(60)
    (trial,) = sweep.trials
    assert (trial.value["first"], trial.value["resumed"], len(trial.metrics["loss"])) == (2, True, 3)
    (further,) = sweep.extend({"steps": 5})
    assert (further.value["first"], [step for step, _ in further.metrics["loss"]]) == (3, [0, 1, 2, 3, 4])


def test_a_detached_sweep_runs_there_from_a_baseline_and_is_blended(cluster, new_kernel):
    kernel = new_kernel()
    kernel.run(f"from distributed import Client\nclient = Client({cluster.address!r})\nmine = {{'x': 7}}")
    cell = "x = lt.choice([-1, 1])\npredicted = [float(x)] * 50\nabs(x)"
    kernel.run(f"%%trial s --client client --detach --baseline mine --keep predicted -n 3\n{cell}")
    os.killpg(kernel.pid, signal.SIGKILL)
    sweep = lt.load("s")
    assert sweep.wait(60)
    assert (sweep.baseline.score, sweep.best.score) == (7, 1)
    assert {number: kept[0] for number, kept in sweep.collect("predicted").items()} == dict(enumerate(sweep.df.x))
    assert sweep.ensemble("predicted", lambda predicted: np.square(predicted).mean()).loss < 1
