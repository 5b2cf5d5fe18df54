"""What runs next, what runs again and when to give up, as functions of the records. Nothing here has any effect."""

import collections
import difflib
from collections.abc import Set
from dataclasses import dataclass

from labtrials.core.dimensions import Choice
from labtrials.core.errors import TrialError
from labtrials.core.plain import canonical
from labtrials.core.records import BAD, UNFINISHED, Detail, Run, TrialRecord
from labtrials.core.units import GB, count_of
from labtrials.executors.executor import Demand
from labtrials.tuning.objectives import NO_SCORE
from labtrials.tuning.snapshot import Snapshot

_RAMP_INTERVAL = 0.5
_PEAKS_REMEMBERED = 20
_HEADROOM = 1.1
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


@dataclass(frozen=True)
class Start:
    trial: TrialRecord | None
    """One that is waiting, or None for a new one."""
    demand: Demand


def _peaks(state: Snapshot, policy: Policy) -> list[int]:
    """Of the latest runs. A trial that took the whole machine says little about the next."""
    latest = state.trials[max(state.first, len(state.trials) - _PEAKS_REMEMBERED - len(state.unfinished)) :]
    telling = (trial for trial in latest if trial.status != "oom" or policy.memory)
    runs = (run for trial in telling for run in trial.runs)
    return [run.peak_memory for run in runs if run.displaced == "evicted" or _has_shown_its_peak(run)]


def _has_shown_its_peak(run: Run) -> bool:
    return run.status not in ("cancelled", *UNFINISHED)


def next_start(state: Snapshot, policy: Policy, to_come: int, elapsed: float) -> Start | None:
    """`to_come` is how many new trials are still wanted."""
    running = [trial.run for trial in state.unfinished if trial.status == "running"]
    waiting = next((trial for trial in state.unfinished if trial.status == "pending"), None)
    if state.phase != "running" or not (waiting or to_come):
        return None
    peaks, most = _peaks(state, policy), state.workers
    if not peaks and not policy.workers:  # Nothing is measured yet, so their number grows in stages.
        most = min(most, 2 << min(20, int(elapsed / _RAMP_INTERVAL)))
    crowded_out = [run for run in waiting.runs if run.displaced in ("evicted", "refused")] if waiting else []
    if crowded_out:  # It waits until there are fewer others than there was no room beside.
        most = min(most, max(1, crowded_out[-1].beside))
    if len(running) >= most:
        return None
    # Until a trial has finished, an explicit cap is the only estimate.
    peak = int(_HEADROOM * max([*(peaks or [policy.memory or 0]), *(run.peak_memory for run in running)]))
    if sum(run.displaced == "evicted" for run in crowded_out) > 1:
        peak = _THE_WHOLE_MACHINE
    sharing = min(state.workers, len(state.trials) - state.first + to_come)
    return Start(waiting, Demand(peak, bool(peaks), sharing, insists=policy.workers is not None))


def next_attempt(run: Run, policy: Policy) -> Run | None:
    """After a run has ended: the one to follow it, if any."""
    if run.displaced:
        return Run(run.params, run.seed, run.repeat, keep=run.keep, keep_best=run.keep_best)
    value = run.params.get(name := policy.shrink or "")
    if run.status != "oom" or isinstance(value, bool) or not isinstance(value, int | float) or not value >= 2:
        return None
    output = Detail().with_output(f"{run.detail.output}labtrials: out of memory; again with {name}={value // 2}\n")
    params = run.params | {name: value // 2}
    return Run(params, run.seed, run.repeat, keep=run.keep, keep_best=run.keep_best, content=output)


def _finished_since_start(state: Snapshot) -> list[TrialRecord]:
    return [trial for trial in state.trials[state.first :] if trial.status not in ("cancelled", *UNFINISHED)]


def _options_are_untried(state: Snapshot, trials: list[TrialRecord]) -> bool:
    for name, axis in state.space.axes.items():
        if isinstance(axis.dimension, Choice) and axis.dimension.size <= _MOST_OPTIONS_WAITED_FOR:
            tried = {canonical(trial.point[name]) for trial in trials if name in trial.point}
            if 0 < len(tried) < axis.dimension.size:
                return True
    return False


def _is_misspelt(metric: str | None, run: Run) -> bool:
    return bool(metric and difflib.get_close_matches(metric, [*run.returned, *run.assigned, *run.logged], cutoff=0.85))


def reason_to_give_up(state: Snapshot, trial: TrialRecord, listed: Set[int], driven: bool) -> TrialError | None:
    """When `trial` has just finished.

    The `listed` trials, of a grid or of `start_from`, are no fair sample: they may all be invalid corners.
    The caller of a `driven` sweep decides for itself what exceptions mean.
    """
    run = trial.run
    did_its_work = trial.number not in listed and (run.returned or run.logged or run.came_back)
    if (
        trial.cause == NO_SCORE
        and not state.best
        and (did_its_work or _is_misspelt(state.revision.objectives[0].metric, run))
    ):
        return TrialError(f"{trial.error} The sweep was stopped.")
    sampled = len(state.trials) - state.first - len(listed) - len(state.unfinished)
    if trial.number in listed or sampled > _MOST_FAILURES_WAITED_FOR:
        return None
    trials = _finished_since_start(state)
    hopeless = {"failed"} if state.best else set(BAD)  # With a best trial, only an exception is suspicious.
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


def error_at_the_end(state: Snapshot) -> TrialError | None:
    """If there is nothing but failures to show."""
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
