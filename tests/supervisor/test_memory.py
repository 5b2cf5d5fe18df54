import itertools
import mmap
import multiprocessing
import os
import random
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from support.faults import allocate, strike
from support.memory import limit_this_process_to
from support.waiting import read_when_written, wait_until

import labtrials as lt
from labtrials.analysis.leaks import diagnose
from labtrials.core.messages import Mark
from labtrials.supervisor import watchdog
from labtrials.system import capacity

MB = 10**6
HELD = []


def _held_a_moment(thing):
    time.sleep(0.3)
    return thing


def _in_child():
    subprocess.run([sys.executable, "-S", "-c", "import time; a = b'1' * 300_000_000; time.sleep(0.4)"])


def _shared_with_forks():
    data = allocate(300)
    children = [multiprocessing.get_context("fork").Process(target=_held_a_moment, args=(data,)) for _ in range(2)]
    for action in ("start", "join"):
        for child in children:
            getattr(child, action)()


def _in_shared_memory():
    segment = mmap.mmap(-1, 300 * MB)
    np.frombuffer(segment, "u1")[:] = 1
    _held_a_moment(segment)


def _reading_a_file():
    with open("file", "wb") as file:
        for _ in range(200):
            file.write(allocate(1))
    _held_a_moment((mapped := np.memmap("file", mode="r"), mapped.sum(), allocate(300)))


KNOWN = {
    "held": lambda _: HELD.append(allocate(300)),
    "a spike between samples": lambda _: (time.sleep(0.02), np.ones(37_500_000).size),
    "copy on write": lambda inherited: inherited.fill(2),
    "reading what is inherited": lambda inherited: (inherited.sum(), HELD.append(allocate(300))),
    "in a child": lambda _: _in_child(),
    "shared with forks": lambda _: _shared_with_forks(),
    "shared memory": lambda _: _in_shared_memory(),
    "beside a mapped file": lambda _: _reading_a_file(),
}


@pytest.mark.parametrize("how", ["fork", "clean"])
def test_the_peak_is_that_of_a_known_allocation(how):
    space = {"kind": lt.choice(list(KNOWN)), "inherited": np.ones(37_500_000)}
    sweep = lt.sweep(lambda kind, inherited: (KNOWN[kind](inherited), 0)[1], space, isolation=how, workers=1)
    peaks = {trial.params["kind"]: trial.peak_memory for trial in sweep.trials}
    assert peaks == pytest.approx(dict.fromkeys(KNOWN, 300 * MB), rel=0.1)


def _greedy_child():
    subprocess.run([sys.executable, "-c", "held = [b'1' * 10**7 for _ in range(300)]"])


@pytest.mark.parametrize("work", [lambda: strike("over the cap"), lambda: np.ones(400_000_000), _greedy_child])
def test_a_fast_allocator_is_ended_near_the_cap(work):
    trial = lt.run(work, memory="400MB")
    assert trial.status == "oom" and 400 * MB < trial.peak_memory < 550 * MB
    assert "against a cap of 400 MB" in trial.error and "Raise memory=, or use a smaller model" in trial.error


def _burst():
    np.ones(400_000_000)


def _burst_in_a_fork():
    child = multiprocessing.get_context("fork").Process(target=_burst)
    child.start()
    child.join()


@pytest.mark.parametrize("burst", [_burst, _burst_in_a_fork])
def test_a_burst_between_two_samples_is_ended_near_the_cap(burst, monkeypatch):
    monkeypatch.setattr(watchdog, "_LONGEST_INTERVAL", 60)
    monkeypatch.setattr(watchdog, "_FASTEST_UNSEEN", MB)
    trial = lt.run(lambda: _held_a_moment(burst)(), memory="400MB", isolation="fork")
    assert trial.status == "oom" and 400 * MB < trial.peak_memory < 550 * MB


def test_writing_to_the_notebooks_array_counts_against_the_cap():
    inherited = np.ones(100_000_000)
    trial = lt.run(lambda: inherited.fill(2), memory="200MB")
    assert trial.status == "oom" and trial.peak_memory < 350 * MB and inherited[0] == 1


def test_four_workers_share_the_notebooks_arrays(tmp_path):
    data = np.ones(125_000_000)

    def read(x):
        (tmp_path / str(x)).write_text(str(data.sum()))
        threading.Event().wait()

    def ours():
        return sum(each.memory_full_info().pss for each in (psutil.Process(), *psutil.Process().children(True)))

    before = ours()
    sweep = lt.sweep(read, {"x": lt.integer(1, 4)}, workers=4, memory="100MB", background=True)
    assert [read_when_written(tmp_path / str(x)) for x in range(1, 5)] == ["125000000.0"] * 4
    added = ours() - before
    sweep.stop()
    assert added < 200 * MB


def needs(batch_size):
    _held_a_moment(allocate(batch_size))
    return batch_size


def test_shrink_halves_until_it_fits_and_records_each_attempt():
    trial = lt.run(needs, {"batch_size": 1024}, memory="180MB", shrink="batch_size")
    assert (trial.status, trial.params, trial.score) == ("ok", {"batch_size": 128}, 128)
    assert [(each.params["batch_size"], each.status) for each in trial.attempts] == [
        (1024, "oom"),
        (512, "oom"),
        (256, "oom"),
        (128, "ok"),
    ]
    assert trial.peak_memory == trial.attempts[-1].peak_memory
    hopeless = lt.run(lambda size: strike("MemoryError"), {"size": 5}, shrink="size")
    assert (hopeless.status, [each.params["size"] for each in hopeless.attempts]) == ("oom", [5, 2, 1])


def test_shrink_takes_a_constant_of_the_cell(kernel):
    cell = "%%trial s {}\nx = lt.choice([1, 2])\nbatch_size = 64\nif batch_size * x > 64: raise MemoryError\nbatch_size"
    kernel.run(cell.format(""))
    kernel.run(cell.format("--shrink batch_size"))
    assert kernel.value("[(t.status, t.score) for t in s.trials]") == [("ok", 64), ("oom", None), ("ok", 32)]
    assert kernel.value("s.best.params, s.best.rerun().score") == ({"x": 2, "batch_size": 32}, 32)
    assert "neither a parameter" in kernel.fails(cell.format("--shrink batch"))


@pytest.mark.parametrize("search", ["auto", "tpe"])
def test_the_search_learns_to_stay_out_of_what_fails(search):
    def cliff(x, y):
        return strike("MemoryError") if x > 0.5 else (x - 0.3) ** 2 + (y - 0.5) ** 2

    sweep = lt.sweep(cliff, {"x": lt.uniform(0, 1), "y": lt.uniform(0, 1)}, n=60, search=search, seed=0, workers=1)
    assert len(sweep.trials) == 60
    assert sum(trial.status == "oom" for trial in sweep.trials[30:]) <= 8  # Chance would give 15.


def test_trials_are_admitted_by_their_measured_peaks_and_the_newest_gives_way(monkeypatch, capsys):
    def hungry(x):
        began, held = time.time(), [(allocate(20), time.sleep(0.01)) for _ in range(20)]
        time.sleep(0.5)
        return {"loss": len(held), "span": (began, time.time())}

    limit_this_process_to(monkeypatch, 600)
    sweep = lt.sweep(hungry, {"x": lt.integer(1, 4)}, workers=3)
    assert [(trial.status, len(trial.attempts)) for trial in sweep.trials] == [("ok", 1)] * 4
    spans = sorted(trial.value["span"] for trial in sweep.trials)
    assert all(earlier[1] < later[0] for earlier, later in itertools.pairwise(spans))
    assert "queued again" in capsys.readouterr().out


def test_the_default_cap_is_what_is_safely_free(monkeypatch):
    limit_this_process_to(monkeypatch, 300)
    trial = lt.run(strike, {"name": "over the cap"})
    assert trial.status == "oom" and 200 * MB < trial.peak_memory < 500 * MB


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


CGROUPS = {
    "v2": {
        "proc/self/cgroup": "0::/pod/box\n",
        "sys/fs/cgroup/pod/box/memory.max": "max\n",
        "sys/fs/cgroup/pod/box/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pod/memory.max": 2000 * MB,
        "sys/fs/cgroup/pod/memory.current": 1500 * MB,
        "sys/fs/cgroup/pod/memory.stat": f"anon 1\ninactive_file {300 * MB}\nactive_file {100 * MB}\n",
        "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
    },
    "v1, seen from inside a container": {
        "proc/self/cgroup": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 2000 * MB,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 1500 * MB,
        "sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {400 * MB}\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": 100000,
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000,
    },
}


@pytest.mark.parametrize("kind", CGROUPS)
def test_container_limits_are_read(tmp_path, kind):
    write_files(tmp_path, CGROUPS[kind])
    assert capacity.Memory(os.getpid(), tmp_path).available() == 900 * MB
    assert capacity.usable_cpus(tmp_path) == 1


def test_no_limit_is_the_machine(tmp_path):
    write_files(tmp_path, {"proc/self/cgroup": "1:cpu:/\n", "sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1})
    write_files(tmp_path, {"sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000})
    assert capacity.usable_cpus(tmp_path) == len(os.sched_getaffinity(0))


def test_libraries_that_are_already_imported_use_the_trials_share(isolation):
    import joblib
    import sklearn.ensemble  # noqa: F401
    import threadpoolctl

    def pools(x):
        np.ones((300, 300)) @ np.ones((300, 300))
        return max(joblib.effective_n_jobs(-1), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))

    before, cpus = threadpoolctl.threadpool_info(), capacity.usable_cpus()
    sweep = lt.sweep(pools, {"x": lt.integer(1, cpus)}, n=cpus, isolation=isolation)
    assert {trial.score for trial in sweep.trials} == {1}
    assert threadpoolctl.threadpool_info() == before


SHAPES = {
    "warm-up": lambda step, steps: 100 * min(step, 2),
    "plateau": lambda step, steps: 30 * min(step, steps * 0.6),
    "sawtooth": lambda step, steps: 30 * (step % 4),
    "long sawtooth": lambda step, steps: 30 * (step % (steps // 2)),
    "one jump": lambda step, steps: 500 * (step > steps / 2),
}


@pytest.mark.parametrize("steps", [10, 20, 50, 300])
@pytest.mark.parametrize("shape", SHAPES)
def test_only_steady_growth_is_a_leak(shape, steps):
    rng = random.Random(steps)

    def marks(rate):
        return [Mark(at, (SHAPES[shape](at, steps) + rate * at + rng.random()) * MB, 1, 9) for at in range(steps)]

    assert diagnose(marks(0), None, None) is None
    if shape == "warm-up" or (shape == "sawtooth" and steps >= 50):
        assert diagnose(marks(5), None, None).bytes_per_step == pytest.approx(5 * MB, rel=0.15)


@pytest.mark.parametrize("tread", [3, 4, 5, 6])
def test_a_leak_that_climbs_in_stairs_is_a_leak_on_every_tread_until_it_stops(tread):
    """An allocator hands out freed memory first, so a steady leak shows as stairs."""
    marks = [Mark(at, 5 * MB * tread * (min(at, 60) // tread), 1, 9) for at in range(75)]
    for seen in range(6 * tread, 61):
        assert diagnose(marks[:seen], None, None).bytes_per_step == pytest.approx(5 * MB, rel=0.2)
    assert diagnose(marks, None, None) is None


def test_a_leak_is_reported_while_it_runs_with_what_else_grows():
    def leaky():
        for _ in range(12):
            HELD.append((allocate(10), open(os.devnull)))  # noqa: SIM115
            threading.Thread(target=threading.Event().wait).start()
            lt.log(loss=1)
        threading.Event().wait()

    trial = lt.run(leaky, background=True, memory="1GB")
    wait_until(lambda: len(trial.metrics.get("loss", ())) == 12 and trial.leak)
    assert trial.status == "running" and trial.leak.bytes_per_step == pytest.approx(10 * MB, rel=0.1)
    assert "reaches the cap in about 8" in str(trial.leak)
    assert "+1 threads a step; +1 descriptors a step" in str(trial.leak)
    lt.last().stop()


def test_the_steps_to_the_cap_allow_for_inherited_pages_that_were_written_to():
    inherited = np.ones(50_000_000)

    def leaky():
        inherited.fill(2)
        wait_until(lambda: os.path.exists("counted"))
        for _ in range(12):
            HELD.append(allocate(10))
            lt.log(loss=1)

    trial = lt.run(leaky, background=True, memory="1GB")
    wait_until(lambda: trial.peak_memory > 390 * MB)
    open("counted", "w").close()
    lt.last().wait()
    assert trial.leak.steps_to_cap == pytest.approx(48, abs=2)


def test_a_leak_is_seen_where_it_fills_the_holes_in_the_kernels_heap(kernel):
    kernel.run("bytes(30_000_000)[:1]  # From here on, smaller blocks come from the heap.")
    kernel.run("blocks = [b'1' * 10_000_000 for _ in range(20)]\ndel blocks[:-1]")
    kernel.run("%%trial t\nheld = []\nfor _ in range(12):\n    held.append(b'1' * 10_000_000)\n    lt.log(loss=1)")
    assert kernel.value("(leak := lt.last().trials[0].leak) and leak.bytes_per_step") == pytest.approx(10 * MB, rel=0.1)


def test_a_leak_is_seen_in_a_kernel_where_an_allocation_has_failed(new_kernel):
    kernel = new_kernel()
    kernel.run("bytes(30_000_000)[:1]")
    assert "MemoryError" in kernel.fails("bytearray(10**15)  # glibc now moves this thread to another arena.")
    kernel.run("blocks = [b'1' * 10_000_000 for _ in range(5)]\ndel blocks")
    kernel.run("%%trial t\nheld = []\nfor _ in range(12):\n    held.append(b'1' * 10_000_000)\n    lt.log(loss=1)")
    assert kernel.value("(leak := lt.last().trials[0].leak) and leak.bytes_per_step") == pytest.approx(10 * MB, rel=0.1)


def test_profile_names_the_line_or_says_that_it_is_native():
    def leaky(native):
        for _ in range(12):
            if native:
                HELD.append(mmap.mmap(-1, 10 * MB, flags=mmap.MAP_PRIVATE))
                HELD[-1].write(allocate(10))
            else:
                HELD.append(np.ones(1_250_000))
            lt.log(loss=1)

    python, native = (str(trial.leak) for trial in lt.sweep(leaky, {"native": lt.choice([0, 1])}, profile=True).trials)
    assert "+10 MB per step: File" in python and "HELD.append(np.ones(1_250_000))" in python and "native" not in python
    assert "the growth is native" in native
