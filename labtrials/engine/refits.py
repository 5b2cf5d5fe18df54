"""Running a trial again, with other values if any are given: `Trial.rerun`. It works after `lt.load` too."""

import ast
import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from labtrials.core.dimensions import Choice
from labtrials.core.errors import SetupError, StoreError, did_you_mean
from labtrials.core.jobs import Replacements
from labtrials.core.labels import shown_as
from labtrials.core.messages import Notice
from labtrials.core.options import Options, read_options
from labtrials.core.space import Point, Space
from labtrials.core.suggestions import Hint
from labtrials.core.trials import TrialRecord
from labtrials.engine import batches, plan
from labtrials.engine.launch import refuse_if_from_another_tuner
from labtrials.engine.plan import Plan
from labtrials.engine.revisions import Say
from labtrials.engine.state import StaleSweepError
from labtrials.engine.study import Study
from labtrials.engine.unchanged import check_unchanged
from labtrials.executors.executor import Executor
from labtrials.results.snapshot import Snapshot
from labtrials.search.requests import Submit
from labtrials.sources.nested import holder_of, with_fields_of_globals
from labtrials.sources.restoring import restored_source
from labtrials.sources.source import Source
from labtrials.storage.unnamed import temporary_folders


def _with_keys(trial: TrialRecord, keys: Point) -> TrialRecord:
    run = dataclasses.replace(trial.run, params=trial.params | keys)
    return dataclasses.replace(trial.with_run(run), point=trial.point | keys)


def source_for(
    study: Study, trials: Sequence[TrialRecord], replaced: Collection[str] = (), keys: Point | None = None
) -> tuple[Source, Options]:
    """The code and the options with which these trials can run again. A loaded sweep gets them from its records.

    `replaced` has the names that will be given values, and `keys` the options that will take the place of the trials'.
    """
    state, revision = study.state, study.state.revision
    if revision.is_asked_from_outside or not study.source:
        refuse_if_from_another_tuner(revision)
    if study.source and study.options:
        source, options = study.source.as_it_is_now(), dataclasses.replace(study.options, detach=False)
    elif study.store:
        source = restored_source(revision, [_with_keys(trial, keys or {}) for trial in trials], replaced)
        options = Options(
            name=revision.name,
            objectives=revision.objectives,
            require=revision.require,
            keep=trials[0].run.keep,
            repeats=len(trials[0].current),
            score_at=revision.score_at,
            parse=revision.parse,
            **{limit: revision.limits.get(limit) for limit in ("memory", "trial_timeout", "stall")},  # type: ignore[arg-type]
        )
    else:
        raise SetupError("This is a copy of a sweep, without its code and data. Use the sweep itself, or lt.load it.")
    for trial in trials:
        if trial.purpose == "refit":
            raise SetupError(
                f"Trial {trial.number} is itself a rerun. Give its values to the rerun of trial {trial.refit_of}."
            )
        has_other_code = trial.code not in (None, source.code)
        if has_other_code or not state.belongs(trial):
            change = "code" if has_other_code else "parameters"
            raise SetupError(f"Trial {trial.number} ran with other {change} than this sweep has now. Run its own cell.")
    return source, options


def space_for(study: Study, source: Source, options: Options, executor: Executor, may_draw: bool) -> Space:
    state = study.state
    declared = state.space if state.space.parameters else batches.read_space(source, options, executor)
    return Space(
        declared.parameters, declared.axes, open=may_draw and (declared.open or bool(state.revision.suggested))
    )


def _sorted_out(
    study: Study, source: Source, options: Options, trial: TrialRecord, values: Mapping[str, Any], say: Say
) -> Replacements:
    """Each name goes to the first place that has it: the parameters, the job's own names, the globals, their fields."""
    revision = study.state.revision
    suggested = {*revision.suggested, *source.job.replacements.suggested} - {*revision.space}
    own = {*trial.params, *source.own_names()} - suggested
    fingerprint = check_unchanged(study, source, options, say, values.keys() - own - suggested, False)
    read = {ast.literal_eval(part) for part, digest in fingerprint.items() if part[0] == "'" and digest != "built in"}
    known = {name for name in suggested | own | read if not name.startswith("_")}
    holders = {name: holder_of(name, known - suggested) for name in values.keys() - known}
    fields = {name: values[name] for name, holder in holders.items() if holder}
    unknown = list(holders.keys() - fields.keys())
    is_misspelt = any(did_you_mean(name, own | read) for name in unknown)
    if revision.suggested and not is_misspelt and not values.keys().isdisjoint(trial.params):
        suggested.update(unknown)  # Another branch may ask for them. The run warns if it does not.
    elif unknown:
        raise SetupError(
            f"{min(unknown)!r} is no parameter, argument or global that trial {trial.number} reads, nor a value on a "
            f"top-level line of its own in a cell.{did_you_mean(min(unknown), known)} "
            f"rerun can replace: {', '.join(sorted(known)[:30])}."
        )
    variables = {name: values[name] for name in values.keys() & (read - own - suggested)}
    return Replacements(
        {**source.job.replacements.suggested, **{name: values[name] for name in values.keys() & suggested}},
        {name: values[name] for name in values.keys() & own},
        variables | with_fields_of_globals(fields, read - own, variables),
        fields,
    )


def _by_label(state: Snapshot, values: Mapping[str, Any]) -> Point:
    """The keys of the options that are named by their labels."""
    keys: Point = {}
    for name, value in values.items():
        dimension = state.space.axes[name].dimension if name in state.space.axes else None
        if isinstance(value, str) and isinstance(dimension, Choice):
            is_a_value = dimension.contains(value) and dimension.option_of(value).plain
            labelled = () if is_a_value else dimension.options
            keys.update((name, option.key) for option in labelled if option.label == value)
    return keys


def _check_labels(state: Snapshot, values: Mapping[str, Any], labels: Point) -> None:
    """Text that stands for an object must never reach the trial as text."""
    for name, value in values.items():
        dimension = state.space.axes[name].dimension if name in state.space.axes else None
        if not isinstance(value, str) or not isinstance(dimension, Choice) or name in labels:
            continue
        known = [option.label for option in dimension.options if option.label]
        takes_text = any(option.plain and isinstance(option.key, str) for option in dimension.options)
        if not takes_text and did_you_mean(value, known):
            raise SetupError(f"{name} has no option {value!r}.{did_you_mean(value, known)}")


def _scratch_study(study: Study, source: Source, options: Options) -> Study:
    """For a run that is not added to its sweep. It is shown as any single run is."""
    revision = dataclasses.replace(study.state.revision, name=None, number=1, n=1, single=True, learnt_from=())
    scratch = Study(Snapshot(revision, study.state.space), temporary_folders(), None, source, options)
    scratch.fingerprint = study.fingerprint
    return scratch


class Refit(NamedTuple):
    """Trials that are ready to run again with other values."""

    source: Source
    replacing: Source
    """The same, with the values in place."""
    options: Options
    plan: Plan
    submissions: list[Submit]


def _submission(
    state: Snapshot, source: Source, trial: TrialRecord, values: Mapping[str, Any], labels: Point
) -> Submit:
    params = trial.params | {name: shown_as(value) for name, value in values.items()} | labels
    unused = {inner for name in values for inner in source.parameters_within(name)}
    unused |= {inner for inner in params.keys() - values.keys() for name in values if inner.startswith(f"{name}.")}
    drawn = state.suggestions(trial.runs).items()
    hints: dict[str, Hint] = {name: ("earlier", key) for name, (key, dimension) in drawn if dimension.contains(key)}
    return Submit(
        trial.point | labels,
        params,
        trial.runs[0].seed,
        reseed=trial.reseed,
        code=source.code,
        hints=hints,
        refit_of=trial.number,
        unused=frozenset(unused),
    )


def prepare(
    study: Study, trials: Sequence[TrialRecord], values: Mapping[str, Any], given: Mapping[str, Any], say: Say
) -> Refit:
    """`given` has the options that differ from the sweep's."""
    labels = _by_label(study.state, values)
    _check_labels(study.state, values, labels)
    unlabelled = {name: value for name, value in values.items() if name not in labels}
    source, options = source_for(study, trials, unlabelled, labels)
    options = read_options(given, dataclasses.replace(options, background=False))
    source.refuse_to_keep_unknown(options.keep)
    replacing = source.replacing(_sorted_out(study, source, options, trials[0], unlabelled, say))
    submissions = [_submission(study.state, source, trial, values, labels) for trial in trials]
    resolved = dataclasses.replace(plan.for_runs(options, "refit"), may_draw=not values, echo=True)
    if "seed" in given:
        seed = submissions[0].seed if given["seed"] is None or options.seed is None else options.seed % 2**32
        resolved = dataclasses.replace(resolved, seeds_libraries_from=1 if seed == submissions[0].seed else 0)
        submissions = [dataclasses.replace(submit, seed=seed, reseed=True) for submit in submissions]
    return Refit(source, replacing, options, resolved, submissions)


def begin_in(target: Study, study: Study, refit: Refit, notices: Sequence[Notice] = ()) -> int:
    """Runs trials of `study` in `target`, and returns the number of the first new one."""
    with target.stopped_on_error("refit"), contextlib.ExitStack() as until_handed_over:
        executor = batches.new_executor(refit.replacing, refit.options, until_handed_over)
        space = space_for(study, refit.source, refit.options, executor, refit.plan.may_draw)
        resolved, notices = dataclasses.replace(refit.plan, may_draw=space.open), [*notices, *executor.open()]
        begin = batches.command_to_begin(refit.replacing, executor, resolved, refit.submissions, notices, space)
        return target.begin(begin, until_handed_over)


def begin_refit(
    study: Study, trial: TrialRecord, values: Mapping[str, Any], given: Mapping[str, Any], say: Say
) -> tuple[Study, int]:
    """Returns where the new trial is, and its number. With values or options given, that is the sweep itself."""
    refit, notices = prepare(study, [trial], values, given, say), []
    if values or given:
        try:
            return study, begin_in(study, study, refit)
        except (StoreError, StaleSweepError) as error:
            text = f"This rerun lasts only as long as the kernel, since it could not be added to its sweep: {error}"
            notices.append(Notice(text, warning=True))
    scratch, submit = _scratch_study(study, refit.source, refit.options), refit.submissions[0]
    begin_in(scratch, study, refit._replace(submissions=[dataclasses.replace(submit, number=trial.number)]), notices)
    return scratch, trial.number
