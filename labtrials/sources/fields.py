"""Which fields of a config nothing reads, as when one is misspelt. It says so only where it can see every use."""

import ast
import inspect
from collections.abc import Collection, Mapping
from typing import Any

from labtrials.sources.call_graph import functions_in
from labtrials.sources.syntax import Definition, called_function, definition_of, named_object

_ONLY_SHOWS_IT = ("print", "repr", "str", "display", "pprint")
_MOST_FUNCTIONS = 200


class _LostFromSight(Exception):
    """The config goes whole to code that we cannot read, which may use any field."""


class _Uses:
    def __init__(self) -> None:
        self.read: set[str] = set()
        self.kept_as: set[str] = set()
        """The attributes under which the user's objects keep it."""
        self._followed: set[tuple[int, str]] = set()

    def follow(self, body: Any, written_as: str, namespace: Mapping[str, Any], owner: Any = None) -> None:
        """`written_as` is the config's name in this code, which is a method of the class `owner` if that is given."""
        statements = body if isinstance(body, list) else [body]
        if not statements or (id(statements[0]), written_as) in self._followed:
            return
        self._followed.add((id(statements[0]), written_as))
        if len(self._followed) > _MOST_FUNCTIONS:
            raise _LostFromSight
        for parent in ast.walk(ast.Module([ast.Expr(body)] if isinstance(body, ast.expr) else statements, [])):
            for node in ast.iter_child_nodes(parent):
                is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
                if is_read and ast.unparse(node) == written_as:
                    self._use(node, parent, body, namespace, owner)

    def _use(self, node: ast.AST, parent: ast.AST, body: Any, namespace: Mapping[str, Any], owner: Any) -> None:
        match parent:
            case ast.Attribute(attr=field, ctx=context) | ast.Subscript(slice=ast.Constant(str(field)), ctx=context):
                self.read |= {field} if isinstance(context, ast.Load) else set()
            case ast.Assign(targets=[ast.Name(id=alias)]):
                self.follow(body, alias, namespace, owner)
            case ast.Assign(targets=[ast.Attribute(ast.Name(id="self"), attribute)]) if owner is not None:
                self._in_a_class(owner, attribute)
            case ast.FormattedValue():
                pass
            case ast.Call(func=callee, args=arguments) if node is not callee and not any(
                isinstance(e, ast.Starred) for e in arguments
            ):
                self._passed(callee, [*arguments].index(node), body, namespace)  # type: ignore[arg-type]
            case ast.keyword(arg=str(keyword)):
                calls = (each for line in (body if isinstance(body, list) else [body]) for each in ast.walk(line))
                call = next(each for each in calls if isinstance(each, ast.Call) and parent in each.keywords)
                self._passed(call.func, keyword, body, namespace)
            case _:
                raise _LostFromSight

    def _passed(self, callee: ast.expr, place: int | str, body: Any, namespace: Mapping[str, Any]) -> None:
        if getattr(callee, "id", None) in _ONLY_SHOWS_IT:
            return
        target = named_object(callee, namespace)
        owner = target if isinstance(target, type) else None
        definition = (
            definition_of(inspect.getattr_static(owner, "__init__"))
            if owner
            else called_function(callee, body, namespace)
        )
        if definition is None:
            raise _LostFromSight
        arguments = definition.node.args
        positional = [each.arg for each in (*arguments.posonlyargs, *arguments.args)][bool(owner) :]
        by_place = dict(enumerate(positional)) | {
            name: name for name in (*positional, *(e.arg for e in arguments.kwonlyargs))
        }
        if place not in by_place:
            raise _LostFromSight
        self.follow(definition.node.body, by_place[place], definition.namespace, owner)

    def _in_a_class(self, owner: Any, attribute: str) -> None:
        self.kept_as.add(attribute)
        for definition in filter(None, map(definition_of, functions_in(owner))):
            self.follow(definition.node.body, f"self.{attribute}", definition.namespace, owner)


def _reached(values: Collection[Any]) -> list[Definition]:
    """The user's functions that these may lead to."""
    queue, found = list(values), dict[int, Definition]()
    for value in queue:
        for function in functions_in(value):
            if id(function) not in found and len(found) < _MOST_FUNCTIONS and (definition := definition_of(function)):
                found[id(function)] = definition
                names = (node for node in ast.walk(definition.node) if isinstance(node, ast.Name | ast.Attribute))
                queue += [each for node in names if callable(each := named_object(node, definition.namespace))]
    return list(found.values())


def unread_fields(
    fields: Collection[str], config: str, value: Any, body: Any, namespace: Mapping[str, Any], is_global: bool
) -> list[str]:
    """Of the config that `body` has under this name. `value` is that, or None if the code makes it itself."""
    uses, statements = _Uses(), body if isinstance(body, list) else [body]
    called = (
        named_object(node, namespace)
        for each in statements
        for node in ast.walk(each)
        if isinstance(node, ast.Name | ast.Attribute)
    )
    reached = _reached([each for each in called if callable(each)])
    try:
        uses.follow(body, config, namespace)
        for definition in reached if is_global else ():
            uses.follow(definition.node.body, config, definition.namespace)
    except _LostFromSight:
        return []
    # A method of the config, such as `get` or `items`, may read any field. So may code that gets it from its holder.
    members = dir(type(value)) if value is not None else dir(dict)
    if hasattr(type(value), "__post_init__") or any(
        name in members and not _is_a_field(value, name) for name in uses.read
    ):
        return []
    everything = [*statements, *(each.node for each in reached)]
    elsewhere = {
        node.attr
        for each in everything
        for node in ast.walk(each)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
    }
    return [field for field in fields if field not in uses.read and not (uses.kept_as and field in elsewhere)]


def _is_a_field(value: Any, name: str) -> bool:
    member = inspect.getattr_static(type(value), name, None) if value is not None else len
    return not callable(member) and not isinstance(member, property) and not name.startswith("__")
