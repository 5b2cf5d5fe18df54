"""The response surface: how the loss depends on the parameters. Importance and advice both read this one model.

It is a sum of terms: a smooth effect and a finer one for each parameter, and an interaction for each pair of them.
The regression shrinks the terms that the trials do not call for.
"""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from labtrials.analysis.regression import Regression
from labtrials.core.space import Point
from labtrials.results.snapshot import Snapshot
from labtrials.search.encoding import Array, Encoding

_MOST_TRIALS, _MOST_FOUND_PAIRS = 200, 20
_MOST_INTERACTING, _MOST_INTERACTING_OPTIONS = 8, 12
_SAMPLES, _MOST_SAMPLES_TIMES_AXES = 2000, 12_000
_FEWEST_SAMPLES = 300
_BLOWN_UP = 50  # times the excess that nine trials in ten stay under
_WARPS, _FIRST_WARP = (0, 1, 10), 0
"""The loss is modelled as it is, or ever more like its logarithm, whichever predicts best."""

# A range's columns are Legendre polynomials and cosines, scaled so that the wigglier ones are expected to be smaller.
_POLYNOMIAL_SIZES = np.sqrt([3, 5, 7, 9]) * [1, 0.6, 0.2, 0.1]
_FREQUENCIES = np.arange(1, 11)
_COSINE_SIZES = _FREQUENCIES**-1.5
_FIRST_VARIANCE = {"smooth": 2.0, "fine": 1.0, "interaction": 0.05}
"""Before fitting, the terms of each kind share this variance of their weights."""


class _Term(NamedTuple):
    kind: str
    axes: tuple[int, ...]


def results_of(state: Snapshot, metric: str) -> list[tuple[Point, float]]:
    """Returns the point and the loss of each trial that the surface can use. One that breaks a limit tells as much."""
    revision, results = state.revision, []
    sign = revision.objectives[revision.metrics.index(metric)].sign if metric in revision.metrics else 1
    trials = state.scored
    for index in np.random.default_rng(0).permutation(len(trials)):
        point, value = state.point_that_ran(trials[index]), state.value(trials[index], metric)
        if value is not None and np.isfinite(value) and state.searched.contains(point):
            results.append((point, sign * value))
        if len(results) == _MOST_TRIALS:
            break
    return results


def _excess(losses: Array) -> Array:
    """Returns how far each loss is above the least, in units of a typical one. One that blew up is merely bad."""
    excess = losses / np.abs(losses).max()  # Differences of huge losses would overflow.
    excess -= excess.min()
    high = np.quantile(excess, 0.9, method="lower") or excess.max()
    excess = excess.clip(max=max(2 * high, excess[excess <= _BLOWN_UP * high].max()))
    return (excess / (np.quantile(excess, 0.75) or excess.max())).clip(max=1e12)  # type: ignore[no-any-return]


def _warped(excess: Array, strength: float) -> Array:
    return np.log1p(excess * strength) if strength else excess


def _standardised(values: Array) -> Array:
    return (values - values.mean()) / values.std()  # type: ignore[no-any-return]


class Surface:
    """Is fitted to points and losses, which must not all be equal.

    A *row* has a point's features, with NaN for the axes that are inactive. *Targets* are the losses as modelled.
    """

    def __init__(self, encoding: Encoding, results: Sequence[tuple[Point, float]]) -> None:
        self.encoding = encoding
        self.rows = self.rows_of([point for point, _ in results])
        self.seen = [np.unique(column[~np.isnan(column)]) for column in self.rows.T]
        """For each axis, the distinct features that trials had."""
        self._excess = _excess(np.array([loss for _, loss in results], float))
        self._strength = _FIRST_WARP
        self._fit(self._choose_terms())
        errors = {strength: self.fit.error(_standardised(_warped(self._excess, strength))) for strength in _WARPS}
        self._strength = min(errors, key=errors.__getitem__)
        if self._strength != _FIRST_WARP:
            self._fit([*self._terms])
        warped = _warped(self._excess, self._strength)
        self.spread = float((np.quantile(warped, 0.9) or warped.max()) / warped.std())
        """How much the targets vary, but for the worst tenth."""
        self.unexplained = self.fit.error(_standardised(warped)) / self.spread
        """How far off the surface is for a trial that it has not seen, as a share of the spread."""

    def _choose_terms(self) -> list[_Term]:
        axes = [*range(len(self.encoding.names))]
        terms = [_Term("smooth", (axis,)) for axis in axes]
        terms += [_Term("fine", (axis,)) for axis in axes if self.encoding.ordered[axis]]
        pairs = [*itertools.combinations(axes[:_MOST_INTERACTING], 2)]
        if len(axes) > _MOST_INTERACTING:
            # There are too many pairs. A first fit without any shows the axes that matter most, and what is left over.
            self._fit(terms)
            axes.sort(key=lambda axis: -float(self.effect(self.rows, {axis}).var()))
            pairs = sorted({*itertools.combinations(sorted(axes[:_MOST_INTERACTING]), 2), *self._pairs_in_residuals()})
        return terms + [_Term("interaction", pair) for pair in pairs]

    def _pairs_in_residuals(self) -> list[tuple[int, int]]:
        """Finds the pairs of axes whose product goes with the residuals, by more than chance gives among so many."""
        bases = [self._basis("interaction", axis, self.rows)[:, :2] for axis in range(len(self.seen))]
        owners = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        columns, residuals = np.hstack(bases), self.fit.residuals
        products = (columns.T * residuals) @ columns
        by_chance = (columns**2).T @ columns**2 * np.mean(residuals**2)
        is_clear = products**2 > 2 * np.log(products.size) * by_chance
        found = owners[np.argwhere(is_clear & (owners[:, None] < owners))]
        return [(first, second) for first, second in found[:_MOST_FOUND_PAIRS].tolist()]

    def rows_of(self, points: Sequence[Point]) -> Array:
        active = [[name in point for name in self.encoding.names] for point in points]
        return np.where(active, self.encoding.features(self.encoding.draws_of(points)), np.nan)

    def _basis(self, kind: str, axis: int, rows: Array) -> Array:
        features = rows[:, axis, None]
        if not self.encoding.ordered[axis]:
            options = self.seen[axis][:_MOST_INTERACTING_OPTIONS] if kind == "interaction" else self.seen[axis]
            columns = np.where(features == options, 1.0, 0.0) - 1 / max(len(options), 1)
        elif kind == "fine":
            columns = np.cos(np.pi * _FREQUENCIES * features) * _COSINE_SIZES
        else:
            polynomials = np.polynomial.legendre.legvander(2 * features[:, 0] - 1, 4)[:, 1:] * _POLYNOMIAL_SIZES
            columns = polynomials if kind == "interaction" else polynomials[:, :2]
        return np.where(np.isnan(features), 0, columns)

    def _blocks(self, terms: Sequence[_Term], rows: Array) -> Iterator[Array]:
        """Yields each term's columns of the design matrix."""
        basis = functools.cache(functools.partial(self._basis, rows=rows))
        for kind, axes in terms:
            if kind == "interaction":
                yield np.einsum("ni,nj->nij", basis(kind, axes[0]), basis(kind, axes[1])).reshape(len(rows), -1)
            else:
                yield basis(kind, axes[0])

    def _fit(self, terms: list[_Term]) -> None:
        blocks = [*self._blocks(terms, self.rows)]
        widths = [block.shape[1] for block in blocks]
        ends = itertools.accumulate(widths)
        self._terms = {term: slice(end - width, end) for term, width, end in zip(terms, widths, ends, strict=True)}
        counts = collections.Counter(term.kind for term in terms)
        # The last column and group are the intercept's.
        design = np.hstack([*blocks, np.ones((len(self.rows), 1))])
        groups = np.repeat(np.arange(len(terms) + 1), [*widths, 1])
        variances = np.array([*(_FIRST_VARIANCE[term.kind] / counts[term.kind] for term in terms), 1.0])
        self.fit = Regression(design, _standardised(_warped(self._excess, self._strength)), groups, variances)

    def _involving(self, axes: set[int], rows: Array) -> Iterator[tuple[slice, Array]]:
        """For each term that has any of these axes, yields where its weights are, and its columns."""
        terms = [term for term in self._terms if not axes.isdisjoint(term.axes)]
        return zip(map(self._terms.__getitem__, terms), self._blocks(terms, rows), strict=True)

    def effect(self, rows: Array, axes: set[int]) -> Array:
        """Returns the sum of the terms that have any of these axes."""
        return np.sum([block @ self.fit.weights[columns] for columns, block in self._involving(axes, rows)], axis=0)  # type: ignore[no-any-return]

    def changes(self, rows: Array, axis: int, places: Array) -> tuple[Array, Array]:
        """Returns the rows' mean change in the target between each two places on an axis, and its deviation."""
        moved = np.tile(rows, (len(places), 1))
        moved[:, axis] = np.repeat(places, len(rows))
        means = np.zeros((len(places), len(self.fit.weights)))
        for columns, block in self._involving({axis}, moved):
            means[:, columns] = block.reshape(len(places), len(rows), -1).mean(1)
        starts, ends = np.triu_indices(len(places), 1)
        return self.fit.predict(means[ends] - means[starts])

    def _as_losses(self, targets: Array) -> Array:
        """Undoes the warp, but for scale and offset. The clipping keeps a few bad corners from being all there is."""
        seen = _warped(self._excess, self._strength)
        warped = seen.mean() + seen.std() * targets
        excess = np.expm1(warped.clip(max=100)) / self._strength if self._strength else warped
        low, high = np.quantile(self._excess, [0.1, 0.9])
        margin = 2 * (high - low) or self._excess.max()
        return excess.clip(low - margin, high + margin)  # type: ignore[no-any-return]

    @functools.cached_property
    def shares(self) -> Array:
        """Each axis's total Sobol index, by Jansen's estimator. They are scaled to add up to 1."""
        encoding, count = self.encoding, len(self.encoding.names)

        def rows_at(draws: Array) -> Array:
            return np.where(encoding.active(draws), encoding.features(draws), np.nan)

        samples = max(_FEWEST_SAMPLES, min(_SAMPLES, _MOST_SAMPLES_TIMES_AXES // count))
        draws, others = np.random.default_rng(0).random((2, samples, count))
        rows = rows_at(draws)
        targets = self.effect(rows, set(range(count))) + self.fit.weights[-1]
        losses, effects = self._as_losses(targets), np.zeros(count)
        for axis in range(count):
            redrawn = rows_at(np.where(np.arange(count) == axis, others, draws))
            # Redrawing an axis also switches those on or off that have a condition on it.
            moved = {axis, *np.flatnonzero((np.isnan(redrawn) != np.isnan(rows)).any(0)).tolist()}
            changed = targets + self.effect(redrawn, moved) - self.effect(rows, moved)
            effects[axis] = np.mean((self._as_losses(changed) - losses) ** 2)
        return effects / effects.sum() if effects.any() else np.full(count, 1 / count)
