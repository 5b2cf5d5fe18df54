"""h5py, which opens its files from C."""

import contextlib
import functools
from typing import Any

from labtrials.integrations.base import Files, FitReporter, Integration
from labtrials.system.patching import wrap_method


def _open(files: Files, original: Any, file: Any, /, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
    if mode == "w" and not args and not kwargs.get("driver"):
        with files.writing(name) as own:
            original(file, own, mode, **kwargs)
    else:
        original(
            file, files.to_read(name) if mode == "r" else files.to_change(name, appends=False), mode, *args, **kwargs
        )


class H5py(Integration):
    name = "h5py"

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        if reporter.files:
            wrap_method(undo, module.File, "__init__", functools.partial(_open, reporter.files))
