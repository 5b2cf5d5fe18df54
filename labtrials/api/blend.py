"""A weighted mean of a sweep's trials: what `Sweep.ensemble` returns."""

import contextlib
import functools
import inspect
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

import labtrials
from labtrials.analysis.blending import are_the_likeliest, pick_weights, weighted
from labtrials.api.trial import Trial
from labtrials.core.errors import SetupError, StoreError
from labtrials.core.plain import as_number
from labtrials.core.units import count_of, format_value
from labtrials.search.encoding import Array

MOST_CANDIDATES = 50
_FEWEST_TO_TELL_THE_DIRECTION, _REVERSED = 3, -0.4


def _as_array(value: Any, name: str) -> Array:
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError):
        array = np.empty(())
    if array.ndim == 0:
        raise SetupError(
            f"{name!r} is a {type(value).__name__}, and a blend takes an array with a row for each example."
        )
    if array.dtype.kind != "f":
        raise SetupError(
            f"{name!r} holds {array.dtype.name}, as labels do, and a mean of labels is none. "
            "Keep probabilities, as from predict_proba. If they are quantities, keep them as floats."
        )
    return array.astype(float)


class _Layout:
    """Turns an artifact, with all its repeats, into one array, and such an array back into what the user had."""

    def __init__(self, example: Sequence[Any], name: str) -> None:
        self._example, self._name = example, name
        self._shapes = [_as_array(value, name).shape for value in example]
        if len({shape[1:] for shape in self._shapes}) > 1:
            raise SetupError(f"The repeats' {name!r} have different columns: {self._shapes}. Give them all the same.")

    @property
    def rows_by_repeat(self) -> list[int]:
        return [shape[0] for shape in self._shapes]

    def joined(self, repeats: Sequence[Any], number: int) -> Array:
        arrays = [_as_array(value, self._name) for value in repeats]
        labels = [
            (getattr(value, axis), getattr(example, axis))
            for value, example in zip(repeats, self._example, strict=True)
            for axis in ("index", "columns")
            if all(hasattr(getattr(each, axis, None), "equals") for each in (value, example))
        ]
        if [array.shape for array in arrays] != self._shapes or not all(own.equals(usual) for own, usual in labels):
            raise SetupError(
                f"The {self._name!r} of trial {number} has other rows or columns than the best trial's. "
                "A blend needs all trials to predict the same rows, in the same order."
            )
        return np.concatenate(arrays)

    def restored(self, joined: Array) -> Any:
        arrays = np.split(joined, np.cumsum(self.rows_by_repeat[:-1], dtype=int))
        repeats = [_like(example, array) for example, array in zip(self._example, arrays, strict=True)]
        return repeats if len(repeats) > 1 else repeats[0]


def _like(example: Any, array: Array) -> Any:
    if hasattr(example, "detach"):
        return example.new_tensor(array)
    if hasattr(example, "iloc"):
        labelled = example.astype(float)
        labelled.iloc[:] = array
        return labelled
    return array


def _refuse_a_gain(losses: Sequence[float], of_their_mean: float) -> None:
    """The losses are those of the trials by rank. A gain is higher for the best ones, and for their mean."""
    from scipy import stats

    can_tell = len(set(losses)) >= _FEWEST_TO_TELL_THE_DIRECTION and of_their_mean > statistics.fmean(losses)
    if can_tell and stats.spearmanr(range(len(losses)), losses)[0] < _REVERSED:
        raise SetupError(
            "The function gives the sweep's best trials the highest values, and a blend makes it as low as it can. "
            "For an accuracy or an AUC, negate it: lambda predicted: -roc_auc_score(y, predicted)."
        )


def _check_that_it_takes_predictions(loss: Any) -> None:
    try:
        with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(loss).bind(None)
    except TypeError:
        raise SetupError(
            "loss must be a function of the predictions alone, as in lambda predicted: log_loss(y, predicted), "
            f"not {loss!r:.80}."
        ) from None


def blend_of(kept: Mapping[Trial, Sequence[Any]], name: str, loss: Callable[[Any], Any]) -> tuple["Blend", str]:
    """`kept` has each repeat's predictions, by trial, the best first. The sentence is for the sweep's views."""
    _check_that_it_takes_predictions(loss)
    layout = _Layout(next(iter(kept.values())), name)

    def loss_of(joined: Array) -> float:
        returned = loss(layout.restored(joined.copy()))  # The function may change what it is given.
        number = as_number(returned)
        if number is None:
            raise SetupError(f"The loss must return one number, and not {returned!r:.80}.")
        return number if math.isfinite(number) else math.inf

    predictions = {trial: layout.joined(repeats, trial.number) for trial, repeats in kept.items()}
    gaps = np.isnan(next(iter(predictions.values())))  # All trials may have left the same rows out.
    predictions = {trial: array for trial, array in predictions.items() if np.isfinite(array[~gaps]).all()}
    losses = list(map(loss_of, predictions.values()))
    if not losses or losses[0] == math.inf:
        raise SetupError(f"The loss of the best trial's {name!r} is not finite, so no weights can be picked by it.")
    _refuse_a_gain(losses, loss_of(sum(predictions.values(), np.zeros(())) / len(predictions)))
    shares, estimate = pick_weights(list(predictions.values()), loss_of, layout.rows_by_repeat)
    members = sorted(zip(predictions, map(float, shares), strict=True), key=lambda member: -member[1])
    made = Blend({trial: share for trial, share in members if share}, estimate)
    alone = f"By the same function, trial {next(iter(predictions)).number} alone has {format_value(losses[0])}."
    return made, f"{repr(made).strip('<>')}. {alone if len(made.weights) > 1 else 'No mix was shown to do better.'}"


class Blend:
    """`loss` comes from rows that the weights were not picked on."""

    def __init__(self, members: Mapping[Trial, float], loss: float) -> None:
        self._members, self.loss = members, loss

    @property
    def weights(self) -> dict[int, float]:
        """By trial number, the largest first. They add up to 1."""
        return {trial.number: share for trial, share in self._members.items()}

    def _load(self, name: str) -> dict[Trial, list[Any]]:
        lacking = [str(trial.number) for trial in self._members if not trial._has(name)]
        if lacking:
            raise StoreError(
                f"The blend needs the {name!r} of the trials {', '.join(lacking)}, which have none. It comes from "
                "keep, and one of over 5 MB stays only for the best keep_best trials. Run the sweep under a new name "
                "with a larger keep_best, or keep the predictions that you need and use average."
            )
        return {trial: trial._load_all(name) for trial in self._members}

    def average(self, name: str) -> Any:
        """The blend of another array that the trials kept. With `repeats`, it is a list by repeat."""
        kept = self._load(name)
        layout = _Layout(next(iter(kept.values())), name)
        arrays = [layout.joined(repeats, trial.number) for trial, repeats in kept.items()]
        return layout.restored(weighted(arrays, list(self._members.values())))

    @cached_property
    def _models(self) -> list[tuple[Any, float]]:
        """A trial's weight is shared among the models of its repeats."""
        kept = self._load("model")
        return [(model, share / len(kept[trial])) for trial, share in self._members.items() for model in kept[trial]]

    def _each(self, method: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        for model, _ in self._models:
            if not hasattr(model, method):
                raise SetupError(
                    f"The kept model, a {type(model).__name__}, has no {method}. "
                    "Keep its predictions for the new rows, and use average."
                )
        return [getattr(model, method)(*arguments, **keywords) for model, _ in self._models]

    def _mean(self, predictions: Sequence[Any]) -> Array:
        arrays = [_as_array(predicted, "what the model predicts") for predicted in predictions]
        return weighted(arrays, [share for _, share in self._models])

    def _classes(self) -> Any:
        known: list[Any] = [getattr(model, "classes_", None) for model, _ in self._models]
        first, *others = known
        if not all(np.array_equal(first, classes) for classes in others):
            raise SetupError(
                "The kept models know different classes. Use folds that each have all, as stratified ones do."
            )
        return first

    def predict_proba(self, *arguments: Any, **keywords: Any) -> Array:
        """From the artifact "model" of each trial, and of each of its repeats."""
        self._classes()
        return self._mean(self._each("predict_proba", arguments, keywords))

    def predict(self, *arguments: Any, **keywords: Any) -> Any:
        """It is the mean, or for scikit-learn's kind of classifier the likeliest class.

        Classifiers that decide by a rule of their own, such as a threshold, vote.
        """
        classes, own = self._classes(), self._each("predict", arguments, keywords)
        if classes is None:
            return self._mean(own)
        labels, classes = [np.asarray(predicted) for predicted in own], np.unique(own if np.ndim(own) > 2 else classes)
        if labels[0].ndim == 1 and all(hasattr(model, "predict_proba") for model, _ in self._models):
            chances = self._each("predict_proba", arguments, keywords)
            if all(map(functools.partial(are_the_likeliest, classes=self._classes()), labels, chances)):
                return np.asarray(self._classes())[self._mean(chances).argmax(axis=1)]
        votes = self._mean([(predicted[..., None] == classes).astype(float) for predicted in labels])
        return classes[votes.argmax(axis=-1)]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle has the models too, if there are any, so that it predicts without the store."""
        models = {}
        with contextlib.suppress(StoreError):
            models = {"_models": self._models}
        return labtrials._restore, ("blend", list(self._members.items()), self.loss), models

    def __repr__(self) -> str:
        shares = ", ".join(f"{number}: {share:.2f}" for number, share in self.weights.items())
        return f"<Blend of {count_of(len(self._members), 'trial')} ({shares}), loss {format_value(self.loss)}>"
