"""`lt.sweep`, `lt.run`, `lt.explore`, `lt.load` and `lt.last`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from labtrials.api import warming
from labtrials.api.results import Sweep
from labtrials.api.session import Session, refuse_if_running
from labtrials.api.trial import Trial
from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.options import Options, read_options
from labtrials.core.records import BAD
from labtrials.core.space import Declared
from labtrials.sources.expressions import is_expression
from labtrials.sources.source import FunctionSource, Source, read_parameters
from labtrials.tuning import launcher
from labtrials.tuning.revisions import read_study
from labtrials.worker.output import current_shell

_latest: Sweep | None = None


def prepare(source: Source, options: Options, on_demand: bool = False) -> Sweep:
    """A sweep whose session has yet to be started."""
    global _latest
    refuse_if_running(options)
    warming.watch(current_shell())
    loop = launcher.begin(source, options, on_demand)
    _latest = Sweep(Session(loop.study, loop))
    return _latest


def sweep(fn: Callable[..., Any], space: Mapping[str, Any], **options: Any) -> Sweep:
    """Searches `space` by calling `fn(**params)`, each time in a new process.

    `space` maps names to dimensions, constants or hyperopt `hp.*` expressions. The options are those of
    `%%trial`, such as `n=30, maximize="accuracy", memory="2GB"`.
    """
    settings = read_options(options)
    made = prepare(FunctionSource(fn, read_parameters(space), single=False, keeps=bool(settings.keep)), settings)
    made._session.start(blocking=not settings.background)
    if not settings.background:
        made._session.wait()
        made._session.raise_error()
    return made


def run(fn: Callable[..., Any], params: Mapping[str, Any] | None = None, **options: Any) -> Trial:
    """Calls `fn(**params)` once, in a new process. Returns the trial, whatever its status."""
    settings, params = read_options(options), {} if params is None else params
    if not isinstance(params, Mapping):
        raise SetupError(f"params must be a dict of keyword arguments, not {params!r:.80}.")
    for name in (name for name, value in params.items() if isinstance(value, Dimension) or is_expression(value)):
        raise SetupError(f"{name} is a dimension, and lt.run takes values. To search, use lt.sweep.")
    parameters = {name: Declared.fixed(name, value) for name, value in params.items()}
    made = prepare(FunctionSource(fn, parameters, single=True, keeps=bool(settings.keep)), settings)
    trial = made.trials[-1]
    made._session.start(blocking=not settings.background)
    if not settings.background:
        made._session.wait()
        if trial.status not in BAD:  # Then an error is the store's or the supervisor's.
            made._session.raise_error()
    return trial


def explore(fn: Callable[..., Any], space: Mapping[str, Any], **options: Any) -> Any:
    """A widget form for `space`, from which to run `fn`. Nothing runs until it is asked to."""
    settings = read_options(options)
    source = FunctionSource(fn, read_parameters(space), single=False, keeps=bool(settings.keep))
    return explore_source(source, settings).explore()


def explore_source(source: Source, options: Options) -> Sweep:
    made = prepare(source, options, on_demand=True)
    made._session.start(show=False, blocking=False)
    made._session.wait()
    return made


def load(name: str, store: str | os.PathLike[str] | None = None, revision: int | None = None) -> Sweep:
    """A stored sweep as it is now, by default its latest revision. Reading it unpickles nothing."""
    settings = read_options({"name": name or "", "store": store})
    return Sweep(Session(read_study(name, settings.store, revision)))


def last() -> Sweep | None:
    """The latest sweep or run of this process, unnamed or interrupted too."""
    return _latest
