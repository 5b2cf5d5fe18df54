"""The notebook's open files and random generators act in a trial as they would in a loop."""

import csv
import gzip
import random
from pathlib import Path

import numpy as np
import pytest

import labtrials as lt

K = {"k": lt.integer(0, 5)}


@pytest.mark.parametrize("ending", ["returns", "raises"])
def test_rows_written_to_a_file_of_the_notebooks_land_once(ending):
    class Holder:
        def __init__(self, file):
            self.writer = {"csv": csv.writer(file)}

    def train(k):
        holder.writer["csv"].writerow([k])
        return k / (ending == "returns" or k % 2)

    with open("log.csv", "w", newline="") as file:
        (holder := Holder(file)).writer["csv"].writerow(["header"])
        lt.sweep(train, K, workers=2)
        file.write("footer\n")
    first, *rows, last = Path("log.csv").read_text().split()
    assert (first, sorted(rows), last) == ("header", list("012345"), "footer")


def test_so_they_do_from_a_cell(kernel):
    kernel.run("log = open('log', 'a')\nlog.write('header ')\ndef note(k): print(k, end=' ', file=log)")
    kernel.run("%%trial --workers 1\nk = lt.choice([1, 2])\nnote(k)\nk")
    assert kernel.value("log.close(), open('log').read()") == (None, "header 1 2 ")


def test_a_compressed_file_is_warned_of():
    with gzip.open("log.gz", "wt") as file, pytest.warns(UserWarning, match=r"log\.gz is a compressed file"):
        lt.run(lambda: file.closed)


GENERATORS = {
    "Generator": (np.random.default_rng, lambda each: each.random()),
    "spawned": (np.random.default_rng, lambda each: each.spawn(1)[0].random()),
    "RandomState": (np.random.RandomState, lambda each: each.rand()),
    "Random": (random.Random, lambda each: each.random()),
}


@pytest.mark.parametrize("kind", GENERATORS)
def test_each_trial_draws_other_numbers_from_a_generator_and_a_seed_repeats_them(kind):
    make, draw = GENERATORS[kind]
    held, untouched = {"rng": make(0)}, make(0)

    def train(k, given):
        return {"loss": draw(held["rng"]), "given": draw(given)}

    def drawn(how):
        sweep = lt.sweep(train, K | {"given": make(1)}, seed=0, isolation=how)
        assert sweep.trials[1].rerun().value == sweep.trials[1].value
        return [number for trial in sweep.trials for number in trial.value.values()]

    assert (first := drawn("fork")) == drawn("clean") and len(set(first)) == 12
    assert lt.run(train, {"k": 0, "given": make(1)}).score == draw(untouched) == draw(held["rng"])


def test_so_it_does_from_torchs(kernel):
    kernel.run(
        "import torch\nloader = torch.utils.data.DataLoader(range(9999), shuffle=True, generator=torch.Generator())"
    )
    kernel.run("%%trial --seed 0\nk = lt.integer(0, 3)\nnext(iter(loader))")
    assert kernel.value("len(set(lt.last().df.score))") == 4


def test_bulk_data_hides_neither_files_nor_generators():
    corpus = [[(f"w{line}", [word]) for word in range(25)] for line in range(1000)]

    def helper():
        return deep["tools"][0].writerow([1]) * deep["tools"][1].spawn(1)[0].generate_state(1)[0]

    with open("log.csv", "w") as file:
        deep = {"tools": [csv.writer(file), np.random.SeedSequence(0)]}
        sweep = lt.sweep(lambda k: len(corpus) + (lambda: helper())(), K)
    assert len(Path("log.csv").read_text().split()) == len(set(sweep.df.score)) == 6
