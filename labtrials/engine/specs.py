"""From a submission to a trial's record, and from one of its runs to what the worker is told."""

import random

from labtrials.core import repeats
from labtrials.core.messages import RunSpec
from labtrials.core.suggestions import Hint, hint_for
from labtrials.core.trials import Run, TrialRecord
from labtrials.engine.scheduler import Policy, must_be_alone
from labtrials.results.snapshot import Snapshot
from labtrials.scoring.objectives import named_metrics
from labtrials.search.requests import Submit
from labtrials.storage.folders import Folders, journal_path

_FIRST_TRIALS = 10


def new_trial(state: Snapshot, policy: Policy, submit: Submit) -> TrialRecord:
    """With several repeats all trials have the same seeds, so that they compare in pairs."""
    revision, suggested = state.revision, state.searched.suggested
    number = state.next_number if submit.number is None else submit.number
    point = {name: key for name, key in submit.point.items() if name not in suggested}
    hints: dict[str, Hint] = {n: hint_for(suggested[n], key) for n, key in submit.point.items() if n in suggested}
    hints |= submit.hints
    params = state.space.stored(point)[0] if submit.params is None else submit.params
    own = "repeats" if revision.repeats > 1 else f"trial/{number}"
    seed = random.Random(f"{revision.seed}/{own}").randrange(2**31) if submit.seed is None else submit.seed
    runs = tuple(
        Run(params, each, repeat, keep=policy.keep, keep_best=policy.keep_best)
        for repeat, each in enumerate(repeats.seeds(seed, revision.repeats))
    )
    reseed = submit.reseed or revision.repeats > 1
    return TrialRecord(number, point, runs, code=submit.code, reseed=reseed, hints=hints, centred=submit.centred)


def spec_for(
    state: Snapshot, policy: Policy, folders: Folders, trial: TrialRecord, run: Run, may_draw: bool
) -> RunSpec:
    fixed, hints = state.fixed_suggestions(run), dict(trial.hints)
    hints |= {name: ("fixed", value) for name, value in fixed.items() if hints.get(name) != ("earlier", value)}
    varying = state.space.axes.items() if state.space.open else ()
    return RunSpec(
        run=-1,
        number=trial.number,
        params={name: value for name, value in run.params.items() if name not in fixed},
        point=trial.point,
        labelled=state.space.stored(trial.point)[1],
        declared={name: repr(axis.dimension) for name, axis in varying if axis.dimension.size != 1},
        hints=hints,
        unseen="refuse" if not may_draw else "middle" if trial.centred else "draw",
        setting_seed=f"{state.revision.seed}/{trial.number}",
        repeat=run.repeat % (policy.folds or state.revision.repeats),
        seed=run.seed,
        reseed=trial.reseed,
        seeds_libraries=run.repeat >= policy.seeds_libraries_from,
        named_metrics=tuple(named_metrics(state.revision.objectives, state.revision.require)),
        infers_the_score=state.revision.objectives[0].metric is None,
        journal=str(journal_path()),
        is_one_of_many=state.revision.aside or not state.revision.single or state.revision.repeats > 1,
        is_among_the_first=len(state.trials) - state.first <= _FIRST_TRIALS,
        is_alone=state.workers == 1 or must_be_alone(state, trial, run.repeat),
        files=str(folders.files(trial.number, run.repeat)),
        artifacts=str(folders.artifacts(trial.number, run.repeat)),
    )
