"""The messages between a sweep and whatever runs its trials."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from labtrials.core.space import Point


class Rung(NamedTuple):
    step: float
    bar: float
    since: float
    """A trial's pace is what it has gained from this earlier step to `step`."""
    reach: float
    """How many times that it may still gain."""


@dataclass(frozen=True)
class PruneRule:
    """Stop at a rung if the best value so far, times `sign`, is above its bar, and not on pace to get below `goal`."""

    metric: str
    sign: int
    rungs: tuple[Rung, ...]
    goal: float


@dataclass(frozen=True)
class RunSpec:
    """Run one attempt of a trial."""

    number: int
    params: dict[str, Any] = field(default_factory=dict)
    point: Point = field(default_factory=dict)
    labelled: tuple[str, ...] = ()
    """The parameters for which `params` has only a label, so that the worker must look up the value."""
    seed: int = 0
    files: str = ""
    artifacts: str = ""
    threads: int = 1
    gpus: tuple[str, ...] | None = None
    prune: PruneRule | None = None
    to_come: int = 0
    """How many more orders are expected, so that their workers can be made ready."""
    probe: bool = False
    """Only evaluate the cell's dimensions."""


@dataclass(frozen=True)
class Cancel:
    number: int


@dataclass(frozen=True)
class Limits:
    memory: int | None = None
    trial_timeout: float | None = None
    stall: float | None = None


@dataclass
class Result:
    """What the trial's code came to, as its worker saw it."""

    kind: Literal["returned", "raised", "exhausted", "exited", "pruned"]
    returned: dict[str, float] = field(default_factory=dict)
    assigned: dict[str, float] = field(default_factory=dict)
    restored: dict[str, float] = field(default_factory=dict)
    """The logs of the epoch whose weights Keras restored."""
    fits: int = 0
    value: Any = None
    summary: str = ""
    cause: str = ""
    traceback: str = ""


class Mark(NamedTuple):
    """What a trial held when it logged a step."""

    step: float
    memory: int
    threads: int
    descriptors: int
    children: int = 0
    validation_growth: int | None = None
    epoch: bool = False
    also_charged: int = 0
    """What counts against the cap besides `memory`: inherited pages that were written to."""


class Text(NamedTuple):
    stream: Literal["stdout", "stderr"]
    text: str


class Display(NamedTuple):
    """A rich output, or with no `data`, a request to clear the outputs."""

    data: dict[str, Any] | None
    metadata: dict[str, Any] | None = None
    display_id: str | None = None
    update: bool = False


class Growth(NamedTuple):
    """What tracemalloc saw, in bytes a step."""

    traced: float
    lines: list[tuple[str, float]]


@dataclass
class Update:
    """What is new about a running trial."""

    number: int
    pid: int | None = None
    points: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    outputs: list[Text | Display] = field(default_factory=list)
    memory: tuple[float, int] | None = None
    gpu_memory: int | None = None
    peak: int = 0
    idle: float = 0.0
    marks: list[Mark] = field(default_factory=list)
    growth: Growth | None = None
    progress: tuple[float | None, str] | None = None
    warnings: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)


Verdict = Literal["cap", "machine", "system", "timeout", "stalled", "cancelled", "evicted", "lost", "lost again"]


@dataclass
class Ended:
    """A worker is gone. `verdict` is why it was ended from outside, if it was."""

    number: int
    result: Result | None = None
    verdict: Verdict | None = None
    exit_code: int | None = None
    complete: bool = False
    """The worker got through all that follows the result, such as saving artifacts."""
    stacks: str = ""
    peak: int = 0
    cap: int | None = None
    duration: float = 0.0
    leftovers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Machine:
    free: int
    """Memory that trials can still take."""
    pool: int
    """The same, with what they hold already."""
    cap: int


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Fatal:
    """No more trials can run."""

    text: str


Event = Update | Ended | Machine | Notice | Fatal
