"""A function as the source of a sweep."""

import contextlib
import dis
import inspect
import sys
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.jobs import Job, Replacements
from labtrials.core.messages import RunSpec
from labtrials.core.space import Declared, Space
from labtrials.sources.call_graph import reaches_suggest
from labtrials.sources.direction import function_reads_as_maximized
from labtrials.sources.fields import unread_fields
from labtrials.sources.local_variables import LocalVariables
from labtrials.sources.nested import Arguments, holder_of, with_fields
from labtrials.sources.source import (
    Probe,
    Source,
    add_options,
    add_structures,
    as_keywords,
    as_source,
    run_to_end,
    source_of,
    source_text,
)
from labtrials.sources.syntax import definition_of
from labtrials.system.modules import global_reads, imported_by
from labtrials.transfer.fingerprint import Hasher
from labtrials.worker import lost_changes, reporting


class FunctionJob(Job):
    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments
        self._locals: LocalVariables | None = None
        self._value: Any = None

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        own = self.replacements.own
        parameters = self.arguments.parameters
        params |= own
        params |= {
            name: parameters[name].as_run(spec.point, params) for name in parameters.keys() & {*spec.labelled} - {*own}
        }
        keywords = self.arguments.filled(params) | {name: own[name] for name in self.arguments.passed_as_they_are(own)}
        defaults = _defaults(self.function) if self.replacements.fields else {}
        holders = keywords.keys() | defaults.keys()
        for name in filter(None, {holder_of(path, holders) for path in self.replacements.fields}):
            keywords[name] = with_fields(name, (defaults | keywords)[name], self.replacements.fields)
        if "" in self.arguments.structures:
            keywords[""] = with_fields(_first_argument(self.function), keywords[""], self.replacements.fields)
        return self.call(*([keywords.pop("")] if "" in self.arguments.structures else []), **keywords)

    def call(self, /, *arguments: Any, **keywords: Any) -> Any:
        self._locals = LocalVariables(self.function) if self.keeps else None
        _labtrials_trial_code_ = self.function
        with self._locals.caught() if self._locals else contextlib.nullcontext():
            self._value = run_to_end(_labtrials_trial_code_(*arguments, **keywords))
        return self._value

    def noticing_changes(self, advice: str) -> contextlib.AbstractContextManager[None]:
        """For an objective that was written for a tuner which runs it in the notebook. The first trials tell."""
        reporter = reporting.reporter
        if reporter is None or reporter.files is None or not reporter.spec.is_among_the_first:
            return contextlib.nullcontext()
        return lost_changes.noticed(self.function, advice, reporter.warn)

    def variables(self) -> Mapping[str, Any]:
        returned = self._value if isinstance(self._value, Mapping) else {}
        return {**(self._locals.values() if self._locals else {}), **returned}

    def why_not_kept(self, name: str) -> str:
        reason = self._locals.why_lacking() if self._locals else super().why_not_kept(name)
        return f"{reason} Call lt.save({name!r}, ...) where it is made."

    def imports(self) -> Iterable[str]:
        """What the function imports in its body, unless it may set the environment for that first."""
        code = getattr(self.function, "__code__", None)
        if code is None:
            return []
        prepares = not {"environ", "putenv"}.isdisjoint({*code.co_names, *global_reads(code)})
        return [name for name in imported_by(code) if name in sys.modules or not prepares]


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    with contextlib.suppress(TypeError, ValueError):
        return inspect.signature(function, follow_wrapped=False)
    return None


def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    signature = _signature(function)
    parameters = signature.parameters.values() if signature else ()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def _first_argument(function: Callable[..., Any]) -> str:
    signature = _signature(function)
    return next(iter(signature.parameters), "") if signature else ""


def single_call(function: Callable[..., Any], params: Mapping[str, Any]) -> Source:
    """The values that it takes no argument for go to `lt.suggest`, if it can come to that."""
    known = signature.parameters if (signature := _signature(function)) else None
    takes_any = known is None or any(each.kind is each.VAR_KEYWORD for each in known.values())
    others = {} if takes_any else {name: each for name, each in params.items() if name not in (known or ())}
    suggested = others if others and reaches_suggest(function) else {}
    arguments = Arguments({name: Declared.fixed(name, each) for name, each in params.items() if name not in suggested})
    return FunctionSource(function, arguments, single=True).replacing(Replacements(suggested))


class FunctionSource(Source):
    """With no arguments at all, its parameters all come from `lt.suggest`."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments | None, single: bool) -> None:
        if not callable(function):
            raise SetupError(f"fn must be a function, not {function!r:.80}. Pass it without calling it.")
        self._function, self._given, self.single = function, arguments, single
        self._arguments, self._name = arguments or Arguments(), getattr(function, "__name__", "fn")
        self.job = FunctionJob(function, self._arguments)
        self.code = source_text(function)
        self.qualified_name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"

    def _check_signature(self) -> None:
        names = [*self._arguments.names, *self._arguments.passed_as_they_are(self.job.replacements.own)]
        whole = [None] if "" in self._arguments.structures else []
        signature = _signature(self._function)
        try:
            if signature:
                signature.bind(*whole, **dict.fromkeys(filter(None, names) if whole else names))
        except TypeError as error:
            how = (
                "A dataclass or a Namespace is passed whole"
                if whole
                else "Each parameter is passed as a keyword argument"
            )
            how += ". A nested setting runs again with trial.rerun()" if self.single and "." in "".join(names) else ""
            takes = signature.parameters.keys() if signature else set()
            hints = (did_you_mean(name, takes - {*names}) for name in names if name not in takes)
            raise SetupError(
                f"{self._name}{signature} cannot be called with ({', '.join(names)}): {error}. {how}."
                + next(filter(None, hints), "")
            ) from None

    def read_space(self, probe: Probe) -> Space:
        self._check_signature()
        is_open = not self.single and (self._given is None or reaches_suggest(self._function))
        return Space(self._arguments.parameters, open=is_open)

    def fingerprint(self, hasher: Hasher) -> None:
        hasher.add("the code", self._function)
        add_options(hasher, self._arguments.parameters)
        add_structures(hasher, self._arguments)

    def as_it_is_now(self) -> Source:
        function = self._function
        if getattr(function, "__qualname__", None) == self._name:
            redefined = getattr(function, "__globals__", {}).get(self._name)
            function = redefined if isinstance(redefined, types.FunctionType) else function
        return FunctionSource(function, self._given, self.single).replacing(self.job.replacements)

    def unread(self) -> Collection[str]:
        code = self._function.__code__ if isinstance(self._function, types.FunctionType) else None
        if code is None or not {"locals", "vars", "eval", "current"}.isdisjoint(code.co_names):
            return ()
        if reaches_suggest(self._function):
            return ()
        used = (step.argval for step in dis.get_instructions(code) if "LOAD" in step.opname)
        read = {name for each in used for name in (each if isinstance(each, tuple) else [each]) if type(name) is str}
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        unread = [name for name in arguments if name not in read and name in self._arguments.parameters]
        if definition := definition_of(self._function) if self._arguments.structures else None:
            for name in (name for name in self._arguments.structures if name in arguments or (arguments and not name)):
                fields, value = self._arguments.fields_of(name), self._arguments.structures[name]
                found = unread_fields(
                    fields, name or arguments[0], value, definition.node.body, definition.namespace, False
                )
                unread += [fields[field] for field in found]
        return unread

    def reads_as_maximized(self) -> bool:
        return function_reads_as_maximized(self._function)

    def usual_values(self) -> Mapping[str, Any]:
        defaults = _defaults(self._function)
        if "" in self._arguments.structures:
            return {"": defaults.get(_first_argument(self._function))}
        return {name: value for name, value in defaults.items() if name in self._arguments.names}

    def own_names(self) -> Collection[str]:
        known = signature.parameters.values() if (signature := _signature(self._function)) else ()
        return [each.name for each in known if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]

    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        parameters, name = self._arguments.parameters, source_of(self._function)
        sources = self._arguments.written({name: as_source(each, values[name]) for name, each in parameters.items()})
        if "" in self._arguments.structures:
            name = f"lambda: {name if name.isidentifier() else f'({name})'}({sources.pop('')})"
        sources |= {name: str(each) for name, each in values.items() if name not in parameters}
        params = ", ".join(f"{name!r}: {each}" for name, each in sources.items())
        return f"lt.run({name}, {{{params}}}, {as_keywords(options)})"
