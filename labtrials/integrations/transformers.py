"""Hugging Face's Transformers, and its `Trainer`."""

import contextlib
import re
from typing import Any

from labtrials.core.plain import as_number
from labtrials.integrations.base import FitReporter, Integration
from labtrials.integrations.fits import Fit
from labtrials.system.patching import wrap_method

_NO_METRIC = re.compile(r"epoch|total_flos|.*_(runtime|per_second|model_preparation_time)")
_VALIDATION_LOSS = re.compile(r"eval_(.+_)?loss")


class _Tracker:
    """Every event passes through a `CallbackHandler`, also those of a Trainer that the notebook made."""

    def __init__(self, reporter: FitReporter) -> None:
        self._reporter, self._fit = reporter, Fit(reporter, "step")
        self._training = False

    def call_event(
        self, original: Any, handler: Any, event: str, args: Any, state: Any, *rest: Any, **more: Any
    ) -> Any:
        if event in ("on_init_end", "on_train_begin"):
            args.output_dir = self._reporter.own_folder(str(args.output_dir))
        control = original(handler, event, args, state, *rest, **more)
        if event == "on_train_begin":
            self._fit, self._training = Fit(self._reporter, "step"), True
        elif event == "on_step_begin":
            self._fit.progress(state.global_step, state.max_steps)
        elif event == "on_log":
            self._log(state.global_step, more["logs"])
        elif event == "on_train_end":
            self._training = False
            if args.load_best_model_at_end and state.best_model_checkpoint:
                self._fit.went_back_to(int(state.best_model_checkpoint.rpartition("-")[2]))
        return control

    def _log(self, step: int, logs: dict[str, Any]) -> None:
        # After training, `evaluate` may be given the test set, and calls that eval_loss too.
        known = () if self._training else self._fit.curves
        numbers = ((name, as_number(logs[name])) for name in logs if name not in known)
        values = {name: number for name, number in numbers if number is not None and not _NO_METRIC.fullmatch(name)}
        losses = ["eval_loss"] if "eval_loss" in values else filter(_VALIDATION_LOSS.fullmatch, values)
        self._fit.validates_by(dict.fromkeys(losses, True))
        self._fit.log(step, values)


class Transformers(Integration):
    name = "transformers.trainer_callback"
    distributions = ("transformers",)
    preload = has_runtime = True
    import_time_prefixes = ("HF_", "TRANSFORMERS_")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        wrap_method(undo, module.CallbackHandler, "call_event", _Tracker(reporter).call_event)
