"""From a source and its options to a search that runs, and later to more of it. It refuses what cannot work."""

import contextlib
import dataclasses
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.measurements import SCORING_RULES
from labtrials.core.messages import Notice
from labtrials.core.options import DEFAULT_STORE, Options
from labtrials.core.resuming import can_resume
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Point, Space
from labtrials.engine import attaching, baselines, batches, detaching, plan, revisions
from labtrials.engine.commands import Add, CatchUp, More, Resume, Work
from labtrials.engine.revisions import Say
from labtrials.engine.starts import points_of
from labtrials.engine.study import Study, refuse_if_in_use
from labtrials.engine.unchanged import check_unchanged
from labtrials.executors.executor import Executor
from labtrials.integrations.versions import library_versions
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.search import ablation, budget, patience, warm_start
from labtrials.search.requests import Request, Submit, starts_to_come, trials_to_come
from labtrials.search.selection import Search
from labtrials.sources.expressions import Expression, suspicious_bounds
from labtrials.sources.source import Source
from labtrials.storage.store import Store
from labtrials.storage.unnamed import temporary_folders
from labtrials.system import interrupts

_HOW_TO_GO_ON = {
    "hyperopt": "This sweep came from lt.fmin. To go on, call lt.fmin again with the same trials=.",
    "optuna": "This sweep came from lt.optimize. To go on, call that again with the same study.",
    "sklearn": "This sweep came from lt.SearchCV, whose cv_results_ and best_estimator_ would no longer be its own. "
    "To go on, give the search a name and a larger n_iter, and fit it again.",
}


def refuse_if_from_another_tuner(revision: Revision) -> None:
    if revision.tuner in _HOW_TO_GO_ON:
        raise SetupError(_HOW_TO_GO_ON[revision.tuner])


def _reads_as_maximized(source: Source, options: Options) -> bool:
    return options.objectives[0].metric is None and source.reads_as_maximized()


def _new_revision(source: Source, space: Space, options: Options, baseline: Submit | None) -> Revision:
    seeds = (options.seed, source.seed, secrets.randbelow(2**31))
    return Revision(
        name=options.name,
        number=1,
        seed=next(seed for seed in seeds if seed is not None),
        objectives=(Objective(None, True),) if _reads_as_maximized(source, options) else options.objectives,
        scoring_rules=SCORING_RULES,
        require=options.require,
        baseline=baseline.baseline if baseline else "",
        is_ablation=options.search == "ablation",
        parse=options.parse,
        single=source.single,
        code=source.code,
        space=space.describe(),
        axes=space.axes,
        unread=() if source.single else tuple(name for name in source.unread() if name not in space.parents),
        qualified_name=source.qualified_name,
        tuner=source.tuner,
        repeats=options.repeats,
        score_at=options.score_at,
        limits=plan.for_runs(options, "search").described_limits,
        versions=library_versions() if options.name else {},
        created=time.time(),
    )


def _opened(
    source: Source, space: Space, options: Options, baseline: Submit | None, store: Store | None, say: Say
) -> tuple[Study, list[Notice]]:
    """A new study, with the stored trials of the revision that it goes on with."""
    revision = _new_revision(source, space, options, baseline)
    graphs = [parameter.graph for parameter in space.parameters.values() if isinstance(parameter, Expression)]
    doubts = [Notice(text, warning=True) for graph in graphs for text in suspicious_bounds(graph)]
    if store is None:
        if options.store != os.path.abspath(DEFAULT_STORE) and not options.learn_from:
            doubts.append(Notice(f"Nothing is stored in {options.store}, since only a named sweep is stored."))
        return Study(Snapshot(revision, space), temporary_folders(), None, source, options), doubts
    store.claim()
    chooser = revisions.Chooser(store, revision, source, batches.forks(options), say)
    revision, trials, notices = chooser.choose(options.resume, options.seed is not None or source.seed is not None)
    state = Snapshot(revision, space).with_trials(trials)
    unknown = constraints.unknown_metric(revision, [] if source.single or options.resume else state.scored, True)
    if unknown:
        raise SetupError(unknown)
    doubts += [Notice(store.warning, warning=True)] if store.warning else []
    return Study(state, store.folders(revision.number), store, source, options), notices + doubts


def _find_warm_starts(study: Study, sources: Sequence[warm_start.WarmStartSource]) -> list[Notice]:
    """From the sources that `learn_from` names, or by default from the sweep's earlier revisions."""
    source, options, state = *_own(study), study.state
    study.warm_starts, notices = warm_start.from_sources(sources, state)
    if not study.store or options.learn_from is not None or source.single or state.revision.is_asked_from_outside:
        return notices
    if options.seed is None:
        study.warm_starts = warm_start.from_earlier_runs(study.store, state, source.learns_only_with)
    elif state.revision.number > 1 and not state.trials:
        notices.append(Notice("With a seed it learns nothing from earlier revisions, so that the seed repeats it."))
    return notices


def _own(study: Study) -> tuple[Source, Options]:
    if study.source is None or study.options is None:
        origin = f"{study.store.name!r} was loaded from disk" if study.store else "This is a copy of a sweep"
        raise SetupError(
            f"{origin}, without its code and data. Run the cell or "
            "the lt.sweep call that made it again: it goes on from the stored trials."
        )
    return study.source, study.options


def _work(
    study: Study, count: float, n: float, within: Mapping[str, Dimension] | None = None, starts: tuple[Point, ...] = ()
) -> list[Work]:
    """So many more trials, of a search that is to have `n` in all."""
    source, options, state = *_own(study), study.state
    if source.single:
        # A seed is used as it is given, so that a trial's seed repeats that trial.
        seeds = [secrets.randbelow(2**31) if options.seed is None else options.seed % 2**32 for _ in range(int(count))]
        point, reseed = next(state.space.points()), options.seed is not None
        return [Submit(point, seed=seed, reseed=reseed, code=source.code) for seed in seeds]
    if not count:
        return []
    size = None if n == math.inf else int(n)
    starts_cold = options.learn_from is not None and not options.learn_from
    search = Search(options.search, state.searched, size, state.revision.seed, within, study.warm_starts, starts_cold)
    if options.learn_from and study.warm_starts and not search.warm_starts and options.search != "auto":
        raise SetupError("A grid or a random search learns nothing. Drop learn_from, or use another search.")
    return [Request(count, search, starts)]


def _begin(
    study: Study,
    executor: Executor,
    work: list[Work],
    notices: list[Notice],
    until_handed_over: contextlib.ExitStack,
    is_watched: bool,
    expected: int | None = None,
    spent: float = 0.0,
) -> None:
    source, options, state = *_own(study), study.state
    requests, workers = [item for item in work if isinstance(item, Request)], options.workers or executor.slots()
    screens_among, no_screening = plan.screening_for(state, requests, workers) if options.prune else (0, [])
    fixed_order, no_fixed_order = plan.order_for(options, state, requests, workers)
    resolved = dataclasses.replace(
        plan.for_runs(options, state.revision.purpose),
        budget=options.budget,
        spent=spent,
        patience=options.patience,
        prune=options.prune,
        screens_among=screens_among,
        fixed_order=fixed_order,
        is_seeded=options.seed is not None,
        expected=expected,
        may_draw=expected is None and (state.space.open or not source.single),
        reads_as_maximized=_reads_as_maximized(source, options),
        echo=source.single and is_watched and not options.background,
    )
    switched_off = [*no_screening, *no_fixed_order, *plan.what_is_left_out(options, state, requests)]
    begin = batches.command_to_begin(source, executor, resolved, work, notices + switched_off, state.space)
    if options.detach and work:
        detaching.hand_over(study, source, options, begin)
    else:
        study.begin(begin, until_handed_over)


def _baseline_to_run(state: Snapshot, baseline: Submit | None) -> list[Work]:
    if baseline is None or state.baseline:
        return []
    cut_off = [Resume(trial.number) for trial in state.trials if state.is_baseline(trial) and can_resume(trial)]
    return [cut_off[-1] if cut_off else baseline]


def _reason_to_rest(state: Snapshot, options: Options, spent: float, has_starts: bool) -> Notice | None:
    """Why a search that has fewer trials than `n` is not to go on."""
    if options.budget and spent >= options.budget:
        return budget.used_up(options.budget, 0, state.revision)
    if not state.revision.single and not has_starts and patience.has_run_out(state, options.patience):
        return patience.notice(state, options.patience)
    return None


@contextlib.contextmanager
def launched(
    source: Source,
    options: Options,
    say: Say,
    sources: Sequence[warm_start.WarmStartSource] = (),
    prepare: Callable[[Study], object] = bool,
    trials: float | None = None,
) -> Iterator[Study]:
    """A sweep that has begun. An error or an interrupt in the block stops it.

    `prepare` gets the study before anything runs. `trials` is how many to run in place of what the options ask for.
    A tuner that asks for trials itself gives about how many it will.
    """
    store = Store(options.store, options.name) if options.name else None
    running = attaching.revision_to_attach_to(store, source, options) if store and trials is None else None
    if store and running is None:
        refuse_if_in_use(store.folder, store.name)
    if options.detach:
        detaching.check(options)
    with interrupts.one_at_a_time(), contextlib.ExitStack() as until_handed_over:
        executor = batches.new_executor(source, options, until_handed_over)
        space = batches.read_space(source, options, executor)
        starts = points_of(options.start_from, space)
        baseline, ignored = (
            (None, []) if options.baseline is None else baselines.submission(options.baseline, source, space)
        )
        if baseline and options.search == "ablation":
            starts += ablation.settings_around(baseline.point, space)
            if options.n and options.n <= len(starts):
                say(f"The ablation has {len(starts)} changes, and n lets only the first {options.n - 1} run.")
            options = dataclasses.replace(options, n=min(options.n or len(starts) + 1, len(starts) + 1))
            starts = starts[: (options.n or 1) - 1]
        if store and running is not None:
            until_handed_over.close()
            new = _new_revision(source, space, options, baseline)
            yield attaching.attached(store, running, source, space, options, new, say)
            return
        if store:
            until_handed_over.callback(store.release)
        study, notices = _opened(source, space, options, baseline, store, say)
        notices += _find_warm_starts(study, sources)
        prepare(study)
        state, n = study.state, plan.trials_asked_for(options)
        first = _baseline_to_run(state, baseline)
        spent = state.revision.spent if budget.is_for_all_runs(state.revision) else 0.0
        notices += ignored if first else []
        starts_left = starts_to_come(state, starts[: int(min(n, len(starts)))])
        expected = int(trials or 0) if state.revision.is_asked_from_outside else None
        if trials is not None:
            count = 0 if expected is not None else trials
        else:
            count = 1 if source.single else trials_to_come(state, n, starts_left, baseline)
        reason_to_rest = _reason_to_rest(state, options, spent, bool(starts_left)) if count else None
        if reason_to_rest:
            count, notices = 0, [*notices, reason_to_rest]
        if (count or first or expected is not None) and not options.detach:
            notices += executor.open()
        work = _work(study, count, n, starts=starts_left)  # After the fork, since importing a searcher takes long.
        with study.stopped_on_error():
            _begin(study, executor, [*first, *work], notices, until_handed_over, True, expected, spent)
            yield study


def take_the_notebook_as_it_is(study: Study, say: Say | None = None) -> None:
    """For more trials. It refuses if the code or the data have changed."""
    refuse_if_from_another_tuner(study.state.revision)
    source, options = _own(study)
    source = source.as_it_is_now()
    check_unchanged(study, source, options, say)
    study.source = source


def more(
    study: Study,
    count: int,
    point: Point | None = None,
    within: Mapping[str, Dimension] | None = None,
    say: Say | None = None,
) -> None:
    """`count` more trials, searched `within` a part of the space, and one at `point`. With `say`, a cell is waiting."""
    if study.state.runner and (point is not None or within):
        raise SetupError("This sweep is running in another process, which takes no settings. Stop it, or wait for it.")
    if study.state.runner and study.controller.call(More(count)):
        return
    take_the_notebook_as_it_is(study, say)
    source, options = _own(study)
    if options.detach and not study.running:  # What it is handed must fit what the store has now.
        study.controller.call(CatchUp())
    state = study.state
    if study.callbacks and say:
        study.callbacks.is_attended = not options.background
    so_far = max(state.revision.n if state.running else 0, state.counted)
    work = _work(study, count, count if within else so_far + count, within)
    if point is not None:
        work += _work(study, 1, 1) if source.single else [Submit(point)]
    if study.controller.call(Add(tuple(work))) is not None:
        return
    while study.is_running(state.revision.purpose):  # It is stopping.
        study.controller.wait_for_change(0.02)
    with study.stopped_on_error(state.revision.purpose), contextlib.ExitStack() as until_handed_over:
        executor = batches.new_executor(source, options, until_handed_over)
        notices = [] if options.detach else list(executor.open())
        _begin(study, executor, work, notices, until_handed_over, is_watched=say is not None)
