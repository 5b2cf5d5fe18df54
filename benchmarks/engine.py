"""What the engine costs: the slots that a seed leaves idle, and a run's share of the kernel's time and of the disk."""

import random
import statistics
import tempfile
import time

import psutil
from harness import in_a_fork, main
from support.kernel import Kernel

import labtrials as lt

PLANE = {"x": lt.uniform(0, 1), "y": lt.uniform(0, 1)}


def with_error(values, digits=3):
    return f"{statistics.fmean(values):.{digits}f} ± {statistics.stdev(values) / len(values) ** 0.5:.{digits}f}"


def seeded_slots(rounds=3, trials_for_a_worker=12):
    """Trials sleep for 1 to 2 s, or for either. Slots are counted from the first trial's start to the last one's."""

    def busy(lengths, workers, seed):
        def train(x, y):
            time.sleep(lengths(random.SystemRandom()))
            return (x - 0.3) ** 2 + (y - 0.6) ** 2

        sweep = lt.sweep(train, PLANE, n=trials_for_a_worker * workers, workers=workers, seed=seed)
        runs = [trial._record.run for trial in sweep.trials]
        first, last = min(run.started for run in runs), max(run.started for run in runs)
        return sum(min(run.duration, last - run.started) for run in runs) / (workers * (last - first))

    kinds = {"from 1 to 2 s": lambda rng: rng.uniform(1, 2), "1 or 2 s": lambda rng: rng.choice([1, 2])}
    for kind, lengths in kinds.items():
        for workers in (2, 8):
            pairs = [
                [in_a_fork(lambda: busy(lengths, workers, seed)) for seed in (number, None)]  # noqa: B023
                for number in range(rounds)
            ]
            seeded, unseeded = zip(*pairs, strict=True)
            print(f"{kind}, {workers} workers: with a seed {with_error(seeded)}, without {with_error(unseeded)}")


def many_repeats(runs=1000, rounds=3):
    """The same number of empty runs, in stored trials of 10 repeats and in one of 1,000."""

    def cost(repeats, name):
        lt.run(int)
        process = psutil.Process()
        seconds, written = time.process_time(), process.io_counters().write_chars
        lt.sweep(lambda x, y: x, PLANE, n=runs // repeats, repeats=repeats, name=name, search="random", workers=1)
        return (time.process_time() - seconds) / runs * 1000, (
            process.io_counters().write_chars - written
        ) / runs / 1000

    costs = {10: [], runs: []}
    for number in range(rounds):
        for repeats, found in costs.items():
            found.append(in_a_fork(lambda: cost(repeats, f"s{repeats}_{number}")))  # noqa: B023
    for repeats, found in costs.items():
        milliseconds, kilobytes = zip(*found, strict=True)
        print(f"{repeats} repeats: {with_error(milliseconds, 1)} ms and {with_error(kilobytes, 0)} kB written a run")


LONG_SWEEP = """%%trial s -n 3001 --search random --callback mark --keep kept
x = lt.uniform(0, 1)
kept = [x] * 9
x"""


def long_sweep(rounds=3):
    """The kernel's time for an empty trial, with a dashboard, a callback and an artifact."""
    early, late = [], []
    for _ in range(rounds):
        kernel = Kernel(tempfile.mkdtemp(dir="."))
        kernel.run("import time\nmarks = []\ndef mark(trial): marks.append(time.process_time())")
        assert kernel.collect(kernel.send(LONG_SWEEP), 600).error is None
        marks = kernel.value("marks")
        kernel.manager.shutdown_kernel(now=True)
        early.append((marks[600] - marks[100]) * 2)
        late.append((marks[3000] - marks[2500]) * 2)
    print(f"Trials 100 to 600: {with_error(early, 1)} ms each. 2,500 to 3,000: {with_error(late, 1)} ms")


FIRST_SWEEP = """%%trial s -n 40 --workers 2
x, y = lt.uniform(0, 1), lt.uniform(0, 1)
time.sleep(0.1)
(x - 0.3) ** 2 + y"""


def first_sweep(rounds=5):
    """In a new kernel that has imported NumPy, against the 2 s that its trials sleep on each worker."""
    ratios = []
    for _ in range(rounds):
        kernel = Kernel(tempfile.mkdtemp(dir="."))
        kernel.run("import time, numpy")
        began = time.perf_counter()
        kernel.run(FIRST_SWEEP)
        ratios.append((time.perf_counter() - began) / 2)
        kernel.manager.shutdown_kernel(now=True)
    print(f"A kernel's first sweep takes {with_error(ratios, 2)} times as long as its trials")


TRAINING = """
import time, torch
X, y = torch.randn(512, 20), torch.randn(512, 1)
def plain(rate):
    model = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := torch.nn.functional.mse_loss(model(X), y)).backward()
        optimizer.step()
    return loss.item()
"""
WITH_LIGHTNING = """
import lightning
class Net(lightning.LightningModule):
    def __init__(self, rate):
        super().__init__()
        self.rate, self.layer = rate, torch.nn.Linear(20, 1)
    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)
def with_lightning(rate):
    rows = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), batch_size=16)
    lightning.Trainer(max_epochs=8, enable_progress_bar=False, enable_checkpointing=False).fit(Net(rate), rows)
    return rate
"""


def late_imports(rounds=3):
    """A sweep's first trial and the median of its later ones, against the same fit in a kernel that has run it."""
    for name, setup in {"plain": TRAINING, "with_lightning": TRAINING + WITH_LIGHTNING}.items():
        first, later = [], []
        for _ in range(rounds):
            kernel = Kernel(tempfile.mkdtemp(dir="."))
            kernel.run(setup)
            kernel.run(f"s = lt.sweep({name}, {{'rate': lt.loguniform(1e-4, 1e-2)}}, n=6, workers=1, search='random')")
            durations = kernel.value("[trial.duration for trial in s.trials]")
            kernel.run(f"import timeit\nseconds = sorted(timeit.repeat(lambda: {name}(1e-3), number=1, repeat=4))[1]")
            first.append(durations[0] / kernel.value("seconds"))
            later.append(statistics.median(durations[1:]) / kernel.value("seconds"))
            kernel.manager.shutdown_kernel(now=True)
        print(f"{name}: the first takes {with_error(first, 1)} times as long, later ones {with_error(later, 2)}")


if __name__ == "__main__":
    main(__doc__, seeded_slots, many_repeats, long_sweep, first_sweep, late_imports)
