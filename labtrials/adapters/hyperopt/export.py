"""A sweep as `hyperopt.Trials`."""

import warnings
from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.errors import LabtrialsWarning
from labtrials.core.space import Point
from labtrials.core.suggestions import Position
from labtrials.core.trials import UNFINISHED, TrialRecord
from labtrials.results.snapshot import Snapshot
from labtrials.search.hyperopt_search import as_trials


def _point_that_ran(state: Snapshot, trial: TrialRecord) -> Point:
    """For a parameter with several ranges hyperopt has the value, and not how far along its range that is."""
    point = dict(state.point_that_ran(trial))
    for name, (key, own) in state.suggestions(trial.runs).items():
        if isinstance(state.searched.axes[name].dimension, Position):
            point[name] = own.index_of(key) if isinstance(own, Choice) and own.contains(key) else key
    return point


def to_trials(state: Snapshot) -> Any:
    state.refuse_if_from_fmin()
    axes, entries = state.searched.axes, []
    for trial in state.trials:
        if trial.status in UNFINISHED or not state.counts(trial):
            continue
        if not state.has_point(trial.point):
            if state.is_baseline(trial):
                text = f"The baseline, trial {trial.number}, is not exported, since it lies outside the space."
                warnings.warn(text, LabtrialsWarning, stacklevel=3)
            continue
        point = _point_that_ran(state, trial)
        choices = [name for name in point if isinstance(axes[name].dimension, Choice)]
        if all(axes[name].dimension.contains(point[name]) for name in choices):
            entries.append((trial.number, point, state.loss(trial)))
        else:  # hyperopt has a choice by its index, which a value that shrink made up lacks.
            entries.append((trial.number, state.point_drawn(trial), None))
            text = "A trial that shrink took outside its choice is exported as failed at the option that it drew."
            warnings.warn(text, LabtrialsWarning, stacklevel=3)
    return as_trials(axes, entries)
