"""Running the user's code once, and saying what came of it."""

import contextlib
import errno
import io
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from labtrials.core.errors import LabtrialsError, did_you_mean
from labtrials.core.jobs import TRIAL_CODE, Job, JobConfig
from labtrials.core.messages import Result, RunSpec
from labtrials.core.plain import NotPlainError, as_number, to_plain
from labtrials.system.import_hooks import forget_hooks, when_imported
from labtrials.system.modules import is_library_file
from labtrials.worker import keras_tracking, output, reporting
from labtrials.worker.profiling import Profiler
from labtrials.worker.resources import seed_everything

_MEMORY_ERRORS = ("MemoryError", "ResourceExhaustedError", "OutOfMemoryError")
_MEMORY_PHRASES = (
    "can't allocate memory",
    "CUDA out of memory",
    "CUDA error: out of memory",
    "MPS backend out of memory",
    "RESOURCE_EXHAUSTED: Out of memory",
    "std::bad_alloc",
)
_TRACEBACK_LIMIT = 20_000
_PROBE_LIMIT = 12_000_000


def attempt(load: Callable[[], Job], order: RunSpec, plan: JobConfig, send: reporting.Send) -> BaseException | None:
    """Sends the result first, then does what may still fail, such as saving. Returns what was raised."""
    reporter = reporting.reporter = reporting.Reporter(order, send)
    if plan.profile:
        reporter.on_mark = Profiler(send).on_mark
    pid, job, value, raised = os.getpid(), None, None, None
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, reporting, "reporter", None)
        undo.callback(forget_hooks)
        try:
            job = load()
            seed_everything(order.seed)
            tracker = keras_tracking.FitTracker(reporter)
            for name in ("keras", "tf_keras"):
                when_imported(name, lambda keras: undo.callback(keras_tracking.track(keras, tracker)))
            value = job.run(order, reporter.trial.params)
            result = _returned(value, job, order)
        except BaseException as error:
            raised, result = error, _raised(error)
        if os.getpid() != pid:  # The trial forked, and its child ran on to here.
            os._exit(raised is not None)
        result.restored, result.fits = reporter.restored, reporter.fits
        send(("result", result))
        if job and not order.probe:
            _wind_up(job, value, plan, reporter, succeeded=raised is None)
    return raised


def _wind_up(job: Job, value: Any, plan: JobConfig, reporter: reporting.Reporter, succeeded: bool) -> None:
    variables = job.variables()
    for each in (*job.assigned().values(), *variables.values()):
        if issubclass(type(each), io.IOBase):  # The worker is killed, so nothing else would flush it.
            with contextlib.suppress(Exception):
                each.flush()
    for name in plan.keep if succeeded else ():
        if name in variables:
            reporting.save(name, variables[name])
        else:
            reporter.warn(f"{name!r} was not kept: the trial has no such variable.{did_you_mean(name, variables)}")
    try:
        if plan.single and succeeded:
            job.show(value)
        output.show_figures()
    except Exception as error:
        reporter.warn(f"The result could not be shown: {type(error).__name__}: {error!s:.300}")


def _numbers(values: Mapping[Any, Any]) -> dict[str, float]:
    named = ((name, as_number(value)) for name, value in values.items() if isinstance(name, str))
    found = ((str(name[:200]), number) for name, number in named if number is not None)
    return dict(itertools.islice(found, 1000))


def _returned(value: Any, job: Job, order: RunSpec) -> Result:
    returned = _numbers(value if isinstance(value, Mapping) else {"score": value})
    result = Result("returned", returned, _numbers(job.assigned()))
    try:
        result.value = to_plain(value, _PROBE_LIMIT) if order.probe else to_plain(value)
    except (NotPlainError, TypeError):
        result.value = None if isinstance(value, Mapping) else returned.get("score")
    return result


def _out_of_memory(error: BaseException) -> bool:
    named = any(kind.__name__ in _MEMORY_ERRORS for kind in type(error).__mro__)
    worded = isinstance(error, RuntimeError) and any(phrase in _message(error) for phrase in _MEMORY_PHRASES)
    refused = isinstance(error, OSError) and error.errno == errno.ENOMEM
    cause = error.__cause__
    return named or worded or refused or (cause is not None and cause.__cause__ is None and _out_of_memory(cause))


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _raised(error: BaseException) -> Result:
    if isinstance(error, reporting.Pruned):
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


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):  # The trial may have closed or replaced it.
            stream.flush()  # type: ignore[union-attr]
