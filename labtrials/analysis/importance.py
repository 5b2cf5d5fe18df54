"""How much each parameter matters: its total Sobol index on the response surface."""

from labtrials.analysis.surface import Surface, results_of
from labtrials.core.errors import SetupError
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.search.encoding import Encoding

MOST_PARAMETERS = 1000
_FEWEST_TRIALS = 4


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
    if len(results) < _FEWEST_TRIALS:
        raise SetupError(
            f"Importance needs {_FEWEST_TRIALS} trials with a score in the space, and there are {len(results)}."
        )
    if len({loss for _, loss in results}) == 1:
        return dict.fromkeys(encoding.names, 1 / count)
    shares = dict(zip(encoding.names, Surface(encoding, results).shares.tolist(), strict=True))
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))
