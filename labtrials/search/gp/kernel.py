"""What a tuning problem is taken to look like, as the covariance of a Gaussian process. It is the sum of:

- a constant, so that a crowd of good trials is not taken for the level of the whole space;
- a straight trend along each ordered axis, since more of something is often simply better;
- each axis's own effect, which takes far fewer trials to learn than all of them together;
- their joint effect.

The last two are Matérn kernels, 3/2 and 5/2, with one length for each axis (automatic relevance determination). An
ordered axis is also stretched towards one end or both (input warping, after Snoek and others, 2014),
since a score often changes fast in one part of a range and hardly in the rest.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from labtrials.search.encoding import Array, Mask

# Normal priors, as a mean and a deviation. All but the stretch's are of logarithms.
_LENGTH_PRIOR = (-1.1, 0.5)
"""Its mean grows with the root of the number of axes, as the distances between points do."""
_ALL_LENGTHS_PRIOR = (0.0, 0.3)
_STRETCH_PRIORS = ((0.0, 0.6), (0.0, 0.5))  # towards one end, and towards both
_JOINT_PRIOR = (0.3, 1.0)
_ADDITIVE_PRIOR = (0.3, 1.0)
_TREND_PRIOR = (-0.7, 1.0)
_NOISE_PRIOR = (-7.0, 2.5)
_CONSTANT = 1.0
_LEAST_NOISE = 1e-5
_OWN_EFFECT_RATE = 2.2  # Matérn 3/2 has the root of 3. An axis's own effect is finer than the joint one.
_ROUGH_SLOPE = -(_OWN_EFFECT_RATE**2) / 2
_ROOTS, _WEIGHTS = np.array(np.polynomial.legendre.leggauss(4))[:, :, None, None]


def _smooth(squared: Array) -> tuple[Array, Array]:
    """Returns Matérn 5/2, and its derivative by the squared distance."""
    root = np.sqrt(5 * squared)
    decay = np.exp(-root)
    near = (1 + root) * decay
    return near + 5 / 3 * squared * decay, -5 / 6 * near


def _rough(distance: Array) -> tuple[Array, Array]:
    """Returns Matérn 3/2, and its derivative by the squared distance over `_ROUGH_SLOPE`. It reuses its arrays."""
    exponent = distance * -_OWN_EFFECT_RATE
    decay = np.exp(exponent)
    value: Array = np.subtract(1, exponent, out=exponent)
    value *= decay
    return value, decay


def _stretch_shapes(centred: Array) -> tuple[Array, Array]:
    """Returns what each of the two stretches adds to the logarithm of an axis's rate, at places from -1 to 1."""
    return centred, 2 * centred**2 - 2 / 3


def priors(axes: int) -> tuple[Array, Array]:
    """Returns the prior mean and deviation of each of a `Kernel`'s settings, in the order that it takes them."""
    lengths = [(_LENGTH_PRIOR[0] + math.log(axes) / 2, _LENGTH_PRIOR[1])] * axes
    stretches = [prior for prior in _STRETCH_PRIORS for _ in range(axes)]
    shared = [_ALL_LENGTHS_PRIOR, _JOINT_PRIOR, _ADDITIVE_PRIOR, _TREND_PRIOR, _NOISE_PRIOR]
    means, deviations = np.array([*lengths, *stretches, *shared]).T
    return means, deviations


class Placed(NamedTuple):
    """Points, and where they lie on a kernel's stretched axes."""

    points: Array
    places: Array


class Kernel:
    """Points are rows of an `Encoding`'s features. `ordered` tells its ranges from its categories.

    The features of a range must lie from 0 to 1. Beyond that, the stretch grows like the exponential of a square, and
    the covariance soon loses all its digits.
    """

    def __init__(self, ordered: Mask, settings: Array) -> None:
        self._ordered, self._axes = ordered, len(ordered)
        log_lengths, stretches, shared = settings[: self._axes], settings[self._axes : -5], settings[-5:]
        self.lengths: Array = np.exp(log_lengths + shared[0])
        self._stretch = stretches.reshape(2, self._axes)
        self._joint, self._additive, self._trend, self._free_noise = map(float, np.exp(shared[1:]))
        self._trend *= 12 / self._axes  # A uniform draw's variance is a twelfth.
        self.noise = self._free_noise + _LEAST_NOISE

    @classmethod
    def before_fitting(cls, ordered: Mask) -> "Kernel":
        means, _ = priors(len(ordered))
        return cls(ordered, means)

    def _centred(self, points: Array) -> Array:
        """Ranges go from -1 to 1, and every category lies at 0."""
        return np.where(self._ordered, 2 * points - 1, 0)

    def _rate(self, centred: Array) -> Array:
        to_one_end, to_both_ends = self._stretch
        one_shape, both_shape = _stretch_shapes(centred)
        rate: Array = np.exp(to_one_end * one_shape + to_both_ends * both_shape)
        return rate

    def _stretched(self, points: Array) -> tuple[Array, Array]:
        """A place is the integral of the axis's rate from the middle. Returns its quadrature's terms and nodes."""
        centred = self._centred(points)
        nodes = (_ROOTS + 1) / 2 * centred
        return self._rate(nodes) * (_WEIGHTS / 4 * centred), nodes

    def place(self, points: Array) -> Placed:
        terms, _ = self._stretched(points)
        return Placed(points, terms.sum(0))

    def _curved(self, apart: Array) -> tuple[Array, Array, Array]:
        """From distances by axis, returns the joint and additive parts, and their sum's derivatives by the squares."""
        together, together_slope = _smooth(np.einsum("...i,...i", apart, apart))
        own_effects, slopes = _rough(apart)
        share = self._additive / self._axes
        slopes *= share * _ROUGH_SLOPE
        slopes += self._joint * together_slope[..., None]
        return self._joint * together, own_effects @ np.full(self._axes, share), slopes

    def variance(self, placed: Placed) -> Array:
        squares: Array = (placed.places**2).sum(1)
        return _CONSTANT + self._joint + self._additive + self._trend * squares

    def covariance(self, new: Placed, old: Placed) -> Array:
        """Takes an axis at a time, which keeps many candidates within the processor's cache."""
        squares, own_effects = np.zeros((2, len(new.points), len(old.points)))
        for axis, length in enumerate(self.lengths):
            if self._ordered[axis]:
                apart = np.subtract.outer(new.places[:, axis] / length, old.places[:, axis] / length)
            else:
                apart = np.not_equal.outer(new.points[:, axis], old.points[:, axis]) / length
            own_effects += _rough(np.abs(apart, out=apart))[0]
            squares += np.square(apart, out=apart)
        curved = self._joint * _smooth(squares)[0] + self._additive / self._axes * own_effects
        covariance: Array = _CONSTANT + self._trend * new.places @ old.places.T + curved
        return covariance

    def covariance_among(self, points: Array) -> Array:
        placed = self.place(points)
        return self.covariance(placed, placed)

    def covariance_with_slopes(self, new: Placed, old: Placed) -> tuple[Array, Array, Array]:
        """For a few new points, returns `covariance`, and the derivatives of that and of `variance` by the features."""
        gaps = new.places[:, None] - old.places
        differ = (new.points[:, None] != old.points) & ~self._ordered
        joint, additive, slopes = self._curved(np.where(differ, 1, np.abs(gaps)) / self.lengths)
        by_place = slopes * gaps * (2 / self.lengths**2) + self._trend * old.places
        rate = self._rate(self._centred(new.points))
        covariance = _CONSTANT + self._trend * new.places @ old.places.T + joint + additive
        return covariance, by_place * rate[:, None], 2 * self._trend * new.places * rate

    def among(self, pairs: "Pairs") -> tuple[Array, Callable[[Array], Array]]:
        """For fitting, returns the lower triangle of the points' covariance with noise, and its chain rule.

        The chain rule takes a cost's derivatives by the covariances, and returns those by the settings.
        """
        terms, nodes = self._stretched(pairs.points)
        places = terms.sum(0)
        gaps = pairs.differences(places / self.lengths)
        gaps[:, ~self._ordered] = pairs.differ / self.lengths[~self._ordered]
        joint, additive, slopes = self._curved(np.abs(gaps))
        trend = self._trend * places @ places.T
        covariance = _CONSTANT + trend + np.eye(len(places)) * (self._joint + self._additive + self.noise)
        covariance[pairs.later, pairs.earlier] += joint + additive

        def by_settings(by_covariance: Array) -> Array:
            paired, own = 2 * by_covariance[pairs.later, pairs.earlier], by_covariance.trace()
            by_gap = slopes * gaps
            by_gap *= 2 * paired[:, None]
            by_length = -np.einsum("ij,ij->j", by_gap, gaps)
            by_place = pairs.to_points @ by_gap / self.lengths + 2 * self._trend * by_covariance @ places
            by_stretch = [((terms * shape).sum(0) * by_place).sum(0) for shape in _stretch_shapes(nodes)]
            by_size = [paired @ joint + own * self._joint, paired @ additive + own * self._additive]
            shared = [by_length.sum(), *by_size, (by_covariance * trend).sum(), own * self._free_noise]
            return np.concatenate([by_length, *by_stretch, shared])

        return covariance, by_settings


class Pairs:
    """Every pair of the known points, with all that stays the same while a kernel is fitted to them."""

    def __init__(self, points: Array, ordered: Mask) -> None:
        self.points = points
        self.later, self.earlier = np.tril_indices(len(points), -1)
        count, ends = len(self.later), np.column_stack([self.earlier, self.later]).ravel()
        entries = (np.tile([-1.0, 1.0], count), ends, np.arange(0, 2 * count + 1, 2))
        self._to_differences = sparse.csr_array(entries, shape=(count, len(points)))
        self.to_points = self._to_differences.T
        """This matrix turns derivatives by the differences into derivatives by the points."""
        self.differ = self.differences(points[:, ~ordered]) != 0
        """Whether the two of a pair differ, on each categorical axis."""

    def differences(self, rows: Array) -> Array:
        return self._to_differences @ rows  # type: ignore[no-any-return]
