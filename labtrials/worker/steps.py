"""The steps of a run's metrics, which go on rising across several fits."""

from dataclasses import dataclass

_SHORTEST_FIT = 4
"""Shorter ones are taken for parts of one, as when `fit` is called for each epoch."""


@dataclass(slots=True)
class _Count:
    first: float
    latest: float
    offset: float = 0


class Steps:
    def __init__(self) -> None:
        self.next: dict[str, float] = {}
        self.clock = ""
        """The first metric. Others can count in other steps, such as batches and epochs."""
        self.fit = 0
        self.first_fit: dict[str, float] = {}
        self.restarted: list[str] = []
        """The metrics whose steps have just started again. Its reader empties it."""
        self._counts: dict[str, _Count] = {}
        self._ticks = 0

    def begin_a_fit(self) -> None:
        if self._ticks >= _SHORTEST_FIT:
            self.fit, self.first_fit = self.fit + 1, self.first_fit or dict(self.next)
        self._ticks = 0

    def place(self, name: str, step: float | None) -> float:
        self.clock = self.clock or name
        at = self.next.get(name, 0) if step is None else self._onward(name, step)
        self.next[name] = at + 1
        self._ticks += name == self.clock
        return at

    def _onward(self, name: str, step: float) -> float:
        if (count := self._counts.get(name)) is None:
            count = self._counts[name] = _Count(step, step)
        if step <= count.first < count.latest:
            count.offset = self.next[name] - (count.first == 1)
            self.restarted.append(name)
            if name == self.clock:
                self.begin_a_fit()
        count.latest = step
        return step + count.offset
