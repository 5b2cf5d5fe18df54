"""`SearchCV(ensemble=True)`: the folds' predictions, their score, and the estimator that predicts with a blend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import base, ensemble, utils

from labtrials.analysis.blending import are_the_likeliest
from labtrials.core.errors import SetupError

PREDICTIONS = "predictions"
"""The name of the artifact."""


def check_can_blend(estimator: Any, y: Any, refit: Any) -> None:
    if not refit or callable(refit):
        raise SetupError(
            "ensemble=True picks candidates by their score and refits them. Give refit True, or a scorer's name."
        )
    if not (base.is_classifier(estimator) or base.is_regressor(estimator)) or np.ndim(y) != 1:
        raise SetupError(
            "ensemble=True is for a classifier or a regressor, with one column of targets. For a frame, ravel it."
        )
    if utils.get_tags(estimator).input_tags.pairwise:
        raise SetupError("ensemble=True needs rows of features, and not a precomputed kernel or distances.")
    if base.is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise SetupError(
            "ensemble=True blends a classifier's predict_proba, which this one lacks. "
            "Wrap it in CalibratedClassifierCV, or drop ensemble."
        )


def predictions_of(fitted: Any, X: Any, y: Any, rows: Any) -> Any:
    """A class that the fold's training rows lacked gets a probability of 0."""
    held_out = utils._safe_indexing(X, rows)
    if not base.is_classifier(fitted):
        return np.asarray(fitted.predict(held_out), float)
    classes, known = np.unique(y), fitted.predict_proba(held_out)
    probabilities = np.zeros((len(known), len(classes)))
    probabilities[:, np.searchsorted(classes, fitted.classes_)] = known
    return probabilities


class _Regressor(base.RegressorMixin, base.BaseEstimator):  # type: ignore[misc]
    """For a scorer to call: it predicts what it has been given."""

    def __init__(self, predicted: Any, classes_: Any) -> None:
        self.predicted, self.classes_ = predicted, classes_

    def predict(self, X: Any) -> Any:
        return self.predicted


class _Classifier(base.ClassifierMixin, base.BaseEstimator):  # type: ignore[misc]
    def __init__(self, predicted: Any, classes_: Any) -> None:
        self.predicted, self.classes_ = predicted, classes_

    def predict_proba(self, X: Any) -> Any:
        return self.predicted

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predicted.argmax(axis=1)]


def loss_by(scorer: Any, tuned: Any, estimator: Any, X: Any, y: Any, tests: Sequence[Any]) -> Callable[[Any], float]:
    """The search's own score of the folds' predictions, negated. A scorer that gives several has one `tuned`."""
    stand_in, classes = (_Classifier, np.unique(y)) if base.is_classifier(estimator) else (_Regressor, None)
    folds = [(utils._safe_indexing(X, rows), utils._safe_indexing(y, rows)) for rows in tests]

    def loss(predictions: Any) -> float:
        by_fold = zip(predictions if len(folds) > 1 else [predictions], folds, strict=True)
        scores = [scorer(stand_in(predicted, classes), *fold) for predicted, fold in by_fold]
        return -float(np.mean([score[tuned] if isinstance(score, dict) else score for score in scores]))

    return loss


def why_no_blend(best: Any, loss: Callable[[Any], float], predictions: Any, X: Any) -> str:
    """What only the fitted search can show. It is empty if a blend would do what the candidates do."""
    if base.is_classifier(best) and not are_the_likeliest(best.predict(X), best.predict_proba(X), best.classes_):
        return "the classifier does not always predict its likeliest class, and a blend would lose its own rule"
    try:
        loss(predictions)
    except AttributeError as error:
        return f"the scorer needs more of a model than its predictions ({error})"
    return ""


def voting(fitted: Mapping[int, Any], weights: Mapping[int, float], X: Any, y: Any) -> Any:
    """scikit-learn's own estimator, so that the blend loads wherever its members do."""
    from sklearn.frozen import FrozenEstimator

    members = {f"trial_{number}": fitted[number] for number in weights}
    frozen = [(name, FrozenEstimator(member)) for name, member in members.items()]
    if base.is_classifier(frozen[0][1]):
        vote = ensemble.VotingClassifier(frozen, voting="soft", weights=list(weights.values()))
    else:
        vote = ensemble.VotingRegressor(frozen, weights=list(weights.values()))
    # They were frozen only to be taken as they are. A later fit, as in a cross-validation, must train them anew.
    return vote.fit(X, y).set_params(estimators=[(name, base.clone(member)) for name, member in members.items()])
