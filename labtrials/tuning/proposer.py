"""What runs next, and what the search hears of it."""

import collections
import random
import secrets

from labtrials.core.messages import PruneRule
from labtrials.core.records import BAD, Record
from labtrials.core.space import Point, identity
from labtrials.search.history import History, Observation, random_point
from labtrials.search.selection import Search
from labtrials.tuning.pruning import Pruner
from labtrials.tuning.study import Study


class Planner:
    def __init__(self, study: Study, search: Search | None, starts: list[Point]) -> None:
        self._study, self.search = study, search
        self._evidence, self._pruner = History(), Pruner()
        self._open: dict[Record, Observation] = {}
        self.counted = 0
        self.exhausted = False
        counted = [] if study.revision.single else list(filter(study.counts, study.records))
        for record in counted:
            self._begin(record)
            self.hear(record, curves=len(counted) - self.counted < 100)
        # A trial that was running when its kernel died may have killed it: it goes last, and only once more.
        lost = [record.point for record in study.records if record.lost and study.space.contains(record.point)]
        losses = collections.Counter(map(identity, lost))
        self._second_chances = [p for p in lost if losses[identity(p)] == 1 and not self._evidence.is_taken(p)]
        for point in lost:
            self._evidence.reserve(point)
        tried = [*lost, *(record.point for record in counted)]
        self._starts = collections.deque(
            start for start in starts if not any(all(p.get(k, p) == key for k, key in start.items()) for p in tried)
        )

    def _begin(self, record: Record) -> None:
        self._open[record] = self._evidence.add(Observation(record.point))
        self.counted += 1

    def _next_number(self) -> int:
        return self._study.records[-1].number + 1 if self._study.records else 0

    def _seed(self, number: int) -> int:
        study = self._study
        if not study.revision.single:
            return random.Random(f"{study.revision.seed}/trial/{number}").randrange(2**31)
        # As given, so that a trial's seed repeats that trial.
        return secrets.randbelow(2**31) if study.options.seed is None else study.options.seed % 2**32

    def add(self, point: Point, seed: int | None = None) -> Record:
        number = self._next_number()
        params, _ = self._study.space.stored(point)
        record = Record(number, point, params, self._seed(number) if seed is None else seed)
        if self._study.revision.single and self._study.source:
            record.code = self._study.source.code
        self._study.records.append(record)
        self._study.touch(record)
        self._begin(record)
        return record

    def plan(self) -> Record | None:
        """None if the space is used up."""
        point, number = None, self._next_number()
        while self._starts and point is None:
            rng = random.Random(f"{self._study.revision.seed}/start/{number}")
            point = random_point(self._study.space, rng, self._starts.popleft())
            point = None if self._evidence.is_taken(point) else point
        if point is None and self.search and not self.exhausted:
            point = self.search.ask(self._evidence, number)
        if point is None and self._second_chances:
            point = self._second_chances.pop(0)
        self.exhausted = point is None
        return None if point is None else self.add(point)

    def prune_rule(self) -> PruneRule | None:
        return self._pruner.rule() if self._study.options.prune else None

    def pruned_on_score(self) -> bool:
        return self._pruner.metric is not None and self._pruner.metric == self._study.metric

    def hear(self, record: Record, curves: bool = True, avoid: bool = False) -> None:
        """`avoid` keeps the point of a cancelled trial from coming straight back."""
        study, observation = self._study, self._open.pop(record)
        if record.status == "cancelled":
            self._evidence.withdraw(observation)
            self.counted -= 1
            if avoid:
                self._evidence.reserve(record.point)
            return
        if study.options.prune and curves and record.status in ("ok", "pruned"):
            self._pruner.observe(record, study.metric, study.revision.maximize)
            if self._pruner.metric is None:
                study.note(
                    "prune has nothing to go by. Log the score's metric, val_loss or loss as the trial runs.", True
                )
        if len(record.attempts) > 1:
            observation.outcome = "bad"
            if (shrunk := self._shrunk_point(record)) is None:
                return
            observation = observation if shrunk == record.point else self._evidence.add(Observation(shrunk))
        observation.outcome = "bad" if record.status in BAD else "pruned" if record.status == "pruned" else "ok"
        if record.status not in BAD and record.score is not None:
            projected = self._pruner.projected(record) if record.status == "pruned" and curves else None
            observation.loss = record.score * study.sign if projected is None else projected

    def _shrunk_point(self, record: Record) -> Point | None:
        drawn = record.attempts[0].params
        changed = {name: value for name, value in record.params.items() if drawn.get(name) != value}
        point = record.point | {name: value for name, value in changed.items() if name in record.point}
        fixed = {
            name for name in changed if name not in record.point or self._study.space.axes[name].dimension.size == 1
        }
        # A constant was never the search's to choose, so the point that it drew earned the score.
        return record.point if fixed == changed.keys() else point if self._study.space.contains(point) else None
