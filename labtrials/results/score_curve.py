"""Finds the curve that stands for the score. Pruning and advice go by it, and by no other."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from labtrials.core import pareto
from labtrials.core.measurements import Measurement
from labtrials.core.trials import Run
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import names, objectives, rules

_MOST_COMPARED = 50
_MOST_CURVES_READ = 5
_MOST_NAMES = 20
_LEAST_AGREEMENT = 0.5
_HELD_OUT_PROOF, _TRAINING_PROOF = (4, 1.645), (6, 2.33)
"""A correlation needs so many trials, and a one-sided z of 5%, or of 1% if the curve may be of the training rows."""
_IS_THE_SCORE, _GIVES_THE_SCORE, _IS_OF_A_LIMIT = 3, 2, 0
"""The curve with the highest priority wins. One that only correlates with the score has its correlation."""

_Scored = Sequence[tuple[Run, float]]
"""Runs with their values of one objective."""


class ScoreCurve(NamedTuple):
    metric: str
    sign: int
    objective: int | None
    """The position of the objective that it speaks for. None if it is the curve of a limit."""
    is_the_metric: bool = True
    """If this is False, the curve is of another metric, which finished trials have shown to go with the score."""
    like: Measurement | None = None
    """It tells this curve from one of the same name on another scale. It is None if the user named the metric."""


def _facts(run: Run, name: str) -> Measurement:
    """Returns what is known of a logged metric. A returned value of its name hides that, leaving only the name."""
    known = run.measurements.get(name)
    is_overridden = name in run.returned or name in run.assigned
    return known if known and not is_overridden else names.by_its_name(name, run.logged[name])


def _is_on_one_scale(scored: _Scored, name: str) -> bool:
    first = _facts(scored[0][0], name)
    return not any(rules.difference(first, _facts(run, name)) for run, _ in scored)


def _last_and_extremes(run: Run, name: str) -> list[float]:
    curve = run.detail.curves.get(name)
    return [run.logged[name], min(curve.values), max(curve.values)] if curve and len(curve) > 1 else []


def _has_a_curve(run: Run, name: str) -> bool:
    return len(run.detail.curves.get(name, ())) > 1


def _way_to_the_score(scored: _Scored, name: str) -> int | None:
    """Returns 1 if the score is this curve's value or its root, and -1 if it is that value taken from 0 or 1."""
    formulas: list[tuple[int, Callable[[float], float]]] = [
        (1, lambda value: value),
        (1, lambda value: math.sqrt(abs(value))),
        (-1, lambda value: -value),
        (-1, lambda value: 1 - value),
    ]
    latest = [(_last_and_extremes(run, name), score) for run, score in scored[-_MOST_CURVES_READ:]]
    for way, formula in formulas:
        if all(any(math.isclose(formula(end), score, rel_tol=1e-5) for end in ends) for ends, score in latest):
            return way
    return None


def agreement(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns Spearman's correlation. SciPy's would add a second of imports to the start of a sweep."""
    if min(len({*first}), len({*second})) < 3:
        return 0.0
    return statistics.correlation(pareto.ranks([*first]), pareto.ranks([*second]))


def _proven(scored: _Scored, name: str, sign: int) -> tuple[float, int] | None:
    """Returns a curve's correlation with the score and the curve's own sign, if chance would hardly give that."""
    facts = _facts(scored[0][0], name)
    fewest, least_z = _HELD_OUT_PROOF if facts.data in ("validation", "test") else _TRAINING_PROOF
    if facts.maximize is None or len(scored) < fewest:
        return None
    own_sign = -1 if facts.maximize else 1
    values = [run.logged[name] * own_sign for run, _ in scored]
    if not all(map(math.isfinite, values)):
        return None
    rho = agreement(values, [score * sign for _, score in scored])
    z = math.atanh(min(max(rho, 0), 1 - 1e-9)) * math.sqrt((len(scored) - 3) / 1.06)  # Fieller's z, for ranks.
    return (rho, own_sign) if rho >= _LEAST_AGREEMENT and z >= least_z else None


def _for_one_objective(state: Snapshot, position: int, scored: _Scored) -> Iterator[tuple[float, ScoreCurve]]:
    """Yields the curves that may stand for an objective, with their priorities."""
    goal, metric = state.revision.objectives[position], state.revision.metrics[position]
    logging = [run for run, _ in scored if metric in run.logged]
    is_overridden = any(metric in run.returned or metric in run.assigned for run in logging)
    if logging and _has_a_curve(logging[-1], metric) and not is_overridden:
        like = None if goal.metric else _facts(logging[0], metric)
        yield _IS_THE_SCORE, ScoreCurve(metric, goal.sign, position, like=like)
        return

    first_run, last_run = scored[0][0], scored[-1][0]
    shared = [name for name in first_run.logged if all(name in run.logged for run, _ in scored)]
    shared.sort(key=lambda name: (name != metric, _facts(first_run, name).data != "validation"))
    are_all_round = all(2 * score % 1 == 0 for _, score in scored)
    for name in shared[:_MOST_NAMES]:
        if not _is_on_one_scale(scored, name):
            continue
        like = _facts(first_run, name)
        # A training curve can match a round score, such as an accuracy of 1, by chance.
        may_match_by_chance = are_all_round and name != metric and like.data == "training"
        way = None if may_match_by_chance else _way_to_the_score(scored, name)
        if way:
            yield _GIVES_THE_SCORE, ScoreCurve(name, goal.sign * way, position, is_the_metric=name == metric, like=like)
        elif _has_a_curve(last_run, name):
            proof = _proven(scored, name, goal.sign)
            if proof:
                correlation, sign = proof
                yield correlation, ScoreCurve(name, sign, position, is_the_metric=False, like=like)


def score_curve(state: Snapshot) -> ScoreCurve | None:
    """Returns the curve that best stands for the score. Until a trial is scored, a named metric is taken for it."""
    revision = state.revision
    leading = objectives.leading(revision)
    newest_first = (trial for trial in reversed(state.trials) if state.is_scored(trial) and trial.purpose != "refit")
    trials = list(itertools.islice(newest_first, _MOST_COMPARED))
    if not trials:
        goal = revision.objectives[leading]
        return ScoreCurve(goal.metric, goal.sign, leading) if goal.metric else None

    found: list[tuple[float, ScoreCurve]] = []
    runs = [trial.current[0] for trial in reversed(trials)]
    for position in dict.fromkeys((leading, *range(len(revision.objectives)))):  # The leading one wins a tie.
        alone = objectives.with_only(revision, position)
        values = ((run, objectives.value_of(run, alone)) for run in runs)
        scored = [(run, value[1]) for run, value in values if value]
        if scored:
            found += _for_one_objective(state, position, scored)
    for limit in revision.require:
        if _has_a_curve(trials[0].run, limit.metric):
            found.append((_IS_OF_A_LIMIT, ScoreCurve(limit.metric, limit.sign, None)))
    if not found:
        return None
    _, curve = max(found, key=lambda pair: pair[0])
    return curve
