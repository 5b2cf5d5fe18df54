"""`lt.sweep`, `lt.run`, `lt.explore`, `lt.load` and `lt.last`."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from labtrials.api import option_help, warming
from labtrials.api.results import Sweep, sweep_of
from labtrials.api.trial import Trial
from labtrials.api.warm_start_sources import read_warm_start
from labtrials.core import entry_points
from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.options import NAMES, Options, read_options
from labtrials.core.trials import BAD, TrialRecord
from labtrials.engine import launch
from labtrials.engine.study import Study, read_study
from labtrials.sources.expressions import is_expression
from labtrials.sources.function import FunctionSource, single_call
from labtrials.sources.nested import read_arguments
from labtrials.sources.source import Source
from labtrials.storage import unnamed
from labtrials.storage.store import Store
from labtrials.system.shell import current_shell
from labtrials.ui import console
from labtrials.worker import reporting

_latest: Sweep | None = None


def _call_with_the_trial(callback: Callable[[Trial], object], study: Study, record: TrialRecord) -> None:
    global _latest
    _latest = _latest or sweep_of(study)  # A detached sweep's process has started none itself.
    callback(Trial(study, record))


@contextlib.contextmanager
def started(
    source: Source, options: Options, trials: int | None = None, prepare: Callable[[Study], object] = bool
) -> Iterator[Study]:
    """`launch.launched`, with what only the API can do. An error or an interrupt in the block stops the sweep."""
    global _latest

    def prepare_all(study: Study) -> None:
        prepare(study)
        if options.callback:
            study.callback = functools.partial(_call_with_the_trial, options.callback)
        if not options.detach:
            study.listen(is_attended=not options.background)

    if options.detach and trials == 0:
        raise SetupError("A form runs its trials in this kernel, so it cannot be detached. Drop detach.")
    warming.watch(current_shell())
    sources = [functools.partial(read_warm_start, given, store=options.store) for given in options.learn_from or ()]
    with launch.launched(source, options, console.say, sources, prepare_all, trials) as study:
        _latest = sweep_of(study)
        yield study


def _run_through(source: Source, options: Options) -> Study:
    with started(source, options) as study:
        console.attend(study)
        if not options.background:
            console.wait(study)
    return study


def _searched(fn: Callable[..., Any], space: Any) -> Source:
    return FunctionSource(fn, None if space is None else read_arguments(space), single=False)


@option_help.with_options()
def sweep(fn: Callable[..., Any], space: Any = None, **options: Any) -> Sweep:
    """Searches `space` by calling `fn(**params)`, each time in a new process.

        sweep = lt.sweep(lambda x: (x - 1) ** 2, {"x": lt.uniform(-3, 3)}, n=10)
        sweep.best.params

    `fn` returns its score, or logs it. `space` maps names to dimensions, constants or hyperopt `hp.*` expressions,
    which may lie inside dicts, lists and dataclasses. A dataclass or an `argparse.Namespace` that is the space is
    passed whole. A function that calls `lt.suggest` needs no space.
    """
    settings = read_options(options)
    source = _searched(fn, space)
    study = _run_through(source, settings)
    if not settings.background:
        study.raise_error()
    return sweep_of(study)


@option_help.with_options(entry_points.RUN.takes)
def run(fn: Callable[..., Any], params: Mapping[str, Any] | None = None, **options: Any) -> Trial:
    """Calls `fn(**params)` once, in a new process. Returns the trial, whatever its status.

        trial = lt.run(lambda x: (x - 1) ** 2, {"x": 3}, memory="1GB")
        trial.score

    `params` also has the values for `lt.suggest`, by name.
    """
    entry_points.RUN.check(options)
    settings, params = read_options(options), {} if params is None else params
    if not isinstance(params, Mapping):
        raise SetupError(f"params must be a dict of keyword arguments, not {params!r:.80}.")
    for name, value in params.items():
        if isinstance(value, Dimension) or is_expression(value):
            raise SetupError(f"{name} is a dimension, and lt.run takes values. To search, use lt.sweep.")
    study = _run_through(single_call(fn, params), settings)
    trial = Trial(study, study.state.trials[-1])
    if not settings.background and trial.status not in BAD:  # Then an error is the supervisor's.
        study.raise_error()
    return trial


@option_help.with_options(set(NAMES) - {"detach"})
def explore(fn: Callable[..., Any], space: Any = None, **options: Any) -> Any:
    """A widget form for `space`, from which to run `fn`. Nothing runs until it is asked to.

    lt.explore(lambda x: (x - 1) ** 2, {"x": lt.uniform(-3, 3)})
    """
    settings = read_options(options)
    source = _searched(fn, space)
    with started(source, settings, trials=0) as study:
        console.attend(study, show=False)
        console.wait(study)
    return sweep_of(study).explore()


def load(name: str, store: str | os.PathLike[str] | None = None, revision: int | None = None) -> Sweep:
    """A stored sweep, by default the revision that was run last. Reading it unpickles nothing.

    If it is running, wherever that is, it is live: `running`, `wait`, `stop`, `df` and the dashboard follow it.
    """
    settings = read_options({"name": name or "", "store": store})
    return sweep_of(read_study(Store(settings.store, name), revision, is_live=reporting.current() is None))


def last() -> Sweep | None:
    """The latest sweep or run of this kernel, unnamed or interrupted too.

    After a restart, it is the notebook's latest unnamed sweep that ran for a minute or more.
    """
    global _latest
    store = unnamed.latest_store() if _latest is None else None
    if store:
        _latest = sweep_of(read_study(store))
    return _latest
