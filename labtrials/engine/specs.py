"""From a submission to a trial's record, and from one of its runs to what the worker is told."""

import random

from labtrials.core import repeats
from labtrials.core.messages import RunSpec, Unseen
from labtrials.core.resuming import going_on_from
from labtrials.core.space import Space
from labtrials.core.suggestions import hint_for
from labtrials.core.trials import Run, TrialRecord
from labtrials.engine.plan import Plan
from labtrials.engine.scheduler import must_be_alone
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.objectives import named_metrics
from labtrials.search.requests import Submit
from labtrials.storage.folders import Folders
from labtrials.storage.unnamed import journal_path

_FIRST_TRIALS = 10


def new_trial(state: Snapshot, plan: Plan, submit: Submit, number: int) -> TrialRecord:
    """With several repeats, and in an ablation, all trials have the same seeds, so that they compare in pairs."""
    suggested = state.searched.suggested
    point = {name: key for name, key in submit.point.items() if name not in suggested}
    hints = {name: hint_for(suggested[name], key) for name, key in submit.point.items() if name in suggested}
    params = state.space.stored(point)[0] if submit.params is None else submit.params
    params = {name: value for name, value in params.items() if name not in submit.unused}
    stream = "repeats" if plan.repeats > 1 or state.revision.is_ablation else f"trial/{number}"
    first = random.Random(f"{state.revision.seed}/{stream}").randrange(2**31) if submit.seed is None else submit.seed
    runs = tuple(
        Run(params, seed, repeat, fold=repeat, purpose=plan.purpose, keep=plan.keep, keep_best=plan.keep_best)
        for repeat, seed in enumerate(repeats.seeds(first, plan.repeats))
    )
    earlier = None if submit.extends is None else state.trial(submit.extends)
    if earlier:
        words = f"trial {earlier.number} ended here, and is trained further."
        runs = tuple(going_on_from(ended, run, words) for ended, run in zip(earlier.current, runs, strict=True))
    return TrialRecord(
        number,
        point,
        runs,
        code=submit.code,
        reseed=submit.reseed or plan.repeats > 1,
        hints=hints | dict(submit.hints),
        centred=submit.centred,
        refit_of=submit.refit_of,
        extends=submit.extends,
        baseline=submit.baseline,
    )


def spec_for(state: Snapshot, plan: Plan, space: Space, folders: Folders, trial: TrialRecord, run: Run) -> RunSpec:
    revision, batch = state.revision, state.batch(plan.purpose)
    asked_for = revision.suggested.keys() - space.parameters.keys()
    fixed = {name: value for name, value in run.params.items() if name in asked_for}
    hints = dict(trial.hints)
    hints |= {name: ("fixed", value) for name, value in fixed.items() if hints.get(name) != ("earlier", value)}
    varying = {name: axis.dimension for name, axis in space.axes.items() if axis.dimension.size != 1}
    number = trial.number if trial.refit_of is None else trial.refit_of  # Its code may derive a seed from that.
    unseen: Unseen = "refuse" if not plan.may_draw else "middle" if trial.centred else "draw"
    return RunSpec(
        run=-1,
        number=number,
        params={name: value for name, value in run.params.items() if name not in fixed},
        point=trial.point,
        labelled=space.stored(trial.point)[1],
        declared={name: repr(dimension) for name, dimension in varying.items() if space.open},
        hints=hints,
        unseen="baseline" if trial.baseline and plan.may_draw else unseen,
        setting_seed=f"{revision.seed}/{number}",
        repeat=run.fold,
        seed=run.seed,
        reseed=trial.reseed or run.purpose == "confirm",
        seeds_libraries=run.repeat >= plan.seeds_libraries_from,
        named_metrics=tuple(named_metrics(revision.objectives, revision.require)),
        infers_the_score=revision.objectives[0].metric is None,
        journal=str(journal_path()),
        is_one_of_many=run.purpose != "single" or plan.repeats > 1,
        is_among_the_first=len(state.trials) - batch.first <= _FIRST_TRIALS,
        is_alone=batch.workers == 1 or must_be_alone(state, trial, run.repeat),
        files=str(folders.files(trial.number, run.repeat)),
        artifacts=str(folders.artifacts(trial.number, run.repeat)),
        checkpoints=str(folders.checkpoints(trial.number, run.repeat)),
        resumed=run.resumed,
        extends=trial.extends is not None,
        next_steps={name: curve.steps[-1] + 1 for name, curve in run.detail.curves.items() if curve},
    )
