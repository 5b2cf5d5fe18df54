"""A detached sweep on Dask across several hosts, which share no folder. It fails if a result is lost or counted twice.

`network` makes the hosts from network namespaces. It needs root, and Debian's iproute2, vde-switch and vde-wirefilter.
`slurm` needs a SLURM that takes jobs, and `pip install dask-jobqueue`.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import harness
import psutil
from support.kernel import Kernel
from support.waiting import wait_until

import labtrials as lt

STEPS, DELAY = 25, "40+10"
HEAD, WORKERS = "10.77.0.1", 3
TRAIN = f"""
import json, os, time
def train(k, steps={STEPS}):
    checkpoint = lt.current().dir / "state.json"
    done = json.loads(checkpoint.read_text()) if checkpoint.exists() else []
    for step in range(len(done), steps):
        time.sleep(1)
        lt.log(step=step, loss=k + 1 / (1 + step))
        done.append(os.environ.get("SLURM_JOB_ID") or os.environ["HOST"])
        checkpoint.with_suffix(".new").write_text(json.dumps(done))
        checkpoint.with_suffix(".new").replace(checkpoint)
    lt.save("hosts", done)
    return k + len(done)
"""


def check(sweep, count, steps=STEPS):
    """Each setting has one trial, with each step once. Returns the trials that went on elsewhere, with their hosts."""
    assert sorted(trial.params["k"] for trial in sweep.trials) == list(range(count)), sweep.df
    moved = {}
    for trial in sweep.trials:
        assert (trial.status, trial.score) == ("ok", trial.params["k"] + steps), trial.error
        assert [step for step, _ in trial.metrics["loss"]] == list(range(steps)), trial.metrics
        assert trial.duration > steps - 2, trial.duration
        hosts = trial.load("hosts")
        if len(set(hosts)) > 1:
            moved[trial.number] = {host: hosts.count(host) for host in hosts}
    print(f"{count} trials, each once. Steps by host, of those that moved: {moved}")
    return moved


def run(*lines):
    for line in lines:
        subprocess.run(shlex.split(line), check=True)


def in_namespace(name, command):
    return f"ip netns exec {name} {command}"


def _end_namespace(name):
    for pid in subprocess.check_output(["ip", "netns", "pids", name]).split():
        with contextlib.suppress(psutil.Error):
            psutil.Process(int(pid)).kill()
    run(f"ip netns del {name}")


def _start(command, log):
    with open(log, "w") as file:
        return subprocess.Popen(["sh", "-c", command], stdin=subprocess.DEVNULL, stdout=file, stderr=file)


def _connect(head, worker, index):
    """The link goes through wirefilter, which delays both directions. Not every Linux has netem."""
    here = f"ip -n {head}"
    run(
        f"{here} link add near{index} type veth peer name eth0 netns {worker}", f"{here} link add br{index} type bridge"
    )
    run(*(f"{here} tuntap add {tap}{index} mode tap" for tap in "ab"))
    for link, bridge in ((f"near{index}", f"br{index}"), (f"a{index}", f"br{index}"), (f"b{index}", "lan")):
        run(f"{here} link set {link} master {bridge} up", f"{here} link set {bridge} up")
    run(f"ip -n {worker} addr add 10.77.0.{10 + index}/24 dev eth0", f"ip -n {worker} link set eth0 up")
    hub = Path(f"hub{index}").absolute()
    _start(in_namespace(head, f"vde_switch --daemon --hub --tap a{index} --sock {hub}"), f"hub{index}.log").wait()
    wire = f"sleep infinity | wirefilter -v {hub}:tap://b{index} -d {DELAY}"
    _start(in_namespace(head, f"sh -c '{wire}'"), f"wire{index}.log")


def network():
    head, *workers = names = [f"labtrials-{os.getpid()}-{index}" for index in range(1 + WORKERS)]
    with contextlib.ExitStack() as at_the_end:
        for name in names:
            run(f"ip netns add {name}", f"ip -n {name} link set lo up")
            at_the_end.callback(_end_namespace, name)
        run(f"ip -n {head} link add lan type bridge", f"ip -n {head} addr add {HEAD}/24 dev lan")
        dask, folder = f"{sys.executable} -m distributed.cli.dask_", os.getcwd()
        _start(in_namespace(head, f"{dask}scheduler --host {HEAD} --no-dashboard"), "scheduler.log")
        for index, worker in enumerate(workers):
            _connect(head, worker, index)
            # An empty folder of its own hides the kernel's, and has its temporary files too.
            apart = f"mount -t tmpfs none {folder} && cd {folder} && export HOST=host{index} TMPDIR={folder}"
            start = f"{dask}worker {HEAD}:8786 --host 10.77.0.{10 + index} --no-nanny --nthreads 1 --no-dashboard"
            _start(in_namespace(worker, f"sh -c '{apart} && exec {start}'"), f"worker{index}.log")
        inside = f"import sys; sys.path[:] = {sys.path}; import several_hosts; several_hosts.on_the_head({names})"
        subprocess.run(["ip", "netns", "exec", head, sys.executable, "-c", inside], check=True, timeout=900)


def _processes_in(namespace):
    return [psutil.Process(int(pid)) for pid in subprocess.check_output(["ip", "netns", "pids", namespace]).split()]


def on_the_head(names):
    head, cut_off, killed, survivor = names

    def new_kernel():
        kernel = Kernel(".")
        kernel.run(f"{TRAIN}\nfrom distributed import Client\nclient = Client('{HEAD}:8786', timeout=120)")
        return kernel

    def all_have_reached(step, count):
        running = [trial for trial in sweep.trials if trial.status == "running"]
        return len(running) == count and all(len(trial.metrics.get("loss", ())) > step for trial in running)

    cell = "%%trial night --client client --detach --keep-best 5\ntrain(k=lt.integer(0, 4))"
    with new_kernel() as kernel:
        kernel.run(f"client.wait_for_workers({WORKERS}, timeout=120)")
        kernel.run(cell)
    sweep = lt.load("night")
    wait_until(lambda: all_have_reached(10, WORKERS), 120)
    run(f"ip -n {head} link set b0 down")
    next(process for process in _processes_in(killed) if "dask_worker" in " ".join(process.cmdline())).kill()
    began = time.monotonic()
    with new_kernel() as kernel:
        assert "running already" in kernel.run(cell).stdout
    wait_until(lambda: sum("was lost" in note.text for note in sweep._state.notes) == 2, 400)
    print(f"Both workers were given up within {time.monotonic() - began:.0f} s.")
    run(f"ip -n {head} link set b0 up")
    assert sweep.wait(600)
    assert len(check(sweep, 5)) == 2
    wait_until(lambda: [len(_processes_in(name)) for name in (killed, survivor)] == [0, 1], 30)
    wait_until(lambda: len(_processes_in(cut_off)) <= 1, 60)
    print("No trial's process is left on any host.")


def slurm():
    """The manual's example, but smaller. Its trial is longer than a job may be."""
    from dask_jobqueue import SLURMCluster
    from distributed import Client

    here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    job = {"cores": 1, "processes": 1, "memory": "2GB", "walltime": "00:01:00"}
    local = ["--host", "127.0.0.1", "--no-dashboard"]
    names = {"lt": lt}
    exec(TRAIN, names)
    with SLURMCluster(**job, scheduler_options=here, worker_extra_args=local) as cluster, Client(cluster) as client:
        cluster.adapt(minimum_jobs=1, maximum_jobs=1)
        sweep = lt.sweep(names["train"], {"k": lt.choice([0]), "steps": 100}, client=client, name="night")
    assert check(sweep, 1, steps=100)


if __name__ == "__main__":
    harness.main(__doc__, network, slurm)
