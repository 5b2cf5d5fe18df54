"""Starting a batch of runs: its executor, and the hand-over to the controller.

All this is for the user's thread, because a fork from another one can copy a lock that is held.
"""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.jobs import Job, JobConfig, Limits
from labtrials.core.messages import Ended, Fatal, Notice, RunSpec
from labtrials.core.options import Options
from labtrials.core.space import Space
from labtrials.engine.commands import Begin, Work
from labtrials.engine.failures import FailureClassifier, how_it_died
from labtrials.engine.plan import Plan
from labtrials.executors.executor import Demand, Executor, Placement
from labtrials.executors.inline import InlineExecutor
from labtrials.executors.local import DETACHED, LocalExecutor, choose_isolation
from labtrials.scoring.objectives import possible_metrics
from labtrials.sources.source import Source
from labtrials.system import descriptors
from labtrials.system.shell import current_shell

_DESCRIPTORS_NEEDED = 32


def config_for(source: Source, options: Options) -> JobConfig:
    limits = Limits(options.memory, options.trial_timeout, options.stall)
    metrics, has_a_shell = possible_metrics(options.objectives, options.require), current_shell() is not None
    return JobConfig(limits, options.keep, metrics, options.profile, options.parse, source.single, shell=has_a_shell)


def placement_for(options: Options) -> Placement:
    isolation = DETACHED if options.detach and options.isolation == "auto" else options.isolation
    return Placement(isolation, options.gpus, options.gpus_per_trial)


def executor_of_workers(config: JobConfig, job: Job | None, placement: Placement, client: Any) -> Executor:
    if client is None:
        return LocalExecutor(config, job, placement)
    from labtrials.executors.dask import DaskExecutor

    return DaskExecutor(config, job, placement, client)


def executor_for(source: Source, options: Options) -> Executor:
    if not descriptors.has_spare(_DESCRIPTORS_NEEDED):
        raise SetupError(f"A sweep needs to open {_DESCRIPTORS_NEEDED} files, and {descriptors.shortage()}.")
    if options.isolation == "none":
        return InlineExecutor(config_for(source, options), source.job, source.answer)
    return executor_of_workers(config_for(source, options), source.job, placement_for(options), options.client)


def forks(options: Options) -> bool:
    """Whether trials inherit the kernel's modules."""
    isolation = placement_for(options).isolation
    return options.client is None and (isolation == "none" or choose_isolation(isolation)[0] == "fork")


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


def read_space(source: Source, options: Options, executor: Executor) -> Space:
    """A cell's dimensions may have to be evaluated, which is done in a worker."""

    def probe() -> bytes:
        if options.client is None:
            return _probe(executor)
        on_this_machine = dataclasses.replace(options, client=None, gpus=())  # A cluster may have no workers yet.
        with contextlib.closing(executor_for(source, on_this_machine)) as local:
            return _probe(local)

    try:
        space = source.read_space(probe)
    except SetupError as error:
        raise SetupError(source.tidy(str(error))) from None
    if options.shrink:
        _check_shrink(options.shrink, source, space)
    return space


def _check_shrink(name: str, source: Source, space: Space) -> None:
    if name not in space.parameters and not space.open and name not in source.job.replacements.suggested:
        raise SetupError(f"shrink names {name!r}, which is not a parameter.{did_you_mean(name, space.parameters)}")
    if name in space.axes:
        values = [space.axes[name].dimension.from_unit(unit / 20) for unit in range(21)]
        if not any(type(value) in (int, float) and value >= 1 and value % 1 == 0 for value in values):
            raise SetupError(f"shrink halves a whole number, but {name} is {space.parameters[name]!r}.")


def new_executor(source: Source, options: Options, until_handed_over: contextlib.ExitStack) -> Executor:
    executor = executor_for(source, options)
    until_handed_over.callback(executor.close)
    return executor


def command_to_begin(
    source: Source, executor: Executor, plan: Plan, work: Sequence[Work], notices: Sequence[Notice], space: Space
) -> Begin:
    plan = dataclasses.replace(
        plan,
        on_failure=source.on_failure,
        seeds_libraries_from=plan.seeds_libraries_from if source.seeds_its_repeats else math.inf,
        echo=plan.echo and plan.repeats == len(work) == 1 and not executor.in_kernel,
    )
    classifier = FailureClassifier(plan.limits, bool(plan.shrink), source.job.needs_shell, source.code)
    return Begin(plan, executor, space, classifier, source.tidy, tuple(work), tuple(notices))
