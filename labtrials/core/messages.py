"""The messages between a sweep and its runs. They are the same on pipes and on Dask.

controller ─ SupervisorCommand ▶ supervisor ── RunSpec, Response ──▶ worker
           ◀────── Event ──────            ◀── Report ──
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from labtrials.core.dimensions import Dimension
from labtrials.core.measurements import Measurement
from labtrials.core.space import Point
from labtrials.core.suggestions import Hint


class Rung(NamedTuple):
    step: float
    threshold: float
    since: float
    """A trial's pace is what it has gained from this earlier step to `step`."""
    reach: float
    """How many times that gain the trial may still make before its end."""


class LowFidelity(NamedTuple):
    """Where a trial that is only screened stops: at this share of its length."""

    share: float
    step: float | None = None
    """Of the rule's metric. Until the length is known there is none, and only a tracked fit can tell its share."""


@dataclass(frozen=True)
class PruneRule:
    """Stop at a rung if the best value so far, times `sign`, is above its threshold, and not on pace for `goal`."""

    metric: str
    sign: int
    rungs: tuple[Rung, ...]
    goal: float
    first_fit_threshold: float | None = None
    """In place of rungs, for trials that fit several times: it holds for the first fit, when the second begins."""
    low_fidelity: LowFidelity | None = None
    like: Measurement | None = None
    """What the curves that set the thresholds were. One on another scale is not held to them."""
    by_heading: bool = False
    """In place of rungs, for trials that stop early: stop once the curve is heading for an end above `goal`."""
    seconds_left: float = float("inf")
    """Of the sweep's budget. A curve that could not reach `goal` in that time is stopped too."""


Unseen = Literal["refuse", "draw", "middle", "baseline"]
"""A baseline is refused too, since a drawn value would not be the user's own."""


@dataclass(frozen=True)
class RunSpec:
    """Start one run of a trial."""

    run: int
    """Names the run in all later messages."""
    number: int = 0
    """The trial's."""
    params: dict[str, Any] = field(default_factory=dict)
    point: Point = field(default_factory=dict)
    labelled: tuple[str, ...] = ()
    """The parameters for which `params` has only a label, so that the worker must look up the value."""
    declared: dict[str, str] = field(default_factory=dict)
    """In an open space: the dimensions, in words, that `params` were drawn from."""
    hints: dict[str, Hint] = field(default_factory=dict)
    """For the parameters that it may ask for."""
    unseen: Unseen = "refuse"
    """What becomes of one that has no hint."""
    setting_seed: str = ""
    repeat: int = 0
    """What `lt.current().repeat` gives: the run's fold."""
    context: Any = None
    """For its job, from whoever submitted it."""
    seed: int = 0
    reseed: bool = False
    """The notebook's own generators get the seed too."""
    seeds_libraries: bool = False
    """So do the libraries that would else take a default seed of their own."""
    named_metrics: tuple[str, ...] = ()
    infers_the_score: bool = True
    files: str = ""
    artifacts: str = ""
    checkpoints: str = ""
    """The folder for the checkpoints that we take of its fits."""
    resumed: bool = False
    extends: bool = False
    """It is to go on from where a finished run ended, and must not start from nothing."""
    next_steps: dict[str, float] = field(default_factory=dict)
    """For a resumed run: the step at which each of its curves so far would go on."""
    journal: str = ""
    """The file in which this kernel's runs note what they write."""
    is_one_of_many: bool = False
    """It is no single run, which may mean to go on from an earlier one's checkpoint."""
    is_among_the_first: bool = False
    """Of those that its sweep has run since it began or went on."""
    is_alone: bool = False
    """No other run of its sweep goes on beside it."""
    threads: int = 1
    gpus: tuple[str, ...] | None = None
    prune: PruneRule | None = None
    waits_for_rules: bool = False
    """However busy the kernel is. Going on without the latest rule would keep a seed from repeating its sweep."""
    to_come: int = 0
    """How many more runs are expected, so that their workers can be made ready."""
    probe: bool = False
    """Only evaluate the cell's dimensions."""


@dataclass(frozen=True)
class Cancel:
    run: int


class AskRule(NamedTuple):
    """A run has reached a rung, and waits to hear what the trials that have ended since its start make of that."""

    run: int
    must_be_answered: bool = False


@dataclass(frozen=True)
class NewRule:
    run: int
    rule: PruneRule | None


class Ask(NamedTuple):
    """A run waits for its source's answer. Only those two know what the bytes mean."""

    run: int
    data: bytes


@dataclass(frozen=True)
class Answer:
    run: int
    data: bytes


class Suspects(NamedTuple):
    """A run's code has ended, and it waits to hear whether one beside it may have spoiled it through these files."""

    run: int
    written: tuple[str, ...]
    """They changed while it ran, by means that give no run a copy of its own."""
    exposed: tuple[str, ...]
    """It has its own copies of these, but may have read another run's by such means."""
    constant: tuple[str, ...]
    """Of those that were written, the ones that its code spells out."""
    read_its_number: bool


@dataclass(frozen=True)
class Spoiled:
    run: int
    is_spoiled: bool


Question = AskRule | Ask | Suspects
Response = NewRule | Answer | Spoiled


@dataclass(frozen=True)
class Neighbours:
    """The usage files of this kernel's other supervisors."""

    paths: tuple[str, ...]


SupervisorCommand = RunSpec | Cancel | Response | Neighbours


class FileUse(NamedTuple):
    """The files that a run has opened through Python."""

    read: tuple[str, ...] = ()
    """Less those that it had written itself, unless it did that to fill a cache."""
    written: tuple[str, ...] = ()
    sought: tuple[str, ...] = ()
    """The paths and patterns of files that it would read if they were there."""


class Result(NamedTuple):
    """What the trial's code came to, as its worker saw it."""

    kind: Literal["returned", "raised", "exhausted", "exited", "pruned"]
    returned: Mapping[str, float] = {}
    assigned: Mapping[str, float] = {}
    facts: Mapping[str, Measurement] = {}
    """What is known of its metrics beyond their curves, with their values for the model that it is left with."""
    maximize: bool | None = None
    """For its `score`, if that was computed from measures of known direction."""
    judged_apart: bool = False
    stopped_early: bool = False
    value: Any = None
    summary: str = ""
    """What it raised, or what it returned if that has no number in it."""
    cause: str = ""
    traceback: str = ""
    first_fit: Mapping[str, float] = {}
    """If another followed it: the step of each metric at which that began."""
    read_repeat: bool = False
    infeasible: bool = False
    fidelity: float = 1.0
    files: FileUse = FileUse()
    went_on: bool = False
    """It was resumed, and did start from a checkpoint."""


class Points(NamedTuple):
    """For each of some calls of `log`, a step and a value for each of its metrics."""

    logs: list[dict[str, tuple[float, float]]]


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
    fit: int = 0


class Suggested(NamedTuple):
    """A parameter that the trial has asked for."""

    name: str
    key: Any
    dimension: Dimension
    active: bool
    """Else its `when=` does not hold."""


class Text(NamedTuple):
    stream: Literal["stdout", "stderr"]
    text: str


class Display(NamedTuple):
    """A rich output, or with no `data`, a request to clear the outputs."""

    data: dict[str, Any] | None
    metadata: dict[str, Any] | None = None
    display_id: str | None = None
    update: bool = False


class Progress(NamedTuple):
    share: float
    text: str


class Growth(NamedTuple):
    """What tracemalloc saw, in bytes a step."""

    traced: float
    lines: list[tuple[str, float]]


class Checkpoint(NamedTuple):
    path: str


class Caution(NamedTuple):
    text: str


class Saved(NamedTuple):
    name: str
    succeeded: bool


class Forked(NamedTuple):
    """The worker has a new child."""


class Done(NamedTuple):
    """The worker got through all that follows its result."""

    threads_left: list[str]
    imported: tuple[str, ...] = ()
    """The modules that it had to import, and that a process can import and still fork."""
    serves_again: bool = False
    """It has left nothing behind, and waits for another spec."""
    kept: int = 0
    """The memory that it then holds beyond what a new worker would."""


News = Points | Mark | Suggested | Display | Progress | Growth | Checkpoint | Caution | Saved
Report = News | Forked | Question | Result | Done


@dataclass
class Update:
    """What is new about a run."""

    run: int
    pid: int | None = None
    points: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    suggested: list[Suggested] = field(default_factory=list)
    outputs: list[Text | Display] = field(default_factory=list)
    memory: tuple[float, int] | None = None
    gpu_memory: int | None = None
    peak: int = 0
    idle: float = 0.0
    marks: list[Mark] = field(default_factory=list)
    growth: Growth | None = None
    progress: Progress | None = None
    warnings: list[str] = field(default_factory=list)
    checkpoints: list[str] = field(default_factory=list)
    saves: dict[str, bool] = field(default_factory=dict)
    """Whether each artifact was saved, the last time that this was tried."""


Displacement = Literal["evicted", "refused", "lost", "clashed"]
"""No fault of the trial's: others needed the memory, its process could not be made, its machine went away, or another
run wrote the same file."""
Verdict = Literal["cap", "machine", "system", "timeout", "stalled", "cancelled"] | Displacement


@dataclass
class Ended:
    """A worker is gone. `verdict` is why it was ended from outside, if it was."""

    run: int
    result: Result | None = None
    verdict: Verdict | None = None
    exit_code: int | None = None
    complete: bool = False
    """The worker got through all that follows the result, such as saving artifacts."""
    stacks: str = ""
    peak: int = 0
    cap: int | None = None
    gpu_cap: int | None = None
    """What was free on its devices."""
    duration: float = 0.0
    leftovers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Machine:
    free: int
    """Memory that trials can still take."""
    pool: int
    """The same, with what this kernel's trials hold already."""
    cap: int


@dataclass(frozen=True)
class Notice:
    """A line for the user."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Fatal:
    """No more trials can run."""

    text: str


Event = Update | Question | Ended | Machine | Notice | Fatal
