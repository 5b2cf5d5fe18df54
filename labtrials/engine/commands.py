"""What can be asked of a controller."""

from dataclasses import dataclass

from labtrials.core.messages import Answer, Notice
from labtrials.core.revisions import Confirmation
from labtrials.core.trials import TrialRecord
from labtrials.executors.executor import Executor
from labtrials.search.requests import Request, Submit
from labtrials.storage.folders import Folders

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
