"""The scalars that a loop of the user's own writes for TensorBoard."""

import contextlib
import os
import pathlib
import sys
from typing import Any

from labtrials.core.plain import as_number
from labtrials.integrations.base import FitReporter
from labtrials.scoring import names
from labtrials.system.modules import is_library_file
from labtrials.system.patching import by_name, wrap_method

_OUR_FOLDER = os.path.join(pathlib.Path(__file__).parents[1], "")
_SPLITS = ("train", "training", "val", "valid", "validation", "eval", "test")


def _is_called_by_the_user() -> bool:
    """Lightning, Transformers and Keras write here too, and are tracked by themselves."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frame = frame.f_back
    return not is_library_file(frame.f_code.co_filename)


class Scalars:
    def __init__(self, reporter: FitReporter) -> None:
        self._reporter = reporter
        self._first_folders: dict[str, str] = {}

    def _name(self, folder: str, tag: str) -> str:
        """TensorBoard tells curves apart by their folders too, as with one writer for `train` and one for `val`."""
        parts = [part for part in pathlib.PurePath(folder).parts if "-trial-" not in part]
        last = parts[-1] if parts else ""
        is_a_second_writer = self._first_folders.setdefault(tag, folder) != folder
        is_a_split = last.lower() in _SPLITS or (is_a_second_writer and names.data_of(last) != "unknown")
        return f"{last}/{tag}" if is_a_split and names.data_of(tag) == "unknown" else tag

    def note(self, folder: str, values: dict[str, Any], step: Any) -> None:
        if not _is_called_by_the_user():
            return
        numbers = {self._name(folder, tag): as_number(value) for tag, value in values.items()}
        self._reporter.overhear(as_number(step), {name: each for name, each in numbers.items() if each is not None})

    def follow(self, writer_class: type, undo: contextlib.ExitStack) -> None:
        """PyTorch's `SummaryWriter`."""

        def add(original: Any, /, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            given = by_name(original, args, kwargs)
            if "main_tag" in given:
                values = {f"{given['main_tag']}/{tag}": value for tag, value in given["tag_scalar_dict"].items()}
            else:
                values = {str(given["tag"]): given["scalar_value"]}
            self.note(str(given["self"].log_dir), values, given.get("global_step"))

        wrap_method(undo, writer_class, "add_scalar", add)
        wrap_method(undo, writer_class, "add_scalars", add)
