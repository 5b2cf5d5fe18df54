"""A sweep in words, for every view."""

import collections
import statistics
from collections.abc import Iterable

from labtrials.core.records import BAD, UNFINISHED, TrialRecord, format_params, format_value
from labtrials.core.units import count_of, format_duration, format_size
from labtrials.tuning.snapshot import Snapshot

_DURATIONS_AVERAGED = 50


def title(state: Snapshot) -> str:
    revision = state.revision
    name = revision.name or ("Run" if revision.single else "Sweep")
    return name + (f" (revision {revision.number})" if revision.number > 1 else "")


def goal(state: Snapshot) -> str:
    if state.revision.single and not state.revision.metric:
        return ""
    return f"{'maximising' if state.revision.maximize else 'minimising'} {state.revision.metric or 'the score'}"


def best_line(state: Snapshot) -> str:
    if (best := state.best) is None:
        return ""
    params = f": {format_params(best.params)}" if best.params else ""
    return f"best {state.revision.metric} {format_value(best.score)} (trial {best.number}{params})"


def run_line(record: TrialRecord) -> str:
    score = f", {record.metric} {format_value(record.score)}" if record.score is not None else ""
    return f"{record.status}{score}, {format_duration(record.run.duration)}, peak {format_size(record.run.peak_memory)}"


def failures(records: Iterable[TrialRecord]) -> list[tuple[str, list[TrialRecord]]]:
    """Grouped by cause, the commonest first."""
    groups = collections.defaultdict(list)
    for record in records:
        if record.status in BAD:
            cause = "" if record.cause == record.status else f": {record.cause}"
            groups[record.status + cause].append(record)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def total(state: Snapshot) -> int:
    return max(state.revision.n, state.counted)


def partly_done(state: Snapshot) -> float:
    return state.done + sum(progress.share for trial in state.unfinished if (progress := trial.run.live.progress))


def time_left(state: Snapshot) -> str:
    latest = state.trials[-_DURATIONS_AVERAGED - len(state.unfinished) :]
    durations = [trial.run.duration for trial in latest if trial.status not in UNFINISHED and state.counts(trial)]
    if not durations or state.phase != "running" or total(state) <= state.done:
        return ""
    at_once = max(
        1, min(sum(e.status == "running" for e in state.unfinished) or state.workers, total(state) - state.done)
    )
    seconds = statistics.fmean(durations) * max(0.0, total(state) - partly_done(state)) / at_once
    return f"about {format_duration(max(1, round(seconds)))} left"


def report(state: Snapshot) -> str:
    if state.revision.single and state.trials:
        record = state.trials[-1]
        lines = [f"{title(state)}: {run_line(record)}", *([f"Leak: {record.run.leak}"] if record.run.leak else [])]
        return "\n".join(filter(None, [*lines, state.unsaved]))
    tally = ", ".join(f"{count} {status}" for status, count in collections.Counter(state.tally).most_common())
    counts = f" ({tally})" if tally else ""
    lines = [f"{title(state)}: {count_of(state.done, 'trial')}{counts}, {goal(state)}", best_line(state)]
    lines += [f"{len(group)} {cause}" for cause, group in failures(state.trials)[:5]]
    lines += [f"leak in trial {record.number}: {record.run.leak}" for record in state.trials if record.run.leak][:1]
    return "\n  ".join(filter(None, [*lines, state.unsaved]))
