"""The hand-written derivatives, against finite differences."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from labtrials.search.gp.acquisition import log_expected_improvement, total_log_expected_improvement
from labtrials.search.gp.kernel import Kernel, Pairs, priors
from labtrials.search.gp.model import Model

pytestmark = pytest.mark.quick

ORDERED = np.array([True, False, True, True])


def draw(rng, count):
    return np.where(ORDERED, rng.random((count, 4)), rng.integers(3, size=(count, 4)))


@pytest.mark.parametrize("spread", [0, 1], ids=["at the prior", "away from it"])
def test_the_kernels_three_forms_agree_and_its_chain_rule_is_right(spread):
    rng = np.random.default_rng(0)
    points, (means, deviations) = draw(rng, 9), priors(4)
    settings = means + spread * deviations * rng.normal(size=len(means))
    kernel, pull = Kernel(ORDERED, settings), np.cov(rng.random((9, 20)))

    def noisy(settings):
        kernel = Kernel(ORDERED, settings)
        return kernel.covariance(kernel.place(points), kernel.place(points)) + kernel.noise * np.eye(9)

    lower, by_settings = kernel.among(Pairs(points, ORDERED))
    assert np.tril(lower) == pytest.approx(np.tril(noisy(settings)))
    placed = kernel.place(points)
    assert kernel.covariance_with_slopes(placed, placed)[0] == pytest.approx(kernel.covariance(placed, placed))
    assert kernel.variance(placed) == pytest.approx(kernel.covariance(placed, placed).diagonal())
    assert by_settings(pull) == pytest.approx(approx_fprime(settings, lambda s: (noisy(s) * pull).sum()), abs=1e-5)


@pytest.mark.parametrize("margin", [0, 0.3])
def test_the_slopes_of_the_expected_improvement(margin):
    rng = np.random.default_rng(1)
    seen, points = draw(rng, 12), draw(rng, 3)
    losses = Model(seen, np.sin(5 * seen[:, 0]) + seen[:, 1] - seen[:, 3], ORDERED)
    goal = losses.least - margin

    def total(flat):
        return log_expected_improvement(goal, losses.predict(np.where(ORDERED, flat.reshape(3, 4), points))).sum()

    value, slopes = total_log_expected_improvement(goal, losses, points)
    assert value == pytest.approx(total(points))
    assert slopes.ravel() == pytest.approx(approx_fprime(points.ravel(), total, 1e-7), rel=1e-3, abs=1e-3)
