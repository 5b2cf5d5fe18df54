"""Where the dimensions of a statement stand, and the names that they get from that."""

import ast
import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

Kind = Literal["dimension", "suggest", "ready-made", "dict", "own space"] | None
"""The last three are a call of `lt.space`, a dict of dimensions, and a call that takes a space for itself."""

Node = TypeVar("Node", bound=ast.AST)
_MAY_NOT_RUN = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Site:
    node: ast.expr
    """What the value takes the place of: the dimension, or the call of `lt.suggest`."""
    dimension: ast.expr
    name: ast.expr | None
    certain: bool
    """Each trial reaches it, once, and it reads nothing that its own statement sets."""
    is_a_space: bool = False
    """It is a dict of dimensions, which are named by their keys."""
    path: str = ""
    """Its name after those of all that holds it, as in "cfg.head.dropout"."""

    @property
    def constant_name(self) -> str | None:
        name = self.name
        return name.value if isinstance(name, ast.Constant) and isinstance(name.value, str) else None


def _key(key: ast.expr | None) -> ast.expr | None:
    is_text = (
        isinstance(key.value, str) if isinstance(key, ast.Constant) else not isinstance(key, ast.Slice | ast.Tuple)
    )
    return key if is_text else None


def _assigned(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[ast.expr | None, ast.expr | None]]:
    match target, value:
        case (ast.Name(name) | ast.Attribute(attr=name), _):
            yield value, ast.Constant(name)
        case (ast.Subscript(slice=key), _):
            yield value, _key(key)
        case (ast.Tuple(targets) | ast.List(targets), ast.Tuple(values) | ast.List(values)):
            if len(targets) == len(values) and not any(isinstance(each, ast.Starred) for each in (*targets, *values)):
                for pair in zip(targets, values, strict=True):
                    yield from _assigned(*pair)
        case (ast.Tuple(targets), _) if all(isinstance(each, ast.Name) for each in targets):
            yield value, ast.Constant("_".join(map(ast.unparse, targets)))


def _holders(target: ast.expr) -> list[str]:
    """The names before the last in a target such as `cfg["head"].dropout`."""
    holder = target.value if isinstance(target, ast.Attribute | ast.Subscript) else None
    match holder:
        case ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(name)):
            return [*_holders(holder), str(name)]
    return []


def _receivers(node: ast.AST, name: ast.expr | None) -> Iterator[tuple[ast.expr | None, ast.expr | None]]:
    """The children of a node that are given a name, with that name."""
    match node:
        case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value):
            yield from _assigned(target, value)
        case ast.keyword(str(keyword), value):
            yield value, ast.Constant(keyword)
        case ast.Dict(keys, values):
            yield from zip(values, map(_key, keys), strict=True)
        case ast.DictComp(key, value):
            yield value, _key(key)
        case ast.IfExp(_, body, orelse):
            yield from ((body, name), (orelse, name))
        case ast.arguments():
            positional = zip(reversed(node.defaults), reversed([*node.posonlyargs, *node.args]), strict=False)
            for default, argument in (*positional, *zip(node.kw_defaults, node.kwonlyargs, strict=True)):
                yield default, ast.Constant(argument.arg)


def _always_run(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.For(iter=test) | ast.BoolOp(values=[test, *_]):
            return [test]
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Expr():
            return list(ast.iter_child_nodes(node))
    return [] if isinstance(node, (ast.stmt, *_MAY_NOT_RUN)) else list(ast.iter_child_nodes(node))


def _unpacked_in(statement: ast.stmt) -> Iterator[ast.expr]:
    """Yields what stands after `**`."""
    for node in ast.walk(statement):
        if isinstance(node, ast.keyword) and node.arg is None:
            yield node.value
        elif isinstance(node, ast.Dict):
            yield from (value for key, value in zip(node.keys, node.values, strict=True) if key is None)


def sites_in(statement: ast.stmt, kind_of: Callable[[ast.expr, bool], Kind]) -> Iterator[Site]:
    """`kind_of` is also told whether the expression has a name."""

    names: dict[ast.AST | None, ast.expr | None] = {}
    unpacked = set(_unpacked_in(statement))

    def walk(node: ast.AST, certain: bool, path: list[str]) -> Iterator[Site]:
        name = names.get(node)
        path = _holders(node.targets[0]) if isinstance(node, ast.Assign) else path
        path = [*path, str(name.value)] if isinstance(name, ast.Constant) else path
        kind = kind_of(node, name is not None) if isinstance(node, ast.expr) else None
        if kind == "dimension" and isinstance(node, ast.expr):
            yield Site(node, node, name, certain, path=".".join(path))
        elif kind == "suggest" and isinstance(node, ast.Call):
            given = dict(zip(("name", "dimension"), node.args, strict=False)) | {
                str(each.arg): each.value for each in node.keywords
            }
            if given.keys() == {"name", "dimension"} and kind_of(given["dimension"], False) == "dimension":
                yield Site(node, given["dimension"], given["name"], certain)
        elif isinstance(node, ast.expr) and (kind == "ready-made" or (kind == "dict" and node in unpacked)):
            yield Site(node, node, None, certain, is_a_space=True)
        elif kind in (None, "dict"):
            names.update(_receivers(node, name))
            sure = set(_always_run(node) if certain else ())
            for child in ast.iter_child_nodes(node):
                yield from walk(child, child in sure, path)

    return walk(statement, not any(isinstance(each, ast.NamedExpr) for each in ast.walk(statement)), [])


def replaced(node: Node, replacements: Mapping[ast.AST, ast.expr]) -> Node:
    """With other expressions in the place of some. The node itself stays as it is."""
    made = {id(old): ast.copy_location(replacements[old], old) for old in ast.walk(node) if old in replacements}
    return copy.deepcopy(node, made) if made else node
