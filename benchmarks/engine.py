"""What the engine costs: the slots that a seed leaves idle, and a run's share of the kernel's time and of the disk."""

import random
import statistics
import time

import psutil
from harness import in_a_fork, main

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


if __name__ == "__main__":
    main(__doc__, seeded_slots, many_repeats)
