"""Where to stop a hopeless trial. The bars travel with the order, so the worker decides at the step itself."""

import bisect
import collections
import itertools
import math
import statistics

from labtrials.base.events import PruneRule
from labtrials.base.records import Curve, Record

_RUNGS = (0.04, 0.1, 0.25, 0.5)
"""Where trials are compared, as shares of a full trial."""
_KEPT_SHARE = 0.35
_FEWEST_RIVALS = 3
_MEMORY = 200


class Pruner:
    def __init__(self) -> None:
        self.metric: str | None = None
        self._sign = 1
        self._rivals: collections.deque[tuple[Curve, bool]] = collections.deque(maxlen=_MEMORY)

    def observe(self, record: Record, score_metric: str | None, maximize: bool) -> None:
        """Takes in a trial that finished, or was pruned."""
        curves = record.detail.curves
        if self.metric is None:
            only = list(curves) if len(curves) == 1 else []
            self.metric = next((name for name in (score_metric, "val_loss", "loss", *only) if name in curves), None)
            is_loss = self.metric != score_metric and "loss" in (self.metric or "")
            self._sign = -1 if maximize and not is_loss else 1
        if curve := curves.get(self.metric or ""):
            signed = (value * self._sign if math.isfinite(value) else math.inf for value in curve.values)
            steps = itertools.accumulate(curve.steps, max)
            self._rivals.append(
                (Curve(zip(steps, itertools.accumulate(signed, min), strict=True)), record.status == "ok")
            )

    def rule(self) -> PruneRule | None:
        finished = [curve for curve, complete in self._rivals if complete]
        if not finished or self.metric is None:
            return None
        typical = statistics.median_low(len(curve) for curve in finished)
        steps = next(curve.steps for curve in finished if len(curve) == typical)
        bars = []
        for step in sorted({steps[max(0, round(share * typical) - 1)] for share in _RUNGS} - {steps[-1]}):
            reached = [curve for curve, _ in self._rivals if curve.steps[0] <= step <= curve.steps[-1]]
            values = sorted(curve.values[bisect.bisect_right(curve.steps, step) - 1] for curve in reached)
            if len(values) >= _FEWEST_RIVALS:
                bars.append((step, values[int(_KEPT_SHARE * len(values))]))
        return PruneRule(self.metric, self._sign, tuple(bars))
