"""Real tables. Each is a *.tsv.gz file with a column `target`: whole numbers for classes, else a regression."""

from typing import NamedTuple

import numpy as np
import pandas
from sklearn.preprocessing import StandardScaler

_MOST_CLASSES = 10


class Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray


class Table:
    """Three fifths of its rows train, a fifth choose, and a fifth test. `classes` is 0 for a regression."""

    def __init__(self, path, seed, most_rows=None, scaled=False):
        self.name = path.name.partition(".")[0]
        frame = pandas.read_csv(path, sep="\t").drop_duplicates().sample(frac=1, random_state=seed)[:most_rows]
        target = frame.pop("target")
        has_classes = target.dtype.kind == "i" and target.nunique() <= _MOST_CLASSES
        part = np.searchsorted([0.6, 0.8], np.arange(len(frame)) / len(frame), side="right")
        if has_classes:  # A class that no training row has cannot be predicted, and gets the code -1.
            y = pandas.Index(sorted(set(target[part == 0]))).get_indexer(target)
            part[y < 0] = -1
        else:
            y = ((target - target.mean()) / target.std()).to_numpy()
        X = frame.to_numpy("float32")
        if scaled:
            X = StandardScaler().fit(X[part == 0]).transform(X).clip(-10, 10)
        self.classes = int(y.max()) + 1 if has_classes else 0
        self.train, self.valid, self.test = (Rows(X[part == index], y[part == index]) for index in range(3))

    def loss(self, rows, predicted):
        """The log loss, or the mean squared error. For two classes, `predicted` may be the chance of the second."""
        if not self.classes:
            return float(np.mean((predicted.ravel() - rows.y) ** 2))
        if predicted.ndim == 1:
            chances = np.where(rows.y, predicted, 1 - predicted)
        else:
            chances = predicted[np.arange(len(rows.y)), rows.y]
        return float(-np.log(chances.clip(1e-15)).mean())


def paths_in(folder):
    paths = sorted(folder.glob("*.tsv.gz"))
    if not paths:
        raise SystemExit(f"{folder} has no *.tsv.gz files.")
    return paths
