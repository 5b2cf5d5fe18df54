"""Running the user's code once, and saying what came of it."""

import contextlib
import errno
import functools
import os
import reprlib
import sys
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from labtrials.core.errors import LabtrialsError, Pruned, did_you_mean
from labtrials.core.jobs import TRIAL_CODE, Job, JobConfig
from labtrials.core.messages import Result, Saved
from labtrials.core.plain import NotPlainError, as_number, plain_part, to_plain
from labtrials.integrations import registry
from labtrials.system.import_hooks import forget_hooks, when_imported
from labtrials.system.modules import is_library_file
from labtrials.transfer.reachable import Reachable, find_reachable, flush
from labtrials.worker import exit_handlers, output, reporting, suggestions, undrawn
from labtrials.worker.files.guard import FileGuard
from labtrials.worker.profiling import Profiler
from labtrials.worker.resources import seed_everything
from labtrials.worker.scripts.following import following_scripts

_MEMORY_ERRORS = {name for library in registry.ALL for name in library.memory_errors}
_MEMORY_PHRASES = [phrase for library in registry.ALL for phrase in library.memory_phrases]
_TRACEBACK_LIMIT = 20_000
_PROBE_LIMIT = 12_000_000
_MOST_NUMBERS = 1000


class LoadedJob(NamedTuple):
    job: Job
    reachable: Reachable

    @classmethod
    def of(cls, job: Job) -> "LoadedJob":
        return cls(job, find_reachable(job))


def run_once(
    load: Callable[[], LoadedJob], config: JobConfig, reporter: reporting.Reporter, journal: str = ""
) -> BaseException | None:
    """Sends the result first, then does what may still fail, such as saving. Returns what was raised.

    A run in a worker has a `journal`, and its files are kept apart.
    """
    spec, reporting.reporter = reporter.spec, reporter
    if config.profile:
        reporter.on_mark = Profiler(reporter.send).on_mark
    handlers = exit_handlers.ExitHandlers() if journal else None
    pid, loaded, value, raised, drawn = os.getpid(), None, None, None, None
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, reporting, "reporter", None)
        undo.callback(forget_hooks)
        undo.callback(reporter.folders.release)
        try:
            job, reachable = loaded = load()
            job.keeps, reporter.scorebook.variable = bool(config.keep), job.variable
            _replace_globals(job.replacements.variables, undo)
            drawn = undo.enter_context(suggestions.for_a_run(reporter, job.replacements.suggested))
            if journal and not spec.probe:
                _guard_files(reporter, journal, reachable, undo)
            reachable.replace_threads(reporter.folders.for_a_log)
            seed_everything(spec.seed, job.salts)
            if spec.reseed:
                reachable.reseed(spec.seed)
            for library in registry.overriding("track"):
                when_imported(library.name, functools.partial(reporting.track, library, reporter, undo))
            with following_scripts(config.parse, reporter, undo, is_in_a_worker=bool(journal)) as statuses:
                value = job.run(spec, reporter.trial.params)
            value = statuses.checked(value)
            if os.getpid() == pid:
                variables = job.variables()
                kept = [variables[name] for name in config.keep if name in variables]
                result = reporter.completed(_returned(value, job, reporter), kept, [*variables.values()])
            drawn.warn_of_unreached()
        except BaseException as error:
            raised = error if _out_of_memory(error) else undrawn.explained(error, drawn.used if drawn else ())
            result = reporter.completed(_raised(raised))
        if os.getpid() != pid:  # The trial forked, and its child ran on to here.
            os._exit(raised is not None)
        is_spoiled = reporter.is_spoiled()
        reporter.send(result)
        if loaded and not spec.probe and not is_spoiled:
            _wind_up(loaded, value, config, reporter, succeeded=raised is None)
        if handlers and not handlers.run():
            reporter.warn(f"The trial's atexit handlers were cut off after {exit_handlers.PATIENCE:g} seconds.")
    return raised


def _guard_files(reporter: reporting.Reporter, journal: str, reachable: Reachable, undo: contextlib.ExitStack) -> None:
    def close() -> None:
        for path in guard.close():
            reporter.warn(f"{path} could not be written, since another program has it open.")

    try:
        guard = FileGuard(reporter.spec, journal, reachable.texts)
    except OSError as error:
        reporter.warn(f"Files that trials write under one name are not kept apart: {error}")
        return
    guard.open_in_the_notebook = {
        os.path.realpath(each.name) for each in reachable.files if isinstance(getattr(each, "name", None), str)
    }
    undo.callback(close)
    guard.install(undo)
    reporter.guard_files(guard)


def _replace_globals(values: Mapping[str, Any], undo: contextlib.ExitStack) -> None:
    for name, value in values.items():
        module, _, name = name.rpartition(".")
        namespace = vars(sys.modules[module or "__main__"])
        if name in namespace:
            undo.callback(namespace.__setitem__, name, namespace[name])
        else:
            undo.callback(namespace.pop, name, None)
        namespace[name] = value


def _wind_up(loaded: LoadedJob, value: Any, config: JobConfig, reporter: reporting.Reporter, succeeded: bool) -> None:
    job, variables = loaded.job, loaded.job.variables()
    # The worker is killed, so nothing else would flush them.
    for failure in flush([*job.assigned().values(), *variables.values(), *loaded.reachable.to_flush]):
        reporter.warn(failure)
    for name in config.keep if succeeded else ():
        if name in variables:
            reporting.save(name, variables[name])
        else:
            reporter.send(Saved(name, succeeded=False))
            reporter.warn(f"{name!r} was not kept: {job.why_not_kept(name)}{did_you_mean(name, variables)}")
    try:
        if config.show_value and succeeded:
            job.show(value)
        output.show_figures()
    except Exception as error:
        reporter.warn(f"The result could not be shown: {type(error).__name__}: {error!s:.300}")


def _numbers(values: Mapping[Any, Any], wanted: Collection[str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, value in values.items():
        fits = isinstance(name, str) and (name in wanted or len(found) < _MOST_NUMBERS)
        if fits and (number := as_number(value)) is not None:
            found[reporting.metric_name(name, wanted)] = number
    return found


def _in_words(value: Any) -> str:
    """Only built-in data is shown, since any other repr may be slow or fail."""
    try:
        if value is None:
            return "None"
        shown = f" {reprlib.repr(to_plain(value))}"
    except (NotPlainError, TypeError):
        shown = ""
        with contextlib.suppress(Exception):
            shown = f" of shape {tuple(value.shape)}"
    return f"the {type(value).__name__}{shown}"


def _returned(value: Any, job: Job, reporter: reporting.Reporter) -> Result:
    wanted, scorebook, assigned = reporter.wanted, reporter.scorebook, job.assigned()
    facts = dict(scorebook.evaluation_in(value))
    given = value if isinstance(value, Mapping) else {"score": value}
    returned = _numbers({name: each.value for name, each in facts.items()} or given, wanted)
    scores = (given.get("score"), assigned.get("score"), scorebook.own_loop.latest.get("score", (0, None))[1])
    score = next((each for each in scores if as_number(each) is not None), None)
    maximize = scorebook.direction_of(score) if score is not None and reporter.infers_the_score else None
    try:
        plain = to_plain(value, _PROBE_LIMIT) if reporter.spec.probe else to_plain(value)
    except (NotPlainError, TypeError):
        plain = plain_part(value) if isinstance(value, Mapping) else returned.get("score")
    others = [name for name in wanted if name in value and name not in returned] if isinstance(value, Mapping) else []
    if others:
        summary = f"{_in_words(value[others[0]])} as {others[0]!r}"
    else:
        summary = "" if returned or value is None else _in_words(value)
    return Result("returned", returned, _numbers(assigned, wanted), facts, maximize, value=plain, summary=summary)


def _out_of_memory(error: BaseException) -> bool:
    named = any(kind.__name__ in _MEMORY_ERRORS for kind in type(error).__mro__)
    from_a_library = isinstance(error, RuntimeError) or bool(registry.of_class(type(error)))
    worded = from_a_library and any(phrase in _message(error) for phrase in _MEMORY_PHRASES)
    refused = isinstance(error, OSError) and error.errno == errno.ENOMEM
    cause = error.__cause__
    return named or worded or refused or (cause is not None and cause.__cause__ is None and _out_of_memory(cause))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _raised(error: BaseException) -> Result:
    if isinstance(error, Pruned):
        return Result("pruned", summary=str(error))
    frames = cursor = error.__traceback__
    while cursor:
        if TRIAL_CODE in cursor.tb_frame.f_code.co_varnames:
            frames = cursor.tb_next
        cursor = cursor.tb_next
    own = [each for each in traceback.extract_tb(frames) if not is_library_file(each.filename)]
    text = "".join(traceback.format_exception(type(error), error, frames))
    if len(text) > _TRACEBACK_LIMIT:
        text = f"{text[: _TRACEBACK_LIMIT // 2]}\n[…]\n{text[-_TRACEBACK_LIMIT // 2 :]}"
    name = type(error).__name__
    return Result(
        "exited" if isinstance(error, SystemExit) else "exhausted" if _out_of_memory(error) else "raised",
        summary=f"{name}: {_message(error).strip():.2000}".removesuffix(": "),
        cause=name + (f' in File "{own[-1].filename}", line {own[-1].lineno}' if own else ""),
        traceback="" if isinstance(error, LabtrialsError) and not own else text,
    )
