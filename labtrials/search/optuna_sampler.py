"""Our search as an Optuna sampler. It goes by the study's own trials, so also by those that came before it."""

import dataclasses
import math
import random
from collections.abc import Callable
from typing import Any

import optuna
from optuna.trial import TrialState

from labtrials.core import branches
from labtrials.core.dimensions import Choice, Dimension
from labtrials.core.labels import shown_as
from labtrials.core.space import Point
from labtrials.core.suggestions import Hint, coordinate, follow, hint_for, near_the_middle
from labtrials.search.history import History, Observation
from labtrials.search.selection import Search


class SearchSampler(optuna.samplers.BaseSampler):  # type: ignore[misc]
    """`before` is the sampler that it stands in for, which may have constraints to note."""

    def __init__(
        self,
        search: Search,
        seed: int,
        before: Any,
        dimension_of: Callable[[Any], Dimension],
        is_feasible: Callable[[Any], bool],
    ) -> None:
        self.search, self._seed, self._before = search, seed, before
        self._dimension_of, self._is_feasible = dimension_of, is_feasible
        self._space, self._paths = search.space, dict[int, branches.Path]()
        self.limits = History()
        """It has only the ceilings."""
        self.measured: dict[int, Observation] = {}
        """By the study's numbers: how trials stand to those, which the study does not know."""
        self._proposed: dict[int, Point] = {}
        self._hints: dict[int, dict[str, Hint]] = {}

    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, Any]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> Any:
        if trial.number not in self._hints:
            self._propose(study, trial.number)
        dimension, unit = (
            self._dimension_of(distribution),
            random.Random(f"{self._seed}/{trial.number}/{name}").random(),
        )
        if not trial.number and self.search.starts_in_the_middle:
            unit = near_the_middle(dimension, unit)
        return dimension.value_of(follow(self._hints[trial.number].get(name), dimension, unit))

    def after_trial(self, study: Any, trial: Any, state: Any, values: Any) -> None:
        self._hints.pop(trial.number, None)
        if getattr(self._before, "_constraints_func", None):
            self._before.after_trial(study, trial, state, values)

    def _path(self, trial: Any) -> branches.Path:
        dimensions = {name: self._dimension_of(each) for name, each in trial.distributions.items()}
        point = {
            name: each.key_for(trial.params[name]) if isinstance(each, Choice) else shown_as(trial.params[name])
            for name, each in dimensions.items()
        }
        keys_only = {name: each.keys_only() for name, each in dimensions.items()}
        return branches.Path(point, keys_only, trial.state == TrialState.COMPLETE)

    def _observed(self, trial: Any, point: Point, signs: list[int]) -> Observation:
        """Whether a trial from before this call keeps a limit is not known."""
        unknown = Observation({}, "bad", keeps_limits=all(each.is_fatal for each in self.limits.bounds.values()))
        seen = dataclasses.replace(self.measured.get(trial.number, unknown), point=point)
        losses = [value * sign for value, sign in zip(trial.values or [math.nan], signs, strict=False)]
        if seen.outcome == "over":
            return seen
        if not all(map(math.isfinite, losses)) or not self._is_feasible(trial):
            return dataclasses.replace(seen, outcome="bad")
        seen.outcome = "ok" if trial.state == TrialState.COMPLETE else "pruned"
        return dataclasses.replace(seen, loss=losses[0], others=tuple(losses[1:]))

    def _propose(self, study: Any, number: int) -> None:
        trials = study._storage.get_all_trials(study._study_id, deepcopy=False)  # A pruner may hide some from `study`.
        finished = [each for each in trials if each.state.is_finished()]
        new = {each.number: self._path(each) for each in finished if each.number not in self._paths}
        self._paths |= new
        self._space = space = branches.learn(self._space, new.values(), lambda: list(self._paths.values()))
        self.search.follow(space)
        history = History(len(study.directions), self.limits.bounds)
        signs = [-1 if each == optuna.study.StudyDirection.MAXIMIZE else 1 for each in study.directions]
        for trial in finished:
            point, own, _ = self._paths[trial.number]
            point = {name: coordinate(space.suggested[name], own[name], key) for name, key in point.items()}
            if point and space.contains(point):
                history.add(self._observed(trial, point, signs))
        for point in (self._proposed[each] for each in self._hints if space.contains(self._proposed[each])):
            history.add(Observation(point))
        point, hints = self.search.earlier_best(history, number) or (self.search.ask(history, number) or {}, {})
        self._proposed[number] = point
        self._hints[number] = hints | {name: hint_for(space.suggested[name], key) for name, key in point.items()}
