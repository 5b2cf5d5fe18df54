"""What a running trial tells its supervisor: `lt.log`, `lt.save` and `lt.current`."""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from labtrials.core.messages import (
    AskRule,
    Caution,
    Checkpoint,
    Mark,
    NewRule,
    Points,
    Progress,
    PruneRule,
    Question,
    Report,
    Response,
    Result,
    RunSpec,
    Saved,
)
from labtrials.core.plain import as_number
from labtrials.system.own_usage import own_descriptors, own_memory, own_threads
from labtrials.worker.folders import SharedFolders
from labtrials.worker.pruning import PruneCheck
from labtrials.worker.steps import Steps

MOST_METRICS = 200
_EVERY_STEP_MARKED = 200
_MARK_INTERVAL = 0.05
_ROUNDS_SENT_AT_ONCE, _BATCH_INTERVAL = 30, 0.1

_LONGEST_NAME = 200

Send = Callable[[Report], None]
Ask = Callable[[Question], Response | None]


def metric_name(name: str, wanted: Collection[str]) -> str:
    return str(name if len(name) <= _LONGEST_NAME or name in wanted else name[: _LONGEST_NAME - 1] + "…")


class CurrentTrial:
    """The running trial: its `number`, its `params`, its `repeat`, and `dir`, a folder for its own files."""

    def __init__(self, spec: RunSpec) -> None:
        self.number, self.params = spec.number, dict(spec.params)
        self._repeat, self._folder, self._read_repeat = spec.repeat, Path(spec.files), False

    @property
    def repeat(self) -> int:
        """From 0. Use it as the index of a fold, or ignore it: each repeat has another seed."""
        self._read_repeat = True
        return self._repeat

    @property
    def dir(self) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def __repr__(self) -> str:
        return f"<Running trial {self.number}: {self.params}>"


class Reporter:
    """`wanted` has the metrics that no limit may drop."""

    def __init__(self, spec: RunSpec, wanted: Collection[str], send: Send, ask: Ask) -> None:
        self.spec, self.wanted, self.send, self.ask = spec, wanted, send, ask
        self.trial = CurrentTrial(spec)
        self.fits, self.infeasible = 0, False
        self.restored: dict[str, float] = {}
        self.next_fit_step: float = 0
        self.share: float | None = None
        self.folders = SharedFolders(Path(spec.files), send, self.warn)
        self._goes_by = ("", False)
        self._users_own: set[str] = set()
        self._unsent: list[dict[str, tuple[float, float]]] = []
        self._batch_due = 0.0
        self.on_mark: Callable[[float], None] | None = None
        self._steps = Steps()
        self._warned: set[str] = set()
        self._pid = os.getpid()
        self._marks, self._marked_at = 0, 0.0
        self._pruning = PruneCheck(spec.prune, self._latest_rule) if spec.prune else None

    def _latest_rule(self) -> PruneRule | None:
        answer = self.ask(AskRule(self.spec.run))
        return answer.rule if isinstance(answer, NewRule) else None

    def warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 20:
            self._warned.add(text)
            self.send(Caution(text))

    def fit_began(self, checkpoints: list[str]) -> None:
        self.fits += 1
        self._steps.begin_a_fit()
        for path in checkpoints:
            self.send(Checkpoint(path))

    def progress(self, share: float, text: str) -> None:
        self.share = share
        self.send(Progress(share, text))

    @property
    def asked_for(self) -> Collection[str]:
        return set(self.wanted) - {"score", "loss", "val_loss"}

    @property
    def may_prune(self) -> bool:
        return self._pruning is not None and self._pruning.is_open

    def own_folder(self, path: str, quietly: bool = False) -> str:
        return self.folders.own(path, quietly)

    def weights_restored(self, metrics: Mapping[str, float]) -> None:
        self.restored |= metrics

    def fit_restored(self, metrics: Mapping[str, float]) -> None:
        self.weights_restored(self._not_the_users(metrics))

    def fit_goes_by(self, metric: str, is_loss: bool) -> None:
        self._goes_by = (metric, is_loss)

    def completed(self, result: Result) -> Result:
        """A loss that the user logs is the score, before any that a library validates by."""
        self.flush()
        metric, is_loss = ("", False) if "loss" in self._users_own else self._goes_by
        return result._replace(
            restored=self.restored,
            fits=max(self.fits, self._steps.fit + 1),
            fit_metric=metric,
            fit_metric_is_loss=is_loss,
            first_fit=self._steps.first_fit,
            read_repeat=self.trial._read_repeat,
            infeasible=self.infeasible,
            screened_at=self._pruning.screened_at if self._pruning else 0.0,
        )

    def _not_the_users(self, values: Mapping[str, float]) -> Mapping[str, float]:
        return {name: values[name] for name in values if name not in self._users_own} if self._users_own else values

    def log_fit(self, step: float, values: Mapping[str, float], unit: str) -> None:
        self.next_fit_step = max(self.next_fit_step, step + 1)
        # Waking the supervisor for each quick boosting round would cost a tenth of the fit.
        soon = unit == "round" and step >= _ROUNDS_SENT_AT_ONCE and time.monotonic() < self._batch_due
        self._batch_due = self._batch_due if soon else time.monotonic() + _BATCH_INTERVAL
        self._record(step, self._not_the_users(values), None, unit, may_wait=soon)

    def flush(self) -> None:
        logs, self._unsent = self._unsent, []
        if logs:
            self.send(Points(logs))

    def log(
        self, step: float | None, values: Mapping[str, float], validation_growth: int | None = None, epoch: bool = False
    ) -> None:
        if len(self._users_own) < 2 * MOST_METRICS:
            self._users_own.update(values)
        self._record(step, values, validation_growth, "epoch" if epoch else "step", may_wait=False)

    def _record(
        self,
        step: float | None,
        values: Mapping[str, float],
        validation_growth: int | None,
        unit: str,
        may_wait: bool,
    ) -> None:
        points, steps = {}, self._steps
        for name, value in values.items():
            if name not in steps.next and len(steps.next) >= MOST_METRICS and name not in self.wanted:
                self.warn(f"A trial can log {MOST_METRICS} different metrics. Further ones are dropped.")
                continue
            points[name] = (steps.place(name, step), value)
            if self.restored:
                self.restored.pop(name, None)
        if not points:
            return
        self._unsent.append(points)
        if not may_wait:
            self.flush()
            if steps.clock in points:
                self._mark(points[steps.clock][0], validation_growth, unit == "epoch")
        if self._pruning and self._pruning.is_open:
            may_stop = threading.current_thread() is threading.main_thread() and os.getpid() == self._pid
            self._pruning.after(points, steps.fit, may_stop)
            if may_stop:
                comparable = unit != "step" and any(name in points for name in (self._goes_by[0], "val_loss", "loss"))
                self._pruning.screen(points, self.share if comparable and self.fits == 1 else None)

    def _mark(self, step: float, validation_growth: int | None, epoch: bool) -> None:
        now = time.monotonic()
        if (self._marks < _EVERY_STEP_MARKED or now - self._marked_at > _MARK_INTERVAL) and os.getpid() == self._pid:
            self._marks, self._marked_at = self._marks + 1, now
            held = own_memory(), own_threads(), own_descriptors()
            self.send(Mark(step, *held, 0, validation_growth, epoch, fit=self._steps.fit))
            if self.on_mark:
                self.on_mark(step)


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
        values[metric_name(name, reporter.wanted)] = number
    reporter.log(at, values)


def save(name: str, obj: Any) -> None:
    """Keeps an object from inside a trial, for `trial.load(name)`. Outside a trial it does nothing."""
    if reporter is None:
        return
    from labtrials.transfer import artifacts

    try:
        artifacts.write(Path(reporter.spec.artifacts), name, obj)
    except Exception as error:  # The score is worth more than the artifact.
        reporter.send(Saved(str(name), succeeded=False))
        reporter.warn(f"The artifact {name!r} was not saved: {type(error).__name__}: {error!s:.500}")
    else:
        reporter.send(Saved(name, succeeded=True))


def current() -> CurrentTrial | None:
    """Inside a trial: its `number`, `params`, `repeat` and `dir`. Outside one, None."""
    return reporter.trial if reporter else None
