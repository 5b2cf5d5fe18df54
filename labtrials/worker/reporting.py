"""What a running trial tells its supervisor: `lt.log`, `lt.save` and `lt.current`."""

import contextlib
import math
import mmap
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from labtrials.core.messages import Mark, RunSpec
from labtrials.core.plain import as_number

MOST_METRICS = 200
_EVERY_STEP_MARKED = 200
_MARK_INTERVAL = 0.05

Send = Callable[[tuple[Any, ...]], None]


class Pruned(BaseException):
    """Not an Exception, so that the trial's own `except Exception` lets it through."""


class CurrentTrial:
    """The running trial: its `number`, its `params`, and `dir`, a folder for its own files."""

    def __init__(self, number: int, params: dict[str, Any], folder: str) -> None:
        self.number, self.params, self._folder = number, params, Path(folder)

    @property
    def dir(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def __repr__(self) -> str:
        return f"<Running trial {self.number}: {self.params}>"


def own_memory() -> int:
    """This process's anonymous resident memory, or its RSS where that is all there is."""
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            _, resident, shared, *_ = statm.read(100).split()
    except OSError:
        import psutil

        return psutil.Process().memory_info().rss
    return (int(resident) - int(shared)) * mmap.PAGESIZE


def _count_entries(folder: str) -> int:
    try:
        return len(os.listdir(folder))
    except OSError:
        return 0


class Reporter:
    def __init__(self, order: RunSpec, send: Send) -> None:
        self.order, self.send = order, send
        self.trial = CurrentTrial(order.number, dict(order.params), order.files)
        self.fits = 0
        self.restored: dict[str, float] = {}
        self.on_mark: Callable[[float], None] | None = None
        self._next_steps: dict[str, float] = {}
        self._warned: set[str] = set()
        self._pid = os.getpid()
        self._clock: str | None = None
        self._marks, self._marked_at = 0, 0.0
        self._best = math.inf
        self._rungs = list(order.prune.rungs) if order.prune else []
        self._best_by: dict[float, float] = {}

    def warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 20:
            self._warned.add(text)
            self.send(("warning", text))

    def log(
        self, step: float | None, values: Mapping[str, float], validation_growth: int | None = None, epoch: bool = False
    ) -> None:
        points, next_steps = {}, self._next_steps
        for name, value in values.items():
            if name not in next_steps and len(next_steps) >= MOST_METRICS:
                self.warn(f"A trial can log {MOST_METRICS} different metrics. Further ones are dropped.")
                continue
            at = next_steps.get(name, 0) if step is None else step
            next_steps[name] = at + 1
            points[name] = (at, value)
            if self.restored:
                self.restored.pop(name, None)
        if not points:
            return
        self.send(("points", points))
        # Metrics can count in different steps, such as batches and epochs. Memory follows the first one.
        self._clock = self._clock or next(iter(points))
        if self._clock in points:
            self._mark(points[self._clock][0], validation_growth, epoch)
        if self._rungs:
            self._prune_if_hopeless(points)

    def _mark(self, step: float, validation_growth: int | None, epoch: bool) -> None:
        now = time.monotonic()
        if (self._marks < _EVERY_STEP_MARKED or now - self._marked_at > _MARK_INTERVAL) and os.getpid() == self._pid:
            self._marks, self._marked_at = self._marks + 1, now
            threads = _count_entries("/proc/self/task") or threading.active_count()
            descriptors = _count_entries("/dev/fd")
            self.send(("mark", Mark(step, own_memory(), threads, descriptors, 0, validation_growth, epoch)))
            if self.on_mark:
                self.on_mark(step)

    def _prune_if_hopeless(self, points: dict[str, tuple[float, float]]) -> None:
        rule = self.order.prune
        if rule is None or rule.metric not in points:
            return
        step, value = points[rule.metric]
        self._best = min(self._best, value * rule.sign)
        for rung in self._rungs:
            if step <= rung.since:
                self._best_by[rung.since] = self._best
        if threading.current_thread() is not threading.main_thread() or os.getpid() != self._pid:
            return
        while self._rungs and self._rungs[0].step <= step:
            rung = self._rungs.pop(0)
            pace = self._best_by.get(rung.since, self._best) - self._best
            on_pace = self._best - pace * rung.reach < rule.goal
            if self._best > rung.bar and not on_pace:
                raise Pruned(f"step {step:g}")


reporter: Reporter | None = None


def log(step: float | None = None, **metrics: Any) -> None:
    """Records numbers from inside a trial, as in `lt.log(loss=0.3)`. Outside a trial it does nothing.

    Without `step`, each metric goes on from its last step, starting at 0.
    """
    if reporter is None:
        return
    at = None if step is None else as_number(step)
    if step is not None and (at is None or not math.isfinite(at)):
        raise TypeError(f"lt.log: step must be a number, not {step!r:.80}. Metrics go by name: lt.log(loss=0.3).")
    values = {}
    for name, value in metrics.items():
        if (number := as_number(value)) is None:
            raise TypeError(f"lt.log: {name} must be a single number, not {value!r:.80}. For objects, use lt.save.")
        values[name[:200]] = number
    reporter.log(at, values)


def save(name: str, obj: Any) -> None:
    """Keeps an object from inside a trial, for `trial.load(name)`. Outside a trial it does nothing."""
    if reporter is None:
        return
    from labtrials.transfer import artifacts

    try:
        artifacts.write(Path(reporter.order.artifacts), name, obj)
    except Exception as error:  # The score is worth more than the artifact.
        with contextlib.suppress(Exception):
            reporter.warn(f"The artifact {name!r} was not saved: {type(error).__name__}: {error!s:.500}")


def current() -> CurrentTrial | None:
    """Inside a trial: its `number`, `params` and `dir`. Outside one, None."""
    return reporter.trial if reporter else None
