"""A compiled cell, as a worker runs it."""

import functools
import linecache
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from labtrials.core.dimensions import SUGGEST_FORM, Dimension
from labtrials.core.errors import SetupError
from labtrials.core.jobs import Job
from labtrials.core.messages import RunSpec
from labtrials.core.plain import as_number
from labtrials.core.space import Parameter
from labtrials.sources.cells.probe import dump_parameters
from labtrials.sources.expressions import as_parameter
from labtrials.sources.nested import Arguments, with_fields
from labtrials.sources.source import run_to_end
from labtrials.system.shell import current_shell
from labtrials.worker.suggestions import at_site, at_space_site

DRAW = "_labtrials_draw_"
"""Each declaration is compiled to `DRAW("name", lambda: <dimension>)`."""
FIELDS = "_labtrials_fields_"
"""Gives a copy of a variable's value, with the keys or fields that a refit replaces."""
SITE = "_labtrials_site_"
"""Any other dimension is compiled to `SITE(<name>, <dimension>, "where")`."""
SPACE = "_labtrials_space_"
"""A dict of dimensions is compiled to `SPACE(<dict>, "where")`."""

_MISSING = object()


@dataclass
class CellJob(Job):
    body: types.CodeType
    last: types.CodeType | None
    probe: types.CodeType
    lines: list[str]
    given: Arguments
    """Parameters that the cell does not declare itself."""
    drawn: set[str]
    """The variables that hold a parameter."""
    suggests: bool
    needed: list[str]
    stored: set[str]
    certain: set[str]
    modules: list[str]
    quiet: bool
    optional: Collection[str] = ()
    _before: dict[str, Any] = field(default_factory=dict)

    needs_shell = True

    @property
    def _namespace(self) -> dict[str, Any]:
        namespace: dict[str, Any] = current_shell().user_ns
        return namespace

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        filename, namespace = self.body.co_filename, self._namespace
        linecache.cache[filename] = (sum(map(len, self.lines)), None, self.lines, filename)
        # Rebinding a name must not finalise the notebook's object: a TemporaryDirectory would go.
        self._before = dict(namespace)
        if spec.probe:
            return self._read_dimensions()
        for name in self.stored.difference(self.needed):
            if as_number(namespace.get(name)) is not None:  # Else, assigned again, it would look inherited.
                del namespace[name], self._before[name]

        own = self.replacements.own
        params |= own

        def draw(name: str, dimension: Callable[[], Any]) -> Any:
            if name in spec.labelled and name not in own:
                params[name] = _option(as_parameter(name, dimension()), name, spec, params)
            return params[name]

        for name in (name for name in self.given.parameters if name in spec.labelled and name not in own):
            params[name] = self.given.parameters[name].as_run(spec.point, params)
        namespace |= self.given.filled(params) | {name: own[name] for name in self.given.structures if name in own}
        replace_fields = functools.partial(with_fields, fields=self.replacements.fields)
        namespace |= {name: replace_fields(name, namespace[name]) for name in self.given.names}
        namespace |= {DRAW: draw, SITE: at_site, SPACE: at_space_site, FIELDS: replace_fields}
        with current_shell().builtin_trap:
            self._execute(self.body)
            value = self._execute(self.last) if self.last else None
        for name in (name for name, each in self.assigned().items() if issubclass(type(each), Dimension)):
            if not self.suggests:  # Then it may be on its way to lt.suggest.
                raise SetupError(f"{name} was set to a dimension that was never drawn. {SUGGEST_FORM}")
        return value

    def _execute(self, code: types.CodeType) -> Any:
        _labtrials_trial_code_ = eval(code, self._namespace)
        awaits = code.co_flags & 0x80  # CO_COROUTINE
        return run_to_end(_labtrials_trial_code_) if awaits else _labtrials_trial_code_

    def _read_dimensions(self) -> bytes:
        parameters: dict[str, Parameter] = {}
        self._namespace[DRAW] = lambda name, dimension: parameters.setdefault(name, as_parameter(name, dimension()))
        self._execute(self.probe)
        return dump_parameters(parameters)

    def variables(self) -> Mapping[str, Any]:
        """Not what the notebook left under a name that the cell never touches."""
        return {
            name: value
            for name, value in list(self._namespace.items())
            if name in self.needed or name in self.drawn or self._is_own(name, value)
        }

    def _is_own(self, name: str, value: Any) -> bool:
        return name in self.certain or self._before.get(name, _MISSING) is not value

    def assigned(self) -> Mapping[str, Any]:
        return {
            name: value
            for name, value in list(self._namespace.items())
            if self._is_own(name, value) and name not in self.drawn and not name.startswith("_")
        }

    def variable(self, name: str, default: Any) -> Any:
        return self._namespace.get(name, default)

    def show(self, value: Any) -> None:
        if value is not None and not self.quiet:
            data, metadata = current_shell().display_formatter.format(value)
            if data:
                current_shell().display_pub.publish(data, metadata)

    def inputs(self) -> Mapping[str, Any]:
        return {name: self._namespace[name] for name in self.needed if name in self._namespace}

    def own_names(self) -> Iterable[str]:
        return self.stored.difference(self.needed)

    def imports(self) -> Iterable[str]:
        return self.modules


def _option(parameter: Parameter, name: str, spec: RunSpec, params: Mapping[str, Any]) -> Any:
    try:
        return parameter.as_run(spec.point, params)
    except (KeyError, ValueError):
        raise SetupError(
            f"{name} no longer has the option {spec.params[name]!r}: its options differ from one evaluation "
            "to the next. Give them labels, as in lt.choice({'small': ..., 'large': ...})."
        ) from None
