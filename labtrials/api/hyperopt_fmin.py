"""`lt.fmin`: hyperopt's `fmin`, with each evaluation in a worker."""

import contextlib
import copy
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import hyperopt
import numpy
from hyperopt import base

from labtrials.adapters.driver import drive
from labtrials.adapters.hyperopt import inputs
from labtrials.adapters.hyperopt.adapter import HyperoptAdapter, Loop
from labtrials.adapters.hyperopt.source import ObjectiveSource
from labtrials.api import functions
from labtrials.core import entry_points
from labtrials.core.errors import LabtrialsWarning
from labtrials.core.options import read_options
from labtrials.integrations import registry
from labtrials.sources.expressions import suspicious_bounds


def fmin(
    fn: Callable[..., Any],
    space: Any,
    algo: Any = None,
    max_evals: int | None = None,
    timeout: float | None = None,
    loss_threshold: float | None = None,
    trials: Any = None,
    rstate: Any = None,
    allow_trials_fmin: bool = True,
    pass_expr_memo_ctrl: bool | None = None,
    catch_eval_exceptions: bool = False,
    verbose: bool = True,
    return_argmin: bool = True,
    points_to_evaluate: list[dict[str, Any]] | None = None,
    max_queue_len: int = 1,
    show_progressbar: Any = True,
    early_stop_fn: Callable[..., Any] | None = None,
    trials_save_file: str | os.PathLike[str] = "",
    **options: Any,
) -> Any:
    """`hyperopt.fmin`, with each call of `fn` in a new process. It also takes labtrials' options.

    With the same `rstate` and one worker, which is the default, it makes the same suggestions as hyperopt.
    """
    entry_points.FMIN.check(options)
    settings = read_options({"workers": 1, "minimize": "loss"} | options)
    inputs.refuse_what_cannot_cross(fn, space, trials, pass_expr_memo_ctrl)
    base.validate_timeout(timeout)
    base.validate_loss_threshold(loss_threshold)
    annotated = isinstance(space, str) and space == "annotated"
    space = inputs.annotated_space(fn) if annotated else space
    for warning in suspicious_bounds(space):
        warnings.warn(warning, LabtrialsWarning, stacklevel=2)
    seed = os.getenv("HYPEROPT_FMIN_SEED")
    is_seeded = rstate is not None or bool(seed) or settings.seed is not None
    if rstate is None:
        rstate = numpy.random.default_rng(int(seed) if seed else settings.seed)
    if trials is None:
        trials = inputs.initial_trials(trials_save_file, points_to_evaluate)
    domain = base.Domain(fn, space)
    source = ObjectiveSource(fn, space, annotated)
    if settings.seed is None:
        # As under hyperopt, a run repeats if rstate and the generators that the objective uses were seeded.
        source.job.salts = registry.draw_seeds()
        source.seed = int(copy.deepcopy(rstate).integers(2**31)) + len(trials)
    most = sys.maxsize if max_evals is None else max_evals
    loop = Loop(
        *(domain, trials, algo or hyperopt.tpe.suggest, rstate, most, max_queue_len, timeout, loss_threshold),
        *(catch_eval_exceptions, early_stop_fn, trials_save_file),
    )
    expected, bar = 0 if most == sys.maxsize else max(0, most - len(trials)), verbose and show_progressbar
    with functions.started(source, settings, trials=expected) as study, contextlib.ExitStack() as stack:
        done = trials.count_by_state_unsynced(base.JOB_STATE_DONE)
        progress = stack.enter_context(bar(initial=done, total=most)) if callable(bar) else None
        adapter = HyperoptAdapter(loop, source, study.folders, progress)
        drive(study, adapter, fixed_order=is_seeded and timeout is None, show=bar == 1)
    if return_argmin:
        if not trials.trials:
            raise Exception("There are no evaluation tasks, cannot return argmin of task losses.")  # As hyperopt's.
        return trials.argmin
    return hyperopt.space_eval(space, trials.argmin) if len(trials) else None
