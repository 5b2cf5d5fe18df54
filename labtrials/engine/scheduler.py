"""What runs next and what runs again, as functions of the records. Nothing here has any effect."""

from dataclasses import dataclass

from labtrials.core import resuming
from labtrials.core.curves import Detail
from labtrials.core.repeats import new_attempt
from labtrials.core.trials import BAD, WORKER_LOST, Run, TrialRecord
from labtrials.core.units import GB
from labtrials.engine.plan import Plan
from labtrials.executors.executor import Demand
from labtrials.results.snapshot import Snapshot

_RAMP_INTERVAL = 0.5
_PEAKS_REMEMBERED = 20
HEADROOM = 1.1
_THE_WHOLE_MACHINE = 10**6 * GB


@dataclass(frozen=True)
class Start:
    trial: TrialRecord | None
    """One that has a run waiting, or None for a new one."""
    demand: Demand
    """What it needs, if its peak is taken to be the largest so far."""


def _peaks(state: Snapshot, plan: Plan) -> list[int]:
    """The peaks of the latest trials. One that took the whole machine says little about the next."""
    busy = state.busy_with(plan.purpose)
    latest = state.trials[max(state.batch(plan.purpose).first, len(state.trials) - _PEAKS_REMEMBERED - len(busy)) :]
    telling = [trial for trial in {*latest, *busy} if trial.status != "oom" or plan.limits.memory]
    return [trial.largest_known_peak for trial in telling if trial.largest_known_peak is not None]


def _next_waiting(state: Snapshot, plan: Plan, to_come: float) -> TrialRecord | None:
    """With `prune`, a trial's repeats go one by one, so that the rest can be skipped.

    Once there is nothing else to start they go together, unless what is skipped must not depend on the clock.
    """
    waiting = [trial for trial in state.busy_with(plan.purpose) if trial.waiting_runs]
    if plan.prune:
        idle = [trial for trial in waiting if not trial.running_runs]
        waiting = idle if to_come or plan.fixed_order else idle + waiting
    return next(iter(waiting), None)


def must_be_alone(state: Snapshot, trial: TrialRecord, repeat: int) -> bool:
    """Whether it has met another run in a file, or all of the sweep's runs would."""
    return bool(state.revision.shared_files) or any(run.displaced == "clashed" for run in trial.only(repeat).runs)


def next_start(state: Snapshot, plan: Plan, to_come: float, elapsed: float) -> Start | None:
    """`to_come` is how many new trials are still wanted."""
    batch, busy, waiting = state.batch(plan.purpose), state.busy_with(plan.purpose), _next_waiting(state, plan, to_come)
    running = [(trial, run) for trial in busy for run in trial.running_runs]
    if batch.phase != "running" or not (waiting or to_come) or len(running) >= batch.workers:
        return None
    peaks, most = _peaks(state, plan), batch.workers
    if not peaks and not plan.workers:  # Nothing is measured yet, so their number grows in stages.
        most = min(most, 2 << min(20, int(elapsed / _RAMP_INTERVAL)))
    starting = [(waiting, waiting.waiting_runs[0])] if waiting else []
    attempts = [attempt for trial, run in starting for attempt in trial.only(run.repeat).runs]
    crowded_out = [run for run in attempts if run.displaced in ("evicted", "refused")]
    if crowded_out:  # It waits until there are fewer others than there was no room beside.
        most = min(most, max(1, crowded_out[-1].beside))
    if any(must_be_alone(state, trial, run.repeat) for trial, run in starting + running):
        most = 1
    if len(running) >= most:
        return None
    # Until a trial has finished, an explicit cap is the only estimate.
    peak = int(HEADROOM * max([*(peaks or [plan.limits.memory or 0]), *(run.peak_memory for _, run in running)]))
    if sum(run.displaced == "evicted" for run in crowded_out) > 1:
        peak = _THE_WHOLE_MACHINE
    trials = max(len(state.trials) - batch.first, len(busy)) + to_come
    sharing = int(min(1 if state.revision.shared_files else batch.workers, trials * plan.repeats))
    return Start(waiting, Demand(peak, bool(peaks), sharing, insists=plan.workers is not None))


def next_attempt(trial: TrialRecord, run: Run, plan: Plan) -> Run | None:
    """The attempt that is to follow a run that has ended, if any. The trial has that run already."""
    if run.displaced:
        return new_attempt(run) if run.displaced == "clashed" else resuming.attempt_after(run)
    has_failed_at_once = run.status in ("failed", "crashed") and not resuming.got_further(trial.only(run.repeat).runs)
    # A kill may have cut its checkpoint in half.
    if run.resumed and has_failed_at_once and trial.extends is None and run.cause != WORKER_LOST:
        why = (run.error or "").partition("\n")[0]
        return new_attempt(
            run, content=Detail().with_output(f"labtrials: it could not resume, so starts anew. {why}\n")
        )
    name = plan.shrink or ""
    value = run.params.get(name)
    if trial.extends is not None:  # With another size it could not go on from where it was.
        return None
    if run.status != "oom" or isinstance(value, bool) or not isinstance(value, int | float) or not value >= 2:
        return None
    output = Detail().with_output(f"{run.detail.output}labtrials: out of memory; again with {name}={value // 2}\n")
    return new_attempt(run, params=run.params | {name: value // 2}, content=output)


def ends_its_trial(run: Run, plan: Plan) -> bool:
    """Whether it has ended so that the trial's other repeats are not needed."""
    return run.status in ("pruned", "cancelled") or (run.status in BAD and plan.on_failure != "persist")
