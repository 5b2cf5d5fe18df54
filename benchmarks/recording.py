"""Records fits of random settings from each ready-made space, to learn first trials from and to replay searches on.

python benchmarks/recording.py FOLDER FILE.jsonl [FAMILY ...]
"""

import json
import random
import sys
import time
import warnings
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import threadpoolctl
import xgboost
from first_trials import ROUNDS
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from tables import Table, paths_in

from labtrials.integrations.spaces.families import FAMILIES

PATIENCE = 50
MOST_FITS = 70
EFFORT = {"lightgbm": (15_000, 65), "xgboost": (3000, 10), "catboost": (3000, 16), "mlp": (2000, 8)}
"""The most rows of a table, and the seconds for it."""
USUAL_EFFORT = (2500, 6)
ESTIMATORS = {  # for a regression, and for classes
    "forest": (ensemble.RandomForestRegressor, ensemble.RandomForestClassifier),
    "hist_gradient_boosting": (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier),
    "svm": (svm.SVR, svm.SVC),
    "logistic_regression": (None, linear_model.LogisticRegression),
    "ridge": (linear_model.Ridge, None),
    "lasso": (linear_model.Lasso, None),
    "elastic_net": (linear_model.ElasticNet, None),
    "neighbors": (neighbors.KNeighborsRegressor, neighbors.KNeighborsClassifier),
    "mlp": (neural_network.MLPRegressor, neural_network.MLPClassifier),
}


def boosted(family, table, params):
    """Returns the model, the number of rounds that it kept, and its validation curve."""
    is_classifier, sets = bool(table.classes), [tuple(table.valid)]
    if family == "lightgbm":
        model = (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier)[is_classifier](**params, n_jobs=1, verbose=-1)
        model.fit(*table.train, eval_set=sets, callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)])
        return model, model.best_iteration_, next(iter(model.evals_result_["valid_0"].values()))
    if family == "xgboost":
        kind = (xgboost.XGBRegressor, xgboost.XGBClassifier)[is_classifier]
        model = kind(**params, n_jobs=1, early_stopping_rounds=PATIENCE)
        return model.fit(*table.train, eval_set=sets, verbose=False), model.best_iteration + 1, []
    kind = (catboost.CatBoostRegressor, catboost.CatBoostClassifier)[is_classifier]
    model = kind(**params, thread_count=1, early_stopping_rounds=PATIENCE, allow_writing_files=False, verbose=False)
    return model.fit(*table.train, eval_set=sets), model.tree_count_, []


def loss_of(model, family, table, rows):
    if not table.classes:
        return table.loss(rows, model.predict(rows.X))
    if family in ("svm", "neighbors", "forest"):  # Their probabilities are missing, or often 0.
        return float(np.mean(model.predict(rows.X) != rows.y)) + 1 / len(rows.y)
    return table.loss(rows, model.predict_proba(rows.X))


def one_fit(family, table, rng):
    params = {name: tunable.dimension.from_unit(rng.random()) for name, tunable in family.parameters.items()}
    began, curve = time.process_time(), []
    if family.name in ROUNDS:
        rounds = ROUNDS[family.name]
        params[rounds] = family.parameters[rounds].dimension.high
        model, params[rounds], curve = boosted(family.name, table, params)
    else:
        model = ESTIMATORS[family.name][bool(table.classes)](**params).fit(*table.train)
    valid, test = (loss_of(model, family.name, table, rows) for rows in (table.valid, table.test))
    seconds = time.process_time() - began
    facts = {"params": params, "seconds": seconds, "valid": valid, "test": test, "curve": list(curve)}
    return {"family": family.name, "table": table.name} | facts


def record(family, path):
    most_rows, seconds = EFFORT.get(family.name, USUAL_EFFORT)
    table, rng = Table(path, 0, most_rows, scaled=family.name not in ROUNDS), random.Random(path.name)
    if family.name in ESTIMATORS and not ESTIMATORS[family.name][bool(table.classes)]:
        return
    deadline = time.process_time() + seconds
    for _ in range(min(MOST_FITS, 12 * len(family.parameters))):
        yield one_fit(family, table, rng)
        if time.process_time() > deadline:
            return


if __name__ == "__main__":
    folder, file, *names = sys.argv[1:] if len(sys.argv) > 2 else sys.exit(__doc__)
    warnings.simplefilter("ignore")
    threadpoolctl.threadpool_limits(1)
    for family in (family for family in FAMILIES if family.name in names or not names):
        for path in paths_in(Path(folder)):
            lines = [json.dumps(fit) + "\n" for fit in record(family, path)]
            with open(file, "a") as out:
                out.writelines(lines)
