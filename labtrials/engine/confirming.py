"""Running a sweep's leaders again on fresh seeds: `Sweep.confirm`. It works after `lt.load` too."""

import contextlib
import dataclasses
import math

from labtrials.core.errors import SetupError, TrialError
from labtrials.core.trials import TrialRecord
from labtrials.engine import batches, plan
from labtrials.engine.commands import CatchUp, Confirm
from labtrials.engine.endings import why_unconfirmed
from labtrials.engine.launch import refuse_if_from_another_tuner
from labtrials.engine.refits import source_for, space_for
from labtrials.engine.revisions import Say
from labtrials.engine.study import Study
from labtrials.engine.unchanged import check_unchanged
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.scoring.confirmation import folds_of
from labtrials.storage.legacy.scores import follows_other_rules
from labtrials.transfer import artifacts


def _leaders(state: Snapshot, top: int) -> list[TrialRecord]:
    refuse_if_from_another_tuner(state.revision)
    if state.running:
        raise SetupError("The sweep is still running, and its leaders may change. Call its wait() or stop() first.")
    if state.nearest:
        raise SetupError("No trial keeps the limits, so there is nothing to confirm. Loosen them, or run more.")
    if not state.best:
        raise SetupError("No trial has a score, so there is nothing to confirm.")
    if follows_other_rules(state.revision, state.trials):
        raise SetupError(
            "This sweep was scored by an earlier release's rules, so fresh runs would not compare with its trials. "
            "Run its cell again, which starts a new revision, and confirm that."
        )
    baseline = [trial for trial in [state.baseline] if trial and state.is_scored(trial)]
    return list(dict.fromkeys([*state.ranked()[:top], *baseline]))


def _runs_wanted(leaders: list[TrialRecord], repeats: int) -> dict[int, int]:
    """A newcomer catches up with the others, so that all run the same seeds. Each fold is run equally often."""
    so_far = max((trial.confirmed_repeats for trial in leaders if not trial.failed_confirmation), default=0)
    counts = {}
    for trial in leaders:
        folds = folds_of(trial)
        counts[trial.number] = max(folds * math.ceil((so_far + repeats) / folds), trial.confirmed_repeats)
    return counts


def begin_confirmation(study: Study, top: int, repeats: int, say: Say) -> Confirm:
    """Each leader gets so many runs besides those of earlier confirmations."""
    study.controller.call(CatchUp())
    leaders = _leaders(study.state, top)
    source, options = source_for(study, leaders)
    check_unchanged(study, source, options, say, adds_to_the_ranking=False)
    options = dataclasses.replace(options, keep=(), shrink=None, repeats=max(repeats, options.repeats))
    with study.stopped_on_error("confirm"), contextlib.ExitStack() as until_handed_over:
        executor = batches.new_executor(source, options, until_handed_over)
        space = space_for(study, source, options, executor, may_draw=True)
        resolved = dataclasses.replace(plan.for_runs(options, "confirm"), seeds_libraries_from=0, may_draw=space.open)
        work = Confirm(_runs_wanted(leaders, repeats))
        study.begin(
            batches.command_to_begin(source, executor, resolved, [work], executor.open(), space), until_handed_over
        )
    return work


def doubts_after(study: Study, work: Confirm) -> list[str]:
    """What the user should know of a confirmation that has ended. It raises if that was cut short."""
    state, doubts = study.state, []
    leaders = list(filter(None, map(state.trial, work.repeats_by_trial)))
    is_whole = all(trial.confirmed_repeats >= work.repeats_by_trial[trial.number] for trial in leaders)
    stopped = "The confirmation was stopped, so the best is as it was. Its finished runs are kept for the next confirm."
    study.raise_error("confirm", None if is_whole else TrialError(stopped))
    for trial in leaders:
        broken = constraints.in_words(trial, state.revision)
        if trial.failed_confirmation:
            doubts.append(f"On a fresh seed: {why_unconfirmed(trial)}")
        elif broken:
            doubts.append(f"Trial {trial.number} {broken}, so it cannot be the best.")
    best = state.best
    gone = (
        [name for name in best.run.keep if not artifacts.exists(study.folders.artifacts(best.number), name)]
        if best
        else []
    )
    if gone:
        rerun = f"best.rerun(keep={gone[0]!r})"
        doubts.append(f"The winner's artifacts were not kept. {rerun} gives a trial with them.")
    return doubts
