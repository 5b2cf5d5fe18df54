"""What a running trial tells its supervisor: `lt.log`, `lt.save` and `lt.current`."""

import contextlib
import importlib
import itertools
import math
import os
import threading
import time
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from labtrials.core.errors import Pruned
from labtrials.core.messages import (
    AskRule,
    Caution,
    Checkpoint,
    FileUse,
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
    Spoiled,
)
from labtrials.core.plain import as_number
from labtrials.integrations.base import Integration, TrackedFit
from labtrials.system.interpreter import TRIAL_ADDRESS
from labtrials.system.own_usage import own_descriptors, own_memory, own_threads
from labtrials.worker.checkpoints import Checkpoints
from labtrials.worker.files.folders import SharedFolders
from labtrials.worker.files.guard import FileGuard
from labtrials.worker.files.left_behind import LeftBehind
from labtrials.worker.pruning import Facts, PruneCheck
from labtrials.worker.scorebook import Scorebook
from labtrials.worker.steps import Steps

MOST_METRICS = 200
RELAY_THREAD = "labtrials-relay"
"""The name of the threads that log for a trial's child processes."""
_EVERY_STEP_MARKED = 200
_MARK_INTERVAL = 0.05
_ROUNDS_SENT_AT_ONCE, _BATCH_INTERVAL = 30, 0.1

_LONGEST_NAME = 200

Send = Callable[[Report], None]
AskController = Callable[[Question], Response | None]


def metric_name(name: str, wanted: Collection[str]) -> str:
    if not name.isascii() and name not in wanted:  # Python respells names such as µs in code, but not in text.
        name = next((other for other in wanted if unicodedata.normalize("NFKC", other) == name), name)
    return str(name if len(name) <= _LONGEST_NAME or name in wanted else name[: _LONGEST_NAME - 1] + "…")


class CurrentTrial:
    """The running trial: its `number`, its `params`, its `repeat`, `dir` for its own files, and `resumed`."""

    def __init__(self, spec: RunSpec) -> None:
        self.params, self._number, self._read_number = dict(spec.params), spec.number, False
        self._repeat, self._folder, self._read_repeat = spec.repeat, Path(spec.files), False
        self._resumed, self._read_resumed, self._read_dir = spec.resumed, False, False

    @property
    def number(self) -> int:
        self._read_number = True
        return self._number

    @property
    def repeat(self) -> int:
        """From 0. Use it as the index of a fold, or ignore it: each repeat has another seed."""
        self._read_repeat = True
        return self._repeat

    @property
    def resumed(self) -> bool:
        """Whether `dir` has what an earlier run left: its own, which was cut off, or one that it extends."""
        self._read_resumed = True
        return self._resumed

    @property
    def dir(self) -> Path:
        self._read_dir = True
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder

    def __repr__(self) -> str:
        return f"<Running trial {self._number}: {self.params}>"


class Reporter:
    """`wanted` has the metrics that no limit may drop."""

    def __init__(self, spec: RunSpec, wanted: Collection[str], send: Send, ask: AskController) -> None:
        self.spec, self.wanted, self.send, self.ask = spec, wanted, send, ask
        self.trial = CurrentTrial(spec)
        self.fits, self.infeasible = 0, False
        self.scorebook = Scorebook(spec.named_metrics)
        self.next_fit_step: float = 0
        self.share: float | None = None
        self.folders = SharedFolders(spec, send, self.warn)
        self._steps = Steps()
        self.checkpoints = Checkpoints(spec, self._steps, self.warn)
        self._left_behind = LeftBehind(spec)
        self._has_logged = False
        if spec.resumed:
            self.scorebook.own_loop.recall(self.checkpoints.weight_notes())
        self.scorebook.own_loop.on_placed = self._note_weights
        self.files: FileGuard | None = None
        self._is_spoiled: bool | None = None
        self._unsent: list[dict[str, tuple[float, float]]] = []
        self._batch_due = 0.0
        self.on_mark: Callable[[float], None] | None = None
        self._warned: set[str] = set()
        self._pid = os.getpid()
        self._marks, self._marked_at = 0, 0.0
        self._pruning = PruneCheck(spec.prune, self._latest_rule) if spec.prune else None
        self._told: set[str] = set()
        """The metrics from `lt.log` and from fits, which go before any that are overheard under the same names."""
        self.relaying = threading.RLock()
        self.relayed = 0
        """How often numbers have come from a child process, or from the output."""
        self.before_a_child: Callable[[], object] = bool
        self.pruned_elsewhere: Pruned | None = None
        """By what a child process has logged, or by what was printed."""

    def stop_if_pruned_elsewhere(self) -> None:
        if self.pruned_elsewhere:
            raise self.pruned_elsewhere

    def child_is_starting(self) -> None:
        self.stop_if_pruned_elsewhere()
        self.before_a_child()

    def _latest_rule(self) -> PruneRule | None:
        answer = self.ask(AskRule(self.spec.run, self.spec.waits_for_rules))
        return answer.rule if isinstance(answer, NewRule) else None

    def warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 20:
            self._warned.add(text)
            self.send(Caution(text))

    def fit_began(self, fit: TrackedFit) -> None:
        self.scorebook.begin(fit)

    def curves_began(self) -> None:
        self.fits += 1
        self._steps.begin_a_fit()

    def writes_checkpoints(self, paths: Iterable[str]) -> None:
        for path in (path for path in paths if "://" in path):  # Those on this machine are guarded.
            self.send(Checkpoint(path))

    def progress(self, share: float, text: str) -> None:
        self.share = share
        self.send(Progress(share, text))

    @property
    def params(self) -> Mapping[str, Any]:
        return self.trial.params

    @property
    def library_seed(self) -> int | None:
        return self.spec.seed if self.spec.seeds_libraries else None

    @property
    def infers_the_score(self) -> bool:
        return self.spec.infers_the_score

    @property
    def named_metrics(self) -> Sequence[str]:
        return self.spec.named_metrics

    @property
    def may_prune(self) -> bool:
        return self._pruning is not None and self._pruning.is_open

    def guard_files(self, guard: FileGuard) -> None:
        self.files = self.folders.guard = self.checkpoints.guard = guard
        if self.spec.resumed:
            guard.on_read = self._left_behind.note_read

    def _note_weights(self, weights: int, points: Mapping[str, tuple[float, float]]) -> None:
        if self.trial._read_dir:  # Else it has no checkpoint of its own to go on from.
            self.checkpoints.note_weights(weights, points)

    @property
    def _has_its_own_checkpoint(self) -> bool:
        return self._left_behind.was_read or (self.trial._read_resumed and self._left_behind.has_files)

    def is_spoiled(self) -> bool:
        """Once its code has ended: whether it may have read what another run wrote. Then it is run again alone."""
        if self._is_spoiled is None:
            suspects = self.files.suspects(self.trial._read_number) if self.files else None
            answer = self.ask(suspects) if suspects and (suspects.written or suspects.exposed) else None
            self._is_spoiled = isinstance(answer, Spoiled) and answer.is_spoiled
        return self._is_spoiled

    def completed(self, result: Result, kept: Sequence[Any] = (), variables: Sequence[Any] = ()) -> Result:
        """With what the run has measured. `kept` has the values of `keep`, and `variables` all that it is left with."""
        own = result.returned.keys() | (result.assigned.keys() & {"score"})
        is_settled = own.issuperset(self.spec.named_metrics) and ("score" in own or not self.infers_the_score)
        settled = self.scorebook.settle(kept, variables, may_measure=result.kind == "returned" and not is_settled)
        self.flush()
        facts = dict(itertools.islice(settled.facts.items(), MOST_METRICS))
        facts |= {name: settled.facts[name] for name in self.wanted if name in settled.facts}
        return result._replace(
            assigned={name: each for name, each in result.assigned.items() if name not in settled.logged_last},
            facts=facts | dict(result.facts),
            judged_apart=self.scorebook.judged_apart or (self.scorebook.predicts_new_rows and self.spec.is_one_of_many),
            stopped_early=settled.stopped_early,
            first_fit=self._steps.first_fit,
            read_repeat=self.trial._read_repeat,
            infeasible=self.infeasible,
            files=self.files.use() if self.files else FileUse(),
            fidelity=self._pruning.fidelity if self._pruning else 1.0,
            went_on=self.checkpoints.went_on or self._has_its_own_checkpoint,
        )

    def log_fit(
        self,
        step: float,
        values: Mapping[str, float],
        unit: str,
        validation_growth: int | None,
        facts_of: Facts | None = None,
    ) -> None:
        """`facts_of` is for a fit in another process."""
        self._take_over(values)
        self.next_fit_step = max(self.next_fit_step, step + 1)
        # Waking the supervisor for each quick boosting round would cost a tenth of the fit.
        soon = unit == "round" and step >= _ROUNDS_SENT_AT_ONCE and time.monotonic() < self._batch_due
        self._batch_due = self._batch_due if soon else time.monotonic() + _BATCH_INTERVAL
        if users_own := self.scorebook.own_loop.latest:
            values = {name: value for name, value in values.items() if name not in users_own}
        self._record(self._placed(step, values), validation_growth, unit, soon, facts_of)

    def flush(self) -> None:
        logs, self._unsent = self._unsent, []
        if logs:
            self.send(Points(logs))

    def _take_over(self, names: Iterable[str]) -> None:
        for name in (name for name in names if name not in self._told):
            self._told.add(name)
            if self.scorebook.own_loop.latest.pop(name, None):
                self._steps.next.pop(name, None)

    def log(self, step: float | None, values: Mapping[str, float]) -> None:
        self._take_over(values)
        self._log(step, values)

    def overhear(self, step: float | None, values: Mapping[str, float]) -> None:
        named = {metric_name(name, self.wanted): value for name, value in values.items()}
        self._log(step, {name: value for name, value in named.items() if name not in self._told})

    def _log(self, step: float | None, values: Mapping[str, float]) -> None:
        if not self._has_logged and self._has_its_own_checkpoint:
            self._steps.next = self.spec.next_steps | self._steps.next
        self._has_logged = True
        points = self._placed(step, values)
        self.scorebook.own_loop.logged(points, self._steps.restarted)
        self._record(points, None, None, may_wait=False)

    def _placed(self, step: float | None, values: Mapping[str, float]) -> dict[str, tuple[float, float]]:
        points, steps = {}, self._steps
        steps.restarted.clear()
        for name, value in values.items():
            if name not in steps.next and len(steps.next) >= MOST_METRICS and name not in self.wanted:
                self.warn(f"A trial can log {MOST_METRICS} different metrics. Further ones are dropped.")
                continue
            points[name] = (steps.place(name, step), value)
        return points

    def _record(
        self,
        points: dict[str, tuple[float, float]],
        validation_growth: int | None,
        unit: str | None,
        may_wait: bool,
        facts_of: Facts | None = None,
    ) -> None:
        """`unit` is that of a tracked fit's steps."""
        if not points:
            return
        self.scorebook.note_logged(points)
        self._unsent.append(points)
        if not may_wait:
            self.flush()
            if self._steps.clock in points:
                self._mark(points[self._steps.clock][0], validation_growth, unit == "epoch")
        if self._pruning and self._pruning.is_open:
            self._prune(self._pruning, points, unit, facts_of)

    def _prune(
        self, check: PruneCheck, points: Mapping[str, tuple[float, float]], unit: str | None, facts_of: Facts | None
    ) -> None:
        fit, is_tracked, has_even_steps = self.scorebook.latest, unit is not None, unit != "step"
        thread = threading.current_thread()
        may_stop = (thread is threading.main_thread() or thread.name == RELAY_THREAD) and os.getpid() == self._pid
        try:
            check.after(points, self._steps.fit, may_stop, facts_of or (fit.facts_of if fit and is_tracked else None))
            if may_stop:
                check.screen(points, self.share if is_tracked and has_even_steps and self.fits == 1 else None)
        except Pruned as pruned:
            if not fit or not fit.is_running:
                raise
            check.close()
            fit.pruned = pruned

    def _mark(self, step: float, validation_growth: int | None, epoch: bool) -> None:
        now = time.monotonic()
        if (self._marks < _EVERY_STEP_MARKED or now - self._marked_at > _MARK_INTERVAL) and os.getpid() == self._pid:
            self._marks, self._marked_at = self._marks + 1, now
            held = own_memory(), own_threads(), own_descriptors()
            self.send(Mark(step, *held, 0, validation_growth, epoch, fit=self._steps.fit))
            if self.on_mark:
                self.on_mark(step)


reporter: Reporter | None = None
"""That of the trial which runs in this process."""


def _listening() -> Reporter | None:
    """That of the trial which runs in this process, or else of the one that has started it."""
    if reporter or TRIAL_ADDRESS not in os.environ:
        return reporter
    joined: Reporter | None = importlib.import_module("labtrials.worker.scripts.child").join_the_trial()
    return joined


def track(library: Integration, to: Reporter, undo: contextlib.ExitStack, module: Any) -> None:
    patches = undo.enter_context(contextlib.ExitStack())
    try:
        library.track(module, to, patches)
    except AttributeError as error:  # It may only be imported, and have no part in this trial.
        patches.close()
        to.warn(f"This version of {library.name} is not tracked ({error}). Upgrade it, or call lt.log yourself.")


def log(given: Mapping[str, Any] | float | None = None, /, step: float | None = None, **metrics: Any) -> None:
    """Records numbers from inside a trial, as in `lt.log(loss=0.3)` or `lt.log({"val/loss": 0.3}, step=5)`.

    Without `step`, each metric goes on from its last step, starting at 0. Outside a trial it does nothing.
    """
    if (reporter := _listening()) is None:
        return
    if given is not None and isinstance(given, Mapping):
        metrics = {str(name): value for name, value in given.items()} | metrics
        step = metrics.pop("step") if step is None and "step" in metrics else step
    elif given is not None:
        step = given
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
    if (reporter := _listening()) is None:
        return
    from labtrials.transfer import artifacts

    try:
        artifacts.write(Path(reporter.spec.artifacts), name, obj)
    except Exception as error:  # The score is worth more than the artifact.
        reporter.send(Saved(str(name), succeeded=False))
        reporter.warn(f"The artifact {name!r} was not saved: {type(error).__name__}: {error!s:.500}")
    else:
        reporter.send(Saved(name, succeeded=True))
        reporter.checkpoints.save_end_state(name, obj)


def current() -> CurrentTrial | None:
    """Inside a trial: its `number`, `params`, `repeat`, `dir` and `resumed`. Outside one, None."""
    reporter = _listening()
    return reporter.trial if reporter else None
