"""Sweeps that are cut off: what random kills lose, and what checkpoints cost."""

import collections
import contextlib
import logging
import random
import statistics
import tempfile
import time
import warnings
from unittest import mock

import harness
import psutil
from support.kernel import Kernel
from support.waiting import wait_until

import labtrials as lt
from labtrials.worker import checkpoints

KILLS, STEPS = 200, 4
CELL = f"""%%trial night -n 100000 --search random --workers 2 {{}}
import time
x = lt.uniform(0, 1)
state = lt.current().dir / "steps"
state.touch()
for step in range(len(state.read_text()), {STEPS}):
    lt.log(step=step, loss=x + step)
    with state.open("a") as file:
        file.write(".")
    time.sleep(0.05)
x
"""


def _finished(sweep):
    return {trial.number: (trial.params, trial.score) for trial in sweep.trials if trial.status == "ok"}


def _processes_under(scratch):
    everyone = psutil.process_iter(["environ", "cmdline"])
    return [each for each in everyone if (each.info["environ"] or {}).get("TMPDIR") == scratch]


class _Night:
    """A sweep that is started again, from a new kernel if need be, whenever it has ended."""

    def __init__(self, scratch, rng):
        self.scratch, self.rng, self.kernel = scratch, rng, None

    def keep_running(self):
        self.kernel = self.kernel or Kernel(".", TMPDIR=self.scratch)
        self.kernel.run(CELL.format(self.rng.choice(["--detach", "--detach", "--background"])))
        return lt.load("night")

    def kill(self, sweep):
        """Returns what it has killed, once a sweep that this ends has let go of its name."""
        is_detached = sweep._state.runner.is_detached
        victim = self.rng.choices(["kernel", "detached process", "worker"], [1, 2 * is_detached, 2])[0]
        if victim == "worker":
            pids = wait_until(
                lambda: [trial.pid for trial in sweep.trials[-4:] if trial.status == "running" and trial.pid]
            )
            ours = [each for each in _processes_under(self.scratch) if each.pid in pids]
        elif victim == "kernel":
            ours = [psutil.Process(self.kernel.pid)]
        else:
            ours = [each for each in _processes_under(self.scratch) if "detaching" in " ".join(each.info["cmdline"])]
        if not ours:
            return None
        with contextlib.suppress(psutil.NoSuchProcess):
            ours[0].kill()
        if victim == "kernel":
            self.kernel.close()
            self.kernel = None
        if victim == ("detached process" if is_detached else "kernel"):
            wait_until(lambda: not sweep.running, 30)
            if self.kernel:
                self.kernel.run("import contextlib\nwith contextlib.suppress(lt.TrialError): night.wait(30)")
        return victim


def soak():
    """Whatever has once been seen finished has to stay so, and no process may be left."""
    rng, seen, kills = random.Random(0), {}, collections.Counter()
    with tempfile.TemporaryDirectory() as scratch:
        night = _Night(scratch, rng)
        while kills.total() < KILLS:
            sweep = night.keep_running()
            time.sleep(rng.uniform(0, 0.8))
            finished = _finished(sweep)
            assert seen.items() <= finished.items(), "A finished trial was lost."
            seen = finished
            if victim := night.kill(sweep):
                kills[victim] += 1
        night.keep_running().stop()
        night.kernel.close()
        wait_until(lambda: not _processes_under(scratch), 30, "the last process to end")
    sweep = lt.load("night")
    assert seen.items() <= _finished(sweep).items()
    assert len({trial.params["x"] for trial in sweep.trials}) == len(sweep.trials), "A setting has two trials."
    whole = [trial for trial in sweep.trials if trial.status == "ok"]
    assert all(trial.score == trial.params["x"] for trial in whole)
    resumed = sum("is resumed" in trial.output for trial in whole)
    print(dict(kills), dict(sweep.df.status.value_counts()), f"{resumed} resumed. Nothing was lost or left.")


def _share_of_checkpoints(title, fit):
    """They are timed inside the fit, since two fits of this length differ by more than they cost."""
    save_if_due = checkpoints._OneFit.save_if_due

    def timed_fit():
        seconds = []

        def timed(*arguments):
            began = time.perf_counter()
            save_if_due(*arguments)
            seconds.append(time.perf_counter() - began)

        began = time.perf_counter()
        with mock.patch.object(checkpoints._OneFit, "save_if_due", timed):
            fit()
        whole, typical = time.perf_counter() - began, statistics.median(seconds)
        taken = sum(each > 100 * typical for each in seconds)
        return {"score": 100 * sum(seconds) / whole, "seconds": whole, "taken": taken}

    with harness.quietly():
        trial = lt.run(timed_fit)
    assert trial.status == "ok", trial.error
    print(f"{title}: {trial.score:.2f}% of {trial.value['seconds']:.0f} s, for {trial.value['taken']} checkpoints")


def checkpoints_cost(seconds=40, width=1024):
    """A network of a million weights, with Adam."""
    import keras
    import lightning
    import numpy as np
    import torch
    from transformers import Trainer, TrainerCallback, TrainingArguments

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    X = np.random.default_rng(0).normal(size=(512, width)).astype("float32")
    rows = [{"x": torch.tensor(row)} for row in X]

    def with_keras():
        deadline = time.monotonic() + seconds
        model = keras.Sequential([keras.layers.Dense(width)])
        model.compile("adam", "mse")
        stop = keras.callbacks.LambdaCallback(lambda *_: setattr(model, "stop_training", time.monotonic() > deadline))
        model.fit(X, X, epochs=10**6, verbose=0, callbacks=[stop])

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(width, width)

        def forward(self, x):
            return {"loss": ((self.layer(x) - x) ** 2).mean()}

        def training_step(self, batch, _):
            return self(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def with_lightning():
        quiet = {"enable_progress_bar": False, "logger": False, "enable_checkpointing": False}
        lightning.Trainer(max_time={"seconds": seconds}, **quiet).fit(Net(), torch.utils.data.DataLoader(rows, 32))

    def with_transformers():
        deadline = time.monotonic() + seconds

        class Stop(TrainerCallback):
            def on_step_end(self, args, state, control, **_):
                control.should_training_stop = time.monotonic() > deadline

        arguments = TrainingArguments(num_train_epochs=10**6, disable_tqdm=True, save_strategy="no")
        Trainer(Net(), arguments, train_dataset=rows, callbacks=[Stop()]).train()

    for title, fit in {"Keras": with_keras, "Lightning": with_lightning, "Transformers": with_transformers}.items():
        _share_of_checkpoints(title, fit)


if __name__ == "__main__":
    harness.main(__doc__, soak, checkpoints_cost)
