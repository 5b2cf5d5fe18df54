"""Reading what hyperopt's users hand over: the arguments of `fmin`, and `Trials` to learn from."""

import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hyperopt
from hyperopt import base, pyll

from labtrials.core.errors import SetupError
from labtrials.core.labels import shown_as
from labtrials.results.snapshot import Snapshot
from labtrials.search.history import Observation
from labtrials.search.warm_start import choices_of, prior_observation


def refuse_what_cannot_cross(fn: Any, space: Any, trials: Any, pass_expr_memo_ctrl: bool | None) -> None:
    if getattr(fn, "fmin_pass_expr_memo_ctrl", False) if pass_expr_memo_ctrl is None else pass_expr_memo_ctrl:
        raise SetupError(
            "pass_expr_memo_ctrl hands fn the live Trials object, which cannot cross into a worker process. "
            "Return attachments in the result dict, or use hyperopt.fmin."
        )
    if any(getattr(node, "obj", None) is base.Ctrl for node in pyll.dfs(pyll.as_apply(space))):
        raise SetupError("The space uses hyperopt's Ctrl, which cannot cross into a worker process.")
    if getattr(trials, "asynchronous", False):
        raise SetupError(
            f"{type(trials).__name__} runs its own workers. Use hyperopt.Trials, with workers= or client=."
        )


def annotated_space(fn: Callable[..., Any]) -> dict[str, Any]:
    space = inspect.getfullargspec(fn).annotations
    for name, annotation in space.items():
        if not isinstance(annotation, pyll.Apply):
            text = f"With space='annotated', annotate {name} with an hp.* call."
            raise hyperopt.exceptions.InvalidAnnotatedParameter(text)
    return space


def initial_trials(save_file: str | os.PathLike[str], points: list[dict[str, Any]] | None) -> Any:
    if os.path.exists(save_file):
        return pickle.loads(Path(save_file).read_bytes())
    if points is None:
        return base.Trials()
    if not isinstance(points, list):
        raise SetupError("points_to_evaluate must be a list of dicts.")
    return sys.modules["hyperopt.fmin"].generate_trials_to_calculate(points)


def observations_in(trials: Any, today: Snapshot) -> Iterator[Observation]:
    """hyperopt has a choice by its index, which is taken to be one among today's options."""
    choices = choices_of(today)

    def value(name: str, drawn: Any) -> Any:
        is_an_index = name in choices and type(shown_as(drawn)) is int and drawn in range(choices[name].size)
        return choices[name].key_at(drawn) if is_an_index else drawn

    for trial in trials.trials:
        status = trial["result"].get("status")
        if status in ("ok", "fail"):
            values = {name: value(name, drawn[0]) for name, drawn in trial["misc"]["vals"].items() if len(drawn)}
            yield prior_observation(values, trial["result"].get("loss") if status == "ok" else None)
