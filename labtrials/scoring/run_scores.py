"""From what a worker reports at its end to the numbers in its run's record, by the rules for scores."""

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


def _position_beside(curve: Curve, other: Curve, at: int) -> int:
    """Two that each count their own steps, as batches and epochs, are taken to have kept pace."""
    step = other.steps[at]
    if all(list(each.steps[:2]) == [0, 1] for each in (curve, other)):
        step = (step + 1) * (curve.steps[-1] + 1) / (other.steps[-1] + 1) - 1
    return bisect.bisect_right(curve.steps, step) - 1


def _best_positions(curve: Curve, measurement: Measurement, sign: int) -> list[int]:
    """One for each fit that counts."""
    found = []
    for first, last in measurement.spans or [(-math.inf, math.inf)]:
        inside = (
            at for at, step in enumerate(curve.steps) if first <= step <= last and math.isfinite(curve.values[at])
        )
        found += sorted(inside, key=lambda at: curve.values[at] * sign)[:1]
    return found


def _at_the_best_step(numbers: rules.Numbers, curves: Mapping[str, Curve], name: str, sign: int) -> rules.Numbers:
    """All metrics as they were when that one was best. One that was logged only later stays as it is."""
    curve, measurement = curves.get(name), rules.measurement_of(name, numbers)
    if not curve or not measurement or name in numbers.returned:
        return numbers
    if not (bests := _best_positions(curve, measurement, sign)):
        return numbers
    places = f"step {curve.steps[bests[0]]:g}" if len(bests) == 1 else f"step in each of {len(bests)} folds"
    logged, facts = dict(numbers.logged), dict(numbers.facts)
    for other, each in curves.items():
        positions = bests if other == name else [_position_beside(each, curve, best) for best in bests]
        if each and min(positions) >= 0 and other not in numbers.returned:
            logged[other] = value = objectives.mean([each.values[at] for at in positions])
            known = rules.measurement_of(other, numbers)
            assert known
            origin = f"at its best {places}" if other == name else f"at the best {places} of {name}"
            facts[other] = dataclasses.replace(known, value=value, origin=origin)
    return numbers._replace(logged=logged, facts=facts)


def _numbers(result: Result, curves: Mapping[str, Curve], revision: Revision) -> rules.Numbers:
    logged = {name: curve.values[-1] for name, curve in curves.items() if curve}
    logged |= {
        name: each.value
        for name, each in result.facts.items()
        if (name in logged or each.role != "stand-in") and (name not in result.returned or each.spans)
    }
    numbers = rules.Numbers(
        result.returned, result.assigned, logged, result.facts, result.judged_apart, result.maximize
    )
    if revision.score_at != "best" or result.kind != "returned":
        return numbers
    numbers = numbers._replace(assigned={name: each for name, each in result.assigned.items() if name not in curves})
    goal = revision.objectives[objectives.leading(revision)]
    if goal.metric:
        return _at_the_best_step(numbers, curves, goal.metric, goal.sign)
    candidates = rules.decide(numbers).candidates
    name = revision.found_metric if revision.found_metric in candidates else next(iter(candidates), None)
    if name is None:
        return numbers
    maximize = candidates[name].maximize
    return _at_the_best_step(numbers, curves, name, goal.sign if maximize is None else -1 if maximize else 1)


def with_scores(run: Run, result: Result, revision: Revision) -> Run:
    numbers = _numbers(result, run.detail.curves, revision)
    candidates, question = rules.decide(numbers)
    question = question if revision.objectives[0].metric is None else ""
    measurements = {name: each for name, each in numbers.facts.items() if name in numbers.logged} | candidates
    logged = dict(numbers.logged)
    for name in objectives.named_metrics(revision.objectives, revision.require):
        measurement = rules.measurement_of(name, numbers)
        if measurement and measurement.doubt and result.kind == "returned":
            question = question or rules.question_about(name, measurement)
            logged.pop(name, None)
            candidates.pop(name, None)
        elif measurement:
            measurements[name] = candidates.get(name, measurement)
            logged |= {name: measurement.value} if measurement.role == "stand-in" else {}
    return dataclasses.replace(
        run,
        returned=result.returned,
        assigned=numbers.assigned,
        logged=logged,
        measurements={name: dataclasses.replace(each, spans=()) for name, each in measurements.items()},
        candidates=tuple(candidates),
        question=question if result.kind == "returned" else "",
        stopped_early=result.stopped_early,
    )
