"""Whether one more trial fits on a machine."""

from labtrials.core.messages import Ended, Event, Machine, Update


class Admission:
    def __init__(self) -> None:
        self.pool: int | None = None
        self.held: dict[int, int] = {}
        """The memory of each running trial."""

    def note(self, event: Event) -> None:
        if isinstance(event, Machine):
            self.pool = event.pool
        elif isinstance(event, Update) and event.memory and event.number in self.held:
            self.held[event.number] = event.memory[1]
        elif isinstance(event, Ended):
            del self.held[event.number]

    def has_room(self, expected_peak: int) -> bool:
        promised = sum(max(held, expected_peak) for held in self.held.values())
        return not self.held or (self.pool is not None and promised + expected_peak <= self.pool)
