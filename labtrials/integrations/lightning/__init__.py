"""Lightning, under both of its import names."""

import contextlib
import dataclasses
import functools
import itertools
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from labtrials.core.measurements import Data, Measurement
from labtrials.core.plain import as_number
from labtrials.integrations import rows, scales
from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.fits import FOLLOWS_THE_FIT, STOPS_THE_FIT
from labtrials.integrations.lightning.resuming import LightningCheckpoints
from labtrials.integrations.networks import NetworkFit
from labtrials.integrations.torch import library_of_modules, undisturbed
from labtrials.scoring import names
from labtrials.scoring.fits import Rows
from labtrials.system.patching import by_name, wrap_function, wrap_method

_LIGHTNING = library_of_modules("lightning", "epoch")
_LOADER = re.compile(r"/dataloader_idx_(\d+)$")


def _rows_of_each(loaders: Any) -> list[Rows]:
    several = (
        loaders.values()
        if isinstance(loaders, Mapping)
        else loaders
        if isinstance(loaders, list | tuple)
        else [loaders]
    )
    return [rows.rows_of(each) for each in several if each is not None]


def _monitors(trainer: Any) -> dict[str, tuple[int, str]]:
    """How closely each metric is monitored, and in which mode."""
    found = {
        each.monitor: (FOLLOWS_THE_FIT, getattr(each.scheduler, "mode", ""))
        for each in trainer.lr_scheduler_configs
        if each.reduce_on_plateau
    }
    deciders = (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks)
    return found | {each.monitor: (STOPS_THE_FIT, each.mode) for each in deciders if getattr(each, "monitor", None)}


class _Metrics:
    """What the metrics of one model are."""

    def __init__(self, trainer: Any, model: Any, training: Rows, held_out: list[Rows]) -> None:
        self._monitors = _monitors(trainer)
        self._scale = scales.settings_read_by(model, ("validation_step",), apart_from=("forward",))
        self._are_training = [each.features == training.features for each in held_out]
        self.loader = max((index for index, each in enumerate(self._are_training) if not each), default=None)
        """Of several, the last one that does not have the training rows stands for the validation."""
        self.rows = held_out[self.loader] if self.loader is not None else Rows()

    def facts(self, name: str, stage: Data, value: float = math.nan) -> Measurement:
        """`stage` is where it was logged. In the training loop, its name may say that it is of other rows."""
        facts, loader = names.by_its_name(name, value), _LOADER.search(name)
        monitored, mode = self._monitors.get(name, (0, ""))
        index = int(loader[1]) if loader else 0 if len(self._are_training) == 1 else None
        data = stage if stage != "training" or facts.data == "unknown" else facts.data
        if stage != "training" and index is not None and self._are_training[index : index + 1] == [True]:
            data = "training"
        elif stage == "validation" and (facts.data in ("training", "test") or (loader and index != self.loader)):
            data = "validation" if monitored else "training" if facts.data == "training" else "test"
        if name.endswith("_step"):  # It is of one batch.
            data = "unknown"
        return dataclasses.replace(
            facts,
            data=data,
            tracked=True,
            monitored=monitored,
            maximize={"max": True, "min": False}.get(mode) if facts.maximize is None else facts.maximize,
            scale=self._scale if data != "training" and names.is_a_loss(name) else "",
        )

    def of_results(self, results: Any, stage: Data) -> dict[str, Measurement]:
        """From what `validate` or `test` returned."""
        numbers = {name: as_number(value) for each in results or () for name, value in each.items()}
        return {name: self.facts(name, stage, value) for name, value in numbers.items() if value is not None}


class _Training:
    """One call of `fit`. A step is an epoch, or a validation inside one."""

    def __init__(self, fit: NetworkFit, trainer: Any, checkpoints: LightningCheckpoints | None) -> None:
        self.fit, self.trainer, self.checkpoints = fit, trainer, checkpoints
        self._steps: dict[int, int] = checkpoints.steps if checkpoints else {}
        """Ours, by Lightning's global step."""
        self._seen: dict[str, Any] = {}
        self._before_validation: dict[str, Any] = {}
        self._validated: set[str] = set()
        self._weights: int | None = None
        self._metrics: _Metrics | None = None
        self._loaders: Any = None

    def loaders(self) -> Any:
        return self.trainer.val_dataloaders or self.trainer.fit_loop.epoch_loop.val_loop._data_source.dataloader()

    def _begin(self) -> None:
        trainer, fit = self.trainer, self.fit
        self._seen = dict(trainer.callback_metrics)
        self._loaders = self.loaders() if trainer.enable_validation else None
        training = (_rows_of_each(trainer.train_dataloader) or [Rows()])[0]
        self._metrics = _Metrics(trainer, fit.model, training, _rows_of_each(self._loaders))
        fit.uses_rows(training, self._metrics.rows)
        if self._metrics.loader is None:
            fit.measure = None
        if trainer.global_step:  # It resumes from a checkpoint, or goes on after `max_epochs` was raised.
            fit.result.goes_on = fit.result.shares_weights = True
        if self.checkpoints:
            self.checkpoints.begin(self._loaders)

    def validate(self, model: Any) -> Any:
        """With the same Trainer, which has the precision, the devices and the loggers that the model expects."""
        trainer, shown = self.trainer, dict(self.trainer.callback_metrics)
        metrics = self._metrics or _Metrics(trainer, model, Rows(), [])
        with undisturbed(model):
            loaders = self._loaders if self._metrics else self.loaders()
            results = trainer.validate(model, loaders, verbose=False)
        trainer.callback_metrics.update(shown)
        return metrics.of_results(results, "validation")

    def on_hook(self, hook: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        trainer = self.trainer
        if hook == "on_train_batch_start":
            self._report_progress(args[1])
        elif hook == "on_train_start":
            self._begin()
        elif hook == "on_train_epoch_start" and self.checkpoints:
            self.checkpoints.epoch_begins()
        elif hook == "on_validation_start":
            self._before_validation, self._weights = dict(trainer.callback_metrics), None
        elif hook == "on_validation_batch_start" and self._weights is None:
            self._weights = self.fit.weights()  # By now a callback has swapped any averaged weights in.
        elif hook == "on_validation_end":
            metrics = trainer.callback_metrics
            self._validated |= {name for name in metrics if metrics[name] is not self._before_validation.get(name)}
            if not trainer.is_last_batch:
                self._log()
        elif hook == "on_train_epoch_end" and kwargs.get("monitoring_callbacks"):  # The last of its calls.
            self._log()
        if self.fit.pruned:
            trainer.should_stop, trainer.fit_loop.min_epochs, trainer.fit_loop.epoch_loop.min_steps = True, 0, None

    def _report_progress(self, batch: int) -> None:
        self.fit.progress(
            self.trainer.current_epoch + batch / self.trainer.num_training_batches, self.trainer.max_epochs
        )

    def _log(self) -> None:
        # A metric stays there until it is computed again, as with check_val_every_n_epoch.
        new = {name: each for name, each in self.trainer.callback_metrics.items() if each is not self._seen.get(name)}
        self._seen |= new
        values = {name: number for name, each in new.items() if (number := as_number(each)) is not None}
        step = self._steps.setdefault(self.trainer.global_step, len(self._steps))
        for name in (name for name in values if name not in self.fit.facts):
            assert self._metrics
            self.fit.facts[name] = self._metrics.facts(name, "validation" if name in self._validated else "training")
        if step != self.trainer.current_epoch:
            self.fit.step_in_words = "step"
        self.fit.step_measured(step, self._weights or self.fit.weights())
        self._weights = None
        self.fit.log(step, values)


class _Tracker:
    """The Trainer's own list of callbacks is left as it is."""

    def __init__(self, reporter: FitReporter) -> None:
        self._reporter = reporter
        self._training: _Training | None = None
        self._is_measuring = False

    def call_hooks(self, original: Any, trainer: Any, hook: str, *args: Any, **kwargs: Any) -> None:
        original(trainer, hook, *args, **kwargs)
        training = self._training
        if training and training.trainer is trainer and not trainer.sanity_checking and trainer.is_global_zero:
            training.on_hook(hook, args, kwargs)

    def _quietly(self, measure: Any, model: Any) -> Any:
        self._is_measuring = True
        try:
            return measure(model)
        finally:
            self._is_measuring = False

    def fit(self, original: Any, trainer: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_instance(model, "torch.nn", "Module"):  # Lightning has its own words for that.
            return original(trainer, model, *args, **kwargs)
        fit = NetworkFit(self._reporter, _LIGHTNING, model)
        own = self._reporter.checkpoints.of_next_fit() if trainer.world_size == 1 else None
        checkpoints = LightningCheckpoints(own, fit, trainer) if own else None
        training = _Training(fit, trainer, checkpoints)
        given = by_name(original, (trainer, model, *args), kwargs) | (checkpoints.arguments() if checkpoints else {})
        fit.measure = functools.partial(self._quietly, training.validate)
        with fit.running():
            outer, self._training = self._training, training
            try:
                result = original(**given)
            finally:
                self._training = outer
            fit.result.stopped_early = bool(trainer.should_stop)
            if not trainer.enable_validation:
                fit.measure = None
        if checkpoints:
            checkpoints.ended()
        return result

    def _checkpoints_of(self, trainer: Any) -> LightningCheckpoints | None:
        return self._training.checkpoints if self._training and self._training.trainer is trainer else None

    def end_epoch(self, original: Any, loop: Any) -> None:
        """Only after this have its schedules all taken their step."""
        original(loop)
        if checkpoints := self._checkpoints_of(loop.trainer):
            checkpoints.epoch_ended()

    def restore_callbacks(self, original: Any, connector: Any) -> None:
        checkpoints = self._checkpoints_of(connector.trainer)
        if checkpoints and checkpoints.saved:
            checkpoints.prepare_callbacks(connector._loaded_checkpoint)
        original(connector)

    def restore_schedules(self, original: Any, connector: Any) -> None:
        checkpoints = self._checkpoints_of(connector.trainer)
        if checkpoints and checkpoints.is_extending:
            checkpoints.restore_schedules(connector._loaded_checkpoint)
        else:
            original(connector)

    def evaluate(self, stage: Data, original: Any, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        results = original(trainer, *args, **kwargs)
        if self._is_measuring:
            return results
        model, loaders = (
            trainer.lightning_module,
            trainer.val_dataloaders if stage == "validation" else trainer.test_dataloaders,
        )
        fit, held_out = NetworkFit.of(self._reporter, _LIGHTNING, model), _rows_of_each(loaders)
        metrics = _Metrics(trainer, model, fit.result.training, held_out)

        def again(model: Any) -> Mapping[str, Measurement]:
            with undisturbed(model):
                return metrics.of_results(original(trainer, model, loaders, verbose=False), stage)

        measurements = metrics.of_results(results, stage)
        on = metrics.rows if metrics.loader is not None else fit.result.training
        if fit.was_evaluated(model, on, measurements, again):
            fit.log_evaluation(measurements)
        else:
            fit.log_other(measurements, is_training=metrics.loader is None)
        self._reporter.scorebook.note_evaluation(results, measurements)
        return results

    def predict(self, original: Any, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        predictions = original(trainer, *args, **kwargs)
        NetworkFit.note_prediction(
            self._reporter, _LIGHTNING, lambda: (_rows_of_each(trainer.predict_dataloaders) or [Rows()])[0]
        )
        return predictions

    def choose_checkpoint(self, original: Any, connector: Any, purpose: Any, *args: Any, **kwargs: Any) -> Any:
        """A fit that would resume from another trial's starts afresh, as it does when there is none."""
        path, trainer = original(connector, purpose, *args, **kwargs), connector.trainer
        folders = [
            each.dirpath or trainer.default_root_dir
            for each in trainer.checkpoint_callbacks
            if hasattr(each, "dirpath")
        ]
        folders += [os.path.join(trainer.default_root_dir, "checkpoints")]
        is_anothers = path and any(self._reporter.folders.is_anothers(str(path), str(each)) for each in folders)
        return None if is_anothers and purpose == "fit" else path

    def set_up_checkpoints(self, original: Any, callback: Any, *args: Any, **kwargs: Any) -> None:
        original(callback, *args, **kwargs)
        callback.dirpath = self._reporter.folders.for_checkpoints(str(callback.dirpath))


def _reserve_version(original: Any, logger: Any) -> int:
    """Lightning only looks which `version_N` is free, and makes it later."""
    for version in itertools.count(original(logger)):
        with contextlib.suppress(FileExistsError):
            if "://" not in str(logger.root_dir):
                os.makedirs(os.path.join(logger.root_dir, f"version_{version}"))
            break
    return int(version)


class Lightning(Integration):
    preload = has_runtime = True

    def __init__(self, name: str, distribution: str) -> None:
        self.name, self.distributions = name, (distribution,)

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        tracker = _Tracker(reporter)
        wrap_function(undo, module.trainer.call._call_callback_hooks, tracker.call_hooks)
        connector = module.trainer.connectors.checkpoint_connector._CheckpointConnector
        wrap_method(undo, connector, "_select_ckpt_path", tracker.choose_checkpoint)
        wrap_method(undo, connector, "restore_callbacks", tracker.restore_callbacks)
        wrap_method(undo, connector, "restore_lr_schedulers", tracker.restore_schedules)
        wrap_method(undo, module.loops.fit_loop._FitLoop, "on_advance_end", tracker.end_epoch)
        wrap_method(undo, module.Trainer, "predict", tracker.predict)
        wrap_method(undo, module.Trainer, "fit", tracker.fit)
        wrap_method(undo, module.Trainer, "validate", functools.partial(tracker.evaluate, "validation"))
        wrap_method(undo, module.Trainer, "test", functools.partial(tracker.evaluate, "test"))
        wrap_method(undo, module.callbacks.ModelCheckpoint, "setup", tracker.set_up_checkpoints)
        for logger in (module.loggers.CSVLogger, module.loggers.TensorBoardLogger):
            wrap_method(undo, logger, "_get_next_version", _reserve_version)


ALL = (Lightning("lightning.pytorch", "lightning"), Lightning("pytorch_lightning", "pytorch-lightning"))
