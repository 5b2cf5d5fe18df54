"""Large data, large spaces and many sweeps."""

import contextlib
import dataclasses
import os
import pickle
import time
import uuid

import harness
import numpy as np
import psutil

import labtrials as lt
from labtrials.engine.forecasts import Forecaster

X = {"x": lt.uniform(0, 1)}


@dataclasses.dataclass
class Row:
    index: int
    text: str


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def many_objects():
    def until_the_first_trial(rows, name):
        began = time.time()
        return lt.sweep(lambda x: len(rows) and time.time(), X, n=1, name=name).best.score - began

    kinds = {
        "objects": lambda index: Row(index, str(index)),
        "dicts": lambda index: {"index": index, "tags": [index]},
        "arrays": lambda index: np.full(3, index),
    }
    for kind, make in kinds.items():
        rows = [*map(make, range(1_000_000))]
        cases = {
            "pickling them": lambda rows=rows: seconds(lambda: pickle.dumps(rows)),
            "until the first trial, unnamed": lambda rows=rows: until_the_first_trial(rows, None),
            "until the first trial, named": lambda rows=rows: until_the_first_trial(rows, uuid.uuid4().hex),
            "a whole unnamed sweep of one": lambda rows=rows: seconds(lambda: until_the_first_trial(rows, None)),
        }
        forked = {name: lambda case=case: harness.in_a_fork(case) for name, case in cases.items()}
        harness.report(f"A list of a million small {kind}", harness.interleaved(forked, 3), "s", "pickling them")


def large_choice():
    class Alike:
        """Their labels are all the same."""

        def __init__(self, index):
            self._index = index

    def sweep(count, make, search):
        options = [*map(make, range(count))]
        return seconds(
            lambda: lt.sweep(lambda k: 0, {"k": lt.choice(options)}, n=8, search=search, name=uuid.uuid4().hex)
        )

    for label, make in (("alike", Alike), ("distinct", lambda index: Row(index, ""))):
        for search in ("auto", "tpe"):
            cases = {
                f"{count:,}": lambda given=(count, make, search): harness.in_a_fork(lambda: sweep(*given))
                for count in (10_000, 40_000)
            }
            harness.report(
                f"8 trials of {search!r} over a choice of {label} objects", harness.interleaved(cases, 3), "s", "10,000"
            )


def importance():
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {f"x{index}": lt.uniform(0, 1) for index in range(100)}
    with harness.quietly():
        sweep = lt.sweep(lambda **params: 2 * params["x0"] + params["x1"], space, n=200, search="random", seed=0)
    study, unit = optuna.create_study(), dict.fromkeys(space, optuna.distributions.FloatDistribution(0, 1))
    study.add_trials(
        optuna.trial.create_trial(params=t.params, distributions=unit, value=t.score) for t in sweep.trials
    )
    forest = optuna.importance.FanovaImportanceEvaluator()
    cases = {
        "Optuna's fANOVA": lambda: seconds(lambda: optuna.importance.get_param_importances(study, evaluator=forest)),
        "labtrials": lambda: seconds(sweep.importance),
    }
    harness.report("Importance of 100 parameters, 200 trials", harness.interleaved(cases, 3), "s", "Optuna's fANOVA")


def many_sweeps():
    def hold(x):
        held = np.ones(50_000_000)
        time.sleep(1)
        return len(held)

    def peak():
        os.environ["MEM_LIMIT"] = str(2**31)
        sweeps, most, kernel = (
            [lt.sweep(hold, X, n=4, search="random", background=True) for _ in range(8)],
            0,
            psutil.Process(),
        )
        while any(sweep.running for sweep in sweeps):
            with contextlib.suppress(psutil.Error):
                most = max(
                    most, sum(each.memory_full_info().pss for each in (kernel, *kernel.children(recursive=True)))
                )
        assert [trial.status for sweep in sweeps for trial in sweep.trials] == ["ok"] * 32
        return most / 2**20

    figures = {"the limit": 2048, "the highest peak in three runs": max(harness.in_a_fork(peak) for _ in range(3))}
    harness.report("Eight sweeps of four trials of 400 MB", figures, "MiB", "the limit")


def admission():
    """The trials sleep, so that only memory holds them back."""

    def hold(rows, columns):
        held = np.ones((rows, columns, 1000), np.uint8)
        time.sleep(1.5)
        return held.size

    def sweep(seed, by_the_largest):
        os.environ["MEM_LIMIT"] = str(2 * 10**9)
        if by_the_largest:
            Forecaster.demand = lambda self, state, trial, rough, shares_gpus: rough
        space, began = dict.fromkeys(("rows", "columns"), lt.integer(224, 1224, log=True)), time.perf_counter()
        trials = lt.sweep(hold, space, n=30, search="random", seed=seed, workers=4).trials
        runs = [run for trial in trials for run in trial._record.runs]
        return time.perf_counter() - began, len(runs) - len(trials), sum(trial.status != "ok" for trial in trials)

    rules = {"by the largest peak so far": True, "by each setting's forecast": False}
    rounds = [{name: harness.in_a_fork(lambda: sweep(seed, old)) for name, old in rules.items()} for seed in range(3)]  # noqa: B023
    for at, (title, unit) in enumerate([("time", "s"), ("runs ended and queued again", ""), ("trials lost", "")]):
        figures = {name: sum(each[name][at] for each in rounds) for name in rules}
        harness.report(f"Peaks of 50 MB to 1.5 GB, three sweeps: {title}", figures, unit, unit and next(iter(rules)))


if __name__ == "__main__":
    harness.main(__doc__, many_objects, large_choice, importance, many_sweeps, admission)
