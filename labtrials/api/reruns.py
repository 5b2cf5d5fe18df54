"""Running a sweep's settings again: `Trial.rerun` and `Sweep.confirm`. Both also work after `lt.load`."""

import ast
import dataclasses
import math
import random
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from labtrials.api.session import LabtrialsWarning, Session, say, undone_on_error
from labtrials.core.dimensions import Choice
from labtrials.core.errors import SetupError, StoreError, TrialError, did_you_mean
from labtrials.core.jobs import Replacements
from labtrials.core.labels import shown_as
from labtrials.core.options import Options, check_name, read_options
from labtrials.core.revisions import Confirmation
from labtrials.core.space import Point
from labtrials.core.suggestions import Hint
from labtrials.core.trials import TrialRecord
from labtrials.engine import revisions
from labtrials.engine.commands import Adopt, Command
from labtrials.engine.launcher import Launcher
from labtrials.scoring import constraints, objectives
from labtrials.search.requests import Submit
from labtrials.sources.restoring import restored_source
from labtrials.sources.source import Source

_FOR_A_RERUN = (
    *("memory", "trial_timeout", "stall", "shrink", "keep", "profile", "seed", "repeats", "score_at"),
    *("workers", "isolation", "gpus", "gpus_per_trial", "client"),
)


def _launcher(session: Session, trials: Sequence[TrialRecord], replaced: Collection[str] = ()) -> Launcher:
    if session.launcher or not session.study.store:
        return session.runnable()
    revision = session.study.state.revision
    options = Options(
        name=revision.name,
        objectives=revision.objectives,
        require=revision.require,
        keep=trials[0].run.keep,
        repeats=len(trials[0].current),
        score_at=revision.score_at,
        **{limit: revision.limits.get(limit) for limit in ("memory", "trial_timeout", "stall")},  # type: ignore[arg-type]
    )
    return Launcher.reopen(restored_source(revision, trials, replaced), options, session.study)


def _refuse_if_of_another_kind(launcher: Launcher, trial: TrialRecord) -> None:
    if trial.origin is not None:
        raise SetupError(
            f"Trial {trial.number} is itself a rerun. Give its values to the rerun of trial {trial.origin}."
        )
    other_code = trial.code not in (None, launcher.source.code)
    if other_code or not launcher.study.state.space.contains(trial.point):
        change = "code" if other_code else "parameters"
        raise SetupError(f"Trial {trial.number} ran with other {change} than this sweep has now. Run its own cell.")


def _sorted_out(launcher: Launcher, trial: TrialRecord, values: Mapping[str, Any]) -> Replacements:
    """Each name goes to the first place that has it: the parameters, the job's own names, the globals."""
    revision, source = launcher.study.state.revision, launcher.source
    suggested = {*revision.suggested, *source.job.replacements.suggested} - {*revision.space}
    own = {*trial.params, *source.own_names()} - suggested
    fingerprint = launcher.check_unchanged(say, but_for=values.keys() - own - suggested)
    read = {ast.literal_eval(part) for part, digest in fingerprint.items() if part[0] == "'" and digest != "built in"}
    known = {name for name in suggested | own | read if not name.startswith("_")}
    unknown = [name for name in values if name not in known]
    is_misspelt = any(did_you_mean(name, own | read) for name in unknown)
    if revision.suggested and not is_misspelt and not values.keys().isdisjoint(trial.params):
        suggested.update(unknown)  # Another branch may ask for them. The run warns if it does not.
    elif unknown:
        raise SetupError(
            f"{unknown[0]!r} is no parameter, argument or global that trial {trial.number} reads, nor a value on a "
            f"top-level line of its own in a cell.{did_you_mean(unknown[0], known)} "
            f"rerun can replace: {', '.join(sorted(known)[:30])}."
        )
    return Replacements(
        {**source.job.replacements.suggested, **{name: values[name] for name in values.keys() & suggested}},
        {name: values[name] for name in values.keys() & own},
        {name: values[name] for name in values.keys() - own - suggested},
    )


def _by_label(launcher: Launcher, values: Mapping[str, Any]) -> Point:
    """The keys of the options that are named by their labels."""
    axes = launcher.study.state.space.axes
    return {
        name: option.key
        for name, value in values.items()
        if name in axes and isinstance(value, str) and isinstance(dimension := axes[name].dimension, Choice)
        for option in dimension.options
        if option.label == value and not option.plain
    }


def _as_it_ran(trial: TrialRecord, source: Source, replaced: Collection[str]) -> TrialRecord:
    """Without the parameters inside what was replaced whole."""
    unused = {each for name in replaced for each in source.parameters_within(name)}
    unused |= {each for each in trial.params if each.startswith(tuple(f"{name}." for name in replaced))}
    kept = ({name: each for name, each in run.params.items() if name not in unused} for run in trial.runs)
    runs = (dataclasses.replace(run, params=params) for run, params in zip(trial.runs, kept, strict=True))
    return dataclasses.replace(trial, runs=tuple(runs))


def _run_aside(
    launcher: Launcher,
    source: Source,
    options: Options,
    work: Sequence[Submit],
    may_draw: bool = True,
    on_fresh_seeds: bool = False,
) -> Session:
    with undone_on_error() as on_error:
        own = launcher.aside(source, options, work, may_draw, on_error, on_fresh_seeds)
        (session := Session(own.study, own)).attend()
        session.wait()
    return session


def _store(session: Session, launcher: Launcher, command: Command) -> Any:
    assert launcher.study.controller
    answer = launcher.study.controller.call(command)
    launcher.study.controller.join()
    launcher.study.observers.follow()
    session.study.catch_up_with(launcher.study)
    return answer


def rerun(session: Session, trial: TrialRecord, values: Any, given: Mapping[str, Any]) -> tuple[Session, int]:
    """Returns where the new trial is, and its number. With anything changed, that is the sweep."""
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise SetupError(f"params must be a dict of names, as in rerun({{'epochs': 100}}), not {values!r:.80}.")
    for option in (option for option in given if option not in _FOR_A_RERUN):
        check_name(option)
        raise SetupError(f"rerun does not take {option}. It takes {', '.join(_FOR_A_RERUN)}.")
    launcher = _launcher(session, [trial], values)
    options = read_options(given, launcher.options)
    _refuse_if_of_another_kind(launcher, trial)
    launcher.source.refuse_to_keep_unknown(options.keep)
    labels = _by_label(launcher, values)
    replacements = _sorted_out(launcher, trial, {name: each for name, each in values.items() if name not in labels})
    params = trial.params | {name: shown_as(value) for name, value in values.items()}
    seed = options.seed % 2**32 if given.get("seed") is not None and options.seed is not None else trial.runs[0].seed
    drawn = session.study.state.suggestions(trial.runs).items()
    hints: dict[str, Hint] = {name: ("earlier", key) for name, (key, dimension) in drawn if dimension.contains(key)}
    reseed, code = trial.reseed or "seed" in given, launcher.source.code
    submit = Submit(trial.point | labels, params, seed, reseed, trial.number, code, hints)
    own = _run_aside(
        launcher,
        launcher.source.replacing(replacements),
        options,
        [submit],
        not values,
        on_fresh_seeds=seed != trial.runs[0].seed,
    )
    if values or given:
        ran = _as_it_ran(own.study.state.trials[0], launcher.source, values)
        try:
            return session, _store(session, launcher, Adopt(ran, own.study.folders))
        except (StoreError, SetupError) as error:
            text = f"This rerun lasts only as long as the kernel, since it could not be added to its sweep: {error}"
            warnings.warn(text, LabtrialsWarning, stacklevel=3)
    return own, trial.number


def confirm(session: Session, top: int, repeats: int) -> None:
    state = session.study.state
    if state.running:
        raise SetupError("The sweep is still running, and its leaders may change. Call its wait() or stop() first.")
    leaders = sorted(state.ranked(), key=lambda trial: state.loss(trial) or 0.0)[:top]
    if not leaders and state.nearest:
        raise SetupError("No trial keeps the limits, so there is nothing to confirm. Loosen them, or run more.")
    if not leaders:
        raise SetupError("No trial has a score, so there is nothing to confirm.")
    if revisions.follows_other_rules(state.revision, state.trials):
        raise SetupError(
            "This sweep was scored by an earlier release's rules, so fresh runs would not compare with its trials. "
            "Run its cell again, which starts a new revision, and confirm that."
        )
    launcher, revision = _launcher(session, leaders), state.revision
    for trial in leaders:
        _refuse_if_of_another_kind(launcher, trial)
    launcher.check_unchanged(say)
    folds = len(leaders[0].current) if leaders[0].run.read_repeat else 1
    options = dataclasses.replace(launcher.options, keep=(), keep_best=0, shrink=None)
    options = read_options({"repeats": folds * math.ceil(repeats / folds)}, options)  # Each fold as often.
    number = revision.confirmation.round + 1 if revision.confirmation else 1
    seed = random.Random(f"{revision.seed}/confirm/{number}").randrange(2**31)
    work = [
        Submit(each.point, each.params, seed, number=each.number) for each in sorted(leaders, key=lambda e: e.number)
    ]
    own = _run_aside(launcher, launcher.source, options, work, on_fresh_seeds=True)
    fresh = own.study.state.trials
    if any(trial.status == "cancelled" for trial in fresh):
        own.raise_error()
        raise TrialError("The confirmation was stopped, so the sweep's best is as it was.")
    scores = {e.number: [*objectives.repeat_scores(e, revision).values()] if e.status == "ok" else [] for e in fresh}
    scores = {number: each if len(each) == options.repeats else [] for number, each in scores.items()}
    for trial in (trial for trial in fresh if not scores[trial.number]):
        text = trial.error or f"Trial {trial.number} had no score when it ran again."
        if not any(scores.values()):
            raise TrialError(f"None of the leaders could be run again. {text}")
        warnings.warn(f"On a fresh seed: {text}", LabtrialsWarning, stacklevel=3)
    same = all(_repeats_itself(scores[each.number], objectives.repeat_scores(each, revision)) for each in leaders)
    same = same and all(own.study.state.loss(each) is not None for each in fresh)
    bar = state.loss(leaders[0]) or 0.0
    limited = dict(revision.confirmation.limited) if revision.confirmation else {}
    for trial in (trial for trial in fresh if scores[trial.number] and revision.require):
        limited[trial.number] = {limit.metric: constraints.value_for(trial, limit) for limit in revision.require}
    _store(session, launcher, Confirmation(scores, revision.metric, bar, number, same, limited))
    for trial in leaders:
        if broken := constraints.in_words(trial, session.study.state.revision):
            warnings.warn(f"Trial {trial.number} {broken}, so it cannot be the best.", LabtrialsWarning, stacklevel=3)
    best = session.study.state.best
    if best and best.run.keep and not session.study.folders.artifacts(best.number).exists():
        text = f"The winner's artifacts were not kept. best.rerun(keep={best.run.keep[0]!r}) gives a trial with them."
        warnings.warn(text, LabtrialsWarning, stacklevel=3)


def _repeats_itself(fresh: list[float], searched: Mapping[int, float]) -> bool:
    pairs = ((score, searched[repeat % len(searched)]) for repeat, score in enumerate(fresh))
    return bool(fresh) and all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs)
