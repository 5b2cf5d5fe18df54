"""Holding a run to its pruning rule, at the step itself."""

import math
import time
from collections.abc import Callable, Mapping

from labtrials.core import heading
from labtrials.core.errors import Pruned
from labtrials.core.measurements import Measurement
from labtrials.core.messages import PruneRule
from labtrials.integrations.fits import STOPS_THE_FIT
from labtrials.scoring.rules import difference

Facts = Callable[[str], Measurement | None]

_FEWEST_STEPS, _TOO_FAR_TO_STOP = 2, 0.35
_BENEFIT_OF_THE_DOUBT = 2
"""Without it, twice as many of the fits that would have led a LightGBM sweep are stopped."""
_BETWEEN_LOOKS = 1.1
"""A curve's heading is looked at whenever it has grown so many times as long."""


def _is_comparable(rule: PruneRule, own: Measurement) -> bool:
    if rule.like:
        return not difference(rule.like, own) and (rule.like.data, own.data) != ("validation", "training")
    # Until a trial has finished, a score that is named like a training curve may be the user's own number.
    return own.data != "training" or not rule.low_fidelity or rule.low_fidelity.step is not None


class _Heading:
    """Follows a curve for a rule that goes `by_heading`."""

    def __init__(self) -> None:
        self.share: float | None = None
        """How far a tracked fit has come towards its most steps."""
        self._best: list[float] = []
        self._next_look = float(heading.FEWEST_STEPS)
        self._began = self._first_step_at = time.monotonic()

    def is_due(self, best: float) -> bool:
        self._best.append(best)
        if len(self._best) == 1:
            self._first_step_at = time.monotonic()
        if len(self._best) < self._next_look:
            return False
        self._next_look = len(self._best) * _BETWEEN_LOOKS
        return True

    def reason_to_stop(self, rule: PruneRule, is_fresh: bool) -> str:
        """A rule that is not fresh has the time that was left when the run began."""
        best, now = self._best, time.monotonic()
        if best[-1] - _BENEFIT_OF_THE_DOUBT * heading.further_gain(best) > rule.goal:
            return f"its {rule.metric} was levelling off behind that of other trials"
        seconds_left = rule.seconds_left - (0 if is_fresh else now - self._began)
        steps_needed = heading.steps_to(rule.goal, best)
        if self.share and steps_needed > len(best) / self.share - len(best):
            return f"its {rule.metric} could not have caught up by its last step"
        if steps_needed * (now - self._first_step_at) / len(best) > seconds_left:
            return f"its {rule.metric} could not have caught up within the budget"
        return ""


class PruneCheck:
    """`latest` asks the controller for the rule as it is now."""

    def __init__(self, rule: PruneRule, latest: Callable[[], PruneRule | None]) -> None:
        self._rule, self._latest = rule, latest
        self._best = math.inf
        self._rungs, self._first_fit_threshold = list(rule.rungs), rule.first_fit_threshold
        self._best_by: dict[float, float] = {}
        self._low_fidelity, self._steps, self.fidelity = rule.low_fidelity, 0, 1.0
        self._heading = _Heading() if rule.by_heading else None

    @property
    def is_open(self) -> bool:
        return bool(self._rungs or self._low_fidelity or self._heading) or self._first_fit_threshold is not None

    def close(self) -> None:
        self._rungs, self._first_fit_threshold, self._low_fidelity, self._heading = [], None, None, None

    def screen(self, points: Mapping[str, tuple[float, float]], share: float | None) -> None:
        """`share` is how far a tracked fit has come, if these are its points and can be compared."""
        if self._heading:
            self._heading.share = share
        if (low_fidelity := self._low_fidelity) is None:
            return
        if low_fidelity.step is not None:
            is_due = self._rule.metric in points and points[self._rule.metric][0] >= low_fidelity.step
            share = low_fidelity.share
        else:
            share = share if self._rule.metric in points else None
            self._steps += share is not None
            is_due = share is not None and share >= low_fidelity.share and self._steps >= _FEWEST_STEPS
        if is_due and share is not None:
            self._low_fidelity = None
            if share <= _TOO_FAR_TO_STOP and (new := self._latest()) and new.low_fidelity:
                self.fidelity = share
                raise Pruned(f"it was screened for {share:.0%} of its length, and not promoted")

    def after(
        self, points: Mapping[str, tuple[float, float]], fit: int, may_stop: bool, facts_of: Facts | None
    ) -> None:
        """A later fit, on other data or from other weights, is not compared. Nor is a curve on another scale."""
        rule = self._rule
        if facts_of and self._best == math.inf and rule.metric in points:
            own = facts_of(rule.metric)
            if own and not _is_comparable(rule, own):
                self.close()
            # Its length may be only a cap, of which a share says nothing. A whole trial has to show that first.
            if own and own.monitored == STOPS_THE_FIT and self._low_fidelity and self._low_fidelity.step is None:
                self._low_fidelity = None
        if fit and may_stop:
            threshold, self._rungs, self._first_fit_threshold = self._first_fit_threshold, [], None
            if threshold is not None and threshold < self._best < math.inf:
                raise Pruned("its first fit was behind those of other trials")
        if fit or rule.metric not in points:
            return
        step, value = points[rule.metric]
        self._best = min(self._best, value * rule.sign)
        if self._heading and self._heading.is_due(self._best) and may_stop:
            self._check_heading(self._heading, step)
        for rung in self._rungs:
            if step <= rung.since:
                self._best_by[rung.since] = self._best
        while may_stop and self._rungs and self._rungs[0].step <= step:
            rung, goal = self._rungs.pop(0), rule.goal
            if new := self._latest():
                if (new.metric, new.sign) != (rule.metric, rule.sign):  # That curve has lost its say.
                    return self.close()
                rung, goal = next((each for each in new.rungs if each.step == rung.step), rung), new.goal
            pace = self._best_by.get(rung.since, self._best) - self._best
            on_pace = self._best - pace * rung.reach < goal
            if self._best > rung.threshold and not on_pace:
                raise Pruned(f"its {rule.metric} was behind that of other trials at step {step:g}")

    def _check_heading(self, followed: _Heading, step: float) -> None:
        """The controller is asked only before a stop, since a question would slow quick rounds down."""
        rule = self._rule
        if not followed.reason_to_stop(rule, is_fresh=False):
            return
        new = self._latest() or rule
        if (new.metric, new.sign) != (rule.metric, rule.sign):  # That curve has lost its say.
            return self.close()
        reason = followed.reason_to_stop(new, is_fresh=new is not rule)
        if reason:
            raise Pruned(f"{reason}, at step {step:g}")
