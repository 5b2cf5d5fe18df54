"""A `%%trial` cell as the source of a sweep."""

import argparse
import ast
import copy
import dataclasses
import io
import linecache
import re
import sys
import tokenize
import types
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from labtrials.core.dimensions import SUGGEST_FORM
from labtrials.core.errors import LabtrialsError, SetupError, did_you_mean
from labtrials.core.jobs import Replacements
from labtrials.core.plain import is_plain
from labtrials.core.space import Parameter, Setting, Space
from labtrials.integrations.spaces.ready_made import space
from labtrials.sources.call_graph import reaches_suggest
from labtrials.sources.cells.declarations import Declaration, Reader, single_assignment, stores
from labtrials.sources.cells.holders import with_fields_replaced
from labtrials.sources.cells.job import DRAW, SITE, SPACE, CellJob
from labtrials.sources.cells.names import Flow, mentioned
from labtrials.sources.cells.probe import OptionDigests, load_parameters
from labtrials.sources.cells.rewriting import with_values
from labtrials.sources.cells.sites import Site, replaced
from labtrials.sources.direction import cell_reads_as_maximized
from labtrials.sources.expressions import as_parameter
from labtrials.sources.fields import unread_fields
from labtrials.sources.nested import Arguments, leaves_of
from labtrials.sources.source import Probe, Source, add_options, add_structures, is_constant
from labtrials.sources.syntax import named_object
from labtrials.system.modules import imports_in, is_library
from labtrials.transfer.fingerprint import Hasher

_PREPARES_IMPORTS = re.compile(r"environ|putenv|sys\.path|'(set_)?env'")


class CellSource(Source):
    def __init__(self, shell: Any, cell: str, given: Arguments, shrink: str | None, keep: Sequence[str]) -> None:
        if "" in given.structures:
            raise SetupError("--space takes a dict, whose names become the cell's variables: {'config': Config(...)}.")
        self._arguments = (shell, cell, given, shrink, keep)
        self._shell, self.code, self._given = shell, cell, given
        self._namespace: dict[str, Any] = shell.user_ns
        self._statements = self._parse(cell)
        reader = Reader(self._namespace, given.names, self._may_suggest).read(self._statements)
        self._declarations, self._sites = reader.declarations, reader.sites
        self._code_only = self._without_declarations()
        self._suggests = reader.suggests or self._may_suggest(self._code_only)
        self._open = self._suggests or bool(reader.sites)
        self.only_suggests = self._open and not self._declarations and not given.parameters
        self.single = not self._open and not self._declarations and all(map(is_constant, given.parameters.values()))
        self._refuse_overwriting()
        self._known: dict[str, Parameter] = {
            name: self._evaluate(each) for name, each in self._declarations.items() if each.harmless
        }
        self._option_digests: OptionDigests = {}
        if shrink and shrink not in self._declarations and shrink not in given.parameters:
            self._declare_constant(shrink)
        self.job = self._job = self._compile()
        self.refuse_to_keep_unknown(keep)

    def refuse_to_keep_unknown(self, names: Collection[str]) -> None:
        stored = self._job.stored
        for path in (name for name in names if "." in name):
            name = path.rpartition(".")[2]
            raise SetupError(f"--keep takes variables. End the cell with `{name} = {path}`, and write --keep {name}.")
        for name in (name for name in names if name not in stored and name not in self._namespace):
            if not re.search(rf"global .*{re.escape(name)}", self.code):
                raise SetupError(f"--keep names {name!r}, which the cell never sets.{did_you_mean(name, stored)}")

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

    def _may_suggest(self, statements: Sequence[ast.stmt]) -> bool:
        needed = {name: self._namespace[name] for name in self._flow(statements, self._given.names).needed}
        return reaches_suggest(self._compile_nodes(statements), needed)

    @property
    def _own_lines(self) -> dict[str, Declaration]:
        return {name: each for name, each in self._declarations.items() if each.has_its_own_line}

    def _refuse_overwriting(self) -> None:
        drawn = dict.fromkeys(self._given.names, "--space")
        for name in self._declarations.keys() - self._own_lines.keys() & self._given.parameters.keys():
            raise SetupError(f"--space and the cell both have a parameter {name!r}. Drop one, or rename it.")
        own_lines = self._own_lines
        for statement in self._statements:
            name, expression = single_assignment(statement) or ("", ast.Constant(None))
            if name in drawn and name not in mentioned(expression):
                raise SetupError(f"Line {statement.lineno} overwrites {name}, which {drawn[name]} draws. Drop one.")
            if name in own_lines and own_lines[name].statement is statement:
                drawn[name] = f"line {statement.lineno}"

    def _evaluate(self, declaration: Declaration) -> Parameter:
        scratch = dict(self._namespace)
        where = f"Line {declaration.site.node.lineno}, {declaration.name}"
        try:
            exec(self._compile_nodes(declaration.setup), scratch)
            return as_parameter(declaration.name, eval(self._compile_nodes(declaration.site.dimension), scratch))
        except Exception as error:
            kind = "" if isinstance(error, LabtrialsError) else f"{type(error).__name__}: "
            raise SetupError(f"{where}: {kind}{error}") from None

    def _constants(self) -> dict[str, list[ast.expr]]:
        """The values of the names that only top-level lines set. A line such as `X = X / 16` sets nothing anew."""
        found: dict[str, list[ast.expr]] = {}
        elsewhere: set[str] = set()
        for statement in self._statements:
            if (assignment := single_assignment(statement)) and assignment[0] not in mentioned(assignment[1]):
                found.setdefault(assignment[0], []).append(assignment[1])
            elif not assignment and not isinstance(statement, ast.AugAssign):
                elsewhere |= stores(statement)
        return {name: values for name, values in found.items() if name not in elsewhere}

    def _declare_constant(self, name: str) -> None:
        for statement in self._statements:
            target, value = single_assignment(statement) or (None, None)
            if target == name and isinstance(value, ast.Constant) and type(value.value) is int:
                self._declarations[name] = Declaration(name, statement, Site(value, value, None, True), (), True)
                self._known[name] = Setting(value.value)
                return
        if self._open:
            return
        raise SetupError(
            f"--shrink names {name!r}, which is neither a parameter nor set to a whole number on a top-level "
            f"line of the cell, as in `{name} = 512`.{did_you_mean(name, self._declarations)}"
        )

    def _without_declarations(self) -> list[ast.stmt]:
        """The cell less its dimensions, and less the assignments that only they read."""
        declared = [each.statement for each in self._own_lines.values()]
        names: dict[ast.AST, ast.expr] = {e.site.node: _call(DRAW, name) for name, e in self._declarations.items()}
        setup = [statement for each in self._declarations.values() for statement in each.setup]
        kept = {each: replaced(each, names) for each in self._statements if each not in declared}
        for statement in [each for each in reversed(kept) if each in setup and single_assignment(each)]:
            others = {each: code for each, code in kept.items() if each is not statement}
            kept = kept if stores(statement) & self._flow([*others.values()], (), loops_run=True).read else others
        return list(kept.values())

    def _flow(self, statements: Sequence[ast.stmt], given: Sequence[str], loops_run: bool = False) -> Flow:
        flow = Flow(self._namespace, self._shell.input_transformer_manager.transform_cell, given, loops_run)
        hidden = self._shell.user_ns_hidden
        for name in [*flow.walk(statements).finish().needed]:
            if name in ("get_ipython", "exit", "quit", "open") and hidden.get(name) is self._namespace[name]:
                del flow.needed[name]
        return flow

    def _compile(self, constants: Collection[str] = (), holders: Collection[str] = ()) -> CellJob:
        drawing: dict[ast.AST, ast.expr] = {
            each.site.node: _call(
                DRAW, name, ast.Lambda(ast.arguments([], [], None, [], [], None, []), each.site.dimension)
            )
            for name, each in self._declarations.items()
        }
        for site in self._sites:
            where = f"line {site.node.lineno}, column {site.node.col_offset + 1}"
            arguments = (site.dimension, where)
            drawing[site.node] = _call(SPACE, *arguments) if site.is_a_space else _call(SITE, site.name, *arguments)
        drawing |= {value: _call(DRAW, name, None) for name in constants for value in self._constants()[name]}
        body = [ast.fix_missing_locations(replaced(statement, drawing)) for statement in self._statements]
        final = body[-1] if body and isinstance(body[-1], ast.Expr) else None
        body = with_fields_replaced(body[:-1] if final else body, holders)
        unread = [each for each in self._declarations.values() if not each.harmless]
        probe: list[ast.stmt] = []
        for statement in self._statements:
            probe += [ast.Expr(drawing[each.site.node]) for each in unread if each.statement is statement]
            probe += [statement] if any(statement in each.setup for each in unread) else []
        flow = self._flow(self._statements, self._given.names)
        return CellJob(
            body=self._compile_nodes(body),
            last=self._compile_nodes(final.value) if final else None,
            probe=self._compile_nodes(probe),
            lines=self._lines,
            given=self._given,
            drawn={*self._given.names, *self._own_lines},
            suggests=self._open,
            needed=list(flow.needed),
            optional=flow.needed.keys() - self._flow(self._statements, self._given.names, loops_run=True).needed.keys(),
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
            raise SetupError(f"{name} turned out not to be a dimension. {SUGGEST_FORM}")
        declared = {name: parameters[name] for name in self._declarations}
        return Space({**self._given.parameters, **declared}, open=self._open and not self.single)

    def fingerprint(self, hasher: Hasher) -> None:
        given = [*self._given.names, *self._own_lines]
        flow, cautious = (self._flow(self._code_only, given, loops_run) for loops_run in (True, False))
        hasher.ignored = flow.stored.difference(flow.needed)
        hasher.add_undefined(flow.read - self._namespace.keys() - {DRAW})
        hasher.add_imports(name for statement in self._code_only for name in imports_in(statement))
        hasher.add("the code", [ast.unparse(statement) for statement in self._code_only])
        hasher.add_texts(self._compile_nodes(self._statements))
        hasher.add_variables({name: self._namespace[name] for name in flow.needed})
        add_options(hasher, {**self._given.parameters, **self._known})
        add_structures(hasher, self._given)
        # A stale one of these can come and go, as with a restart, and that is no change.
        hasher.add_variables({name: self._namespace[name] for name in cautious.needed})
        parts, unreadable = self._option_digests.get(type(hasher), ({}, {}))
        hasher.parts, hasher.unreadable = parts | hasher.parts, unreadable | hasher.unreadable

    def as_it_is_now(self) -> Source:
        fresh = CellSource(*self._arguments)
        fresh.single = self.single
        return fresh.replacing(self.job.replacements)

    @property
    def declared(self) -> Collection[str]:
        return self._declarations.keys()

    def unread(self) -> Collection[str]:
        read = self._flow(self._code_only, (), loops_run=True).finish().read
        if not {"globals", "locals", "vars", "eval"}.isdisjoint(read) or "current" in self.code or self._suggests:
            return ()
        unread = [name for name in (*self._given.names, *self._own_lines) if name not in read]
        for config, fields in self._configs().items():
            value = self._given.structures.get(
                config, None if config in self._constants() else self._namespace.get(config)
            )
            found = unread_fields(fields, config, value, self._statements, self._namespace, is_global=True)
            unread += [fields[field] for field in found]
        return unread

    def _configs(self) -> dict[str, dict[str, str]]:
        """For each variable that has parameters among its fields or keys: their names, by those."""
        configs = {name: self._given.fields_of(name) for name in self._given.structures}
        for name, declaration in self._declarations.items():
            node = declaration.site.node
            match declaration.statement:
                case ast.Assign(
                    [
                        ast.Attribute(ast.Name(config), field)
                        | ast.Subscript(ast.Name(config), ast.Constant(str(field)))
                    ],
                    value,
                ) if value is node:
                    configs.setdefault(config, {})[field] = name
                case ast.Assign([ast.Name(config)], ast.Dict(keys, values)) if node in values:
                    key = keys[values.index(node)]
                    configs.setdefault(config, {}).update(
                        {str(key.value): name} if isinstance(key, ast.Constant) else {}
                    )
                case ast.Assign([ast.Name(config)], ast.Call(callee, [], keywords)) if _makes_a_record(
                    named_object(callee, {"dict": dict} | self._namespace)
                ):
                    configs.setdefault(config, {}).update(
                        {str(each.arg): name for each in keywords if each.value is node}
                    )
        return configs

    def reads_as_maximized(self) -> bool:
        return cell_reads_as_maximized(self._statements, self._namespace)

    def usual_values(self) -> Mapping[str, Any]:
        named = [site.name.value for site in self._sites if isinstance(site.name, ast.Constant)]
        names = [*self._given.names, *self._declarations, *map(str, named)]
        values = {name: self._namespace[name] for name in names if name in self._namespace}
        values |= self._usual_values_of_spaces()
        configs = self._configs()
        for name, declaration in self._declarations.items():
            match declaration.statement:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(holder), "update" | "set_params"))):
                    configs.setdefault(holder, {})[name] = name
        for holder, fields in configs.items():
            held = leaves_of(self._namespace.get(holder))
            values |= {name: held[field] for field, name in fields.items() if field in held}
        return values

    def _usual_values_of_spaces(self) -> dict[str, Any]:
        """From the notebook's variables that have the parameters' names, and from a dict that the space replaces."""
        values: dict[str, Any] = {}
        held_by = {node: name for name, node in filter(None, map(single_assignment, self._statements))}
        for site in (site for site in self._sites if site.is_a_space):
            match site.node:
                case ast.Call(args=[ast.Constant(str(family)), *_]):
                    values |= {name: self._namespace[name] for name in space(family) if name in self._namespace}
            held = self._namespace.get(held_by.get(site.node, ""))
            values |= held if type(held) is dict else {}
        return {name: value for name, value in values.items() if is_plain(value)}

    def own_names(self) -> Collection[str]:
        read = self._flow(self._statements, ()).read.difference(self._job.needed)
        return [*self._given.structures, *(name for name in self._constants() if name in read)]

    def parameters_within(self, name: str) -> Collection[str]:
        inside = {node for value in self._constants().get(name, ()) for node in ast.walk(value)}
        return [each.name for each in self._declarations.values() if each.site.node in inside and each.name != name]

    def replacing(self, replacements: Replacements) -> Source:
        other = copy.copy(self)
        constants = replacements.own.keys() - self._declarations.keys() - set(self._given.names)
        constants = {name for name in constants if "." not in name}  # Such a one lies inside an option.
        holders = {path.partition(".")[0] for path in replacements.fields}
        other.job = self._compile(constants, holders) if constants or holders else copy.copy(self._job)
        other.job.replacements = replacements
        return other

    def once_with(self, values: Mapping[str, Any]) -> "CellSource":
        """A single run, as `lt.run` is for a function."""
        self.single, self._job.replacements = True, Replacements(values)
        return self

    def reproduce(self, values: Mapping[str, str | int], options: Mapping[str, Any]) -> str:
        return with_values(self._lines, self._declarations, self._given, values, options, self._open)


def _makes_a_record(kind: Any) -> bool:
    """Whether calling it only stores its arguments."""
    if not isinstance(kind, type):
        return False
    is_the_users = (
        dataclasses.is_dataclass(kind) and not is_library(kind.__module__) and not hasattr(kind, "__post_init__")
    )
    has_methods = any(
        callable(each) or isinstance(each, property) for name, each in vars(kind).items() if name[0] != "_"
    )
    return kind in (dict, argparse.Namespace, types.SimpleNamespace) or (is_the_users and not has_methods)


def _call(function: str, *arguments: ast.expr | str | None) -> ast.expr:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Name(function, ast.Load()), nodes, [])


def _ends_in_a_semicolon(python: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(python).readline)
    return [each.string for each in tokens if each.string.strip() and each.type != tokenize.COMMENT][-1:] == [";"]
