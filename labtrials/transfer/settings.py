"""The state of the kernel that a fork would inherit, carried to a fresh interpreter."""

import contextlib
import functools
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from labtrials.core.plain import is_plain
from labtrials.system.import_hooks import when_imported
from labtrials.system.modules import home_of, is_library, is_users_module, package_of
from labtrials.transfer import pickling


@dataclass(frozen=True)
class Place:
    cwd: str
    path: list[str]
    argv: list[str]
    environ: dict[str, str]

    @classmethod
    def here(cls) -> "Place":
        return cls(os.getcwd(), list(sys.path), list(sys.argv), dict(os.environ))

    def enter(self) -> None:
        os.chdir(self.cwd)
        sys.path[:], sys.argv[:] = self.path, self.argv
        sys.path_importer_cache.clear()
        os.environ.clear()
        os.environ.update(self.environ)


def _read_keras(keras: Any) -> Any:
    config = keras.config
    registered = {name: each for name, each in keras.saving.get_custom_objects().items() if _own_and_sendable(each)}
    return config.floatx(), config.epsilon(), config.image_data_format(), config.dtype_policy().name, registered


def _own_and_sendable(value: Any) -> bool:
    try:
        return not is_library(home_of(value)) and bool(pickling.dumps(value))
    except Exception:  # The trial may not need it at all.
        return False


def _write_keras(keras: Any, state: Any) -> None:
    floatx, epsilon, image_format, policy, registered = state
    keras.config.set_floatx(floatx)
    keras.config.set_epsilon(epsilon)
    keras.config.set_image_data_format(image_format)
    keras.config.set_dtype_policy(policy)
    keras.saving.get_custom_objects().update(registered)


def _read_tensorflow(tf: Any) -> Any:
    deterministic = sys.modules["tensorflow.python.framework.config"].is_op_determinism_enabled()
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    listed = getattr(context, "_physical_devices", None)
    gpus_hidden = bool(listed) and not tf.config.get_visible_devices("GPU")
    return tf.config.functions_run_eagerly(), deterministic, gpus_hidden, tf.get_logger().level


def _write_tensorflow(tf: Any, state: Any) -> None:
    eagerly, deterministic, gpus_hidden, level = state
    tf.config.run_functions_eagerly(eagerly)
    tf.get_logger().setLevel(level)
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    if gpus_hidden:
        tf.config.set_visible_devices([], "GPU")


def _read_warnings(module: Any) -> Any:
    # A library's own filters come back when it is imported.
    return [each for each in module.filters if each[2].__module__ == "builtins"]


def _write_warnings(module: Any, filters: Any) -> None:
    others = [each for each in module.filters if each not in filters]
    module.resetwarnings()
    module.filters[:] = filters + others


def _read_logging(logging: Any) -> Any:
    consoles = [each for each in logging.root.handlers if type(each) is logging.StreamHandler]
    return logging.root.level, [(each.stream is sys.stdout, each.level, each.formatter) for each in consoles]


def _write_logging(logging: Any, state: Any) -> None:
    logging.root.setLevel(state[0])
    for to_stdout, level, formatter in state[1]:
        handler = logging.StreamHandler(sys.stdout if to_stdout else sys.stderr)
        handler.setLevel(level)
        handler.setFormatter(formatter)
        logging.root.addHandler(handler)


def _read_matplotlib(matplotlib: Any) -> Any:
    current, default = dict.items(matplotlib.rcParams), matplotlib.rcParamsDefault
    return {name: value for name, value in current if name != "backend" and value != default[name]}


_SETTINGS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "sys": (lambda _: sys.getrecursionlimit(), lambda _, limit: sys.setrecursionlimit(limit)),
    "warnings": (_read_warnings, _write_warnings),
    "logging": (_read_logging, _write_logging),
    "numpy": (lambda numpy: numpy.geterr(), lambda numpy, state: numpy.seterr(**state)),
    "sklearn": (lambda sklearn: sklearn.get_config(), lambda sklearn, state: sklearn.set_config(**state)),
    "matplotlib": (_read_matplotlib, lambda matplotlib, state: matplotlib.rcParams.update(state)),
    "tensorflow": (_read_tensorflow, _write_tensorflow),
    "keras": (_read_keras, _write_keras),
    "jax": (lambda jax: jax.config.jax_enable_x64, lambda jax, on: jax.config.update("jax_enable_x64", on)),
    "torch": (
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
}


def read_settings() -> dict[str, Any]:
    settings = {}
    for name, (read, _) in _SETTINGS.items():
        if name in sys.modules:
            with contextlib.suppress(AttributeError, KeyError, pickle.PicklingError), warnings.catch_warnings():
                settings[name] = read(sys.modules[name])
    return settings


def apply_settings(settings: dict[str, Any]) -> None:
    for name, state in settings.items():
        when_imported(name, functools.partial(_apply, _SETTINGS[name][1], state))


def _apply(write: Callable[[Any, Any], object], state: Any, module: Any) -> None:
    write(module, state)


def is_module_data(name: str, value: Any) -> bool:
    array = package_of(type(value)) in ("numpy", "pandas") and hasattr(value, "shape")
    return not name.startswith("__") and (array or is_plain(value))


def read_module_data(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The data in the user's own modules, which the notebook may have changed since it imported them."""
    return {
        name: {key: value for key, value in vars(sys.modules[name]).items() if is_module_data(key, value)}
        for name in names
        if is_users_module(name)
    }


def apply_module_data(data: dict[str, dict[str, Any]]) -> None:
    for name, values in data.items():
        when_imported(name, functools.partial(_apply, lambda module, new: module.__dict__.update(new), values))
