"""Trials and their runs. A record never changes: the controller puts a new one in its place."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from labtrials.core.curves import NO_DETAIL, Detail, StoredDetail
from labtrials.core.dimensions import Dimension
from labtrials.core.measurements import Measurement
from labtrials.core.messages import Displacement, Growth, Mark, Progress
from labtrials.core.released_scores import with_candidates
from labtrials.core.space import Point
from labtrials.core.suggestions import Hint
from labtrials.core.units import count_of, format_size

Status = Literal[
    "pending", "running", "ok", "pruned", "failed", "diverged", "crashed", "oom", "timeout", "stalled", "cancelled"
]
UNFINISHED = frozenset({"pending", "running"})
BAD = frozenset({"failed", "diverged", "crashed", "oom", "timeout", "stalled"})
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


@dataclass(frozen=True, eq=False)
class Run:
    """One process that ran for a trial, or is to. Its status is `ok` if its code returned, with a score or without."""

    params: dict[str, Any]
    seed: int
    repeat: int = 0
    """The runs of one repeat are attempts, of which the last one counts."""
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
    screened_at: float = 0.0
    """If it was only to be screened: the share of its length at which it was stopped."""
    infeasible: bool = False
    """It broke a constraint of its Optuna study."""
    error: str | None = None
    cause: str | None = None
    """The failure without its particulars, equal for runs that failed the same way."""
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

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update({"measurements": {}} | with_candidates(fields))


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
    declined: bool = False
    """The user stopped this very trial."""
    hints: Mapping[str, Hint] = field(default_factory=dict)
    """For the parameters that it may ask for. Once it has finished, only those of `start_from` are left."""
    centred: bool = False
    """Those that have no hint are drawn near the middle."""
    origin: int | None = None
    """It is that trial again with other values, and no part of the search."""

    @functools.cached_property
    def current(self) -> list[Run]:
        """The last attempt at each repeat."""
        return list({run.repeat: run for run in self.runs}.values())

    @functools.cached_property
    def run(self) -> Run:
        """The one that stands for it: one that ended it, else one that goes on, else the first."""
        if len(runs := self.current) == 1:
            return runs[0]
        ending = (run for run in runs if run.started and run.status in (*BAD, "pruned"))
        return next(ending, None) or next((run for run in runs if run.status == "running"), runs[0])

    def only(self, repeat: int) -> "TrialRecord":
        """As if it had no other repeats."""
        if len(self.current) == 1:
            return self
        return dataclasses.replace(self, runs=tuple(run for run in self.runs if run.repeat == repeat))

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
        return next((run for run in self.runs if run.screened_at), None)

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

    def with_run(self, run: Run) -> "TrialRecord":
        """In place of the last attempt at its repeat."""
        at = max(index for index, each in enumerate(self.runs) if each.repeat == run.repeat)
        return dataclasses.replace(self, runs=(*self.runs[:at], run, *self.runs[at + 1 :]))
