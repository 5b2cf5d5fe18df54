"""What can be asked of a controller."""

from dataclasses import dataclass
from typing import Any

from labtrials.core.messages import Notice
from labtrials.core.space import Point
from labtrials.executors.executor import Executor
from labtrials.tuning.proposer import Request


@dataclass(frozen=True)
class Submit:
    """One trial at a given point. What is None is as for a trial that the search proposes."""

    point: Point
    params: dict[str, Any] | None = None
    seed: int | None = None
    reseed: bool = True
    number: int | None = None
    code: str | None = None


Work = Request | Submit


@dataclass(frozen=True)
class Begin:
    """For an idle sweep. From here on the executor is the controller's to close."""

    executor: Executor
    work: tuple[Work, ...] = ()
    notices: tuple[Notice, ...] = ()
    echo: bool = False
    """The trials' output goes to the outbox too."""
    expected: int | None = None
    """With this, it waits for about so many more submissions, until it is stopped."""


@dataclass(frozen=True)
class Add:
    """Its answer is the next trial's number, or None if the sweep is no longer running."""

    work: tuple[Work, ...]


@dataclass(frozen=True)
class Stop:
    pass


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


Command = Begin | Add | Stop | CancelTrial | Pause | SetWorkers | Save | Notice
