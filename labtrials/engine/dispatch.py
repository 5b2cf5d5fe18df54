"""One batch of runs, from `Begin` until it is idle again: ask for a trial, admit it, store it, and start it."""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterable

from labtrials.core import resuming
from labtrials.core.errors import TrialError
from labtrials.core.messages import (
    Ask,
    AskRule,
    Cancel,
    Ended,
    Event,
    Fatal,
    Machine,
    NewRule,
    Notice,
    PruneRule,
    Spoiled,
    Suspects,
    Update,
)
from labtrials.core.trials import TrialRecord
from labtrials.core.units import format_size
from labtrials.engine import giving_up, inputs, scheduler, specs
from labtrials.engine.clashes import Clashes, one_at_a_time
from labtrials.engine.commands import Begin, Confirm, Resume, Work
from labtrials.engine.end_states import hand_down
from labtrials.engine.endings import Endings
from labtrials.engine.forecasts import Forecaster
from labtrials.engine.recording import Recorder, with_dimensions
from labtrials.engine.state import SweepState
from labtrials.executors.executor import Demand
from labtrials.pruning.pruner import Pruner
from labtrials.pruning.screening import Screening
from labtrials.results.snapshot import Batch, Snapshot
from labtrials.scoring.confirmation import with_confirm_runs
from labtrials.search.budget import Budget, used_up
from labtrials.search.proposer import Proposer
from labtrials.search.requests import Request, Submit
from labtrials.system.capacity import usable_cpus

_STOPPING_PATIENCE = 1.0
_LONGEST_TURN = 0.25
"""The seconds for which it may start trials, before commands and results get their turn."""
_MANY_RUNS = 1000
_SPENT_INTERVAL = 2.0


class Dispatcher:
    """Carries out what the scheduler decides. Only its controller's thread calls it."""

    def __init__(self, sweep: SweepState, begin: Begin) -> None:
        self.executor, self.plan = begin.executor, begin.plan
        self._sweep, self._space, plan = sweep, begin.space, begin.plan
        self._began, self._give_up_at, self._is_behind = time.monotonic(), 0.0, False
        self._spent_before, self._has_run = sweep.state.revision.spent, False
        deadline = time.time() + (plan.budget or math.inf) - plan.spent
        batch = Batch("running", 1, len(sweep.state.trials), deadline, plan.budget)
        sweep.change(batches={**sweep.state.batches, plan.purpose: batch})
        self._forecaster, self._recorder = Forecaster(), Recorder(begin, sweep.note)
        screening = Screening(plan.screens_among, plan.budget, self._used_of_the_budget)
        self._pruner = Pruner(sweep.state, screening, self._forecaster.least_loss) if plan.prune else None
        self._budget = Budget(plan.budget, self._used_of_the_budget) if plan.budget else None
        # On one core, an ask takes its time from the trials whenever it is made.
        may_hurry = (not plan.is_seeded or bool(plan.budget)) and usable_cpus() > 1
        self._proposer = Proposer(sweep.state, self._pruner, plan.patience, plan.fixed_order, self._budget, may_hurry)
        self._endings = Endings(sweep, plan, self._recorder, self._proposer, self._pruner)
        self._clashes = Clashes(sweep.state.revision.shared_files)
        self._promised = sweep.state.counted + (plan.expected or 0)
        self._run_ids = itertools.count()
        self._running: dict[int, tuple[int, int]] = {}
        """For each run that goes on, its trial and its repeat."""
        self._contexts: dict[int, object] = {}
        self._over_a_limit: dict[int, str] = {}
        """The runs that are being stopped, and why."""
        self._confirmation: Confirm | None = None
        for notice in begin.notices:
            sweep.note(notice)

    @property
    def _state(self) -> Snapshot:
        return self._sweep.state

    @property
    def _batch(self) -> Batch:
        return self._state.batch(self.plan.purpose)

    def _change(self, **fields: object) -> None:
        self._sweep.change_batch(self.plan.purpose, **fields)

    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _used_of_the_budget(self) -> float:
        return self.plan.spent + self._elapsed()

    def _note_the_time(self, unless_within: float) -> None:
        """The deadline is set anew, since the time that a machine sleeps is not spent."""
        revision, spent = self._state.revision, self._spent_before + self._elapsed()
        if self.plan.purpose == "search" and self._has_run and spent - revision.spent > unless_within:
            self._sweep.revise(dataclasses.replace(revision, spent=spent))
            self._change(deadline=time.time() + (self._budget.left if self._budget else math.inf))

    def _trial(self, number: int) -> TrialRecord:
        trial = self._state.trial(number)
        assert trial
        return trial

    def add(self, work: Iterable[Work]) -> int | None:
        if self._batch.phase == "stopping":
            return None
        first_number = self._state.next_number
        self._change(used_up=False)
        for item in work:
            match item:
                case Submit():
                    self._create(item)
                case Request():
                    self._proposer.add(item)
                    self._change(is_open_ended=self._proposer.remaining == math.inf)
                    self._sweep.learn_from(list(map(str, item.search.warm_starts)))
                case Resume(number):
                    self._take_up(resuming.resumed(self._trial(number)))
                case Confirm():
                    self._confirmation = item
                    for number, count in item.repeats_by_trial.items():
                        self._sweep.put(with_confirm_runs(self._trial(number), count, self._state.revision.seed))
        return first_number

    def add_more(self, count: int) -> None:
        if self._batch.phase == "stopping" or not self._proposer.add_to_the_latest(count):
            self._sweep.note(Notice("No trials could be added to this run. Run its cell again once it has ended."))

    def _take_up(self, trial: TrialRecord) -> TrialRecord:
        """One that is promoted or resumed."""
        for run in trial.waiting_runs:
            self._sweep.drop_artifacts(trial.number, run.repeat)
        return self._open(trial)

    def _create(self, submit: Submit) -> TrialRecord:
        number = self._state.next_number if submit.number is None else submit.number
        if submit.extends is not None:
            hand_down(self._sweep.folders, self._trial(submit.extends), number)
        self._contexts[number] = submit.context
        return self._open(specs.new_trial(self._proposer.known(self._state), self.plan, submit, number))

    def _open(self, trial: TrialRecord) -> TrialRecord:
        self._sweep.put(trial)
        if trial.purpose == "search":
            self._proposer.began(self._state, trial)
        return trial

    def pause(self, paused: bool) -> None:
        if self._batch.phase != "stopping":
            self._change(phase="paused" if paused else "running")

    def stop(self) -> None:
        if self._batch.phase != "stopping":
            self._change(phase="stopping")
            self._give_up_at = time.monotonic() + _STOPPING_PATIENCE
            for run_id in self._running:
                self.executor.send(Cancel(run_id))

    def cancel(self, number: int) -> None:
        trial = self._state.trial(number)
        if trial is None or trial.busy_with != self.plan.purpose:
            return
        self._endings.declined.add(number)
        if not trial.running_runs:
            self._endings.abandon(trial)
        self._end_runs_of(number)

    def _end_runs_of(self, number: int) -> None:
        for run_id, (its_trial, _) in self._running.items():
            if its_trial == number:
                self.executor.send(Cancel(run_id))

    def receive(self, timeout: float) -> None:
        events = []
        with self._sweep.guarded(self.plan.purpose):
            events = self.executor.receive(0 if self._is_behind else timeout)
        for event in events:
            # Each is guarded by itself, or an error would cost the results that came with it.
            with self._sweep.guarded(self.plan.purpose):
                self._handle(event)

    def advance(self) -> bool:
        """Returns whether there is more to do. If not, it has cleared up."""
        sweep, plan = self._sweep, self.plan
        with sweep.guarded(plan.purpose):
            self._note_the_time(_SPENT_INTERVAL)
            self._stop_at_the_budget()
            self._start_what_fits()
            if len(self._running) >= self._batch.workers and self._batch.phase == "running":
                self._proposer.ask_ahead(self._state)
            self._change(may_promote=self._proposer.may_promote(self._state))
            while self._proposer.notices:
                sweep.note(self._proposer.notices.pop(0))
        if self._batch.error:
            with sweep.guarded(plan.purpose):
                self.stop()
        if self._batch.phase == "stopping":
            goes_on = bool(self._running) and time.monotonic() < self._give_up_at
        else:
            is_busy = bool(self._state.busy_with(plan.purpose)) or plan.expected is not None
            goes_on = is_busy or self._proposer.has_more(self._state)
        if not goes_on:
            self._finish()
        return goes_on

    def _stop_at_the_budget(self) -> None:
        budget, is_idle = self._budget, not self._state.busy_with(self.plan.purpose)
        if budget is None or self._batch.phase == "stopping":
            return
        if budget.left < 0 or (is_idle and self._proposer.remaining and budget.is_too_short(self._state)):
            self._sweep.note(used_up(budget.seconds, budget.left, self._state.revision))
            self.stop()

    def _set_target(self, promised: int) -> None:
        """The revision's `n` is what views count towards. An open-ended search has none."""
        revision, remaining = self._state.revision, self._proposer.remaining
        n = 0 if remaining == math.inf else max(self._state.counted + int(remaining), promised)
        if self.plan.purpose == revision.purpose and n != revision.n:
            self._sweep.revise(dataclasses.replace(revision, n=n))

    def _start_what_fits(self) -> None:
        plan, slots = self.plan, self.executor.slots()
        self._set_target(self._promised)
        self._change(workers=plan.workers or slots)
        deadline, self._is_behind = time.monotonic() + _LONGEST_TURN, False
        while not self._is_behind and not self._batch.error:
            start = scheduler.next_start(self._state, plan, self._proposer.startable(self._state), self._elapsed())
            if start is None:
                break
            workers, demand = self._batch.workers, start.demand
            if plan.expected is not None:
                demand = dataclasses.replace(demand, sharing=workers)
            if plan.purpose == "search" and workers > 1:
                demand = self._forecaster.demand(self._state, start.trial, demand, shares_gpus=workers > slots)
            run_id = next(self._run_ids)
            if not self.executor.reserve(run_id, demand):
                break
            trial = start.trial or self._propose()
            # What was held for a new trial was the least that any needs. Now its own setting has to fit.
            if trial and (start.trial or (demand.largest is None and not demand.gpu_peak)):
                self._start(trial, run_id, demand)
            else:
                self.executor.release(run_id)
            self._is_behind = time.monotonic() > deadline

    def _propose(self) -> TrialRecord | None:
        wanted, proposal = self._proposer.remaining, self._proposer.propose(self._state)
        if proposal is None:
            if self._proposer.remaining < wanted:
                self._change(used_up=True)
            return None
        return self._create(proposal) if isinstance(proposal, Submit) else self._take_up(proposal)

    def _runs_to_come(self) -> int:
        promised = 0 if self.plan.expected is None else max(self._promised - self._state.counted, 1)
        waiting = sum(len(trial.waiting_runs) for trial in self._state.busy_with(self.plan.purpose))
        return int(min(_MANY_RUNS, max(self._proposer.remaining, promised) * self.plan.repeats + waiting))

    def _start(self, trial: TrialRecord, run_id: int, demand: Demand) -> None:
        sweep = self._sweep
        run = dataclasses.replace(trial.waiting_runs[0], status="running", started=time.time())
        trial = trial.with_run(run)
        sweep.put(dataclasses.replace(trial, status="running") if trial.status == "pending" else trial)
        sweep.commit()  # It is stored first: if this trial kills the kernel, the next run must know.
        spec = dataclasses.replace(
            specs.spec_for(self._state, self.plan, self._space, sweep.folders, trial, run),
            run=run_id,
            prune=None if run.repeat else self._prune_rule(trial),
            waits_for_rules=self.plan.is_seeded,
            to_come=self._runs_to_come(),
            context=self._contexts.get(trial.number),
        )
        self._running[run_id], self._has_run = (trial.number, run.repeat), True
        try:
            self.executor.start(spec, demand)
        except BaseException:
            del self._running[run_id]
            raise
        self._clashes.began(run_id, trial.number, run.repeat)

    def _prune_rule(self, trial: TrialRecord) -> PruneRule | None:
        rule = self._pruner.rule(self._state, trial, time.time() - trial.run.started) if self._pruner else None
        return dataclasses.replace(rule, seconds_left=self._budget.left) if rule and self._budget else rule

    def _handle(self, event: Event) -> None:
        sweep = self._sweep
        match event:
            case Update():
                self._updated(event)
            case AskRule(run_id):
                self.executor.send(NewRule(run_id, self._prune_rule(self._trial(self._running[run_id][0]))))
            case Ask():
                sweep.questions.append((self._running[event.run][0], event))
            case Suspects():
                self._judge_files(event)
            case Ended():
                self._ended(event)
            case Machine(_, pool, cap):
                if self._state.machine is None and cap > pool and self.plan.limits.memory:
                    spare = format_size(max(0, pool))
                    sweep.note(Notice(f"The cap of {format_size(cap)} is more than the {spare} that is safely free."))
                sweep.change(machine=event)
            case Notice():
                sweep.note(event)
            case Fatal(text):
                if self._batch.phase != "stopping" and not self._batch.error:
                    sweep.fail(TrialError(text), self.plan.purpose)
                self.stop()
                self._give_up_at = 0.0

    def _updated(self, update: Update) -> None:
        sweep, (number, repeat) = self._sweep, self._running[update.run]
        if self.plan.purpose == self._state.revision.purpose:  # What a refit asks for is no part of the space.
            sweep.revise(with_dimensions(self._state.revision, update))
        trial = self._trial(number)
        run = self._recorder.updated(self._state, trial.only(repeat), update)
        sweep.put(trial.with_run(run), store=False)
        if self.plan.echo:
            sweep.outbox.extend(update.outputs)
        if self._pruner and update.run not in self._over_a_limit:
            reason = self._pruner.reason_to_stop_at_once(self._state, trial, run)
            if reason:
                self._over_a_limit[update.run] = reason
                self.executor.send(Cancel(update.run))

    def _judge_files(self, suspects: Suspects) -> None:
        path = self._clashes.spoiled_through(suspects, self._state)
        self.executor.send(Spoiled(suspects.run, path is not None))
        if self._clashes.shared and self._clashes.shared != self._state.revision.shared_files:
            self._sweep.revise(dataclasses.replace(self._state.revision, shared_files=self._clashes.shared))
            self._sweep.note(one_at_a_time(self._clashes.shared))

    def _ended(self, ended: Ended) -> None:
        number, repeat = self._running.pop(ended.run)
        is_spoiled, changed = self._clashes.ended(ended.run)
        if ended.result and self.plan.purpose == "search":
            self._sweep.revise(inputs.with_use(self._state.revision, ended.result.files, changed))
        if is_spoiled:
            ended = dataclasses.replace(ended, result=None, verdict="clashed")
            self._sweep.drop_files(number, repeat)
        run = self._recorder.concluded(self._state, self._trial(number).only(repeat), ended, len(self._running))
        broken_limit = self._over_a_limit.pop(ended.run, None)
        if broken_limit and run.status == "cancelled":
            run = dataclasses.replace(run, status="pruned", cause=broken_limit, displaced=None)
        if self._endings.after_run(self._trial(number), run):
            self._end_runs_of(number)
        if not self._trial(number).busy_with:
            self._contexts.pop(number, None)
            self._forecaster.forget(number)

    def _finish(self) -> None:
        sweep, purpose, was_stopped = self._sweep, self.plan.purpose, self._batch.phase == "stopping"
        for trial in self._state.busy_with(purpose):
            with sweep.guarded(purpose):
                self._endings.abandon(trial)
        with sweep.guarded(purpose):
            if self._confirmation and not was_stopped:
                self._endings.count_confirmation(self._confirmation.repeats_by_trial)
            self._set_target(0)
            self._note_the_time(0)
            sweep.commit(now=True)
            if purpose == self._state.revision.purpose and not was_stopped and not self._batch.error:
                self._change(error=giving_up.error_at_the_end(self._state))
        for close in (self.executor.close, self._proposer.close, self._forecaster.close):
            try:
                close()
            except Exception as error:
                sweep.note(Notice(f"Clearing up after the sweep failed: {type(error).__name__}: {error}", warning=True))
        self._change(phase="idle", may_promote=False)
