"""What the loop needs from whatever runs its trials."""

import abc

from labtrials.core.messages import Event, RunSpec


class Executor(abc.ABC):
    """`wake` may be called from any thread. `open` is called from the user's, and the rest from the loop's."""

    description = ""
    """A line for the user, if the trials do not run in the usual way."""
    in_kernel = False
    last_raised: BaseException | None = None
    """In the kernel: what a trial raised, for a post-mortem debugger."""

    @abc.abstractmethod
    def open(self) -> None:
        """Takes its snapshot of the notebook. Does nothing the second time."""

    @abc.abstractmethod
    def slots(self) -> int:
        """How many trials `workers="auto"` runs at once."""

    @abc.abstractmethod
    def has_room(self, expected_peak: int) -> bool:
        """Whether one more trial fits beside those that are running."""

    @abc.abstractmethod
    def start(self, order: RunSpec, workers: int, expected_peak: int) -> None:
        """Runs the order with its share of the cores and devices. One `Ended` follows, whatever happens."""

    @abc.abstractmethod
    def cancel(self, number: int) -> None: ...

    @abc.abstractmethod
    def receive(self, timeout: float) -> list[Event]: ...

    @abc.abstractmethod
    def wake(self) -> None:
        """Makes `receive` return now."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def serve(self) -> None:  # noqa: B027
        """Called again and again by the user's thread while it waits for the sweep."""
