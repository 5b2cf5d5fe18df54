"""Reading the line of `%%trial` as people type it."""

import ast
import contextlib
import re
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from IPython.utils.text import DollarFormatter

from labtrials.core.errors import SetupError, did_you_mean
from labtrials.core.options import SWITCHES, check_name

MAGIC_ONLY = ("space", "explore")
TAKE_VARIABLES = ("space", "client", "start_from", "baseline", "search", "callback")

_QUOTES = tuple("'\"\u2018\u2019\u201c\u201d\u201e")
_PART = re.compile(
    r"""\{[^{}]*\}|"[^"]*"|'[^']*'|[\u201c\u201e][^\u201c\u201d]*[\u201c\u201d]|\u2018[^\u2019]*\u2019|\S"""
)
_TOKEN = re.compile(f"(?:{_PART.pattern})+")
_VARIABLE = re.compile(r"\$?\{\s*(\w+)\s*\}|\$(\w+)")
_OPTION = re.compile(r"(?:--|-(?=[A-Za-z])|[\u2013\u2014]+)([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_KEYWORD = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SEVERAL_WORDS = ("memory", "trial_timeout", "stall", "budget", "gpus")
_DIRECTIONS = ("maximize", "minimize")
_QUOTED_COMMA = "\0"
_WHOLE_LIMIT = re.compile(r"\w\s*[<>≤≥]=?\s*[-+.\w]")
_LITERAL = re.compile(r"""^[^#]*?(?:start[-_]from|baseline)(?:=|\s+)(?=(?:\[\s*)?{\s*['"])""")
_YES_OR_NO = ("true", "false", "yes", "no", "on", "off")


class _Literal(str):
    """Python data, which is neither expanded nor unquoted."""


def spell(option: str) -> str:
    return "-n" if option == "n" else f"--{option.replace('_', '-')}"


def _expanded(text: str, variables: Mapping[str, Any]) -> str:
    """As IPython does for other magics. But it leaves the line as it is when that fails, and we say so."""
    try:
        return str(DollarFormatter().vformat(text, args=[], kwargs=dict(variables)))
    except Exception as error:  # Any expression can stand between the braces.
        hint = did_you_mean(error.name or "", variables) if isinstance(error, NameError) else ""
        raise SetupError(
            f"{text} on the %%trial line could not be expanded ({type(error).__name__}: {error}).{hint} "
            "For the characters themselves, write {{, }} or $$."
        ) from None


def _word(token: str, option: str, variables: Mapping[str, Any]) -> str:
    """A value stays one word, whatever it expands to."""
    parts: list[str] = []
    for part in _PART.findall(token):
        if part in _QUOTES and not (part == "\u2019" and parts):  # That one is an apostrophe too.
            raise SetupError(f"The %%trial line has a {part} that is never closed.")
        quoted = len(part) > 1 and part[0] in _QUOTES
        part = part.replace(",", _QUOTED_COMMA) if quoted and option in _DIRECTIONS else part
        # In single quotes, IPython leaves $name alone too.
        parts.append(part[1:-1].replace("$", "$$") if part[0] in "'\u2018" else part[1:-1] if quoted else part)
    text = "".join(parts)
    if option in TAKE_VARIABLES and (name := _VARIABLE.fullmatch(text)):
        return f"${name[1] or name[2]}"
    return _expanded(text, variables) if re.search("[{}$]", text) and option != "learn_from" else text


def _with_literals_whole(line: str) -> Iterator[str]:
    """The line's tokens. A dict or a list of dicts is one, whatever spaces and braces it has."""
    while opening := _LITERAL.search(line):
        start = opening.end()
        ends = (end for end in range(start + 1, len(line) + 1) if line[end - 1] in "]}" and _parses(line[start:end]))
        if (end := next(ends, None)) is None:
            raise SetupError(
                f"{line[start:]:.80} on the %%trial line is never closed. A variable's name works there too."
            )
        yield from _TOKEN.findall(line[:start])
        yield _Literal(line[start:end])
        line = line[end:]
    yield from _TOKEN.findall(line)


def _parses(text: str) -> bool:
    with contextlib.suppress(SyntaxError):
        return bool(ast.parse(text, mode="eval"))
    return False


def _tokens(line: str, variables: Mapping[str, Any]) -> Iterator[str]:
    for token in _with_literals_whole(line):
        if token.startswith("#"):
            return
        name = _VARIABLE.fullmatch(token)
        value = variables.get(name[1] or name[2]) if name else None
        words = _TOKEN.findall(value) if isinstance(value, str) else []
        yield from words if any(_OPTION.fullmatch(each) for each in words) else [token]  # It holds whole options.


def _option_in(token: str) -> tuple[str, str | None] | None:
    if glued := re.fullmatch(r"-n(\d+|[{$].*)", token):
        return "n", glued[1]
    match = _OPTION.fullmatch(token) or _KEYWORD.fullmatch(token)
    return (match[1].replace("-", "_").replace("imise", "imize"), match[2]) if match else None


def parse_line(line: str, variables: Mapping[str, Any] = MappingProxyType({})) -> dict[str, Any]:
    """Option names to their text, or to True. The sweep's name is under `name`."""
    groups: list[tuple[str, list[str]]] = [("", [])]
    for token in _tokens(line, variables):
        word: str | None = token
        if found := _option_in(token):
            check_name(found[0], spell, MAGIC_ONLY)
            groups.append((found[0], []))
            word = found[1]
        option, words = groups[-1]
        if isinstance(word, _Literal):
            words.append(word)
        elif word and word != "=":
            words.append(_word(word, "" if words and option in TAKE_VARIABLES else option, variables))
    given: dict[str, Any] = {}
    loose = groups[0][1]
    for option, words in groups[1:]:
        value, rest = _take_value(option, words)
        loose += rest
        if option in given and not isinstance(value, list):
            raise SetupError(f"{spell(option)} is given twice. Keep one.")
        given[option] = given[option] + value if option in given else value
    if len(loose) + ("name" in given) > 1:
        hint = " Put commas between metrics." * any(loose[-1] in words for e, words in groups if e in _DIRECTIONS)
        raise SetupError(
            f"{loose[-1]!r} is neither an option nor its value, and a sweep has one name.{hint} See %%trial?"
        )
    return given | ({"name": loose[0]} if loose else {})


def _take_value(option: str, words: list[str]) -> tuple[Any, list[str]]:
    if option in (*SWITCHES, "explore"):
        explicit = words and words[0].lower() in _YES_OR_NO
        return (words[0], words[1:]) if explicit else (True, words)
    if option in _DIRECTIONS:
        return _metrics(words)
    if option == "baseline" and not words:
        return "true", []
    if not words:
        raise SetupError(f"{spell(option)} needs a value. See %%trial?")
    if option in ("keep", "learn_from", "parse") or (
        option == "require" and all(_WHOLE_LIMIT.search(each) for each in words)
    ):
        return words, []
    if option == "require":
        return [" ".join(words)], []
    if option in _SEVERAL_WORDS:
        return " ".join(words).rstrip(","), []
    return words[0].rstrip(","), words[1:]


def _metrics(words: list[str]) -> tuple[list[str], list[str]]:
    """The names go on for as long as commas join the words. A comma in quotes is part of its name."""
    count = 1
    while count < len(words) and (words[count - 1].endswith(",") or words[count].startswith(",")):
        count += 1
    text = " ".join(words[:count])
    if listed := re.fullmatch(r"[\[(](.*)[\])]", text):  # As a list expands.
        text = re.sub("['\"]", "", listed[1]).replace(_QUOTED_COMMA, ",")
    names = [each.strip().replace(_QUOTED_COMMA, ",") for each in text.split(",") if each.strip()]
    return ["score"] if names in ([], ["True"]) else names, words[count:]
