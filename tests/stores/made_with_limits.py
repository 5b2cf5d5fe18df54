"""The sweeps `limited` and `screened` of format 2: several objectives, a limit, screening and what was learnt from."""

import sys

import labtrials as lt


def train(x):
    for epoch in range(20):
        lt.log(loss=x + 1 / (1 + epoch))
    return {"gain": x, "cost": x * x, "model": [x]}


space, options = {"x": lt.uniform(0, 1)}, {"n": int(sys.argv[1]), "workers": 1, "seed": 0}
screened = lt.sweep(train, space, name="screened", minimize="loss", prune=True, **options)
goals = {"maximize": "gain", "minimize": "cost", "require": "cost < 0.5"}
lt.sweep(train, space, name="limited", keep="model", keep_best=1, learn_from=screened, **goals, **options)
