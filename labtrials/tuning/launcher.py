"""From a source and its options to a loop that is ready to start. All that can be refused is refused here."""

import contextlib
import dataclasses
from collections.abc import Iterator

from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.jobs import JobConfig
from labtrials.core.messages import Ended, Fatal, Limits, RunSpec
from labtrials.core.options import Options
from labtrials.core.records import Record
from labtrials.core.space import Point, Space
from labtrials.executors.executor import Executor
from labtrials.executors.inline import InlineExecutor
from labtrials.executors.local import LocalExecutor
from labtrials.search.selection import Search
from labtrials.sources.expressions import Expression, suspicious_bounds
from labtrials.sources.fingerprint import changes
from labtrials.sources.source import Source
from labtrials.tuning.controller import Loop
from labtrials.tuning.proposer import Planner
from labtrials.tuning.revisions import listing, open_study, refuse_vanished, unnamed_folder
from labtrials.tuning.study import Study
from labtrials.tuning.verdicts import how_it_died
from labtrials.worker.output import current_shell


def _executor(source: Source, options: Options) -> Executor:
    limits = Limits(options.memory, options.trial_timeout, options.stall)
    plan = JobConfig(limits, options.keep, options.profile, source.single, shell=current_shell() is not None)
    if options.client is not None:
        from labtrials.executors.dask import DaskExecutor

        return DaskExecutor(plan, source.job, options)
    if options.isolation == "none":
        return InlineExecutor(plan, source.job)
    return LocalExecutor(plan, source.job, options)


def _probe(executor: Executor) -> bytes:
    executor.open()
    executor.start(RunSpec(-1, probe=True), 1, 0)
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


def _probe_here(source: Source, options: Options) -> bytes:
    """A cluster may have no workers yet."""
    with contextlib.closing(_executor(source, dataclasses.replace(options, client=None, gpus=()))) as executor:
        return _probe(executor)


def _check_shrink(space: Space, name: str | None) -> None:
    if name is None:
        return
    if name not in space.parameters:
        raise SetupError(f"shrink names {name!r}, which is not a parameter.{did_you_mean(name, space.parameters)}")
    if name in space.axes:
        values = [space.axes[name].dimension.from_unit(unit / 20) for unit in range(21)]
        if not any(type(value) in (int, float) and value >= 1 and value % 1 == 0 for value in values):
            raise SetupError(f"shrink halves a whole number, but {name} is {space.parameters[name]!r}.")


def _starts(space: Space, options: Options) -> list[Point]:
    try:
        return [space.locate(params) for params in options.start_from]
    except SetupError as error:
        raise SetupError(f"start_from: {error}") from None


@contextlib.contextmanager
def _undone_on_error(executor: Executor, studies: list[Study]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        executor.close()
        for archive in filter(None, (study.archive for study in studies)):
            archive.release()
        raise


def _opened(loop: Loop) -> Loop:
    if loop.has_work():
        loop.executor.open()
    loop.study.note(loop.executor.description)
    return loop


def begin(source: Source, options: Options, on_demand: bool = False) -> Loop:
    """With `on_demand`, the loop has nothing to run until it is given something."""
    executor, studies = _executor(source, options), list[Study]()
    with _undone_on_error(executor, studies):
        try:
            space = source.read_space(lambda: _probe_here(source, options) if options.client else _probe(executor))
        except SetupError as error:
            raise SetupError(source.tidy(str(error))) from None
        _check_shrink(space, options.shrink)
        starts = _starts(space, options)
        studies.append(study := open_study(source, space, options))
        for parameter in (each for each in space.parameters.values() if isinstance(each, Expression)):
            for warning in suspicious_bounds(parameter.graph):
                study.note(warning, warning=True)
        if source.single or on_demand:
            planner = Planner(study, None, [])
            loop = Loop(study, executor, planner, planner.counted)
            if not on_demand:
                loop.submit(next(space.points()))
            return _opened(loop)
        planner = Planner(study, None, starts)
        loop = _opened(Loop(study, executor, planner, min(options.n, space.size or options.n)))
        if loop.has_work():  # After the fork: importing the searcher can take seconds, and the workers need none.
            planner.search = Search(options.search, space, options.n, study.revision.seed)
        return loop


def _current_source(study: Study) -> Source:
    if study.source is None:
        raise SetupError(
            f"{study.revision.name!r} was loaded from disk, without its code and data. Run the cell or the "
            "lt.sweep call that made it again: it goes on from the stored trials."
        )
    source = study.source.as_it_is_now()
    fingerprint = source.fingerprint()
    refuse_vanished(study.revision.fingerprint, fingerprint, "run the sweep's cell again with resume")
    if changed := changes(study.revision.fingerprint, fingerprint):
        raise SetupError(
            f"{listing(changed)} changed since this sweep ran, so new trials would not compare with its others. "
            "Run the sweep's cell again, which starts a new revision."
        )
    return source


def check_unchanged(study: Study) -> None:
    _current_source(study)


def check_can_explore(study: Study) -> None:
    if study.options.isolation == "none":
        raise SetupError("The form runs trials in the background, which isolation='none' cannot. Drop it.")
    check_unchanged(study)


def carry_on(study: Study, count: int, point: Point | None = None, within: Space | None = None) -> Loop:
    """A new loop for a study that has ended: `count` more trials, searched `within` a part, and one at `point`."""
    source = _current_source(study)
    executor = _executor(source, study.options)
    if study.archive:
        study.archive.claim()
    with _undone_on_error(executor, [study]):
        if study.archive:
            _catch_up(study)
        study.source = source
        planner = Planner(study, None, [])
        loop = Loop(study, executor, planner, planner.counted)
        extend(loop, count, point, within)
        return _opened(loop)


def _catch_up(study: Study) -> None:
    """Another kernel, or another run of the cell, may have added to the store since."""
    assert study.archive
    newest = next(reversed(study.archive.revisions()), study.revision)
    if newest.number != study.revision.number or changes(newest.fingerprint, study.revision.fingerprint):
        raise SetupError(f"{study.revision.name!r} has been run with other code or data since. Run its cell again.")
    last = study.records[-1].number if study.records else -1
    study.adopt([record for record in study.archive.records(newest.number) if record.number > last])


def extend(loop: Loop, count: int, point: Point | None = None, within: Space | None = None) -> None:
    study = loop.study
    if study.revision.single:
        for _ in range(count):
            loop.submit(next(study.space.points()))
    elif count:
        loop.target += count
        loop.planner.exhausted = False
        left = loop.target - loop.planner.counted if within else loop.target
        loop.planner.search = Search(study.options.search, within or study.space, left, study.revision.seed)
    if point is not None:
        loop.submit(point)
    loop.executor.wake()


def repeat(study: Study, record: Record) -> Loop:
    """One trial again, in a study of its own."""
    source = _current_source(study)
    if record.code not in (None, source.code) or not study.space.contains(record.point):
        change = "code" if record.code not in (None, source.code) else "parameters"
        raise SetupError(f"Trial {record.number} ran with other {change} than this sweep has now. Run its own cell.")
    options = dataclasses.replace(study.options, name=None, background=False, prune=False, budget=None)
    revision = dataclasses.replace(study.revision, name=None, single=True)
    own = Study(revision, study.space, [], unnamed_folder(), None, options, source)
    executor = _executor(source, options)
    with _undone_on_error(executor, []):
        loop = Loop(own, executor, Planner(own, None, []), 0)
        loop.submit(record.point, record.seed, record.params).number = record.number
        return _opened(loop)
