"""Bayesian optimisation with a Gaussian process: the first points here, and the rest from the model process."""

import dataclasses
import math
import random
from collections.abc import Sequence

import numpy as np

from labtrials.core.nearest import nearest_point
from labtrials.core.space import Point, Space
from labtrials.search.encoding import Array, Encoding, Mask
from labtrials.search.gp import model_process
from labtrials.search.gp.costs import axes_of_fewer_steps, cost_slopes, names_mislead
from labtrials.search.gp.evidence import encode_evidence, encode_warm_starts
from labtrials.search.history import History, Observation, Searcher, WarmStart

_START_POINTS, _MOST_WITHOUT_A_MODEL = 5, 15
_AROUND_A_BASELINE = 0.5
"""The share of each range over which the first draws near a baseline are spread."""
_RIVALS_OF_A_BASELINE = 2
_CHEAP_SIDE, _TOWARDS_FEWER_STEPS = 0.75, 0.27
# These bound how many observations are modelled, and so the time of an ask.
_FEWEST_MODELLED, _MOST_MODELLED, _MOST_MODELLED_TIMES_AXES = 50, 130, 2000
_MOST_CANDIDATES_TRIED = 200


def _initial_design(ordered: Mask, generator: np.random.Generator) -> Array:
    """The first draw is near the middle, where people put their best guess. The rest are a Latin hypercube."""
    axes, count = len(ordered), _START_POINTS - 1
    strata = generator.permuted(np.tile(np.arange(count), (axes, 1)), axis=1).T
    spread = (strata + generator.random(strata.shape)) / count
    first = generator.random(axes)
    nearer_the_ends = spread - np.sin(2 * np.pi * spread) / 10
    return np.where(ordered, [0.45 + first / 10, *nearer_the_ends], [first, *spread])


def _cheapest_first(starts: Array, encoding: Encoding) -> Array:
    """Keeps the spread draws off the costly end of each axis. The first stays near the user's best guess."""
    slopes, first = cost_slopes(encoding), starts[0] + _TOWARDS_FEWER_STEPS * axes_of_fewer_steps(encoding)
    towards_the_cheap_end = np.where(slopes > 0, starts * _CHEAP_SIDE, 1 - (1 - starts) * _CHEAP_SIDE)
    spread = np.where(slopes == 0, starts, towards_the_cheap_end)[1:]
    return np.array([first, *spread[np.argsort(spread @ slopes, kind="stable")]])


class GpSearcher(Searcher):
    def __init__(self, space: Space, seed: int, n: int | None) -> None:
        self._needs_model = n is None or n > _START_POINTS
        self._most_without_a_model = min(_MOST_WITHOUT_A_MODEL, (n or math.inf) / 3)
        self._warm_starts: Sequence[WarmStart] = ()
        super().__init__(space, seed)

    def move_to(self, space: Space) -> None:
        super().move_to(space)
        self._encoding = Encoding(space.keys_only())
        ordered = self._encoding.ordered
        declared = sum(name not in space.suggested for name in self._encoding.names)
        designs = [_initial_design(ordered[:declared], np.random.default_rng(self.seed))]
        # Each suggested axis has a design of its own, so that a new one leaves the others' draws as they were.
        for axis in range(declared, len(ordered)):
            designs.append(_initial_design(ordered[[axis]], np.random.default_rng([self.seed, axis])))
        self._starts = np.hstack(designs)
        self.learn_from(self._warm_starts)

    def learn_from(self, warm_starts: Sequence[WarmStart]) -> None:
        self._warm_starts = warm_starts
        self._encoded_warm_starts = encode_warm_starts(self._encoding, warm_starts)

    def get_ready(self) -> None:
        if self._needs_model:
            model_process.shared().join(self)

    def suggest(self, history: History, rng: random.Random) -> Point | None:
        encoding, seed = self._encoding, rng.getrandbits(64)
        if not encoding.names:
            return None
        self.get_ready()
        closely = len(history.observations) % 2 == 0  # `gains.py` says why the asks alternate.
        known, own_warm_starts = self._observations(history, closely)
        warm_starts = [*encode_warm_starts(encoding, own_warm_starts), *self._encoded_warm_starts]
        finished = [trial for trial in known if trial.outcome != "running"]

        is_warm = bool(warm_starts and finished)
        if len(known) < _START_POINTS and not is_warm:
            return encoding.point_of(self._start(known, history, rng))
        losses_differ = len({trial.losses for trial in finished}) > 1
        has_constraint_values = any(name in trial.constraint_values for name in history.bounds for trial in finished)
        goes_without = (
            history.is_hurried and len(known) < self._most_without_a_model and model_process.shared().is_starting
        )
        if goes_without or not (losses_differ or has_constraint_values or is_warm):
            return self._far_from(known, np.random.default_rng(seed))

        evidence = encode_evidence(encoding, finished, history, warm_starts)
        running = encoding.draws_of([trial.point for trial in known if trial.outcome == "running"])
        ranked = model_process.shared().call(self, "ranking.rank", encoding, evidence, running, closely, seed)
        points = map(encoding.point_of, ranked[:_MOST_CANDIDATES_TRIED])
        return next((point for point in points if not history.is_taken(point)), None)

    def _start(self, known: Sequence[Observation], history: History, rng: random.Random) -> Array:
        """The first draws are spread over the space, or around a baseline once that has beaten the others so far."""
        encoding, baseline = self._encoding, history.baseline
        is_thrifty = history.allowance and history.allowance.thrift and not names_mislead(encoding, known)
        draw: Array = (_cheapest_first(self._starts, encoding) if is_thrifty else self._starts)[len(known)]
        if baseline is None or baseline.loss is None:
            return draw
        rivals = [trial.loss for trial in known if trial.loss is not None and trial.point != baseline.point]
        # Only the first rivals count: a later one that beats the baseline was drawn near it, and speaks for it.
        if len(rivals) < _RIVALS_OF_A_BASELINE or min(rivals[:_RIVALS_OF_A_BASELINE]) <= baseline.loss:
            return draw
        (centre,) = encoding.draws_of([nearest_point(encoding.space, baseline.point, rng)])
        near: Array = (centre + _AROUND_A_BASELINE * (draw - 0.5)).clip(0, 1)
        return np.where(encoding.ordered, near, centre)

    def _observations(self, history: History, closely: bool) -> tuple[list[Observation], list[WarmStart]]:
        """Splits the history into the observations to model, and those that can only serve as warm starts."""
        most = max(_FEWEST_MODELLED, min(_MOST_MODELLED, _MOST_MODELLED_TIMES_AXES // len(self._encoding.names)))
        known, outside, warm_starts = [], [], []
        for trial in history.sample(most):
            if self._encoding.covers(trial.point):
                known.append(trial)
            elif trial.loss is not None or trial.outcome in ("bad", "over"):
                outside.append(trial)
        # A narrowed space leaves earlier trials outside the features' range of 0 to 1, where the kernel's warping
        # explodes. A warm start is modelled on a range of its own, and trusted only as far as new trials bear it out.
        if outside:
            warm_starts.append(WarmStart("the trials outside the narrowed space", outside))

        if history.is_screening:
            known = [trial if trial.early is None else dataclasses.replace(trial, loss=trial.early) for trial in known]
        elif any(trial.outcome == "screened" for trial in known):
            known = [trial for trial in known if trial.outcome != "screened"]
            # Low-fidelity runs favour quick starters, so the broad asks do without them as soon as they can.
            if closely or len(known) < _START_POINTS:
                screened = [trial for trial in history.observations if trial.early is not None]
                low_fidelity = [Observation(trial.point, "ok", trial.early) for trial in screened]
                warm_starts.append(WarmStart("the low-fidelity runs", low_fidelity))
        return known, warm_starts

    def _far_from(self, known: Sequence[Observation], generator: np.random.Generator) -> Point:
        """While there is nothing to model, the best that can be done is to look elsewhere."""
        encoding = self._encoding
        candidates = generator.random((20, len(encoding.names)))
        seen = encoding.features(encoding.draws_of([trial.point for trial in known]))
        to_nearest = encoding.distances(encoding.features(candidates), seen).min(1)
        return encoding.point_of(candidates[to_nearest.argmax()])

    def close(self) -> None:
        model_process.shared().leave(self)
