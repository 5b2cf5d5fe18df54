"""What each option means, written once for the functions' signatures and docstrings, the magic's help and Tab."""

import inspect
import re
import textwrap
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from labtrials.api.magic_line import spell
from labtrials.core.options import DEFAULT_STORE, ISOLATIONS, NAMES, SEARCHES

Function = TypeVar("Function", bound=Callable[..., Any])


class _Option(NamedTuple):
    kind: Any
    default: Any
    on_the_line: str
    """What stands for its value there."""
    meaning: str


_Time = float | str | None
_Metrics = str | list[str] | bool | None
_OPTIONS = {
    "n": _Option(int | None, None, "N", "trials in all, stored ones included: 20, or until budget or patience ends it"),
    "name": _Option(str | None, None, "", "the name under which it is stored, and found again"),
    "minimize": _Option(_Metrics, None, "METRIC", "the metric to tune, or several. By default it is inferred"),
    "maximize": _Option(_Metrics, None, "[METRIC]", "the same, upwards. duration and peak_memory are metrics too"),
    "require": _Option(str | list[str] | None, None, "LIMIT", 'what the best must keep, as in "peak_memory < 500MB"'),
    "search": _Option(Any, "auto", "NAME", f"{', '.join(SEARCHES)}, or an Optuna sampler"),
    "start_from": _Option(Any, None, "SETTINGS", "a list of parameter dicts, or a table, to try first"),
    "baseline": _Option(
        Any, None, "[SETTING]", "your own setting, to run first and to beat: a dict, or the code's own"
    ),
    "learn_from": _Option(Any, None, "A,B", "earlier sweeps or tables to guide the search, or off"),
    "score_at": _Option(str, "last", "best", "where a logged metric is scored: at its last step, or its best"),
    "parse": _Option(
        str | list[str] | None, None, "a,b", "metrics to read from what is printed: the number after each"
    ),
    "repeats": _Option(int, 1, "N", "runs of each setting. lt.current().repeat counts them, as for folds"),
    "prune": _Option(bool, False, "", "try settings briefly first, and stop hopeless trials early"),
    "patience": _Option(int | None, None, "N", "end after so many trials without a better score, or front"),
    "callback": _Option(Callable[..., Any] | None, None, "VARIABLE", "a function to call with each finished trial"),
    "seed": _Option(int | None, None, "N", "seeds the search and each trial"),
    "budget": _Option(_Time, None, "TIME", "time for the whole sweep, such as 1h30m, its earlier runs included"),
    "workers": _Option(int | str, "auto", "N", "the most trials at once"),
    "memory": _Option(int | str | None, None, "SIZE", "cap on one trial, such as 2GB. By default, what is safely free"),
    "trial_timeout": _Option(_Time, None, "TIME", "cap on one trial's time"),
    "stall": _Option(_Time, "10m", "TIME", "end a trial that makes no progress for this long, or off"),
    "shrink": _Option(str | None, None, "NAME", "halve this and try again after running out of memory"),
    "profile": _Option(bool, False, "", "name the source lines whose memory grows"),
    "isolation": _Option(str, "auto", "HOW", f"{', '.join(ISOLATIONS)}. The last runs in the kernel, for a debugger"),
    "gpus": _Option(list[int] | str, "all", "0,1", "the devices to hand out"),
    "gpus_per_trial": _Option(int, 1, "N", "devices for each trial, or 0 for the CPU alone"),
    "client": _Option(Any, None, "VARIABLE", "a dask.distributed.Client, on whose cluster the trials run"),
    "keep": _Option(str | list[str] | None, None, "a,b", 'variables to save, for trial.load("a")'),
    "keep_best": _Option(int, 3, "N", "how many trials' large artifacts stay"),
    "store": _Option(str, DEFAULT_STORE, "FOLDER", "where named sweeps are kept"),
    "resume": _Option(bool, False, "", "go on with the stored sweep although code or data changed"),
    "background": _Option(bool, False, "", "return at once"),
    "detach": _Option(bool, False, "", "return at once, and go on in a process of its own, which outlives the kernel"),
}
_ON_THE_LINE = {name: option for name, option in _OPTIONS.items() if name != "name"} | {
    "space": _Option(Any, None, "VARIABLE", "a dict of more parameters, or a config with dimensions in it"),
    "explore": _Option(bool, False, "", "show a form in place of running"),
}
_VALUES = {"search": SEARCHES, "isolation": ISOLATIONS, "score_at": ("last", "best")}
_MARGIN = 24


def _line(start: str, option: _Option) -> str:
    default = "" if option.default is None or option.default is False else f" (default: {option.default})"
    return textwrap.fill(
        option.meaning + default, 110, initial_indent=start.ljust(_MARGIN), subsequent_indent=" " * _MARGIN
    )


def with_options(taken: Collection[str] = NAMES) -> Callable[[Function], Function]:
    """Spells out a function's `**options`, in its signature and at the end of its docstring."""

    def spelt_out(function: Function) -> Function:
        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        own = [parameter for parameter in signature.parameters.values() if parameter.kind is not parameter.VAR_KEYWORD]
        options = {name: option for name, option in _OPTIONS.items() if name in taken}
        named = [inspect.Parameter(name, keyword, default=o.default, annotation=o.kind) for name, o in options.items()]
        function.__signature__ = signature.replace(parameters=[*own, *named])  # type: ignore[attr-defined]
        lines = [_line(f"    {name}", option) for name, option in options.items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
        return function

    return spelt_out


def with_the_lines_options(magic: Function) -> Function:
    lines = [_line(f"{spell(name)} {option.on_the_line}", option) for name, option in _ON_THE_LINE.items()]
    magic.__doc__ = "\n".join([inspect.getdoc(magic) or "", "", *lines])
    return magic


def completions(_: Any, event: Any) -> list[str]:
    """For Tab on the magic's line. With none, IPython offers its own, such as the notebook's variables."""
    if event.symbol.startswith("-"):
        return [spell(name) for name in _ON_THE_LINE]
    before = re.search(r"--([\w-]+)\s+\w*$", event.text_until_cursor)
    return list(_VALUES.get(before[1].replace("-", "_"), ())) if before else []
