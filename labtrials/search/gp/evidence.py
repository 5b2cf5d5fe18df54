"""The observations as arrays, which is how they reach the model process."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from labtrials.core.nearest import nearest_point
from labtrials.scoring.noise import variances
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.gp.costs import cost_slopes, names_mislead
from labtrials.search.history import Allowance, Bound, ConstraintValue, History, Observation, WarmStart


class Constraint(NamedTuple):
    """A bound, and each trial's constraint value. A censored value is known only to be at least that large."""

    bound: Bound
    values: Array
    censored: Mask


class Costs(NamedTuple):
    """Under a budget: each trial's seconds, which are censored if it was stopped, and the slopes of their prior."""

    allowance: Allowance
    seconds: Array
    censored: Mask
    slopes: Array


class PriorObservations(NamedTuple):
    """A warm start, on the axes that varied in it."""

    axes: list[int]
    rows: Array
    """These are like features, but may lie outside 0 to 1."""
    losses: Array
    best: Array
    """The draws that are nearest to its best points."""


class Evidence(NamedTuple):
    """Each array has a row for each finished trial. A value that a trial lacks is NaN."""

    tried: Array
    losses: Array
    """There is a column for each objective."""
    errors: Array
    """The standard error of the first loss, or 0 if no repeats have measured it."""
    failed: Mask
    """The trials that have no loss, and no constraint value that shows why."""
    pruned: Mask
    """A trial that was pruned before it had a loss is among the failed too, though it has cost little."""
    feasible: Mask
    constraints: list[Constraint]
    warm_starts: list[PriorObservations]
    costs: Costs | None = None


def standard_errors(observations: Sequence[Observation]) -> Array:
    errors = np.zeros(len(observations))
    repeated = [index for index, observation in enumerate(observations) if observation.repeats]
    if repeated:
        losses = [observations[index].repeats for index in repeated]
        errors[repeated] = np.sqrt(np.array(variances(losses)) / len(losses[0]))
    return errors


def encode_warm_starts(encoding: Encoding, warm_starts: Sequence[WarmStart]) -> list[PriorObservations]:
    """Leaves out a warm start in which no axis of this space varied, since it says nothing about the space."""
    encoded = []
    for warm_start in warm_starts:
        results = warm_start.sample
        rows = np.array([encoding.foreign_features(result.point) for result in results])
        axes = [axis for axis, column in enumerate(rows.T) if len(set(column)) > 1]
        if axes:
            losses = np.array([math.nan if result.loss is None else result.loss for result in results])
            best = [nearest_point(encoding.space, leader.point, random.Random(0)) for leader in warm_start.leaders[:2]]
            encoded.append(PriorObservations(axes, rows[:, axes], losses, encoding.draws_of(best)))
    return encoded


def _values_of(finished: Sequence[Observation], name: str) -> tuple[Array, Mask]:
    """Returns each trial's constraint value of this name, and whether it is censored."""
    pairs = [trial.constraint_values.get(name, ConstraintValue(math.nan)) for trial in finished]
    values, censored = np.array(pairs, float).reshape(-1, 2).T
    return values, censored > 0


def encode_evidence(
    encoding: Encoding, finished: Sequence[Observation], history: History, warm_starts: list[PriorObservations]
) -> Evidence:
    losses = np.full((len(finished), history.objectives), math.nan)
    for row, trial in zip(losses, finished, strict=True):
        row[: len(trial.losses)] = trial.losses[: history.objectives]
    constraints = [Constraint(bound, *_values_of(finished, name)) for name, bound in history.bounds.items()]
    costs = None
    if history.allowance:
        slopes = np.zeros(len(encoding.names)) if names_mislead(encoding, finished) else cost_slopes(encoding)
        costs = Costs(history.allowance, *_values_of(finished, "duration"), slopes)
    return Evidence(
        tried=encoding.draws_of([trial.point for trial in finished]),
        losses=losses,
        errors=standard_errors(finished),
        failed=np.array([trial.loss is None and trial.outcome != "over" for trial in finished], bool),
        pruned=np.array([trial.outcome == "pruned" for trial in finished], bool),
        feasible=np.array([trial.keeps_limits for trial in finished], bool) & np.isfinite(losses).all(1),
        constraints=constraints,
        warm_starts=warm_starts,
        costs=costs,
    )
