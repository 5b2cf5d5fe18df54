"""Learns the first trials of each ready-made space from recorded fits, and writes the package's learnt_settings.py.

python benchmarks/recording.py FOLDER fits.jsonl && python benchmarks/first_trials.py fits.jsonl

Each table gets a model of loss and one of time. Settings are then picked one by one, for what they gain over those
before them on all tables, against their time. So the first is cheap, and the later ones differ from it.
"""

import collections
import json
import sys
from pathlib import Path

import numpy as np

from labtrials.core.dimensions import Choice
from labtrials.core.space import Declared, Space
from labtrials.integrations.spaces import learnt_settings
from labtrials.integrations.spaces.families import FAMILIES
from labtrials.search.encoding import Encoding
from labtrials.search.gp.model import Model

ROUNDS = {"lightgbm": "n_estimators", "xgboost": "n_estimators", "catboost": "iterations"}
"""These were recorded with early stopping, so their rounds follow from the other parameters."""
CANDIDATES, MOST_FIRST_TRIALS, FEWEST_FITS, SHARED_FITS = 2000, 5, 6, 25
NOISE = 0.1
"""The share of a measure's variance that is taken to be chance."""
THRIFT = 0.3
"""The power of a setting's time by which its gain is divided."""
NO_MODEL = 1.0
"""The regret before any trial, where a table's best has 0 and its median one 1. So only a good setting gains."""


def encoding_of(family):
    drawn = {name: each.dimension for name, each in family.parameters.items() if name != ROUNDS.get(family.name)}
    return Encoding(Space({name: Declared(name, dimension) for name, dimension in drawn.items()}))


def features_of(encoding, points):
    axes = encoding.space.axes
    keys = [{name: axes[name].dimension.key_for(as_given(point[name])) for name in axes} for point in points]
    return encoding.features(encoding.draws_of(keys))


def as_given(value):
    return tuple(value) if isinstance(value, list) else value


def measures_of(family, fits):
    """Returns the logarithms of the fits' losses, seconds and rounds."""
    losses = np.log([[fit["valid"], fit["test"]] for fit in fits]).mean(1)
    return [
        losses.clip(max=np.quantile(losses, 0.9)),  # Else a few wild ones would hide the rest.
        np.log([fit["seconds"] for fit in fits]),
        np.log([fit["params"].get(ROUNDS.get(family.name), 1) for fit in fits]),
    ]


def standardised(values):
    return (values - values.mean()) / (values.std() or 1)


class Surrogate:
    """One table's measures, as smooth functions of a setting's features. `shared` has those of all tables."""

    def __init__(self, family, fits, shared):
        self.fits, self.encoding = fits, encoding_of(family)
        self.features = features_of(self.encoding, [fit["params"] for fit in fits])
        self.loss, self.seconds, self.rounds = map(self._model, measures_of(family, fits), shared)

    def _model(self, values, shared):
        noise = np.full(len(values), NOISE)
        model = Model(self.features, standardised(values), self.encoding.ordered, noise=noise, prior_mean=shared.mean)
        return lambda features: values.mean() + values.std() * model.mean(features)


def surrogates(file, family):
    """A table may have few fits, so its models start from one of all tables."""
    by_table, encoding = collections.defaultdict(list), encoding_of(family)
    for fit in map(json.loads, Path(file).read_text().splitlines()):
        if fit["family"] == family.name:
            by_table[fit["table"]].append(fit)
    by_table = {table: fits for table, fits in by_table.items() if len(fits) >= FEWEST_FITS}
    features = features_of(encoding, [fit["params"] for fits in by_table.values() for fit in fits[:SHARED_FITS]])
    measures = [[standardised(each)[:SHARED_FITS] for each in measures_of(family, fits)] for fits in by_table.values()]
    noise = np.full(len(features), 3 * NOISE)
    shared = [
        Model(features, np.concatenate(each), encoding.ordered, noise=noise) for each in zip(*measures, strict=True)
    ]
    return {table: Surrogate(family, fits, shared) for table, fits in by_table.items()}


def first_trials(family, tables):
    """Returns rows of values, in the order of the family's parameters."""
    encoding = encoding_of(family)
    draws = np.random.default_rng(0).random((CANDIDATES, len(encoding.names)))
    features = encoding.features(draws)
    losses = np.array([table.loss(features) for table in tables])
    excess = losses - losses.min(1, keepdims=True)
    regrets = excess / np.maximum(np.median(excess, axis=1, keepdims=True), 0.01)
    seconds = np.exp(np.mean([table.seconds(features) for table in tables], axis=0))
    rounds = np.exp(np.median([table.rounds(features) for table in tables], axis=0))
    so_far, rows = np.full((len(tables), 1), NO_MODEL), []
    for _ in range(min(MOST_FIRST_TRIALS, len(encoding.names) + 1)):
        picked = np.argmax(np.maximum(so_far - regrets, 0).mean(0) / seconds**THRIFT)
        so_far = np.minimum(so_far, regrets[:, [picked]])
        point = encoding.point_of(draws[picked]) | {ROUNDS.get(family.name): round(rounds[picked])}
        rows.append(tuple(rounded(each.dimension, point[name]) for name, each in family.parameters.items()))
    return rows


def rounded(dimension, value):
    if isinstance(dimension, Choice):
        return dimension.value_of(value)
    return type(value)(min(max(float(f"{value:.2g}"), dimension.low), dimension.high))


HEADER = '''\
"""The first trials of each family, in the order of its parameters. `benchmarks/first_trials.py` writes this file."""

from typing import Any

FIRST_TRIALS: dict[str, list[tuple[Any, ...]]] = {
'''

if __name__ == "__main__":
    (file,) = sys.argv[1:] or sys.exit(__doc__)
    text = HEADER
    for family in FAMILIES:
        rows = first_trials(family, list(surrogates(file, family).values()))
        text += (
            f'    "{family.name}": [\n' + "".join(f"        {row!r},\n" for row in rows).replace("'", '"') + "    ],\n"
        )
    Path(learnt_settings.__file__).write_text(text + "}\n")
