"""A sweep's cell, written again with one trial's values in the place of its dimensions."""

import ast
import re
from collections.abc import Mapping, Sequence

from labtrials.sources.cells.declarations import Declaration
from labtrials.sources.nested import Arguments
from labtrials.sources.source import as_source

_ESCAPES = {"'": r"\x27", r"\'": r"\x27", '"': r"\x22", "$": r"\x24"}
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def with_values(
    cell: Sequence[str],
    declarations: Mapping[str, Declaration],
    given: Arguments,
    values: Mapping[str, str | int],
    options: Mapping[str, object],
    suggests: bool,
) -> str:
    """What `lt.suggest` gave goes on the magic's line, since it may have been called from anywhere."""
    lines = list(cell)
    for each in sorted(declarations.values(), key=lambda each: _start(each.site.node), reverse=True):
        node = each.site.node
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        before, after = lines[first].encode()[: node.col_offset], lines[last].encode()[node.end_col_offset :]
        lines[first : last + 1] = [before.decode() + _option_source(each, values[each.name]) + after.decode()]
    sources = given.written({name: as_source(each, values[name]) for name, each in given.parameters.items()})
    others = [name for name in values if name not in declarations and name not in given.parameters]
    start = _for_the_line("{" + ", ".join(f"{name!r}: {values[name]}" for name in others) + "}")
    heading = " ".join(
        ["%%trial", *(f"--{name.replace('_', '-')} {_word(each, name == 'keep')}" for name, each in options.items())]
    )
    heading += f" -n 1 --start-from {start}" if suggests else ""
    return "".join([f"{heading}\n", *(f"{name} = {each}\n" for name, each in sources.items()), *lines[1:]]).rstrip()


def _word(value: object, is_a_list: bool) -> str:
    text = str(value)
    quote = "'" if '"' in text else '"'
    doubled = re.sub("[{}]" if quote == "'" else "[{}$]", r"\g<0>\g<0>", text)
    return text if re.fullmatch(r"\w[\w./,]*" if is_a_list else r"\w[\w./]*", text) else quote + doubled + quote


def _for_the_line(source: str) -> str:
    """As one word that expands to itself. The line has no escapes, so those of Python's strings stand in."""

    def escaped(literal: re.Match[str]) -> str:
        inside = re.sub(r"""\\.|['"$]""", lambda each: _ESCAPES.get(each[0], each[0]), literal[0][1:-1])
        return f"'{inside}'"

    source = re.sub(r"float\('(-?)inf'\)", r"\g<1>1e999", source)
    return '"' + _STRING.sub(escaped, source).replace("{", "{{").replace("}", "}}") + '"'


def _option_source(declaration: Declaration, value: str | int) -> str:
    """An option that is not plain data is best written as the cell wrote it."""
    if isinstance(value, str):
        return value
    options = next(iter(getattr(declaration.site.dimension, "args", ())), None)
    listed = options.values if isinstance(options, ast.Dict) else getattr(options, "elts", [])
    if listed and not isinstance(options, ast.Set) and not any(isinstance(each, ast.Starred) for each in listed):
        return ast.unparse(listed[value])
    return f"{ast.unparse(declaration.site.dimension)}.options[{value}].value"


def _start(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset
