"""How much each parameter matters: its total Sobol index on the response surface, or what an ablation measured."""

import statistics
from collections.abc import Sequence

from labtrials.analysis.surface import Surface, results_of
from labtrials.core.errors import SetupError
from labtrials.core.space import Point
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.search.encoding import Encoding

MOST_PARAMETERS = 1000
_FEWEST_TRIALS = 4


def _largest_first(amounts: dict[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    shares = {name: amount / total if total else 1 / len(amounts) for name, amount in amounts.items()}
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _variances_around_the_baseline(
    state: Snapshot, names: Sequence[str], results: list[tuple[Point, float]]
) -> dict[str, float]:
    """An ablation has measured each parameter's effect. A surface through so few trials would only guess at it."""
    if state.baseline is None or not state.is_scored(state.baseline):
        raise SetupError("An ablation's importance needs its baseline to have a score.")
    usual, losses = state.point_that_ran(state.baseline), {name: list[float]() for name in names}
    for point, loss in results:
        # Parents come first among the axes, so the parameters that a change brings in or drops are not charged.
        changed = [name for name in state.space.axes if point.get(name) != usual.get(name)][:1]
        for name in losses.keys() & (changed or names):
            losses[name].append(loss)
    return {name: statistics.pvariance(own or [0.0]) for name, own in losses.items()}


def importance(state: Snapshot, metric: str | None = None) -> dict[str, float]:
    """Returns each parameter's share in how the metric varies, largest first. The default metric is the score."""
    state.refuse_if_from_fmin()
    metric = metric or state.revision.metrics[0]
    constraints.refuse_unknown(metric, state.scored)
    encoding, results = Encoding(state.searched), results_of(state, metric)
    count = len(encoding.names)
    if not count:
        return {}
    if count > MOST_PARAMETERS:
        raise SetupError(f"Importance takes up to {MOST_PARAMETERS:,} parameters that vary, and there are {count:,}.")
    if state.revision.is_ablation:
        return _largest_first(_variances_around_the_baseline(state, encoding.names, results))
    if len(results) < _FEWEST_TRIALS:
        raise SetupError(
            f"Importance needs {_FEWEST_TRIALS} trials with a score in the space, and there are {len(results)}."
        )
    if len({loss for _, loss in results}) == 1:
        return dict.fromkeys(encoding.names, 1 / count)
    return _largest_first(dict(zip(encoding.names, Surface(encoding, results).shares.tolist(), strict=True)))
