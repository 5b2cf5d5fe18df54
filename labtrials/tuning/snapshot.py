"""A sweep at one moment. It never changes, so any thread can read it, for as long as it likes."""

import bisect
import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from labtrials.core.errors import SetupError
from labtrials.core.messages import Machine, Notice
from labtrials.core.plain import canonical
from labtrials.core.records import UNFINISHED, Revision, TrialRecord
from labtrials.core.space import Point, Space

_LIMIT_OF = {"oom": "memory", "timeout": "trial_timeout", "stalled": "stall"}


@dataclass(frozen=True, eq=False)
class Snapshot:
    revision: Revision
    space: Space
    trials: tuple[TrialRecord, ...] = ()
    """By number. `unfinished`, `tally` and `best` follow from them, so change them through `with_trial(s)`."""
    unfinished: tuple[TrialRecord, ...] = ()
    tally: Mapping[str, int] = field(default_factory=dict)
    """The statuses of the finished trials that count."""
    best: TrialRecord | None = None
    phase: Literal["idle", "running", "paused", "stopping"] = "idle"
    first: int = 0
    """How many trials there were when it last began to run."""
    workers: int = 1
    machine: Machine | None = None
    notes: tuple[Notice, ...] = ()
    error: BaseException | None = None
    unsaved: str = ""
    """Why results are waiting in memory, if any are."""

    @property
    def running(self) -> bool:
        return self.phase != "idle"

    @property
    def done(self) -> int:
        return sum(self.tally.values())

    @property
    def counted(self) -> int:
        return self.done + len(self.unfinished)

    @property
    def next_number(self) -> int:
        return self.trials[-1].number + 1 if self.trials else 0

    def _position(self, number: int) -> int:
        return bisect.bisect_left(self.trials, number, key=lambda trial: trial.number)

    def trial(self, number: int) -> TrialRecord | None:
        at = self._position(number)
        return next((each for each in self.trials[at : at + 1] if each.number == number), None)

    def with_trials(self, trials: Iterable[TrialRecord]) -> "Snapshot":
        """In place of all."""
        trials = tuple(trials)
        counting = [each for each in trials if each.status not in UNFINISHED and self.counts(each)]
        return dataclasses.replace(
            self,
            trials=trials,
            unfinished=tuple(each for each in trials if each.status in UNFINISHED),
            tally=collections.Counter(each.status for each in counting),
            best=min(self._with_ranks(counting), default=(0, 0, None))[2],
        )

    def with_trial(self, trial: TrialRecord) -> "Snapshot":
        """A new one, or the next state of one that is unfinished."""
        trials, tally, best = list(self.trials), self.tally, self.best
        trials[(at := self._position(trial.number)) : at + 1] = [trial]
        unfinished = [each for each in self.unfinished if each.number != trial.number]
        if trial.status in UNFINISHED:
            bisect.insort(unfinished, trial, key=lambda each: each.number)
        elif self.counts(trial):
            tally = {**tally, trial.status: tally.get(trial.status, 0) + 1}
            best = next(iter(self.ranked(filter(None, (best, trial)))), None)
        return dataclasses.replace(self, trials=tuple(trials), unfinished=tuple(unfinished), tally=tally, best=best)

    def counts(self, trial: TrialRecord) -> bool:
        """Whether it counts towards `n` and `best` with today's space and limits."""
        if trial.status == "cancelled":
            return False
        return self.revision.single or (self.space.contains(trial.point) and not self._limit_raised(trial))

    def _limit_raised(self, trial: TrialRecord) -> bool:
        if (limit := _LIMIT_OF.get(trial.status)) is None:
            return False
        today, then = self.revision.limits, trial.run.limits
        if limit == "memory" and today.get("shrink") and not then.get("shrink"):
            return True
        if (allowed := today.get(limit)) is None:
            return then.get(limit) is not None
        reached = then.get(limit) or then.get("cap" if limit == "memory" else limit)
        return reached is not None and allowed > reached

    def loss(self, trial: TrialRecord) -> float | None:
        """The score with its sign turned so that lower is better; None if the trial cannot be the best."""
        if trial.status != "ok" or not trial.scores or trial.metric != self.revision.metric:
            return None
        return trial.scores[0] * self.revision.sign

    def _with_ranks(self, trials: Iterable[TrialRecord]) -> Iterator[tuple[float, int, TrialRecord]]:
        return ((loss, each.number, each) for each in trials if (loss := self.loss(each)) is not None)

    def ranked(self, trials: Iterable[TrialRecord] | None = None) -> list[TrialRecord]:
        given = self.trials if trials is None else trials
        return [trial for _, _, trial in sorted(self._with_ranks(given)) if self.counts(trial)]

    def point_that_ran(self, trial: TrialRecord) -> Point:
        """With the values that `shrink` left, which may lie outside the space. A constant stays as it was."""
        drawn, axes = trial.runs[0].params, self.space.axes
        return trial.point | {
            name: value
            for name, value in (trial.params.items() if len(trial.runs) > 1 else ())
            if canonical(value) != canonical(drawn.get(name)) and name in axes and axes[name].dimension.size != 1
        }

    def refuse_if_from_fmin(self) -> None:
        if not self.space.axes and any(trial.point for trial in self.trials[:1]):
            raise SetupError("This sweep came from lt.fmin, whose space is hyperopt's. Use its trials=, or lt.sweep.")
