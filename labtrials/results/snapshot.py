"""A sweep at one moment. It never changes, so any thread can read it, for as long as it likes."""

import bisect
import collections
import dataclasses
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from labtrials.core import branches, pareto
from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.messages import Machine, Notice
from labtrials.core.plain import canonical
from labtrials.core.revisions import Revision
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import coordinate
from labtrials.core.trials import UNFINISHED, Purpose, Run, TrialRecord
from labtrials.scoring import constraints
from labtrials.scoring.confirmation import effects_of_missed_seeds

Phase = Literal["idle", "running", "paused", "stopping"]

_CAP_OF = {"oom": "memory", "timeout": "trial_timeout", "stalled": "stall"}
# The classes of the ranking, the best first. Within one, trials go by their loss.
_BEATS_THE_CONFIRMED, _CONFIRMED, _UNCONFIRMED, _FAILED_CONFIRMATION = range(4)


@dataclass(frozen=True)
class Batch:
    """The latest stretch of runs of one purpose, from its start until it is idle again."""

    phase: Phase = "idle"
    workers: int = 1
    first: int = 0
    """How many trials the sweep had when it began."""
    deadline: float = math.inf
    """The time of day at which its budget ends."""
    budget: float | None = None
    is_open_ended: bool = False
    """It has no number of trials to reach: its budget or its patience ends it."""
    may_promote: bool = False
    """Trials that were screened may yet be run in full."""
    used_up: bool = False
    """More trials were asked for than there were settings left."""
    error: BaseException | None = None


@dataclass(frozen=True)
class BlendSummary:
    text: str = ""
    weights: Mapping[int, float] = field(default_factory=dict)
    """By the trials' numbers."""
    scored: int = 0
    """How many trials had a score when it was made."""


@dataclass(frozen=True)
class Runner:
    is_detached: bool
    obeys_us: bool
    """It is this user's."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    revision: Revision
    space: Space
    """The space as it was declared."""
    trials: Sequence[TrialRecord] = ()
    """By number. The fields from `busy` to `learnt` follow from them, so change them by `with_trial(s)`."""
    busy: tuple[TrialRecord, ...] = ()
    """The trials with runs that have yet to end."""
    tally: Mapping[str, int] = field(default_factory=dict)
    """The statuses of the finished trials that count."""
    loss_to_beat: float | None = None
    """The least loss that a confirmed trial had in the search. An unconfirmed trial must beat it to be the best."""
    missed_seeds: Mapping[int, Sequence[float]] = field(default_factory=dict)
    """What is added to the scores of a trial with so many fresh runs, where others have more."""
    best: TrialRecord | None = None
    front: tuple[TrialRecord, ...] = ()
    """In the order of the ranking. Of trials with equal scores it has the earliest."""
    learnt: Space | None = None
    batches: Mapping[Purpose, Batch] = field(default_factory=dict)
    machine: Machine | None = None
    notes: tuple[Notice, ...] = ()
    unsaved: str = ""
    """Why results are waiting in memory, if any are."""
    blend: BlendSummary = BlendSummary()
    """The latest that was made of its trials."""
    runner: Runner | None = None
    """The other process that is running it, if that is not this one."""
    objects: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """For a sweep that was unpickled: by trial, the options for which its parameters have only labels."""

    def batch(self, purpose: Purpose | None = None) -> Batch:
        """By default, the batch of the trials that the sweep ranks."""
        return self.batches.get(purpose or self.revision.purpose) or Batch()

    @property
    def _shown_batch(self) -> Batch:
        going_on = [batch for batch in (self.batch(), *self.batches.values()) if batch.phase != "idle"]
        return going_on[0] if going_on else self.batch()

    @property
    def phase(self) -> Phase:
        return self._shown_batch.phase

    @property
    def workers(self) -> int:
        return self._shown_batch.workers

    @property
    def error(self) -> BaseException | None:
        return self.batch().error

    @property
    def running(self) -> bool:
        return self.phase != "idle"

    @property
    def searched(self) -> Space:
        """The space, with the parameters that trials have asked for."""
        return self.learnt or self.space

    def busy_with(self, purpose: Purpose) -> list[TrialRecord]:
        return [trial for trial in self.busy if trial.busy_with == purpose]

    @property
    def unfinished(self) -> list[TrialRecord]:
        """The trials that will count once they have finished."""
        return self.busy_with(self.revision.purpose)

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
        position = self._position(number)
        is_there = position < len(self.trials) and self.trials[position].number == number
        return self.trials[position] if is_there else None

    def with_trials(self, trials: Iterable[TrialRecord]) -> "Snapshot":
        """The sweep with these trials in place of all that it has."""
        trials = tuple(trials)
        counting = [trial for trial in trials if trial.status not in UNFINISHED and self.counts(trial)]
        confirmed = [trial for trial in counting if trial.confirmed_scores or trial.failed_confirmation]
        state = dataclasses.replace(
            self,
            trials=trials,
            busy=tuple(trial for trial in trials if trial.busy_with),
            tally=collections.Counter(trial.status for trial in counting),
            loss_to_beat=min((self.losses(trial)[0] for trial in confirmed if self.is_scored(trial)), default=None),
            missed_seeds=effects_of_missed_seeds([t for t in confirmed if t.confirmed_scores], self.revision),
            learnt=self._learning(self.space, trials, trials),
        )
        return state._with_front(pareto.undominated((t for t in counting if self.loss(t) is not None), state._standing))

    def with_trial(self, trial: TrialRecord) -> "Snapshot":
        """The sweep with a new trial, or with the next state of one. It goes through all trials only if it must."""
        before, position, trials = self.trial(trial.number), self._position(trial.number), list(self.trials)
        trials[position : position + 1 if before else position] = [trial]
        had_counted = before is not None and before.status not in UNFINISHED and self.counts(before)
        if before and had_counted and not _ranks_alike(before, trial):
            return self.with_trials(trials)
        busy = [other for other in self.busy if other is not before]
        if trial.busy_with:
            bisect.insort(busy, trial, key=lambda other: other.number)
        tally, front = self.tally, [trial if other is before else other for other in self.front]
        if not had_counted and trial.status not in UNFINISHED and self.counts(trial):
            tally = {**tally, trial.status: tally.get(trial.status, 0) + 1}
            front = self._front_with(trial)
        learnt = self._learning(self.searched, [trial], trials)
        state = dataclasses.replace(self, trials=trials, busy=tuple(busy), tally=tally, learnt=learnt)
        return state._with_front(front)

    def _with_front(self, front: Sequence[TrialRecord]) -> "Snapshot":
        """The best trial is the first of the front, so the two cannot disagree."""
        return dataclasses.replace(self, front=tuple(front), best=front[0] if front else None)

    def _front_with(self, trial: TrialRecord) -> list[TrialRecord]:
        if self.loss(trial) is None:
            return list(self.front)
        own = self._standing(trial)
        for other in self.front:
            theirs = self._standing(other)
            if pareto.no_worse(theirs, own) and (theirs != own or other.number < trial.number):
                return list(self.front)
        unbeaten = [other for other in self.front if not pareto.no_worse(own, self._standing(other))]
        return sorted([*unbeaten, trial], key=self._standing)

    def _learning(self, space: Space, new: Iterable[TrialRecord], trials: Iterable[TrialRecord]) -> Space | None:
        if not self.revision.suggested or self.revision.single:
            return None
        return branches.learn(space, self._paths(new), lambda: self._paths(trials))

    def _paths(self, trials: Iterable[TrialRecord]) -> list[branches.Path]:
        paths = []
        for trial in trials:
            if trial.purpose == "search":
                found = self.suggestions(trial.runs)
                point = trial.point | {name: key for name, (key, _) in found.items()}
                dimensions = {name: dimension for name, (_, dimension) in found.items()}
                paths.append(branches.Path(point, dimensions, whole=trial.run.status == "ok"))
        return paths

    def suggestions(self, runs: Iterable[Run]) -> dict[str, tuple[Any, Dimension]]:
        """The key and the dimension of each parameter that they asked for. The last run to do so counts."""
        usual = self.revision.suggested
        return {
            name: (run.params[name], (run.ranges if name in run.ranges else usual)[name])
            for run in runs
            for name in run.suggested
        }

    def first_suggested(self, trial: TrialRecord) -> Point:
        """The keys that it got when it first asked, before any `shrink`."""
        return {name: key for name, (key, _) in self.suggestions(reversed(trial.runs)).items()}

    def has_point(self, point: Point) -> bool:
        """Whether it lies in today's space. The space of `lt.fmin` is hyperopt's, and has all of its points."""
        return self.revision.tuner == "hyperopt" or self.space.contains(point)

    def counts(self, trial: TrialRecord) -> bool:
        """Whether it counts towards `n` and `best` with today's space and limits."""
        if trial.status == "cancelled" or trial.purpose == "refit":
            return False
        return self.revision.single or (self.belongs(trial) and not self.would_get_further(trial))

    def belongs(self, trial: TrialRecord) -> bool:
        """Whether it lies in today's space, or is today's baseline, which may lie outside."""
        return self.is_baseline(trial) or self.has_point(trial.point)

    def is_baseline(self, trial: TrialRecord) -> bool:
        return bool(trial.baseline) and trial.baseline == self.revision.baseline

    @property
    def baseline(self) -> TrialRecord | None:
        trials = self.trials if self.revision.baseline else ()
        return next((trial for trial in trials if self.is_baseline(trial) and self.counts(trial)), None)

    def would_get_further(self, trial: TrialRecord) -> bool:
        """Whether it was ended by a cap or a limit that has been loosened since."""
        if trial.status == "pruned" and trial.run.was_stopped_by_a_limit:
            return not constraints.still_breaks_a_limit(trial.run, self.revision)
        cap = _CAP_OF.get(trial.status)
        if cap is None:
            return False
        today, then = self.revision.limits, trial.run.limits
        if cap == "memory" and today.get("shrink") and not then.get("shrink"):
            return True
        allowed = today.get(cap)
        if allowed is None:
            return then.get(cap) is not None
        reached = then.get(cap) or then.get("cap" if cap == "memory" else cap)
        return reached is not None and allowed > reached

    def is_scored(self, trial: TrialRecord) -> bool:
        return trial.status == "ok" and bool(trial.scores) and trial.metric == self.revision.metric

    def loss(self, trial: TrialRecord) -> float | None:
        """The score with its sign turned so that lower is better. It is None if the trial breaks a limit."""
        if not self.is_scored(trial) or trial.run.infeasible or constraints.broken(trial, self.revision):
            return None
        return trial.scores[0] * self.revision.sign

    def _signed(self, scores: Sequence[float]) -> pareto.Losses:
        return tuple(score * goal.sign for score, goal in zip(scores, self.revision.objectives, strict=False))

    def losses(self, trial: TrialRecord) -> pareto.Losses:
        """What the search saw of a scored trial, on each objective."""
        return self._signed(trial.scores)

    def value(self, trial: TrialRecord, metric: str) -> float | None:
        """A metric of a scored trial: as an objective or a limit takes it, else the mean over its repeats."""
        names = self.revision.metrics
        if metric in names:
            return trial.scores[names.index(metric)]
        limit = next((limit for limit in self.revision.require if limit.metric == metric), None)
        return constraints.value_for(trial, limit) if limit else constraints.mean_value(trial, metric)

    @property
    def scored(self) -> list[TrialRecord]:
        """The trials that count and have a score, whether they keep the limits or not."""
        return [trial for trial in self.trials if self.is_scored(trial) and self.counts(trial)]

    @property
    def whole_front(self) -> list[TrialRecord]:
        return self.on_the_front(self.trials)

    def on_the_front(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        """Those of these trials that are on the front, or tie with one that is."""
        places = set(map(self._standing, self.front))
        return [trial for trial in self.ranked(trials) if self._standing(trial) in places]

    @property
    def nearest(self) -> TrialRecord | None:
        """The trial that is nearest to keeping the limits, if none does."""
        candidates = [] if self.best or not self.revision.require else self.scored
        return min(candidates, key=lambda trial: constraints.distance(trial, self.revision), default=None)

    def _standing(self, trial: TrialRecord) -> tuple[Any, ...]:
        """What the ranking and the front go by. Confirmed scores take the place of the search's, which were lucky."""
        scores = trial.confirmed_scores or trial.scores
        if trial.confirmed_scores and trial.confirmed_repeats in self.missed_seeds:
            scores = tuple(map(operator.add, scores, self.missed_seeds[trial.confirmed_repeats]))
        first, *others = self._signed(scores)
        if trial.failed_confirmation:
            rank_class = _FAILED_CONFIRMATION
        elif trial.confirmed_scores:
            rank_class = _CONFIRMED
        elif self.loss_to_beat is None or first < self.loss_to_beat:
            rank_class = _BEATS_THE_CONFIRMED
        else:
            rank_class = _UNCONFIRMED
        return (rank_class, first), *others

    def ranked(self, trials: Iterable[TrialRecord] | None = None) -> list[TrialRecord]:
        """The trials that could be the best, the best first. Other objectives break a tie, and then the number."""
        given = self.trials if trials is None else trials
        eligible = [trial for trial in given if self.loss(trial) is not None and self.counts(trial)]
        return sorted(eligible, key=lambda trial: (self._standing(trial), trial.number))

    def _coordinates(self, runs: Iterable[Run]) -> Point:
        axes, found = self.searched.suggested, self.suggestions(runs)
        return {name: coordinate(axes[name], found[name][1], found[name][0]) for name in found if name in axes}

    def point_drawn(self, trial: TrialRecord) -> Point:
        """In the `searched` space. Until it has finished, it is taken to reach what was proposed for it."""
        if not (axes := self.searched.suggested):
            return trial.point
        hinted = trial.hints.items() if trial.status in (*UNFINISHED, "cancelled") else ()
        expected = {name: key for name, (_, key) in hinted if name in axes and axes[name].contains(key)}
        return trial.point | expected | self._coordinates(reversed(trial.runs))

    def point_that_ran(self, trial: TrialRecord) -> Point:
        """With the values that `shrink` left, which may lie outside the space. A constant stays as it was."""
        if len(trial.runs) == len(trial.current):
            return self.point_drawn(trial)
        drawn, axes = trial.runs[0].params, self.space.axes
        shrunk = {
            name: value
            for name, value in trial.params.items()
            if canonical(value) != canonical(drawn.get(name)) and name in axes and axes[name].dimension.size != 1
        }
        return self.point_drawn(trial) | self._coordinates(trial.runs) | shrunk

    def refuse_if_from_fmin(self) -> None:
        if self.revision.tuner == "hyperopt":
            raise SetupError("This sweep came from lt.fmin, whose space is hyperopt's. Use its trials=, or lt.sweep.")


def _ranks_alike(before: TrialRecord, after: TrialRecord) -> bool:
    """Whether only its runs of a confirmation that has not ended have changed."""
    return (
        after.runs is before.runs
        and (after.status, after.scores, after.metric) == (before.status, before.scores, before.metric)
        and (after.confirmed_repeats, after.confirmed_scores) == (before.confirmed_repeats, before.confirmed_scores)
        and after.failed_confirmation == before.failed_confirmation
    )


def snapshot_of_stored(revision: Revision, trials: Iterable[TrialRecord]) -> Snapshot:
    """A stored sweep has only the keys of its parameters, and none of the user's objects."""
    return Snapshot(revision, Space({}, revision.axes)).with_trials(trials)
