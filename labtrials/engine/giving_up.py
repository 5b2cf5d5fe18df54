"""When failures end a batch, and with what error."""

import collections
from collections.abc import Set

from labtrials.core.dimensions import Choice
from labtrials.core.errors import TrialError
from labtrials.core.plain import canonical
from labtrials.core.trials import BAD, UNFINISHED, TrialRecord
from labtrials.core.units import count_of
from labtrials.engine.plan import Plan
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.scoring.objectives import NO_SCORE, UNSETTLED, likely_metrics, named_metrics

_SAME_FAILURES, _MOST_FAILURES_WAITED_FOR, _MOST_OPTIONS_WAITED_FOR = 5, 40, 20


def _finished_in_this_batch(state: Snapshot) -> list[TrialRecord]:
    new = [trial for trial in state.trials[state.batch().first :] if trial.purpose != "refit" and not trial.imported]
    return [trial for trial in new if trial.status not in ("cancelled", *UNFINISHED)]


def _options_are_untried(state: Snapshot, trials: list[TrialRecord]) -> bool:
    points = [state.point_drawn(trial) for trial in trials]
    for name, axis in state.searched.axes.items():
        if isinstance(axis.dimension, Choice) and axis.dimension.size <= _MOST_OPTIONS_WAITED_FOR:
            tried = {canonical(point[name]) for point in points if name in point}
            if 0 < len(tried) < axis.dimension.size:
                return True
    return False


def _unknown_limit(state: Snapshot, at_the_end: bool) -> TrialError | None:
    """A few trials may lack a metric that others have, as on another branch."""
    if not state.revision.require or state.best or state.revision.single:
        return None
    if not at_the_end and state.tally.get("ok", 0) > _MOST_FAILURES_WAITED_FOR:
        return None
    trials = state.scored
    is_sure = at_the_end or (len(trials) >= _SAME_FAILURES and not _options_are_untried(state, trials))
    text = constraints.unknown_metric(state.revision, trials, is_sure)
    return TrialError(text) if text else None


def _will_never_have_a_score(state: Snapshot, trial: TrialRecord, is_listed: bool) -> bool:
    if trial.cause != NO_SCORE or state.tally.get("ok"):
        return False
    run = trial.run
    did_its_work = not is_listed and bool(run.returned or run.logged or run.came_back)
    has_a_metric_to_name = not state.revision.metric and bool(likely_metrics(run))
    is_misspelt = constraints.is_misspelt(named_metrics(state.revision.objectives, ()), run)
    return did_its_work or has_a_metric_to_name or is_misspelt


def _with_a_hint(state: Snapshot, error: str | None) -> TrialError:
    hint = "" if state.revision.single else state.space.hint_at_a_list
    return TrialError(f"{error}\n\n{hint}" if hint else error)


def _all_failed_alike(state: Snapshot, plan: Plan, trial: TrialRecord, listed: Set[int]) -> TrialError | None:
    sampled = len(state.trials) - state.batch().first - len(listed) - len(state.unfinished)
    if trial.number in listed or sampled > _MOST_FAILURES_WAITED_FOR:
        return None
    hopeless = {"failed"} if state.tally.get("ok") else set(BAD)  # Once some have worked, only an exception is.
    if plan.expected is not None:  # A tuner that asks for trials itself decides what its exceptions mean.
        hopeless -= {"failed", "diverged", "oom"}
    trials = _finished_in_this_batch(state)
    are_alike = trial.status in hopeless and len({(other.status, other.cause) for other in trials}) == 1
    are_enough = sum(other.number not in listed for other in trials) >= _SAME_FAILURES
    if not are_alike or not are_enough or _options_are_untried(state, trials):
        return None
    count = "five" if len(trials) == _SAME_FAILURES else len(trials)
    headline = f"The first {count} trials all failed the same way, so the sweep was stopped."
    return _with_a_hint(state, f"{headline}\n{trials[0].error}")


def error_after(state: Snapshot, plan: Plan, trial: TrialRecord, listed: Set[int]) -> TrialError | None:
    """The error that ends a search now that this trial has finished, if any.

    The `listed` trials, of a grid or of `start_from`, are no fair sample: they may all be invalid corners.
    """
    if trial.baseline and "The baseline has no value for" in (trial.error or ""):
        return TrialError(f"{trial.error} The sweep was stopped.")
    is_lenient = plan.on_failure == "skip"
    if trial.cause == UNSETTLED or (is_lenient and _will_never_have_a_score(state, trial, trial.number in listed)):
        return TrialError(f"{trial.error} The sweep was stopped.")
    if is_lenient:
        return _unknown_limit(state, at_the_end=False) or _all_failed_alike(state, plan, trial, listed)
    return TrialError(trial.error) if plan.on_failure == "stop" and trial.run.status in BAD else None


def error_at_the_end(state: Snapshot) -> TrialError | None:
    """The error for a sweep that has nothing but failures to show."""
    if state.revision.single:
        trials = _finished_in_this_batch(state)
    else:
        trials = [] if state.best else list(filter(state.counts, state.trials))
    if not trials or not all(trial.status in BAD for trial in trials):
        return _unknown_limit(state, at_the_end=True)
    if state.revision.single or len(trials) == 1:
        return _with_a_hint(state, trials[-1].error)
    cause, count = collections.Counter(trial.cause for trial in trials).most_common(1)[0]
    example = next(trial for trial in trials if trial.cause == cause)
    return _with_a_hint(
        state, f"All {count_of(len(trials), 'trial')} failed, {count} of them like this.\n{example.error}"
    )
