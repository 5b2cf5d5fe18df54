"""One stretch of a sweep, from `Begin` until it is idle again: ask, admit, store, start, record, tell."""

import dataclasses
import itertools
import random
import time
from collections.abc import Iterable

from labtrials.core.errors import TrialError
from labtrials.core.messages import AskRule, Cancel, Ended, Event, Fatal, Machine, NewRule, Notice, RunSpec, Update
from labtrials.core.records import Live, Run, TrialRecord
from labtrials.core.units import format_duration, format_size
from labtrials.executors.executor import Demand
from labtrials.tuning import objectives, scheduler
from labtrials.tuning.commands import Begin, Submit, Work
from labtrials.tuning.ledger import Ledger
from labtrials.tuning.proposer import Proposer
from labtrials.tuning.recording import Recorder
from labtrials.tuning.snapshot import Snapshot

_STOPPING_PATIENCE = 1.0
_LONGEST_TURN = 0.25
"""Of starting trials, after which commands and results get their turn."""


class Dispatcher:
    """Carries out what the scheduler decides. Only its controller's thread calls it."""

    def __init__(self, ledger: Ledger, recorder: Recorder, policy: scheduler.Policy, begin: Begin) -> None:
        self.executor, self.policy = begin.executor, policy
        self._ledger, self._recorder, self._echo = ledger, recorder, begin.echo
        self._proposer = Proposer(ledger.state, policy.prune)
        self._vote = objectives.MetricVote(ledger.state.trials)
        self._driven = begin.expected is not None
        self._promised = ledger.state.counted + (begin.expected or 0)
        self._run_ids = itertools.count()
        self._trial_of: dict[int, int] = {}
        """For each run that goes on."""
        self._cancelled: set[int] = set()
        self._began, self._give_up_at = time.monotonic(), 0.0
        self._behind = False
        ledger.change(phase="running", error=None, first=len(ledger.state.trials))
        for notice in begin.notices:
            ledger.note(notice)

    @property
    def _state(self) -> Snapshot:
        return self._ledger.state

    def _trial(self, number: int) -> TrialRecord:
        trial = self._state.trial(number)
        assert trial
        return trial

    def add(self, work: Iterable[Work]) -> int | None:
        if self._state.phase == "stopping":
            return None
        number = self._state.next_number
        for each in work:
            if isinstance(each, Submit):
                self._create(each)
            else:
                self._proposer.add(each)
        return number

    def _create(self, submit: Submit) -> TrialRecord:
        state = self._state
        number = state.next_number if submit.number is None else submit.number
        params = state.space.stored(submit.point)[0] if submit.params is None else submit.params
        seed = (
            random.Random(f"{state.revision.seed}/trial/{number}").randrange(2**31)
            if submit.seed is None
            else submit.seed
        )
        run = Run(params, seed, keep=self.policy.keep, keep_best=self.policy.keep_best)
        self._ledger.put(trial := TrialRecord(number, submit.point, (run,), code=submit.code, reseed=submit.reseed))
        self._proposer.began(trial)
        return trial

    def stop(self) -> None:
        if self._state.phase != "stopping":
            self._ledger.change(phase="stopping")
            self._give_up_at = time.monotonic() + _STOPPING_PATIENCE
            for run in self._trial_of:
                self.executor.send(Cancel(run))

    def cancel(self, number: int) -> None:
        self._cancelled.add(number)
        if (trial := self._state.trial(number)) and trial.status == "pending":
            self._abandon(trial)
        for run in (run for run, its_trial in self._trial_of.items() if its_trial == number):
            self.executor.send(Cancel(run))

    def receive(self, timeout: float) -> None:
        events = []
        with self._ledger.guarded():
            events = self.executor.receive(0 if self._behind else timeout)
        for event in events:
            with self._ledger.guarded():  # Each by itself, or an error would cost the results that came with it.
                self._handle(event)

    def advance(self) -> bool:
        """Returns whether there is more to do. If not, it has cleared up."""
        with self._ledger.guarded():
            budget = self.policy.budget
            if budget and self._state.phase != "stopping" and time.monotonic() - self._began > budget:
                self._ledger.note(Notice(f"The budget of {format_duration(budget)} is used up."))
                self.stop()
            self._start_what_fits()
        if self._state.error:
            with self._ledger.guarded():
                self.stop()
        if self._state.phase == "stopping":
            going_on = bool(self._trial_of) and time.monotonic() < self._give_up_at
        else:
            going_on = bool(self._state.unfinished or self._proposer.remaining or self._driven)
        if not going_on:
            self._finish()
        return going_on

    def _to_come(self) -> int:
        """New trials, by request or by promise."""
        promised = max(self._promised - self._state.counted, 1) if self._driven else 0
        return max(self._proposer.remaining, promised)

    def _set_target(self, promised: int) -> None:
        revision, n = self._state.revision, max(self._state.counted + self._proposer.remaining, promised)
        if n != revision.n:
            self._ledger.revise(dataclasses.replace(revision, n=n))

    def _start_what_fits(self) -> None:
        self._set_target(self._promised)
        if (workers := self.policy.workers or self.executor.slots()) != self._state.workers:
            self._ledger.change(workers=workers)
        deadline, self._behind = time.monotonic() + _LONGEST_TURN, False
        while not self._behind and not self._state.error:
            start = scheduler.next_start(
                self._state, self.policy, self._proposer.remaining, time.monotonic() - self._began
            )
            if start is None:
                break
            demand = dataclasses.replace(start.demand, sharing=workers) if self._driven else start.demand
            if not self.executor.reserve(run := next(self._run_ids), demand):
                break
            if trial := start.trial or self._propose():
                self._start(trial, run, demand)
            else:
                self.executor.release(run)
            self._behind = time.monotonic() > deadline

    def _propose(self) -> TrialRecord | None:
        point = self._proposer.propose(self._state)
        return None if point is None else self._create(Submit(point))

    def _start(self, trial: TrialRecord, run: int, demand: Demand) -> None:
        ledger = self._ledger
        trial = trial.with_run(dataclasses.replace(trial.run, status="running", started=time.time()))
        ledger.put(dataclasses.replace(trial, status="running"))
        ledger.commit()  # Stored first: if this trial kills the kernel, the next run must know.
        spec = RunSpec(
            run,
            trial.number,
            trial.params,
            trial.point,
            labelled=self._state.space.stored(trial.point)[1],
            seed=trial.run.seed,
            reseed=trial.reseed,
            files=str(ledger.folders.files(trial.number)),
            artifacts=str(ledger.folders.artifacts(trial.number)),
            prune=self._proposer.prune_rule(),
            to_come=self._to_come() + sum(each.status == "pending" for each in self._state.unfinished),
        )
        self.executor.start(spec, demand)
        self._trial_of[run] = trial.number

    def _handle(self, event: Event) -> None:
        ledger = self._ledger
        match event:
            case Update():
                trial = self._trial(self._trial_of[event.run])
                run = self._recorder.updated(self._state, trial, event)
                ledger.put(trial.with_run(run), store=False)
                ledger.outbox.extend(event.outputs if self._echo else ())
            case AskRule(run_id):
                self.executor.send(NewRule(run_id, self._proposer.prune_rule()))
            case Ended():
                self._ended(self._trial(self._trial_of.pop(event.run)), event)
            case Machine(_, pool, cap):
                if self._state.machine is None and cap > pool and self.policy.memory:
                    spare = format_size(max(0, pool))
                    ledger.note(Notice(f"The cap of {format_size(cap)} is more than the {spare} that is safely free."))
                ledger.change(machine=event)
            case Notice():
                ledger.note(event)
            case Fatal(text):
                if self._state.phase != "stopping" and not self._state.error:
                    ledger.fail(TrialError(text))
                self.stop()
                self._give_up_at = 0.0

    def _ended(self, trial: TrialRecord, ended: Ended) -> None:
        ledger = self._ledger
        trial = trial.with_run(run := self._recorder.concluded(self._state, trial, ended))
        wanted = self._state.phase != "stopping" and trial.number not in self._cancelled
        if wanted and (attempt := scheduler.next_attempt(run, self.policy)):
            if run.displaced == "evicted":
                ledger.note(Notice("The machine ran short of memory, so a trial was ended and queued again."))
            ledger.drop_artifacts(trial.number)
            ledger.put(dataclasses.replace(trial, status="pending", runs=(*trial.runs, attempt)))
            return
        rescored = ledger.revise(self._vote.after(run, self._state.revision))
        trial = self._recorder.with_doubts(self._state, objectives.judge(trial, self._state.revision), ended)
        self._close(trial, rescored)
        if self.policy.prune and trial.status == "ok" and not self._proposer.has_a_curve:
            advice = "Log the score's metric, val_loss or loss as the trial runs."
            ledger.note(Notice(f"prune has nothing to go by. {advice}", warning=True))
        error = scheduler.reason_to_give_up(self._state, trial, self._proposer.listed, self._driven)
        if error and wanted and not self._state.error:
            ledger.fail(error)
        elif trial.cause == objectives.NO_SCORE and self._state.tally == {"failed": 1}:
            ledger.note(Notice(f"{trial.error} The sweep goes on, in case others have one.", warning=True))

    def _close(self, trial: TrialRecord, rescored: bool = False) -> None:
        self._ledger.put(trial)
        self._proposer.tell(self._state, trial, avoid=trial.number in self._cancelled)
        if rescored and not self._state.revision.single:
            self._proposer.tell_all(self._state)

    def _abandon(self, trial: TrialRecord) -> None:
        error = f"Trial {trial.number} was cancelled: {self._state.error}" if self._state.error else None
        run = dataclasses.replace(trial.run, status="cancelled", error=error, live=Live())
        self._close(objectives.judge(trial.with_run(run), self._state.revision))

    def _finish(self) -> None:
        ledger, stopped = self._ledger, self._state.phase == "stopping"
        for trial in self._state.unfinished:
            with ledger.guarded():
                self._abandon(trial)
        with ledger.guarded():
            self._set_target(0)
            ledger.commit(now=True)
            if not stopped and not self._state.error:
                ledger.change(error=scheduler.error_at_the_end(self._state))
        for close in (self.executor.close, self._proposer.close):
            try:
                close()
            except Exception as error:
                ledger.note(
                    Notice(f"Clearing up after the sweep failed: {type(error).__name__}: {error}", warning=True)
                )
        ledger.change(phase="idle")
