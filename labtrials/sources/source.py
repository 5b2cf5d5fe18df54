"""A source is what a sweep runs: a cell, a function or a hyperopt objective."""

import abc
import ast
import collections
import copy
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

from labtrials.core.dimensions import Choice
from labtrials.core.jobs import Job, Replacements
from labtrials.core.labels import label_of
from labtrials.core.plain import is_plain
from labtrials.core.revisions import Tuner
from labtrials.core.space import Declared, Parameter, Space
from labtrials.core.trials import TrialRecord
from labtrials.sources.expressions import Expression
from labtrials.sources.nested import Arguments
from labtrials.sources.syntax import definition_of
from labtrials.system.shell import main_namespace
from labtrials.transfer.fingerprint import Hasher

Probe = Callable[[], bytes]
"""Runs the job's probe in a worker."""


class Source(abc.ABC):
    job: Job
    code: str
    single: bool
    """It has no dimensions, and runs once each time that it is asked to."""
    on_failure: Literal["skip", "persist", "stop"] = "skip"
    """After a run has failed: skip its trial's other repeats, run all whatever fails, or end the sweep."""
    learns_only_with: tuple[str, ...] = ()
    """The parts of its fingerprint that an earlier revision must share, for this one to learn from it unasked."""
    seeds_its_repeats = True
    """Whether later repeats give their seeds to libraries that have a default one."""
    qualified_name = ""
    """For a function, where it can be found again: `module:name`."""
    tuner: Tuner = "labtrials"
    seed: int | None = None
    """For a sweep that is given none, from the other tuner's own random state."""

    @abc.abstractmethod
    def read_space(self, probe: Probe) -> Space: ...

    @abc.abstractmethod
    def fingerprint(self, hasher: Hasher) -> None:
        """Adds its code, and the data that it reads."""

    def as_it_is_now(self) -> "Source":
        """The same code, with today's helpers and data."""
        return self

    def disowns(self, stored: Sequence[TrialRecord]) -> bool:
        """Whether these stored trials are not those of the other tuner's study that it adds to."""
        return False

    @abc.abstractmethod
    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        """A cell that runs one trial again. Each value is Python source, or the position of an option."""

    def refuse_to_keep_unknown(self, names: Collection[str]) -> None:  # noqa: B027
        """Where that can be told beforehand."""

    def unread(self) -> Collection[str]:
        """The parameters that its code certainly does not read."""
        return ()

    def reads_as_maximized(self) -> bool:
        """Whether the number that it comes to is one of which more is better, going by its code."""
        return False

    def usual_values(self) -> Mapping[str, Any]:
        """What its parameters would be without the sweep, as far as that is known. There may be other names too."""
        return {}

    def own_names(self) -> Collection[str]:
        """What `Replacements.own` can have, besides its parameters."""
        return ()

    def parameters_within(self, name: str) -> Collection[str]:
        """Those that are not drawn if that is replaced."""
        return ()

    def replacing(self, replacements: Replacements) -> "Source":
        other = copy.copy(self)
        other.job = copy.copy(self.job)
        other.job.replacements = replacements
        return other

    def answer(self, number: int, question: bytes) -> bytes:
        """To what a trial asks. It is called on the user's thread."""
        raise NotImplementedError

    @property
    def tidy(self) -> Callable[[str], str]:
        """Names files in a traceback as the user knows them. It can be pickled."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        return functools.partial(_with_cells_named, getattr(getattr(shell, "compile", None), "_filename_map", {}))


def _with_cells_named(counts_by_file: dict[str, int], text: str) -> str:
    for filename, count in counts_by_file.copy().items():
        text = text.replace(f'File "{filename}", line', f"Cell In[{count}], line")
    return text


def add_structures(hasher: Hasher, arguments: Arguments) -> None:
    for name, skeleton in arguments.skeletons().items():
        hasher.add(f"what {name or 'the space'} holds besides dimensions", skeleton)


def add_options(hasher: Hasher, parameters: Mapping[str, Parameter]) -> None:
    """The options that are matched by label: what is behind the label must not change unnoticed."""
    for name, parameter in parameters.items():
        if isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice):
            for option in (each for each in parameter.dimension.options if not each.plain):
                part = f"the constant {name}" if parameter.constant else f"the option {option.label} of {name}"
                hasher.add(part, option.value)
                add_options(hasher, {inner.name: inner for inner in parameter.inside(option.key).values()})
        elif isinstance(parameter, Expression):
            hasher.add(f"the expression for {name}", parameter.formula())
            alike: collections.Counter[str] = collections.Counter()
            for literal in (each for each in parameter.literals() if not is_plain(each)):
                alike[label := label_of(literal)] += 1
                hasher.add(f"the option {label}{f' #{alike[label]}' * (alike[label] > 1)} of {name}", literal)


def source_text(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return label_of(function)


def is_constant(parameter: Parameter) -> bool:
    return isinstance(parameter, Declared) and parameter.constant


class NoSourceError(Exception):
    """An object cannot be written as code."""


def source_of(value: Any) -> str:
    """A variable that holds it, else its module's name for it, else a lambda's own text."""
    names = (name for name, each in list(main_namespace().items()) if each is value and name[0] != "_")
    if name := next(names, None):
        return name
    home, name = (getattr(value, each, None) or "" for each in ("__module__", "__name__"))
    if getattr(sys.modules.get(home), name, None) is value:
        return f"__import__({home!r}, fromlist='_').{name}"
    is_free = name == "<lambda>" and not (value.__closure__ or value.__defaults__) and home == "__main__"
    if is_free and (definition := definition_of(value)):
        return ast.unparse(definition.node)
    raise NoSourceError


def as_source(parameter: Parameter, value: str | int) -> str:
    """`value` is source already, or the position of an option."""
    if isinstance(value, str):
        return value
    assert isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice)
    return source_of(parameter.dimension.options[value].value)


def as_keywords(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def run_to_end(value: Any) -> Any:
    """Awaits a coroutine on a loop of its own."""
    if not inspect.iscoroutine(value):
        return value
    import asyncio

    outer = asyncio.events._get_running_loop()  # The kernel's, with isolation="none".
    asyncio.events._set_running_loop(None)
    loop = asyncio.new_event_loop()

    async def awaited() -> Any:
        _labtrials_trial_code_ = value
        return await _labtrials_trial_code_

    try:
        return loop.run_until_complete(awaited())
    finally:
        asyncio.events._set_running_loop(outer)
        if outer:
            loop.close()
