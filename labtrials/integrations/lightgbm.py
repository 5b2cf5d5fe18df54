"""LightGBM."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

from labtrials.integrations.base import FitReporter, Integration
from labtrials.integrations.fits import Fit
from labtrials.system.patching import by_name, wrap_function


class _Callback:
    order = -math.inf
    """First, since one that stops early raises."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self.model: Any = None
        self.first_round = 0

    def __call__(self, env: Any) -> None:
        results, step = env.evaluation_result_list or [], env.iteration - env.begin_iteration
        if not step:
            self.model, self.first_round = env.model, env.begin_iteration
            last = [each for each in results if each[0] == results[-1][0]]  # The training set always comes first.
            self._fit.validates_by({f"{each[0]}_{each[1]}": not each[3] for each in last})
        self._fit.progress(step, env.end_iteration - env.begin_iteration)
        self._fit.log(step, {f"{each[0]}_{each[1]}": float(each[2]) for each in results})


def _train(reporter: FitReporter, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given, ours = by_name(original, args, kwargs), _Callback(fit := Fit(reporter, "round"))
    result = original(**given | {"callbacks": [ours, *(given.get("callbacks") or ())]})
    reporter.flush()
    if ours.model is not None and ours.model.best_iteration > 0:
        fit.went_back_to(ours.model.best_iteration - 1 - ours.first_round)
    return result


class LightGbm(Integration):
    name = "lightgbm"
    distributions = ("lightgbm",)
    preload = True
    memory_phrases = ("std::bad_alloc", "bad allocation", "[CUDA] out of memory")

    def track(self, module: Any, reporter: FitReporter, undo: contextlib.ExitStack) -> None:
        for function in (module.train, module.cv):
            wrap_function(undo, function, functools.partial(_train, reporter))
