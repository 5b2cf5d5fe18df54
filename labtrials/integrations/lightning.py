"""Lightning, under both of its import names."""

import contextlib
import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

from labtrials.core.plain import as_number
from labtrials.integrations.base import FitReporter, Integration
from labtrials.integrations.fits import Fit
from labtrials.system.patching import by_name, wrap_function, wrap_method

_VALIDATION_LOSS = re.compile(r"(val|eval|dev).*loss.*(?<!_step)|loss.*[_/]val.*(?<!_step)", re.IGNORECASE)
_TRAINING_LOSS = re.compile(r"train.*loss.*(?<!_step)", re.IGNORECASE)


class _Tracker:
    """A step is an epoch, or a validation inside one. The Trainer's own list of callbacks is left as it is."""

    def __init__(self, reporter: FitReporter) -> None:
        self._reporter, self._fit = reporter, Fit(reporter, "epoch")
        self._steps: dict[int, int] = {}
        """Ours, by Lightning's global step."""
        self._seen: dict[str, Any] = {}
        self._ended = False

    def call_hooks(self, original: Any, trainer: Any, hook: str, *args: Any, **kwargs: Any) -> None:
        original(trainer, hook, *args, **kwargs)
        if trainer.state.fn != "fit" or trainer.sanity_checking or not trainer.is_global_zero:
            return
        within_an_epoch = hook == "on_validation_end" and not trainer.is_last_batch
        after_an_epoch = hook == "on_train_epoch_end" and kwargs.get("monitoring_callbacks")  # The last of its calls.
        if hook == "on_train_start":
            self._fit, self._steps, self._ended = Fit(self._reporter, "epoch"), {}, False
            self._seen = dict(trainer.callback_metrics)
        elif hook == "on_train_batch_start":
            self._fit.progress(trainer.current_epoch + args[1] / trainer.num_training_batches, trainer.max_epochs)
        elif within_an_epoch or after_an_epoch:
            self._log(trainer)
        elif hook == "on_train_end":
            self._ended = True

    def _log(self, trainer: Any) -> None:
        # A metric stays there until it is computed again, as with check_val_every_n_epoch.
        new = {name: each for name, each in trainer.callback_metrics.items() if each is not self._seen.get(name)}
        self._seen |= new
        step = self._steps.setdefault(trainer.global_step, len(self._steps))
        self._fit.validates_by(_validated_by(trainer, self._seen))
        self._fit.log(step, {name: number for name, each in new.items() if (number := as_number(each)) is not None})

    def load(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """After a fit, the weights of one of its checkpoints."""
        given = by_name(original, args, kwargs)
        step, result = self._steps.get(given["checkpoint"].get("global_step")), original(*args, **kwargs)
        if self._ended and step is not None:
            self._fit.went_back_to(step)
        return result

    def set_up_checkpoints(self, original: Any, callback: Any, *args: Any, **kwargs: Any) -> None:
        original(callback, *args, **kwargs)
        callback.dirpath = self._reporter.own_folder(str(callback.dirpath))


def _validated_by(trainer: Any, metrics: Mapping[str, Any]) -> dict[str, bool]:
    watchers = (each for each in (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks))
    return (
        dict.fromkeys(filter(_VALIDATION_LOSS.fullmatch, metrics), True)
        or {each.monitor: each.mode == "min" for each in watchers if getattr(each, "monitor", None) in metrics}
        or dict.fromkeys(filter(_TRAINING_LOSS.fullmatch, metrics), True)
    )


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
        wrap_function(undo, module.core.saving._load_state, tracker.load)
        wrap_method(undo, module.strategies.Strategy, "load_model_state_dict", tracker.load)
        wrap_method(undo, module.callbacks.ModelCheckpoint, "setup", tracker.set_up_checkpoints)
        for logger in (module.loggers.CSVLogger, module.loggers.TensorBoardLogger):
            wrap_method(undo, logger, "_get_next_version", _reserve_version)


ALL = (Lightning("lightning.pytorch", "lightning"), Lightning("pytorch_lightning", "pytorch-lightning"))
