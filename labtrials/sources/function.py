"""A function as the source of a sweep."""

import inspect
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job
from labtrials.core.messages import RunSpec
from labtrials.core.space import Parameter, Space
from labtrials.sources.source import Probe, Source, add_options, as_source, run_to_end, source_text
from labtrials.system.modules import global_reads, imported_by
from labtrials.transfer.fingerprint import Hasher


class FunctionJob(Job):
    def __init__(self, function: Callable[..., Any], parameters: Mapping[str, Parameter], keeps: bool) -> None:
        self.function, self.parameters, self._keeps = function, dict(parameters), keeps
        self._frame: types.FrameType | None = None
        self._value: Any = None

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        params |= {name: self.parameters[name].real(spec.point) for name in spec.labelled}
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

    def fingerprint(self, hasher: Hasher) -> None:
        hasher.add("the code", self._function)
        add_options(hasher, self._parameters)

    def as_it_is_now(self) -> Source:
        function = self._function
        if getattr(function, "__qualname__", None) == self._name:
            redefined = getattr(function, "__globals__", {}).get(self._name)
            function = redefined if isinstance(redefined, types.FunctionType) else function
        return FunctionSource(function, self._parameters, self.single, self._keeps)

    def reproduce(self, values: Mapping[str, str | int], seed: int) -> str:
        params = ", ".join(f"{name!r}: {as_source(self._parameters[name], each)}" for name, each in values.items())
        return f"lt.run({self._name if self._name.isidentifier() else 'fn'}, {{{params}}}, seed={seed})"
