"""Saving the state of a Keras fit at the end of an epoch, and going on from it."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from labtrials.integrations import rows
from labtrials.integrations.base import FitCheckpoints
from labtrials.integrations.fits import no_further
from labtrials.integrations.networks import NetworkCheckpoints, NetworkFit

_STATE = "keras.pkl"
_OF_A_FIT_THAT_HAS_ENDED = ("wait", "stopped_epoch")
"""A fit that is trained further gets its patience back. The `wait` of ReduceLROnPlateau is a schedule, and stays."""


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str) or type(value).__module__ == "numpy"


def _state_of(callback: Any) -> dict[str, Any]:
    """Keras has no way to save a callback, so this takes its plain attributes. `params` are those of the fit."""
    state = {name: value for name, value in vars(callback).items() if name != "params" and _is_data(value)}
    comparison = vars(callback).get("monitor_op")  # Choosing it anew would forget the best value.
    is_named = getattr(comparison, "__name__", "<lambda>") != "<lambda>"
    return state | ({"monitor_op": comparison} if is_named else {})


def _restore(callback: Any, state: Mapping[str, Any]) -> None:
    for name, value in state.items():
        present = vars(callback).get(name)
        if type(present) is type(value) is list:  # The user may hold it too.
            present[:] = value
        elif type(present) is type(value) is dict:
            present.update(value)
        else:
            vars(callback)[name] = value


def _optimizers(model: Any) -> dict[str, Any]:
    """A model with its own training step may have several."""
    found = {name: value for name, value in vars(model).items() if hasattr(type(value), "apply_gradients")}
    return {name: optimizer for name, optimizer in found.items() if name != "_optimizer"} | (
        {"optimizer": model.optimizer} if model.optimizer else {}
    )


def _assign(variables: Sequence[Any], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _skip_epochs(batches: Any, count: int) -> None:
    """Goes through them without reading a batch, since each epoch's order of rows depends on those before it."""
    has_an_end = bool(batches.num_batches)
    for _ in range(count):
        for _ in batches._enumerate_iterator():
            if not has_an_end:
                batches.data_adapter.on_epoch_end()
                break


class KerasCheckpoints(NetworkCheckpoints):
    """`given` has the arguments of `fit`."""

    def __init__(self, checkpoints: FitCheckpoints, given: Mapping[str, Any]) -> None:
        super().__init__(checkpoints)
        self._first_epoch = self._next_epoch = given.get("initial_epoch", 0)
        self._callbacks: list[tuple[Any, dict[str, bytes]]] = []
        """Each with its state at the start, since what never changes is its configuration."""
        self.batches: Any = None
        """Keras 3's iterator over the training rows."""
        optimizers = _optimizers(given["self"]).values()
        rates = [
            vars(getattr(optimizer, "inner_optimizer", optimizer)).get("_learning_rate") for optimizer in optimizers
        ]
        checkpoints.identify(
            {
                "its rows": rows.lasting_digest([given.get(name) for name in ("x", "y", "validation_split")]),
                "its validation rows": rows.lasting_digest(given.get("validation_data")),
                "its learning rate": [float(rate.numpy()) for rate in rates if hasattr(rate, "numpy")],
            }
        )
        if self.saved:
            self._next_epoch = self.saved.state["epoch"]
            if given.get("epochs", 1) <= self._next_epoch:
                raise no_further("Keras", "epoch", self._next_epoch)
            checkpoints.put_files_back()

    @property
    def arguments(self) -> dict[str, Any]:
        """For `fit`, in place of the user's."""
        return {"initial_epoch": self._next_epoch} if self.saved else {}

    def begin(self, fit: NetworkFit, callbacks: Sequence[Any]) -> None:
        """Once the callbacks have reset themselves."""
        self.fit = fit
        self._callbacks = [(c, {name: pickle.dumps(value) for name, value in _state_of(c).items()}) for c in callbacks]
        if not self.saved:
            return
        self._load(pickle.loads((self.saved.folder / _STATE).read_bytes()))
        if self.batches is not None and hasattr(self.batches, "_enumerate_iterator"):
            _skip_epochs(self.batches, self._next_epoch - self._first_epoch)
        self.checkpoints.restore_generators()
        fit.goes_on_from(self.saved.state["so_far"])

    def epoch_ended(self, epoch: int, epochs: int) -> None:
        self._next_epoch, self.batches = epoch + 1, None
        if self._next_epoch < epochs and not self.fit.model.stop_training:
            self.checkpoints.save_if_due(self)

    def files(self) -> Sequence[str]:
        return self.checkpoints.shared_files()

    def save(self, folder: Path) -> Any:
        model = self.fit.model
        positions = {id(variable): position for position, variable in enumerate(model.variables)}
        optimizers = {}
        for name, optimizer in _optimizers(model).items():
            trained = getattr(optimizer, "_trainable_variables", model.trainable_variables)
            if getattr(optimizer, "built", True):
                optimizers[name] = [positions[id(v)] for v in trained], [v.numpy() for v in optimizer.variables]
        callbacks = [
            {name: value for name, value in _state_of(callback).items() if pickle.dumps(value) != at_first.get(name)}
            for callback, at_first in self._callbacks
        ]
        state = model.get_build_config(), [variable.numpy() for variable in model.variables], optimizers, callbacks
        with (folder / _STATE).open("wb") as file:
            pickle.dump(state, file, protocol=5)
        return {"epoch": self._next_epoch, "so_far": self.fit.so_far()}

    def _load(self, state: tuple[Any, ...]) -> None:
        model, (build_config, values, optimizers, callbacks) = self.fit.model, state
        if not model.built:
            model.build_from_config(build_config)
        variables = model.variables
        _assign(variables, values)
        for name, (trained, own_values) in optimizers.items():
            optimizer = _optimizers(model)[name]
            if not getattr(optimizer, "built", False):
                optimizer.build([variables[position] for position in trained])
            _assign(optimizer.variables, own_values)
        for (callback, _), own in zip(self._callbacks, callbacks, strict=True):
            if not self.is_extending:
                _restore(callback, own)
            elif not hasattr(callback, "filepath"):  # The file of a ModelCheckpoint's best may be another trial's now.
                dropped = _OF_A_FIT_THAT_HAS_ENDED if hasattr(callback, "stopped_epoch") else ()
                _restore(callback, {name: value for name, value in own.items() if name not in dropped})
