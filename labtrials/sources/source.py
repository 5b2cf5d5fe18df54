"""A source is what a sweep runs: a function here, a cell in `cells`."""

import abc
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from labtrials.core.dimensions import Choice
from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job
from labtrials.core.labels import label_of
from labtrials.core.messages import RunSpec
from labtrials.core.space import Declared, Parameter, Space
from labtrials.sources.expressions import as_parameter, is_expression
from labtrials.sources.fingerprint import Fingerprint, Hasher
from labtrials.system.modules import global_reads, imported_by
from labtrials.transfer.pickling import main_namespace

Probe = Callable[[], bytes]
"""Runs the job's probe in a worker."""


class Source(abc.ABC):
    job: Job
    code: str
    single: bool
    """It has no dimensions, and runs once each time that it is asked to."""

    @abc.abstractmethod
    def read_space(self, probe: Probe) -> Space: ...

    @abc.abstractmethod
    def fingerprint(self) -> Fingerprint: ...

    @abc.abstractmethod
    def as_it_is_now(self) -> "Source":
        """The same code, with today's helpers and data."""

    @abc.abstractmethod
    def reproduce(self, values: Mapping[str, str | int], seed: int) -> str:
        """A cell that runs one trial again. Each value is Python source, or the position of an option."""

    def tidy(self, text: str) -> str:
        """Names files in a traceback as the user knows them."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        for filename, count in getattr(getattr(shell, "compile", None), "_filename_map", {}).copy().items():
            text = text.replace(f'File "{filename}", line', f"Cell In[{count}], line")
        return text


def read_parameters(space: Any) -> dict[str, Parameter]:
    if not isinstance(space, Mapping) or not all(isinstance(name, str) for name in space):
        hint = " For a space that is one hyperopt expression, use lt.fmin." if is_expression(space) else ""
        raise SetupError(f"The space must be a dict of names, as in {{'lr': lt.loguniform(1e-4, 1e-1)}}.{hint}")
    return {name: as_parameter(name, value) for name, value in space.items()}


def source_text(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return label_of(function)


def is_constant(parameter: Parameter) -> bool:
    return isinstance(parameter, Declared) and parameter.constant


def as_source(parameter: Parameter, value: str | int) -> str:
    """For an option: a variable that holds it, else its module's name for it, else its label."""
    if isinstance(value, str):
        return value
    assert isinstance(parameter, Declared) and isinstance(parameter.dimension, Choice)
    option = parameter.dimension.options[value]
    names = (name for name, each in list(main_namespace().items()) if each is option.value and name[0] != "_")
    if name := next(names, None):
        return name
    home, name = (getattr(option.value, each, None) or "" for each in ("__module__", "__name__"))
    if getattr(sys.modules.get(home), name, None) is option.value:
        return f"__import__({home!r}, fromlist='_').{name}"
    return option.label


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


class FunctionJob(Job):
    def __init__(self, function: Callable[..., Any], parameters: Mapping[str, Parameter], keeps: bool) -> None:
        self.function, self.parameters, self._keeps = function, dict(parameters), keeps
        self._frame: types.FrameType | None = None
        self._value: Any = None

    def run(self, order: RunSpec, params: dict[str, Any]) -> Any:
        params |= {name: self.parameters[name].real(order.point) for name in order.labelled}
        return self.call(**params)

    def call(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._keeps:
            sys.setprofile(self._catch_frame)
        _labtrials_trial_code_ = self.function
        self._value = run_to_end(_labtrials_trial_code_(*arguments, **keywords))
        return self._value

    def _catch_frame(self, frame: types.FrameType, event: str, _: object) -> None:
        # A frame that is held on to keeps its locals after the function returns.
        if event == "call" and frame.f_code is getattr(inspect.unwrap(self.function), "__code__", frame.f_code):
            self._frame = frame
            sys.setprofile(None)

    def variables(self) -> Mapping[str, Any]:
        returned = self._value if isinstance(self._value, Mapping) else {}
        return {**(self._frame.f_locals if self._frame else {}), **returned}

    def imports(self) -> Iterable[str]:
        """What the function imports in its body, unless it may set the environment for that first."""
        code = getattr(self.function, "__code__", None)
        if code is None:
            return []
        prepares = not {"environ", "putenv"}.isdisjoint({*code.co_names, *global_reads(code)})
        return [name for name in imported_by(code) if name in sys.modules or not prepares]


class FunctionSource(Source):
    def __init__(
        self, function: Callable[..., Any], parameters: Mapping[str, Parameter], single: bool, keeps: bool
    ) -> None:
        if not callable(function):
            raise SetupError(f"fn must be a function, not {function!r:.80}. Pass it without calling it.")
        self._function, self._parameters, self._keeps, self.single = function, parameters, keeps, single
        self._name = getattr(function, "__name__", "fn")
        self._check_signature()
        self.job = FunctionJob(function, parameters, keeps)
        self.code = source_text(function)

    def _check_signature(self) -> None:
        try:
            signature = inspect.signature(self._function, follow_wrapped=False)
        except (TypeError, ValueError):
            return
        try:
            signature.bind(**self._parameters)
        except TypeError as error:
            raise SetupError(
                f"{self._name}{signature} cannot be called with ({', '.join(self._parameters)}): {error}. "
                "Each parameter is passed as a keyword argument."
            ) from None

    def read_space(self, probe: Probe) -> Space:
        return Space(self._parameters)

    def fingerprint(self) -> Fingerprint:
        hasher = Hasher()
        hasher.add("the code", self._function)
        hasher.add_options(self._parameters)
        return hasher.parts

    def as_it_is_now(self) -> Source:
        function = self._function
        if getattr(function, "__qualname__", None) == self._name:
            redefined = getattr(function, "__globals__", {}).get(self._name)
            function = redefined if isinstance(redefined, types.FunctionType) else function
        return FunctionSource(function, self._parameters, self.single, self._keeps)

    def reproduce(self, values: Mapping[str, str | int], seed: int) -> str:
        params = ", ".join(f"{name!r}: {as_source(self._parameters[name], each)}" for name, each in values.items())
        return f"lt.run({self._name if self._name.isidentifier() else 'fn'}, {{{params}}}, seed={seed})"
