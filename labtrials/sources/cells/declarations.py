"""Finding a cell's dimensions, without running any of it.

One that every trial reaches, with the same range, declares a parameter of the space. Any other is drawn when it is
reached, as by `lt.suggest`.
"""

import ast
import builtins
import importlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from labtrials.core.dimensions import CONSTRUCTORS, SUGGEST_FORM, Dimension
from labtrials.core.errors import SetupError
from labtrials.sources.cells.names import Flow, bound_by, mentioned
from labtrials.sources.cells.sites import Kind, Site, sites_in
from labtrials.sources.expressions import is_expression
from labtrials.system.modules import package_of
from labtrials.worker.suggestions import suggest

_UNKNOWN = object()
_TAKE_A_SPACE = ("sweep", "explore", "fmin", "SearchCV")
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
    statement: ast.stmt
    site: Site
    setup: tuple[ast.stmt, ...]
    """The earlier statements that it depends on."""
    harmless: bool
    """Evaluating it cannot change the kernel, so it needs no worker."""

    @property
    def has_its_own_line(self) -> bool:
        return single_assignment(self.statement) == (self.name, self.site.node)


def single_assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        if len(targets) == 1 and isinstance(targets[0], ast.Name):
            return targets[0].id, statement.value
    return None


def stores(statement: ast.stmt) -> set[str]:
    return Flow({}, str, ()).walk([statement]).stored


def _stored_names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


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


class _SameKey(Exception):
    """Two dimensions have one name, in different holders."""


class Reader:
    """`given` names the parameters from elsewhere, and `may_suggest` tells whether some code can come to lt.suggest."""

    def __init__(
        self, namespace: Mapping[str, Any], given: Sequence[str], may_suggest: Callable[[Sequence[ast.stmt]], bool]
    ) -> None:
        self._namespace, self._given, self._may_suggest = namespace, given, may_suggest
        self._by_path = set[str]()
        self._bound: dict[str, Any] = dict.fromkeys(given, _UNKNOWN)
        self._drawn = set(given)
        """The variables that hold a parameter."""
        self._earlier: list[tuple[ast.stmt, bool]] = []
        self._with_sites: set[ast.stmt] = set()
        self._local: set[str] = set()
        self.declarations: dict[str, Declaration] = {}
        self.sites: list[Site] = []
        """Those that declare nothing, less the calls of lt.suggest."""
        self.suggests = False

    def read(self, statements: list[ast.stmt]) -> "Reader":
        """Two dimensions under one key go by their paths. Others keep their short names."""
        while True:
            reader = Reader(self._namespace, self._given, self._may_suggest)
            reader._by_path = self._by_path
            try:
                return reader._read(statements)
            except _SameKey as clash:
                self._by_path.add(clash.args[0])

    def _read(self, statements: list[ast.stmt]) -> "Reader":
        for statement in statements:
            assignment, harmless = single_assignment(statement), self._harmless_statement(statement)
            value = self._resolve(assignment[1]) if assignment else _UNKNOWN
            self._bind_imports(statement)
            self._local = {node.arg for node in ast.walk(statement) if isinstance(node, ast.arg)}
            self._local |= _stored_names(assignment[1] if assignment else statement)
            declared = len(self.declarations)
            for site in sites_in(statement, self._kind):
                self._with_sites.add(statement)
                self._add(statement, site)
            calls = sum(isinstance(e, ast.Call) and self._resolve(e.func) is suggest for e in ast.walk(statement))
            new = list(self.declarations.values())[declared:]
            self.suggests |= calls > sum(each.site.node is not each.site.dimension for each in new)
            imported = {bound_by(node) for node in ast.walk(statement) if isinstance(node, ast.alias)}
            self._bound |= dict.fromkeys(
                stores(statement) - imported, _UNKNOWN if statement in self._with_sites else value
            )
            if new and new[0].has_its_own_line:
                self._drawn.add(new[0].name)
            else:
                self._earlier.append((statement, harmless))
        return self

    def _kind(self, node: ast.expr, named: bool) -> Kind:
        called = node.func if isinstance(node, ast.Call) else None
        if mentioned(called or node) & self._local and not (named and self._is_hyperopt_graph(node)):
            return None
        if called and self._resolve(called) is suggest:
            return "suggest"
        if called and self._is_called(called, _TAKE_A_SPACE):
            return "own space"
        if called and self._is_called(called, ("space",)):
            return "ready-made"
        value = self._resolve(node)
        if type(value) is dict and any(issubclass(type(each), Dimension) for each in value.values()):
            return "dict"
        is_one = self._is_ours(node) or (self._is_hyperopt_graph(node) if named else self._is_hyperopts(node))
        return "dimension" if is_one else None

    def _is_called(self, function: ast.expr, names: Sequence[str]) -> bool:
        """Whether it is a function of ours or of hyperopt's by one of these names. Ours are imported only on use."""
        if isinstance(function, ast.Attribute) and self._resolve(function.value) is sys.modules["labtrials"]:
            return function.attr in names
        found = self._resolve(function)
        is_definition = isinstance(found, type | types.FunctionType)
        return is_definition and package_of(found) in ("labtrials", "hyperopt") and found.__name__ in names

    def _add(self, statement: ast.stmt, site: Site) -> None:
        if site.is_a_space:
            self.sites.append(site)
            return
        if site.constant_name in self._by_path and site.path:
            site = replace(site, name=ast.Constant(site.path))
        where, name = f"Line {site.node.lineno}: {ast.unparse(site.dimension)}", site.constant_name
        explicit, ours = site.node is not site.dimension, self._is_ours(site.dimension)
        if site.name is None:
            raise SetupError(f"{where} is a dimension, and has no name there. {SUGGEST_FORM}")
        if name in self.declarations and site.certain and not explicit:
            line = self.declarations[name].site.node.lineno
            if name not in self._by_path and site.path != self.declarations[name].site.path:
                raise _SameKey(name)
            raise SetupError(f"{where} is named {name!r}, and so is the dimension in line {line}. {SUGGEST_FORM}")
        if name and site.certain and name not in self.declarations and not (explicit and name in self._drawn):
            setup, wanted, harmless = self._setup(site.dimension)
            varies = wanted & self._drawn or self._with_sites.intersection(setup)
            if not varies and not self._may_suggest([*setup, ast.Expr(site.dimension)]):
                self.declarations[name] = Declaration(name, statement, site, setup, harmless)
                return
        if not ours:
            raise SetupError(
                f"{where} is hyperopt's, and works only where every trial reaches it, with the same range. "
                "Use lt.uniform, lt.loguniform, lt.integer or lt.choice there."
            )
        self.sites += [] if explicit else [site]

    def _setup(self, expression: ast.expr) -> tuple[tuple[ast.stmt, ...], set[str], bool]:
        """The earlier statements that it depends on, the names that all these read, and whether all are harmless."""
        wanted, setup, harmless = self._reads(expression), [], self._harmless(expression)
        assigned = {each[0] for statement, _ in self._earlier if (each := single_assignment(statement))}
        for earlier, earlier_harmless in reversed(self._earlier):
            # A call such as `lt.log(...)` or `np.random.seed(...)` does not change what `lt` or `np` is.
            changed = stores(earlier) | {each for each in _changes(earlier, assigned) if not self._is_module(each)}
            if changed & wanted or "*" in changed:
                setup.append(earlier)
                wanted |= self._reads(earlier)
                harmless &= earlier_harmless
        return tuple(reversed(setup)), wanted, harmless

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

    def _is_hyperopt_graph(self, node: ast.AST) -> bool:
        """Draws, and the arithmetic, containers and `scope` calls that hyperopt builds from them."""
        joins = isinstance(node, ast.BinOp | ast.UnaryOp | ast.Dict | ast.List | ast.Tuple) or (
            isinstance(node, ast.Call) and _is_pyll_function(self._resolve(node.func))
        )
        return self._is_hyperopts(node) or (joins and any(map(self._is_hyperopt_graph, ast.iter_child_nodes(node))))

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
