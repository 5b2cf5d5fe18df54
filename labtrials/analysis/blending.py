"""Picks weights for a blend of predictions, by a loss that can only be asked about all rows at once.

The rows are split into parts. Each part is predicted by weights that were picked greedily on the others (Caruana and
others, 2004), which gives a loss that the picking has not flattered. The mean of those weights is the blend.

To score some rows alone, the others are given one fixed prediction. They then add the same to every candidate's loss.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from labtrials.search.encoding import Array, Mask

Loss = Callable[[Array], float]

_PARTS, _SHORTLIST, _MOST_STEPS = 4, 10, 8
_FEWEST_ROWS = 40


class Weights(NamedTuple):
    shares: Array
    """One for each candidate. They add up to 1."""
    loss: float


def _greedy(predictions: Sequence[Array], loss: Loss) -> tuple[Array, int]:
    """Returns how often each candidate was picked, and which one is the best by itself."""
    alone = [loss(predicted) for predicted in predictions]
    shortlist = np.argsort(alone, kind="stable")[:_SHORTLIST]
    counts = np.zeros(len(predictions))
    counts[shortlist[0]] = 1
    total, least = predictions[shortlist[0]], alone[shortlist[0]]
    for members in range(2, _MOST_STEPS + 1):
        losses = [loss((total + predictions[candidate]) / members) for candidate in shortlist]
        if not min(losses) < least:
            break
        picked, least = shortlist[np.argmin(losses)], min(losses)
        total = total + predictions[picked]
        counts[picked] += 1
    return counts, int(shortlist[0])


def _without(held_out: Mask, fixed: Array, loss: Loss) -> Loss:
    def on_the_other_rows(predicted: Array) -> float:
        mixed = predicted.copy()
        mixed[held_out] = fixed[held_out]
        return loss(mixed)

    return on_the_other_rows


def are_the_likeliest(labels: Any, chances: Any, classes: Any) -> bool:
    """Whether a classifier's own labels follow from its probabilities, so that a mean of those keeps its rule."""
    of_the_label = np.asarray(chances)[np.ravel(labels)[:, None] == np.asarray(classes)]
    return len(of_the_label) == len(chances) and np.allclose(of_the_label, np.max(chances, axis=1))


def weighted(predictions: Sequence[Array], shares: Sequence[float] | Array) -> Array:
    total: Array = sum(share * predicted for share, predicted in zip(shares, predictions, strict=True) if share)  # type: ignore[assignment]
    return total


def pick_weights(predictions: Sequence[Array], loss: Loss, rows_by_repeat: Sequence[int] = ()) -> Weights:
    """The first candidate is the sweep's best. It is left alone unless a blend wins on rows that it has not seen.

    Repeats may predict the same rows again, so those of one length are all split alike.
    """
    only_the_best = np.eye(1, len(predictions))[0]
    rows = len(predictions[0])
    if len(predictions) == 1 or rows < _FEWEST_ROWS:
        return Weights(only_the_best, loss(predictions[0]))
    parts = np.concatenate([np.random.default_rng(0).permutation(count) % _PARTS for count in rows_by_repeat or [rows]])
    fixed = np.mean(predictions[:_SHORTLIST], axis=0)
    blended, single, shares = fixed.copy(), fixed.copy(), np.zeros(len(predictions))
    for part in range(_PARTS):
        held_out = parts == part
        counts, best = _greedy(predictions, _without(held_out, fixed, loss))
        blended[held_out] = weighted(predictions, counts / counts.sum())[held_out]
        single[held_out] = predictions[best][held_out]
        shares += counts / counts.sum() / _PARTS
    blend_loss, single_loss = loss(blended), loss(single)
    return Weights(shares, blend_loss) if blend_loss < single_loss else Weights(only_the_best, single_loss)
