"""Seconds of a sweep, without the breaks in which nothing ran, as between two runs of its cell."""

import bisect
from collections.abc import Iterable
from typing import NamedTuple

from labtrials.core.trials import TrialRecord

# A shorter gap is the search's or a worker's start, which is part of what the sweep took.
_SHORTEST_BREAK = 2.0


class _Span(NamedTuple):
    start: float
    end: float
    seconds_before: float = 0.0


class Clock:
    def __init__(self, trials: Iterable[TrialRecord] = ()) -> None:
        self._spans: list[_Span] = []
        self.add(trials)

    def add(self, trials: Iterable[TrialRecord]) -> bool:
        """Takes in new or changed trials. Returns whether that has moved the times of earlier ones."""
        runs = [_Span(run.started, run.ended) for trial in trials for run in trial.runs if run.started]
        before, merged = self._spans, list[_Span]()
        for span in sorted(before + runs):
            if not merged:
                merged.append(span)
            elif span.start < merged[-1].end + _SHORTEST_BREAK:
                merged[-1] = merged[-1]._replace(end=max(merged[-1].end, span.end))
            else:
                last = merged[-1]
                merged.append(span._replace(seconds_before=last.seconds_before + last.end - last.start))
        self._spans = merged
        return any(self.seconds_at(span.start) != span.seconds_before for span in before[-1:])

    def seconds_at(self, time_of_day: float) -> float:
        begun = bisect.bisect_right(self._spans, time_of_day, key=lambda span: span.start)
        if not begun:
            return 0.0
        span = self._spans[begun - 1]
        # A running trial's duration is up to a second old.
        return span.seconds_before + (min(time_of_day, span.end + 1) - span.start)
