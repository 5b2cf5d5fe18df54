"""How much each parameter matters: total Sobol indices of a Gaussian process fitted to the scores."""

import math

import numpy as np

from labtrials.core.errors import SetupError
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.search.encoding import Encoding
from labtrials.search.gp.model import Model

MOST_PARAMETERS = 1000
_FEWEST_TRIALS, _MOST_TRIALS = 4, 200
_SAMPLES, _MOST_SAMPLES_TIMES_AXES = 2000, 100_000


def importance(state: Snapshot, metric: str | None = None) -> dict[str, float]:
    """The trials that break a limit tell as much as the others."""
    state.refuse_if_from_fmin()
    trials, metric = state.scored, metric or state.revision.metrics[0]
    constraints.refuse_unknown(metric, trials)
    ran = ((state.point_that_ran(trial), state.value(trial, metric)) for trial in trials)
    pairs = [
        (point, each)
        for point, each in ran
        if each is not None and math.isfinite(each) and state.searched.contains(point)
    ]
    encoding, rng = Encoding(state.searched), np.random.default_rng(0)
    if not (axes := len(encoding.names)):
        return {}
    if axes > MOST_PARAMETERS:
        raise SetupError(f"Importance takes up to {MOST_PARAMETERS:,} parameters that vary, and there are {axes:,}.")
    if len(pairs) < _FEWEST_TRIALS:
        raise SetupError(
            f"Importance needs {_FEWEST_TRIALS} trials with a score in the space, and there are {len(pairs)}."
        )
    pairs = [pairs[index] for index in rng.permutation(len(pairs))[:_MOST_TRIALS]]
    scores = np.array([score for _, score in pairs], float)
    # Else one blown-up loss would be all the variation that there is to explain.
    low, high = np.quantile(scores, [0.1, 0.9])
    scores = scores.clip(low - 2 * (high - low), high + 2 * (high - low)) if high > low else scores
    if not np.ptp(scores):
        return dict.fromkeys(encoding.names, 1 / axes)
    seen = encoding.features(encoding.draws_of([point for point, _ in pairs]))
    model = Model(seen, (scores - scores.mean()) / scores.std(), encoding.ordered)
    draws, others = rng.random((2, min(_SAMPLES, _MOST_SAMPLES_TIMES_AXES // axes), axes))
    redrawn = (encoding.features(np.where(np.arange(axes) == axis, others, draws)) for axis in range(axes))
    changes = model.changes_of_mean(encoding.features(draws), redrawn)
    effects = {name: float(np.mean(change**2)) for name, change in zip(encoding.names, changes, strict=True)}
    total = sum(effects.values()) or 1.0
    return {name: effects[name] / total for name in sorted(effects, key=effects.__getitem__, reverse=True)}
