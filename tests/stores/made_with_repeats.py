"""The sweep `repeated` of format 2: suggested parameters, repeats, a confirmation and a final model."""

import random
import sys

import labtrials as lt


def train(shape, extra=0):
    depth = lt.suggest("depth", lt.integer(1, 3))
    model = [shape["rate"], lt.suggest("skip", lt.integer(0, depth)), lt.current().repeat, extra]
    return model[0] + model[1] + random.random()


options = {"name": "repeated", "repeats": 2, "keep": "model", "keep_best": 2, "workers": 1, "seed": 0}
sweep = lt.sweep(train, {"shape": {"rate": lt.uniform(0, 1), "kind": "x"}}, n=int(sys.argv[1]), **options)
if "all" in sys.argv:
    sweep.confirm(top=2, repeats=2)
    sweep.best.rerun({"extra": 7}, repeats=1)
