"""Makes a source of a hyperopt objective. What it returns or raises goes back whole, whatever it holds."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from labtrials.core.labels import shown_as
from labtrials.core.messages import RunSpec
from labtrials.core.plain import is_plain, to_plain
from labtrials.core.space import Point, Space
from labtrials.sources.function import FunctionJob
from labtrials.sources.nested import Arguments
from labtrials.sources.outcome import Outcome, OutcomeWriter
from labtrials.sources.source import Probe, Source, source_text
from labtrials.transfer.fingerprint import Hasher
from labtrials.worker import reporting

_KEEP_IT = (
    "For a value, return {'loss': loss, 'status': 'ok', 'name': value}, and read trials.results. For a model, write "
    "lt.save('model', model), and afterwards lt.last().best.load('model')."
)


class ObjectiveJob(FunctionJob):
    def __init__(self, function: Callable[..., Any], space: Any, by_keyword: bool) -> None:
        super().__init__(function, Arguments())
        self.space, self._by_keyword = space, by_keyword
        self._outcomes = OutcomeWriter()

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        from hyperopt import base

        def objective(values: Any) -> Any:
            return self.call(**values) if self._by_keyword else self.call(values)

        with self._outcomes.of_errors(spec), self.noticing_changes(_KEEP_IT):
            result = base.Domain(objective, self.space).evaluate(spec.point, None, attach_attachments=False)
        self._send_back(spec, result)
        if result["status"] != base.STATUS_OK:
            raise RuntimeError(f"fn returned the status {result['status']!r}")
        return {key: value for key, value in result.items() if is_plain(value, 10_000)}

    def _send_back(self, spec: RunSpec, result: dict[str, Any]) -> None:
        """Writes the whole result for the kernel. If that fails, it writes the plain values and warns of the rest."""
        try:
            self._outcomes.write(spec, Outcome(result))
        except Exception as error:
            plain = {key: to_plain(value) for key, value in result.items() if is_plain(value)}
            with contextlib.suppress(OSError):  # Then the kernel still has the plain part that `run` returns.
                self._outcomes.write(spec, Outcome(plain))
            if reporting.reporter:
                lost = ", ".join(map(repr, result.keys() - plain)) or "Some"
                reporting.reporter.warn(f"{lost} of a result did not come back: {error}")

    def imports(self) -> Iterable[str]:
        return ["hyperopt", *super().imports()]


class ObjectiveSource(Source):
    """This source's points are hyperopt's own: a raw value, or an index, for each label."""

    single = False
    tuner = "hyperopt"

    def __init__(self, function: Callable[..., Any], space: Any, by_keyword: bool) -> None:
        self._function, self._space = function, space
        self.job, self.code = ObjectiveJob(function, space, by_keyword), source_text(function)

    def read_space(self, probe: Probe) -> Space:
        return Space({})

    def describe(self, spec: Mapping[str, Any]) -> tuple[Point, dict[str, Any]]:
        """Returns the point, and the parameters to show for it. A dict space is shown by its keys and real values."""
        point = {label: to_plain(value) for label, value in spec.items()}
        shown = dict(point)
        if not isinstance(self._space, dict) or not all(type(key) is str for key in self._space):
            return point, shown
        for name, part in self._space.items():
            if not _only_draws(part):  # A graph that calls the user's functions is left to the worker.
                continue
            with contextlib.suppress(Exception):
                value = sys.modules["hyperopt"].space_eval(part, point)
                for label in _labels(part):
                    shown.pop(label, None)
                shown[name] = shown_as(value)
        return point, shown

    def fingerprint(self, hasher: Hasher) -> None:
        hasher.add("the code", self._function)
        hasher.add("the space", [(node.name, getattr(node, "obj", None)) for node in _nodes(self._space)])

    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        return "{" + ", ".join(f"{name!r}: {value}" for name, value in values.items()) + "}"


def _nodes(part: Any) -> list[Any]:
    from hyperopt import pyll

    return list(pyll.dfs(pyll.as_apply(part)))


def _labels(part: Any) -> set[str]:
    return {node.arg["label"].obj for node in _nodes(part) if node.name == "hyperopt_param"}


def _only_draws(part: Any) -> bool:
    """Returns whether a part of a space can be evaluated without running any of the user's code."""
    from hyperopt import pyll

    for node in _nodes(part):
        module = getattr(pyll.scope._impls.get(node.name), "__module__", None) or "builtins"
        if node.name == "call" or not module.startswith(("hyperopt", "builtins", "_operator", "numpy")):
            return False
    return True
