"""tf_keras: Keras 2, which lives on as a package of its own, with a saving format of its own."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from labtrials.integrations.base import is_instance
from labtrials.integrations.keras import AnyKeras
from labtrials.integrations.keras.saving import custom_objects, find_repairs, needed_by_name, repair, unnamed
from labtrials.system.modules import home_of, is_library


def _load(path: Path, customs: list[Any]) -> Any:
    import tf_keras

    names = {name: each for each in customs for name in (each.__name__, tf_keras.saving.get_registered_name(each))}
    # Not safe mode, which refuses lambdas: the pickle beside it has been trusted already.
    return tf_keras.saving.load_model(str(path), custom_objects=names, safe_mode=False)


def _rebuild_model(content: bytes, extras: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.keras")).write_bytes(content)
        return TfKeras().load_model(path, extras)


class TfKeras(AnyKeras):
    name = "tf_keras"
    distributions = ("tf-keras",)
    model_suffix = ".tf.keras"

    def read_settings(self, module: Any, can_send: Callable[[Any], bool]) -> Any:
        backend, known = module.backend, module.saving.get_custom_objects()
        registered = {name: each for name, each in known.items() if not is_library(home_of(each)) and can_send(each)}
        policy = module.mixed_precision.global_policy().name
        return backend.floatx(), backend.epsilon(), backend.image_data_format(), policy, registered

    def write_settings(self, module: Any, settings: Any) -> None:
        floatx, epsilon, image_format, policy, registered = settings
        module.backend.set_floatx(floatx)
        module.backend.set_epsilon(epsilon)
        module.backend.set_image_data_format(image_format)
        if policy != floatx:
            module.mixed_precision.set_global_policy(policy)
        module.saving.get_custom_objects().update(registered)

    def is_model(self, value: Any) -> bool:
        return is_instance(value, "tf_keras", "Model")

    def save_model(self, model: Any, path: Path) -> Any:
        customs = needed_by_name(model)
        model.save(str(path), save_format="keras")
        return customs, find_repairs(model, lambda: _load(path, customs))

    def load_model(self, path: Path, extras: Any) -> Any:
        customs, repairs = extras
        return repair(_load(path, customs), repairs)

    def reduce(self, value: Any, same_machine: bool) -> Any:
        if not self.is_model(value):
            return NotImplemented
        with tempfile.TemporaryDirectory() as folder:
            extras = self.save_model(value, path := Path(folder, "model.keras"))
            return _rebuild_model, (path.read_bytes(), extras)

    def content(self, value: Any) -> tuple[Any, ...] | None:
        if not self.is_model(value):
            return None
        weights = value.weights if value.built else ()
        return unnamed(value.get_config()), unnamed(value.get_compile_config()), *weights, custom_objects(value)
