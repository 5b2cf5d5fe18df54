"""XGBoost."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.fits import Fit
from labtrials.system.patching import wrap_function, wrap_method

_LOSSES = (
    *("rmse", "rmsle", "mae", "mape", "mphe", "logloss", "mlogloss", "error", "merror", "quantile", "gamma-deviance"),
    *(f"{each}-nloglik" for each in ("poisson", "gamma", "cox", "tweedie", "aft")),
)
_FLOAT_INFO = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")


class _Tracker(threading.local):
    """Every way to train goes through a `CallbackContainer`. A thread has one fit at a time."""

    def __init__(self, reporter: FitReporter) -> None:
        self._reporter, self._fit = reporter, Fit(reporter, "round")
        self._first_round, self._rounds, self._stopped = 0, 0, False

    def train(self, original: Any, params: Any, dtrain: Any, num_boost_round: int = 10, *args: Any, **more: Any) -> Any:
        self._rounds = num_boost_round
        return original(params, dtrain, num_boost_round, *args, **more)

    def train_for_sklearn(self, original: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
        """Its classes predict with the best round. A bare Booster predicts with all that it has."""
        booster = original(params, *args, **kwargs)
        if params.get("booster") != "gblinear":
            self._go_back(booster)
        return booster

    def before_training(self, original: Any, container: Any, model: Any) -> Any:
        self._fit, self._first_round, self._stopped = Fit(self._reporter, "round"), model.num_boosted_rounds(), False
        for callback in (e for e in container.callbacks if is_instance(e, "xgboost.callback", "TrainingCheckPoint")):
            callback._path = self._reporter.own_folder(callback._path)
        return original(container, model)

    def after_iteration(self, original: Any, container: Any, model: Any, epoch: int, dtrain: Any, evals: Any) -> Any:
        self._stopped = original(container, model, epoch, dtrain, evals)
        if not epoch and (history := container.history):
            training = [name for matrix, name in evals or () if matrix is dtrain]
            last = next((name for name in reversed(history) if name not in training), training and training[-1])
            self._fit.validates_by({f"{last}_{name}": name.partition("@")[0] in _LOSSES for name in history[last]})
        values = {
            f"{dataset}_{metric}": curve[-1][0] if container.is_cv else curve[-1]
            for dataset, curves in container.history.items()
            for metric, curve in curves.items()
        }
        self._fit.progress(epoch, self._rounds)
        self._fit.log(epoch, values)
        return self._stopped

    def after_training(self, original: Any, container: Any, model: Any) -> Any:
        self._reporter.flush()
        model = original(container, model)
        if self._stopped if container.is_cv else any(getattr(each, "save_best", False) for each in container.callbacks):
            self._go_back(model)
        return model

    def _go_back(self, model: Any) -> None:
        if (best := model.attr("best_iteration")) is not None:
            self._fit.went_back_to(int(best) - self._first_round)


def _matrix_from(data: bytes) -> Any:
    import xgboost

    with tempfile.TemporaryDirectory() as folder:
        Path(path := os.path.join(folder, "matrix")).write_bytes(data)
        return xgboost.DMatrix(path)


class XGBoost(Integration):
    name = "xgboost"
    distributions = ("xgboost", "xgboost-cpu")
    preload = True
    memory_phrases = ("std::bad_alloc", "bad_malloc: Failed to allocate", "cudaErrorMemoryAllocation")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        tracker = _Tracker(reporter)
        for name in ("before_training", "after_iteration", "after_training"):
            wrap_method(undo, module.callback.CallbackContainer, name, getattr(tracker, name))
        for function in (module.train, module.cv):
            wrap_function(undo, function, tracker.train)
        wrap_method(undo, module.sklearn, "train", tracker.train_for_sklearn)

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
