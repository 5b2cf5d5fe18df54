"""What a blend gains over the best trial, on real tables. Lower is better.

python benchmarks/blends.py FOLDER    # its *.tsv.gz files have a column `target`: whole numbers for classes
"""

import argparse
import functools
import math
import statistics
import time
from pathlib import Path

import harness
import lightgbm
import pandas
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import labtrials as lt

MOST_ROWS = 5000
FEW_ROWS = 100
SPACE = {
    "learning_rate": lt.loguniform(0.03, 0.3),
    "num_leaves": lt.integer(4, 64, log=True),
    "min_child_samples": lt.integer(2, 100, log=True),
    "colsample_bytree": lt.uniform(0.3, 1),
    "reg_lambda": lt.loguniform(1e-3, 10),
}


def one_sweep(path, seed, trials):
    """Three fifths of the rows train. The rest is halved: to choose, and to test."""
    table = pandas.read_csv(path, sep="\t")
    table = table.sample(min(len(table), MOST_ROWS), random_state=seed)
    y = table.pop("target")
    has_classes = y.dtype.kind == "i"
    X, X_rest, y, y_rest = train_test_split(table.values, y.values, test_size=0.4, random_state=seed)
    X_valid, X_test, y_valid, y_test = train_test_split(X_rest, y_rest, test_size=0.5, random_state=seed)
    is_known = [pandas.Series(labels).isin(y).values | (not has_classes) for labels in (y_valid, y_test)]
    X_valid, y_valid, X_test, y_test = (
        X_valid[is_known[0]],
        y_valid[is_known[0]],
        X_test[is_known[1]],
        y_test[is_known[1]],
    )
    loss = functools.partial(log_loss, labels=sorted(set(y))) if has_classes else root_mean_squared_error

    def train(**params):
        kind = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
        model = kind(n_estimators=300, verbose=-1, **params)
        model.fit(X, y, eval_set=[(X_valid, y_valid)], callbacks=[lightgbm.early_stopping(15, verbose=False)])
        predict = model.predict_proba if has_classes else model.predict
        valid, test = predict(X_valid), predict(X_test)
        return {"loss": loss(y_valid, valid), "valid": valid, "few": valid[:FEW_ROWS], "test": test}

    sweep = lt.sweep(train, SPACE, n=trials, seed=seed, minimize="loss", keep="valid,few,test")
    tests, began = sweep.collect("test"), time.perf_counter()
    blend = sweep.ensemble("valid", functools.partial(loss, y_valid))
    seconds, on_few = time.perf_counter() - began, functools.partial(loss, y_valid[:FEW_ROWS])
    few = sweep.collect("few")
    best_on_few = min(few, key=lambda number: on_few(few[number]))
    blended, blended_on_few = (loss(y_test, each.average("test")) for each in (blend, sweep.ensemble("few", on_few)))
    return {
        "the blend's test loss, against the best trial's": blended / loss(y_test, tests[sweep.best.number]),
        f"the same, both chosen on {FEW_ROWS} rows": blended_on_few / loss(y_test, tests[best_on_few]),
        "blend.loss, against its loss on the rows that chose it": blend.loss / loss(y_valid, blend.average("valid")),
        "seconds to blend": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=16)
    given = parser.parse_args()
    rows = [
        harness.in_a_fork(functools.partial(one_sweep, path, seed, given.trials))
        for path in sorted(given.folder.glob("*.tsv.gz"))
        for seed in range(given.seeds)
    ]
    for column in rows[0]:
        logs = [math.log(row[column]) for row in rows]
        mean = math.exp(statistics.fmean(logs))
        error = mean * statistics.stdev(logs) / len(logs) ** 0.5
        print(f"{column}: {mean:.3f} ± {error:.3f}; above 1 in {sum(log > 0 for log in logs)} of {len(logs)}")
