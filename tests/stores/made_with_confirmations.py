"""The sweeps `confirmed` and `tuned` of format 2, and pickles of a sweep and of a search made without labtrials."""

import pickle
import random
import sys

from scipy import stats
from sklearn.datasets import load_wine
from sklearn.tree import DecisionTreeClassifier

import labtrials as lt


def train(k, extra=0):
    lt.log(loss=k)
    return {"loss": k + lt.current().repeat + random.random() + extra, "cost": random.random() / (1 + k)}


options = {"minimize": "loss", "require": "cost < 0.5", "repeats": 2, "workers": 1, "seed": 1, "search": "grid"}
sweep = lt.sweep(train, {"k": lt.integer(0, 9)}, name="confirmed", n=int(sys.argv[1]), **options)
space = {"max_depth": [2, 4], "ccp_alpha": stats.expon(scale=0.01)}
search = lt.SearchCV(DecisionTreeClassifier(random_state=0), space, n_iter=int(sys.argv[1]), cv=2, name="tuned", seed=0)
search.fit(*load_wine(return_X_y=True))
if "all" in sys.argv:
    table = sweep.confirm(repeats=4).to_dict("list")
    sweep.best.rerun({"extra": -100})
    with open(".labtrials/confirmed/plain.pkl", "wb") as file:
        pickle.dump((table, sweep, sweep.best, search.sweep_, int(search.best_index_)), file)
