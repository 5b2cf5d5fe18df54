"""How much each parameter matters: total Sobol indices of a Gaussian process fitted to the scores."""

import numpy as np

from labtrials.core.errors import SetupError
from labtrials.core.gate import GATE
from labtrials.search.encoding import Encoding
from labtrials.search.gp_model import Model
from labtrials.tuning.study import Study

_FEWEST_TRIALS, _MOST_TRIALS = 4, 200
_SAMPLES = 2000


def importance(study: Study) -> dict[str, float]:
    with GATE:
        records = [record for record in study.ranked(study.records) if study.space.contains(record.point)]
    study.refuse_if_from_fmin()
    encoding, rng = Encoding(study.space), np.random.default_rng(0)
    if not encoding.names:
        return {}
    if len(records) < _FEWEST_TRIALS:
        raise SetupError(f"Importance needs {_FEWEST_TRIALS} trials with a score, and there are {len(records)}.")
    records = [records[index] for index in rng.permutation(len(records))[:_MOST_TRIALS]]
    scores = np.array([record.score for record in records], float)
    # Else one blown-up loss would be all the variation that there is to explain.
    low, high = np.quantile(scores, [0.1, 0.9])
    scores = scores.clip(low - 2 * (high - low), high + 2 * (high - low)) if high > low else scores
    if not np.ptp(scores):
        return dict.fromkeys(encoding.names, 1 / len(encoding.names))
    seen = encoding.features(encoding.draws_of([record.point for record in records]))
    model = Model(seen, (scores - scores.mean()) / scores.std(), encoding.ordered)
    draws, others = rng.random((2, _SAMPLES, len(encoding.names)))
    before, effects = model.mean(encoding.features(draws)), {}
    for axis, name in enumerate(encoding.names):
        redrawn = np.where(np.arange(len(encoding.names)) == axis, others, draws)
        effects[name] = float(np.mean((model.mean(encoding.features(redrawn)) - before) ** 2))
    total = sum(effects.values()) or 1.0
    return {name: effects[name] / total for name in sorted(effects, key=effects.__getitem__, reverse=True)}
