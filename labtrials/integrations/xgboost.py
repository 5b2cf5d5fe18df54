"""XGBoost."""

import contextlib
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.integrations import scales
from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.boosting import BoostedFit, Continuation, Dataset, Matrices, Metric, with_a_seed
from labtrials.system.patching import wrap_function, wrap_method

_LOSSES = (
    *("rmse", "rmsle", "mae", "mape", "mphe", "logloss", "mlogloss", "error", "merror", "quantile", "gamma-deviance"),
    *(f"{each}-nloglik" for each in ("poisson", "gamma", "cox", "tweedie", "aft")),
)
_GAINS = ("auc", "aucpr", "pre", "ndcg", "map", "ams", "interval-regression-accuracy")
_SETTINGS = {
    "mphe": ("huber_slope",),
    "quantile": ("quantile_alpha",),
    "tweedie-nloglik": ("tweedie_variance_power",),
    "aft-nloglik": ("aft_loss_distribution", "aft_loss_distribution_scale"),
}
_CLASSIFIERS = ("binary:logistic", "multi:softprob")
_FLOAT_INFO = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")


class _Training:
    """One call of `train` or `cv`."""

    def __init__(self, fit: BoostedFit, matrices: Matrices, params: dict[str, Any], rounds: int) -> None:
        self.fit, self._matrices, self._params, self._rounds = fit, matrices, params, rounds
        self.first_round = 0
        self._stopped = False
        self._container: Any = None
        self._evals: list[Any] = []

    def _dataset(self, matrix: Any) -> Dataset:
        shape = (matrix.num_row(), matrix.num_col())
        return Dataset.of(self._matrices, matrix, matrix.get_label(), matrix.get_weight(), shape)

    def _metric(self, dataset: str, name: str) -> Metric:
        history, family = self._container.history, name.partition("@")[0].removesuffix("-")
        maximize = False if family in _LOSSES else True if family in _GAINS else None
        settings = {key: self._params[key] for key in _SETTINGS.get(family, ()) if self._params.get(key) is not None}
        is_the_users = maximize is None and self._container.metric is not None
        words = scales.settings_of(self._container.metric) if is_the_users else scales.settings_in_words(settings)
        for stopper in (
            each for each in self._container.callbacks if is_instance(each, "xgboost.callback", "EarlyStopping")
        ):
            if (stopper.data or [*history][-1], stopper.metric_name or [*history[dataset]][-1]) == (dataset, name):
                return Metric(name, stopper.maximize if maximize is None else maximize, True, words)
        return Metric(name, maximize, False, words)

    def after_round(self, container: Any, epoch: int, dtrain: Any, evals: Any, stopped: bool) -> None:
        history, self._stopped = container.history, stopped
        if self._container is None:
            self._container, self._evals = container, list(evals or ())
            metrics = {name: [self._metric(name, each) for each in reversed(history[name])] for name in history}
            if container.is_cv:
                self.fit.describe(
                    self._dataset(dtrain),
                    {name: "training" if name == "train" else "validation" for name in history},
                    metrics,
                )
            else:
                sets = {name: self._dataset(matrix) for matrix, name in self._evals}
                self.fit.describe(self._dataset(dtrain), sets, metrics)
        values = {
            f"{dataset}_{metric}": curve[-1][0] if container.is_cv else curve[-1]
            for dataset, curves in history.items()
            for metric, curve in curves.items()
        }
        self.fit.progress(epoch, self._rounds)
        self.fit.log(epoch, values)

    def finish(self, model: Any, predicts_with_the_best: bool) -> None:
        container = self._container
        if container is None:
            return
        saves_the_best = any(getattr(each, "save_best", False) for each in container.callbacks)
        goes_back = self._stopped if container.is_cv else predicts_with_the_best or saves_the_best
        best = model.attr("best_iteration") if goes_back and self._params.get("booster") != "gblinear" else None
        if best is not None:
            self.fit.went_back_to(int(best) - self.first_round)
        if container.is_cv:
            return
        self.fit.trains(model)
        if best is not None and (self._params.get("booster") == "dart" or self._params.get("rate_drop")):
            self._measure(model[: int(best) + 1])  # Later rounds have changed the weights of the earlier trees.
        rounds = (0, 0 if best is None else int(best) + 1)
        self.fit.check_sets(lambda matrix: model.predict(matrix, iteration_range=rounds), self._are_probabilities)

    def _measure(self, model: Any) -> None:
        text = model.eval_set(self._evals, 0, self._container.metric, self._container._output_margin)
        pairs = (each.rpartition(":") for each in text.split()[1:])
        self.fit.was_measured({name.replace("-", "_", 1): float(value) for name, _, value in pairs})

    def _are_probabilities(self) -> bool | None:
        objective = str(self._params.get("objective", "reg:squarederror"))
        return True if objective in _CLASSIFIERS else False if objective.startswith(("reg:", "count:")) else None


def _refuse_unused_rounds(params: Mapping[str, Any], rounds: int, of_the_trial: Mapping[str, Any]) -> None:
    """Else the sweep would show a number of rounds that never ran."""
    drawn = of_the_trial.get("n_estimators")
    if drawn is not None and params.get("n_estimators") == drawn != rounds:
        raise SetupError(
            "xgboost.train and xgboost.cv ignore n_estimators. Add num_boost_round=params['n_estimators'], "
            "or take it out of the space: lt.space('xgboost', n_estimators=None)."
        )


def _rounds_of(value: Any) -> int | None:
    return int(value.num_boosted_rounds()) if is_instance(value, "xgboost", "Booster") else None


class _Tracker(threading.local):
    """Every way to train goes through a `CallbackContainer`. A thread has one fit at a time."""

    def __init__(self, reporter: FitReporter, matrices: Matrices) -> None:
        self._reporter, self._matrices = reporter, matrices
        self._training: _Training | None = None
        self._is_for_sklearn = False
        self._finished: tuple[weakref.ref[Any], BoostedFit, int] | None = None

    def train(self, original: Any, params: Any, dtrain: Any, num_boost_round: int = 10, *args: Any, **more: Any) -> Any:
        _refuse_unused_rounds(dict(params or {}), num_boost_round, self._reporter.params)
        fit = BoostedFit(self._reporter, "xgboost")
        fit.result.goes_on = fit.result.shares_weights = more.get("xgb_model") is not None
        continuation = Continuation(self._reporter, fit, _rounds_of)
        start = continuation.start(self._matrices.of(dtrain), num_boost_round)
        if start:
            more["xgb_model"], num_boost_round = start
        self._training = _Training(fit, self._matrices, dict(params or {}), num_boost_round)
        params = with_a_seed(params, ("seed", "random_state"), self._reporter.library_seed)
        try:
            with fit.running():
                result = original(params, dtrain, num_boost_round, *args, **more)
        finally:
            self._training = None
        continuation.ended()
        return result

    def train_for_sklearn(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Its classes predict with the best round. A bare Booster predicts with all that it has."""
        self._is_for_sklearn = True
        try:
            return original(*args, **kwargs)
        finally:
            self._is_for_sklearn = False

    def before_training(self, original: Any, container: Any, model: Any) -> Any:
        if self._training:
            self._training.first_round = model.num_boosted_rounds()
        for callback in (e for e in container.callbacks if is_instance(e, "xgboost.callback", "TrainingCheckPoint")):
            callback._path = self._reporter.folders.own(callback._path)
        return original(container, model)

    def after_iteration(self, original: Any, container: Any, model: Any, epoch: int, dtrain: Any, evals: Any) -> Any:
        stopped = original(container, model, epoch, dtrain, evals)
        if not self._training:
            return stopped
        self._training.after_round(container, epoch, dtrain, evals, stopped)
        return stopped or self._training.fit.pruned is not None

    def after_training(self, original: Any, container: Any, model: Any) -> Any:
        model = original(container, model)
        if training := self._training:
            training.finish(model, self._is_for_sklearn)
            self._finished = (weakref.ref(model), training.fit, training.first_round)
        return model

    def _goes_back(self, booster: Any, rounds: int) -> BoostedFit | None:
        """The user has taken so many of its rounds. If those end with the best one, that is the model."""
        if self._finished is None or self._training:
            return None
        model, fit, first_round = self._finished
        if booster.attr("best_iteration") != str(rounds - 1) or model() is not booster:
            return None
        fit.went_back_to(rounds - 1 - first_round)
        return fit

    def cut(self, original: Any, booster: Any, rounds: Any) -> Any:
        part = original(booster, rounds)
        is_a_start = isinstance(rounds, slice) and not rounds.start and not rounds.step
        if is_a_start and (fit := self._goes_back(booster, part.num_boosted_rounds())):
            fit.trains(part)
        return part

    def predict(self, original: Any, booster: Any, /, *args: Any, **kwargs: Any) -> Any:
        first, end = kwargs.get("iteration_range") or (0, 0)
        if end and not first:
            self._goes_back(booster, end)
        return original(booster, *args, **kwargs)


def _matrix_from(data: bytes) -> Any:
    import xgboost

    with tempfile.TemporaryDirectory() as folder:
        Path(path := os.path.join(folder, "matrix")).write_bytes(data)
        return xgboost.DMatrix(path)


class XGBoost(Integration):
    name = "xgboost"
    distributions = ("xgboost", "xgboost-cpu")
    preload = is_heavy = has_default_seed = True
    memory_phrases = ("std::bad_alloc", "bad_malloc: Failed to allocate", "cudaErrorMemoryAllocation")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        matrices = Matrices()
        tracker = _Tracker(reporter, matrices)
        matrices.watch(undo, module.DMatrix)
        matrices.watch(undo, module.QuantileDMatrix)
        wrap_method(undo, module.Booster, "__getitem__", tracker.cut)
        wrap_method(undo, module.Booster, "predict", tracker.predict)
        for name in ("before_training", "after_iteration", "after_training"):
            wrap_method(undo, module.callback.CallbackContainer, name, getattr(tracker, name))
        for function in (module.train, module.cv):
            wrap_function(undo, function, tracker.train)
        wrap_method(undo, module.sklearn, "train", tracker.train_for_sklearn)

    def reset(self, module: Any) -> None:
        module.set_config(verbosity=1)

    def reduce(self, value: Any, same_machine: bool) -> Any:
        if type(value) is not sys.modules["xgboost"].DMatrix:
            return NotImplemented
        with tempfile.TemporaryDirectory() as folder:
            value.save_binary(path := os.path.join(folder, "matrix"))
            return _matrix_from, (Path(path).read_bytes(),)

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        return {"verbosity": module.get_config()["verbosity"]}

    def write_settings(self, module: Any, settings: Any) -> None:
        module.set_config(**settings)

    def content(self, value: Any) -> tuple[Any, ...] | None:
        if not is_instance(value, "xgboost", "DMatrix"):
            return None
        info = [*map(value.get_float_info, _FLOAT_INFO), value.get_uint_info("group_ptr")]
        return value.get_data(), value.feature_names, value.feature_types, *info

    def export(self, value: Any, stem: Path) -> str | None:
        if type(value) is not sys.modules["xgboost"].Booster:
            return None
        value.save_model(f"{stem}.ubj")
        return f"xgboost.Booster(model_file={stem.name + '.ubj'!r})"
