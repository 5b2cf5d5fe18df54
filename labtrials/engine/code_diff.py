"""Says in one sentence how the code of two revisions differs."""

import difflib
import re
from collections.abc import Collection

from labtrials.core.revisions import Revision
from labtrials.core.units import count_of

_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")
_DIMENSION = re.compile(r"(choice|uniform|integer|hp\.\w+)\(")


def _declares(line: str, parameters: Collection[str]) -> bool:
    name, _, value = line.partition("=")
    return name.strip() in parameters and bool(_DIMENSION.search(value))


def _lines_that_count(code: str, first_number: int, parameters: Collection[str]) -> list[tuple[int, str]]:
    """Returns numbered lines, without the comments and ranges, which can be edited within a revision."""
    lines = (_COMMENT.sub(r"\1", line).strip() for line in code.splitlines())
    return [
        (number, line) for number, line in enumerate(lines, first_number) if line and not _declares(line, parameters)
    ]


def _without_spaces(lines: list[tuple[int, str]]) -> list[str]:
    return ["".join(line.split()) for _, line in lines]


def changed_lines(before: Revision, now: Revision) -> str:
    """Describes the first edit that counts, with the line number that the editor shows."""
    is_a_cell = not now.qualified_name and now.tuner == "labtrials"
    first_number = 2 if is_a_cell else 1  # The magic takes a cell's first line.
    parameters = {*before.space, *now.space}
    old = _lines_that_count(before.code, first_number, parameters)
    new = _lines_that_count(now.code, first_number, parameters)
    matcher = difflib.SequenceMatcher(None, _without_spaces(old), _without_spaces(new))
    edits = [(kind, old_at, new_at) for kind, old_at, _, new_at, _ in matcher.get_opcodes() if kind != "equal"]
    if not edits:
        return ""

    (kind, old_at, new_at), *others = edits
    verb = "differs" if len(others) == 1 else "differ"
    more = f", and {count_of(len(others), 'more place')} {verb}" if others else ""
    if kind == "delete":
        return f" The line `{old[old_at][1]:.100}` is gone{more}."
    number, line = new[new_at]
    previous = f", and was `{old[old_at][1]:.100}`" if kind == "replace" else ""
    return f" Line {number} is now `{line:.100}`{previous}{more}."
