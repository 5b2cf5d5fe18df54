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
from labtrials.search.requests import Request, Submit


@dataclass(frozen=True)
class Confirm:
    """Runs these trials on fresh seeds, each until it has so many such runs. They count once all have ended."""

    repeats_by_trial: Mapping[int, int]


Work = Request | Submit | Confirm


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


Command = Begin | Add | Import | CatchUp | Stop | CancelTrial | Pause | SetWorkers | Save | Notice | Answer
