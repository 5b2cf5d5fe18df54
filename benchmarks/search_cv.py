"""`lt.SearchCV` beside `RandomizedSearchCV`."""

import contextlib
import os
import statistics
import threading
import time
import warnings

import harness
import joblib
import numpy as np
import psutil
from joblib.externals.loky import get_reusable_executor
from scipy import stats
from sklearn import datasets
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import RandomizedSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import labtrials as lt

warnings.simplefilter("ignore")


def score_against_time(seeds=6):
    X, y = datasets.load_digits(return_X_y=True)
    space = {"svc__C": stats.loguniform(1e-3, 1e4), "svc__gamma": stats.loguniform(1e-6, 10)}
    cases = {
        "RandomizedSearchCV": (RandomizedSearchCV, {}),
        "lt.SearchCV": (lt.SearchCV, {}),
        "lt.SearchCV, prune": (lt.SearchCV, {"prune": True}),
    }
    for count in (10, 20):
        results = {name: [] for name in cases}
        for seed in range(seeds):
            for name, (kind, options) in cases.items():
                model, began = make_pipeline(StandardScaler(), SVC()), time.perf_counter()
                search = kind(model, space, n_iter=count, cv=3, n_jobs=-1, random_state=seed, refit=False, **options)
                results[name].append((search.fit(X, y).best_score_, time.perf_counter() - began))
        for name, (scores, seconds) in ((name, zip(*each, strict=True)) for name, each in results.items()):
            score = f"{statistics.fmean(scores):.4f} ± {statistics.stdev(scores) / seeds**0.5:.4f}"
            print(f"{count} candidates, {name:20} accuracy {score} in {statistics.fmean(seconds):.1f} s", flush=True)


def _watched(work):
    """The peak of all its processes in GB, with shared pages counted once; the seconds; and what `work` gave."""
    me, done, sizes = psutil.Process(), threading.Event(), []

    def look():
        while not done.wait(0.25):
            sizes.append(0)
            for process in (me, *me.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    sizes[-1] += process.memory_full_info().pss

    (watcher := threading.Thread(target=look)).start()
    began, result = time.perf_counter(), work()
    done.set()
    watcher.join()
    return max(sizes) / 1e9, time.perf_counter() - began, result


def _inner_jobs(model, X, y):
    model.predict(X)
    return joblib.effective_n_jobs(-1)


def nested_jobs():
    """`n_jobs=-1` inside `n_jobs=-1`, on an array of 1 GB."""
    X = np.random.default_rng(0).random((1_000_000, 250), np.float32)
    y, forest = X[:, 0] > 0.5, ExtraTreesClassifier(4, n_jobs=-1, max_features=2)
    samples = ShuffleSplit(3, train_size=0.1, test_size=0.02, random_state=0)

    def case(kind, cv):
        search = kind(forest, {"max_depth": [2, 3, 4]}, n_iter=3, cv=cv, n_jobs=-1, refit=False, scoring=_inner_jobs)
        figures = _watched(lambda: float(search.fit(X, y).best_score_))
        get_reusable_executor().shutdown()
        return figures

    print(f"{os.cpu_count()} cores; the data and the libraries take {psutil.Process().memory_info().rss / 1e9:.2f} GB")
    for label, cv in (("three folds", 3), ("samples of a tenth", samples)):
        for kind in (RandomizedSearchCV, lt.SearchCV):
            peak, seconds, threads = harness.in_a_fork(lambda kind=kind, cv=cv: case(kind, cv))
            print(
                f"{label}, {kind.__name__:20} peak {peak:.2f} GB, {threads:.0f} threads a fit, {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    harness.main(__doc__, score_against_time, nested_jobs)
