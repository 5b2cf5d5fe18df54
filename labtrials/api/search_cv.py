"""`lt.SearchCV`: scikit-learn's `RandomizedSearchCV`, with each fit in a worker.

scikit-learn's own `fit` checks the input, makes the folds, fills in the results and refits. Only the choice of
candidates and the running of their fits are ours.
"""

import contextlib
import functools
import io
import math
import sys
import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any

try:
    import sklearn
except ImportError as missing:
    raise ImportError("lt.SearchCV needs scikit-learn: %pip install scikit-learn") from missing
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.model_selection import RandomizedSearchCV
from sklearn.utils import check_random_state

from labtrials.api import functions
from labtrials.api.results import Sweep
from labtrials.core.errors import SetupError, TrialError
from labtrials.core.options import read_options
from labtrials.core.trials import BAD
from labtrials.sources.distributions import Distributions
from labtrials.sources.folds import FoldSource, Task, as_result
from labtrials.sources.outcome import Outcome
from labtrials.ui.frontend import has_rich_output

_OURS = (
    *(
        "search",
        "start_from",
        "learn_from",
        "prune",
        "patience",
        "callback",
        "budget",
        "seed",
        "name",
        "store",
        "resume",
    ),
    *("workers", "memory", "trial_timeout", "stall", "profile", "isolation", "gpus", "gpus_per_trial", "client"),
)


class _Collected(Exception):
    """The fits that scikit-learn would run."""


def _evaluated(evaluate: Any, candidates: list[dict[str, Any]], run: Callable[[Iterable[Task]], Any]) -> None:
    """Calls scikit-learn's `evaluate_candidates`, with `run` in the place of its joblib.Parallel."""
    cells = dict(zip(evaluate.__code__.co_freevars, evaluate.__closure__, strict=True))
    if "parallel" not in cells:
        raise SetupError(f"lt.SearchCV does not work with scikit-learn {sklearn.__version__}. Upgrade labtrials.")
    cells["parallel"] = types.CellType(run)
    with contextlib.redirect_stdout(io.StringIO()):  # It would announce fits that are not about to run.
        types.FunctionType(evaluate.__code__, evaluate.__globals__, None, evaluate.__defaults__, (*cells.values(),))(
            candidates
        )


@functools.cache
def _module_of(filename: str) -> str | None:
    """A filter for warnings may name the module."""
    return next(
        (name for name, each in list(sys.modules.items()) if getattr(each, "__dict__", {}).get("__file__") == filename),
        None,
    )


def _fits_of_a_candidate(evaluate: Any) -> list[Task]:
    def collect(tasks: Iterable[Task]) -> None:
        raise _Collected(*tasks)

    try:
        _evaluated(evaluate, [{}], collect)
    except _Collected as collected:
        if collected.args:
            return list(collected.args)
    raise SetupError("cv gave no folds. If it is a generator, it may have been used up: make it a list.")


class SearchCV(RandomizedSearchCV):  # type: ignore[misc]
    """`RandomizedSearchCV` with labtrials' search, guards and dashboard. `sweep_` has the trials, with their folds.

    Values may be lists, SciPy distributions or labtrials' dimensions. The arguments from `search` on are labtrials'
    options. `workers` and `seed` go before `n_jobs` and `random_state`.
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = math.nan,
        return_train_score: bool = False,
        search: Any = "auto",
        start_from: Any = None,
        learn_from: Any = None,
        prune: bool = False,
        patience: int | None = None,
        callback: Any = None,
        budget: Any = None,
        seed: int | None = None,
        name: str | None = None,
        store: Any = None,
        resume: bool = False,
        workers: Any = None,
        memory: Any = None,
        trial_timeout: Any = None,
        stall: Any = "10m",
        profile: bool = False,
        isolation: str = "auto",
        gpus: Any = None,
        gpus_per_trial: int = 1,
        client: Any = None,
    ) -> None:
        given = dict(locals())
        for each in SearchCV._get_param_names():
            setattr(self, each, given[each])

    def _swept(self, source: FoldSource, folds: int) -> Sweep:
        given = {name: getattr(self, name) for name in _OURS}
        if self.workers is None:
            given["workers"] = (
                "auto" if self.n_jobs == -1 or (self.client and not self.n_jobs) else effective_n_jobs(self.n_jobs)
            )
        if self.seed is None and self.random_state is not None:
            given["seed"] = check_random_state(self.random_state).randint(2**31 - 1)
        options = read_options(given | {"n": self.n_iter, "repeats": folds, "maximize": "score"})
        with functions.started(source, options) as sweep:
            sweep._session.attend(show=bool(self.verbose) or has_rich_output())
            sweep._session.wait()
        return sweep

    def _run_search(self, evaluate_candidates: Any) -> None:
        distributions, tasks = Distributions(self.param_distributions), _fits_of_a_candidate(evaluate_candidates)
        for values in distributions.examples():  # Or a misspelt name would show only at the end.
            clone(self.estimator).set_params(**clone(values, safe=False))
        source = FoldSource(tasks, distributions, clone, self.refit if isinstance(self.refit, str) else None)
        self.sweep_ = self._swept(source, len(tasks))
        state, folders = self.sweep_._state, self.sweep_._study.folders
        trials = [*filter(state.counts, state.trials)]
        runs = [(trial, run) for trial in trials for run in trial.current]
        shown: dict[Any, Any] = {}
        for trial, run in runs:
            outcome = Outcome.take(folders.files(trial.number, run.repeat))
            for text, category, filename, line in outcome.result["warnings"] if outcome and outcome.result else ():
                warnings.warn_explicit(text, category, filename, line, _module_of(filename), shown)
            if run.status not in BAD:
                continue
            # Only what scikit-learn itself lets through has an error, such as a misspelt parameter.
            if outcome and outcome.error and (run.status == "failed" or self.error_score == "raise"):
                raise outcome.error from TrialError(run.error)
            if self.error_score == "raise" and run.status != "diverged":
                raise TrialError(run.error)
        if not trials or any(trial.status not in BAD for trial in trials) or not all(run.started for _, run in runs):
            self.sweep_._session.raise_error()  # Else scikit-learn has its own words for all having failed.
        if not trials:
            raise TrialError("The search was stopped before any candidate had run all its folds.")
        like = next((run for _, run in runs if run.returned), None)
        results = [as_result(run, like, self.error_score, self.return_train_score) for _, run in runs]
        with warnings.catch_warnings():
            if self.prune:
                warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
            _evaluated(evaluate_candidates, [distributions.values(each.point) for each in trials], lambda _: results)
