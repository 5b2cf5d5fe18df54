"""Which of the notebook's variables a cell reads before it has set them itself."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from labtrials.sources.call_graph import functions_in
from labtrials.system.modules import global_reads

_SHELL_CALLS = ("run_line_magic", "run_cell_magic", "system", "getoutput")
_TIMERS = ("time", "timeit", "prun", "capture")
_WORD = re.compile(r"[^\W\d]\w*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def mentioned(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


class Flow:
    """Walks a cell in the order that it runs. A function's body counts where the function is first used.

    With `loops_run`, the body of a loop or a `with` is taken to run to its end, as it nearly always does.
    """

    def __init__(
        self,
        namespace: Mapping[str, Any],
        transform: Callable[[str], str],
        given: Iterable[str],
        loops_run: bool = False,
    ) -> None:
        self._namespace, self._transform, self._loops_run = namespace, transform, loops_run
        self.needed: dict[str, None] = {}
        self.read: set[str] = set()
        self.stored = set(given)
        self.certain = set(given)
        """Set on every path to the point that the walk has reached."""
        self._bodies: dict[str, set[str]] = {}

    def walk(self, nodes: Iterable[ast.AST | None]) -> "Flow":
        for node in filter(None, nodes):
            getattr(self, f"_{type(node).__name__}", self._other)(node)
        return self

    def _read(self, name: str) -> None:
        queue = [name]
        for each in queue:
            more = set(self._bodies.get(each, ()))
            if each not in self.certain and each not in self.needed and each in self._namespace:
                self.needed[each] = None
                functions = functions_in(self._namespace[each])
                more.update(*(global_reads(f.__code__) for f in functions if f.__globals__ is self._namespace))
            queue += sorted(more.difference(queue))
        self.read.update(queue)

    def _store(self, name: str) -> None:
        self.stored.add(name)
        self.certain.add(name)

    def _maybe(self, nodes: Iterable[ast.AST | None]) -> set[str]:
        """Walks what may not run, and returns what would be certain if it did."""
        before = set(self.certain)
        self.walk(nodes)
        after, self.certain = self.certain, before
        return after

    def _other(self, node: ast.AST) -> None:
        if isinstance(node, _DEFINITIONS):
            self._definition(node)
        elif isinstance(node, _COMPREHENSIONS):
            stored = set(self.stored)
            loops = [part for each in node.generators for part in (each.iter, each.target, *each.ifs)]
            self._maybe([*loops, *((node.key, node.value) if isinstance(node, ast.DictComp) else [node.elt])])
            self.stored = stored
        else:
            self.walk(ast.iter_child_nodes(node))

    def _Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._store(node.id)
        else:
            self._read(node.id)

    def _alias(self, node: ast.alias) -> None:
        self._store(bound_by(node))

    def _Assign(self, node: ast.Assign) -> None:
        self.walk([node.value, *node.targets])

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        self.walk([node.annotation, *([node.value, node.target] if node.value else [])])

    def _NamedExpr(self, node: ast.NamedExpr) -> None:
        self.walk([node.value, node.target])

    def _AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self._read(node.target.id)
        self.walk([node.value, node.target])

    def _If(self, node: ast.If) -> None:
        self.walk([node.test])
        self.certain = self._maybe(node.body) & self._maybe(node.orelse)

    def _For(self, node: ast.For | ast.AsyncFor) -> None:
        self.walk([node.iter])
        self._usually([node.target, *node.body], surely=_is_never_empty(node.iter))
        self._maybe(node.orelse)

    _AsyncFor = _For

    def _While(self, node: ast.While) -> None:
        self.walk([node.test])
        self._usually(node.body, surely=isinstance(node.test, ast.Constant) and bool(node.test.value))
        self._maybe(node.orelse)

    def _With(self, node: ast.With | ast.AsyncWith) -> None:
        self.walk(node.items)
        self._usually(node.body, surely=not any("suppress" in ast.unparse(each) for each in node.items))

    _AsyncWith = _With

    def _BoolOp(self, node: ast.BoolOp) -> None:
        self.walk(node.values[:1])
        self._usually(node.values[1:], surely=False)

    def _IfExp(self, node: ast.IfExp) -> None:
        self.walk([node.test])
        for branch in (node.body, node.orelse):
            self._usually([branch], surely=False)

    def _usually(self, body: Sequence[ast.AST], surely: bool) -> None:
        """`surely` if the body is sure to begin."""
        jumps = any(isinstance(each, ast.Break | ast.Continue) for part in body for each in ast.walk(part))
        if self._loops_run or (surely and not jumps):
            self.walk(body)
        else:
            self._maybe(body)

    def _Try(self, node: ast.Try | ast.TryStar) -> None:
        paths = [self._maybe([*node.body, *node.orelse]), *(self._maybe([each]) for each in node.handlers)]
        self.certain = set.intersection(*paths)
        self.walk(node.finalbody)

    _TryStar = _Try

    def _ExceptHandler(self, node: ast.ExceptHandler) -> None:
        self.certain.update(filter(None, [node.name]))
        self.walk([node.type, *node.body])

    def _match_case(self, node: ast.match_case) -> None:
        self._maybe(ast.iter_child_nodes(node))

    def _Lambda(self, node: ast.Lambda) -> None:
        self.walk([node.args])
        for name in sorted(self._body_reads(ast.Expr(node))):
            self._read(name)

    def _definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        self._store(node.name)
        self._bodies[node.name] = self._body_reads(node)
        header = [*node.bases, *node.keywords] if isinstance(node, ast.ClassDef) else [node.args, node.returns]
        self.walk([*node.decorator_list, *header])
        if isinstance(node, ast.ClassDef):
            for name in sorted(set().union(*(mentioned(e) for e in node.body if not isinstance(e, _DEFINITIONS)))):
                if name in self._bodies[node.name]:
                    self._read(name)

    def finish(self) -> "Flow":
        """A function that the cell never names again may still be called, through a decorator for one."""
        for name in self._bodies:
            self._read(name)
        return self

    def _body_reads(self, node: ast.stmt) -> set[str]:
        module = ast.fix_missing_locations(ast.Module([node], []))
        code = compile(module, "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        texts = [text for each in ast.walk(node) if isinstance(each, ast.Call) for text in _code_in_strings(each)]
        return set(global_reads(code)).union(*map(_WORD.findall, texts))

    def _Call(self, node: ast.Call) -> None:
        self.walk(ast.iter_child_nodes(node))
        for text in _code_in_strings(node):
            try:
                self.walk(ast.parse(self._transform(text)).body)
            except SyntaxError:
                for name in _WORD.findall(text):
                    self._read(name)

    def _Subscript(self, node: ast.Subscript) -> None:
        self.walk(ast.iter_child_nodes(node))
        if isinstance(node.slice, ast.Constant) and ast.unparse(node.value) == "globals()":
            self._read(str(node.slice.value))


def _is_never_empty(iterable: ast.expr) -> bool:
    if isinstance(iterable, ast.List | ast.Tuple):
        return any(not isinstance(each, ast.Starred) for each in iterable.elts)
    return bool(re.fullmatch(r"range\([1-9]\d*\)", ast.unparse(iterable)))


def _code_in_strings(call: ast.Call) -> list[str]:
    """Code that hides in the strings of a `%magic`, a `!command`, `eval` or pandas' `query`."""
    name = getattr(call.func, "attr", getattr(call.func, "id", None))
    texts = [each.value for each in call.args if isinstance(each, ast.Constant) and isinstance(each.value, str)]
    if name in _SHELL_CALLS and texts[:1] and texts[0] in _TIMERS:
        return texts[1:]
    if name in _SHELL_CALLS:
        return [braced or word for text in texts for braced, word in re.findall(r"\{([^{}]+)\}|\$(\w+)", text)]
    if name in ("eval", "exec") and isinstance(call.func, ast.Name):
        return texts[:1]
    return [word for text in texts for word in re.findall(r"@(\w+)", text)] if name in ("query", "eval") else []
