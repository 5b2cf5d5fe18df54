"""scikit-learn's side of `lt.SearchCV`: taking its fits from it, and handing their results back.

Our own search chooses the candidates, so there is nothing to ask. scikit-learn is told all results at the end.
"""

import contextlib
import functools
import io
import sys
import types
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import sklearn

from labtrials.adapters.sklearn.distributions import Distributions
from labtrials.adapters.sklearn.source import Task, as_result
from labtrials.core.errors import SetupError, TrialError
from labtrials.core.messages import Notice
from labtrials.core.trials import BAD, Run, TrialRecord
from labtrials.engine.study import Study
from labtrials.sources.outcome import Outcome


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
    for name, module in list(sys.modules.items()):
        if getattr(module, "__dict__", {}).get("__file__") == filename:
            return name
    return None


def fits_of_a_candidate(evaluate: Any) -> list[Task]:
    def collect(tasks: Iterable[Task]) -> None:
        raise _Collected(*tasks)

    try:
        _evaluated(evaluate, [{}], collect)
    except _Collected as collected:
        if collected.args:
            return list(collected.args)
    raise SetupError("cv gave no folds. If it is a generator, it may have been used up: make it a list.")


def _raise_what_the_fits_did(study: Study, runs: list[tuple[TrialRecord, Run]], error_score: Any) -> None:
    """Their warnings, and any error that scikit-learn would have let through, such as a misspelt parameter."""
    shown: dict[Any, Any] = {}
    for trial, run in runs:
        outcome = Outcome.take(study.folders.files(trial.number, run.repeat))
        for text, category, filename, line in outcome.result["warnings"] if outcome and outcome.result else ():
            warnings.warn_explicit(text, category, filename, line, _module_of(filename), shown)
        if run.status not in BAD:
            continue
        if outcome and outcome.error and (run.status == "failed" or error_score == "raise"):
            raise outcome.error from TrialError(run.error)
        if error_score == "raise" and run.status != "diverged":
            raise TrialError(run.error)


def tell(search: Any, evaluate: Any, study: Study, distributions: Distributions) -> None:
    """Gives scikit-learn each trial that counts as a candidate."""
    state = study.state
    trials = list(filter(state.counts, state.trials))
    runs = [(trial, run) for trial in trials for run in trial.current]
    _raise_what_the_fits_did(study, runs, search.error_score)
    have_all_failed = trials and all(trial.status in BAD for trial in trials) and all(run.started for _, run in runs)
    if not have_all_failed:  # For that, scikit-learn has words of its own.
        study.raise_error()
    if not trials:
        raise TrialError("The search was stopped before any candidate had run all its folds.")
    like = next((run for _, run in runs if run.returned), None)
    results = [as_result(run, like, search.error_score, search.return_train_score) for _, run in runs]
    with warnings.catch_warnings():
        if search.prune:
            warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
        _evaluated(evaluate, [distributions.values(trial.point) for trial in trials], lambda _: results)


def note_another_choice(search: Any, study: Study) -> None:
    """scikit-learn may pick a candidate that has not the best score. The sweep's views must not hide that."""
    state = study.state
    chosen = list(filter(state.counts, state.trials))[search.best_index_]
    if state.best is None or chosen in state.whole_front:
        return
    rule = "the refit function" if callable(search.refit) else f"error_score={search.error_score!r} for its failed fits"
    text = f"best_params_ are those of trial {chosen.number}, by {rule}. Trial {state.best.number} has the best score."
    study.controller.call(Notice(text, warning=chosen.status in BAD))
