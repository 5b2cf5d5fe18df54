"""What the user logs with `lt.log`: which weights each value measured, and where its steps started again."""

import collections
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from labtrials.core.measurements import Measurement
from labtrials.integrations.base import Digest
from labtrials.scoring import fits, names

Points = Mapping[str, tuple[float, float]]

_MOST_SEGMENTS = 100
_MOST_WATCHED = 3


class OwnLoop:
    """A model is watched from when its state is first saved, since only a saved state can be loaded again."""

    def __init__(self, may_be_the_score: Callable[[str], bool]) -> None:
        self._may_be_the_score = may_be_the_score
        self.latest: dict[str, tuple[float, float]] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._segments: dict[str, list[tuple[float, float]]] = {}
        self._watched: list[tuple[weakref.ref[Any], Digest]] = []
        self._by_weights: dict[int, dict[str, tuple[float, float]]] = {}
        self._unplaced: dict[str, tuple[float, float]] = {}
        """The latest points whose weights were not read. The next state that is saved is taken to be theirs."""
        self._was_just_saved = False
        self._loaded: tuple[int, bool] | None = None
        """The weights that were loaded last, and whether into a watched model."""
        self._logged_since: set[str] = set()
        self.on_placed: Callable[[int, Points], None] = lambda weights, points: None

    def recall(self, notes: Iterable[tuple[int, Points]]) -> None:
        """What the run that this one resumes had measured, since this one may end on its best weights."""
        for weights, points in notes:
            self._by_weights.setdefault(weights, {}).update(points)

    def logged(self, points: Points, restarted: Sequence[str]) -> None:
        self.latest |= points
        relevant = [name for name in points if self._may_be_the_score(name)]
        if self._loaded:
            self._logged_since.update(points)
        for name in relevant:
            self._counts[name] += 1
            segments, value = self._segments.setdefault(name, []), points[name][1]
            if not segments or (name in restarted and len(segments) < _MOST_SEGMENTS):
                segments.append((value, value))
            segments[-1] = (segments[-1][0], value)
        if relevant:
            # A bare `loss` is often logged for each batch, where reading the weights every time would show.
            self._place(points, may_read=relevant != ["loss"] or self._was_just_saved)

    def _place(self, points: Points, may_read: bool) -> None:
        if not self._watched or not may_read:
            self._unplaced |= points
            return
        self._was_just_saved = False
        for name in points:
            self._unplaced.pop(name, None)
        for reference, digest in self._watched:
            if (weights := digest(reference())) is not None:
                self._by_weights.setdefault(weights, {}).update(points)
                self.on_placed(weights, points)

    def _watches(self, model: Any) -> bool:
        return any(reference() is model for reference, _ in self._watched)

    def model_was_saved(self, model: Any, digest: Digest) -> None:
        self._was_just_saved = True
        if not self._watches(model):
            alive = [each for each in self._watched if each[0]() is not None]
            self._watched = [*alive, (weakref.ref(model), digest)][-_MOST_WATCHED:]
        if self._unplaced and (weights := digest(model)) is not None:
            self._by_weights[weights] = self._unplaced | self._by_weights.get(weights, {})
            self.on_placed(weights, self._by_weights[weights])
            self._unplaced = {}

    def model_was_loaded(self, model: Any, digest: Digest) -> None:
        if not (self._counts or self._by_weights) or (weights := digest(model)) is None:
            return
        if weights in self._by_weights or self._watches(model):
            self._loaded, self._logged_since = (weights, self._watches(model)), set()

    def _left_with(self, kept: Sequence[Any]) -> tuple[int | None, set[str]]:
        """The weights that the trial has gone back to, and the names whose latest value is of those already."""
        copies = (digest(each) for each in kept if not self._watches(each) for _, digest in self._watched)
        copy = next((weights for weights in copies if weights in self._by_weights), None)
        if copy is not None and not any(map(self._watches, kept)):
            return copy, self._logged_since if self._loaded and self._loaded[0] == copy else set()
        return self._loaded[0] if self._loaded else None, self._logged_since

    def settle(self, kept: Sequence[Any]) -> dict[str, Measurement]:
        """Only for the names whose last value is not simply right."""
        weights, fresh = self._left_with(kept)
        then = self._by_weights.get(weights, {}) if weights is not None else {}
        found = {}
        for name in (name for name in then | self.latest if weights is not None and name not in fresh):
            step, value = then.get(name) or self.latest[name]
            if name not in self.latest or step != self.latest[name][0]:
                origin = f"at step {step:g}, the weights that were restored"
                found[name] = dataclasses.replace(names.by_its_name(name, value), origin=origin)
            elif name not in then and self._counts[name] > 1:
                doubt = "it loaded weights at the end for which nothing had been logged"
                found[name] = dataclasses.replace(names.by_its_name(name, value), doubt=doubt)
        for name in (name for name, segments in self._segments.items() if fits.begins_afresh(segments)):
            doubt = f"it logs {len(self._segments[name])} fits whose steps start again, which may be folds"
            found[name] = dataclasses.replace(names.by_its_name(name, self.latest[name][1]), doubt=doubt)
        return found
