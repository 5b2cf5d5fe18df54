"""The trials so far as arrays, which is how they reach the model process."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labtrials.scoring.noise import variances
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.history import Bound, ConstraintValue, History, Observation, WarmStart
from labtrials.search.nearest import nearest_point


class Limit(NamedTuple):
    ceiling: Bound
    values: Array
    censored: Mask


class Earlier(NamedTuple):
    """A lesson, on those axes that varied in it."""

    axes: list[int]
    rows: Array
    """Like features, but they may lie outside 0 to 1."""
    losses: Array
    best: Array
    """The draws that are nearest to its leaders."""


class Evidence(NamedTuple):
    """A row for each finished trial. What one lacks is NaN."""

    tried: Array
    losses: Array
    """A column for each objective."""
    errors: Array
    """Of the first; 0 if not measured."""
    failed: Mask
    """With nothing to show why."""
    pruned: Mask
    """One that had no value by then is among the failed, though it has cost little."""
    feasible: Mask
    limits: list[Limit]
    earlier: list[Earlier]


def _errors(observations: Sequence[Observation]) -> Array:
    """The standard error of each one's loss, as far as its repeats tell."""
    errors, repeated = np.zeros(len(observations)), [at for at, each in enumerate(observations) if each.repeats]
    if repeated:
        trials = [observations[at].repeats for at in repeated]
        errors[repeated] = np.sqrt(np.array(variances(trials)) / len(trials[0]))
    return errors


def earlier(encoding: Encoding, warm_start: WarmStart) -> Earlier | None:
    """None if it says nothing about this space."""
    results = warm_start.sample
    rows = np.array([encoding.beyond(each.point) for each in results]).reshape(len(results), len(encoding.names))
    if not (axes := [axis for axis, column in enumerate(rows.T) if len(set(column)) > 1]):
        return None
    best = [nearest_point(encoding.space, each.point, random.Random(0)) for each in warm_start.leaders[:2]]
    losses = np.array([math.nan if each.loss is None else each.loss for each in results])
    return Earlier(axes, rows[:, axes], losses, encoding.draws_of(best))


def evidence(
    encoding: Encoding, finished: Sequence[Observation], history: History, warm_starts: list[Earlier]
) -> Evidence:
    count, limits = history.objectives, []
    losses = np.array([(*each.losses, *[math.nan] * count)[:count] for each in finished]).reshape(-1, count)
    for name, ceiling in history.bounds.items():
        constraint_values = np.array(
            [each.constraint_values.get(name, ConstraintValue(math.nan)) for each in finished], float
        ).reshape(-1, 2)
        limits.append(Limit(ceiling, constraint_values[:, 0], constraint_values[:, 1] > 0))
    return Evidence(
        encoding.draws_of([each.point for each in finished]),
        losses,
        _errors(finished),
        np.array([each.loss is None and each.outcome != "over" for each in finished], bool),
        np.array([each.outcome == "pruned" for each in finished], bool),
        np.array([each.keeps_limits for each in finished], bool) & np.isfinite(losses).all(1),
        limits,
        warm_starts,
    )
