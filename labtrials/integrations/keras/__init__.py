"""Keras. Stored artifacts name `_rebuild_saveable` by this module."""

import contextlib
import random
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from labtrials.integrations.base import FitReporter, Integration, is_instance
from labtrials.integrations.keras.fits import track_fits
from labtrials.integrations.keras.saving import (
    Repairs,
    config_of,
    custom_objects,
    find_repairs,
    is_saveable,
    knowing,
    layers_of,
    needed_by_name,
    note_constructor_arguments,
    own_attributes,
    patch,
    repair,
    twin_of,
    unnamed,
)
from labtrials.system.modules import home_of, is_library


def _rebuild_saveable(
    customs: list[Any], rebuild: Callable[..., Any], arguments: tuple[Any, ...], repairs: Repairs | None = None
) -> Any:
    with knowing(customs):
        return repair(rebuild(*arguments), repairs or [])


class AnyKeras(Integration):
    """What Keras 3 has in common with Keras 2."""

    preload = has_runtime = True

    def seed(self, module: Any, seed: int) -> None:
        # Keras seeds these two as well, and the cell may have done so itself before it imported Keras.
        numpy_random = __import__("numpy.random").random
        states = random.getstate(), numpy_random.get_state()
        module.utils.set_random_seed(seed)
        random.setstate(states[0])
        numpy_random.set_state(states[1])

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        track_fits(module, reporter, undo)

    def reset(self, module: Any) -> None:
        module.backend.clear_session()


class Keras(AnyKeras):
    name = "keras"
    distributions = ("keras",)
    import_time_prefixes = ("KERAS_",)
    cluster_variables = ("KERAS_BACKEND",)
    model_suffix = ".keras"

    def seed(self, module: Any, seed: int) -> None:
        with contextlib.ExitStack() as undo:
            if "tensorflow" not in sys.modules:  # Keras would import it, on any backend, only to seed it.
                patch(undo, sys.modules["keras.src.utils.module_utils"].tensorflow, "_available", False)
            super().seed(module, seed)

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        super().track(module, reporter, undo)
        note_constructor_arguments(module, undo)

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        config, known = module.config, module.saving.get_custom_objects()
        # One that cannot be sent is left out, since the trial may not need it at all.
        registered = {name: each for name, each in known.items() if not is_library(home_of(each)) and can_send(each)}
        return config.floatx(), config.epsilon(), config.image_data_format(), config.dtype_policy().name, registered

    def write_settings(self, module: Any, settings: Any) -> None:
        floatx, epsilon, image_format, policy, registered = settings
        module.config.set_floatx(floatx)
        module.config.set_epsilon(epsilon)
        module.config.set_image_data_format(image_format)
        module.config.set_dtype_policy(policy)
        module.saving.get_custom_objects().update(registered)

    def reduce(self, value: Any, same_machine: bool) -> Any:
        if not is_saveable(value):
            return NotImplemented
        customs = needed_by_name(value)
        return _rebuild_saveable, (customs, *value.__reduce__(), find_repairs(value, lambda: twin_of(value, customs)))

    def content(self, value: Any) -> tuple[Any, ...] | None:
        if is_instance(value, "keras", "Variable"):
            return (value.numpy(),)
        if not is_saveable(value):
            return None
        layers = [(config_of(each), own_attributes(each)) for each in layers_of(value) or [value]]
        training = (unnamed(value.get_compile_config()), value.optimizer) if getattr(value, "compiled", False) else ()
        return *layers, *getattr(value, "weights", getattr(value, "variables", ())), *training, custom_objects(value)

    def is_model(self, value: Any) -> bool:
        return is_instance(value, "keras.src.models.model", "Model")

    def save_model(self, model: Any, path: Path) -> Any:
        customs = needed_by_name(model)
        repairs = find_repairs(model, lambda: twin_of(model, customs))
        model.save(path)
        return customs, repairs

    def load_model(self, path: Path, extras: Any) -> Any:
        zipfile.ZipFile(path).close()  # Keras would say of a damaged file that it was not found.
        import keras

        customs, repairs = (extras, []) if isinstance(extras, list) else extras  # Format 1 had no repairs.
        with knowing(customs):
            # Not safe mode, which refuses lambdas: the pickle beside it has been trusted already.
            return repair(keras.saving.load_model(path, safe_mode=False), repairs)

    def runs_on(self) -> tuple[str, ...]:
        return (sys.modules["keras"].backend.backend(),)

    def export(self, value: Any, stem: Path) -> str | None:
        """Keras alone cannot load a model with the notebook's layers or functions."""
        if not self.is_model(value) or needed_by_name(value):
            return None
        value.save(f"{stem}.keras")
        return f"keras.saving.load_model({stem.name + '.keras'!r})"
