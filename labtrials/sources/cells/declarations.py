"""Finding the lines of a cell that declare parameters, without running any of it."""

import ast
import builtins
import importlib
import sys
import types
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

from labtrials.core.dimensions import CONSTRUCTORS, DECLARATION_FORM, Dimension
from labtrials.core.errors import SetupError
from labtrials.sources.cells.names import Flow, bound_by, mentioned
from labtrials.sources.expressions import is_expression

_UNKNOWN = object()
_ALWAYS_IMPORTABLE = ("labtrials", "hyperopt", "math")
_HARMLESS_CALLS = {
    "builtins": {
        "range",
        "len",
        "int",
        "float",
        "str",
        "min",
        "max",
        "round",
        "abs",
        "list",
        "tuple",
        "dict",
        "sorted",
    },
    "numpy": {"log", "log2", "log10", "exp", "sqrt", "arange", "linspace", "logspace", "geomspace", "array"},
}


@dataclass(frozen=True)
class Declaration:
    name: str
    statement: ast.Assign | ast.AnnAssign
    expression: ast.expr
    setup: tuple[ast.stmt, ...]
    """The earlier statements that it depends on."""
    harmless: bool
    """Evaluating it cannot change the kernel, so it needs no worker."""


def single_assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if len(targets) == 1 and isinstance(targets[0], ast.Name):
            return targets[0].id, statement.value
    return None


def stores(statement: ast.stmt) -> set[str]:
    return Flow({}, str, ()).walk([statement]).stored


def _changes(statement: ast.stmt, assigned: Set[str]) -> set[str]:
    """The names that a statement binds, or may change: by an item, a method, or if `assigned`, as an argument."""
    changed = stores(statement)
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed |= mentioned(node.value)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            function = node.value.func
            changed |= mentioned(function.value) if isinstance(function, ast.Attribute) else set()
            if getattr(function, "id", None) not in ("print", "display"):
                changed |= {each.id for each in node.value.args if isinstance(each, ast.Name)} & assigned
    return changed


def _module(name: str) -> Any:
    if name.partition(".")[0] in _ALWAYS_IMPORTABLE:
        try:
            return importlib.import_module(name)
        except ImportError:
            return _UNKNOWN
    return sys.modules.get(name, _UNKNOWN)


def _is_hyperopt_function(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and value.__module__ == "hyperopt.pyll_utils"


def _is_pyll_function(value: Any) -> bool:
    return type(value).__module__ == "hyperopt.pyll.base" and type(value).__name__ == "SymbolTableEntry"


class Reader:
    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._namespace = namespace
        self._bound: dict[str, Any] = {}
        self._earlier: list[tuple[ast.stmt, bool]] = []
        self.declarations: dict[str, Declaration] = {}

    def read(self, statements: list[ast.stmt]) -> dict[str, Declaration]:
        for statement in statements:
            assignment = single_assignment(statement)
            if assignment and self._declares(assignment[1]):
                assert isinstance(statement, ast.Assign | ast.AnnAssign)
                self._declare(statement, *assignment)
                continue
            harmless = self._harmless_statement(statement)
            value = self._resolve(assignment[1]) if assignment else _UNKNOWN
            self._bind_imports(statement)
            self._refuse_dimensions(statement)
            imported = {bound_by(node) for node in ast.walk(statement) if isinstance(node, ast.alias)}
            self._bound |= dict.fromkeys(stores(statement) - imported, value)
            self._earlier.append((statement, harmless))
        return self.declarations

    def _declare(self, statement: ast.Assign | ast.AnnAssign, name: str, expression: ast.expr) -> None:
        where = f"Line {statement.lineno}: {name}"
        if name in self.declarations:
            raise SetupError(f"{where} is declared a second time. Give each parameter one line.")
        wanted, setup, harmless = self._reads(expression), [], self._harmless(expression)
        assigned = {each[0] for statement, _ in self._earlier if (each := single_assignment(statement))}
        for earlier, earlier_harmless in reversed(self._earlier):
            # A call such as `lt.log(...)` or `np.random.seed(...)` does not change what `lt` or `np` is.
            changed = stores(earlier) | {each for each in _changes(earlier, assigned) if not self._is_module(each)}
            if changed & wanted or "*" in changed:
                setup.append(earlier)
                wanted |= self._reads(earlier)
                harmless &= earlier_harmless
        if drawn := sorted(wanted & self.declarations.keys()):
            raise SetupError(
                f"{where} depends on the parameter {drawn[0]}, but a dimension is the same in every trial. "
                f"Use when={{{drawn[0]!r}: ...}}, or declare a ratio and compute {name} from it."
            )
        self.declarations[name] = Declaration(name, statement, expression, tuple(reversed(setup)), harmless)
        self._bound[name] = _UNKNOWN

    def _reads(self, node: ast.AST) -> set[str]:
        """With the globals of the notebook's functions that it calls."""
        return mentioned(node) | Flow(self._namespace, str, ()).walk([node]).read

    def _is_module(self, name: str) -> bool:
        aliases = (node for each, _ in self._earlier for node in ast.walk(each) if isinstance(node, ast.alias))
        return isinstance(self._resolve(ast.Name(name)), types.ModuleType) or name in map(bound_by, aliases)

    def _bind_imports(self, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if isinstance(node, ast.Import):
                    module = _module(alias.name)
                    self._bound[bound_by(alias)] = module if alias.asname else _module(bound_by(alias))
                elif isinstance(node, ast.ImportFrom):
                    members = getattr(_module(node.module or ""), "__dict__", {})
                    self._bound |= (
                        members if alias.name == "*" else {bound_by(alias): members.get(alias.name, _UNKNOWN)}
                    )

    def _resolve(self, node: ast.AST) -> Any:
        """What a name, an attribute or an item is, where that can be told without running anything."""
        if isinstance(node, ast.Name):
            scopes = (self._bound, self._namespace, vars(builtins))
            return next((scope[node.id] for scope in scopes if node.id in scope), _UNKNOWN)
        if isinstance(node, ast.Attribute):
            members = getattr(owner := self._resolve(node.value), "__dict__", {})
            if isinstance(owner, types.ModuleType) or type(owner).__module__ in ("hyperopt.pyll.base", "types"):
                return members.get(node.attr, _UNKNOWN)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            owner = self._resolve(node.value)
            return owner.get(node.slice.value, _UNKNOWN) if type(owner) is dict else _UNKNOWN
        return _UNKNOWN

    def _is_ours(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return any(self._resolve(node.func) is constructor for constructor in CONSTRUCTORS)
        return issubclass(type(self._resolve(node)), Dimension)

    def _is_hyperopts(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return _is_hyperopt_function(self._resolve(node.func))
        return is_expression(self._resolve(node))

    def _declares(self, expression: ast.AST) -> bool:
        return self._is_ours(expression) or self._is_hyperopt_graph(expression)

    def _is_hyperopt_graph(self, node: ast.AST) -> bool:
        """Draws, and the arithmetic, containers and `scope` calls that hyperopt builds from them."""
        joins = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Dict | ast.List | ast.Tuple) or (
            isinstance(node, ast.Call) and _is_pyll_function(self._resolve(node.func))
        )
        return self._is_hyperopts(node) or (joins and any(map(self._is_hyperopt_graph, ast.iter_child_nodes(node))))

    def _refuse_dimensions(self, statement: ast.stmt) -> None:
        local = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
        local |= {n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        for node in (each for each in ast.walk(statement) if isinstance(each, ast.expr)):
            shadowed = mentioned(node.func if isinstance(node, ast.Call) else node) & local
            if not shadowed and (self._is_ours(node) or self._is_hyperopts(node)):
                raise SetupError(
                    f"Line {node.lineno}: {ast.unparse(node)} is a dimension, and cannot be used there. "
                    + DECLARATION_FORM
                )

    def _harmless_statement(self, statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Import):
            return all(_module(alias.name) is not _UNKNOWN for alias in statement.names)
        if isinstance(statement, ast.ImportFrom):
            members = getattr(_module(statement.module or ""), "__dict__", {})
            return all(alias.name in members or (alias.name == "*" and members) for alias in statement.names)
        assignment = single_assignment(statement)
        return assignment is not None and self._harmless(assignment[1])

    def _harmless(self, expression: ast.expr) -> bool:
        for node in ast.walk(expression):
            if isinstance(node, ast.Call) and not self._harmless_call(node):
                return False
            if isinstance(node, ast.Attribute) and self._resolve(node) is _UNKNOWN:
                return False
            if isinstance(node, ast.Name) and issubclass(type(self._resolve(node)), Iterator):
                return False
            if isinstance(node, ast.Await | ast.NamedExpr | ast.Lambda):
                return False
        return True

    def _harmless_call(self, call: ast.Call) -> bool:
        function = self._resolve(call.func)
        if self._is_ours(call) or _is_hyperopt_function(function) or _is_pyll_function(function):
            return True
        name = getattr(function, "__name__", "")
        homes = (home for home, names in _HARMLESS_CALLS.items() if name in names)
        return any(getattr(sys.modules.get(home), name, None) is function for home in (*homes, "math"))
