"""Saving the state of a Lightning fit after an epoch, and going on from it. The checkpoint is Lightning's own."""

import inspect
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from labtrials.integrations import rows
from labtrials.integrations.base import FitCheckpoints
from labtrials.integrations.fits import no_further
from labtrials.integrations.networks import NetworkCheckpoints, NetworkFit

_STATE = "lightning.ckpt"


class LightningCheckpoints(NetworkCheckpoints):
    def __init__(self, checkpoints: FitCheckpoints, fit: NetworkFit, trainer: Any) -> None:
        super().__init__(checkpoints)
        self.fit, self._trainer = fit, trainer
        self.steps: dict[int, int] = dict(self.saved.state["steps"]) if self.saved else {}
        """The fit's steps, by Lightning's global step."""
        self._is_at_the_start = True

    def arguments(self) -> dict[str, Any]:
        """For `fit`, in place of the user's. The file is this trial's own, so all of it can be unpickled."""
        if not self.saved:
            return {}
        state, trainer = self.saved.state, self._trainer
        has_no_epochs_left = trainer.max_epochs is not None and 0 <= trainer.max_epochs <= state["epoch"]
        if has_no_epochs_left or 0 <= trainer.max_steps <= state["global_step"]:
            raise no_further("Lightning", "epoch", state["epoch"])
        self.checkpoints.put_files_back()
        can_be_told = "weights_only" in inspect.signature(trainer.fit).parameters
        return {"ckpt_path": str(self.saved.folder / _STATE)} | ({"weights_only": False} if can_be_told else {})

    def prepare_callbacks(self, loaded: dict[str, Any]) -> None:
        """Before they get their states. A ModelCheckpoint forgets its best if its folder is another."""
        states = loaded.get("callbacks") or {}
        for callback in self._trainer.checkpoint_callbacks:
            if self.is_extending:  # Its files may be another trial's by now.
                states.pop(callback.state_key, None)
            elif "dirpath" in states.get(callback.state_key, ()):
                callback.dirpath = states[callback.state_key]["dirpath"]
        for callback in self._trainer.early_stopping_callbacks if self.is_extending else ():
            states.get(callback.state_key, {})["wait_count"] = 0

    def restore_schedules(self, loaded: dict[str, Any]) -> None:
        """For a longer fit, whose schedule has another length: it is walked to the same step."""
        for config, state in zip(self._trainer.lr_scheduler_configs, loaded["lr_schedulers"], strict=True):
            scheduler = config.scheduler
            if config.reduce_on_plateau:
                scheduler.load_state_dict(state)
                continue
            for group, rate in zip(scheduler.optimizer.param_groups, scheduler.get_last_lr(), strict=True):
                group["lr"] = rate
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # It warns of steps that the optimizer has not taken.
                for _ in range(state["last_epoch"]):
                    scheduler.step()

    def begin(self, loaders: Any) -> None:
        trainer = self._trainer
        self.checkpoints.identify(
            {
                "its rows": rows.lasting_digest(trainer.train_dataloader),
                "its validation rows": rows.lasting_digest(loaders),
                "its optimizer's settings": [
                    repr(optimizer.defaults.get(name))
                    for optimizer in trainer.optimizers
                    for name in ("lr", "weight_decay")
                ],
            }
        )
        if self.saved:
            self.fit.goes_on_from(self.saved.state["so_far"])

    def epoch_begins(self) -> None:
        """Lightning has made its first iterator already, with generators that were not restored yet."""
        if self.saved and self._is_at_the_start:
            self.checkpoints.restore_generators()
            loop = self._trainer.fit_loop
            if getattr(loop, "is_resuming", False) or loop.epoch_loop.restarting:  # Else it makes another itself.
                iter(loop._data_fetcher)
        self._is_at_the_start = False

    def epoch_ended(self) -> None:
        trainer = self._trainer
        is_the_last = trainer.should_stop or trainer.current_epoch == trainer.max_epochs
        if not is_the_last and trainer.global_step != trainer.max_steps:
            self.checkpoints.save_if_due(self)

    def files(self) -> Sequence[str]:
        return [path for each in self._trainer.checkpoint_callbacks if (path := getattr(each, "best_model_path", ""))]

    def save(self, folder: Path) -> Any:
        trainer = self._trainer
        trainer.save_checkpoint(folder / _STATE)
        place = {"epoch": trainer.current_epoch, "global_step": trainer.global_step}
        return place | {"steps": self.steps, "so_far": self.fit.so_far()}
