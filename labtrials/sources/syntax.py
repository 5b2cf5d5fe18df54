"""The syntax trees of the user's functions, for what can be told from code without running it."""

import ast
import functools
import inspect
import linecache
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from labtrials.system.modules import closure_of, is_library_file

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Definition(NamedTuple):
    node: FunctionNode
    namespace: Mapping[str, Any]
    """What its free names stand for."""


@functools.lru_cache(maxsize=32)
def _functions_in(text: str) -> list[FunctionNode]:
    # A cell's magics are no Python, and a definition does not depend on them.
    lines = (
        line[: -len(line.lstrip())] + "pass" if line.lstrip().startswith(("%", "!")) else line
        for line in text.split("\n")
    )
    for source in (text, "\n".join(lines)):
        try:
            return [node for node in ast.walk(ast.parse(source)) if isinstance(node, FunctionNode)]
        except (SyntaxError, ValueError):
            continue
    return []


def definition_of(function: Any) -> Definition | None:
    """None for a library's function, and for one whose source is gone or cannot be told from another's."""
    function = function.func if isinstance(function, functools.partial) else function
    function = getattr(function, "__func__", function) if isinstance(function, types.MethodType) else function
    function = inspect.unwrap(function) if isinstance(function, types.FunctionType) else None
    if not isinstance(function, types.FunctionType) or is_library_file(function.__code__.co_filename):
        return None
    code = function.__code__
    nodes = [
        node
        for node in _functions_in("".join(linecache.getlines(code.co_filename)))
        if getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    if len(nodes) > 1:  # Lambdas on one line.
        ends = {(line, column) for _, line, _, column in code.co_positions()}
        nodes = [node for node in nodes if (node.end_lineno, node.end_col_offset) in ends][:1]
    captured = dict(zip(code.co_freevars, closure_of(function), strict=False))
    return Definition(nodes[0], function.__globals__ | captured) if nodes else None


def own_nodes(body: Any) -> Iterator[ast.AST]:
    """In the order of the source, without what stands inside other definitions."""
    for node in body if isinstance(body, list) else [body]:
        yield node
        if not isinstance(node, FunctionNode | ast.ClassDef):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def named_object(node: ast.expr, namespace: Mapping[str, Any]) -> Any:
    """What a name or a module's attribute stands for, or None. No attribute hook is run."""
    if isinstance(node, ast.Name):
        return namespace.get(node.id)
    owner = named_object(node.value, namespace) if isinstance(node, ast.Attribute) else None
    return (
        vars(owner).get(node.attr) if isinstance(node, ast.Attribute) and isinstance(owner, types.ModuleType) else None
    )


def called_function(callee: ast.expr, body: Any, namespace: Mapping[str, Any]) -> Definition | None:
    """The user's function that a call in `body` goes to."""
    for node in own_nodes(body) if isinstance(callee, ast.Name) else ():
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == getattr(callee, "id", None):
            return Definition(node, namespace)
    return definition_of(named_object(callee, namespace))
