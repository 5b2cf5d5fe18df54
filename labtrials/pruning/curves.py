"""The thresholds for a trial's curve. They go to the worker as a rule, so that it decides at the step itself."""

import bisect
import collections
import copy
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any

from labtrials.core import heading
from labtrials.core.curves import Curve
from labtrials.core.messages import LowFidelity, PruneRule, Rung
from labtrials.core.trials import Run, TrialRecord
from labtrials.results.score_curve import ScoreCurve

_RUNGS = (0.25, 0.5)
"""Where trials are compared, as shares of a full trial."""
_KEPT_SHARE = 0.1
_FEWEST_COMPARED = 3
_MEMORY = 200
_LOW_FIDELITY, _SHORTEST_SCREENED = 0.1, 6
_LEAST_PATIENCE = 2


def _at(curve: Curve, step: float) -> float:
    return curve.values[max(0, bisect.bisect_right(curve.steps, step) - 1)]


def _typical(curves: Sequence[Curve]) -> Curve:
    length = statistics.median_low(map(len, curves))
    return next(curve for curve in curves if len(curve) == length)


def _ends_flat(best: Curve) -> bool:
    """As a curve does that was stopped for want of gains."""
    return len(best) > _LEAST_PATIENCE and best.values[-1] == best.values[-1 - _LEAST_PATIENCE]


class CurveHistory:
    """The curves of the latest trials. Each has been turned into its best loss so far, by step."""

    def __init__(self) -> None:
        self.curve: ScoreCurve | None = None
        self._low_fidelity: LowFidelity | None = None
        self._has_early_stopping = False
        self._seen: collections.deque[tuple[TrialRecord, float]] = collections.deque(maxlen=_MEMORY)
        self._curves: collections.deque[tuple[Curve, bool]] = collections.deque(maxlen=_MEMORY)
        """Each with whether its trial ran to its end."""
        self._first_fits: collections.deque[tuple[float, float]] = collections.deque(maxlen=_MEMORY)
        """Of trials that fit several times: the loss in the end, if they came to one, and the best of the first fit."""

    def __copy__(self) -> "CurveHistory":
        other = CurveHistory()
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    @property
    def metric(self) -> str | None:
        return self.curve.metric if self.curve else None

    @property
    def _sign(self) -> int:
        return self.curve.sign if self.curve else 1

    @property
    def _finished(self) -> list[Curve]:
        return [curve for curve, is_complete in self._curves if is_complete]

    @property
    def _stop_early(self) -> bool:
        """Whether trials end when they cease to gain. A tracked fit says so, and the curves of a plain loop show it."""
        finished = self._finished
        longest = max(map(len, finished), default=0)
        shorter = [curve for curve in finished if len(curve) < longest]
        return self._has_early_stopping or (bool(shorter) and all(map(_ends_flat, shorter)))

    def follow(self, curve: ScoreCurve | None) -> None:
        """Finished trials can show that another curve goes with the score, or that this one does not."""
        before, self.curve = (self.metric, self._sign), curve
        if (self.metric, self._sign) != before:
            self._low_fidelity = None
            self._curves.clear()
            self._first_fits.clear()
            for trial, loss in self._seen:
                self._take_in(trial, loss)

    def observe(self, trial: TrialRecord, loss: float) -> None:
        """Takes in a trial that finished or was pruned: only its first repeat, since the others may be other folds."""
        self._seen.append((trial, loss))
        self._take_in(trial, loss)

    def _take_in(self, trial: TrialRecord, loss: float) -> None:
        run = trial.current[0]
        best, second_fit_began = self._best_so_far(run), run.first_fit.get(self.metric or "")
        self._has_early_stopping |= run.status == "ok" and run.stopped_early
        if best and second_fit_began is None:
            self._curves.append((best, run.status == "ok"))
        elif best and second_fit_began is not None:
            self._first_fits.append((loss, _at(best, second_fit_began - 1)))

    def _rule(self, rungs: Sequence[Rung], goal: float, **more: Any) -> PruneRule:
        like = self.curve.like if self.curve else None
        return PruneRule(self.metric or "", self._sign, tuple(rungs), goal, like=like, **more)

    def _best_so_far(self, run: Run) -> Curve:
        curve = run.detail.curves.get(self.metric or "", Curve())
        signed = (value * self._sign if math.isfinite(value) else math.inf for value in curve.values)
        return Curve(zip(itertools.accumulate(curve.steps, max), itertools.accumulate(signed, min), strict=True))

    def rule(self, leader: TrialRecord | None = None) -> PruneRule | None:
        """A trial that is as good as the `leader` goes on. By default that is the one whose curve ends best."""
        leaders_curve = self._best_so_far(leader.current[0]) if leader else None
        if self.metric is None or (leader and not leaders_curve):
            return None
        if len(self._first_fits) >= max(_FEWEST_COMPARED, len(self._curves)):
            leaders_loss = min(self._first_fits)[1]
            if leader and leaders_curve:
                leaders_loss = _at(leaders_curve, leader.current[0].first_fit.get(self.metric, math.inf) - 1)
            threshold = max(statistics.median(first for _, first in self._first_fits), leaders_loss)
            return self._rule((), threshold, first_fit_threshold=threshold)
        if not self._finished:
            return None
        best = leaders_curve or min(self._finished, key=lambda curve: curve.values[-1])
        if self._stop_early:  # Their curves differ in pace, so the same step is no fair place to compare them.
            return self._rule((), best.values[-1], by_heading=True)
        return self._rule(self._rungs(best), best.values[-1])

    def _rungs(self, best: Curve) -> list[Rung]:
        steps, rungs = _typical(self._finished).steps, []
        for index in sorted({max(0, round(share * len(steps)) - 1) for share in _RUNGS}):
            step, earlier = steps[index], index * 2 // 3
            reached = [curve for curve, _ in self._curves if curve.steps[0] <= step <= curve.steps[-1]]
            values = sorted(_at(curve, step) for curve in reached)
            if step < steps[-1] and len(values) >= _FEWEST_COMPARED:
                # The best trial may have been a slow starter, and one like it must get through.
                threshold = max(values[int(_KEPT_SHARE * len(values))], _at(best, step))
                # A trial is taken to gain as much from each doubling of its steps as from the last.
                reach = math.log(len(steps) / (index + 1), (index + 1) / (earlier + 1)) if index else 0
                rungs.append(Rung(step, threshold, steps[earlier], reach))
        return rungs

    def screening_rule(self) -> PruneRule | None:
        """The lowest rung. There is none if trials have no curve, too short a one, several fits, or stop early."""
        may_stop_early = len(self._curves) == len(self._finished) == 1 and _ends_flat(self._finished[0])
        if self._stop_early or may_stop_early:
            return None
        typical = _typical(self._finished) if self._finished else None
        has_no_curve = bool(self._seen) and not self.curve
        if has_no_curve or self._first_fits or (typical and len(typical) < _SHORTEST_SCREENED):
            return None
        if self._low_fidelity is None and typical:
            count = max(2, round(_LOW_FIDELITY * len(typical)))
            self._low_fidelity = LowFidelity(count / len(typical), typical.steps[count - 1])
        return self._rule((), -math.inf, low_fidelity=self._low_fidelity or LowFidelity(_LOW_FIDELITY))

    def low_fidelity_loss(self, trial: TrialRecord) -> float | None:
        """Its best loss up to the step at which trials are screened."""
        run = trial.screening_run or trial.current[0]
        best = self._best_so_far(run)
        if best and run.is_screened:
            loss = best.values[-1]
        elif best and self.screening_rule() and self._low_fidelity:
            loss = _at(best, self._low_fidelity.step or 0)
        else:
            return None
        return loss if math.isfinite(loss) else None

    def projected(self, trial: TrialRecord) -> float | None:
        """Where a pruned trial would have ended, by how those most like it went on. It is never below the best.

        Its last value as it stands would teach the search that its region is far worse than it is.
        """
        curve = trial.current[0].detail.curves.get(self.metric or "")
        finished = [other for other in self._finished if math.isfinite(other.values[0])]
        if not curve or not finished:
            return None
        if self._stop_early:
            own = self._best_so_far(trial.current[0]).values
            value, gain = own[-1], heading.further_gain(own)
        else:
            step, value = curve.steps[-1], curve.values[-1] * self._sign
            alike = sorted(finished, key=lambda other: abs(_at(other, step) - value))[:_FEWEST_COMPARED]
            gain = statistics.fmean(_at(other, step) - other.values[-1] for other in alike)
        best = min(other.values[-1] for other in finished)
        return max(value - gain, best + abs(value - best) / 20) if math.isfinite(value) else None
