"""Trials and their runs. A record never changes: the controller puts a new one in its place."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from labtrials.core.caching import cached
from labtrials.core.curves import NO_DETAIL, Detail, StoredDetail
from labtrials.core.dimensions import Dimension
from labtrials.core.measurements import Measurement
from labtrials.core.messages import Displacement, Growth, Mark, Progress
from labtrials.core.space import Point
from labtrials.core.suggestions import Hint
from labtrials.core.units import count_of, format_size

Status = Literal[
    "pending", "running", "ok", "pruned", "failed", "diverged", "crashed", "oom", "timeout", "stalled", "cancelled"
]
Purpose = Literal["search", "single", "confirm", "refit"]
"""Why a run exists: to search, as the one run of code without dimensions, to confirm a score, or for a final model."""
UNFINISHED = frozenset({"pending", "running"})
BAD = frozenset({"failed", "diverged", "crashed", "oom", "timeout", "stalled"})
_WITHOUT_A_PEAK = UNFINISHED | {"cancelled"}
WORKER_LOST = "its Dask worker was lost"
OUT_OF_GPU_MEMORY = "out of GPU memory"


@dataclass(frozen=True)
class Attempt:
    """A run, as `Trial.attempts` shows it."""

    params: dict[str, Any]
    status: Status
    peak_memory: int
    duration: float


@dataclass(frozen=True, repr=False)
class Leak:
    """Steady growth in a trial."""

    bytes_per_step: float
    unit: str = "step"
    phase: str = ""
    steps_to_cap: float | None = None
    growing: dict[str, float] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    native: bool = False

    def __repr__(self) -> str:
        per = "an epoch" if self.unit == "epoch" else f"a {self.unit}"
        parts = []
        if self.bytes_per_step:
            parts.append(f"+{format_size(self.bytes_per_step)} {per}" + (self.phase and f", {self.phase}"))
        if self.steps_to_cap is not None:
            parts.append(f"reaches the cap in about {count_of(math.ceil(self.steps_to_cap), self.unit)}")
        parts += [f"+{rate:.2g} {kind} {per}" for kind, rate in self.growing.items()]
        if self.native:
            parts.append("the growth is native: it is outside Python's allocator, so no source line shows it")
        return "; ".join(parts) + "".join(f"\n  {line}" for line in self.lines)


@dataclass(frozen=True)
class Live:
    """What matters about a run only while it goes on."""

    progress: Progress | None = None
    idle: float = 0.0
    marks: tuple[Mark, ...] = ()
    growth: Growth | None = None
    inherited: frozenset[str] = frozenset()
    """The metrics whose curves come from the run that it resumes, and to which it has not added yet."""
    earlier_seconds: float = 0.0
    """The time of that run. It counts as this one's, unless this one turns out to start from nothing."""
    went_on: bool = False
    """Its steps follow on from that run's."""


@dataclass(frozen=True, eq=False)
class Run:
    """One process that ran for a trial, or is to. Its status is `ok` if its code returned, with a score or without."""

    params: dict[str, Any]
    seed: int
    repeat: int = 0
    """The runs of one repeat are attempts, of which the last one counts."""
    fold: int = 0
    """What `lt.current().repeat` gives. It differs from `repeat` in a confirmation, which goes round the folds."""
    purpose: Purpose = "search"
    fidelity: float = 1.0
    """The share of its full length that it was given. It is less than 1 for a run that was only screened."""
    resumed: bool = False
    """It has the folder, the checkpoints and the curves of a run that was cut off, or that it trains further."""
    suggested: tuple[str, ...] = ()
    """The parameters that it asked for as it ran."""
    ranges: Mapping[str, Dimension] = field(default_factory=dict)
    """Of those, where they differ from the revision's."""
    status: Status = "pending"
    started: float = 0.0
    duration: float = 0.0
    finished: float = 0.0
    """When its end was recorded, if it was."""
    pid: int | None = None
    peak_memory: int = 0
    peak_gpu_memory: int | None = None
    value: Any = None
    came_back: str = ""
    """What it returned, in words, if that has no number in it."""
    returned: Mapping[str, float] = field(default_factory=dict)
    assigned: Mapping[str, float] = field(default_factory=dict)
    logged: Mapping[str, float] = field(default_factory=dict)
    """Each metric, for the model that it was left with."""
    measurements: Mapping[str, Measurement] = field(default_factory=dict)
    """Of its candidates, the metrics that options name, and those that a library tracked."""
    candidates: tuple[str, ...] = ()
    """What its score would be if no metric were named, the best suited first."""
    question: str = ""
    """Why the rules for scores do not settle its score, as a clause, and what to write."""
    stopped_early: bool = False
    first_fit: Mapping[str, float] = field(default_factory=dict)
    """If another followed it: the step of each metric at which that began."""
    read_repeat: bool = False
    infeasible: bool = False
    """It broke a constraint of its Optuna study."""
    error: str | None = None
    cause: str | None = None
    """The failure without its particulars, equal for runs that failed the same way."""
    pruned_because: str = ""
    displaced: Displacement | None = None
    beside: int = 0
    """How many of the sweep's other runs went on when it was displaced."""
    warnings: tuple[str, ...] = ()
    leftovers: tuple[str, ...] = ()
    leak: Leak | None = None
    limits: Mapping[str, float | None] = field(default_factory=dict)
    keep: tuple[str, ...] = ()
    keep_best: int = 0
    unsaved: tuple[str, ...] = ()
    """The artifacts that it failed to save."""
    live: Live = field(default=Live())
    content: Detail | StoredDetail = field(default_factory=lambda: NO_DETAIL)

    @property
    def detail(self) -> Detail:
        return self.content if isinstance(self.content, Detail) else self.content.loaded

    @property
    def has_its_detail_in_memory(self) -> bool:
        return isinstance(self.content, Detail) or self.content.is_loaded

    @property
    def ended(self) -> float:
        """The time of day that it has come to. A resumed run's `duration` has that of the earlier one too."""
        if self.resumed and self.finished:
            return self.finished
        return self.started + self.duration - self.live.earlier_seconds

    @property
    def is_screened(self) -> bool:
        return self.fidelity < 1

    @property
    def was_stopped_by_a_limit(self) -> bool:
        """Whether it was pruned for breaking a limit of `require`. No other pruned run has a cause."""
        return self.status == "pruned" and self.cause is not None


def _has_no_second_attempts(runs: tuple[Run, ...]) -> bool:
    """First attempts are in the order of their repeats, so this needs no look at the runs in between."""
    return not runs or runs[-1].repeat - runs[0].repeat == len(runs) - 1


def _last_attempts(runs: tuple[Run, ...]) -> tuple[Run, ...]:
    return runs if _has_no_second_attempts(runs) else tuple({run.repeat: run for run in runs}.values())


def _positions(runs: tuple[Run, ...], repeat: int) -> list[int]:
    if _has_no_second_attempts(runs):
        return [repeat - runs[0].repeat]
    return [position for position, run in enumerate(runs) if run.repeat == repeat]


@dataclass(frozen=True, eq=False)
class TrialRecord:
    """A setting, its runs, and what the objectives make of them."""

    number: int
    point: Point
    """As it was drawn. `shrink` may have changed a run's parameters since."""
    runs: tuple[Run, ...]
    status: Status = "pending"
    scores: tuple[float, ...] = ()
    """One for each objective, or none at all."""
    metric: str | None = None
    error: str | None = None
    cause: str | None = None
    code: str | None = None
    """Where that differs from trial to trial."""
    reseed: bool = False
    """Whether the notebook's own generators get its seed."""
    lost: bool = False
    """It was running when its kernel died."""
    resumed_after_loss: bool = False
    """It was resumed after that, and has not finished a run since."""
    declined: bool = False
    """The user stopped this very trial."""
    hints: Mapping[str, Hint] = field(default_factory=dict)
    """For the parameters that it may ask for. Once it has finished, only those of `start_from` are left."""
    centred: bool = False
    """Those that have no hint are drawn near the middle."""
    refit_of: int | None = None
    extends: int | None = None
    """For a refit that trains further: the trial whose end it starts from."""
    baseline: str = ""
    """If it ran as the user's own setting: the revision's `baseline` at that time."""
    imported: bool = False
    """It comes from the study of another tuner, and did not run here."""
    confirm_runs: tuple[Run, ...] = ()
    """Its runs on fresh seeds. Their repeats are numbered on from its own."""
    confirmed_repeats: int = 0
    """How many of those count. The others are from a confirmation that has not ended."""
    confirmed_scores: tuple[float, ...] = ()

    @property
    def purpose(self) -> Purpose:
        return self.runs[0].purpose

    @property
    def all_runs(self) -> tuple[Run, ...]:
        return self.runs + self.confirm_runs

    @cached
    def current(self) -> tuple[Run, ...]:
        """The last attempt at each of its own repeats."""
        return _last_attempts(self.runs)

    @property
    def confirmations(self) -> tuple[Run, ...]:
        """The last attempt at each repeat on a fresh seed."""
        return _last_attempts(self.confirm_runs)

    @cached
    def confirmed(self) -> "TrialRecord | None":
        """The trial as its confirmations show it: they take the place of its own runs."""
        runs = self.confirmations[: self.confirmed_repeats]
        return TrialRecord(self.number, self.point, runs) if runs else None

    @property
    def failed_confirmation(self) -> bool:
        return self.confirmed is not None and any(run.status != "ok" for run in self.confirmed.runs)

    @cached
    def waiting_runs(self) -> list[Run]:
        return [run for run in self.confirm_runs or self.runs if run.status == "pending"]

    @cached
    def running_runs(self) -> list[Run]:
        return [run for run in self.confirm_runs or self.runs if run.status == "running"]

    @property
    def busy_with(self) -> Purpose | None:
        """The purpose of its runs that have yet to end, if it has any."""
        if self.status in UNFINISHED:
            return self.purpose
        return "confirm" if self.confirm_runs and (self.waiting_runs or self.running_runs) else None

    @cached
    def run(self) -> Run:
        """The run that stands for the trial: one that ended it, else one that goes on, else the first."""
        runs = self.current
        if len(runs) == 1:
            return runs[0]
        ending = (run for run in runs if run.started and (run.status in BAD or run.status == "pruned"))
        return next(ending, None) or next((run for run in runs if run.status == "running"), runs[0])

    def _is_a_confirmation(self, repeat: int) -> bool:
        return bool(self.confirm_runs) and repeat >= self.confirm_runs[0].repeat

    def only(self, repeat: int) -> "TrialRecord":
        """The trial as if it had no other repeats."""
        if len(self.runs) == 1 and not self.confirm_runs:
            return self
        runs = self.confirm_runs if self._is_a_confirmation(repeat) else self.runs
        attempts = tuple(runs[position] for position in _positions(runs, repeat))
        return dataclasses.replace(self, runs=attempts, confirm_runs=())

    @property
    def params(self) -> dict[str, Any]:
        return self.run.params

    @property
    def started(self) -> float:
        return min((run.started for run in self.current if run.started), default=0.0)

    @property
    def duration(self) -> float:
        return sum(run.duration for run in self.current)

    @property
    def peak_memory(self) -> int:
        return max(run.peak_memory for run in self.current)

    @property
    def peak_gpu_memory(self) -> int | None:
        return max((run.peak_gpu_memory for run in self.current if run.peak_gpu_memory is not None), default=None)

    @property
    def screening_run(self) -> Run | None:
        """Only a trial with one repeat is ever screened."""
        return next((run for run in self.runs if run.is_screened), None) if len(self.current) == 1 else None

    @property
    def score(self) -> float | None:
        return self.scores[0] if self.scores else None

    @property
    def attempts(self) -> list[Attempt]:
        runs = self.only(self.run.repeat).runs
        ended = (run for run in runs if run.started and run.status not in UNFINISHED and not run.displaced)
        return [
            Attempt(run.params, self.status if run is self.run else run.status, run.peak_memory, run.duration)
            for run in ended
        ]

    @cached
    def largest_known_peak(self) -> int | None:
        """The most memory of any run that went on for long enough to show its peak."""
        telling = (run for run in self.all_runs if run.status not in _WITHOUT_A_PEAK or run.displaced == "evicted")
        return max((run.peak_memory for run in telling if run.started or run.status != "pruned"), default=None)

    def with_run(self, run: Run) -> "TrialRecord":
        """The trial with this run in place of the last attempt at its repeat."""
        is_a_confirmation = self._is_a_confirmation(run.repeat)
        runs = list(self.confirm_runs if is_a_confirmation else self.runs)
        runs[_positions(self.confirm_runs if is_a_confirmation else self.runs, run.repeat)[-1]] = run
        if is_a_confirmation:
            return dataclasses.replace(self, confirm_runs=tuple(runs))
        return dataclasses.replace(self, runs=tuple(runs))

    def with_attempt(self, run: Run) -> "TrialRecord":
        if run.purpose == "confirm":
            return dataclasses.replace(self, confirm_runs=(*self.confirm_runs, run))
        return dataclasses.replace(self, runs=(*self.runs, run))
