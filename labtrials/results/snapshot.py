"""A sweep at one moment. It never changes, so any thread can read it, for as long as it likes."""

import bisect
import collections
import dataclasses
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from labtrials.core import branches, pareto
from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.messages import Machine, Notice
from labtrials.core.plain import canonical
from labtrials.core.revisions import Confirmation, Revision
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import coordinate
from labtrials.core.trials import UNFINISHED, Run, TrialRecord
from labtrials.scoring import constraints

_LIMIT_OF = {"oom": "memory", "timeout": "trial_timeout", "stalled": "stall"}


@dataclass(frozen=True, eq=False)
class Snapshot:
    revision: Revision
    space: Space
    """As it was declared."""
    trials: tuple[TrialRecord, ...] = ()
    """By number. `unfinished`, `tally`, `best`, `front` and `learnt` follow: change them by `with_trial(s)`."""
    unfinished: tuple[TrialRecord, ...] = ()
    tally: Mapping[str, int] = field(default_factory=dict)
    """The statuses of the finished trials that count."""
    best: TrialRecord | None = None
    front: tuple[TrialRecord, ...] = ()
    """By the first objective. Of trials with equal scores it has the earliest."""
    learnt: Space | None = None
    phase: Literal["idle", "running", "paused", "stopping"] = "idle"
    screening: bool = False
    """Trials that were screened may yet be taken up."""
    used_up: bool = False
    """More trials were asked for than there were settings left."""
    deadline: float = math.inf
    """The time of day at which its budget ends."""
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
    def searched(self) -> Space:
        """The space, with the parameters that trials have asked for."""
        return self.learnt or self.space

    @property
    def done(self) -> int:
        return sum(self.tally.values())

    @property
    def counted(self) -> int:
        return self.done + len(self.unfinished)

    @property
    def running_runs(self) -> list[Run]:
        return [run for trial in self.unfinished for run in trial.current if run.status == "running"]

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
            front=tuple(pareto.undominated((e for e in counting if self.loss(e) is not None), self.losses)),
            learnt=self._learning(self.space, trials, trials),
        )

    def with_trial(self, trial: TrialRecord) -> "Snapshot":
        """A new one, or the next state of one."""
        trials, tally, best, front = list(self.trials), self.tally, self.best, self.front
        before = self.trial(trial.number)
        trials[(at := self._position(trial.number)) : at + 1] = [trial]
        if before and before.status not in UNFINISHED and self.counts(before):
            return self.with_trials(trials)
        unfinished = [each for each in self.unfinished if each.number != trial.number]
        if trial.status in UNFINISHED:
            bisect.insort(unfinished, trial, key=lambda each: each.number)
        elif self.counts(trial):
            tally = {**tally, trial.status: tally.get(trial.status, 0) + 1}
            best = next(iter(self.ranked(filter(None, (best, trial)))), None)
            front = self._front_with(trial)
        changes = {"trials": tuple(trials), "unfinished": tuple(unfinished), "tally": tally, "front": front}
        return dataclasses.replace(self, best=best, learnt=self._learning(self.searched, [trial], trials), **changes)  # type: ignore[arg-type]

    def _front_with(self, trial: TrialRecord) -> tuple[TrialRecord, ...]:
        if self.loss(trial) is None:
            return self.front
        own = self.losses(trial)
        if any(pareto.no_worse(self.losses(each), own) for each in self.front):
            return self.front
        return tuple(
            sorted([*(e for e in self.front if not pareto.no_worse(own, self.losses(e))), trial], key=self.losses)
        )

    def _learning(self, space: Space, new: Iterable[TrialRecord], trials: Iterable[TrialRecord]) -> Space | None:
        if not self.revision.suggested or self.revision.single:
            return None
        return branches.learn(space, map(self._path, new), lambda: [*map(self._path, trials)])

    def suggestions(self, runs: Iterable[Run]) -> dict[str, tuple[Any, Dimension]]:
        """The key and the dimension of each parameter that they asked for. The last run to do so counts."""
        usual = self.revision.suggested
        return {name: (run.params[name], run.ranges.get(name, usual[name])) for run in runs for name in run.suggested}

    def first_suggested(self, trial: TrialRecord) -> Point:
        """The keys that it got when it first asked, before any `shrink`."""
        return {name: key for name, (key, _) in self.suggestions(reversed(trial.runs)).items()}

    def fixed_suggestions(self, run: Run) -> dict[str, Any]:
        """Its parameters that are not declared ones, as when it follows an earlier attempt."""
        asked_for = self.revision.suggested.keys() - self.space.parameters.keys()
        return {name: value for name, value in run.params.items() if name in asked_for}

    def _path(self, trial: TrialRecord) -> branches.Path:
        found = self.suggestions(trial.runs)
        point = trial.point | {name: key for name, (key, _) in found.items()}
        whole = trial.run.status == "ok" and trial.origin is None
        return branches.Path(point, {name: dimension for name, (_, dimension) in found.items()}, whole)

    def counts(self, trial: TrialRecord) -> bool:
        """Whether it counts towards `n` and `best` with today's space and limits."""
        if trial.status == "cancelled" or trial.origin is not None:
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

    def is_scored(self, trial: TrialRecord) -> bool:
        return trial.status == "ok" and bool(trial.scores) and trial.metric == self.revision.metric

    def loss(self, trial: TrialRecord) -> float | None:
        """The score with its sign turned so that lower is better; None if the trial cannot be the best."""
        revision = self.revision
        if (
            not self.is_scored(trial)
            or trial.run.infeasible
            or (revision.require and constraints.broken(trial, revision))
        ):
            return None
        return trial.scores[0] * revision.sign

    def losses(self, trial: TrialRecord) -> pareto.Losses:
        """Of a trial that is scored, on each objective."""
        return tuple(score * each.sign for score, each in zip(trial.scores, self.revision.objectives, strict=False))

    def value(self, trial: TrialRecord, metric: str) -> float | None:
        """Of a trial that is scored: as an objective or a limit takes it, else the mean over its repeats."""
        revision = self.revision
        if metric in (names := revision.metrics):
            return trial.scores[names.index(metric)]
        if limit := next((each for each in revision.require if each.metric == metric), None):
            return constraints.value_for(trial, limit)
        return constraints.mean_value(trial, metric)

    @property
    def scored(self) -> list[TrialRecord]:
        """Those that count, whether they keep the limits or not."""
        return [trial for trial in self.trials if self.is_scored(trial) and self.counts(trial)]

    @property
    def whole_front(self) -> list[TrialRecord]:
        return self.on_the_front(self.trials)

    def on_the_front(self, trials: Iterable[TrialRecord]) -> list[TrialRecord]:
        """With those that tie."""
        places = {*map(self.losses, self.front)}
        return sorted((trial for trial in self.ranked(trials) if self.losses(trial) in places), key=self.losses)

    @property
    def nearest(self) -> TrialRecord | None:
        """To keeping the limits, if none does."""
        candidates = [] if self.best or not self.revision.require else self.scored
        return min(candidates, key=lambda trial: constraints.distance(trial, self.revision), default=None)

    @property
    def confirmation(self) -> Confirmation | None:
        found = self.revision.confirmation
        return found if found and found.metric == self.revision.metric else None

    def _rank(self, trial: TrialRecord, loss: float) -> tuple[int, float]:
        """Those that were confirmed go by that, and before all that they had beaten."""
        found = self.confirmation
        if found is None or loss < found.bar:
            return 0, loss
        if scores := found.scores.get(trial.number):
            return 1, statistics.fmean(scores) * self.revision.sign
        return 3 if trial.number in found.scores else 2, loss

    def _with_ranks(self, trials: Iterable[TrialRecord]) -> Iterator[tuple[pareto.Losses, int, TrialRecord]]:
        """The other objectives break a tie, so that the best is on the front."""
        for each in trials:
            if (loss := self.loss(each)) is not None:
                others = self.losses(each)[1:] if len(each.scores) > 1 else ()
                yield (*self._rank(each, loss), *others), each.number, each

    def ranked(self, trials: Iterable[TrialRecord] | None = None) -> list[TrialRecord]:
        given = self.trials if trials is None else trials
        return [trial for _, _, trial in sorted(self._with_ranks(given)) if self.counts(trial)]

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
        if not self.space.axes and any(trial.point for trial in self.trials[:1]):
            raise SetupError("This sweep came from lt.fmin, whose space is hyperopt's. Use its trials=, or lt.sweep.")
