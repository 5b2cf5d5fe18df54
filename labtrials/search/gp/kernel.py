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
from collections.abc import Callable, Iterable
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
_ROOTS, _WEIGHTS = (each[:, None, None] for each in np.polynomial.legendre.leggauss(4))

Axes = slice | list[int]
_ALL = slice(None)


def _smooth(squared: Array) -> tuple[Array, Array]:
    """Matérn 5/2, and its derivative by the squared distance."""
    root = np.sqrt(5 * squared)
    decay = np.exp(-root)
    near = (1 + root) * decay
    return near + 5 / 3 * squared * decay, -5 / 6 * near


def _rough(distance: Array) -> tuple[Array, Array]:
    """Matérn 3/2, and its derivative by the squared distance over `_ROUGH_SLOPE`. In place, for speed."""
    exponent = distance * -_OWN_EFFECT_RATE
    decay = np.exp(exponent)
    value: Array = np.subtract(1, exponent, out=exponent)
    value *= decay
    return value, decay


def _stretch_shapes(centred: Array) -> tuple[Array, Array]:
    """What each of the two stretches adds to the logarithm of an axis's rate, at places from -1 to 1."""
    return centred, 2 * centred**2 - 2 / 3


def priors(axes: int) -> tuple[Array, Array]:
    """The mean and the deviation of each setting of a `Kernel`."""
    length = (_LENGTH_PRIOR[0] + math.log(axes) / 2, _LENGTH_PRIOR[1])
    shared = [_ALL_LENGTHS_PRIOR, _JOINT_PRIOR, _ADDITIVE_PRIOR, _TREND_PRIOR, _NOISE_PRIOR]
    means, deviations = np.array(
        [*[length] * axes, *(each for each in _STRETCH_PRIORS for _ in range(axes)), *shared]
    ).T
    return means, deviations


class Placed(NamedTuple):
    points: Array
    places: Array
    """Where they lie on a kernel's stretched axes."""

    def rows(self, part: slice) -> "Placed":
        return Placed(self.points[part], self.places[part])


class Kernel:
    """Points are rows of an `Encoding`'s features. `ordered` tells its ranges from its categories."""

    def __init__(self, ordered: Mask, settings: Array) -> None:
        self._ordered, self._axes = ordered, len(ordered)
        self.lengths: Array = np.exp(settings[: self._axes] + settings[-5])
        self._stretch = settings[self._axes : -5].reshape(2, self._axes)
        self._joint, self._additive, self._trend, self._free_noise = map(float, np.exp(settings[-4:]))
        self._trend *= 12 / self._axes  # A uniform draw's variance is a twelfth.
        self.noise = self._free_noise + _LEAST_NOISE

    def _centred(self, points: Array, axes: Axes = _ALL) -> Array:
        centred: Array = (2 * points[:, axes] - 1) * self._ordered[axes]
        return centred

    def _rate(self, centred: Array, axes: Axes = _ALL) -> Array:
        (to_one_end, to_both), (one_shape, both_shape) = self._stretch[:, axes], _stretch_shapes(centred)
        rate: Array = np.exp(to_one_end * one_shape + to_both * both_shape)
        return rate

    def _stretched(self, points: Array, axes: Axes = _ALL) -> tuple[Array, Array]:
        """The terms that add up to where the points lie on the stretched axes, and where each term was taken.

        A place is the integral of the axis's rate from the middle, by quadrature. Every category lies at 0.
        """
        centred = self._centred(points, axes)
        nodes = (_ROOTS + 1) / 2 * centred
        return self._rate(nodes, axes) * (_WEIGHTS / 4 * centred), nodes

    def place(self, points: Array, axes: Axes = _ALL) -> Placed:
        return Placed(points, self._stretched(points, axes)[0].sum(0))

    def _curved(self, apart: Array) -> tuple[Array, Array, Array]:
        """The joint and additive parts, and their sum's slopes by the squares. `apart` ends in distances by axis."""
        together, together_slope = _smooth(np.einsum("...i,...i", apart, apart))
        (each, slopes), share = _rough(apart), self._additive / self._axes
        slopes *= share * _ROUGH_SLOPE
        slopes += self._joint * together_slope[..., None]
        return self._joint * together, each @ np.full(self._axes, share), slopes

    def variance(self, placed: Placed) -> Array:
        squares: Array = (placed.places**2).sum(1)
        return _CONSTANT + self._joint + self._additive + self._trend * squares

    def covariance(self, new: Placed, old: Placed) -> Array:
        """An axis at a time, which keeps many candidates within the processor's cache."""
        return self.from_sums(self.sums(new, old, range(self._axes)), new, old)

    def sums(self, new: Placed, old: Placed, axes: Iterable[int]) -> Array:
        """Over these axes: the squared distances, and their own effects."""
        (points, places), (known, known_places) = new, old
        total, added = sums = np.zeros((2, len(points), len(known)))
        for axis in axes:
            length = self.lengths[axis]
            if self._ordered[axis]:
                apart = np.subtract.outer(places[:, axis] / length, known_places[:, axis] / length)
            else:
                apart = np.not_equal.outer(points[:, axis], known[:, axis]) / length
            added += _rough(np.abs(apart, out=apart))[0]
            total += np.square(apart, out=apart)
        return sums

    def from_sums(self, sums: Array, new: Placed, old: Placed) -> Array:
        curved = self._joint * _smooth(np.maximum(sums[0], 0))[0] + self._additive / self._axes * sums[1]
        covariance: Array = _CONSTANT + self._trend * new.places @ old.places.T + curved
        return covariance

    def covariance_with_slopes(self, new: Placed, old: Placed) -> tuple[Array, Array, Array]:
        """For a few points: `covariance`, and the derivatives of that and of `variance` by their features."""
        (points, places), (known, known_places) = new, old
        gaps = places[:, None] - known_places
        differ = (points[:, None] != known) & ~self._ordered
        joint, additive, slopes = self._curved((np.abs(gaps) + differ) / self.lengths)
        by_place = slopes * gaps * (2 / self.lengths**2) + self._trend * known_places
        rate = self._rate(self._centred(points))
        covariance = _CONSTANT + self._trend * places @ known_places.T + joint + additive
        return covariance, by_place * rate[:, None], 2 * self._trend * places * rate

    def among(self, pairs: "Pairs") -> tuple[Array, Callable[[Array], Array]]:
        """The points' covariance with noise, valid below the diagonal and on it, and the chain rule back from that.

        The function takes a cost's derivatives by the covariances, and gives those by the settings.
        """
        terms, nodes = self._stretched(pairs.points)
        places = terms.sum(0)
        gaps = pairs.differences(places / self.lengths)
        gaps[:, ~self._ordered] = pairs.differ / self.lengths[~self._ordered]
        joint, additive, slopes = self._curved(np.abs(gaps))
        trend = self._trend * places @ places.T
        covariance = _CONSTANT + trend + np.eye(len(places)) * (self._joint + self._additive + self.noise)
        covariance[pairs.later, pairs.earlier] += joint + additive

        def by_settings(pull: Array) -> Array:
            paired, own = 2 * pull[pairs.later, pairs.earlier], pull.trace()
            by_gap = slopes * gaps
            by_gap *= 2 * paired[:, None]
            by_length = -np.einsum("ij,ij->j", by_gap, gaps)
            by_place = pairs.to_points @ by_gap / self.lengths + 2 * self._trend * pull @ places
            by_stretch = [((terms * shape).sum(0) * by_place).sum(0) for shape in _stretch_shapes(nodes)]
            by_size = [paired @ joint + own * self._joint, paired @ additive + own * self._additive]
            shared = [by_length.sum(), *by_size, (pull * trend).sum(), own * self._free_noise]
            return np.concatenate([by_length, *by_stretch, shared])

        return covariance, by_settings


class Pairs:
    """Each two of the known points, with what no setting changes about them."""

    def __init__(self, points: Array, ordered: Mask) -> None:
        self.points = points
        self.later, self.earlier = np.tril_indices(len(points), -1)
        count, ends = len(self.later), np.column_stack([self.earlier, self.later]).ravel()
        entries = (np.tile([-1.0, 1.0], count), ends, np.arange(0, 2 * count + 1, 2))
        self._to_differences = sparse.csr_array(entries, shape=(count, len(points)))
        self.to_points = self._to_differences.T
        """Turns derivatives by the differences into derivatives by the points."""
        self.differ = self.differences(points[:, ~ordered]) != 0
        """For each category."""

    def differences(self, rows: Array) -> Array:
        return self._to_differences @ rows  # type: ignore[no-any-return]
