"""What can be asked of a controller."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from labtrials.core.messages import Answer, Notice
from labtrials.core.records import Confirmation, TrialRecord
from labtrials.core.space import Point
from labtrials.core.suggestions import Hint
from labtrials.executors.executor import Executor
from labtrials.search.selection import Search
from labtrials.storage.folders import Folders


@dataclass(frozen=True, eq=False)
class Request:
    """For `count` more trials: first at `starts`, whose missing keys are drawn, and then as `search` says."""

    count: int
    search: Search
    starts: tuple[Point, ...] = ()


@dataclass(frozen=True)
class Submit:
    """One trial at a given point. What is None is as for a trial that the search proposes."""

    point: Point
    """Its keys for suggested parameters are proposals."""
    params: dict[str, Any] | None = None
    seed: int | None = None
    reseed: bool = True
    number: int | None = None
    code: str | None = None
    hints: Mapping[str, Hint] = field(default_factory=dict)
    """Other than the search's."""
    context: Any = None
    centred: bool = False
    """Those that nothing is known of are drawn near the middle."""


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


@dataclass(frozen=True)
class Adopt:
    """A trial that ran again in a study of its own, with its files there. The answer is its number here."""

    trial: TrialRecord
    folders: Folders


Command = Begin | Add | Stop | CancelTrial | Pause | SetWorkers | Save | Notice | Answer | Adopt | Confirmation
