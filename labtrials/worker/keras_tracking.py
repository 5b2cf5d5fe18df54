"""Logging every Keras `fit`. It wraps the list that Keras keeps its callbacks in, so no call can bypass it."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any

from labtrials.core.plain import as_number
from labtrials.worker import reporting

_PROGRESS_INTERVAL = 0.25


def _numbers(logs: Mapping[str, Any] | None) -> dict[str, float]:
    return {name: number for name, value in (logs or {}).items() if (number := as_number(value)) is not None}


class FitTracker:
    """Its `on_*` methods run after Keras's own of the same name."""

    def __init__(self, reporter: reporting.Reporter) -> None:
        self._reporter = reporter
        self._step = 0
        self._epoch = 0
        self._history: dict[int, dict[str, float]] = {}
        self._reported_at = 0.0
        self._before_validation = 0
        self._validation_growth: int | None = None

    def on_train_begin(self, callbacks: Any, logs: Any = None) -> None:
        self._reporter.fits += 1
        self._history = {}
        for callback in callbacks.callbacks:
            if path := getattr(callback, "filepath", None) or getattr(callback, "backup_dir", None):
                self._reporter.send(("checkpoint", os.path.abspath(str(path))))

    def on_epoch_begin(self, callbacks: Any, epoch: int, logs: Any = None) -> None:
        self._epoch, self._validation_growth = epoch, None

    def on_train_batch_end(self, callbacks: Any, batch: int, logs: Any = None) -> None:
        if time.monotonic() - self._reported_at < _PROGRESS_INTERVAL:
            return
        steps = callbacks.params.get("steps")
        text = f", batch {batch + 1}" + (f"/{steps}" if steps else "")
        if (loss := as_number((logs or {}).get("loss"))) is not None:
            text += f", loss {loss:.4g}"
        self._report_progress(callbacks, (batch + 1) / steps if steps else 0, text)

    def _report_progress(self, callbacks: Any, part: float, detail: str) -> None:
        self._reported_at = time.monotonic()
        epochs = callbacks.params.get("epochs") or self._epoch + 1
        text = f"epoch {self._epoch + 1}/{epochs}{detail}"
        self._reporter.send(("progress", (float(self._epoch + part) / int(epochs), text)))

    def on_test_begin(self, callbacks: Any, logs: Any = None) -> None:
        self._before_validation = reporting.own_memory()

    def on_test_end(self, callbacks: Any, logs: Any = None) -> None:
        self._validation_growth = reporting.own_memory() - self._before_validation

    def on_epoch_end(self, callbacks: Any, epoch: int, logs: Any = None) -> None:
        self._history[epoch] = values = _numbers(logs)
        self._step += 1
        self._report_progress(callbacks, 1, "")
        self._reporter.log(self._step - 1, values, self._validation_growth, epoch=True)

    def on_train_end(self, callbacks: Any, logs: Any = None) -> None:
        for callback in callbacks.callbacks:
            if getattr(callback, "restore_best_weights", False) and getattr(callback, "best_weights", None):
                self._reporter.restored = dict(self._history.get(getattr(callback, "best_epoch", -1), {}))


def track(keras: Any, tracker: FitTracker) -> Callable[[], None]:
    """Returns a function that undoes it."""
    callback_list = keras.callbacks.CallbackList
    originals = {name: getattr(callback_list, name) for name in vars(FitTracker) if name.startswith("on_")}

    def followed(original: Callable[..., Any], ours: Callable[..., None]) -> Callable[..., None]:
        def method(*args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            ours(*args, **kwargs)

        return method

    def undo() -> None:
        for name, original in originals.items():
            setattr(callback_list, name, original)

    for name, original in originals.items():
        setattr(callback_list, name, followed(original, getattr(tracker, name)))
    return undo
