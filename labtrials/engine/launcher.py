"""From a source and its options to a sweep that runs. All that can be refused is refused here.

Only this file sees the options whole. Each part that it puts together gets those that it uses.
"""

import contextlib
import dataclasses
import math
import secrets
import time
from collections.abc import Collection, Mapping, Sequence

from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.jobs import JobConfig, Limits
from labtrials.core.measurements import SCORING_RULES
from labtrials.core.messages import Ended, Fatal, Notice, RunSpec
from labtrials.core.options import Options
from labtrials.core.revisions import Objective, Revision
from labtrials.core.space import Point, Space
from labtrials.engine import inputs, revisions, scheduler, study
from labtrials.engine.commands import Add, Begin, Work
from labtrials.engine.controller import Controller, Reply, answer_of
from labtrials.engine.failures import FailureClassifier, how_it_died
from labtrials.engine.revisions import Say
from labtrials.engine.scheduler import Policy
from labtrials.engine.state import SweepState
from labtrials.engine.study import Study
from labtrials.executors.executor import Demand, Executor, Placement
from labtrials.executors.inline import InlineExecutor
from labtrials.executors.local import LocalExecutor, choose_isolation
from labtrials.integrations.versions import library_versions
from labtrials.results.snapshot import Snapshot
from labtrials.scoring import constraints
from labtrials.scoring.objectives import possible_metrics
from labtrials.search import warm_start
from labtrials.search.history import WarmStart
from labtrials.search.proposer import starts_to_come, trials_to_come
from labtrials.search.requests import Request, Submit
from labtrials.search.selection import Search
from labtrials.sources.expressions import Expression, suspicious_bounds
from labtrials.sources.source import Source
from labtrials.storage.folders import Folders, temporary_folders
from labtrials.storage.store import Store
from labtrials.system import descriptors, interrupts
from labtrials.system.shell import current_shell
from labtrials.transfer.fingerprint import Hasher, changes
from labtrials.transfer.format_1_fingerprint import Format1Hasher

_DESCRIPTORS_NEEDED = 32


def _limits(options: Options) -> Limits:
    return Limits(options.memory, options.trial_timeout, options.stall)


def _described_limits(options: Options) -> dict[str, float | None]:
    return dataclasses.asdict(_limits(options)) | {"shrink": int(bool(options.shrink))}


def _executor(source: Source, options: Options) -> Executor:
    if not descriptors.has_spare(_DESCRIPTORS_NEEDED):
        raise SetupError(f"A sweep needs to open {_DESCRIPTORS_NEEDED} files, and {descriptors.shortage()}.")
    metrics, shell = possible_metrics(options.objectives, options.require), current_shell() is not None
    config = JobConfig(_limits(options), options.keep, metrics, options.profile, show_value=source.single, shell=shell)
    placement = Placement(options.isolation, options.gpus, options.gpus_per_trial)
    if options.client is not None:
        from labtrials.executors.dask import DaskExecutor

        return DaskExecutor(config, source.job, placement, options.client)
    if options.isolation == "none":
        return InlineExecutor(config, source.job, source.answer)
    return LocalExecutor(config, source.job, placement)


def _forks(options: Options) -> bool:
    """Whether trials inherit the kernel's modules."""
    return options.client is None and (options.isolation == "none" or choose_isolation(options.isolation)[0] == "fork")


def _probe(executor: Executor) -> bytes:
    executor.open()
    executor.start(RunSpec(-1, -1, probe=True), Demand())
    while True:
        executor.serve()
        for event in executor.receive(0.1):
            if isinstance(event, Fatal):
                raise SetupError(event.text)
            if isinstance(event, Ended) and event.result and event.result.kind == "returned":
                return bytes(event.result.value)
            if isinstance(event, Ended):
                result = event.result
                cause = (result.traceback or result.summary) if result else f"{how_it_died(event)}\n{event.stacks}"
                raise SetupError(f"The cell's dimensions could not be evaluated:\n{cause}")


def _read_space(source: Source, options: Options, executor: Executor) -> Space:
    def probe_here() -> bytes:
        """A cluster may have no workers yet."""
        with contextlib.closing(_executor(source, dataclasses.replace(options, client=None, gpus=()))) as local:
            return _probe(local)

    try:
        space = source.read_space(probe_here if options.client else lambda: _probe(executor))
    except SetupError as error:
        raise SetupError(source.tidy(str(error))) from None
    if (
        (name := options.shrink)
        and name not in space.parameters
        and not space.open
        and name not in source.job.replacements.suggested
    ):
        raise SetupError(f"shrink names {name!r}, which is not a parameter.{did_you_mean(name, space.parameters)}")
    if name and name in space.axes:
        values = [space.axes[name].dimension.from_unit(unit / 20) for unit in range(21)]
        if not any(type(value) in (int, float) and value >= 1 and value % 1 == 0 for value in values):
            raise SetupError(f"shrink halves a whole number, but {name} is {space.parameters[name]!r}.")
    return space


def _starts(space: Space, options: Options) -> list[Point]:
    try:
        return [space.locate(params) for params in options.start_from]
    except SetupError as error:
        raise SetupError(f"start_from: {error}") from None


def _reads_as_maximized(source: Source, options: Options) -> bool:
    return options.objectives[0].metric is None and source.reads_as_maximized()


def _new_revision(source: Source, space: Space, options: Options) -> Revision:
    return Revision(
        name=options.name,
        number=1,
        seed=secrets.randbelow(2**31) if options.seed is None else options.seed,
        objectives=(Objective(None, True),) if _reads_as_maximized(source, options) else options.objectives,
        scoring_rules=SCORING_RULES,
        require=options.require,
        single=source.single,
        code=source.code,
        space=space.describe(),
        axes=space.axes,
        unread=() if source.single else tuple(name for name in source.unread() if name not in space.parents),
        home=source.home,
        repeats=options.repeats,
        score_at=options.score_at,
        limits=_described_limits(options),
        versions=library_versions() if options.name else {},
        created=time.time(),
    )


def read_study(name: str, root: str, number: int | None) -> Study:
    store = Store(root, name)
    study.save_what_waits(store.folder)
    revision = store.revision(number)
    trials = store.trials(revision.number)
    revision = store.revision(revision.number)  # If it is running, its trials may have asked for more meanwhile.
    state = Snapshot(revision, Space({}, revision.axes)).with_trials(trials)
    return Study(state, store.folders(revision.number), store=store)


class Launcher:
    """Starts a study's trials, and later more of them. It is for the user's thread, from which forking is safe."""

    def __init__(
        self,
        source: Source,
        options: Options,
        state: Snapshot,
        folders: Folders,
        store: Store | None,
        is_fresh: bool = True,
        folds: int | None = None,
        on_fresh_seeds: bool = False,
    ) -> None:
        self.options, self.stored = options, state
        policy = Policy(
            options.workers,
            options.memory,
            options.shrink,
            options.budget,
            options.prune,
            options.keep,
            options.keep_best,
            options.patience,
            source.on_failure,
            folds,
            seeds_libraries_from=0 if on_fresh_seeds else 1 if source.seeds_its_repeats else math.inf,
            reads_as_maximized=_reads_as_maximized(source, options),
        )
        ledger = SweepState(state, folders, store, options.keep_best, is_fresh)
        judge = FailureClassifier(_limits(options), bool(options.shrink), source.job.needs_shell, source.code)
        self._controller = Controller(ledger, policy, judge, source.tidy)
        self.study = Study(state, folders, self._controller)
        self.study.source = self.source = source
        self.executor: Executor | None = None
        self._named_files: inputs.States = {}
        """Of an unnamed sweep, whose revision has only those that its trials have reported."""
        self._warm_starts: Sequence[WarmStart] = ()
        self._baseline: Mapping[str, str] | None = state.revision.fingerprint or None

    @classmethod
    def begin(
        cls,
        source: Source,
        options: Options,
        report: Say,
        on_error: contextlib.ExitStack,
        sources: Sequence[warm_start.WarmStartSource] = (),
        wait_for_work: bool = False,
        expected: int | None = None,
    ) -> "Launcher":
        """With `wait_for_work` it runs nothing yet. With `expected`, it stays open for so many calls of `submit`."""
        store = Store(options.store, options.name) if options.name else None
        if store:
            study.refuse_if_in_use(store.folder, store.name)
        with contextlib.ExitStack() as until_handed_over:
            until_handed_over.callback((executor := _executor(source, options)).close)
            space = _read_space(source, options, executor)
            starts, revision = _starts(space, options), _new_revision(source, space, options)
            opened, folders = revisions.Opened(revision, [], []), temporary_folders()
            if store:
                until_handed_over.callback(store.release)
                store.claim()
                opened = revisions.Chooser(store, revision, source, _forks(options), report).choose(
                    options.resume, options.seed is not None
                )
                folders = store.folders(opened.revision.number)
            state = Snapshot(opened.revision, space).with_trials(opened.trials)
            stored = [] if source.single or options.resume else state.scored
            if unknown := constraints.unknown_metric(state.revision, stored, is_sure=True):
                raise SetupError(unknown)
            launcher = cls(source, options, state, folders, store)
            graphs = (each.graph for each in space.parameters.values() if isinstance(each, Expression))
            notices = [*opened.notices, *(Notice(text, True) for each in graphs for text in suspicious_bounds(each))]
            notices += [Notice(store.warning, warning=True)] if store and store.warning else []
            launcher._warm_starts, doubts = warm_start.from_sources(sources, state)
            notices += doubts
            if store and options.learn_from is None and options.seed is None and not source.single and expected is None:
                launcher._warm_starts = warm_start.from_earlier_runs(store, state, source.learns_only_with)
            starts_left = starts_to_come(state, starts)
            count = 1 if source.single else trials_to_come(state, options.n, starts_left)
            if count and not source.single and not starts_left and scheduler.out_of_patience(state, options.patience):
                count, notices = 0, [*notices, scheduler.patience_notice(state, options.patience)]
            count = 0 if wait_for_work or expected is not None else count
            if count or expected is not None:
                notices += executor.open()
            # After the fork: importing a searcher can take seconds, and the workers need none.
            work = launcher._work(count, options.n, starts=starts_left)
            echo = source.single and options.repeats == 1 and not options.background and not executor.in_kernel
            launcher._hand_over(Begin(executor, work, tuple(notices), echo, expected), until_handed_over, on_error)
        return launcher

    def _hand_over(self, begin: Begin, ours: contextlib.ExitStack, on_error: contextlib.ExitStack) -> None:
        with interrupts.deferred():
            self._controller.send(begin, reply := Reply())
            ours.pop_all()
            on_error.callback(self.study.stop)
            self.executor = begin.executor
        answer_of(reply)
        self.study.observers.follow()

    def _work(
        self, count: int, n: int, within: Mapping[str, Dimension] | None = None, starts: tuple[Point, ...] = ()
    ) -> tuple[Work, ...]:
        state, seed = self.study.state, self.options.seed
        if not state.revision.single:
            search = count and Search(
                self.options.search, state.searched, n, state.revision.seed, within, self._warm_starts
            )
            if (
                search
                and self.options.learn_from
                and self._warm_starts
                and not search.warm_starts
                and self.options.search != "auto"
            ):
                raise SetupError("A grid or a random search learns nothing. Drop learn_from, or use another search.")
            return (Request(count, search, starts),) if search else ()
        # As given, so that a trial's seed repeats that trial. With none, the notebook's generators are as they are.
        seeds = (secrets.randbelow(2**31) if seed is None else seed % 2**32 for _ in range(count))
        point = next(state.space.points())
        return tuple(Submit(point, seed=each, reseed=seed is not None, code=self.source.code) for each in seeds)

    def teach(self, search: Search) -> None:
        """For a search that proposes from outside."""
        search.learn_from(self._warm_starts)
        self.study.send(Add((Request(0, search),)))

    def take_baseline(self, report: Say) -> None:
        """For an unnamed sweep. Nothing stored depends on it, so it is read while the first trials run."""
        if self._baseline is None and self.source.can_go_on:
            hasher = revisions.read(self.source, _forks(self.options), report)
            self._baseline = hasher.parts
            if not self.source.single:
                self._named_files = inputs.Watcher(self.study.state.revision).states(inputs.named_paths(hasher.texts))

    def submit(
        self, point: Point, params: dict[str, object], number: int | None = None, context: object = None
    ) -> int | None:
        """Returns the next free number, which it gets if it is given none; None if the sweep has been stopped."""
        free: int | None = self._controller.call(Add((Submit(point, params, number=number, context=context),)))
        return free

    def check_unchanged(self, report: Say | None = None, but_for: Collection[str] = ()) -> Mapping[str, str]:
        """Takes the notebook as it is now, if its code and data are as they were. Returns their fingerprint."""
        source, revision = self.source.as_it_is_now(), self.study.state.revision
        if self._baseline is None:
            raise SetupError("This sweep was interrupted before its data had been read. Run its cell again.")
        hasher = revisions.read(
            source, _forks(self.options), report, Format1Hasher if revision.fingerprint_format == 1 else Hasher
        )
        before = {part: digest for part, digest in self._baseline.items() if part not in map(repr, but_for)}
        revisions.refuse_vanished(before, hasher.parts, "run the sweep's cell again with resume")
        watched = dataclasses.replace(
            revision, files={} if revision.single else {**revision.files, **self._named_files}
        )
        if changed := changes(before, hasher.parts) + inputs.Watcher(watched, self.study.state.trials).changes()[0]:
            raise SetupError(
                f"{revisions.listing(changed)} changed since this sweep ran, so new trials would not compare with its "
                "others. Run the sweep's cell again, which starts a new revision."
            )
        for notice in revisions.blind_spots(hasher):
            self.study.send(notice)
        self.study.source = self.source = source
        return hasher.parts

    def more(
        self,
        count: int,
        point: Point | None = None,
        within: Mapping[str, Dimension] | None = None,
        report: Say | None = None,
        on_error: contextlib.ExitStack | None = None,
    ) -> None:
        """`count` more trials, searched `within` a part, and one at `point`. With `report`, a cell is waiting."""
        self.check_unchanged(report)
        state = self.study.state
        work = self._work(
            count, count if within else max(state.revision.n * state.running, state.counted) + count, within
        )
        if point is not None:
            work += self._work(1, 1) if state.revision.single else (Submit(point),)
        if self._controller.call(Add(work)) is not None:
            return
        while self.study.running:  # It is stopping.
            self._controller.wait_for_change(0.02)
        self._begin_with(work, bool(report) and not self.options.background, on_error or contextlib.ExitStack())

    def _begin_with(self, work: tuple[Work, ...], watched: bool, on_error: contextlib.ExitStack) -> None:
        with contextlib.ExitStack() as until_handed_over:
            until_handed_over.callback((executor := _executor(self.source, self.options)).close)
            revision = self.study.state.revision
            echo = watched and revision.single and revision.repeats == len(work) == 1 and not executor.in_kernel
            self._hand_over(Begin(executor, work, tuple(executor.open()), echo), until_handed_over, on_error)

    @classmethod
    def reopen(cls, source: Source, options: Options, loaded: Study) -> "Launcher":
        """For a sweep that was read from its store."""
        return cls(source, options, loaded.state, loaded.folders, loaded.store, is_fresh=False)

    def space_for_reruns(self) -> Space:
        """A sweep that was read from its store has only the keys of its parameters."""
        if (space := self.study.state.space).parameters:
            return space
        with contextlib.closing(_executor(self.source, self.options)) as executor:
            return _read_space(self.source, self.options, executor)

    def aside(
        self,
        source: Source,
        options: Options,
        work: Sequence[Submit],
        may_draw: bool,
        on_error: contextlib.ExitStack,
        on_fresh_seeds: bool,
    ) -> "Launcher":
        """Runs some of its settings again, in a study of their own: one as a single run, several as a sweep."""
        ours = self.study.state.revision
        options = dataclasses.replace(options, name=None, background=False, prune=False, budget=None, callback=None)
        revision = dataclasses.replace(
            ours,
            name=None if len(work) == 1 else f"{ours.name or 'Sweep'}, on fresh seeds",
            number=1,
            n=len(work),
            single=len(work) == 1 or ours.single,
            aside=True,
            fingerprint=self._baseline or {},
            repeats=options.repeats,
            score_at=options.score_at,
            limits=_described_limits(options),
            confirmation=None,
            learnt_from=(),
        )
        declared = self.space_for_reruns()
        space = Space(declared.parameters, declared.axes, open=may_draw and (declared.open or bool(ours.suggested)))
        own = Launcher(
            source,
            options,
            Snapshot(revision, space),
            temporary_folders(),
            None,
            folds=self.options.repeats,
            on_fresh_seeds=on_fresh_seeds,
        )
        own._begin_with(tuple(work), True, on_error)
        return own
