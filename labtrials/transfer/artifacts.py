"""Artifacts on disk: `NAME.pkl`, and beside it, for a model that has a file format of its own, that file."""

import contextlib
import functools
import pickle
import urllib.parse
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from labtrials.core.errors import StoreError
from labtrials.integrations import registry
from labtrials.system.files import file_name, in_another_case, write_atomically
from labtrials.transfer.pickling import Pickler
from labtrials.transfer.unpickling import load

_MODEL_FORMATS = [each for each in registry.ALL if each.model_suffix]


def _path(folder: Path, name: str) -> Path:
    return folder / f"{file_name(name)}.pkl"


def write(folder: Path, name: str, value: Any, classes_by_name: Iterable[str] = ()) -> None:
    """If it fails, no earlier artifact of that name stays to be taken for this one."""
    if not isinstance(name, str) or not name:
        raise TypeError("its name must be text, as in lt.save('model', model)")
    folder.mkdir(parents=True, exist_ok=True)
    path, library = _path(folder, name), next((each for each in _MODEL_FORMATS if each.is_model(value)), None)
    if other := in_another_case(path):
        raise ValueError(f"this file system cannot tell its name from that of {other}. Choose another")
    for suffix in (path.suffix, *(each.model_suffix for each in _MODEL_FORMATS)):
        path.with_suffix(suffix).unlink(missing_ok=True)
    # Were a class recognised on loading, cloudpickle would overwrite the notebook's own with this copy.
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.clear()

    def dump(partial: Path) -> None:
        with partial.open("wb") as file:
            pickler = Pickler(file)
            pickler.refer_to_main(classes_by_name)
            pickler.dump(value)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if library:
            value = write_atomically(
                path.with_suffix(library.model_suffix), functools.partial(library.save_model, value)
            )
        write_atomically(path, dump)


def exists(folder: Path, name: str) -> bool:
    return _path(folder, name).is_file() and not in_another_case(_path(folder, name))


def names(folder: Path) -> list[str]:
    return sorted(urllib.parse.unquote(path.stem) for path in folder.glob("[!.]*.pkl"))


def _files(folder: Path, name: str) -> list[Path]:
    """The pickle comes first, since without it the artifact does not exist."""
    path = _path(folder, name)
    return list(filter(Path.exists, [path, *(path.with_suffix(library.model_suffix) for library in _MODEL_FORMATS)]))


def size(folder: Path, name: str) -> int:
    return sum(path.stat().st_size for path in set(_files(folder, name)))


def remove(folder: Path, name: str) -> None:
    for path in _files(folder, name):
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (pickle.UnpicklingError, EOFError, zipfile.BadZipFile) as error:
        raise StoreError(
            f"The artifact {path} is damaged: it is empty, or has been cut ({error}). "
            "Restore it from a copy, or make it again with trial.rerun()."
        ) from None


def read(folder: Path, name: str) -> Any:
    path = _path(folder, name)
    with _damage_named(path):
        value = load(path)
    for library in _MODEL_FORMATS:
        model_path = path.with_suffix(library.model_suffix)
        if model_path.exists():
            with _damage_named(model_path):
                return library.load_model(model_path, value)
    return value
