"""Which of a trial's fits count, and what they come to together."""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from labtrials.core.measurements import Measurement


class Rows(NamedTuple):
    """Tells one set of rows from another."""

    features: str = ""
    """A digest of some of them."""
    labels: str = ""
    size: int = 0
    """0 if it is not known."""
    width: tuple[int, ...] = ()


def owns_nothing(holder: Any) -> bool:
    return False


@dataclass
class FitResult:
    library: str
    measurements: Mapping[str, Measurement]
    training: Rows = field(default_factory=Rows)
    validation: Rows = field(default_factory=Rows)
    design: str = ""
    """Of its model. Folds have the same, and the stages of a pipeline have not."""
    shares_weights: bool = False
    """With the fit before it."""
    goes_on: bool = False
    """It starts from the very weights that the fit before it left."""
    is_trained: bool = True
    """Else its model was only evaluated."""
    is_kept: bool = False
    """Its model is one that `keep` names."""
    stopped_early: bool = False
    owns: Callable[[Any], bool] = owns_nothing
    """Whether an object is its model, or holds it."""

    @property
    def is_validated(self) -> bool:
        return any(each.data in ("validation", "test") for each in self.measurements.values())


def _are_alike(one: FitResult, other: FitResult) -> bool:
    """The same targets with other columns are a later stage, as after choosing features. Folds may differ in both."""
    is_a_stage = one.validation.width != other.validation.width and one.validation.labels == other.validation.labels
    return (one.library, one.design) == (other.library, other.design) and not is_a_stage


def _are_rivals(one: FitResult, other: FitResult) -> bool:
    """Other kinds of model for the same task."""
    if one.library != other.library:
        return bool(one.validation.labels) and one.validation.labels == other.validation.labels
    return one.design != other.design and one.validation == other.validation


def _is_a_refit(fit: FitResult, earlier: Sequence[FitResult]) -> bool:
    """It trains on all the rows of earlier fits, their validation rows too, and is checked on whatever is left."""
    whole = [
        each
        for each in earlier
        if _are_alike(each, fit)
        and each.validation.size
        and each.training.size + each.validation.size == fit.training.size
    ]
    if len(whole) != 1:
        return bool(whole)
    # The next split of a time series grows in the same way, and has as many new rows to validate on.
    before = whole[0].validation
    return before == fit.validation or before.size != fit.validation.size


def _still_standing(fits: Sequence[FitResult]) -> list[FitResult]:
    """The validated fits, less refits and those that a later one has trained further."""
    standing: list[FitResult] = []
    is_chained = is_unbroken = False
    for fit in fits:
        is_chained, is_unbroken = is_chained and fit.shares_weights, is_unbroken and fit.goes_on
        if not fit.is_validated or _is_a_refit(fit, standing):
            continue
        if is_unbroken or (is_chained and standing[-1].validation.features == fit.validation.features):
            standing.pop()
        standing.append(fit)
        is_chained = is_unbroken = True
    return standing


def _values(fit: FitResult) -> list[float]:
    return [round(each.value, 7) for each in fit.measurements.values() if each.data == "validation"]


def _counted(fits: Sequence[FitResult]) -> tuple[list[FitResult], str]:
    """Those that make the score, and a doubt if the trial does not show which they are."""
    # What was evaluated before the last training began is a baseline, or the model as it started.
    last_trained = max((index for index, fit in enumerate(fits) if fit.is_trained), default=0)
    standing = _still_standing([fit for index, fit in enumerate(fits) if fit.is_trained or index >= last_trained])
    if not standing:
        return list(fits[-1:]), ""
    last = next((fit for fit in reversed(standing) if fit.is_kept), standing[-1])
    alike = [fit for fit in standing if _are_alike(fit, last)]
    by_rows = collections.Counter(fit.validation.features for fit in alike)
    others = [fit for fit in standing if _are_rivals(fit, last)]
    rivals = [fit for fit in alike if fit.validation.features == last.validation.features]
    are_even_folds = len(by_rows) > 1 and len(set(by_rows.values())) == 1
    if not are_even_folds:
        others += [fit for fit in rivals if _values(fit) != _values(last)]
        # Of the fits on the same rows the last one stands, unless another one is kept.
        alike = [*{fit.validation.features: fit for fit in (*alike, last)}.values()]
    if others and not last.is_kept:
        return alike, "several fits of different models were validated on the same rows"
    return alike, ""


def _of_folds(name: str, folds: Sequence[FitResult]) -> Measurement:
    found = [fit.measurements[name] for fit in folds if name in fit.measurements]
    if len(found) < len(folds):
        return dataclasses.replace(found[-1], doubt=f"only {len(found)} of its {len(folds)} fits have that name")
    return dataclasses.replace(
        found[0],
        value=sum(each.value for each in found) / len(found),
        origin=f"as the mean of {len(found)} folds",
        doubt=next((each.doubt for each in found if each.doubt), ""),
        spans=tuple(span for each in found for span in each.spans),
    )


def combined(fits: Sequence[FitResult]) -> dict[str, Measurement]:
    """Each metric of the trial. Those that only fits which do not count have are no candidates for the score."""
    counted, doubt = _counted(fits)
    names = dict.fromkeys(name for fit in reversed(counted) for name in fit.measurements)
    found = {name: _of_folds(name, counted) if len(counted) > 1 else counted[0].measurements[name] for name in names}
    if len(counted) == 1 and len(fits) > 1:
        place = next(index for index, fit in enumerate(fits, 1) if fit is counted[0])
        which = f", in fit {place} of {len(fits)}"
        found = {name: dataclasses.replace(each, origin=each.origin + which) for name, each in found.items()}
    if doubt:
        found = {name: dataclasses.replace(each, doubt=doubt) for name, each in found.items()}
    by_name = collections.defaultdict(list)
    for fit in fits:
        for name in (name for name in fit.measurements if name not in found):
            by_name[name].append(fit.measurements[name])
    aside = {name: each[-1] for name, each in by_name.items() if each[-1].role != "stand-in"}
    return found | {name: dataclasses.replace(each, data="unknown", monitored=0) for name, each in aside.items()}


def stopped_early(fits: Sequence[FitResult]) -> bool:
    return any(fit.stopped_early for fit in _counted(fits)[0])


def begins_afresh(segments: Sequence[tuple[float, float]]) -> bool:
    """Whether a curve whose steps start again is one of folds, and not of one model that trains on.

    Each segment is given by its first and last value. A new model starts where the first one did.
    """
    start = segments[0][0]
    restarts = [abs(first - start) <= abs(first - before) for (_, before), (first, _) in itertools.pairwise(segments)]
    return bool(restarts) and statistics.fmean(restarts) >= 0.5
