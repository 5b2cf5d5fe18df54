"""What a controller needs from whatever runs its trials."""

import abc
from dataclasses import dataclass

from labtrials.core.messages import Cancel, Event, Notice, Response, RunSpec


@dataclass(frozen=True)
class Placement:
    isolation: str = "auto"
    gpus: tuple[str, ...] | None = None
    gpus_per_trial: int = 1


@dataclass(frozen=True)
class Demand:
    """What a run is expected to need."""

    peak: int = 0
    measured: bool = False
    """Else `peak` is only a bound."""
    sharing: int = 1
    """How many of the sweep's runs divide the cores."""
    insists: bool = False
    """The user has said how many run at once, so it need not leave cores to other sweeps."""
    largest: int | None = None
    """If `peak` is foreseen for this very setting: what to expect of the runs for which it was not."""
    gpu_peak: int = 0


class Executor(abc.ABC):
    """Any thread may call `wake`. The user's calls `open` and `serve`, and the controller's the rest."""

    in_kernel = False
    last_raised: BaseException | None = None
    """In the kernel: what a trial raised, for a post-mortem debugger."""

    @abc.abstractmethod
    def open(self) -> list[Notice]:
        """Takes its snapshot of the notebook, the first time only. Returns what the user should know about it."""

    @abc.abstractmethod
    def slots(self) -> int:
        """How many trials `workers="auto"` runs at once."""

    @abc.abstractmethod
    def reserve(self, run: int, demand: Demand) -> bool:
        """Holds room for a run, if there is any. `start` or `release` follows."""

    @abc.abstractmethod
    def release(self, run: int) -> None: ...

    @abc.abstractmethod
    def start(self, spec: RunSpec, demand: Demand) -> None:
        """One `Ended` follows, whatever happens, unless a `Fatal` does."""

    @abc.abstractmethod
    def send(self, command: Cancel | Response) -> None: ...

    @abc.abstractmethod
    def receive(self, timeout: float) -> list[Event]: ...

    @abc.abstractmethod
    def wake(self) -> None:
        """Makes `receive` return now."""

    @abc.abstractmethod
    def close(self) -> None:
        """Does nothing the second time."""

    def serve(self) -> None:  # noqa: B027
        """Called again and again by the user's thread while it waits for the sweep."""
