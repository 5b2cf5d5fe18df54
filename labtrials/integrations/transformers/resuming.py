"""Saving the state of a Trainer after a step, and going on from it. The checkpoint is the Trainer's own."""

import contextlib
import glob
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from labtrials.integrations import rows
from labtrials.integrations.base import FitCheckpoints
from labtrials.integrations.fits import no_further
from labtrials.integrations.networks import NetworkCheckpoints, NetworkFit
from labtrials.system.patching import set_for_now

_SETTINGS = ("learning_rate", "weight_decay", "per_device_train_batch_size", "gradient_accumulation_steps")
_PLAIN_SAVE = {"save_strategy": "no", "save_total_limit": None, "save_only_model": False, "push_to_hub": False}


class TrainerCheckpoints(NetworkCheckpoints):
    """`undo` is unwound when the training ends."""

    def __init__(self, checkpoints: FitCheckpoints, trainer: Any, undo: contextlib.ExitStack) -> None:
        super().__init__(checkpoints)
        self._trainer, self.last_event = trainer, ""
        datasets = {"its rows": trainer.train_dataset, "its validation rows": trainer.eval_dataset}
        identity: dict[str, Any] = {what: rows.lasting_digest(dataset) for what, dataset in datasets.items()}
        checkpoints.identify(identity | {name: getattr(trainer.args, name) for name in _SETTINGS})
        if self.saved:  # One that is trained further gets its patience back.
            set_for_now(undo, trainer.args, "restore_callback_states_from_checkpoint", not self.is_extending)

    @property
    def path(self) -> str | None:
        """For `resume_from_checkpoint`."""
        return str(next(self.saved.folder.glob("checkpoint-*"))) if self.saved else None

    def begin(self, fit: NetworkFit) -> None:
        self.fit, trainer, state = fit, self._trainer, self._trainer.state
        if not self.saved:
            return
        if state.global_step >= state.max_steps:
            raise no_further("Transformers", "step", state.global_step)
        best = self.saved.state["best"]
        if self.is_extending:
            state.best_metric = state.best_global_step = state.best_model_checkpoint = None
            self._take_the_longer_schedule(trainer.lr_scheduler)
        elif best:  # Other trials have had its folder meanwhile.
            state.best_model_checkpoint = folder = os.path.join(trainer.args.output_dir, os.path.basename(best))
            self.checkpoints.put_files_back(lambda path: os.path.join(folder, os.path.basename(path)))
        fit.goes_on_from(self.saved.state["so_far"])

    @staticmethod
    def _take_the_longer_schedule(scheduler: Any) -> None:
        """The optimizer has come back with the rate at which the shorter one ended, which is mostly 0."""
        if hasattr(scheduler, "lr_lambdas"):
            scheduler.last_epoch -= 1
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # It warns of a step that the optimizer has not taken.
                scheduler.step()

    def step_ended(self) -> None:
        """The last step of an epoch has to wait for that epoch's evaluation, which a resumed fit would skip."""
        state = self._trainer.state
        is_between_steps = self.last_event == "on_epoch_end" or not float(state.epoch).is_integer()
        if is_between_steps and not self._trainer.control.should_training_stop:
            self.checkpoints.save_if_due(self)

    def files(self) -> Sequence[str]:
        best = self._trainer.state.best_model_checkpoint
        found = glob.glob(os.path.join(glob.escape(best), "*")) if best else []
        return [path for path in found if not path.endswith("optimizer.pt")]

    def save(self, folder: Path) -> Any:
        trainer = self._trainer
        with contextlib.ExitStack() as undo:
            for name, value in (*_PLAIN_SAVE.items(), ("output_dir", str(folder))):
                set_for_now(undo, trainer.args, name, value)
            trainer._save_checkpoint(trainer.model, None)
        return {"best": trainer.state.best_model_checkpoint, "so_far": self.fit.so_far()}
