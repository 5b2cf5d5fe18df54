"""Rewriting a cell so that a refit's keys and fields, such as `cfg.epochs`, hold whatever the cell sets them to."""

import ast
import copy
import re
from collections.abc import Collection, Iterator

from labtrials.sources.cells.job import FIELDS

_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)
_OWN_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _holders_set_by(statement: ast.stmt) -> set[str]:
    """The names that it assigns to, whose keys or attributes it assigns to, or that it calls `update` on."""
    if isinstance(statement, ast.Expr):
        return set(re.findall(r"^(\w+)\b.*\.update\(", ast.unparse(statement)))
    parts = ast.walk(statement) if isinstance(statement, _ASSIGNMENTS) else iter(())
    targets = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    return {re.split(r"[.\[]", ast.unparse(target))[0] for target in targets}


def _setters(block: list[ast.stmt], name: str) -> Iterator[tuple[list[ast.stmt], ast.stmt]]:
    """Each statement that sets the name or a part of it, with the block that it stands in."""
    for statement in block:
        if name in _holders_set_by(statement):
            yield block, statement
        for field in () if isinstance(statement, _OWN_SCOPES) else ("body", "handlers", "cases", "orelse", "finalbody"):
            yield from _setters(getattr(statement, field, []), name)


def _replacement(name: str, is_complete: bool, place: ast.stmt) -> ast.stmt:
    (assignment,) = ast.parse(f"{name} = {FIELDS}({name!r}, {name}, must_have={is_complete})").body
    for node in ast.walk(assignment):
        ast.copy_location(node, place)
    return assignment


def with_fields_replaced(body: list[ast.stmt], holders: Collection[str]) -> list[ast.stmt]:
    """A key may be set by a later line, so only after the last of those is a missing one an error."""
    body = copy.deepcopy(body) if holders else body
    for name in holders:
        setters = list(_setters(body, name))
        for block, statement in setters:
            block.insert(block.index(statement) + 1, _replacement(name, statement is setters[-1][1], statement))
        if setters:  # The last of them may lie on a branch that is not taken.
            body.append(_replacement(name, True, setters[-1][1]))
    return body
