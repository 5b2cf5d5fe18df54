"""The options of a sweep, checked once, whether they came as keywords or on the magic line."""

import dataclasses
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from labtrials.core.errors import SetupError, UnknownOptionError, did_you_mean
from labtrials.core.requirements import Requirement, read_requirements
from labtrials.core.revisions import Objective
from labtrials.core.units import parse_duration, parse_size

SEARCHES = ("auto", "tpe", "anneal", "random", "grid", "gp", "ablation")
ISOLATIONS = ("auto", "fork", "clean", "spawn", "none")
DEFAULT_N = 20
DEFAULT_STORE = ".labtrials"
MOST_REPEATS = 1000
MOST_OBJECTIVES = 4


@dataclass(frozen=True)
class Options:
    n: int | None = None
    """None if it was not given."""
    name: str | None = None
    store: str = DEFAULT_STORE
    objectives: tuple[Objective, ...] = (Objective(),)
    """From `minimize` and `maximize`, in the order that they were written."""
    require: tuple[Requirement, ...] = ()
    search: Any = "auto"
    start_from: tuple[Mapping[str, Any], ...] = ()
    baseline: Any = None
    """The values that the user would have run anyway, or True for those that the code has by itself."""
    learn_from: tuple[Any, ...] | None = None
    """None for the earlier revisions."""
    prune: bool = False
    workers: int | None = None
    memory: int | None = None
    trial_timeout: float | None = None
    stall: float | None = 600.0
    budget: float | None = None
    shrink: str | None = None
    keep: tuple[str, ...] = ()
    keep_best: int = 3
    parse: tuple[str, ...] = ()
    profile: bool = False
    seed: int | None = None
    background: bool = False
    detach: bool = False
    resume: bool = False
    isolation: str = "auto"
    gpus: tuple[str, ...] | None = None
    gpus_per_trial: int = 1
    client: Any = None
    repeats: int = 1
    score_at: str = "last"
    patience: int | None = None
    callback: Callable[[Any], object] | None = None


_DIRECTIONS = ("minimize", "maximize")
NAMES = (*_DIRECTIONS, *(each.name for each in dataclasses.fields(Options) if each.name != "objectives"))
SWITCHES = ("prune", "profile", "background", "detach", "resume")
_RENAMED = {
    **dict.fromkeys(("n_trials", "max_evals", "trials", "max_trials"), "n"),
    **dict.fromkeys(("n_jobs", "jobs"), "workers"),
    **dict.fromkeys(("cv", "folds", "executions_per_trial"), "repeats"),
    "callbacks": "callback",
    "warm_start": "learn_from",
    **dict.fromkeys(("constraint", "constraints", "limit", "limits"), "require"),
    **dict.fromkeys(("algo", "sampler"), "search"),
    **dict.fromkeys(("metric", "objective", "direction"), "minimize"),
}


def _whole(least: int) -> Callable[[Any, str], int]:
    def read(given: Any, option: str) -> int:
        typed = isinstance(given, str) and re.fullmatch(r"\d+(_\d+)*", given.strip())
        counted = isinstance(given, numbers.Real) and not isinstance(given, bool) and float(given).is_integer()
        if not (typed or counted) or int(given) < least:
            raise SetupError(f"{option}={given!r} must be a whole number, {least} or more.")
        return int(given)

    return read


def _text(given: Any, option: str) -> str:
    if not isinstance(given, str) or not given.strip():
        raise SetupError(f"{option}={given!r} must be a name, as text.")
    return given


def _metrics(given: Any, option: str) -> tuple[Objective, ...]:
    names = ["score"] * given if isinstance(given, bool) else given if isinstance(given, list | tuple) else [given]
    return tuple(Objective(_text(name, option), option == "maximize") for name in names)


def _checked(objectives: tuple[Objective, ...]) -> tuple[Objective, ...]:
    if (count := len(objectives)) > MOST_OBJECTIVES:
        raise SetupError(
            f"There are {count} objectives, and the limit is {MOST_OBJECTIVES}. Turn some into limits, with require."
        )
    names = [each.metric for each in objectives]
    for name in names:
        if names.count(name) > 1:
            raise SetupError(f"{name!r} is an objective twice. Name it once, in minimize or in maximize.")
    return objectives


def _switch(given: Any, option: str) -> bool:
    word = str(given).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise SetupError(f"{option}={given!r} must be True or False.")
    return word in ("true", "yes", "on", "1")


def _one_of(known: tuple[str, ...]) -> Callable[[Any, str], str]:
    def read(given: Any, option: str) -> str:
        word = str(given).lower()
        if word not in known:
            raise SetupError(f"{option}={given!r} is not one of {', '.join(known)}.{did_you_mean(word, known)}")
        return word

    return read


def _search(given: Any, option: str) -> Any:
    return given if hasattr(given, "sample_independent") else _one_of(SEARCHES)(given, option)


def _workers(given: Any, option: str) -> int | None:
    return None if str(given).lower() in ("auto", "-1") else _whole(1)(given, option)


def _words(given: Any, option: str) -> tuple[str, ...]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(item, str | numbers.Integral) for item in items):
        raise SetupError(f"{option} takes names, as in {option}='a' or {option}=['a', 'b'].")
    return tuple(dict.fromkeys(word for item in items for word in re.findall(r"[^\s,\[\]()'\"]+", str(item))))


def _printed_names(given: Any, option: str) -> tuple[str, ...]:
    """Only commas part them, since a printed name may have spaces."""
    items = given if isinstance(given, list | tuple) else [given]
    names = (name.strip(" :=[]'\"") for item in items for name in _text(item, option).split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def _gpus(given: Any, option: str) -> tuple[str, ...] | None:
    return None if str(given).lower() == "all" else _words(given, option)


class TableRow(dict[str, Any]):
    """A setting from a table, whose other columns are no mistake."""


def _starts(given: Any, option: str) -> tuple[Mapping[str, Any], ...]:
    if type(given).__name__ == "DataFrame" and hasattr(given, "iloc"):
        return tuple(map(TableRow, given.to_dict("records")))
    points = [given] if isinstance(given, Mapping) else given
    if not isinstance(points, list | tuple) or not all(isinstance(point, Mapping) for point in points):
        raise SetupError(f"{option} must be a list of dicts of parameters, as in [{{'lr': 0.01}}].")
    return tuple(points)


def _baseline(given: Any, option: str) -> Any:
    if isinstance(given, bool) or (isinstance(given, str) and given.lower() in ("true", "false", "on", "off")):
        return _switch(given, option) or None
    if type(given).__name__ in ("Series", "Trial"):
        return given.params if type(given).__name__ == "Trial" else given.to_dict()
    if not isinstance(given, Mapping) and (not hasattr(given, "__dict__") or callable(given)):
        raise SetupError(f"{option} must be a dict of parameters, as in {{'lr': 0.01}}, or True, not {given!r:.80}.")
    return given


def _warm_start_sources(given: Any, option: str) -> tuple[Any, ...] | None:
    """What each one is comes out when it is read."""
    if isinstance(given, bool | str) and (word := str(given).lower()) in ("true", "false", "none", "off"):
        return None if word == "true" else ()
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _folder(given: Any, option: str) -> str:
    if not isinstance(given, str | os.PathLike):
        raise SetupError(f"{option}={given!r} must be the path of a folder.")
    return os.path.expanduser(given)


def _client(given: Any, option: str) -> Any:
    if not hasattr(given, "scheduler_info"):
        raise SetupError(f"{option} must be a dask.distributed.Client, not {type(given).__name__}.")
    return given


def _repeats(given: Any, option: str) -> int:
    if (count := _whole(1)(given, option)) > MOST_REPEATS:
        raise SetupError(f"{option}={count:,} is more than the {MOST_REPEATS:,} that a trial can have. Loop inside it.")
    return count


def _callback(given: Any, option: str) -> Any:
    if not callable(given):
        raise SetupError(f"{option} must be a function that takes a Trial, not {given!r:.80}.")
    return given


def _unless_off(read: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    return lambda given, option: None if str(given).lower() in ("none", "off") else read(given, option)


_READERS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(SWITCHES, _switch),
    **dict.fromkeys(("trial_timeout", "stall", "budget"), _unless_off(parse_duration)),
    **dict.fromkeys(("keep_best", "seed", "gpus_per_trial"), _whole(0)),
    **dict.fromkeys(_DIRECTIONS, _metrics),
    "require": read_requirements,
    **dict.fromkeys(("name", "shrink"), _text),
    **dict.fromkeys(("n", "patience"), _whole(1)),
    "repeats": _repeats,
    "score_at": _one_of(("last", "best")),
    "callback": _callback,
    "store": _folder,
    "search": _search,
    "start_from": _starts,
    "baseline": _baseline,
    "learn_from": _warm_start_sources,
    "workers": _workers,
    "memory": _unless_off(parse_size),
    "keep": _words,
    "parse": _printed_names,
    "isolation": _one_of(ISOLATIONS),
    "gpus": _gpus,
    "client": _client,
}


def check_name(option: str, spell: Callable[[str], str] = str, extra: Iterable[str] = ()) -> None:
    """Refuses an unknown option. `spell` writes an option's name as the user has to."""
    known = [*NAMES, *extra]
    if option == "timeout":
        raise UnknownOptionError(
            f"{spell(option)} is ambiguous. Use {spell('trial_timeout')} to cap each trial, "
            f"or {spell('budget')} for the whole sweep."
        )
    if option in _RENAMED:
        raise UnknownOptionError(f"Unknown option {spell(option)}. Did you mean {spell(_RENAMED[option])!r}?")
    if option not in known:
        hint = did_you_mean(spell(option), map(spell, known))
        raise UnknownOptionError(
            f"Unknown option {spell(option)}.{hint or ' The options are ' + ', '.join(map(spell, known)) + '.'}"
        )


def read_count(name: str, given: Any) -> int:
    return _whole(1)(given, name)


def read_option(option: str, given: Any) -> Any:
    check_name(option)
    return _READERS[option](given, option)


def read_options(given: Mapping[str, Any], before: Options | None = None) -> Options:
    """What is not given stays as it was `before`."""
    for option in given:
        check_name(option)
    # None asks for the default, but for `stall`, whose default is a limit, it asks for no limit.
    values = {name: read_option(name, each) for name, each in given.items() if each is not None or name == "stall"}
    if objectives := [each for name in [*values] if name in _DIRECTIONS for each in values.pop(name)]:
        values["objectives"] = _checked(tuple(objectives))
    options = dataclasses.replace(before or Options(), **values)
    options = dataclasses.replace(options, store=os.path.abspath(options.store))
    if options.search == "ablation" and options.baseline is None:
        options = dataclasses.replace(options, baseline=True)
    if options.isolation == "none":
        for option in ("memory", "trial_timeout", "background", "detach", "client"):
            if getattr(options, option):
                raise SetupError(f"{option} needs a worker process, and isolation='none' has none. Drop one of them.")
    if options.resume and not options.name:
        raise SetupError("resume goes on with a stored sweep, and only a named sweep is stored. Give it its name.")
    if options.detach and not options.name:
        raise SetupError("detach needs a name, by which the sweep is found again. Give it one.")
    if options.detach and options.isolation == "fork":
        raise SetupError("A detached sweep cannot fork from the kernel, which it outlives. Drop isolation, or detach.")
    return dataclasses.replace(options, background=True) if options.detach else options
