"""What keeping files apart, and watching those that are read, adds to a trial and to a sweep's start."""

import contextlib
import itertools
import os
import pickle
import random
import statistics
import time
from pathlib import Path
from unittest import mock

import harness
import numpy as np

import labtrials as lt
from labtrials.engine import input_paths
from labtrials.worker import run

SPACE = {"x": lt.uniform(0, 1)}
NAMES = (f"sweep_{number}" for number in itertools.count())


@contextlib.contextmanager
def unguarded():
    with mock.patch.object(run, "_guard_files"), mock.patch.object(input_paths, "named_paths", lambda texts: []):
        yield


def paired(function, pairs, **options):
    """The seconds of a whole sweep with the guards and without, in a random order."""

    def seconds(guarded):
        with harness.quietly(), contextlib.nullcontext() if guarded else unguarded():
            began = time.perf_counter()
            sweep = lt.sweep(function, SPACE, search="random", **options)
            assert {trial.status for trial in sweep.trials} == {"ok"}, (guarded, [each.error for each in sweep.trials])
            return time.perf_counter() - began

    rng = random.Random(0)
    seconds(True)
    return [{guarded: seconds(guarded) for guarded in rng.sample([True, False], 2)} for _ in range(pairs)]


def trial(pairs=10, reads=10):
    """Each of its 20 epochs takes 50 ms, reads 10 files, appends a row and saves 1 MB. 300 other files lie around."""
    Path("data").mkdir()
    for index in range(300):
        Path(f"data/{index}.txt" if index < 200 else f"{index}.txt").write_text("1")
    weights = np.ones(125_000)

    def train(x):
        for epoch in range(20):
            time.sleep(0.05)
            rows = [Path(f"data/{10 * epoch + index}.txt").read_text() for index in range(reads)]
            with open("rows.csv", "a") as log, open("best.pkl", "wb") as file:
                print(len(rows), file=log)
                pickle.dump(weights, file)
        Path("best.pkl").read_bytes()  # Without the guards, it may be another trial's and half written.
        return x

    ratios = [each[True] / each[False] for each in paired(train, pairs, n=6, workers=2)]
    figures = {
        "with, against without": statistics.fmean(ratios),
        "standard error": statistics.stdev(ratios) / pairs**0.5,
    }
    harness.report(f"Six trials of 1 s on two workers, which read {20 * reads} files", figures, "")


def trial_with_its_data_in_memory():
    trial(reads=0)


def start(pairs=5):
    for index in range(100_000):
        os.makedirs(folder := f"images/{index % 100}", exist_ok=True)
        Path(folder, f"{index}.png").write_bytes(b"png")

    def train(x):
        return x * len(os.listdir("images"))

    for title, name in {"a new sweep": lambda: next(NAMES), "a stored one": lambda: "stored"}.items():
        added = []
        for _ in range(pairs):
            times = {}
            for guarded in (True, False):
                with harness.quietly(), contextlib.nullcontext() if guarded else unguarded():
                    began = time.perf_counter()
                    lt.sweep(train, SPACE, search="random", n=1, name=f"{name()}_{guarded}")
                    times[guarded] = time.perf_counter() - began
            added.append(times[True] - times[False])
        figures = {"seconds added": statistics.fmean(added), "standard error": statistics.stdev(added) / pairs**0.5}
        harness.report(f"A folder of 100,000 files, {title}", figures, "")


if __name__ == "__main__":
    harness.main(__doc__, trial, trial_with_its_data_in_memory, start)
