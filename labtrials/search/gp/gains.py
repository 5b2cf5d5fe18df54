"""What a setting may gain: on the best score, or on the front. This runs in the model process.

Left alone, expected improvement spends most of a sweep polishing the first good region that it finds. So every other
ask takes the broad view, and looks for a clearly better region once little is to be gained, unless the model sees no
hope of one. The asks between look closely at the best scores.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import optimize

from labtrials.core import pareto
from labtrials.search.encoding import Array, Encoding
from labtrials.search.gp.acquisition import log_expected_improvement, total_log_expected_improvement
from labtrials.search.gp.evidence import Evidence
from labtrials.search.gp.guidance import Guide, prior_mean
from labtrials.search.gp.hypervolume import OpenRegion
from labtrials.search.gp.model import Model, Transform, likeliest_scale, targets_of

_LITTLE_TO_GAIN, _WORTH_LEAVING_FOR, _HOPELESS = 0.005, 0.3, 1e-7  # in standard deviations of the targets
_BAD_TARGET = 1.0
_TIES_FOR_A_FLOOR, _FURTHEST_GAIN = 3, 3.0
_FLUKE_TO_FORETOLD = (-0.6, 0.4)  # on the failure model's scale, from -1 to 1
_BEYOND_THE_FRONT = {2: 0.5, 3: 0.25, 4: 0.1}
"""Where the reference point lies, as a share of the front's extent. With more objectives, more of it is edge."""


def _add_unscored(model: Model, failures: Array, foretold: Array, running: Array) -> None:
    """Gives stand-in scores to the failed and the running trials, so that the search does not return to them."""
    if len(failures):  # A failure counts as a bad score as far as the other trials foretell it. A fluke says nothing.
        guesses = model.cautious_mean(failures)
        blame = np.interp(foretold, _FLUKE_TO_FORETOLD, (0, 1))
        model.add(failures, guesses + blame * np.maximum(_BAD_TARGET - guesses, 0))
    if len(running):  # This is the kriging believer of Ginsbourger, Le Riche and Carraro.
        model.add(running, model.cautious_mean(running))


class Improvement:
    """The expected improvement on one objective.

    `seen` and `running` are the features of the finished and the running trials. `foretold` is as in `SuccessModel`.
    """

    def __init__(
        self,
        encoding: Encoding,
        evidence: Evidence,
        seen: Array,
        running: Array,
        foretold: Array,
        closely: bool,
        guides: Sequence[Guide],
    ) -> None:
        self._encoding, self._closely = encoding, closely
        scored = np.isfinite(evidence.losses[:, 0])
        targets, slopes = targets_of(evidence.losses[scored, 0], closely)
        noise = np.nan_to_num(evidence.errors[scored] * slopes).clip(0, 1) ** 2
        guided = prior_mean(guides, seen[scored], targets, encoding.ordered)
        self._model = model = Model(seen[scored], targets, encoding.ordered, noise=noise, prior_mean=guided)
        _add_unscored(model, seen[evidence.failed], foretold, running)
        feasible = evidence.feasible[scored]
        self._goal = model.least if feasible.all() else float(model.mean(seen[evidence.feasible]).min())
        self.leaders: Array = evidence.tried[evidence.feasible][np.argsort(targets[feasible])[:3]]

    def aim(self, rows: Array, log_chances: Array) -> None:
        """Sets the goal at a clearly better region, if these candidates show that little else is left."""
        prediction = self._model.predict(rows)
        near, far = (
            math.exp((log_expected_improvement(self._goal - margin, prediction) + log_chances).max())
            for margin in (0, _WORTH_LEAVING_FOR)
        )
        if not self._closely and near < _LITTLE_TO_GAIN and far > _HOPELESS:
            self._goal -= _WORTH_LEAVING_FOR

    def log_gain(self, rows: Array) -> Array:
        return log_expected_improvement(self._goal, self._model.predict(rows))

    def climb(self, draws: Array) -> Array:
        """Follows the gradient from all the draws at once, along the axes where there is one."""
        encoding = self._encoding
        rows, axes = np.nonzero(encoding.active(draws) & encoding.smooth)
        if not len(rows):
            return draws
        features, lengths = encoding.features(draws), self._model.kernel.lengths[axes]

        # The optimiser works in units of the kernel's lengths, in which all axes are about equally steep.
        def cost(scaled: Array) -> tuple[float, Array]:
            features[rows, axes] = scaled * lengths
            total, slopes = total_log_expected_improvement(self._goal, self._model, features)
            return -total, -slopes[rows, axes] * lengths

        start, bounds = draws[rows, axes] / lengths, optimize.Bounds(0, 1 / lengths)
        found = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 18})
        climbed = draws.copy()
        climbed[rows, axes] = np.nan_to_num(found.x * lengths).clip(0, 1)
        return climbed


def _scales(losses: Array) -> list[Transform]:
    """A cost often spans powers of ten, and a loss often has a few wild values."""
    least = losses.min()
    typical = float(np.quantile(losses[:12] - least, 0.7) or np.ptp(losses) or 1)
    scales: list[Transform] = [lambda loss: np.arcsinh((loss - least) / typical / 2)]
    if least > 0 and np.median(losses) < 1000 * least:
        scales.append(np.log)
    return scales


def _floor(losses: Array, scale: Transform) -> float:
    """Without a floor, the search would look for ever for less than the smallest model, or for an error below zero."""
    if (losses - losses.min() <= 1e-9 * np.ptp(losses)).sum() >= _TIES_FOR_A_FLOOR:
        return float(scale(losses.min()))
    return float(scale(np.zeros(()))) if losses.min() >= 0 else -math.inf


class Hypervolume:
    """The expected gain in the hypervolume of several objectives. The arguments are as for `Improvement`."""

    def __init__(
        self,
        encoding: Encoding,
        evidence: Evidence,
        seen: Array,
        running: Array,
        foretold: Array,
        guides: Sequence[Guide],
    ) -> None:
        self._models: list[Model] = []
        columns, floors, typical = [], [], []
        for objective, losses in enumerate(evidence.losses.T.clip(-1e150, 1e150)):
            points, losses = seen[np.isfinite(losses)], losses[np.isfinite(losses)]
            scale = likeliest_scale(points, encoding.ordered, losses, _scales(losses))
            centre, spread = scale(losses).mean(), scale(losses).std() or 1
            targets = (scale(losses) - centre) / spread
            # A warm start has only the first objective.
            guided = prior_mean(guides, points, targets, encoding.ordered) if objective == 0 else None
            model = Model(points, targets, encoding.ordered, steps=10, prior_mean=guided)
            floor = max((_floor(losses, scale) - centre) / spread, targets.min() - _FURTHEST_GAIN)
            # The front is made of fitted values, which are less lucky, and includes what is running.
            columns.append(np.append(model.mean(seen[evidence.feasible]), model.cautious_mean(running)).clip(floor))
            floors.append(floor)
            typical.append(np.median(targets[:12]))
            _add_unscored(model, seen[evidence.failed], foretold, running)
            self._models.append(model)
        results = np.array(columns).T
        best = pareto.undominated(range(len(results)), lambda index: tuple(results[index]))
        front = results[best]
        worst = np.maximum(front.max(0), typical)
        reference = worst + _BEYOND_THE_FRONT[len(worst)] * np.maximum(worst - front.min(0), 0.1)
        self._region = OpenRegion(front, np.array(floors), reference)
        tried = evidence.tried[evidence.feasible]
        finished_best = [index for index in best if index < len(tried)]
        self.leaders: Array = tried[finished_best] if finished_best else tried

    def log_gain(self, rows: Array) -> Array:
        return self._region.log_expected_gain([model.predict(rows) for model in self._models])
