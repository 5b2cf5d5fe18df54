"""Artifacts on disk: `NAME.pkl`, or for a Keras model `NAME.keras` with its custom objects in `NAME.pkl`."""

import hashlib
import os
import pickle
import urllib.parse
import uuid
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cloudpickle

from labtrials.transfer import keras_objects
from labtrials.transfer.pickling import Pickler

_LONGEST_NAME = 150


def file_name(name: str) -> str:
    """One harmless path component for any name."""
    quoted = urllib.parse.quote(name, safe="", errors="surrogatepass").replace(".", "%2E")
    if len(quoted) > _LONGEST_NAME:
        return f"{quoted[:100]}~{hashlib.sha256(quoted.encode()).hexdigest()[:32]}"
    return quoted


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        write(partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write(folder: Path, name: str, value: Any, classes_by_name: Iterable[str] = ()) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError("its name must be text, as in lt.save('model', model)")
    folder.mkdir(parents=True, exist_ok=True)
    model_path = folder / f"{file_name(name)}.keras"
    # Were a class recognised on loading, cloudpickle would overwrite the notebook's own with this copy.
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.clear()

    def dump(path: Path) -> None:
        with path.open("wb") as file:
            pickler = Pickler(file)
            pickler.refer_to_main(classes_by_name)
            pickler.dump(keras_objects.custom_objects(value) if keras_objects.is_model(value) else value)
        if keras_objects.is_model(value):
            write_atomically(model_path, value.save)
        else:
            model_path.unlink(missing_ok=True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        write_atomically(model_path.with_suffix(".pkl"), dump)


def exists(folder: Path, name: str) -> bool:
    return (folder / f"{file_name(name)}.pkl").is_file()


def names(folder: Path) -> list[str]:
    return sorted(urllib.parse.unquote(path.stem) for path in folder.glob("[!.]*.pkl"))


def read(folder: Path, name: str) -> Any:
    model_path = folder / f"{file_name(name)}.keras"
    with model_path.with_suffix(".pkl").open("rb") as file:
        value = pickle.load(file)
    if not model_path.exists():
        return value
    import keras

    with keras_objects.knowing(value):
        # Not safe mode, which refuses lambdas: the pickle beside it has been trusted already.
        return keras.saving.load_model(model_path, safe_mode=False)
