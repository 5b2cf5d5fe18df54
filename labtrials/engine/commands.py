"""What can be asked of a controller."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from labtrials.core.dimensions import Dimension
from labtrials.core.messages import Answer, Notice
from labtrials.core.space import Space
from labtrials.core.trials import Purpose, TrialRecord
from labtrials.engine.failures import FailureClassifier
from labtrials.engine.plan import Plan
from labtrials.executors.executor import Executor
from labtrials.results.snapshot import BlendSummary
from labtrials.search.requests import Request, Submit


@dataclass(frozen=True)
class Confirm:
    """Runs these trials on fresh seeds, each until it has so many such runs. They count once all have ended."""

    repeats_by_trial: Mapping[int, int]


@dataclass(frozen=True)
class Resume:
    """Goes on with a trial that was cut off, and that the search would not propose."""

    number: int


Work = Request | Submit | Confirm | Resume


@dataclass(frozen=True)
class Begin:
    """Starts a batch. From here on the executor is the controller's to close. The answer is the next trial's number."""

    plan: Plan
    executor: Executor
    space: Space
    """With the user's objects, which the state of a loaded sweep lacks."""
    classifier: FailureClassifier
    tidy: Callable[[str], str]
    """Names files in a traceback as the user knows them."""
    work: tuple[Work, ...] = ()
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Add:
    """More for the running search. The answer is the next trial's number, or None if it is no longer running."""

    work: tuple[Work, ...]


@dataclass(frozen=True)
class Import:
    """Finished trials of another tuner's study, with the dimensions that they asked for."""

    trials: tuple[TrialRecord, ...]
    suggested: Mapping[str, Dimension]


@dataclass(frozen=True)
class CatchUp:
    """Takes in what another kernel, or another run of the cell, has added to the store."""


@dataclass(frozen=True)
class Stop:
    purpose: Purpose | None = None
    """By default, all that the sweep is running."""


@dataclass(frozen=True)
class CancelTrial:
    number: int


@dataclass(frozen=True)
class Pause:
    paused: bool


@dataclass(frozen=True)
class SetWorkers:
    count: int | None


@dataclass(frozen=True)
class Save:
    """Tries at once to store what is waiting in memory."""


@dataclass(frozen=True)
class More:
    """More trials for the running search, with the code and data that it has."""

    count: int


@dataclass(frozen=True)
class Watch:
    """Another process is showing the sweep, so its progress is worth storing often."""


@dataclass(frozen=True)
class Follow:
    """Another process is running the sweep. Until that ends, the state is read from the store."""


@dataclass(frozen=True)
class Fingerprinted:
    """An unnamed sweep has read its code and data."""

    parts: Mapping[str, str]


@dataclass(frozen=True)
class Blended:
    """Its trials have been blended. The views say so for as long as this kernel has the sweep."""

    blend: BlendSummary


Steering = Stop | CancelTrial | Pause | SetWorkers | More | Watch
"""What another process can ask. Their fields are plain data."""
Command = Begin | Add | Import | CatchUp | Save | Follow | Fingerprinted | Blended | Notice | Answer | Steering
