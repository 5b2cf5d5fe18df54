"""Our search as an Optuna sampler. It goes by the study's own trials, so also by those that came before it."""

import dataclasses
import math
import random
from typing import Any

import optuna
from optuna.trial import TrialState

from labtrials.adapters.optuna.history import is_feasible, path_of
from labtrials.adapters.optuna.job import dimension_of
from labtrials.core import branches
from labtrials.core.space import Point
from labtrials.core.suggestions import Hint, coordinate, follow, hint_for, near_the_middle
from labtrials.search.history import History, Observation
from labtrials.search.selection import Search


class SearchSampler(optuna.samplers.BaseSampler):  # type: ignore[misc]
    """`before` is the sampler that it stands in for, which may have constraints to note."""

    def __init__(self, search: Search, seed: int, before: Any) -> None:
        self.search, self._seed, self._before = search, seed, before
        self._space, self._paths = search.space, dict[int, branches.Path]()
        self.limits = History()
        """It has only the bounds."""
        self.measured: dict[int, Observation] = {}
        """By the study's numbers: how trials stand to those, which the study does not know."""
        self._running: dict[int, Point] = {}
        """What was proposed for the trials whose results it has not been told."""
        self._hints: dict[int, dict[str, Hint]] = {}

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> Any:
        dimension, unit = (
            dimension_of(distribution),
            random.Random(f"{self._seed}/{trial.number}/{name}").random(),
        )
        if not trial.number and self.search.starts_in_the_middle:
            unit = near_the_middle(dimension, unit)
        return dimension.value_of(follow(self._hints.get(trial.number, {}).get(name), dimension, unit))

    def after_trial(self, study: Any, trial: Any, state: Any, values: Any) -> None:
        if getattr(self._before, "_constraints_func", None):
            self._before.after_trial(study, trial, state, values)

    def tell(self, number: int, measured: Observation) -> None:
        self.measured[number] = measured
        del self._running[number], self._hints[number]

    def _observed(self, trial: Any, point: Point, signs: list[int]) -> Observation:
        """Whether a trial from before this call keeps a limit is not known."""
        unknown = Observation({}, "bad", keeps_limits=all(one.is_fatal for one in self.limits.bounds.values()))
        seen = dataclasses.replace(self.measured.get(trial.number, unknown), point=point)
        losses = [value * sign for value, sign in zip(trial.values or [math.nan], signs, strict=False)]
        if seen.outcome == "over":
            return seen
        if not all(map(math.isfinite, losses)) or not is_feasible(trial):
            return dataclasses.replace(seen, outcome="bad")
        seen.outcome = "ok" if trial.state == TrialState.COMPLETE else "pruned"
        return dataclasses.replace(seen, loss=losses[0], others=tuple(losses[1:]))

    def propose(self, study: Any, number: int) -> None:
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)  # A pruner may hide some from `study`.
        finished = [one for one in trials if one.state.is_finished() and one.number not in self._running]
        new = {one.number: path_of(one) for one in finished if one.number not in self._paths}
        self._paths |= new
        self._space = space = branches.learn(self._space, new.values(), lambda: list(self._paths.values()))
        self.search.follow(space)
        history = History(len(study.directions), self.limits.bounds)
        signs = [-1 if one == optuna.study.StudyDirection.MAXIMIZE else 1 for one in study.directions]
        for trial in finished:
            point, own, _ = self._paths[trial.number]
            point = {name: coordinate(space.suggested[name], own[name], key) for name, key in point.items()}
            if point and space.contains(point):
                history.add(self._observed(trial, point, signs))
        for point in filter(space.contains, self._running.values()):
            history.add(Observation(point))
        point, hints = self.search.earlier_best(history, number) or (self.search.ask(history, number) or {}, {})
        self._running[number] = point
        self._hints[number] = hints | {name: hint_for(space.suggested[name], key) for name, key in point.items()}
