"""Raw hyperopt `hp.*` expressions as parameters."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from labtrials.core.dimensions import Choice, Dimension, Option, Prior, Range, make_options
from labtrials.core.errors import SetupError
from labtrials.core.labels import label_of
from labtrials.core.plain import canonical, holds, is_plain, to_plain
from labtrials.core.space import Axis, Condition, Declared, Parameter, Point

_DRAW = "hyperopt_param"


def is_expression(value: Any) -> bool:
    base = sys.modules.get("hyperopt.pyll.base")
    return base is not None and issubclass(type(value), base.Apply)


def as_parameter(name: str, value: Any) -> Parameter:
    if isinstance(value, Dimension):
        return Declared(name, value)
    return Expression(value) if holds(value, is_expression) else Declared.fixed(name, value)


def _draws(node: Any) -> list[Any]:
    from hyperopt import pyll

    return [each for each in pyll.dfs(node) if each.name == _DRAW]


def _label(draw: Any) -> str:
    return str(draw.arg["label"].obj)


def _text(node: Any) -> str:
    """Leaves out the bounds, so that an option keeps its label when a range inside it changes."""
    if node.name == "literal":
        return label_of(node.obj)
    if node.name == _DRAW:
        return f"<{_label(node)}>"
    if node.name in ("float", "int", "switch"):
        return _text(node.pos_args[0])
    inside = ", ".join([*map(_text, node.pos_args), *(f"{name}={_text(each)}" for name, each in node.named_args)])
    return f"({inside})" if node.name == "pos_args" else f"{node.name}({inside})"


def _arguments(draw: Any) -> dict[str, Any]:
    from hyperopt import pyll

    distribution = draw.arg["obj"]
    if _draws(distribution):
        raise SetupError(f"The range of {_label(draw)!r} depends on another draw. Only lt.fmin takes that.")
    given = {name: node for name, node in distribution.arg.items() if isinstance(node, pyll.Apply)}
    return {name: pyll.rec_eval(node) for name, node in given.items() if name not in ("rng", "size")}


def _numeric(draw: Any) -> Dimension:
    kind, arguments = draw.arg["obj"].name, _arguments(draw)
    if kind == "randint":
        low, high = arguments["low"], arguments.get("high")
        low, high = (0, low) if high is None else (low, high)
        return Range(int(low), int(high) - 1, 1, integer=True)
    first, second = (float(arguments[name]) for name in (("low", "high") if "uniform" in kind else ("mu", "sigma")))
    return Prior(kind, first, second, float(arguments["q"]) if "q" in arguments else None)


def suspicious_bounds(expression: Any) -> list[str]:
    """Warnings for each `hp.loguniform` that seems to have been given real bounds in place of logarithms."""
    from hyperopt import pyll

    warnings = []
    for draw in _draws(pyll.as_apply(expression)):
        if "loguniform" in draw.arg["obj"].name and not _draws(draw.arg["obj"]):
            low, high = (_arguments(draw)[name] for name in ("low", "high"))
            if low > 0 and (high > 30 or (low < 0.5 and high >= 10 * low)):
                warnings.append(
                    f"hp.{draw.arg['obj'].name}({_label(draw)!r}, {low}, {high}) draws from "
                    f"{math.exp(min(low, 700)):.4g} to {math.exp(min(high, 700)):.4g}: it takes logarithms. "
                    f"For {low} to {high}, give np.log({low}), np.log({high})."
                )
    return warnings


class Expression(Parameter):
    """Each draw in the graph is an axis. A choice's key is its option, not its index, so it survives reordering."""

    def __init__(self, value: Any) -> None:
        from hyperopt import pyll

        self.graph = pyll.as_apply(value)
        self._dimensions: dict[str, Dimension] = {}
        self._conditions: dict[str, list[Condition]] = {}
        self._branch_keys: dict[str, list[Any]] = {}
        self._walk(self.graph, {})
        if any(isinstance(each, Dimension) for each in self.literals()):
            raise SetupError("A hyperopt expression cannot hold one of labtrials' dimensions. Use hp.* for all of it.")

    def _walk(self, node: Any, condition: Condition) -> None:
        if node.name == "switch" and node.pos_args[0].name == _DRAW:
            draw, *branches = node.pos_args
            label = self._add(draw, self._choice(draw, branches), condition)
            for key, branch in zip(self._branch_keys[label], branches, strict=True):
                self._walk(branch, condition | {label: frozenset([canonical(key)])})
        elif node.name == _DRAW:
            self._add(node, _numeric(node), condition)
        else:
            for each in node.inputs():
                self._walk(each, condition)

    def _add(self, draw: Any, dimension: Dimension, condition: Condition) -> str:
        label = _label(draw)
        if repr(self._dimensions.setdefault(label, dimension)) != repr(dimension):
            raise SetupError(f"Two dimensions have the label {label!r}. Give each a label of its own.")
        self._conditions.setdefault(label, []).append(condition)
        return label

    def _choice(self, draw: Any, branches: list[Any]) -> Choice:
        options: dict[str, Option] = {}
        weights: dict[str, float] = {}
        keys = self._branch_keys[_label(draw)] = []
        chances = _arguments(draw).get("p", [1.0] * len(branches))
        for index, (branch, chance) in enumerate(zip(branches, chances, strict=True)):
            if branch.name == "literal" and is_plain(branch.obj):
                (option,) = make_options([branch.obj])
            else:
                text = _text(branch) if canonical(_text(branch)) not in options else f"{_text(branch)} #{index}"
                option = Option(text, text, text, plain=False)
            keys.append(option.key)
            options.setdefault(canonical(option.key), option)
            weights[canonical(option.key)] = weights.get(canonical(option.key), 0) + float(chance)
        return Choice(tuple(options.values()), tuple(weights.values()) if len(set(weights.values())) > 1 else None)

    def formula(self) -> str:
        """What is done with the draws."""
        return _text(self.graph)

    def literals(self) -> list[Any]:
        from hyperopt import pyll

        return [node.obj for node in pyll.dfs(self.graph) if node.name == "literal"]

    def axes(self, others: Mapping[str, Parameter]) -> dict[str, Axis]:
        return {
            label: Axis(dimension, tuple(self._conditions[label]) if all(self._conditions[label]) else ())
            for label, dimension in self._dimensions.items()
        }

    def real(self, point: Point) -> Any:
        from hyperopt import pyll

        memo = {}
        for draw in _draws(self.graph):
            if (label := _label(draw)) in point:
                keys = [*map(canonical, self._branch_keys.get(label, ()))]
                memo[draw] = keys.index(canonical(point[label])) if keys else point[label]
        value = pyll.rec_eval(self.graph, memo=memo, print_node_on_error=False)
        return to_plain(value) if is_plain(value) else value

    def stored(self, point: Point) -> tuple[Any, bool]:
        value = self.real(point)
        return (value, True) if is_plain(value) else (label_of(value), False)

    def locate(self, value: Any) -> Point:
        return self._match(self.graph, value)

    def _match(self, node: Any, value: Any) -> Point:
        parts: list[tuple[Any, Any]]
        if node.name == "literal" and (node.obj is value or label_of(node.obj) == label_of(value)):
            return {}
        if node.name == _DRAW:
            return {_label(node): self._dimensions[_label(node)].key_for(value)}
        if node.name in ("float", "int"):
            return self._match(node.pos_args[0], value)
        if node.name == "switch" and node.pos_args[0].name == _DRAW:
            label = _label(node.pos_args[0])
            for key, branch in zip(self._branch_keys[label], node.pos_args[1:], strict=True):
                try:
                    return {label: key} | self._match(branch, value)
                except SetupError:
                    continue
        if node.name == "dict" and isinstance(value, Mapping) and set(value) == set(dict(node.named_args)):
            parts = [(each, value[name]) for name, each in node.named_args]
        elif node.name == "pos_args" and isinstance(value, list | tuple) and len(value) == len(node.pos_args):
            parts = list(zip(node.pos_args, value, strict=True))
        else:
            raise SetupError(f"{value!r} cannot be matched to {self!r}.")
        return {label: key for part in parts for label, key in self._match(*part).items()}

    def __repr__(self) -> str:
        draws = ", ".join(f"{label}: {dimension!r}" for label, dimension in self._dimensions.items())
        return f"{_text(self.graph)} with {draws}"
