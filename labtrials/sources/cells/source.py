"""A `%%trial` cell as the source of a sweep."""

import ast
import copy
import io
import linecache
import re
import sys
import tokenize
import types
from collections.abc import Mapping, Sequence
from typing import Any

from labtrials.core.dimensions import DECLARATION_FORM
from labtrials.core.errors import LabtrialsError, SetupError, did_you_mean
from labtrials.core.space import Parameter, Setting, Space
from labtrials.sources.cells.declarations import Declaration, Reader, single_assignment, stores
from labtrials.sources.cells.job import DRAW, CellJob
from labtrials.sources.cells.names import Flow, mentioned
from labtrials.sources.cells.probe import OptionDigests, load_parameters
from labtrials.sources.expressions import as_parameter
from labtrials.sources.source import Probe, Source, add_options, as_source, is_constant
from labtrials.system.modules import imports_in
from labtrials.transfer.fingerprint import Hasher

_PREPARES_IMPORTS = re.compile(r"environ|putenv|sys\.path|'(set_)?env'")


class CellSource(Source):
    def __init__(
        self, shell: Any, cell: str, given: Mapping[str, Parameter], shrink: str | None, keep: Sequence[str]
    ) -> None:
        self._arguments = (shell, cell, given, shrink, keep)
        self._shell, self.code, self._given = shell, cell, dict(given)
        self._namespace: dict[str, Any] = shell.user_ns
        self._statements = self._parse(cell)
        self._declarations = Reader(self._namespace).read(self._statements)
        self.single = not self._declarations and all(map(is_constant, given.values()))
        self._refuse_overwriting()
        self._known: dict[str, Parameter] = {
            name: self._evaluate(each) for name, each in self._declarations.items() if each.harmless
        }
        self._option_digests: OptionDigests = {}
        self._code_only = self._without_declarations()
        if shrink and shrink not in self._declarations and shrink not in given:
            self._declare_constant(shrink)
        self.job = self._job = self._compile()
        known = self._job.stored | self._namespace.keys()
        for name in (
            name for name in keep if name not in known and not re.search(rf"global .*{re.escape(name)}", cell)
        ):
            raise SetupError(f"--keep names {name!r}, which the cell never sets.{did_you_mean(name, self._job.stored)}")

    def _parse(self, cell: str) -> list[ast.stmt]:
        # Line 1 is the magic's own, as in the editor's margin. IPython drops leading blank lines.
        blank = re.match(r"(?:[ \t]*\n)*", cell)
        manager = self._shell.input_transformer_manager
        python = "\n" * (1 + (blank[0].count("\n") if blank else 0)) + manager.transform_cell(cell)
        self._python = python
        self._lines = f"%%trial\n{cell}".splitlines(keepends=True)
        count = self._shell.execution_count - 1
        self._filename: str = self._shell.compile.cache(python, count, raw_code="".join(self._lines))
        linecache.cache[self._filename] = (len(cell), None, self._lines, self._filename)
        module = self._shell.transform_ast(ast.parse(python, self._filename))
        self._compile_nodes(module.body)  # Some syntax errors show only now.
        return list(module.body)

    def _compile_nodes(self, nodes: Sequence[ast.stmt] | ast.expr) -> types.CodeType:
        flags = self._shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        if isinstance(nodes, ast.expr):
            return compile(ast.Expression(nodes), self._filename, "eval", flags, dont_inherit=True)  # type: ignore[no-any-return]
        module = ast.fix_missing_locations(ast.Module(list(nodes), []))
        return compile(module, self._filename, "exec", flags, dont_inherit=True)  # type: ignore[no-any-return]

    def _refuse_overwriting(self) -> None:
        drawn = dict.fromkeys(self._given, "--space")
        for statement in self._statements:
            name, expression = single_assignment(statement) or ("", ast.Constant(None))
            if name in drawn and name not in mentioned(expression):
                raise SetupError(f"Line {statement.lineno} overwrites {name}, which {drawn[name]} draws. Drop one.")
            if name in self._declarations and self._declarations[name].statement is statement:
                drawn[name] = f"line {statement.lineno}"

    def _evaluate(self, declaration: Declaration) -> Parameter:
        scratch = dict(self._namespace)
        where = f"Line {declaration.statement.lineno}, {declaration.name}"
        try:
            exec(self._compile_nodes(declaration.setup), scratch)
            return as_parameter(declaration.name, eval(self._compile_nodes(declaration.expression), scratch))
        except Exception as error:
            kind = "" if isinstance(error, LabtrialsError) else f"{type(error).__name__}: "
            raise SetupError(f"{where}: {kind}{error}") from None

    def _declare_constant(self, name: str) -> None:
        for statement in self._statements:
            target, expression = single_assignment(statement) or (None, None)
            if target == name and isinstance(expression, ast.Constant) and type(expression.value) is int:
                assert isinstance(statement, ast.Assign | ast.AnnAssign)
                self._declarations[name] = Declaration(name, statement, expression, (), harmless=True)
                self._known[name] = Setting(expression.value)
                return
        raise SetupError(
            f"--shrink names {name!r}, which is neither a parameter nor set to a whole number on a top-level "
            f"line of the cell, as in `{name} = 512`.{did_you_mean(name, self._declarations)}"
        )

    def _without_declarations(self) -> list[ast.stmt]:
        """The cell less its dimensions, and less the assignments that only they read."""
        declared = [each.statement for each in self._declarations.values()]
        setup = [statement for each in self._declarations.values() for statement in each.setup]
        kept = [statement for statement in self._statements if statement not in declared]
        for statement in [each for each in reversed(kept) if each in setup and single_assignment(each)]:
            others = [each for each in kept if each is not statement]
            kept = kept if stores(statement) & self._flow(others, (), loops_run=True).read else others
        return kept

    def _drawing(self, declaration: Declaration) -> ast.stmt:
        no_arguments = ast.arguments([], [], None, [], [], None, [])
        arguments: list[ast.expr] = [ast.Constant(declaration.name), ast.Lambda(no_arguments, declaration.expression)]
        statement = copy.copy(declaration.statement)
        statement.value = ast.copy_location(ast.Call(ast.Name(DRAW, ast.Load()), arguments, []), declaration.expression)
        return statement

    def _flow(self, statements: Sequence[ast.stmt], given: Sequence[str], loops_run: bool = False) -> Flow:
        flow = Flow(self._namespace, self._shell.input_transformer_manager.transform_cell, given, loops_run)
        hidden = self._shell.user_ns_hidden
        for name in [*flow.walk(statements).finish().needed]:
            if name in ("get_ipython", "exit", "quit", "open") and hidden.get(name) is self._namespace[name]:
                del flow.needed[name]
        return flow

    def _compile(self) -> CellJob:
        drawing: dict[ast.stmt, ast.stmt] = {
            each.statement: self._drawing(each) for each in self._declarations.values()
        }
        body = [drawing.get(statement, statement) for statement in self._statements]
        final = body[-1] if body and isinstance(body[-1], ast.Expr) else None
        unread = [each for each in self._declarations.values() if not each.harmless]
        probed = {statement for each in unread for statement in (*each.setup, each.statement)}
        flow = self._flow(self._statements, list(self._given))
        return CellJob(
            body=self._compile_nodes(body[:-1] if final else body),
            last=self._compile_nodes(final.value) if final else None,
            probe=self._compile_nodes([drawing.get(each, each) for each in self._statements if each in probed]),
            lines=self._lines,
            given=self._given,
            needed=list(flow.needed),
            optional=flow.needed.keys() - self._flow(self._statements, list(self._given), loops_run=True).needed.keys(),
            stored=flow.stored,
            certain=flow.certain,
            modules=self._imports(flow),
            quiet=_ends_in_a_semicolon(self._python),
        )

    def _imports(self, flow: Flow) -> list[str]:
        names, prepared = [], False
        for statement in self._statements:
            found = []
            for node in ast.walk(statement):
                if isinstance(node, ast.Import):
                    found += [alias.name for alias in node.names]
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    found += [node.module, *filter(sys.modules.get, (f"{node.module}.{a.name}" for a in node.names))]
                elif isinstance(node, ast.Attribute):  # `import sklearn.metrics` binds only `sklearn`.
                    root, _, rest = ast.unparse(node).partition(".")
                    if root in flow.needed and isinstance(self._namespace[root], types.ModuleType):
                        found += filter(sys.modules.get, [f"{self._namespace[root].__name__}.{rest}"])
            prepared = prepared or bool(_PREPARES_IMPORTS.search(ast.unparse(statement)))
            early = isinstance(statement, ast.Import | ast.ImportFrom) and not prepared
            names += [name for name in found if early or name in sys.modules]
        return names

    def read_space(self, probe: Probe) -> Space:
        parameters = dict(self._known)
        if len(parameters) < len(self._declarations):
            probed, self._option_digests = load_parameters(probe())
            parameters |= probed
        for name in (name for name in self._declarations if name not in self._known and is_constant(parameters[name])):
            raise SetupError(f"{name} turned out not to be a dimension. {DECLARATION_FORM}")
        return Space(self._given | {name: parameters[name] for name in self._declarations})

    def fingerprint(self, hasher: Hasher) -> None:
        given = [*self._given, *self._declarations]
        flow, cautious = (self._flow(self._code_only, given, loops_run) for loops_run in (True, False))
        hasher.ignored = flow.stored.difference(flow.needed)
        hasher.add_undefined(flow.read - self._namespace.keys())
        hasher.add_imports(name for statement in self._code_only for name in imports_in(statement))
        hasher.add("the code", [ast.unparse(statement) for statement in self._code_only])
        hasher.add_variables({name: self._namespace[name] for name in flow.needed})
        add_options(hasher, self._given | self._known)
        # A stale one of these can come and go, as with a restart, and that is no change.
        hasher.add_variables({name: self._namespace[name] for name in cautious.needed})
        parts, unreadable = self._option_digests.get(type(hasher), ({}, {}))
        hasher.parts, hasher.unreadable = parts | hasher.parts, unreadable | hasher.unreadable

    def as_it_is_now(self) -> Source:
        return CellSource(*self._arguments)

    def reproduce(self, values: Mapping[str, str | int], seed: int) -> str:
        lines = list(self._lines)
        for each in sorted(self._declarations.values(), key=lambda each: _start(each.expression), reverse=True):
            node = each.expression
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            before, after = lines[first].encode()[: node.col_offset], lines[last].encode()[node.end_col_offset :]
            lines[first : last + 1] = [before.decode() + _option_source(each, values[each.name]) + after.decode()]
        given = [f"{name} = {as_source(each, values[name])}\n" for name, each in self._given.items()]
        return "".join([f"%%trial --seed {seed}\n", *given, *lines[1:]]).rstrip()


def _ends_in_a_semicolon(python: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(python).readline)
    return [each.string for each in tokens if each.string.strip() and each.type != tokenize.COMMENT][-1:] == [";"]


def _option_source(declaration: Declaration, value: str | int) -> str:
    """An option that is not plain data is best written as the cell wrote it."""
    if isinstance(value, str):
        return value
    options = next(iter(getattr(declaration.expression, "args", ())), None)
    listed = options.values if isinstance(options, ast.Dict) else getattr(options, "elts", [])
    if listed and not isinstance(options, ast.Set) and not any(isinstance(each, ast.Starred) for each in listed):
        return ast.unparse(listed[value])
    return f"{ast.unparse(declaration.expression)}.options[{value}].value"


def _start(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset
