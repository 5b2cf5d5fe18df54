"""The searchers that learn nothing."""

import random

from labtrials.core.errors import SetupError
from labtrials.core.space import Point, Space
from labtrials.search.history import History, Searcher, random_point, refuse_if_open


class RandomSearcher(Searcher):
    def suggest(self, history: History, rng: random.Random) -> Point:
        return random_point(self.space, rng)


class GridSearcher(Searcher):
    exhaustive = True

    def move_to(self, space: Space) -> None:
        super().move_to(space)
        refuse_if_open(space, "A grid")
        endless = [name for name, axis in space.axes.items() if axis.dimension.size is None]
        if endless:
            raise SetupError(
                f"A grid needs a finite space, but {', '.join(endless)} can take endless values. "
                "Use lt.choice, lt.integer or lt.uniform(..., step=...), or another search."
            )
        self._points = space.points()

    def suggest(self, history: History, rng: random.Random) -> Point | None:
        return next((point for point in self._points if not history.is_taken(point)), None)
