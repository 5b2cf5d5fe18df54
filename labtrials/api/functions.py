"""`lt.sweep`, `lt.run`, `lt.explore`, `lt.load` and `lt.last`."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from labtrials.api import warming
from labtrials.api.results import Sweep
from labtrials.api.session import Session, launched
from labtrials.api.trial import Trial
from labtrials.api.warm_start_sources import read_warm_start
from labtrials.core.dimensions import Dimension
from labtrials.core.errors import SetupError
from labtrials.core.options import Options, read_options
from labtrials.core.trials import BAD
from labtrials.engine.launcher import read_study
from labtrials.sources.expressions import is_expression
from labtrials.sources.function import FunctionSource, single_call
from labtrials.sources.nested import read_arguments
from labtrials.sources.source import Source
from labtrials.system.shell import current_shell

_latest: Sweep | None = None


@contextlib.contextmanager
def started(
    source: Source, options: Options, wait_for_work: bool = False, expected: int | None = None
) -> Iterator[Sweep]:
    """An error or an interrupt in the block stops the sweep."""
    global _latest
    warming.watch(current_shell())
    sources = [functools.partial(read_warm_start, each, store=options.store) for each in options.learn_from or ()]
    with launched(source, options, sources, wait_for_work, expected) as session:
        _latest = Sweep(session)
        if callback := options.callback:
            session.call_back(lambda record: callback(Trial(session, record)))
        yield _latest


def _run_through(source: Source, options: Options) -> Sweep:
    with started(source, options) as made:
        made._session.attend()
        if not options.background:
            made._session.wait()
    return made


def _searched(fn: Callable[..., Any], space: Any) -> Source:
    return FunctionSource(fn, None if space is None else read_arguments(space), single=False)


def sweep(fn: Callable[..., Any], space: Any = None, **options: Any) -> Sweep:
    """Searches `space` by calling `fn(**params)`, each time in a new process.

    `space` maps names to dimensions, constants or hyperopt `hp.*` expressions, which may lie inside dicts, lists and
    dataclasses. A function that calls `lt.suggest` needs none. The options are those of
    `%%trial`, such as `n=30, maximize="accuracy", memory="2GB"`.
    """
    settings = read_options(options)
    source = _searched(fn, space)
    made = _run_through(source, settings)
    if not settings.background:
        made._session.raise_error()
    return made


def run(fn: Callable[..., Any], params: Mapping[str, Any] | None = None, **options: Any) -> Trial:
    """Calls `fn(**params)` once, in a new process. Returns the trial, whatever its status.

    `params` also has the values for `lt.suggest`, by name.
    """
    settings, params = read_options(options), {} if params is None else params
    if not isinstance(params, Mapping):
        raise SetupError(f"params must be a dict of keyword arguments, not {params!r:.80}.")
    for name in (name for name, value in params.items() if isinstance(value, Dimension) or is_expression(value)):
        raise SetupError(f"{name} is a dimension, and lt.run takes values. To search, use lt.sweep.")
    made = _run_through(single_call(fn, params), settings)
    trial = Trial(made._session, made._session.study.state.trials[-1])
    if not settings.background and trial.status not in BAD:  # Then an error is the supervisor's.
        made._session.raise_error()
    return trial


def explore(fn: Callable[..., Any], space: Any = None, **options: Any) -> Any:
    """A widget form for `space`, from which to run `fn`. Nothing runs until it is asked to."""
    settings = read_options(options)
    source = _searched(fn, space)
    with started(source, settings, wait_for_work=True) as made:
        made._session.attend(show=False)
        made._session.wait()
    return made.explore()


def load(name: str, store: str | os.PathLike[str] | None = None, revision: int | None = None) -> Sweep:
    """A stored sweep as it is now, by default the revision that was run last. Reading it unpickles nothing."""
    settings = read_options({"name": name or "", "store": store})
    return Sweep(Session(read_study(name, settings.store, revision)))


def last() -> Sweep | None:
    """The latest sweep or run of this process, unnamed or interrupted too."""
    return _latest
