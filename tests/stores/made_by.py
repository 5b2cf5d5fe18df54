"""The sweeps `unchanged`, `objects` and `network`. Run against their stores, each must go on with its revision."""

import collections
import dataclasses
import functools
import sys

import numpy as np

import labtrials as lt
from labtrials import log


@dataclasses.dataclass
class Config:
    size: int

    def twice(self):
        return 2 * self.size


@functools.lru_cache
def square(value):
    return value * value


data = {"rows": np.arange(6.0).reshape(2, 3), "words": {"a", "b"}, "counts": collections.Counter(a=1)}
configs = [Config(1), Config(2)]
RATE = lt.uniform(0, 1)


def train(k, scale):
    log(loss=RATE.high)
    return scale(k) + square(k) + data["rows"].sum() + configs[0].twice()


def keep_objects():
    lt.save("objects", {"config": Config(3), "square": square, "stream": sys.stdout, "log": log, "rate": RATE})
    lt.save("sweep", unchanged)
    lt.save("trial", unchanged.best)


def keep_network():
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
    lt.save("model", model)
    lt.save("parts", [model, tf.function(abs), tf.data.Dataset.range(3)])


options = {"name": "unchanged", "workers": 1, "keep": "k", "keep_best": 5, "search": "grid", "n": int(sys.argv[1])}
unchanged = lt.sweep(train, {"k": lt.integer(1, 5), "scale": lt.choice([abs, square])}, **options)
if "all" in sys.argv:
    lt.run(keep_objects, name="objects")
    lt.run(keep_network, name="network")
