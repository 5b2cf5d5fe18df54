"""Hugging Face's Transformers, and its `Trainer`."""

import contextlib
import copy
import dataclasses
import functools
import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labtrials.core.measurements import Data, Measurement
from labtrials.core.plain import as_number
from labtrials.integrations import rows, scales
from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.fits import STOPS_THE_FIT
from labtrials.integrations.networks import NetworkFit
from labtrials.integrations.torch import library_of_modules, loss_modules_in_words, undisturbed
from labtrials.integrations.transformers.resuming import TrainerCheckpoints
from labtrials.scoring import names
from labtrials.scoring.fits import Rows
from labtrials.system.modules import package_of
from labtrials.system.patching import by_name, set_for_now, wrap_method

_TRANSFORMERS = library_of_modules("transformers", "step")
_NO_METRIC = re.compile(r"epoch|total_flos|.*_(runtime|per_second|model_preparation_time)")
_DEFAULT_SEED = 42
_WITHOUT_SMOOTHING = "eval_loss_without_smoothing"


def _numbers(logs: Mapping[str, Any]) -> dict[str, float]:
    numbers = ((name, as_number(value)) for name, value in logs.items() if not _NO_METRIC.fullmatch(name))
    return {name: number for name, number in numbers if number is not None}


class _Evaluation:
    """One set of rows or a dict of them, and what the metrics that a Trainer gives for those are."""

    def __init__(self, trainer: Any, dataset: Any, training: Rows, prefix: str = "eval") -> None:
        self.trainer, self._dataset, self._prefix = trainer, dataset, prefix
        named = (
            {f"{prefix}_{name}_": each for name, each in dataset.items()}
            if isinstance(dataset, dict)
            else {f"{prefix}_": dataset}
        )
        found = {start: rows.rows_of(each) for start, each in named.items() if each is not None}
        monitor = trainer.args.metric_for_best_model or ""
        self._monitor = monitor if monitor.startswith("eval_") else f"eval_{monitor}"
        held_out = [start for start in found if found[start].features != training.features]
        held_out.sort(key=lambda start: (self._monitor.startswith(start), "test" not in names.words_of(start)))
        self._sets: dict[str, Data] = {start: "test" if start in held_out else "training" for start in found}
        self.start = held_out[-1] if held_out else None
        """Of the names of the metrics of the set that stands for the validation."""
        self.rows = found[self.start] if self.start else Rows()
        if self.start and names.data_of(prefix) != "test":
            self._sets[self.start] = "validation"
        own_loss = getattr(trainer, "compute_loss_func", None)
        settings = [scales.settings_read_by(trainer, ("compute_loss",)), loss_modules_in_words(trainer.model)]
        self.scale = ", ".join(filter(None, [*settings, scales.function_in_words(own_loss) if own_loss else ""]))

    def facts(self, name: str, value: float) -> Measurement:
        facts = dataclasses.replace(names.by_its_name(name, value), tracked=True)
        start = max((each for each in self._sets if name.startswith(each)), key=len, default=None)
        if start is None:
            return dataclasses.replace(facts, data="training" if facts.data == "unknown" else facts.data)
        own_name, arguments = name.removeprefix(start), self.trainer.args
        facts = dataclasses.replace(facts, data=self._sets[start], role=names.role_of(own_name))
        if name == self._monitor:
            said = arguments.greater_is_better if facts.maximize is None else facts.maximize
            facts = dataclasses.replace(facts, monitored=STOPS_THE_FIT, maximize=said)
        smoothing = f"label_smoothing_factor={arguments.label_smoothing_factor}" if self.trainer.label_smoother else ""
        return (
            dataclasses.replace(facts, scale=", ".join(filter(None, [self.scale, smoothing])))
            if own_name == "loss"
            else facts
        )

    def measurements(self, logs: Mapping[str, Any]) -> dict[str, Measurement]:
        return {name: self.facts(name, value) for name, value in _numbers(logs).items()}

    def run(self, model: Any) -> dict[str, Measurement]:
        """No callback hears of it, and the Trainer's history stays as it is."""
        trainer, handler = self.trainer, self.trainer.callback_handler
        with contextlib.ExitStack() as undo, undisturbed(model):
            set_for_now(undo, handler, "callbacks", [])
            set_for_now(undo, trainer.state, "log_history", [])
            set_for_now(undo, trainer, "model", model)
            own = self._dataset is trainer.eval_dataset
            return self.measurements(trainer.evaluate(None if own else self._dataset, metric_key_prefix=self._prefix))


class _Tracker:
    """Every event passes through a `CallbackHandler`, also those of a Trainer that the notebook made."""

    def __init__(self, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        self._reporter, self._undo = reporter, undo
        self._trainer: Any = None
        self._running: tuple[NetworkFit, _Evaluation] | None = None
        self._checkpoints: TrainerCheckpoints | None = None
        self._is_evaluating = False
        self._until_it_ends = contextlib.ExitStack()
        self._seeded: list[Any] = []
        self._named: dict[int, str] = {}
        """The `output_dir` that the user gave, by the arguments."""

    def make_arguments(self, original: Any, arguments: Any, *args: Any, **kwargs: Any) -> None:
        self._seeded += [arguments] if "seed" in kwargs else []
        original(arguments, *args, **kwargs)

    def _seed(self, arguments: Any) -> None:
        """Arguments that the notebook made do not tell a 42 that was written from their default one."""
        seed = self._reporter.library_seed
        if seed is not None and arguments.seed == _DEFAULT_SEED and not any(each is arguments for each in self._seeded):
            set_for_now(self._undo, arguments, "seed", seed)

    def make_trainer(self, original: Any, /, *args: Any, **kwargs: Any) -> None:
        given = by_name(original, args, kwargs)
        if given.get("args") is not None:
            self._seed(given["args"])
        original(*args, **kwargs)

    def _to_resume_from(self, arguments: Any, given: Any) -> Any:
        """In place of another trial's checkpoint it starts afresh. With True it takes the latest of any others."""
        folder, folders = self._named.get(id(arguments), str(arguments.output_dir)), self._reporter.folders
        if given is not True:
            return None if given and folders.is_anothers(str(given), folder) else given
        places = dict.fromkeys((folder, str(arguments.output_dir)))
        found = [path for each in places for path in glob.glob(os.path.join(glob.escape(each), "checkpoint-[0-9]*"))]
        usable = [path for path in found if path.rpartition("-")[2].isdigit() and not folders.is_anothers(path, folder)]
        if not found and len(places) == 1:
            return given  # The Trainer has its own words for there being none.
        return max(usable, key=lambda path: int(path.rpartition("-")[2]), default=None)

    def train(self, original: Any, trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._seed(trainer.args)
        own = self._reporter.checkpoints.of_next_fit() if trainer.args.world_size == 1 else None
        self._trainer = trainer
        try:
            with self._until_it_ends:
                checkpoints = TrainerCheckpoints(own, trainer, self._until_it_ends) if own else None
                self._checkpoints = checkpoints
                start = (checkpoints and checkpoints.path) or self._to_resume_from(trainer.args, resume_from_checkpoint)
                result = original(trainer, start, *args, **kwargs)
        finally:
            self._running = self._trainer = self._checkpoints = None
        if checkpoints:
            checkpoints.ended()
        return result

    def after_a_step(self, original: Any, trainer: Any, *args: Any, **kwargs: Any) -> None:
        original(trainer, *args, **kwargs)
        if self._checkpoints and trainer is self._trainer:
            self._checkpoints.step_ended()

    def _quietly(self, evaluation: _Evaluation, model: Any) -> dict[str, Measurement]:
        self._is_evaluating = True
        try:
            return evaluation.run(model)
        finally:
            self._is_evaluating = False

    def _measure_unsmoothed(self, fit: NetworkFit, evaluation: _Evaluation, model: Any) -> None:
        trainer, name = evaluation.trainer, f"{evaluation.start}loss"
        if not trainer.label_smoother or not fit.needs(_WITHOUT_SMOOTHING, may_differ=True):
            return
        smoother, trainer.label_smoother = trainer.label_smoother, None
        try:
            with contextlib.suppress(Exception):  # Without it, a sweep that needs it asks.
                fit.add_stand_ins(
                    {_WITHOUT_SMOOTHING: self._quietly(evaluation, model)[name].value}, None, evaluation.scale
                )
        finally:
            trainer.label_smoother = smoother

    def _validates_by(self, fit: NetworkFit, evaluation: _Evaluation) -> None:
        fit.measure = functools.partial(self._quietly, evaluation)
        fit.measure_stand_ins = functools.partial(self._measure_unsmoothed, fit, evaluation)
        fit.own_stand_in = (f"{evaluation.start}loss", _WITHOUT_SMOOTHING)

    def _begin(self, trainer: Any, state: Any) -> None:
        fit, training = NetworkFit(self._reporter, _TRANSFORMERS, trainer.model), rows.rows_of(trainer.train_dataset)
        evaluation = _Evaluation(trainer, trainer.eval_dataset, training)
        fit.uses_rows(training, evaluation.rows)
        if evaluation.start:
            self._validates_by(fit, evaluation)
        self._until_it_ends.enter_context(fit.running())
        if state.global_step:  # It resumes from a checkpoint.
            fit.result.goes_on = fit.result.shares_weights = True
        self._running = (fit, evaluation)
        if self._checkpoints:
            self._checkpoints.begin(fit)

    def evaluate(self, original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._running or self._is_evaluating:
            return original(trainer, *args, **kwargs)
        self._is_evaluating = True
        try:
            result = original(trainer, *args, **kwargs)
        finally:
            self._is_evaluating = False
        given = by_name(original, (trainer, *args), kwargs)
        dataset = trainer.eval_dataset if given.get("eval_dataset") is None else given["eval_dataset"]
        dataset = trainer.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        measurements = self._note_evaluation(trainer, dataset, given.get("metric_key_prefix", "eval"), result)
        self._reporter.scorebook.note_evaluation(result, measurements)
        return result

    def predict(self, original: Any, trainer: Any, /, test_dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """With labels it gives metrics too."""
        output = original(trainer, test_dataset, *args, **kwargs)
        if not self._running and _numbers(output.metrics or {}):
            self._note_evaluation(trainer, test_dataset, kwargs.get("metric_key_prefix", "test"), output.metrics)
        NetworkFit.note_prediction(self._reporter, _TRANSFORMERS, lambda: rows.rows_of(test_dataset))
        return output

    def _note_evaluation(self, trainer: Any, dataset: Any, prefix: str, result: Any) -> dict[str, Measurement]:
        fit = NetworkFit.of(self._reporter, _TRANSFORMERS, trainer.model)
        evaluation = _Evaluation(trainer, dataset, fit.result.training, prefix)
        measurements, had_validation = evaluation.measurements(result), fit.measure is not None
        measure = functools.partial(self._quietly, evaluation)
        if evaluation.start and fit.was_evaluated(trainer.model, evaluation.rows, measurements, measure):
            if not had_validation:
                self._validates_by(fit, evaluation)
            fit.log_evaluation(measurements)
        else:
            fit.log_other(measurements, is_training=not evaluation.start)
        return measurements

    def call_event(
        self, original: Any, handler: Any, event: str, args: Any, state: Any, *rest: Any, **more: Any
    ) -> Any:
        if event in ("on_init_end", "on_train_begin"):
            self._named.setdefault(id(args), str(args.output_dir))
            args.output_dir = self._reporter.folders.for_checkpoints(str(args.output_dir))
        control = original(handler, event, args, state, *rest, **more)
        if event == "on_train_begin" and self._trainer:
            self._begin(self._trainer, state)
        if not self._running or self._is_evaluating:
            return control
        fit, evaluation = self._running
        if self._checkpoints and event in ("on_step_end", "on_epoch_end"):
            self._checkpoints.last_event = event
        if event == "on_step_begin":
            fit.progress(state.global_step, state.max_steps)
        elif event == "on_log":
            measurements = evaluation.measurements(more["logs"])
            fit.facts |= {name: each for name, each in measurements.items() if name not in fit.facts}
            if any(each.data == "validation" for each in measurements.values()):
                fit.step_measured(state.global_step, fit.weights())
            fit.log(state.global_step, {name: each.value for name, each in measurements.items()})
        if fit.pruned:
            control.should_training_stop = True
        return control


class Transformers(Integration):
    name = "transformers.trainer"
    distributions = ("transformers",)
    preload = has_runtime = has_default_seed = True
    import_time_prefixes = ("HF_", "TRANSFORMERS_")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        tracker = _Tracker(reporter, undo)
        wrap_method(undo, module.CallbackHandler, "call_event", tracker.call_event)
        wrap_method(undo, module.Trainer, "train", tracker.train)
        wrap_method(undo, module.Trainer, "_maybe_log_save_evaluate", tracker.after_a_step)
        wrap_method(undo, module.Trainer, "evaluate", tracker.evaluate)
        wrap_method(undo, module.Trainer, "predict", tracker.predict)
        if reporter.library_seed is not None:
            wrap_method(undo, module.Trainer, "__init__", tracker.make_trainer)
            for kind in (module.TrainingArguments, *module.TrainingArguments.__subclasses__()):
                wrap_method(undo, kind, "__init__", tracker.make_arguments)

    def at_rest(self, value: Any) -> Any:
        """A tokenizer sets its padding and truncation anew at each call, and remembers what it has warned of."""
        if not is_instance(value, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
            return value
        rested = object.__new__(type(value))
        vars(rested).update(vars(value), **{name: {} for name in ["deprecation_warnings"] if name in vars(value)})
        backend = vars(value).get("_tokenizer")
        if getattr(backend, "padding", None) or getattr(backend, "truncation", None):
            vars(rested)["_tokenizer"] = backend = copy.deepcopy(backend)
            backend.no_padding()
            backend.no_truncation()
        return rested

    def runs_on(self) -> tuple[str, ...]:
        return ("torch",)

    def export(self, value: Any, stem: Path) -> str | None:
        if package_of(type(value)) != "transformers" or not hasattr(value, "save_pretrained"):
            return None
        value.save_pretrained(stem)
        return f"transformers.{type(value).__name__}.from_pretrained({stem.name!r})"
