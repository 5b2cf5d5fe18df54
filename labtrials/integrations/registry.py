"""Every integration, and the questions that go to all of them."""

import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

from labtrials.integrations import (
    catboost,
    cuda,
    h5py,
    ipython,
    ipywidgets,
    jax,
    joblib,
    keras,
    lightgbm,
    lightning,
    logging,
    matplotlib,
    numpy,
    openmp,
    pandas,
    polars,
    scipy,
    sklearn,
    stdlib,
    tensorflow,
    tf_keras,
    torch,
    tqdm,
    transformers,
    xgboost,
)
from labtrials.integrations.base import Integration
from labtrials.system.modules import package_of

# Seeding goes in this order. Keras comes first, since it also seeds the libraries beneath it.
ALL: tuple[Integration, ...] = (
    keras.Keras(),
    tf_keras.TfKeras(),
    tensorflow.TensorFlow(),
    jax.Jax(),
    torch.Torch(),
    cuda.Cuda(),
    polars.Polars(),
    numpy.NumPy(),
    numpy.NumPyRandom(),
    scipy.SciPy(),
    pandas.Pandas(),
    sklearn.ScikitLearn(),
    xgboost.XGBoost(),
    lightgbm.LightGbm(),
    catboost.CatBoost(),
    *lightning.ALL,
    transformers.Transformers(),
    h5py.H5py(),
    joblib.Joblib(),
    openmp.OpenMp(),
    matplotlib.Matplotlib(),
    tqdm.Tqdm(),
    ipython.IPython(),
    ipywidgets.IPyWidgets(),
    logging.Logging(),
    *stdlib.ALL,
)

IMPORT_TIME_VARIABLES = tuple(prefix for library in ALL for prefix in library.import_time_prefixes)
"""The prefixes of the environment variables that libraries are known to read as they are imported."""


def imported() -> Iterator[tuple[Integration, Any]]:
    return ((each, sys.modules[each.name]) for each in ALL if each.name in sys.modules)


@functools.cache
def overriding(hook: str) -> tuple[Integration, ...]:
    """Those that have a use for this hook, and so are worth waiting for."""
    return tuple(each for each in ALL if getattr(type(each), hook) is not getattr(Integration, hook))


@functools.cache
def of_package(package: str) -> tuple[Integration, ...]:
    return tuple(each for each in ALL if package in (each.name.partition(".")[0], *each.other_packages))


def of_class(kind: type) -> list[Integration]:
    return list(dict.fromkeys(each for base in kind.__mro__ for each in of_package(package_of(base))))


def has_runtime(module: str) -> bool:
    return any(each.has_runtime for each in of_package(module.partition(".")[0]))


def worth_preloading(module: str) -> bool:
    return any(each.preload for each in of_package(module.partition(".")[0]))


def is_heavy(module: str) -> bool:
    return any(each.preload and (each.is_heavy or each.has_runtime) for each in of_package(module.partition(".")[0]))


def started_runtime() -> str | None:
    return next(filter(None, (each.fork_hazard() for each in ALL)), None)


def fork_hazard() -> str | None:
    """Why a fork made now could hang, as a clause; None if it is safe."""
    if runtime := started_runtime():
        return f"{runtime} has already run in this process"
    if threading.current_thread() is not threading.main_thread():
        return "this is not the main thread"
    return None


def draw_seeds() -> dict[str, int]:
    """A number from each global generator that is in use, by its library's name."""
    draws = {library.name: library.draw_seed(module) for library, module in imported()}
    return {name: draw for name, draw in draws.items() if draw is not None}
