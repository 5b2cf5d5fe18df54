"""Following the fits and evaluations of Keras 3 and of Keras 2."""

import contextlib
import dataclasses
import functools
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from labtrials.core.errors import Pruned
from labtrials.core.measurements import Measurement
from labtrials.core.plain import as_number
from labtrials.integrations import rows, scales
from labtrials.integrations.base import FitReporter, is_instance
from labtrials.integrations.keras import losses
from labtrials.integrations.keras.resuming import KerasCheckpoints
from labtrials.integrations.keras.validation import WITHOUT_PENALTY, HeldOut, Validation, numbers_in
from labtrials.integrations.networks import Library, NetworkFit, digest_of, stride_for
from labtrials.scoring.fits import Rows
from labtrials.system.own_usage import own_memory
from labtrials.system.patching import by_name, wrap_function, wrap_method

_PROGRESS_INTERVAL = 0.25


def _digest(model: Any) -> int | None:
    is_a_model = is_instance(model, "keras.src.models.model", "Model") or is_instance(model, "tf_keras", "Model")
    if not is_a_model or not model.built:
        return None
    arrays = (each.numpy().ravel() for each in model.weights)
    return digest_of(each[:: stride_for(each.size)].tobytes() for each in arrays)


_KERAS = Library("keras", "epoch", _digest, lambda model: model.weights if model.built else ())


class _Training:
    """One call of `fit`, or one loop of the user's that drives a list of callbacks."""

    def __init__(self, fit: NetworkFit, callbacks: Any, held_out: HeldOut | None) -> None:
        self.fit, self.callbacks, self.held_out = fit, callbacks, held_out
        self._validation: Validation | None = None
        self.epoch: int | None = None
        self.weights: int | None = None
        self.penalty_free: float | None = None
        self.validation_growth: int | None = None
        self.logs: Any = None
        self.validates_on_training_rows = False
        self.checkpoints: KerasCheckpoints | None = None

    @property
    def validation(self) -> Validation:
        """It is made late, since a model gets its weights with its first batch."""
        self._validation = self._validation or Validation(self.fit.model, self.held_out, self.callbacks.callbacks)
        return self._validation


class _Tracker:
    """Its `on_*` methods run with those of Keras's list of callbacks, which no call of `fit` can bypass."""

    def __init__(self, reporter: FitReporter) -> None:
        self._reporter = reporter
        self._training: _Training | None = None
        self._arguments: Mapping[str, Any] = {}
        self._checkpoints: KerasCheckpoints | None = None
        self._is_measuring = False
        self._evaluated: Mapping[str, Any] = {}
        self._reported_at, self._before_validation = 0.0, 0

    def fit(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, self._training = self._training, None
        given = by_name(original, args, kwargs)
        outer_checkpoints, checkpoints = self._checkpoints, self._checkpoints_for(given)
        self._arguments, self._checkpoints = given, checkpoints
        try:
            if not checkpoints:
                return original(*args, **kwargs)
            history = original(**given | checkpoints.arguments) if checkpoints.saved else original(*args, **kwargs)
            checkpoints.ended()
            return history
        except Pruned:
            if self._training:  # Or BackupAndRestore would leave its folder for the next trial to resume from.
                self._training.callbacks.on_train_end(self._training.logs or {})
            raise
        finally:
            unfinished, self._training, self._arguments = self._training, outer, {}
            self._checkpoints = outer_checkpoints
            if unfinished:
                unfinished.fit.is_running = False

    def _checkpoints_for(self, given: Mapping[str, Any]) -> KerasCheckpoints | None:
        """A fit with a BackupAndRestore resumes by itself."""
        callbacks = getattr(given.get("callbacks"), "callbacks", given.get("callbacks"))
        backs_up = isinstance(callbacks, list | tuple) and any(hasattr(each, "backup_dir") for each in callbacks)
        checkpoints = self._reporter.checkpoints.of_next_fit() if getattr(given["self"], "optimizer", None) else None
        return KerasCheckpoints(checkpoints, given) if checkpoints and not backs_up else None

    def reset_batches(self, original: Any, batches: Any) -> None:
        """The first iterator that a fit resets is that of its training rows."""
        if self._checkpoints and self._arguments:
            self._checkpoints.batches = batches
        original(batches)

    def evaluate(self, original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(model, *args, **kwargs)
        if self._is_measuring or kwargs.get("_use_cached_eval_dataset"):
            return result
        given, logs = by_name(original, (model, *args), kwargs), self._evaluated
        validation = Validation(model, held_out := HeldOut(*map(given.get, HeldOut._fields)))
        fit, measurements = NetworkFit.of(self._reporter, _KERAS, model), validation.measurements(model, logs)
        had_validation = fit.measure is not None
        measure = functools.partial(self._measure, lambda: validation)
        if fit.was_evaluated(model, rows.rows_of(held_out.x, held_out.y), measurements, measure):
            if not had_validation:
                self._validates_by(fit, lambda: validation)
            fit.log_evaluation(measurements)
        by_own_name = {name: measurements[f"val_{name}"] for name in numbers_in(logs)}
        self._reporter.scorebook.note_evaluation(result, by_own_name)
        return result

    def _validates_by(self, fit: NetworkFit, validation: Callable[[], Validation]) -> None:
        fit.measure = functools.partial(self._measure, validation)
        fit.measure_stand_ins = functools.partial(self._measure_stand_ins, fit, validation)
        fit.own_stand_in = ("val_loss", WITHOUT_PENALTY)

    def _measure(self, validation: Callable[[], Validation], model: Any) -> Mapping[str, Measurement]:
        held_out = validation().held_out
        assert held_out
        self._is_measuring = True
        try:
            return validation().measurements(model, model.evaluate(**held_out._asdict(), verbose=0, return_dict=True))
        finally:
            self._is_measuring = False

    def _measure_stand_ins(self, fit: NetworkFit, validation: Callable[[], Validation], model: Any) -> None:
        held_out = validation().held_out
        if not held_out or not hasattr(held_out.y, "shape"):
            return
        if fit.needs("holdout_", validation().may_differ(model, self._reporter.params)):
            with contextlib.suppress(Exception):  # Without one, a sweep that needs it asks.
                plain = losses.plain_loss(model, held_out.x, held_out.y, held_out.batch_size)
                fit.add_stand_ins(plain, scales.targets_of(held_out.y))

    def _of(self, callbacks: Any) -> _Training | None:
        return self._training if self._training and self._training.callbacks is callbacks else None

    def on_train_begin(self, callbacks: Any, logs: Any = None) -> None:
        given, self._arguments = self._arguments, {}
        fit, held_out = NetworkFit(self._reporter, _KERAS, callbacks.model), HeldOut.of_a_fit(given)
        training = _Training(fit, callbacks, held_out)
        trained_on = rows.rows_of(given.get("x"), given.get("y"))
        validated_on = rows.rows_of(held_out.x, held_out.y) if held_out else Rows()
        if held_out and given.get("validation_data") is None:
            trained_on = trained_on._replace(size=trained_on.size - validated_on.size)
        training.validates_on_training_rows = validated_on.features == trained_on.features
        fit.uses_rows(trained_on, Rows() if training.validates_on_training_rows else validated_on)
        if held_out and not training.validates_on_training_rows:
            self._validates_by(fit, lambda: training.validation)
        fit.begin()
        self._training = training
        if given and self._checkpoints:
            training.checkpoints = self._checkpoints
            training.checkpoints.begin(fit, callbacks.callbacks)
        paths = (getattr(each, "filepath", None) or getattr(each, "backup_dir", None) for each in callbacks.callbacks)
        self._reporter.writes_checkpoints(str(path) for path in paths if path)

    def on_epoch_begin(self, callbacks: Any, epoch: int, logs: Any = None) -> None:
        if training := self._of(callbacks):
            if training.epoch is None and not training.fit.curves:
                training.fit.first_step = epoch
            training.epoch = epoch
            training.weights = training.penalty_free = training.validation_growth = None

    def on_train_batch_end(self, callbacks: Any, batch: int, logs: Any = None) -> None:
        if not (training := self._of(callbacks)):
            return
        training.fit.stop_if_pruned()
        if time.monotonic() - self._reported_at < _PROGRESS_INTERVAL:
            return
        steps = callbacks.params.get("steps")
        text = f", batch {batch + 1}" + (f"/{steps}" if steps else "")
        if (loss := as_number((logs or {}).get("loss"))) is not None:
            text += f", loss {loss:.4g}"
        self._report_progress(training, (batch + 1) / steps if steps else 0, text)

    def _report_progress(self, training: _Training, part: float, detail: str) -> None:
        self._reported_at, epoch = time.monotonic(), training.epoch or 0
        epochs = int(training.callbacks.params.get("epochs") or epoch + 1)
        self._reporter.progress((epoch + part) / epochs, f"epoch {epoch + 1}/{epochs}{detail}")
        training.fit.has_come_to((epoch + part) / epochs)

    def on_test_begin(self, callbacks: Any, logs: Any = None) -> None:
        self._before_validation = own_memory()

    def before_test_end(self, callbacks: Any, logs: Any = None) -> None:
        """Before the callbacks, since one may have swapped other weights in for the validation."""
        self._evaluated = logs or {}
        if training := self._of(callbacks):
            training.weights = training.fit.weights()
            validated = {f"val_{name}": each for name, each in numbers_in(logs).items()}
            training.penalty_free = training.validation.with_penalty_taken_off(training.fit.model, validated).get(
                WITHOUT_PENALTY
            )

    def on_test_end(self, callbacks: Any, logs: Any = None) -> None:
        if training := self._of(callbacks):
            training.validation_growth = own_memory() - self._before_validation

    def epoch_end(self, keras: Any, original: Any, callbacks: Any, epoch: int, logs: Any = None) -> None:
        if not (training := self._of(callbacks)):
            return original(callbacks, epoch, logs)  # type: ignore[no-any-return]
        fit = training.fit
        fit.step_measured(epoch, training.weights or fit.weights())
        # The callbacks add their metrics to a copy of the logs, which only the last of them sees whole.
        last = keras.callbacks.Callback()
        last.on_epoch_end = lambda epoch, logs=None: setattr(training, "logs", logs)
        callbacks.callbacks = [*callbacks.callbacks, last]
        try:
            original(callbacks, epoch, logs)
        finally:
            callbacks.callbacks.remove(last)
        values = numbers_in(training.logs)
        if training.penalty_free is not None:
            values[WITHOUT_PENALTY] = training.penalty_free
        for name in (name for name in values if name not in fit.facts):
            facts = training.validation.facts(name)
            fit.facts[name] = (
                dataclasses.replace(facts, data="training") if training.validates_on_training_rows else facts
            )
        self._report_progress(training, 1, "")
        fit.log(epoch, values, training.validation_growth)
        fit.stop_if_pruned()
        if training.checkpoints:
            training.checkpoints.epoch_ended(epoch, callbacks.params.get("epochs") or 0)
        return None

    def on_train_end(self, callbacks: Any, logs: Any = None) -> None:
        if training := self._of(callbacks):
            self._training = None
            training.fit.end()


def track_fits(keras: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
    def after(ours: Callable[..., None], original: Any, /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        ours(*args, **kwargs)

    def before(ours: Callable[..., None], original: Any, /, *args: Any, **kwargs: Any) -> None:
        ours(*args, **kwargs)
        original(*args, **kwargs)

    def saving(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        reporter.scorebook.model_was_saved(model, _digest)
        return original(model, *args, **kwargs)

    def loading(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        for path in (each for each in (*args, kwargs.get("filepath")) if isinstance(each, str | os.PathLike)):
            if reporter.files:
                reporter.files.to_read(path, is_a_model=True)
        result = original(*args, **kwargs)
        reporter.scorebook.model_was_loaded(args[0] if args and isinstance(args[0], keras.Model) else result, _digest)
        return result

    def predicting(original: Any, model: Any, /, x: Any, *args: Any, **kwargs: Any) -> Any:
        NetworkFit.note_prediction(reporter, _KERAS, lambda: rows.rows_of(x))
        return original(model, x, *args, **kwargs)

    def back_up_apart(original: Any, callback: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It resumes from whatever lies in its folder, which a trial that was killed has left there."""
        shared, own = str(callback.backup_dir), reporter.folders.private(str(callback.backup_dir))
        for name, value in list(vars(callback).items()) if own != shared else ():
            if name == "backup_dir" or (name.endswith("_path") and str(value).startswith(shared)):
                undo.callback(setattr, callback, name, value)
                setattr(callback, name, own + str(value).removeprefix(shared))
        return original(callback, *args, **kwargs)

    wrap_method(undo, keras.callbacks.BackupAndRestore, "on_train_begin", back_up_apart)
    tracker, callback_list = _Tracker(reporter), keras.callbacks.CallbackList
    for name in (name for name in vars(_Tracker) if name.startswith("on_")):
        wrap_method(undo, callback_list, name, functools.partial(after, getattr(tracker, name)))
    wrap_method(undo, callback_list, "on_test_end", functools.partial(before, tracker.before_test_end))
    wrap_method(undo, callback_list, "on_epoch_end", functools.partial(tracker.epoch_end, keras))
    wrap_method(undo, keras.Model, "fit", tracker.fit)
    iterator = getattr(sys.modules.get(f"{keras.__name__}.src.trainers.epoch_iterator"), "EpochIterator", None)
    if hasattr(iterator, "reset"):
        wrap_method(undo, iterator, "reset", tracker.reset_batches)
    wrap_method(undo, keras.Model, "evaluate", tracker.evaluate)
    wrap_method(undo, keras.Model, "predict", predicting)
    for name in ("get_weights", "save_weights", "save"):
        wrap_method(undo, keras.Model, name, saving)
    for name in ("set_weights", "load_weights"):
        wrap_method(undo, keras.Model, name, loading)
    wrap_function(undo, keras.models.load_model, loading)
