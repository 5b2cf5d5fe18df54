"""Where to stop a hopeless trial. The rule goes to the worker, which decides at the step itself."""

import bisect
import collections
import itertools
import math
import statistics
from collections.abc import Sequence

from labtrials.core.curves import Curve
from labtrials.core.messages import LowFidelity, PruneRule, Rung
from labtrials.core.trials import Run, TrialRecord
from labtrials.results.score_curve import ScoreCurve

_RUNGS = (0.25, 0.5)
"""Where trials are compared, as shares of a full trial."""
_KEPT_SHARE = 0.1
_FEWEST_RIVALS = 3
_MEMORY = 200
_BRIEF_SHARE, _SHORTEST_SCREENED = 0.1, 6


def _at(curve: Curve, step: float) -> float:
    return curve.values[max(0, bisect.bisect_right(curve.steps, step) - 1)]


class Pruner:
    def __init__(self) -> None:
        self.curve: ScoreCurve | None = None
        self._low_fidelity: LowFidelity | None = None
        self._seen: collections.deque[tuple[TrialRecord, float]] = collections.deque(maxlen=_MEMORY)
        self._rivals: collections.deque[tuple[Curve, bool]] = collections.deque(maxlen=_MEMORY)
        self._first_fits: collections.deque[tuple[float, float]] = collections.deque(maxlen=_MEMORY)
        """Of trials that fit several times: the loss in the end, if they came to one, and the best of the first fit."""

    @property
    def metric(self) -> str | None:
        return self.curve.metric if self.curve else None

    @property
    def _sign(self) -> int:
        return self.curve.sign if self.curve else 1

    def follow(self, curve: ScoreCurve | None) -> None:
        """Finished trials can show that another curve goes with the score, or that this one does not."""
        before, self.curve = (self.metric, self._sign), curve
        if (self.metric, self._sign) != before:
            self._low_fidelity = None
            self._rivals.clear()
            self._first_fits.clear()
            for trial, loss in self._seen:
                self._take_in(trial, loss)

    def observe(self, trial: TrialRecord, loss: float) -> None:
        """Takes in a trial that finished or was pruned: only its first repeat, since the others may be other folds."""
        self._seen.append((trial, loss))
        self._take_in(trial, loss)

    def _take_in(self, trial: TrialRecord, loss: float) -> None:
        run = trial.current[0]
        if best := self._best_so_far(run):
            if (second_began := run.first_fit.get(self.metric or "")) is None:
                self._rivals.append((best, run.status == "ok"))
            else:
                self._first_fits.append((loss, _at(best, second_began - 1)))

    def _rule(
        self,
        rungs: Sequence[Rung],
        goal: float,
        first_fit_threshold: float | None = None,
        low_fidelity: LowFidelity | None = None,
    ) -> PruneRule:
        like = self.curve.like if self.curve else None
        return PruneRule(self.metric or "", self._sign, tuple(rungs), goal, first_fit_threshold, low_fidelity, like)

    def _best_so_far(self, run: Run) -> Curve:
        curve = run.detail.curves.get(self.metric or "", Curve())
        signed = (value * self._sign if math.isfinite(value) else math.inf for value in curve.values)
        return Curve(zip(itertools.accumulate(curve.steps, max), itertools.accumulate(signed, min), strict=True))

    def rule(self, leader: TrialRecord | None = None) -> PruneRule | None:
        """What is as good as the `leader` goes on. By default that is the one whose curve ends best."""
        own = None if leader is None else self._best_so_far(leader.current[0])
        if own is not None and not own:
            return None
        if self.metric and len(self._first_fits) >= max(_FEWEST_RIVALS, len(self._rivals)):
            leaders = min(self._first_fits)[1]
            if leader and own:
                leaders = _at(own, leader.current[0].first_fit.get(self.metric, math.inf) - 1)
            threshold = max(statistics.median(first for _, first in self._first_fits), leaders)
            return self._rule((), threshold, first_fit_threshold=threshold)
        finished = [curve for curve, complete in self._rivals if complete]
        if not finished or self.metric is None:
            return None
        typical = statistics.median_low(len(curve) for curve in finished)
        steps = next(curve.steps for curve in finished if len(curve) == typical)
        # The best trial may have been a slow starter, and one like it must get through.
        best, rungs = own or min(finished, key=lambda curve: curve.values[-1]), []
        for index in sorted({max(0, round(share * typical) - 1) for share in _RUNGS}):
            step, earlier = steps[index], index * 2 // 3
            reached = [curve for curve, _ in self._rivals if curve.steps[0] <= step <= curve.steps[-1]]
            values = sorted(_at(curve, step) for curve in reached)
            if step < steps[-1] and len(values) >= _FEWEST_RIVALS:
                threshold = max(values[int(_KEPT_SHARE * len(values))], _at(best, step))
                # A trial is taken to gain as much from each doubling of its steps as from the last.
                reach = math.log(typical / (index + 1), (index + 1) / (earlier + 1)) if index else 0
                rungs.append(Rung(step, threshold, steps[earlier], reach))
        return self._rule(rungs, best.values[-1])

    def briefly(self) -> PruneRule | None:
        """For a trial that is only screened. None if trials have no curve, too short a one, or several fits."""
        finished = [curve for curve, complete in self._rivals if complete]
        if (
            (self._seen and not self.curve)
            or self._first_fits
            or (finished and (typical := statistics.median_low(map(len, finished))) < _SHORTEST_SCREENED)
        ):
            return None
        if self._low_fidelity is None and finished:
            count = max(2, round(_BRIEF_SHARE * typical))
            self._low_fidelity = LowFidelity(
                count / typical, next(each for each in finished if len(each) == typical).steps[count - 1]
            )
        return self._rule((), -math.inf, low_fidelity=self._low_fidelity or LowFidelity(_BRIEF_SHARE))

    def early_loss(self, trial: TrialRecord) -> float | None:
        """Its best where trials are screened."""
        run = trial.screening_run or trial.current[0]
        if not (best := self._best_so_far(run)) or not (run.screened_at or (self.briefly() and self._low_fidelity)):
            return None
        loss = best.values[-1] if run.screened_at or not self._low_fidelity else _at(best, self._low_fidelity.step or 0)
        return loss if math.isfinite(loss) else None

    def projected(self, trial: TrialRecord) -> float | None:
        """Where a pruned trial would have ended, by how those most like it went on; never below the best.

        Its last value as it stands would teach the search that its region is far worse than it is.
        """
        curve = trial.current[0].detail.curves.get(self.metric or "")
        finished = [each for each, complete in self._rivals if complete and math.isfinite(each.values[0])]
        if not curve or not finished:
            return None
        step, value = curve.steps[-1], curve.values[-1] * self._sign
        alike = sorted(finished, key=lambda each: abs(_at(each, step) - value))[:_FEWEST_RIVALS]
        gain = statistics.fmean(_at(each, step) - each.values[-1] for each in alike)
        best = min(each.values[-1] for each in finished)
        return max(value - gain, best + abs(value - best) / 20) if math.isfinite(value) else None
