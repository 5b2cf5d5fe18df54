"""Finding a trial's score among all that it returned, assigned and logged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from labtrials.core.errors import did_you_mean
from labtrials.core.messages import Result
from labtrials.core.records import Curve


@dataclass(frozen=True)
class Score:
    metric: str
    value: float
    logged: bool


def _last_logged(result: Result, curves: Mapping[str, Curve]) -> dict[str, float]:
    return {name: curve.values[-1] for name, curve in curves.items() if curve} | result.restored


def find_score(result: Result, curves: Mapping[str, Curve], asked: str | None, found: str | None) -> Score | None:
    """`found` is the metric that earlier trials were scored on, when none was `asked` for."""
    returned, assigned, logged = result.returned, result.assigned, _last_logged(result, curves)
    if asked:
        places = [(asked, returned), (asked, assigned), (asked, logged)]
    else:
        places = [("score", returned), ("score", assigned), ("score", logged)]
        places += [("loss", returned), ("val_loss", logged), ("loss", logged)]
    for metric, values in places:
        if metric in values and (asked or found in (None, metric)):
            return Score(metric, values[metric], values is logged)
    return None


def divergence(score: Score | None, result: Result, curves: Mapping[str, Curve]) -> str | None:
    """What became NaN or infinite, as a clause."""
    if score and not math.isfinite(score.value):
        return f"its {score.metric} is {score.value}"
    if not math.isfinite(loss := result.returned.get("loss", 0.0)):
        return f"its loss is {loss}"
    if math.isfinite(result.restored.get("loss", math.nan)):
        return None  # Keras went back to weights from before it.
    curve = curves.get("loss", Curve())
    broken = ((step, value) for step, value in zip(curve.steps, curve.values, strict=True) if not math.isfinite(value))
    return next((f"its loss became {value} at step {step:g}" for step, value in broken), None)


def missing_metric(metric: str | None, result: Result, curves: Mapping[str, Curve]) -> str:
    had = list({**result.returned, **curves, **result.assigned})
    listing = f" It had: {', '.join(had[:30])}." if had else " It returned, assigned and logged no numbers."
    if metric:
        return f"has no metric {metric!r}.{did_you_mean(metric, had)}{listing}"
    return f"has no score.{listing} Return a number, or name the metric with minimize or maximize."
