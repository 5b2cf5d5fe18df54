"""The curve that speaks for the score. Pruning and advice go by it, and by no other."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from labtrials.core import pareto
from labtrials.core.measurements import Measurement
from labtrials.core.trials import Run
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import names, objectives, rules

_MOST_COMPARED, _MOST_CURVES_READ, _MOST_NAMES = 50, 5, 20
_LEAST_AGREEMENT = 0.5
_PROOF = {False: (4, 1.645), True: (6, 2.33)}
"""The fewest trials, and a one-sided z of 5% or 1%, by whether the curve may be one of the training rows."""

_Scored = Sequence[tuple[Run, float]]
"""Runs with their values of one objective."""


class ScoreCurve(NamedTuple):
    metric: str
    sign: int
    objective: int | None
    """The position of the objective that it speaks for. None if it is the curve of a limit."""
    is_the_metric: bool = True
    """Else finished trials have shown that it goes with the score."""
    like: Measurement | None = None
    """What it is, for telling a curve of its name on another scale. None where the user has named it."""


def _facts(run: Run, name: str) -> Measurement:
    known = run.measurements.get(name)
    is_overridden = name in run.returned or name in run.assigned
    return known if known and not is_overridden else names.by_its_name(name, run.logged[name])


def _is_on_one_scale(scored: _Scored, name: str) -> bool:
    first = _facts(scored[0][0], name)
    return not any(rules.difference(first, _facts(run, name)) for run, _ in scored)


def _ends(run: Run, name: str) -> list[float]:
    curve = run.detail.curves.get(name)
    return [run.logged[name], min(curve.values), max(curve.values)] if curve and len(curve) > 1 else []


def _way_to_the_score(scored: _Scored, name: str) -> int | None:
    """1 if the score is this curve's value or its root, and -1 if it is that taken from 0 or 1."""
    ways: dict[int, tuple[Callable[[float], float], ...]] = {
        1: (lambda value: value, lambda value: math.sqrt(abs(value))),
        -1: (lambda value: -value, lambda value: 1 - value),
    }
    latest = [(_ends(run, name), score) for run, score in scored[-_MOST_CURVES_READ:]]
    for way, formulas in ways.items():
        for formula in formulas:
            matches = (any(math.isclose(formula(end), score, rel_tol=1e-5) for end in ends) for ends, score in latest)
            if all(matches):
                return way
    return None


def agreement(first: Sequence[float], second: Sequence[float]) -> float:
    """Spearman's correlation."""
    if min(len({*first}), len({*second})) < 3:
        return 0.0
    return statistics.correlation(pareto.ranks([*first]), pareto.ranks([*second]))


def _proven(scored: _Scored, name: str, sign: int) -> tuple[float, int] | None:
    """How closely it has gone with the score, and its own sign, if chance would hardly give that."""
    facts = _facts(scored[0][0], name)
    fewest, least_z = _PROOF[facts.data not in ("validation", "test")]
    if facts.maximize is None or len(scored) < fewest:
        return None
    own_sign = -1 if facts.maximize else 1
    values = [run.logged[name] * own_sign for run, _ in scored]
    if not all(map(math.isfinite, values)):
        return None
    rho = agreement(values, [score * sign for _, score in scored])
    z = math.atanh(min(max(rho, 0), 1 - 1e-9)) * math.sqrt((len(scored) - 3) / 1.06)  # Fieller's, for ranks.
    return (rho, own_sign) if rho >= _LEAST_AGREEMENT and z >= least_z else None


def _for_one_objective(state: Snapshot, position: int, scored: _Scored) -> Iterator[tuple[float, ScoreCurve]]:
    """Each curve that may speak for it, with how sure that is. Above 1 it is the score's own."""
    goal, metric = state.revision.objectives[position], state.revision.metrics[position]
    logging = [run for run, _ in scored if metric in run.logged]
    if logging and len(logging[-1].detail.curves.get(metric, ())) < 2:  # It is logged once, at the end.
        logging = []
    if logging and not any(metric in run.returned or metric in run.assigned for run in logging):
        yield 3, ScoreCurve(metric, goal.sign, position, like=None if goal.metric else _facts(logging[0], metric))
        return
    shared = [name for name in scored[0][0].logged if all(name in run.logged for run, _ in scored)]
    shared.sort(key=lambda name: (name != metric, _facts(scored[0][0], name).data != "validation"))
    for name in (name for name in shared[:_MOST_NAMES] if _is_on_one_scale(scored, name)):
        like = _facts(scored[0][0], name)
        # A round score, such as an accuracy of 1, is that of a training curve too.
        is_telling = (
            name == metric or any(not (2 * score).is_integer() for _, score in scored) or like.data != "training"
        )
        if is_telling and (way := _way_to_the_score(scored, name)):
            yield 2, ScoreCurve(name, goal.sign * way, position, name == metric, like)
        elif len(scored[-1][0].detail.curves.get(name, ())) > 1 and (proof := _proven(scored, name, goal.sign)):
            yield proof[0], ScoreCurve(name, proof[1], position, False, like)


def score_curve(state: Snapshot) -> ScoreCurve | None:
    """Before any trial has finished, a metric that the user has named is taken to have one."""
    revision, leading = state.revision, objectives.leading(state.revision)
    trials = []
    for trial in (trial for trial in reversed(state.trials) if state.is_scored(trial) and trial.origin is None):
        trials.append(trial)
        if len(trials) == _MOST_COMPARED:
            break
    if not trials:
        goal = revision.objectives[leading]
        return ScoreCurve(goal.metric, goal.sign, leading) if goal.metric else None
    found: list[tuple[float, ScoreCurve]] = []
    for position in dict.fromkeys((leading, *range(len(revision.objectives)))):
        alone = objectives.with_only(revision, position)
        values = ((trial.current[0], objectives.value_of(trial.current[0], alone)) for trial in reversed(trials))
        scored = [(run, value[1]) for run, value in values if value]
        found += _for_one_objective(state, position, scored) if scored else ()
    for limit in (each for each in revision.require if len(trials[0].run.detail.curves.get(each.metric, ())) > 1):
        found.append((0, ScoreCurve(limit.metric, limit.sign, None)))
    return max(found, key=lambda each: each[0], default=(0, None))[1]
