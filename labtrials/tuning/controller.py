"""The loop of a sweep, on a thread of its own: ask, admit, store, start, record, tell."""

import collections
import contextlib
import shutil
import threading
import time
from typing import Any

from labtrials.core.errors import LabtrialsError, TrialError
from labtrials.core.gate import GATE
from labtrials.core.messages import Ended, Event, Fatal, Machine, Notice, RunSpec, Update
from labtrials.core.records import BAD, Attempt, Detail, Record
from labtrials.core.space import Point
from labtrials.core.units import count_of, format_duration, format_size
from labtrials.executors.executor import Executor
from labtrials.tuning.proposer import Planner
from labtrials.tuning.recording import Recorder
from labtrials.tuning.study import Live, Study

_TICK = 0.1
_SAME_FAILURES = 5
_STOPPING_PATIENCE = 1.0
_RAMP_INTERVAL = 0.5


class Loop:
    """Its public methods may be called from any thread."""

    def __init__(self, study: Study, executor: Executor, planner: Planner, target: int) -> None:
        self.study, self.executor, self.planner, self.target = study, executor, planner, target
        self.workers = study.options.workers
        self.held_open = False
        """Waits for `submit` even when it has nothing to do."""
        self.promised = 0
        """How many trials the one who submits them expects in all."""
        self.progressed = threading.Event()
        self.stopped = False
        self.done = threading.Event()
        self.finished: list[Record] = []
        self._thread = threading.Thread(target=self._run, name="labtrials-sweep", daemon=True)
        self._recorder = Recorder(study)
        self._waiting: collections.deque[Record] = collections.deque()
        self._active: dict[int, Record] = {}
        self._cancelled: set[int] = set()
        self._to_cancel: list[int] = []
        self._peaks: collections.deque[int] = collections.deque(maxlen=20)
        self._crowded_at: int | None = None
        self._began = time.monotonic()
        self._counted_before = planner.counted
        self._give_up_at: float | None = None

    def has_work(self) -> bool:
        return bool(self._waiting) or self.held_open or self._unplanned() > 0

    def _unplanned(self) -> int:
        if self.planner.exhausted or self.stopped:
            return 0
        return max(0, self.target - self.planner.counted)

    def start(self) -> None:
        with GATE:
            self.study.running, self.study.error, self._began = True, None, time.monotonic()
            self.study.paused = False
        self._thread.start()

    def join(self, timeout: float | None = None) -> bool:
        if self.done.wait(timeout):
            self._thread.join()
        return self.done.is_set()

    def submit(self, point: Point, seed: int | None = None, params: dict[str, Any] | None = None) -> Record:
        with GATE:
            record = self.planner.add(point, seed)
            record.params = dict(params or record.params)
            self._waiting.append(record)
            self.target += 1
        self.executor.wake()
        return record

    def stop(self) -> None:
        with GATE:
            if not self.stopped:
                self.stopped, self.held_open = True, False
                self._give_up_at = time.monotonic() + _STOPPING_PATIENCE
                self._to_cancel += self._active
        self.executor.wake()

    def cancel(self, number: int) -> None:
        with GATE:
            self._cancelled.add(number)
            self._to_cancel.append(number)
        self.executor.wake()

    def _run(self) -> None:
        try:
            events: list[Event] = []
            while self._turn(events):
                events = self.executor.receive(_TICK)
        except BaseException as error:
            self.study.error = error
        finally:
            try:
                self.executor.close()
                self._finish()
            finally:
                self.done.set()

    def _turn(self, events: list[Event]) -> bool:
        with GATE:
            for event in events:
                self._handle(event)
            budget = self.study.options.budget
            if budget and not self.stopped and time.monotonic() - self._began > budget:
                self.study.note(f"The budget of {format_duration(budget)} is used up.")
                self.stop()
            while self._to_cancel:
                self.executor.cancel(self._to_cancel.pop())
            self.study.revision.n = max(self.target, self.promised)
            while self._may_start() and (record := self._waiting.popleft() if self._waiting else self.planner.plan()):
                self._start(record)
            self.study.commit()
            for listener in self.study.listeners:
                listener.tick()
            if self._give_up_at is not None:
                return bool(self._active) and time.monotonic() < self._give_up_at
            # From here on, more work needs a new loop.
            self.study.running = bool(self._active) or self.has_work()
            return self.study.running

    def _expected_peak(self) -> int:
        """Until a trial has finished, an explicit cap is the only estimate."""
        known = self._peaks or [self.study.options.memory or 0]
        return int(1.1 * max([*known, *(record.peak_memory for record in self._active.values())]))

    def _may_start(self) -> bool:
        study = self.study
        if self.stopped or study.paused or not (self._waiting or self._unplanned()):
            return False
        study.workers = most = self.workers or self.executor.slots()
        if not self._peaks and not self.workers:  # Nothing is measured yet, so their number grows in stages.
            most = min(most, 2 << min(20, int((time.monotonic() - self._began) / _RAMP_INTERVAL)))
        return len(self._active) < min(most, self._crowded_at or most) and self.executor.has_room(self._expected_peak())

    def _to_come(self) -> int:
        planned = len(self._waiting) + self._unplanned()
        return max(planned, self.promised - self.target, 1) if self.held_open else planned

    def _start(self, record: Record) -> None:
        study = self.study
        record.status, record.started = "running", record.started or time.time()
        self._active[record.number], study.live[record.number] = record, Live()
        study.touch(record)
        # Stored first: if this trial kills the kernel, the next run must know.
        study.commit()
        order = RunSpec(
            record.number,
            record.params,
            record.point,
            labelled=study.space.stored(record.point)[1],
            seed=record.seed,
            files=str(study.files_of(record)),
            artifacts=str(study.artifacts_of(record)),
            prune=self.planner.prune_rule(),
            to_come=self._to_come(),
        )
        in_all = min(self.target, study.space.size or self.target) - self._counted_before
        sharing = study.workers if self.held_open else min(study.workers, max(in_all, len(self._active)))
        self.executor.start(order, sharing, self._expected_peak() if self._peaks else 0)

    def _handle(self, event: Event) -> None:
        study = self.study
        if isinstance(event, Update):
            self._recorder.update(self._active[event.number], event)
        elif isinstance(event, Ended):
            self._ended(self._active.pop(event.number), event)
        elif isinstance(event, Machine):
            if study.machine is None and event.cap > event.pool and study.options.memory:
                spare = format_size(max(0, event.pool))
                study.note(f"The cap of {format_size(event.cap)} is more than the {spare} that is safely free.")
            study.machine = event
        elif isinstance(event, Notice):
            study.note(event.text)
        elif isinstance(event, Fatal) and not self.stopped:
            raise TrialError(event.text)

    def _ended(self, record: Record, ended: Ended) -> None:
        study = self.study
        del study.live[record.number]
        wanted = not self.stopped and record.number not in self._cancelled
        if ended.verdict in ("evicted", "lost") and not ended.result and wanted:
            if ended.verdict == "evicted":
                self._crowded_at = max(1, len(self._active))
                self._peaks.append(ended.peak)
                study.note("The machine ran short of memory, so the newest trial was ended and queued again.")
            self._queue_again(record)
            return
        fatal = self._recorder.conclude(record, ended)
        record.attempts.append(Attempt(dict(record.params), record.status, record.peak_memory, record.duration))
        if record.status == "oom" and self._shrink(record):
            return
        # One trial that took the whole machine says little about the next.
        if record.status != "cancelled" and (record.status != "oom" or study.options.memory):
            self._peaks.append(ended.peak)
            self._crowded_at = self._crowded_at and self._crowded_at + 1
        self._close(record)
        self.finished.append(record)
        if error := fatal or self._same_failures():
            study.error = study.error or error
            self.stop()

    def _close(self, record: Record) -> None:
        if record.status == "pruned" and self.planner.pruned_on_score():
            record.metric = self.study.metric
            record.score = record.detail.curves[record.metric or ""].values[-1]
        self.planner.hear(record, avoid=record.number in self._cancelled)
        self.progressed.set()
        self.study.touch(record)

    def _shrink(self, record: Record) -> bool:
        name = self.study.options.shrink
        value = record.params.get(name or "")
        if not name or self.stopped or isinstance(value, bool) or not isinstance(value, int | float) or value < 2:
            return False
        record.params = record.params | {name: value // 2}
        self._queue_again(record, f"{record.detail.output}labtrials: out of memory; again with {name}={value // 2}\n")
        return True

    def _queue_again(self, record: Record, output: str = "") -> None:
        record.status, record.bulk, record.peak_memory, record.duration = "pending", Detail(), 0, 0.0
        record.error = record.cause = record.leak = None
        record.detail.write(output)
        shutil.rmtree(self.study.artifacts_of(record), ignore_errors=True)
        self._waiting.appendleft(record)
        self.study.touch(record)

    def _same_failures(self) -> TrialError | None:
        if len(self.finished) > 2 * _SAME_FAILURES:
            return None
        first = [record for record in self.finished if record.status != "cancelled"]
        alike = len({(record.status, record.cause) for record in first}) == 1
        # With a best trial, only an exception is suspicious. fmin's caller decides what exceptions mean.
        hopeless = {"failed"} if self.study.best else BAD
        hopeless = hopeless - {"failed", "diverged", "oom"} if self.held_open else hopeless
        if len(first) == _SAME_FAILURES and alike and first[0].status in hopeless:
            return TrialError(
                f"The first five trials all failed the same way, so the sweep was stopped.\n{first[0].error}"
            )
        return None

    def _finish(self) -> None:
        study = self.study
        with GATE:
            for record in (*self._active.values(), *self._waiting):
                record.status = "cancelled"
                record.error = None if study.error is None else f"Trial {record.number} was cancelled: {study.error}"
                self._close(record)
            study.live.clear()
            study.running, study.revision.n = False, self.target
            try:
                study.commit()
            except LabtrialsError as error:
                study.error = study.error or error
            if study.archive:
                study.archive.release()
            if study.error is None and not self.stopped:
                study.error = self._all_failed()
            for listener in list(study.listeners):
                with contextlib.suppress(Exception):
                    listener.tick()

    def _all_failed(self) -> TrialError | None:
        study = self.study
        counted = (
            self.finished if study.revision.single else [] if study.best else [*filter(study.counts, study.records)]
        )
        if not counted or not all(record.status in BAD for record in counted):
            return None
        if study.revision.single or len(counted) == 1:
            return TrialError(counted[-1].error)
        cause, count = collections.Counter(record.cause for record in counted).most_common(1)[0]
        example = next(record for record in counted if record.cause == cause)
        return TrialError(f"All {count_of(len(counted), 'trial')} failed, {count} of them like this.\n{example.error}")
