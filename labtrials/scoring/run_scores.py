"""Turns what a worker reports at its end into the numbers in its run's record, by the rules for scores."""

import bisect
import dataclasses
import math
from collections.abc import Mapping

from labtrials.core.curves import Curve
from labtrials.core.measurements import Measurement
from labtrials.core.messages import Result
from labtrials.core.revisions import Revision
from labtrials.core.trials import Run
from labtrials.scoring import objectives, rules


def _position_beside(curve: Curve, other: Curve, position: int) -> int:
    """Returns where `curve` stood when `other` was at this position, or -1 if it had not begun."""
    step = other.steps[position]
    if list(curve.steps[:2]) == list(other.steps[:2]) == [0, 1]:
        # Both count their own steps, such as batches and epochs, so they are taken to have kept pace.
        step = (step + 1) * (curve.steps[-1] + 1) / (other.steps[-1] + 1) - 1
    return bisect.bisect_right(curve.steps, step) - 1


def _best_positions(curve: Curve, measurement: Measurement, sign: int) -> list[int]:
    """Returns the position of the curve's best value in every fit that counts."""
    found = []
    for first, last in measurement.spans or [(-math.inf, math.inf)]:
        inside = [
            position
            for position, step in enumerate(curve.steps)
            if first <= step <= last and math.isfinite(curve.values[position])
        ]
        if inside:
            found.append(min(inside, key=lambda position: curve.values[position] * sign))
    return found


def _at_the_best_step(numbers: rules.Numbers, curves: Mapping[str, Curve], name: str, sign: int) -> rules.Numbers:
    """Returns all metrics as they were when `name` was best. One that was logged only later stays as it is."""
    curve, measurement = curves.get(name), rules.measurement_of(name, numbers)
    if not curve or not measurement or name in numbers.returned:
        return numbers
    bests = _best_positions(curve, measurement, sign)
    if not bests:
        return numbers
    places = f"step {curve.steps[bests[0]]:g}" if len(bests) == 1 else f"step in each of {len(bests)} folds"
    logged, facts = dict(numbers.logged), dict(numbers.facts)
    for other, other_curve in curves.items():
        if not other_curve or other in numbers.returned:
            continue
        positions = bests if other == name else [_position_beside(other_curve, curve, best) for best in bests]
        if min(positions) < 0:
            continue
        logged[other] = objectives.mean([other_curve.values[position] for position in positions])
        known = rules.measurement_of(other, numbers)
        assert known
        origin = f"at its best {places}" if other == name else f"at the best {places} of {name}"
        facts[other] = dataclasses.replace(known, value=logged[other], origin=origin)
    return numbers._replace(logged=logged, facts=facts)


def _final_numbers(result: Result, curves: Mapping[str, Curve]) -> rules.Numbers:
    """Returns a run's numbers at its end. A reported measurement takes the place of its curve's last value."""
    logged = {name: curve.values[-1] for name, curve in curves.items() if curve}
    for name, measurement in result.facts.items():
        is_only_a_stand_in = measurement.role == "stand-in" and name not in logged
        is_only_returned = name in result.returned and not measurement.spans
        if not is_only_a_stand_in and not is_only_returned:
            logged[name] = measurement.value
    return rules.Numbers(result.returned, result.assigned, logged, result.facts, result.judged_apart, result.maximize)


def _best_numbers(numbers: rules.Numbers, curves: Mapping[str, Curve], revision: Revision) -> rules.Numbers:
    """Returns a run's numbers at the best step of the leading objective, for `score_at="best"`."""
    assigned = {name: value for name, value in numbers.assigned.items() if name not in curves}
    numbers = numbers._replace(assigned=assigned)
    goal = revision.objectives[objectives.leading(revision)]
    if goal.metric:
        return _at_the_best_step(numbers, curves, goal.metric, goal.sign)
    candidates = rules.decide(numbers).candidates
    name = revision.found_metric if revision.found_metric in candidates else next(iter(candidates), None)
    if name is None:
        return numbers
    sign = goal.sign
    if candidates[name].maximize is not None:
        sign = -1 if candidates[name].maximize else 1
    return _at_the_best_step(numbers, curves, name, sign)


def with_scores(run: Run, result: Result, revision: Revision) -> Run:
    """Returns the run with its numbers and its candidates for the score, or with a question for the user."""
    has_returned = result.kind == "returned"
    numbers = _final_numbers(result, run.detail.curves)
    if revision.score_at == "best" and has_returned:
        numbers = _best_numbers(numbers, run.detail.curves, revision)
    candidates, question = rules.decide(numbers)
    if revision.objectives[0].metric is not None:
        question = ""  # The user has answered it by naming a metric.
    measurements = {name: fact for name, fact in numbers.facts.items() if name in numbers.logged} | candidates
    logged = dict(numbers.logged)
    for name in objectives.named_metrics(revision.objectives, revision.require):
        measurement = rules.measurement_of(name, numbers)
        if not measurement:
            continue
        if measurement.doubt and has_returned:
            question = question or rules.question_about(name, measurement)
            logged.pop(name, None)
            candidates.pop(name, None)
        else:
            measurements[name] = candidates.get(name, measurement)
            if measurement.role == "stand-in":
                logged[name] = measurement.value
    return dataclasses.replace(
        run,
        returned=result.returned,
        assigned=numbers.assigned,
        logged=logged,
        measurements={name: dataclasses.replace(fact, spans=()) for name, fact in measurements.items()},
        candidates=tuple(candidates),
        question=question if has_returned else "",
        stopped_early=result.stopped_early,
    )
