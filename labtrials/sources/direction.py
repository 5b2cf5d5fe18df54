"""Whether the number that a cell or function comes to is one of which more is better, going by its code.

A worker also sees what the known metric functions return. This reading is for all that they cannot show: an accuracy
worked out by hand, a rounded one, or one with a penalty taken off.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from labtrials.scoring import names
from labtrials.sources.syntax import Definition, called_function, definition_of, named_object, own_nodes

Direction = bool | None
"""True if more is better, and None if nothing tells."""

_KEEPS_THE_DIRECTION = {
    *("float", "round", "mean", "nanmean", "fmean", "average", "median", "max", "min", "sum", "sqrt", "item"),
    *("numpy", "cpu", "detach", "tolist", "array", "asarray", "stack", "tensor", "astype", "double", "to"),
    *("compute", "result"),
}
_SCORERS = frozenset(("score", "cross_val_score", "test_score", "mean_test_score", "correct", "corrects"))
_GAINS_AT = {
    "precision_recall_fscore_support": (0, 1, 2),
    **dict.fromkeys(("spearmanr", "pearsonr", "kendalltau", "corrcoef"), (0,)),
}
"""The functions that return several numbers, and which of them are gains."""
_COUNTS = ("mean", "sum", "average")
_ALSO_PLAIN_NAMES = ("f1", "r2", "map", "kappa", "dice", "precision")
"""They count only as variables that are given a ratio or the result of a call that compares two things."""
_DEEPEST, _MOST_ASSIGNMENTS, _MOST_STEPS = 4, 12, 500


def _agreed(directions: Iterable[Direction]) -> Direction:
    """A mixture is minimised, as any number of unknown meaning is, whatever name it is given."""
    known = {each for each in directions if each is not None}
    return all(known) if known else None


def _negated(direction: Direction) -> bool:
    """Whoever turns an unknown number round does so to have it minimised."""
    return direction is False


def _of_a_name(name: str) -> Direction:
    # An estimator's attributes, such as `best_score_` and `oob_score_`, are its scores.
    is_a_score = name.endswith("score_") or (name in _SCORERS and name != "score")
    return True if is_a_score else names.direction_of(name)


def _is_measured(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return isinstance(value.op, ast.Div) or (isinstance(value.op, ast.Sub) and _is_measured(value.right))
    return isinstance(value, ast.Call) and len(value.args) > 1 and not isinstance(value.args[0], ast.Constant)


class _Reader:
    def __init__(self, body: Any, namespace: Mapping[str, Any], depth: int = 0) -> None:
        self._body, self._namespace, self._depth = body, namespace, depth
        self._nodes = list(own_nodes(body))
        self._being_read: dict[str, Direction] = {}
        """The variables whose assignments are being read, and what each was before the present one."""
        self._steps = 0
        self._is_counting = False
        """Whether a comparison stands for the share of predictions that are right, or wrong."""

    def returned(self, part: int | str | None = None) -> Direction:
        """Of a function's value, or of that part of it."""
        values = [node.value for node in self._nodes if isinstance(node, ast.Return) and node.value]
        return _agreed(self.of(each, part) for each in (values if isinstance(self._body, list) else [self._body]))

    def logged_score(self) -> Direction:
        return _agreed(
            self.of(node.value) for node in self._nodes if isinstance(node, ast.keyword) and node.arg == "score"
        )

    def _assignments(self, name: str) -> Iterator[tuple[ast.expr, int | None]]:
        """What the variable is given, and which part of that."""
        for node in self._nodes:
            match node:
                case ast.Assign(targets=[ast.Tuple(elts=targets)], value=value):
                    yield from (
                        (value, index) for index, each in enumerate(targets) if getattr(each, "id", None) == name
                    )
                case ast.Assign(targets=[*_, ast.Name(id=target)], value=value) if target == name:
                    yield value, None
                case ast.NamedExpr(ast.Name(id=target), value) | ast.AnnAssign(
                    ast.Name(id=target), _, ast.expr() as value
                ) if target == name:
                    yield value, None
                case ast.AugAssign(ast.Name(id=target), operator, value) if target == name:
                    yield ast.BinOp(ast.Name(name), operator, value), None
                case ast.Call(ast.Attribute(ast.Name(id=target), "append"), [value]) if target == name:
                    yield value, None

    def variable(self, name: str, part: int | str | None = None) -> Direction:
        """Its last assignment counts, unless that is a constant. Its name counts where none of them tells."""
        if name in self._being_read:
            return self._being_read[name]
        found: Direction = None
        assignments = [*self._assignments(name)][-_MOST_ASSIGNMENTS:]
        for value, index in assignments:
            self._being_read[name] = found
            found = found if isinstance(value, ast.Constant) else self.of(value, part if index is None else index)
        self._being_read.pop(name, None)
        may_be_plain = name in _ALSO_PLAIN_NAMES and not any(_is_measured(value) for value, _ in assignments)
        return found if found is not None or may_be_plain or isinstance(part, str) else _of_a_name(name)

    def of(self, node: ast.expr, part: int | str | None = None) -> Direction:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return None
        match node:
            case ast.Name(id=name):
                return self.variable(name, part)
            case ast.Call():
                return self._call(node, part)
            case ast.Dict(keys, values):
                return _agreed(
                    self.of(each)
                    for key, each in zip(keys, values, strict=True)
                    if getattr(key, "value", None) == (part or "score")
                )
            case ast.Tuple(elts=items) if isinstance(part, int):
                return self.of(items[part]) if -len(items) <= part < len(items) else None
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return _agreed(map(self.of, items))
            case (
                ast.ListComp(elt=inner)
                | ast.GeneratorExp(elt=inner)
                | ast.NamedExpr(value=inner)
                | ast.Await(value=inner)
            ):
                return self.of(inner)
            case ast.IfExp(_, body, otherwise):
                return _agreed([self.of(body), self.of(otherwise)])
            case ast.Subscript(value, ast.Constant(value=str(key))):
                return _of_a_name(key) if (inside := self.of(value, key)) is None else inside
            case ast.Subscript(value, index):
                position = index.value if isinstance(index, ast.Constant) and isinstance(index.value, int) else None
                return self.of(value, position)
            case ast.Attribute(value, "statistic"):
                return self.of(value)
            case ast.Attribute(attr=name):
                return _of_a_name(name)
            case ast.Compare(ops=[ast.Eq() | ast.NotEq() as test], comparators=[other]) if self._is_counting:
                return None if isinstance(other, ast.Constant) else isinstance(test, ast.Eq)
            case ast.UnaryOp(ast.USub(), operand):
                return _negated(self.of(operand))
            case ast.BinOp(left, operator, right):
                return self._arithmetic(left, operator, right)
        return None

    def _arithmetic(self, left: ast.expr, operator: ast.operator, right: ast.expr) -> Direction:
        first, second = self.of(left), self.of(right)
        if isinstance(operator, ast.Sub | ast.Div) and isinstance(left, ast.Constant):
            return None if second is None else not second
        if isinstance(operator, ast.Sub):
            # With an unknown first term it may be a distance, or a loss with a bonus taken off.
            return None if first is None and second is None else first is True and second is not True
        if isinstance(operator, ast.Mult):
            for factor, other in ((left, second), (right, first)):
                if isinstance(factor, ast.Constant):
                    return other
                if isinstance(factor, ast.UnaryOp) and isinstance(factor.operand, ast.Constant):
                    return _negated(other)
            return None if None in (first, second) else _agreed([first, second])
        if isinstance(operator, ast.Add):
            return _agreed([first, second])
        return first if isinstance(operator, ast.Div) else None

    def _call(self, call: ast.Call, part: int | str | None) -> Direction:
        callee = call.func
        name = getattr(callee, "attr", None) or getattr(callee, "id", "")
        if name in _KEEPS_THE_DIRECTION:
            is_a_method = isinstance(callee, ast.Attribute) and named_object(callee, self._namespace) is None
            receiver = [callee.value] if is_a_method and isinstance(callee, ast.Attribute) else []
            was_counting, self._is_counting = self._is_counting, self._is_counting or name in _COUNTS
            found = _agreed([*map(self.of, [*receiver, *call.args[: 2 if name in ("max", "min") else 1]])])
            self._is_counting = was_counting
            return found
        definition = called_function(callee, self._body, self._namespace) if self._depth < _DEEPEST else None
        if definition and (inside := _reader_of(definition, self._depth + 1).returned(part)) is not None:
            return inside
        if isinstance(part, str):
            return None
        if name == "eq" or (name == "score" and isinstance(callee, ast.Attribute)):
            return True
        target = named_object(callee, self._namespace)
        real_name = getattr(target, "__name__", name) if callable(target) and definition is None else name
        if real_name in _GAINS_AT:
            return True if part in (None, *_GAINS_AT[real_name]) else None
        if real_name in _ALSO_PLAIN_NAMES:
            return None
        return _of_a_name(real_name) if part is None or real_name in _SCORERS else None


def _reader_of(definition: Definition, depth: int = 0) -> _Reader:
    return _Reader(definition.node.body, definition.namespace, depth)


def function_reads_as_maximized(function: Any) -> bool:
    if (definition := definition_of(function)) is None:
        return False
    reader = _reader_of(definition)
    found = reader.returned()
    return bool(reader.logged_score() if found is None else found)


def cell_reads_as_maximized(statements: list[ast.stmt], namespace: Mapping[str, Any]) -> bool:
    """By its last line, else by its `score`."""
    reader, last = _Reader(statements, namespace), statements[-1] if statements else None
    readings = [
        reader.of(last.value) if isinstance(last, ast.Expr) else None,
        reader.variable("score"),
        reader.logged_score(),
    ]
    return bool(next((each for each in readings if each is not None), False))
