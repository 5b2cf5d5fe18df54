"""scikit-learn."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import FitReporter, Integration, Observer
from labtrials.scoring.names import direction_of
from labtrials.system.import_hooks import when_imported
from labtrials.system.patching import wrap_function

_GAINS = (
    *("accuracy_score", "balanced_accuracy_score", "top_k_accuracy_score", "roc_auc_score", "average_precision_score"),
    *("f1_score", "fbeta_score", "precision_score", "recall_score", "jaccard_score", "cohen_kappa_score"),
    *("matthews_corrcoef", "r2_score", "explained_variance_score", "ndcg_score", "silhouette_score"),
)
_LOSSES = ("log_loss", "mean_squared_error", "root_mean_squared_error", "mean_absolute_error")


def _metric(observer: Observer, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    value = original(*args, **kwargs)
    if isinstance(value, float):
        observer.metric_was_computed(name, [value], name in _GAINS)
    return value


def _is_maximized(scorer: Any) -> bool:
    """All are meant to be. But `make_scorer(mean_squared_error)` is a common way to get an error as it is."""
    function = getattr(scorer, "_score_func", scorer)
    is_as_it_is = callable(function) and getattr(scorer, "_sign", 1) > 0
    return not (is_as_it_is and direction_of(getattr(function, "__name__", "")) is False)


def _cross_validate(observer: Observer, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its folds may run in other processes."""
    results, scoring = original(*args, **kwargs), kwargs.get("scoring")
    for name in (name for name in results if name.startswith("test_")):
        scorer = scoring.get(name.removeprefix("test_")) if isinstance(scoring, dict) else scoring
        observer.metric_was_computed(f"{name} {_is_maximized(scorer)}", results[name], _is_maximized(scorer))
    return results


class ScikitLearn(Integration):
    name = "sklearn"
    distributions = ("scikit-learn",)
    preload = is_heavy = True

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        return module.get_config()

    def write_settings(self, module: Any, settings: Any) -> None:
        module.set_config(**settings)

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        """What its metrics return tells which way a bare number is to go. `estimator.score` calls them too."""

        def follow_metrics(metrics: Any) -> None:
            for name in (name for name in (*_GAINS, *_LOSSES) if hasattr(metrics, name)):
                wrap_function(undo, getattr(metrics, name), functools.partial(_metric, reporter.scorebook, name))

        def follow_folds(selection: Any) -> None:
            wrap_function(undo, selection.cross_validate, functools.partial(_cross_validate, reporter.scorebook))

        if reporter.infers_the_score:
            when_imported("sklearn.metrics", follow_metrics)
            when_imported("sklearn.model_selection", follow_folds)
