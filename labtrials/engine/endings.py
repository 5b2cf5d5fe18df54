"""What follows the end of a run: another attempt, the trial's next repeat, or the trial's own end."""

import dataclasses
import time
from collections.abc import Mapping

from labtrials.core import repeats, resuming
from labtrials.core.errors import TrialError, did_you_mean
from labtrials.core.messages import Notice
from labtrials.core.trials import Live, Run, TrialRecord
from labtrials.engine import giving_up, scheduler
from labtrials.engine.plan import Plan
from labtrials.engine.recording import Recorder
from labtrials.engine.state import SweepState
from labtrials.pruning.pruner import Pruner
from labtrials.scoring import objectives
from labtrials.scoring.metric_choice import MetricChoice
from labtrials.search.proposer import Proposer


class Endings:
    def __init__(
        self, sweep: SweepState, plan: Plan, recorder: Recorder, proposer: Proposer, pruner: Pruner | None
    ) -> None:
        self._sweep, self._plan, self._recorder, self._proposer, self._pruner = sweep, plan, recorder, proposer, pruner
        self._metric_choice = MetricChoice(sweep.state.trials, plan.reads_as_maximized)
        self.declined: set[int] = set()
        """The trials that the user has cancelled."""
        self._decided: set[int] = set()
        """The trials that one of their repeats has ended."""

    def after_run(self, trial: TrialRecord, run: Run) -> bool:
        """Records a run that has ended. Returns whether the trial's other runs are to be cancelled."""
        sweep, plan = self._sweep, self._plan
        if run.purpose == "confirm":
            run = self._judged_by_itself(trial, run)
        trial = trial.with_run(run)
        if run.status == "ok" and trial.resumed_after_loss:
            trial = dataclasses.replace(trial, resumed_after_loss=False)
        is_wanted = sweep.state.batch(plan.purpose).phase != "stopping" and trial.number not in self.declined
        attempt = self._next_attempt(trial, run) if is_wanted else None
        if attempt:
            trial = trial.with_attempt(attempt)
        elif scheduler.ends_its_trial(run, plan):
            self._decided.add(trial.number)
        if is_wanted and plan.shrink:
            trial = repeats.shrunk_alike(trial, plan.shrink)
        is_over = not is_wanted or trial.number in self._decided
        if is_over:
            trial = repeats.without_the_rest(trial, "cancelled")
        elif self._pruner and trial.waiting_runs and len(trial.current) > 1:
            reason = self._pruner.reason_to_skip_repeats(sweep.state, trial)
            trial = repeats.without_the_rest(trial, "pruned", reason) if reason else trial
        if run.purpose == "confirm":
            sweep.put(trial)
        elif trial.waiting_runs or trial.running_runs:
            sweep.put(dataclasses.replace(trial, status="running" if trial.running_runs else "pending"))
        else:
            self._judge(trial, is_wanted)
        return is_over

    def _judged_by_itself(self, trial: TrialRecord, run: Run) -> Run:
        """A confirmation leaves its trial's status alone, so its own says whether it had a score. It keeps no files."""
        self._sweep.drop_artifacts(trial.number, run.repeat)
        self._sweep.drop_files(trial.number, run.repeat)
        judged = objectives.judge(TrialRecord(trial.number, trial.point, (run,)), self._sweep.state.revision)
        return dataclasses.replace(run, status=judged.status, error=judged.error, cause=judged.cause)

    def _next_attempt(self, trial: TrialRecord, run: Run) -> Run | None:
        sweep, shrink = self._sweep, self._plan.shrink
        attempt = scheduler.next_attempt(trial, run, self._plan)
        if attempt:
            sweep.drop_artifacts(trial.number, run.repeat)
        if attempt and run.resumed and not attempt.resumed:
            sweep.drop_files(trial.number, run.repeat)
        elif attempt and not attempt.resumed:
            sweep.drop_checkpoints(trial.number, run.repeat)
        if run.displaced == "evicted":
            sweep.note(Notice("The machine ran short of memory, so a trial was ended and queued again."))
        if run.status == "oom" and shrink and shrink not in run.params:
            hint = did_you_mean(shrink, run.params)
            sweep.note(Notice(f"A trial ran out of memory before it had {shrink!r} to shrink.{hint}", warning=True))
        return attempt

    def _judge(self, trial: TrialRecord, is_wanted: bool) -> None:
        sweep = self._sweep
        was_rescored = sweep.revise(self._metric_choice.after(trial.run, sweep.state.revision))
        trial = self._recorder.with_doubts(sweep.state, objectives.judge(trial, sweep.state.revision))
        self._close(trial)
        if trial.purpose != "search":
            return
        if was_rescored:
            self._proposer.rescore(sweep.state)
        error = giving_up.error_after(sweep.state, self._plan, trial, self._proposer.listed)
        if error and is_wanted and not sweep.state.error:
            sweep.fail(error)
        elif trial.cause == objectives.NO_SCORE and sweep.state.tally == {"failed": 1}:
            sweep.note(Notice(f"{trial.error} The sweep goes on, in case others have one.", warning=True))

    def _close(self, trial: TrialRecord) -> None:
        may_go_on = trial.status == "cancelled" or trial.run.is_screened
        hints = {name: hint for name, hint in trial.hints.items() if may_go_on or hint[0] == "start"}
        declined = trial.status == "cancelled" and trial.number in self.declined
        trial = dataclasses.replace(trial, hints=hints, declined=declined)
        self._decided.discard(trial.number)
        self._sweep.put(trial)
        needs_its_checkpoints = resuming.can_resume(trial) or resuming.is_a_cut_off_extension(trial)
        for run in () if needs_its_checkpoints else trial.current:
            self._sweep.drop_checkpoints(trial.number, run.repeat, keeps_notes=trial.status == "ok")
        if trial.purpose == "search":
            self._proposer.tell(self._sweep.state, trial)

    def abandon(self, trial: TrialRecord) -> None:
        """Cancels the runs that it has left, without waiting to hear of them."""
        cause = self._sweep.state.batch(self._plan.purpose).error
        error = f"Trial {trial.number} was cancelled: {cause}" if cause else None
        for run in trial.waiting_runs + trial.running_runs:
            ended = dataclasses.replace(run, status="cancelled", error=error, finished=time.time(), live=Live())
            trial = trial.with_run(ended)
        if self._plan.purpose == "confirm":
            self._sweep.put(trial)
        else:
            self._close(objectives.judge(trial, self._sweep.state.revision))

    def count_confirmation(self, repeats_by_trial: Mapping[int, int]) -> None:
        """Its runs count only now and all at once, so that no leader is ranked by a part of its folds."""
        state, trials = self._sweep.state, []
        if self.declined:
            return
        for trial in filter(None, map(state.trial, repeats_by_trial)):
            counted = dataclasses.replace(trial, confirmed_repeats=repeats_by_trial[trial.number])
            trials.append(objectives.judge(counted, state.revision))
        if all(trial.failed_confirmation for trial in trials):  # Then the cause is hardly in their settings.
            raise TrialError(f"None of the leaders could be run again. {why_unconfirmed(trials[0])}")
        for trial in trials:
            self._sweep.put(trial)


def why_unconfirmed(trial: TrialRecord) -> str:
    errors = (run.error for run in trial.confirmations if run.error)
    return next(errors, f"Trial {trial.number} had no score when it ran again.")
