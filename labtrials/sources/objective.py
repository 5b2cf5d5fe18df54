"""A hyperopt objective as a source. What it returns or raises goes back whole, whatever it holds."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labtrials.core.errors import SetupError
from labtrials.core.labels import label_of
from labtrials.core.messages import RunSpec
from labtrials.core.plain import is_plain, to_plain
from labtrials.core.space import Point, Space
from labtrials.sources.function import FunctionJob
from labtrials.sources.source import Probe, Source, source_text
from labtrials.system.shell import main_namespace
from labtrials.transfer import artifacts
from labtrials.transfer.fingerprint import Hasher
from labtrials.worker import reporting

_OUTCOME = "hyperopt-outcome"


def _rebuilt(kind: type[BaseException], arguments: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(state)
    return error


@dataclass
class Outcome:
    result: dict[str, Any] | None = None
    error: BaseException | None = None

    @staticmethod
    def take(folder: Path) -> "Outcome | None":
        """Reads and removes what a worker left among the trial's files."""
        if not artifacts.exists(folder, _OUTCOME):
            return None
        outcome: Outcome = artifacts.read(folder, _OUTCOME)
        (folder / f"{_OUTCOME}.pkl").unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()
        return outcome

    def __reduce__(self) -> tuple[Any, ...]:
        """pickle calls an exception's class with its `args`, which fails if it has an `__init__` of its own."""
        error = self.error
        if error is None or (
            type(error).__module__ == "builtins" or type(error).__reduce__ is not BaseException.__reduce__
        ):
            return Outcome, (self.result, error)
        return _failed, (type(error), error.args, vars(error))


def _failed(*parts: Any) -> Outcome:
    return Outcome(error=_rebuilt(*parts))


class ObjectiveJob(FunctionJob):
    def __init__(self, function: Callable[..., Any], space: Any, by_keyword: bool, keeps: bool) -> None:
        super().__init__(function, {}, keeps)
        self.space, self._by_keyword = space, by_keyword
        self._classes = [name for name, each in main_namespace().items() if isinstance(each, type)]

    def run(self, spec: RunSpec, params: dict[str, Any]) -> Any:
        from hyperopt import base

        def objective(values: Any) -> Any:
            return self.call(**values) if self._by_keyword else self.call(values)

        try:
            result = base.Domain(objective, self.space).evaluate(spec.point, None, attach_attachments=False)
        except Exception as error:
            with contextlib.suppress(Exception):  # Then it comes back as a TrialError, with its traceback.
                self._send(spec, Outcome(error=error))
            raise
        try:
            self._send(spec, Outcome(result))
        except Exception as error:
            plain = {key: to_plain(value) for key, value in result.items() if is_plain(value)}
            with contextlib.suppress(OSError):  # Then the kernel still has the plain part that is returned below.
                self._send(spec, Outcome(plain))
            if reporting.reporter:
                reporting.reporter.warn(
                    f"{', '.join(map(repr, result.keys() - plain)) or 'Some'} of a result did not come back: {error}"
                )
        if result["status"] != base.STATUS_OK:
            raise RuntimeError(f"fn returned the status {result['status']!r}")
        return {key: value for key, value in result.items() if is_plain(value, 10_000)}

    def _send(self, spec: RunSpec, outcome: Outcome) -> None:
        artifacts.write(Path(spec.files), _OUTCOME, outcome, self._classes)

    def imports(self) -> Iterable[str]:
        return ["hyperopt", *super().imports()]


class ObjectiveSource(Source):
    """Its points are hyperopt's own: a raw value, or an index, for each label."""

    single = False
    can_go_on = False

    def __init__(self, function: Callable[..., Any], space: Any, by_keyword: bool, keeps: bool) -> None:
        self._function, self._space = function, space
        self.job, self.code = ObjectiveJob(function, space, by_keyword, keeps), source_text(function)

    def read_space(self, probe: Probe) -> Space:
        return Space({})

    def describe(self, spec: Mapping[str, Any]) -> tuple[Point, dict[str, Any]]:
        """The point, and the parameters to show for it."""
        point = {label: to_plain(value) for label, value in spec.items()}
        names = self._space if isinstance(self._space, dict) and all(type(key) is str for key in self._space) else {}
        shown = dict(point)
        # A graph that calls the user's functions is left to the worker.
        for name, part in names.items():
            if _only_draws(part):
                with contextlib.suppress(Exception):
                    value = sys.modules["hyperopt"].space_eval(part, point)
                    shown = {label: each for label, each in shown.items() if label not in _labels(part)}
                    shown[name] = to_plain(value) if is_plain(value, 10_000) else label_of(value)
        return point, shown

    def fingerprint(self, hasher: Hasher) -> None:
        hasher.add("the code", self._function)
        hasher.add("the space", [(node.name, getattr(node, "obj", None)) for node in _nodes(self._space)])

    def as_it_is_now(self) -> Source:
        raise SetupError("This sweep came from lt.fmin. To go on, call lt.fmin again with the same trials=.")

    def reproduce(self, values: Mapping[str, str | int], seed: int) -> str:
        return "{" + ", ".join(f"{name!r}: {value}" for name, value in values.items()) + "}"


def _nodes(part: Any) -> list[Any]:
    from hyperopt import pyll

    return list(pyll.dfs(pyll.as_apply(part)))


def _labels(part: Any) -> set[str]:
    return {node.arg["label"].obj for node in _nodes(part) if node.name == "hyperopt_param"}


def _only_draws(part: Any) -> bool:
    from hyperopt import pyll

    built_in = (getattr(pyll.scope._impls.get(node.name), "__module__", None) or "builtins" for node in _nodes(part))
    return all(home.startswith(("hyperopt", "builtins", "_operator", "numpy")) for home in built_in) and not any(
        node.name == "call" for node in _nodes(part)
    )
