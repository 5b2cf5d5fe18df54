"""What isolation costs, with TensorFlow imported."""

import gc
import itertools
import os
import random
import statistics
import threading
import time
import timeit
import uuid
from pathlib import Path
from unittest import mock

import harness
import keras
import numpy as np
import optuna
import psutil
import tensorflow as tf
from sklearn.datasets import load_digits
from support.kernel import Kernel
from support.waiting import wait_until

import labtrials as lt

optuna.logging.set_verbosity(optuna.logging.ERROR)
SPACE = {"x": lt.uniform(0, 1)}
X, y = load_digits(return_X_y=True)
SETTINGS = list(itertools.product([32, 64, 128, 256], [1e-3, 3e-3, 1e-2, 3e-2]))


def timed(function, per=1):
    def case():
        began = time.perf_counter()
        function()
        return (time.perf_counter() - began) / per

    return lambda: harness.in_a_fork(case)


def empty_sweep(n, name=None, **options):
    return lt.sweep(lambda x: x, SPACE, n=n, name=name or uuid.uuid4().hex, workers=1, search="random", **options)


def empty_trial(count=200):
    with harness.quietly():  # Imports are not the point here.
        empty_sweep(1)
        optuna.create_study(storage="sqlite:///first.db")

    def bare():
        for _ in range(count):
            os.waitpid(os.fork() or os._exit(0), 0)

    def with_optuna():
        study = optuna.create_study(storage=f"sqlite:///{uuid.uuid4()}.db", sampler=optuna.samplers.RandomSampler())
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), count)

    cases = {"a bare fork and wait": bare, "Optuna with SQLite": with_optuna, "labtrials": lambda: empty_sweep(count)}
    figures = harness.interleaved({name: timed(case, count / 1000) for name, case in cases.items()}, 5)
    harness.report(f"An empty trial of {count}, stored, one worker", figures, "ms", "a bare fork and wait")


def optuna_trial(count=100):
    def ten(trial):
        return sum(trial.suggest_float(f"x{index}", 0, 1) for index in range(10))

    def study(sampler):
        return optuna.create_study(sampler=getattr(optuna.samplers, sampler)())

    with harness.quietly():
        lt.optimize(study("TPESampler"), ten, 12)
    cases = {"our own empty trial": lambda: empty_sweep(count)}
    for each in ("RandomSampler", "TPESampler"):
        cases[f"lt.optimize, {each}"] = lambda each=each: lt.optimize(study(each), ten, count, name=uuid.uuid4().hex)
        cases[f"Optuna alone, {each}"] = lambda each=each: study(each).optimize(ten, count)
    figures = harness.interleaved({name: timed(case, count / 1000) for name, case in cases.items()}, 5)
    harness.report("An empty trial with ten suggestions, stored", figures, "ms", "our own empty trial")


def fit(units, rate, epochs=10):
    layers = [keras.Input((64,)), keras.layers.Dense(units, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    return model.fit(X / 16, y, validation_split=0.2, epochs=epochs, verbose=0).history["val_loss"][-1]


def keras_trials():
    def pool():
        gc.freeze()
        for index, settings in enumerate(SETTINGS):
            if index >= 2:
                os.wait()
            if not os.fork():
                tf.config.threading.set_intra_op_parallelism_threads(1)
                tf.config.threading.set_inter_op_parallelism_threads(1)
                fit(*settings)
                os._exit(0)
        os.wait()
        os.wait()

    def ours(**options):
        space = {
            name: lt.choice(values) for name, values in zip(("units", "rate"), zip(*SETTINGS, strict=True), strict=True)
        }
        assert [trial.status for trial in lt.sweep(fit, space, workers=2, **options).trials] == ["ok"] * 16

    cases = {
        "a serial loop": lambda: list(itertools.starmap(fit, SETTINGS)),
        "Optuna, n_jobs=2": lambda: optuna.create_study().optimize(lambda t: fit(*SETTINGS[t.number]), 16, n_jobs=2),
        "a bare fork pool, one thread each": pool,
        "labtrials": ours,
        "labtrials, isolation='spawn'": lambda: ours(isolation="spawn"),
    }
    figures = harness.interleaved({name: timed(case) for name, case in cases.items()}, 3)
    harness.report("16 Keras trials on digits, 10 epochs", figures, "s", "a serial loop")


def room_for_frames():
    """Whether a hot call crosses a chunk of CPython's frame stack depends on its depth, so that is drawn."""
    from labtrials.worker import entry

    def short_fit(depth):
        return short_fit(depth - 1) if depth else fit(32, 1e-3, epochs=2)

    def seconds(depth, wrapper):
        with harness.quietly(), mock.patch.object(entry, "with_room_for_frames", wrapper):
            return lt.run(short_fit, {"depth": depth}).duration

    rng, ratios, wrappers = random.Random(0), [], [lambda function: function(), entry.with_room_for_frames]
    for depth in (rng.randrange(100) for _ in range(36)):
        times = {wrapper: seconds(depth, wrapper) for wrapper in rng.sample(wrappers, 2)}
        ratios.append(times[wrappers[0]] / times[wrappers[1]])
    figures = {"mean": statistics.geometric_mean(ratios), "standard error": statistics.stdev(ratios) / 6}
    harness.report("A short Keras trial without room for frames, against one with", figures, "")


def first_trial():
    def delay(kernel):
        began = time.time()
        kernel.run("%%trial -n 2\nx = lt.uniform(0, 1)\nkeras.layers.Dense\ntime.time()")
        return kernel.value("lt.last().best.score") - began

    def fresh():
        began = time.time()
        with Kernel(".") as kernel:
            return kernel.value("__import__('keras') and __import__('time').time()") - began

    with Kernel(".") as forking, Kernel(".") as used:
        for kernel, code in ((forking, ""), (used, "keras.layers.Dense(4)(keras.ops.ones((1, 4)))")):
            kernel.run(f"import keras, time\n{code}")
            delay(kernel)
        cases = {"a fresh interpreter": fresh, "by fork": lambda: delay(forking), "clean path": lambda: delay(used)}
        harness.report(
            "From the cell's start to its first trial", harness.interleaved(cases, 5), "s", "a fresh interpreter"
        )


def loading_the_extension():
    def cost(code):
        with Kernel(".", load=False) as kernel:
            kernel.run(f"import time\nbegan = time.perf_counter()\n{code}\nseconds = time.perf_counter() - began")
            return kernel.value("seconds")

    cases = {code: lambda code=code: cost(code) for code in ("import optuna", "%load_ext labtrials")}
    harness.report("Added to a new kernel", harness.interleaved(cases, 3), "s", "import optuna")


def logging(count=100_000):
    def ours():
        began = time.perf_counter()
        for _ in range(count):
            lt.log(loss=0.5)
        return (time.perf_counter() - began) / count * 1e6

    def theirs():
        trial, began = optuna.create_study().ask(), time.perf_counter()
        for step in range(100):
            trial.report(0.5, step)
        return (time.perf_counter() - began) / 100 * 1e6

    cases = {"Optuna's report, in memory": theirs, "lt.log": lambda: harness.in_a_fork(lambda: lt.run(ours).score)}
    harness.report("A logged value", harness.interleaved(cases, 5), "µs", "Optuna's report, in memory")


def long_sweeps():
    with harness.quietly():
        for count in (1000, 10_000):
            empty_sweep(count, str(count), isolation="clean")  # Quicker: its template has no TensorFlow.

    def next_trials(name):
        records = empty_sweep(len(lt.load(name).trials) + 100, name)._state.trials[-100:]
        return statistics.fmean(b.run.started - a.run.started for a, b in itertools.pairwise(records)) * 1000

    cases = {
        f"after {name} trials": lambda name=name: harness.in_a_fork(lambda: next_trials(name))
        for name in ("1000", "10000")
    }
    harness.report("An empty trial", harness.interleaved(cases, 5), "ms", "after 1000 trials")
    harness.report(
        "Opening 10,000 trials", harness.interleaved({"lt.load": timed(lambda: lt.load("10000").best)}, 5), "s"
    )


def asking():
    from labtrials.core.space import Space
    from labtrials.search.history import History, Observation, random_point
    from labtrials.search.selection import Search
    from labtrials.sources.nested import read_arguments

    def ask(axes, done, failing):
        space = Space(read_arguments({f"x{index}": lt.uniform(0, 1) for index in range(axes)}).parameters)
        search, history, rng = Search("auto", space, done + 9, 0), History(), random.Random(0)
        for point in (random_point(space, rng) for _ in range(done)):
            loss = sum((each - 0.3) ** 2 for each in point.values()) + rng.random() / 9
            history.add(Observation(point, "bad") if point["x0"] < failing else Observation(point, "ok", loss))
        return lambda: 1000 * timeit.timeit(lambda: search.ask(history, 1), number=1)

    sizes = itertools.product((7, 24), (50, 299, 10_000), (0, 0.2))
    cases = {"{} parameters, {} trials, {:.0%} failed".format(*size): ask(*size) for size in sizes}
    harness.report("An ask of search='auto'", harness.interleaved(cases, 7), "ms")


def large_arrays():
    from labtrials.transfer.fingerprint import Hasher

    data = np.random.default_rng(0).random(250_000_000)
    half = data[: len(data) // 2]
    cases = {"copying it": timed(half.copy), "fingerprinting it": timed(lambda: Hasher().add("data", half))}
    harness.report("1 GB of arrays", harness.interleaved(cases, 3), "s", "copying it")

    def read(k):
        Path(f"read-{k}").write_text(str(data.sum()))
        threading.Event().wait()

    def in_use():
        return sum(each.memory_full_info().pss for each in (psutil.Process(), *psutil.Process().children(True)))

    figures = {"the arrays": data.nbytes / 1e6}
    for isolation in ("fork", "clean"):
        with harness.quietly():
            lt.run(int, isolation=isolation)
            before = in_use()
            sweep = lt.sweep(read, {"k": lt.integer(1, 4)}, workers=4, isolation=isolation, background=True)
        wait_until(lambda: len(list(Path().glob("read-*"))) == 4, 120)
        figures[f"added, {isolation}"] = (in_use() - before) / 1e6
        sweep.stop()
        for path in Path().glob("read-*"):
            path.unlink()
    harness.report("Four workers that read 2 GB", figures, "MB", "the arrays")


if __name__ == "__main__":
    harness.main(
        __doc__,
        empty_trial,
        optuna_trial,
        keras_trials,
        room_for_frames,
        first_trial,
        loading_the_extension,
        logging,
        long_sweeps,
        asking,
        large_arrays,
    )
