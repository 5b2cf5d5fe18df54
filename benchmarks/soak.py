"""2,000 trials with random faults, in a real kernel that is interrupted at random moments. Fails if anything is off."""

import os
import queue
import random
import tempfile
from pathlib import Path

import harness
import psutil
from support.kernel import Kernel

TRIALS = 2000
SETUP = f"""
import collections, gc, random, subprocess, sys, threading
sys.path.append({str(Path(harness.__file__).resolve().parents[1] / "tests")!r})
from support.faults import FAULTS, allocate, strike
HARMLESS = {{
    "none": lambda: None,
    "a leak": lambda: globals().update(held=allocate(50)),
    "a thread": lambda: threading.Thread(target=threading.Event().wait).start(),
    "a daemon": lambda: subprocess.run("setsid sleep 600 &", shell=True),
    "a flood": lambda: print("x" * 10**6),
}}
EXPECTED = dict.fromkeys(HARMLESS, "ok") | {{name: status for name, (_, status) in FAULTS.items()}}
EXPECTED["NaN"] = "diverged"
def fault_of(x):
    return random.Random(x).choices(list(EXPECTED), [40, *[4] * 4, *[2] * (len(EXPECTED) - 5)])[0]
"""
CELL = """%%trial soak -n {} --seed 0 --search random --workers 3 --memory 200MB --trial-timeout 2 --stall 0.5
x = lt.uniform(0, 1)
lt.log(loss=x)
fault = fault_of(x)
HARMLESS.get(fault, lambda: fault == "NaN" or strike(fault))()
float("nan") if fault == "NaN" else x
"""
WRONG = (
    "[(t.number, fault_of(t.params['x']), t.status) for t in soak.trials if t.status not in ('cancelled', "
    "EXPECTED[fault_of(t.params['x'])])]"
)


def run_with_interrupts(kernel, count, rng):
    interrupts = 0
    while True:
        request = kernel.send(CELL.format(count))
        try:
            execution = kernel.collect(request, timeout=rng.uniform(0.02, 12))
        except queue.Empty:
            kernel.manager.interrupt_kernel()
            interrupts += 1
            execution = kernel.collect(request)
        if execution.error is None:
            return interrupts
        assert execution.error.startswith("KeyboardInterrupt"), execution.error


def grown_by(kernel, work):
    process = psutil.Process(kernel.pid)
    before = process.memory_info().rss
    work()
    kernel.attempt("1 / 0")  # Python keeps the last traceback, and with it the last interrupted run's records.
    kernel.run("gc.collect();")
    return (process.memory_info().rss - before) / 1e6


def soak():
    rng, interrupts = random.Random(0), []
    with tempfile.TemporaryDirectory() as scratch, Kernel(".", TMPDIR=scratch) as kernel:
        process = psutil.Process(kernel.pid)
        kernel.run(SETUP)
        kernel.attempt("1 / 0")
        interrupts.append(run_with_interrupts(kernel, 100, rng))
        descriptors = kernel.descriptors()
        grown = grown_by(kernel, lambda: interrupts.append(run_with_interrupts(kernel, TRIALS, rng)))
        everyone = psutil.process_iter(["environ"])
        left = [each for each in everyone if scratch in (each.info["environ"] or {}).get("TMPDIR", "")]
        problems = {
            "descriptors left": max(0, kernel.descriptors() - descriptors),
            "processes left": [each for each in left if each != process],
            "temporary files left": [name for name in os.listdir(scratch) if name.startswith("labtrials")],
            "wrong statuses": kernel.value(WRONG),
            "records held twice": kernel.value(
                "sum(type(o).__name__ == 'TrialRecord' for o in gc.get_objects()) - len(soak.trials)"
            ),
        }
        print(kernel.value("dict(collections.Counter(t.status for t in soak.trials))"), sum(interrupts), "interrupts")
    print(*(f"{name}: {found or 'none'}" for name, found in problems.items()), sep="\n")
    with Kernel(".") as reader:
        reader.run("import gc\nlt.run(int);")
        reader.attempt("1 / 0")
        read = grown_by(reader, lambda: reader.run("soak = lt.load('soak')\n[t.output for t in soak.trials]\nsoak"))
    figures = {"a new kernel that shows the records": read, "the kernel that ran them": grown}
    harness.report("Growth", figures, "MB", "a new kernel that shows the records")
    assert not any(problems.values())


if __name__ == "__main__":
    harness.main(__doc__, soak)
