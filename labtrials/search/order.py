"""How a seeded search stays the same in whatever order its trials end.

It hears results only in the order that the trials began, and only when it must: each new trial is proposed from all
results but those of the latest few. So no proposal depends on which of those few have happened to end.
"""

import collections
import dataclasses
import math

from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.results.snapshot import Snapshot

_TRIALS_AHEAD_FOR_A_WORKER = 1.25


def lag_for(workers: int, repeats: int = 1) -> int:
    """How many trials may have begun whose results have not been heard.

    With only as many as there are workers, each would stand idle behind a long trial. With many more, the search
    would know less. A trial with several repeats keeps several workers busy.
    """
    runs = int(_TRIALS_AHEAD_FOR_A_WORKER * workers)
    return runs if repeats == 1 or workers == 1 else math.ceil(runs / repeats) + 1


class FixedOrder:
    def __init__(self, state: Snapshot) -> None:
        self._known = state
        self.unheard: collections.deque[int] = collections.deque()

    def known(self, state: Snapshot) -> Snapshot:
        """The sweep as the search may know it: a trial that it has not heard of is as it was when it began."""
        if self._known.revision is not state.revision or self._known.batches is not state.batches:
            self._known = dataclasses.replace(self._known, revision=state.revision, batches=state.batches)
        return self._known

    def began(self, state: Snapshot, trial: TrialRecord) -> None:
        self._known = self.known(state).with_trial(trial)
        self.unheard.append(trial.number)

    def next_result(self, state: Snapshot) -> TrialRecord | None:
        """The earliest trial that has not been heard, if it has ended."""
        trial = state.trial(self.unheard[0])
        return trial if trial and trial.status not in UNFINISHED else None

    def hear(self, state: Snapshot, trial: TrialRecord) -> None:
        self.unheard.remove(trial.number)
        self._known = self.known(state).with_trial(trial)

    def rescore(self, state: Snapshot) -> None:
        """The metric has changed, and with it the trials that have been heard."""
        known = self.known(state)
        heard = {trial.number: state.trial(trial.number) for trial in known.trials if trial.number not in self.unheard}
        self._known = known.with_trials(heard.get(trial.number) or trial for trial in known.trials)

    def has_shown_endless_values(self, state: Snapshot) -> bool:
        """Whether the earliest trial that has not been heard has asked for a parameter that no search can use up."""
        trial = state.trial(self.unheard[0]) if self.unheard else None
        asked_for = state.suggestions(trial.runs).values() if trial else ()
        return any(dimension.size is None for _, dimension in asked_for)
