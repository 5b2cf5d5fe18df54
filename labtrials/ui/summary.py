"""A study in words, for every view."""

import collections
import statistics

from labtrials.core.records import BAD, UNFINISHED, Record, format_params, format_value
from labtrials.core.units import count_of, format_duration, format_size
from labtrials.tuning.study import Listener, Study


def title(study: Study) -> str:
    revision = study.revision
    name = revision.name or ("Run" if revision.single else "Sweep")
    return name + (f" (revision {revision.number})" if revision.number > 1 else "")


def goal(study: Study) -> str:
    if study.revision.single and not study.metric:
        return ""
    return f"{'maximising' if study.revision.maximize else 'minimising'} {study.metric or 'the score'}"


def best_line(study: Study) -> str:
    if (best := study.best) is None:
        return ""
    params = f": {format_params(best.params)}" if best.params else ""
    return f"best {study.metric} {format_value(best.score)} (trial {best.number}{params})"


def run_line(record: Record) -> str:
    score = f", {record.metric} {format_value(record.score)}" if record.score is not None else ""
    return f"{record.status}{score}, {format_duration(record.duration)}, peak {format_size(record.peak_memory)}"


def failures(records: list[Record]) -> list[tuple[str, list[Record]]]:
    """Grouped by cause, the commonest first."""
    groups = collections.defaultdict(list)
    for record in records:
        if record.status in BAD:
            cause = "" if record.cause == record.status else f": {record.cause}"
            groups[record.status + cause].append(record)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


class Progress(Listener):
    """Counts as records change, so that a tick costs the same at any length."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._done: set[int] = set()
        self._durations: collections.deque[float] = collections.deque(maxlen=50)
        self.statuses: collections.Counter[str] = collections.Counter()
        for record in study.records:
            self.changed(record)

    def changed(self, record: Record) -> None:
        if record.status not in UNFINISHED and record.number not in self._done:
            self._done.add(record.number)
            if self._study.counts(record):
                self.statuses[record.status] += 1
                self._durations.append(record.duration)

    @property
    def done(self) -> int:
        return self.statuses.total()

    @property
    def total(self) -> int:
        return max(self._study.revision.n, self.done + len(self._study.live))

    def partly_done(self) -> float:
        return self.done + sum(live.progress[0] or 0 for live in self._study.live.values() if live.progress)

    def time_left(self) -> str:
        study = self._study
        if not self._durations or not study.running or study.paused or self.total <= self.done:
            return ""
        at_once = max(1, min(len(study.live) or study.workers, self.total - self.done))
        seconds = statistics.fmean(self._durations) * max(0.0, self.total - self.partly_done()) / at_once
        return f"about {format_duration(max(1, round(seconds)))} left"

    def counts(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self.statuses.most_common())


def report(study: Study) -> str:
    if study.revision.single and study.records:
        record = study.records[-1]
        lines = [f"{title(study)}: {run_line(record)}", *([f"Leak: {record.leak}"] if record.leak else [])]
        return "\n".join(lines)
    progress = Progress(study)
    counts = f" ({progress.counts()})" if progress.done else ""
    lines = [f"{title(study)}: {count_of(progress.done, 'trial')}{counts}, {goal(study)}", best_line(study)]
    lines += [f"{len(group)} {cause}" for cause, group in failures(study.records)[:5]]
    lines += [f"leak in trial {record.number}: {record.leak}" for record in study.records if record.leak][:1]
    return "\n  ".join(filter(None, lines))
