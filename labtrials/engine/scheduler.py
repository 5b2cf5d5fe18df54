"""What runs next, what runs again and when to give up, as functions of the records. Nothing here has any effect."""

import collections
import itertools
from collections.abc import Set
from dataclasses import dataclass

from labtrials.core.curves import Detail
from labtrials.core.dimensions import Choice
from labtrials.core.errors import TrialError
from labtrials.core.messages import Notice
from labtrials.core.plain import canonical
from labtrials.core.repeats import afresh
from labtrials.core.trials import BAD, UNFINISHED, Run, TrialRecord
from labtrials.core.units import GB, count_of
from labtrials.executors.executor import Demand
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.scoring.objectives import NO_SCORE, UNSETTLED, likely_metrics, named_metrics

_RAMP_INTERVAL = 0.5
_PEAKS_REMEMBERED = 20
HEADROOM = 1.1
_THE_WHOLE_MACHINE = 10**6 * GB
_SAME_FAILURES, _MOST_FAILURES_WAITED_FOR, _MOST_OPTIONS_WAITED_FOR = 5, 40, 20


@dataclass(frozen=True)
class Policy:
    workers: int | None = None
    """None for as many as there are slots."""
    memory: int | None = None
    shrink: str | None = None
    budget: float | None = None
    prune: bool = False
    keep: tuple[str, ...] = ()
    keep_best: int = 0
    patience: int | None = None
    on_failure: str = "skip"
    folds: int | None = None
    """Repeats beyond so many are told to be the first ones again."""
    seeds_libraries_from: float = 1
    """The first repeat that gives its seed to libraries that have a default one."""
    reads_as_maximized: bool = False
    """For a bare number, unless the trials show what it is."""


@dataclass(frozen=True)
class Start:
    trial: TrialRecord | None
    """One that has a run waiting, or None for a new one."""
    demand: Demand
    """If its peak is taken to be the largest so far."""


def _peaks(state: Snapshot, policy: Policy) -> list[int]:
    """Of the latest runs. A trial that took the whole machine says little about the next."""
    latest = state.trials[max(state.first, len(state.trials) - _PEAKS_REMEMBERED - len(state.unfinished)) :]
    telling = (trial for trial in latest if trial.status != "oom" or policy.memory)
    runs = (run for trial in telling for run in trial.runs)
    return [run.peak_memory for run in runs if run.displaced == "evicted" or _has_shown_its_peak(run)]


def _has_shown_its_peak(run: Run) -> bool:
    return run.status not in ("cancelled", *UNFINISHED) and (run.status != "pruned" or bool(run.started))


def waiting_run(trial: TrialRecord) -> Run | None:
    return next((run for run in trial.current if run.status == "pending"), None)


def _next_waiting(state: Snapshot, policy: Policy, to_come: int) -> TrialRecord | None:
    """With `prune`, a trial's repeats go one by one while there are other trials to start, or none could be skipped."""
    waiting = [trial for trial in state.unfinished if waiting_run(trial)]
    idle = [trial for trial in waiting if trial.status == "pending"]
    return next(iter((idle if to_come else idle + waiting) if policy.prune else waiting), None)


def must_be_alone(state: Snapshot, trial: TrialRecord | None, repeat: int) -> bool:
    """It has met another run in a file, or all of the sweep's runs would."""
    has_clashed = trial is not None and any(run.displaced == "clashed" for run in trial.only(repeat).runs)
    return has_clashed or bool(state.revision.shared_files)


def next_start(state: Snapshot, policy: Policy, to_come: int, elapsed: float) -> Start | None:
    """`to_come` is how many new trials are still wanted."""
    running, waiting = state.running_runs, _next_waiting(state, policy, to_come)
    if state.phase != "running" or not (waiting or to_come):
        return None
    peaks, most = _peaks(state, policy), state.workers
    if not peaks and not policy.workers:  # Nothing is measured yet, so their number grows in stages.
        most = min(most, 2 << min(20, int(elapsed / _RAMP_INTERVAL)))
    attempts = waiting.only(run.repeat).runs if waiting and (run := waiting_run(waiting)) else ()
    crowded_out = [run for run in attempts if run.displaced in ("evicted", "refused")]
    if crowded_out:  # It waits until there are fewer others than there was no room beside.
        most = min(most, max(1, crowded_out[-1].beside))
    going_on = [(trial, run) for trial in state.unfinished for run in trial.current if run.status == "running"]
    next_repeat = attempts[-1].repeat if attempts else 0
    if must_be_alone(state, waiting, next_repeat) or any(
        must_be_alone(state, each, run.repeat) for each, run in going_on
    ):
        most = 1
    if len(running) >= most:
        return None
    # Until a trial has finished, an explicit cap is the only estimate.
    peak = int(HEADROOM * max([*(peaks or [policy.memory or 0]), *(run.peak_memory for run in running)]))
    if sum(run.displaced == "evicted" for run in crowded_out) > 1:
        peak = _THE_WHOLE_MACHINE
    trials = max(len(state.trials) - state.first, len(state.unfinished)) + to_come
    sharing = min(1 if state.revision.shared_files else state.workers, trials * state.revision.repeats)
    return Start(waiting, Demand(peak, bool(peaks), sharing, insists=policy.workers is not None))


def next_attempt(run: Run, policy: Policy) -> Run | None:
    """After a run has ended: the one to follow it, if any."""
    if run.displaced:
        return afresh(run)
    value = run.params.get(name := policy.shrink or "")
    if run.status != "oom" or isinstance(value, bool) or not isinstance(value, int | float) or not value >= 2:
        return None
    output = Detail().with_output(f"{run.detail.output}labtrials: out of memory; again with {name}={value // 2}\n")
    return afresh(run, params=run.params | {name: value // 2}, content=output)


def is_decided(trial: TrialRecord, policy: Policy) -> bool:
    """Whether one of its repeats has ended so that the others are not needed."""
    decisive = {"pruned", "cancelled", *(() if policy.on_failure == "persist" else BAD)}
    return any(run.status in decisive for run in trial.current)


def out_of_patience(state: Snapshot, patience: int | None, since: int = 0) -> bool:
    """Whether so many trials, from the position `since` on, have finished after the best, or the last of the front."""
    if not patience or not state.best:
        return False
    gains = state.front if len(state.revision.objectives) > 1 else (state.best,)
    later = itertools.takewhile(lambda trial: trial not in gains, reversed(state.trials[since:]))
    judged = (trial for trial in later if trial.status not in UNFINISHED and not trial.run.screened_at)
    return sum(map(state.counts, judged)) >= patience


def patience_notice(state: Snapshot, patience: int | None) -> Notice:
    gain = "a change in the front" if len(state.revision.objectives) > 1 else "a better score"
    return Notice(f"The sweep has ended, after {count_of(patience or 0, 'trial')} without {gain}.")


def _finished_since_start(state: Snapshot) -> list[TrialRecord]:
    return [trial for trial in state.trials[state.first :] if trial.status not in ("cancelled", *UNFINISHED)]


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
    if not state.revision.require or state.best or state.revision.single or state.revision.aside:
        return None
    if not at_the_end and state.tally.get("ok", 0) > _MOST_FAILURES_WAITED_FOR:
        return None
    trials = state.scored
    is_sure = at_the_end or (len(trials) >= _SAME_FAILURES and not _options_are_untried(state, trials))
    return TrialError(text) if (text := constraints.unknown_metric(state.revision, trials, is_sure)) else None


def reason_to_give_up(state: Snapshot, trial: TrialRecord, listed: Set[int], driven: bool) -> TrialError | None:
    """When `trial` has just finished.

    The `listed` trials, of a grid or of `start_from`, are no fair sample: they may all be invalid corners.
    The caller of a `driven` sweep decides for itself what exceptions mean.
    """
    run = trial.run
    did_its_work = trial.number not in listed and bool(run.returned or run.logged or run.came_back)
    did_its_work |= not state.revision.metric and bool(likely_metrics(run))
    some_worked, named = state.tally.get("ok"), named_metrics(state.revision.objectives, ())
    if trial.cause == NO_SCORE and not some_worked and (did_its_work or constraints.is_misspelt(named, run)):
        return TrialError(f"{trial.error} The sweep was stopped.")
    if error := _unknown_limit(state, at_the_end=False):
        return error
    sampled = len(state.trials) - state.first - len(listed) - len(state.unfinished)
    if trial.number in listed or sampled > _MOST_FAILURES_WAITED_FOR:
        return None
    trials = _finished_since_start(state)
    hopeless = {"failed"} if some_worked else set(BAD)  # Then only an exception is suspicious.
    hopeless -= {"failed", "diverged", "oom"} if driven else set()
    alike = len({(each.status, each.cause) for each in trials}) == 1 and trial.status in hopeless
    if (
        not alike
        or sum(each.number not in listed for each in trials) < _SAME_FAILURES
        or _options_are_untried(state, trials)
    ):
        return None
    count = "five" if len(trials) == _SAME_FAILURES else len(trials)
    return TrialError(f"The first {count} trials all failed the same way, so the sweep was stopped.\n{trials[0].error}")


def failure_to_end_on(
    state: Snapshot, policy: Policy, trial: TrialRecord, listed: Set[int], driven: bool
) -> TrialError | None:
    if trial.cause == UNSETTLED:
        return TrialError(f"{trial.error} The sweep was stopped.")
    if policy.on_failure == "skip":
        return reason_to_give_up(state, trial, listed, driven)
    return TrialError(trial.error) if policy.on_failure == "stop" and trial.run.status in BAD else None


def error_at_the_end(state: Snapshot) -> TrialError | None:
    """If there is nothing but failures to show."""
    if error := _unknown_limit(state, at_the_end=True):
        return error
    if state.revision.single:
        trials = _finished_since_start(state)
    else:
        trials = [] if state.best else [*filter(state.counts, state.trials)]
    if not trials or not all(trial.status in BAD for trial in trials):
        return None
    if state.revision.single or len(trials) == 1:
        return TrialError(trials[-1].error)
    cause, count = collections.Counter(trial.cause for trial in trials).most_common(1)[0]
    example = next(trial for trial in trials if trial.cause == cause)
    return TrialError(f"All {count_of(len(trials), 'trial')} failed, {count} of them like this.\n{example.error}")
