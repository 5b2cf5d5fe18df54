"""Holding a run to its pruning rule, at the step itself."""

import math
from collections.abc import Callable, Mapping

from labtrials.core.errors import Pruned
from labtrials.core.messages import PruneRule


class PruneCheck:
    """`latest` asks the controller for the rule as it is now."""

    def __init__(self, rule: PruneRule, latest: Callable[[], PruneRule | None]) -> None:
        self._rule, self._latest = rule, latest
        self._best = math.inf
        self._rungs, self._first_fit_bar = list(rule.rungs), rule.first_fit_bar
        self._best_by: dict[float, float] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._rungs) or self._first_fit_bar is not None

    def after(self, points: Mapping[str, tuple[float, float]], fit: int, may_stop: bool) -> None:
        """A later fit is on other data or from other weights, and so is not compared."""
        rule = self._rule
        if fit and may_stop:
            bar, self._rungs, self._first_fit_bar = self._first_fit_bar, [], None
            if bar is not None and bar < self._best < math.inf:
                raise Pruned("its first fit")
        if fit or rule.metric not in points:
            return
        step, value = points[rule.metric]
        self._best = min(self._best, value * rule.sign)
        for rung in self._rungs:
            if step <= rung.since:
                self._best_by[rung.since] = self._best
        while may_stop and self._rungs and self._rungs[0].step <= step:
            rung, goal = self._rungs.pop(0), rule.goal
            if (new := self._latest()) and new.metric == rule.metric:
                rung, goal = next((each for each in new.rungs if each.step == rung.step), rung), new.goal
            pace = self._best_by.get(rung.since, self._best) - self._best
            on_pace = self._best - pace * rung.reach < goal
            if self._best > rung.bar and not on_pace:
                raise Pruned(f"step {step:g}")
