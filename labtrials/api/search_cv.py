"""`lt.SearchCV`: scikit-learn's `RandomizedSearchCV`, with each fit in a worker.

scikit-learn's own `fit` checks the input, makes the folds, fills in the results and refits. Only the choice of
candidates and the running of their fits are ours.
"""

import math
import time
import warnings
from typing import Any, ClassVar

try:
    from sklearn.base import clone
except ImportError as missing:
    raise ImportError("lt.SearchCV needs scikit-learn: %pip install scikit-learn") from missing
from joblib import effective_n_jobs
from sklearn.model_selection import RandomizedSearchCV
from sklearn.utils import check_random_state

from labtrials.adapters.sklearn import adapter, ensembles
from labtrials.adapters.sklearn.distributions import Distributions
from labtrials.adapters.sklearn.source import FoldSource
from labtrials.api import functions
from labtrials.api.results import sweep_of
from labtrials.core.errors import LabtrialsWarning
from labtrials.core.options import NAMES, Options, read_options
from labtrials.integrations.spaces.ready_made import space
from labtrials.ui import console
from labtrials.ui.frontend import has_rich_output

_USUAL_N_ITER = 10


class SearchCV(RandomizedSearchCV):  # type: ignore[misc]
    """`RandomizedSearchCV` with labtrials' search, guards and dashboard. `sweep_` has the trials, with their folds.

    Values may be lists, SciPy distributions or labtrials' dimensions. With no `param_distributions`, the space is
    `lt.space(estimator)`. With no `n_iter`, there are 10 candidates, or as many as `budget` or `patience` allows. The
    arguments from `search` on are labtrials' options. `workers` and `seed` go before `n_jobs` and `random_state`.

    With `ensemble`, `best_estimator_` is a weighted vote of several candidates, and the search predicts with that.
    """

    _parameter_constraints: ClassVar = RandomizedSearchCV._parameter_constraints | {
        name: [*RandomizedSearchCV._parameter_constraints[name], None] for name in ("param_distributions", "n_iter")
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any = None,
        *,
        n_iter: int | None = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = math.nan,
        return_train_score: bool = False,
        ensemble: bool = False,
        search: Any = "auto",
        start_from: Any = None,
        baseline: Any = None,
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
        for argument in SearchCV._get_param_names():
            setattr(self, argument, given[argument])

    def _options(self, folds: int) -> Options:
        given = {name: getattr(self, name) for name in SearchCV._get_param_names() if name in NAMES}
        if self.workers is None:
            takes_all = self.n_jobs == -1 or (self.client and not self.n_jobs)
            given["workers"] = "auto" if takes_all else effective_n_jobs(self.n_jobs)
        if self.seed is None and self.random_state is not None:
            given["seed"] = check_random_state(self.random_state).randint(2**31 - 1)
        n = _USUAL_N_ITER if self.n_iter is None and not (self.budget or self.patience) else self.n_iter
        return read_options(given | {"n": n, "repeats": folds, "maximize": "score"})

    def fit(self, X: Any, y: Any = None, **params: Any) -> "SearchCV":
        if self.ensemble:
            ensembles.check_can_blend(self.estimator, y, self.refit)
        super().fit(X, y, **params)
        if self.ensemble:
            self.best_estimator_ = self._blend(X, y, params)
        if hasattr(self, "best_index_"):
            adapter.note_another_choice(self, self.sweep_._study)
            console.wait(self.sweep_._study)
        return self

    def _blend(self, X: Any, y: Any, params: dict[str, Any]) -> Any:
        """Picks the weights from the folds' predictions, and fits each member on all rows."""
        began, state = time.time(), self.sweep_._state
        scorer = self.scorer_[self.refit] if isinstance(self.scorer_, dict) else self.scorer_
        loss = ensembles.loss_by(scorer, self.refit, self.estimator, X, y, self._test_rows)
        del self._test_rows
        (example,) = self.sweep_.collect(ensembles.PREDICTIONS, top=1).values()
        reason = ensembles.why_no_blend(self.best_estimator_, loss, example, X)
        if reason:
            warnings.warn(f"The search predicts with its best candidate alone, since {reason}.", LabtrialsWarning, 3)
            return self.best_estimator_
        weights = self.sweep_.ensemble(ensembles.PREDICTIONS, loss).weights
        numbers = [trial.number for trial in state.trials if state.counts(trial)]
        fitted = {numbers[self.best_index_]: self.best_estimator_}
        for number in weights.keys() - fitted.keys():
            values = clone(self.cv_results_["params"][numbers.index(number)], safe=False)
            fit_params = self._get_routed_params_for_fit(params).estimator.fit
            fitted[number] = clone(self.estimator).set_params(**values).fit(X, y, **fit_params)
        self.refit_time_ += time.time() - began
        return ensembles.voting(fitted, weights, X, y)

    def _run_search(self, evaluate_candidates: Any) -> None:
        given = space(self.estimator) if self.param_distributions is None else self.param_distributions
        distributions, tasks = Distributions(given), adapter.fits_of_a_candidate(evaluate_candidates)
        for values in distributions.examples():  # Or a misspelt name would show only at the end.
            clone(self.estimator).set_params(**clone(values, safe=False))
        tuned = self.refit if isinstance(self.refit, str) else None
        source = FoldSource(tasks, distributions, clone, tuned, bool(self.ensemble))
        if self.ensemble:
            self._test_rows = [keywords["test"] for _, _, keywords in tasks]
        with functions.started(source, self._options(len(tasks))) as study:
            console.attend(study, show=bool(self.verbose) or has_rich_output())
            console.wait(study)
        self.sweep_ = sweep_of(study)
        adapter.tell(self, evaluate_candidates, study, distributions)
