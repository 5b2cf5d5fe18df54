"""One stretch of a sweep, from `Begin` until it is idle again: ask, admit, store, start, record, tell."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Iterable

from labtrials.core import repeats
from labtrials.core.errors import TrialError, did_you_mean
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
from labtrials.core.requirements import MEASURED
from labtrials.core.trials import UNFINISHED, Live, Run, TrialRecord
from labtrials.core.units import format_duration, format_size
from labtrials.engine import inputs, scheduler, specs
from labtrials.engine.clashes import Clashes, one_at_a_time
from labtrials.engine.commands import Begin, Work
from labtrials.engine.forecasts import Forecaster
from labtrials.engine.recording import Recorder, with_dimensions
from labtrials.engine.state import SweepState
from labtrials.executors.executor import Demand
from labtrials.pruning import pruner, screening
from labtrials.pruning.screening import Screening
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints, objectives
from labtrials.scoring.metric_choice import MetricChoice
from labtrials.search.proposer import Proposer
from labtrials.search.requests import Request, Submit

_STOPPING_PATIENCE = 1.0
_LONGEST_TURN = 0.25
"""Of starting trials, after which commands and results get their turn."""


class Dispatcher:
    """Carries out what the scheduler decides. Only its controller's thread calls it."""

    def __init__(self, ledger: SweepState, recorder: Recorder, policy: scheduler.Policy, begin: Begin) -> None:
        self.executor, self.policy = begin.executor, policy
        self._ledger, self._recorder, self._echo = ledger, recorder, begin.echo
        self._began, self._give_up_at = time.monotonic(), 0.0
        self._proposer = Proposer(ledger.state, policy.prune, self._screening_for(begin.work))
        self._forecaster = Forecaster()
        self._metric_choice = MetricChoice(ledger.state.trials, policy.reads_as_maximized)
        self._driven = begin.expected is not None
        self._promised = ledger.state.counted + (begin.expected or 0)
        self._run_ids = itertools.count()
        self._trial_of: dict[int, tuple[int, int]] = {}
        """For each run that goes on, its trial and its repeat."""
        self._contexts: dict[int, object] = {}
        self._cancelled: set[int] = set()
        self._over_a_limit: dict[int, str] = {}
        """The runs that are being stopped, and why."""
        self._clashes = Clashes(ledger.state.revision.shared_files)
        self._behind = False
        deadline = time.time() + (policy.budget or math.inf)
        ledger.change(phase="running", error=None, first=len(ledger.state.trials), deadline=deadline)
        for notice in begin.notices:
            ledger.note(notice)

    def _screening_for(self, work: Iterable[Work]) -> Screening | None:
        """Earlier results have shown what screening would."""
        requests = [each for each in work if isinstance(each, Request)]
        if not self.policy.prune or not requests or not screening.suits(self._state):
            return None
        is_needless = any(each.search.warm_starts or each.search.exhaustive or each.search.within for each in requests)
        n = 0 if is_needless else self._state.counted + sum(each.count for each in requests)
        return Screening(n, self.policy.budget, lambda: time.monotonic() - self._began)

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
        self._ledger.change(used_up=False)
        for each in work:
            if isinstance(each, Submit):
                self._create(each)
            else:
                self._proposer.add(each)
                self._ledger.learn_from([*map(str, each.search.warm_starts)])
        return number

    def _create(self, submit: Submit) -> TrialRecord:
        trial = specs.new_trial(self._state, self.policy, submit)
        self._contexts[trial.number] = submit.context
        return self._open(trial)

    def _open(self, trial: TrialRecord) -> TrialRecord:
        self._ledger.put(trial)
        self._proposer.began(self._state, trial)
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
        self._end_runs_of(number)

    def _end_runs_of(self, number: int) -> None:
        for run in (run for run, (its_trial, _) in self._trial_of.items() if its_trial == number):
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
            plan = self._proposer.screening
            if self._state.screening != (undecided := bool(plan and plan.owed(self._state))):
                self._ledger.change(screening=undecided)
        if self._state.error:
            with self._ledger.guarded():
                self.stop()
        if self._state.phase == "stopping":
            going_on = bool(self._trial_of) and time.monotonic() < self._give_up_at
        else:
            going_on = bool(self._state.unfinished or self._proposer.remaining or self._driven)
            going_on = going_on or bool(self._proposer.owed(self._state))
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
                self._state, self.policy, self._proposer.startable(self._state), time.monotonic() - self._began
            )
            if start is None:
                break
            demand = dataclasses.replace(start.demand, sharing=workers) if self._driven else start.demand
            shares_gpus = workers > self.executor.slots()
            demand = self._forecaster.demand(self._state, start.trial, demand, shares_gpus)
            if not self.executor.reserve(run := next(self._run_ids), demand):
                break
            trial = start.trial or self._propose()
            # What was held for a new trial was the least that any needs. Now its own setting has to fit.
            if trial and (start.trial or (demand.largest is None and not demand.gpu_peak)):
                self._start(trial, run, demand)
            else:
                self.executor.release(run)
            self._behind = time.monotonic() > deadline

    def _propose(self) -> TrialRecord | None:
        wanted, proposal = self._proposer.remaining, self._proposer.propose(self._state)
        if not proposal and self._proposer.remaining < wanted:
            self._ledger.change(used_up=True)
        if isinstance(proposal, TrialRecord):
            for run in (run for run in proposal.current if run.status == "pending"):
                self._ledger.drop_artifacts(proposal.number, run.repeat)
            return self._open(proposal)
        return self._create(proposal) if proposal else None

    def _start(self, trial: TrialRecord, run_id: int, demand: Demand) -> None:
        ledger, run = self._ledger, scheduler.waiting_run(trial)
        assert run
        trial = trial.with_run(run := dataclasses.replace(run, status="running", started=time.time()))
        ledger.put(dataclasses.replace(trial, status="running"))
        ledger.commit()  # Stored first: if this trial kills the kernel, the next run must know.
        state = self._state
        may_draw = not self._driven and (state.space.open or not state.revision.single)
        spec = specs.spec_for(state, self.policy, ledger.folders, trial, run, may_draw)
        waiting = sum(run.status == "pending" for each in state.unfinished for run in each.current)
        to_come = self._to_come() * state.revision.repeats + waiting
        rule = None if run.repeat else self._prune_rule(trial)
        context = self._contexts.get(trial.number)
        self.executor.start(dataclasses.replace(spec, run=run_id, prune=rule, to_come=to_come, context=context), demand)
        self._trial_of[run_id] = (trial.number, run.repeat)
        self._clashes.began(run_id, trial.number, run.repeat)

    def _prune_rule(self, trial: TrialRecord) -> PruneRule | None:
        if not self.policy.prune:
            return None
        if (plan := self._proposer.screening) and trial.number in plan.running:
            if not self._proposer.referee.can_judge(trial):
                return None
            rule, run = self._proposer.referee.pruner.briefly(), trial.run
            # Were it stopped now, and nothing else had a score, there would have to be time to run it again.
            whole = (time.time() - run.started) / rule.low_fidelity.share if rule and rule.low_fidelity else 0
            return rule if self._state.best or self._state.tally.get("pruned") or plan.has_time(whole) else None
        return self._proposer.referee.rule(
            self._state, trial, functools.partial(self._forecaster.at_best, self._state, trial)
        )

    def _stop_if_over_a_limit(self, run_id: int, run: Run) -> None:
        state = self._state
        if self.policy.prune and state.revision.require and run_id not in self._over_a_limit:
            example = next((trial.run for trial in state.trials if trial.status == "ok"), None)
            if limit := constraints.already_broken(run, state.revision, example):
                self._over_a_limit[run_id] = f"stopped on breaking {limit}"
                self.executor.send(Cancel(run_id))

    def _handle(self, event: Event) -> None:
        ledger = self._ledger
        match event:
            case Update():
                number, repeat = self._trial_of[event.run]
                ledger.revise(with_dimensions(self._state.revision, event))
                run = self._recorder.updated(self._state, (trial := self._trial(number)).only(repeat), event)
                ledger.put(trial.with_run(run), store=False)
                ledger.outbox.extend(event.outputs if self._echo else ())
                self._stop_if_over_a_limit(event.run, run)
            case AskRule(run_id):
                self.executor.send(NewRule(run_id, self._prune_rule(self._trial(self._trial_of[run_id][0]))))
            case Ask():
                ledger.questions.append((self._trial_of[event.run][0], event))
            case Suspects():
                self._judge_files(event)
            case Ended():
                self._ended(*self._trial_of.pop(event.run), event)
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

    def _judge_files(self, suspects: Suspects) -> None:
        path = self._clashes.spoiled_through(suspects, self._state)
        self.executor.send(Spoiled(suspects.run, path is not None))
        if self._clashes.shared != self._state.revision.shared_files:
            self._ledger.revise(dataclasses.replace(self._state.revision, shared_files=self._clashes.shared))
            self._ledger.note(one_at_a_time(self._clashes.shared))

    def _ended(self, number: int, repeat: int, ended: Ended) -> None:
        is_spoiled, changed = self._clashes.ended(ended.run)
        if ended.result and not self._state.revision.single:
            self._ledger.revise(inputs.with_use(self._state.revision, ended.result.files, changed))
        if is_spoiled:
            ended = dataclasses.replace(ended, result=None, verdict="clashed")
            self._ledger.drop_files(number, repeat)
        trial = self._trial(number)
        run = self._recorder.concluded(self._state, trial.only(repeat), ended)
        if (cause := self._over_a_limit.pop(ended.run, None)) and run.status == "cancelled":
            run = dataclasses.replace(run, status="pruned", cause=cause, displaced=None)
        trial = trial.with_run(run)
        wanted = self._state.phase != "stopping" and number not in self._cancelled
        trial = self._with_what_follows(trial, run) if wanted else repeats.without_the_rest(trial, status="cancelled")
        statuses = {run.status for run in trial.current}
        if statuses.isdisjoint(UNFINISHED):
            self._judge(trial, wanted)
        else:
            self._ledger.put(dataclasses.replace(trial, status="running" if "running" in statuses else "pending"))

    def _with_what_follows(self, trial: TrialRecord, run: Run) -> TrialRecord:
        """Another attempt at the run that has ended, or none of the repeats that are left."""
        policy = self.policy
        if attempt := scheduler.next_attempt(run, policy):
            if run.displaced == "evicted":
                self._ledger.note(Notice("The machine ran short of memory, so a trial was ended and queued again."))
            self._ledger.drop_artifacts(trial.number, run.repeat)
            trial = repeats.with_attempts(trial, [attempt])
        elif run.status == "oom" and policy.shrink and policy.shrink not in run.params:
            hint = did_you_mean(policy.shrink, run.params)
            self._ledger.note(
                Notice(f"A trial ran out of memory before it had {policy.shrink!r} to shrink.{hint}", True)
            )
        if len(trial.current) == 1:
            return trial
        trial = repeats.shrunk_alike(trial, policy.shrink)
        if scheduler.is_decided(trial, policy):
            self._end_runs_of(trial.number)
            return repeats.without_the_rest(trial, status="cancelled")
        if policy.prune and self._proposer.referee.is_behind(self._state, trial):
            return repeats.without_the_rest(trial, status="pruned")
        return trial

    def _judge(self, trial: TrialRecord, wanted: bool) -> None:
        ledger, policy = self._ledger, self.policy
        rescored = ledger.revise(self._metric_choice.after(trial.run, self._state.revision))
        trial = self._recorder.with_doubts(self._state, objectives.judge(trial, self._state.revision))
        self._close(trial, rescored)
        if (
            policy.prune
            and trial.status == "ok"
            and not (self._proposer.referee.pruner.metric or self._driven or len(trial.current) > 1)
            and not any(limit.metric in MEASURED for limit in self._state.revision.require)
        ):
            ledger.note(pruner.why_nothing_is_pruned(trial))
        if self._proposer.remaining and scheduler.out_of_patience(self._state, policy.patience, self._state.first):
            ledger.note(scheduler.patience_notice(self._state, policy.patience))
            self._proposer.give_up()
        error = scheduler.failure_to_end_on(self._state, policy, trial, self._proposer.listed, self._driven)
        if error and wanted and not self._state.error:
            ledger.fail(error)
        elif trial.cause == objectives.NO_SCORE and self._state.tally == {"failed": 1}:
            ledger.note(Notice(f"{trial.error} The sweep goes on, in case others have one.", warning=True))

    def _close(self, trial: TrialRecord, rescored: bool = False) -> None:
        self._contexts.pop(trial.number, None)
        self._forecaster.forget(trial.number)
        declined = trial.status == "cancelled" and trial.number in self._cancelled
        may_go_on = trial.status == "cancelled" or trial.run.screened_at
        needed = {name: hint for name, hint in trial.hints.items() if may_go_on or hint[0] == "start"}
        self._ledger.put(trial := dataclasses.replace(trial, hints=needed, declined=declined))
        self._proposer.tell(self._state, trial, avoid=declined)
        if rescored and not self._state.revision.single:
            self._proposer.tell_all(self._state)

    def _abandon(self, trial: TrialRecord) -> None:
        error = f"Trial {trial.number} was cancelled: {self._state.error}" if self._state.error else None
        for run in (run for run in trial.current if run.status in UNFINISHED):
            trial = trial.with_run(dataclasses.replace(run, status="cancelled", error=error, live=Live()))
        self._close(objectives.judge(trial, self._state.revision))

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
        for close in (self.executor.close, self._proposer.close, self._forecaster.close):
            try:
                close()
            except Exception as error:
                ledger.note(
                    Notice(f"Clearing up after the sweep failed: {type(error).__name__}: {error}", warning=True)
                )
        ledger.change(phase="idle", screening=False)
